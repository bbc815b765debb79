"""Values as JSON, with their arrays set aside. Only the types listed here can be rebuilt."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import sparse

from nestlap import likelihoods, priors
from nestlap.errors import StorageError
from nestlap.geometry import Graph, Mesh

#: The library's own priors and likelihoods, which are dataclasses of plain values.
_RECORDS: dict[str, Any] = {
    f"{prefix}.{name}": kind
    for prefix, module in (("prior", priors), ("likelihood", likelihoods))
    for name in module.__all__
    if is_dataclass(kind := getattr(module, name))
}
_RECORD_NAMES = {kind: name for name, kind in _RECORDS.items()}


def _objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _zoned(values: Any, zone: str | float | None) -> Any:
    if zone is None:
        return values
    offset = None if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))
    return values.tz_localize("UTC").tz_convert(offset or zone)


def _unzoned(values: Any) -> tuple[Any, str | float | None]:
    """Times in UTC, and the name of their zone or else its offset."""
    if (zone := values.tz) is None:
        return values.to_numpy(), None
    fixed = isinstance(zone, datetime.timezone)
    name = zone.utcoffset(None).total_seconds() if fixed else str(zone)
    return values.tz_convert(None).to_numpy(), name


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "range": range,
    "scalar": lambda array: array[()],
    "objects": _objects,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "uuid": UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timestamp": lambda value, zone: _zoned(pd.Timestamp(value), zone),
    "timedelta": pd.Timedelta,
    "period": pd.Period,
    "interval": pd.Interval,
    "missing": lambda: pd.NA,
    "range index": lambda steps, name: pd.RangeIndex.from_range(steps, name=name),
    "multi index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "time index": lambda values, zone, step, name: pd.DatetimeIndex(
        _zoned(pd.DatetimeIndex(values), zone), freq=step, name=name
    ),
    "category index": lambda codes, levels, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, levels, ordered), name=name
    ),
    "index": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    "column": lambda index: index.array,
    "series": lambda values, index: pd.Series(values, index),
    "frame": lambda values, index, columns: pd.DataFrame(values, index, columns),
    "sparse": lambda data, rows, columns, shape: sparse.csr_array((data, (rows, columns)), shape),
    "graph": Graph.from_arrays,
    "mesh": Mesh.from_arrays,
}


def _parts(value: Any) -> tuple[Any, ...] | None:
    """The name of the builder of a value, and its arguments."""
    match value:
        case tuple():
            return "tuple", *value
        case Mapping():
            return "dict", list(value), list(value.values())
        case range():
            return "range", value.start, value.stop, value.step
        case np.generic():
            return "scalar", np.asarray(value)
        case np.ndarray(ndim=1):
            return "objects", value.tolist()
        case bytes():
            return "bytes", value.hex()
        case Decimal() | UUID():
            return type(value).__name__.lower(), str(value)
        case datetime.datetime():
            return "timestamp", *_unzoned(pd.Timestamp(value))
        case datetime.date() | datetime.time():
            return type(value).__name__, value.isoformat()
        case datetime.timedelta():
            return "timedelta", pd.Timedelta(value).to_numpy()
        case pd.Period():
            return "period", str(value), value.freqstr
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.Index():
            return _index_parts(value)
        case pd.api.extensions.ExtensionArray():
            return "column", pd.Index(value)
        case pd.Series():
            return "series", value.to_numpy(), value.index
        case pd.DataFrame():
            return "frame", value.to_numpy(), value.index, value.columns
        case Graph() | Mesh():
            return "graph" if isinstance(value, Graph) else "mesh", *value.to_arrays().values()
    if sparse.issparse(value):
        entries = sparse.coo_array(value)
        return "sparse", entries.data, entries.row, entries.col, entries.shape
    if type(value) in _RECORD_NAMES:
        return _RECORD_NAMES[type(value)], fields_of(value)
    return ("missing",) if value is pd.NA else None


def _index_parts(index: pd.Index) -> tuple[Any, ...]:
    match index:
        case pd.RangeIndex():
            return "range index", range(index.start, index.stop, index.step), index.name
        case pd.MultiIndex():
            return "multi index", list(index.levels), list(index.codes), list(index.names)
        case pd.DatetimeIndex():
            return "time index", *_unzoned(index), index.freqstr, index.name
        case pd.CategoricalIndex():
            return "category index", index.codes, index.categories, index.ordered, index.name
    plain = isinstance(index.dtype, np.dtype)
    return "index", index.to_numpy(None if plain else object), str(index.dtype), index.name


def fields_of(record: Any, *without: str) -> dict[str, Any]:
    """The fields of a dataclass, by name."""
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in without}


def encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    """JSON for a value, whose arrays are added to `arrays`. `where` names it in an error."""
    if value is None or (isinstance(value, str | int | float) and type(value) is not np.float64):
        return value
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, list):
        return [encode(item, arrays, where) for item in value]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if (parts := _parts(value)) is None:
        what = "function" if callable(value) else type(value).__name__
        raise StorageError(
            f"Cannot save the {what} in {where}: a saved fit holds no code, and so no functions "
            "or classes of your own. Put what it computes into the data, or use pickle for files "
            "that only you will open."
        )
    return {parts[0]: encode(list(parts[1:]), arrays, where)}


def decode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, parts),) = value.items()
    if name == "array":
        return arrays[parts]
    parts = decode(parts, arrays)
    return _RECORDS[name](**parts[0]) if name in _RECORDS else _BUILDERS[name](*parts)
