"""Records and values as JSON, with long arrays set aside and shared objects written once.

A JSON object is a plain mapping unless it has one of these keys:

    {"$array": "3.npy"}                     a member of the archive
    {"$value": kind, "parts": [...]}        one of `values.BUILDERS`
    {"$record": kind, field: ..., ...}      one of `schema.RECORDS`
    {"$same": 7}                            the earlier value or record that has "$id": 7
"""

import math
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from nestlap.errors import StorageError
from nestlap.storage.archive import UnknownContent
from nestlap.storage.schema import RECORDS
from nestlap.storage.values import BUILDERS, parts_of

#: Up to this many numbers are quicker to read from the JSON than from a member of their own.
_SHORT = 64
_KINDS = {record.type: kind for kind, record in RECORDS.items()}


class Encoder:
    """Collects `arrays`. What it encodes must be decoded in the same order."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # Each object is held beside its JSON, so that no other can take its id.
        self._seen: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._ids = count()

    def member(self, array: np.ndarray) -> str:
        """Set an array aside, and return the name of its member."""
        self.arrays[name := f"{len(self.arrays)}.npy"] = array
        return name

    def encode(self, value: Any, where: str) -> Any:
        """JSON for a value. `where` names it in an error."""
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float | np.floating):
            number = float(value)
            return number if math.isfinite(number) else _value("float", [str(number)])
        if isinstance(value, list):
            return [self.encode(item, where) for item in value]
        if isinstance(value, Mapping) and all(type(k) is str and k[:1] != "$" for k in value):
            return {key: self.encode(item, where) for key, item in value.items()}
        if (key := id(value)) not in self._seen:
            self._seen[key] = value, (node := self._node(value, where))
            return node
        node = self._seen[key][1]
        return node if "$array" in node else {"$same": node.setdefault("$id", next(self._ids))}

    def _node(self, value: Any, where: str) -> dict[str, Any]:
        if kind := _KINDS.get(type(value)):
            return {"$record": kind, **self.encode(RECORDS[kind].read(value), where)}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if value.size > _SHORT or value.dtype.char not in "?bilqd":
                return {"$array": self.member(value)}
            items = self.encode(value.ravel().tolist(), where)
            return _value("short array", [items, value.dtype.name, list(value.shape)])
        if (parts := parts_of(value)) is None:
            what = "function" if callable(value) else type(value).__name__
            raise StorageError(
                f"Cannot save the {what} in {where}: a saved fit holds only plain values and "
                "built-in parts, and no functions or classes of your own. Put plain values into "
                "the data in its place, or use pickle for files that only you will open."
            )
        return _value(parts[0], self.encode(list(parts[1:]), where))


def _value(kind: str, parts: list[Any]) -> dict[str, Any]:
    return {"$value": kind, "parts": parts}


class Decoder:
    """The inverse of an `Encoder`. It builds nothing but the listed kinds."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._shared: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) if isinstance(item, list | dict) else item for item in node]
        if not isinstance(node, dict):
            return node
        if "$array" in node:
            return self._arrays[node["$array"]]
        if "$same" in node:
            return self._shared[node["$same"]]
        if "$value" in node:
            value = _known(BUILDERS, node["$value"])(*self.decode(node["parts"]))
        elif "$record" in node:
            value = self._record(node["$record"], node)
        else:
            return {key: self.decode(item) for key, item in node.items()}
        if "$id" in node:
            self._shared[node["$id"]] = value
        return value

    def _record(self, kind: str, node: dict[str, Any]) -> Any:
        record, names = _known(RECORDS, kind), [name for name in node if name[:1] != "$"]
        for name in names:
            if name not in record.fields:
                raise UnknownContent(f"the field {name!r} in a record of kind {kind!r}")
        return record.make({name: self.decode(node[name]) for name in names})


def _known(table: Mapping[str, Any], kind: str) -> Any:
    if kind not in table:
        raise UnknownContent(f"a part of the kind {kind!r}")
    return table[kind]
