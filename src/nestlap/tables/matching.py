"""Labels that are known ones spelt otherwise.

A label that names the same number, truth value or time as one known label is that label. One
that only resembles a known label is refused, since it may or may not be meant as a new one.
"""

import math
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Bools, Ints
from nestlap.errors import DataError
from nestlap.tables.accidents import DATE, PLAIN_NUMBER, fold
from nestlap.tables.column import Column
from nestlap.tables.labels import Labels, label_names

ISO_DATE = re.compile(r"\d{4}([-/])\d\d?(\1\d\d?([ T]\d\d?:\d\d[-+:.\dZ ]*)?)?")
DURATION = re.compile(r"-?\d+ days?(,? \+?\d\d?:\d\d:[\d.]+)?")
WRITTEN_DATE = re.compile(r"(?i)(?=.*\d{4}).*\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).*")
#: Zeros that pad a number within a label, and the seconds of a whole minute.
PADDING = re.compile(r"(?<![\d.])0+(?=\d)|(?<=:\d\d):00$")
TRUTH = {"true": 1, "false": 0}


def labels_as_in(column: Column, fitted: Column, closed: bool = False) -> Labels:
    """The labels of new rows, with those that the fitted rows have spelt as they are there.

    Where the levels are `closed`, the caller refuses every new label, so none is judged by looks.
    """
    labels, known = (
        column.labels(),
        fitted.take(~fitted.missing) if fitted.missing.any() else fitted,
    )
    zones = column.zone, fitted.zone
    if {*zones} == {None, "UTC"} and column.kind == fitted.kind:
        zones = None, None  # on UTC's clocks, a time is the same with its zone as without
    # A categorical that declares two labels side by side says that they are different.
    declared = [
        set(label_names(one.levels))
        for one in (column, fitted)
        if one.kind == "category" and one.levels is not None
    ]
    return respelt(column.name, labels, known.labels(), zones, declared, closed)


def respelt(
    column: str,
    labels: Labels,
    known: Labels | Sequence[str],
    zones: tuple[str | None, str | None] = (None, None),
    declared: list[set[str]] | None = None,
    closed: bool = False,
) -> Labels:
    """`labels` under the names of the `known` labels that they equal, and else under their own.

    Times are in UTC where their entry in `zones` is not None.
    """
    if not isinstance(known, Labels):
        known = Labels(np.arange(len(known)), np.array(known, dtype=object))
    kinds = labels.levels.dtype.kind + known.levels.dtype.kind
    names = set(known.names)
    if kinds == "ii" or (
        kinds[0] == kinds[1] and zones[0] == zones[1] and names >= {*labels.names}
    ):
        return labels
    near = _candidates(known, labels, zones)
    levels = _levels(known.levels[near], zones[1])
    old = _Known(
        column, dict(zip((known.names[i] for i in near), levels, strict=True)), declared or []
    )
    spelt = [
        old.name_of(name, level, names, closed)
        for name, level in zip(labels.names, _levels(labels.levels, zones[0]), strict=True)
    ]
    sources: dict[str, str] = {}
    for name, own in zip(spelt, labels.names, strict=True):
        if sources.setdefault(name, own) != own:
            raise _unclear(column, own, name, f"but {sources[name]!r} is that label too")
    if kinds in ("MM", "mm"):
        _check_units(column, labels, known, np.array([name not in names for name in spelt]))
    return Labels(labels.codes, np.array(spelt, dtype=object))


def _candidates(known: Labels, labels: Labels, zones: tuple[str | None, str | None]) -> Ints:
    """The known labels, less those that arrays alone show to be unlike every one of `labels`."""
    old, new = known.levels, labels.levels
    if {old.dtype.kind, new.dtype.kind} <= {"i", "f"}:
        return np.flatnonzero(np.isin(old.astype(np.float32), new.astype(np.float32)))
    if old.dtype.kind == new.dtype.kind == "M" and (zones[0] is None) == (zones[1] is None):
        return np.flatnonzero(np.isin(old, new))
    return np.arange(len(old))


