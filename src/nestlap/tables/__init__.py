"""The one input layer: a user's table in, checked copies of its columns out."""

from nestlap.tables.accidents import suggestion
from nestlap.tables.column import Column
from nestlap.tables.labels import Labels, cross
from nestlap.tables.series import by_index
from nestlap.tables.sources import column_names, read_column
from nestlap.tables.table import Table, read_table

__all__ = [
    "Column",
    "Labels",
    "Table",
    "by_index",
    "column_names",
    "cross",
    "read_column",
    "read_table",
    "suggestion",
]
