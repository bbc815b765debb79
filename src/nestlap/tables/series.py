"""A pandas Series carries labels, so its values are matched to rows by them."""

from typing import Any

import pandas as pd

from nestlap.errors import DataError, listing


def by_index(values: Any, rows: pd.Index, what: str) -> Any:
    """`values` in the order of `rows` if it is a Series, and otherwise as it is.

    A Series that is merely numbered from 0, when no row has any of those numbers as its label,
    has no labels to be matched by, and is taken in order.
    """
    if not isinstance(values, pd.Series) or values.index.equals(rows):
        return values
    labels, wanted = values.index.to_flat_index(), rows.to_flat_index()
    in_order = "To match by position, pass its .to_numpy()."
    # With a value for each row, repeated labels of rows would leave some values unused.
    for index in (labels, wanted) if len(labels) == len(wanted) else (labels,):
        if not index.is_unique and wanted.isin(labels).any():
            repeated = index[index.duplicated()].unique().tolist()
            raise DataError(
                f"{what} cannot be matched by its index, because the labels {listing(repeated)} "
                f"are repeated. Make them unique. {in_order}"
            )
    found = labels.unique().get_indexer(wanted)
    if (found >= 0).all():
        return values.iloc[found].set_axis(rows)
    if (found < 0).all() and labels.equals(pd.RangeIndex(len(rows))):
        return values.set_axis(rows)
    raise DataError(
        f"{what} is matched by its index, which lacks {listing(wanted[found < 0].tolist())}; its "
        f"labels are {listing(labels.tolist(), 3)}. {in_order}"
    )


def is_reordering(values: Any, rows: pd.Index) -> bool:
    """Whether `values` is a Series with just the labels of `rows`, in whatever order."""
    return (
        isinstance(values, pd.Series)
        and len(values) == len(rows)
        and bool(rows.to_flat_index().isin(values.index.to_flat_index()).all())
    )


def aligned(given: dict[Any, Any]) -> dict[Any, Any]:
    """Columns that belong side by side, with each Series in the order of the first."""
    series = {name: values for name, values in given.items() if isinstance(values, pd.Series)}
    first, rows = next(((name, values.index) for name, values in series.items()), (None, None))
    moved = [name for name, values in series.items() if not values.index.equals(rows)]
    if not moved:
        return given
    for name in moved:
        if not is_reordering(series[name], rows):
            raise DataError(
                f"The Series {first!r} and {name!r} have different indexes, so their rows may not "
                "line up. Join them with pandas.DataFrame first, or pass their .to_numpy()."
            )
    for name, values in given.items():
        if name not in series and pd.api.types.is_list_like(values):
            raise DataError(
                f"The Series {first!r} and {moved[0]!r} are in different orders, and {name!r} has "
                "no index to show which of them it follows. Make it a Series too."
            )
    return given | {name: by_index(series[name], rows, f"The Series {name!r}") for name in moved}