class _Known:
    """The known labels, by their values and by their looks."""

    def __init__(self, column: str, known: dict[str, Any], declared: list[set[str]]) -> None:
        self.column, self.declared = column, declared
        self.by_value: dict[Hashable, list[tuple[str, Any, Any]]] = defaultdict(list)
        self.by_looks: dict[str, str] = {}
        #: A label for each way in which the known ones give a time.
        self.times: dict[str, str] = {}
        for name, level in known.items():
            value = _value(level)
            self.by_value[_key(value)].append((name, level, value))
            self.by_looks[_looks(name, value)] = name
            if form := _time_form(value):
                self.times[form] = name

    def name_of(self, name: str, level: Any, names: Container[str], closed: bool) -> str:
        if isinstance(level, str) and name in names:
            return name
        value = _value(level)
        equal = [one for one in self.by_value.get(_key(value), ()) if _same(value, one[2])]
        equal = [one for one in equal if one[2] == value] or equal
        equal = [one for one in equal if not self._apart(name, one[0])]
        if len(equal) > 1:
            raise _unclear(self.column, name, equal[0][0], f"but it could also be {equal[1][0]!r}")
        if equal:
            twin, twin_level, _ = equal[0]
            # As text, "1.10" and "1.1", or "01" and "001", may be the codes of different things.
            if isinstance(level, str) and isinstance(twin_level, str) and not _time_form(value):
                raise _unclear(self.column, name, twin, "since they have one value")
            return twin
        twin = self.by_looks.get(_looks(name, value), name)
        if twin != name and not closed and not self._apart(name, twin):
            raise _unclear(
                self.column,
                name,
                twin,
                "since they differ only in case or spaces, in leading zeros, or by a stray mark",
            )
        self._check_comparable(name, value)
        return name

    def _apart(self, name: str, twin: str) -> bool:
        return name != twin and any({name, twin} <= levels for levels in self.declared)

    def _check_comparable(self, name: str, value: Any) -> None:
        """Refuse a label that could be one of the known times, written in another form."""
        form = _time_form(value) or ("" if isinstance(value, str) else "number")
        if not form or not self.times or form in self.times:
            return
        other, example = next(iter(self.times.items()))
        if {form, other} == {"zoned", "local"}:
            raise one_zone(self.column)
        if {form, other} != {"number", "written"}:
            raise DataError(
                f"Column {self.column!r} has {name!r}, which cannot be compared with times such "
                f"as {example!r} in the model. Give both one type, as with pandas.to_datetime."
            )


def _levels(levels: np.ndarray, zone: str | None) -> list[Any]:
    if levels.dtype.kind not in "mM":
        return levels.tolist()
    times = pd.Index(levels)
    return list(times.tz_localize("UTC") if zone else times)


def _value(level: Any) -> Any:
    """The number, time or duration that a label stands for, or else its text."""
    if isinstance(level, pd.Period):
        return level.start_time
    if isinstance(level, date | np.datetime64):
        return pd.Timestamp(level)
    if isinstance(level, timedelta | np.timedelta64):
        return pd.Timedelta(level)
    level = level.item() if isinstance(level, np.generic) else level
    if isinstance(level, int | float):
        return level
    text = str(level).strip()
    with suppress(ValueError, ArithmeticError):
        if PLAIN_NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
            return int(Decimal(text)) if number.is_integer() else number
        if ISO_DATE.fullmatch(text):
            return pd.Timestamp(text)
        if DURATION.fullmatch(text):
            return pd.Timedelta(text)
    return TRUTH.get(text.lower(), str(level))


def _key(value: Any) -> Hashable:
    """Equal for values that may be the same."""
    if isinstance(value, int | float):
        return _single(value) if value % 1 else float(value)
    return value


def _single(number: float) -> float:
    return float(np.float32(number))


def _same(new: Any, old: Any) -> bool:
    """Whether two values with one key differ by no more than the rounding of their types."""
    if isinstance(new, float) or isinstance(old, float):
        return math.isclose(new, old, rel_tol=1e-14) or _single(new) == old or _single(old) == new
    return new == old


def _looks(name: str, value: Any) -> str:
    if not isinstance(value, str) and not isinstance(value, int):
        return name
    return PADDING.sub("", fold(name.replace(".", "/") if DATE.fullmatch(name) else name))


def _time_form(value: Any) -> str:
    if isinstance(value, str):
        return "written" if DATE.fullmatch(value) or WRITTEN_DATE.fullmatch(value) else ""
    if isinstance(value, pd.Timestamp):
        return "zoned" if value.tz else "local"
    return "duration" if isinstance(value, pd.Timedelta) else ""


def _check_units(column: str, labels: Labels, known: Labels, unseen: Bools) -> None:
    """Refuse a new time that differs from a known one only past the coarser of their units."""
    first, second = labels.levels.dtype, known.levels.dtype
    coarser = second if np.promote_types(first, second) == first else first
    new, old = labels.levels.astype(coarser), known.levels.astype(coarser)
    for at in np.flatnonzero(unseen & np.isin(new, old)):
        twin = known.names[int(np.argmax(old == new[at]))]
        raise _unclear(column, labels.names[at], twin, "rounded to another unit of time")


def _unclear(column: str, name: str, twin: str, reason: str) -> DataError:
    return DataError(
        f"In column {column!r}, the known and new labels {twin!r} and {name!r} may be one, "
        f"{reason}. Spell it as it was fitted, or give a new group a label unlike the others."
    )


def one_zone(column: str) -> DataError:
    """The error for times with a zone beside times without."""
    return DataError(
        f"Column {column!r} has a time zone in only one of the fitted and the new data, so their "
        "times cannot be matched. Add or remove it with .dt.tz_localize."
    )
