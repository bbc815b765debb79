"""Times, dates and covariates as positions on a line, counted in steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import DataError
from nestlap.formula import Expression, Scope
from nestlap.tables import Column
from nestlap.tables.matching import one_zone

DAY = np.timedelta64(1, "D")
#: How far, in steps, a value may be from a grid point: exactly on it, or written to few decimals.
EXACT, ROUNDED = 1e-6, 0.02
#: The shortest gap may be this many steps of a grid that is found from the data.
MOST_STEPS_IN_GAP = 12


@dataclass(frozen=True, eq=False)
class Clock:
    """A column as numbers. Dates count days from `origin`, and so do durations.

    Dates that all lie one `shift` from the start of a month count months instead, so that
    monthly, quarterly and yearly series are evenly spaced. Times with a zone are read in `zone`:
    their own if all fall at one time of day there, since summer time makes such days unequal in
    length, and otherwise UTC.
    """

    expression: Expression
    origin: Any = None
    shift: np.timedelta64 | None = None
    zone: str | None = None

    @classmethod
    def of(cls, expression: Expression, scope: Scope, months: bool = True) -> "Clock":
        """The clock that suits the fitted rows."""
        column = scope.column(expression)
        if column.kind != "time":
            return cls(expression)
        zone, times = column.zone, column.times_in(column.zone)
        if zone is not None and ((times - times[0]) % DAY).any():
            zone, times = "UTC", column.values
        first = times.min()
        if months and times.dtype.kind == "M":
            dates, start = np.unique(times), first.astype("M8[M]")
            for shift in first - start, first - (start + np.timedelta64(1, "M")):
                if (dates - shift == (dates - shift).astype("M8[M]")).all():
                    return cls(expression, first, shift, zone)
        return cls(expression, first, zone=zone)

    @property
    def unit(self) -> str:
        """What the numbers count, for messages."""
        return "" if self.origin is None else " days" if self.shift is None else " months"

    def read(self, scope: Scope) -> Floats:
        """The number of each row."""
        column = scope.column(self.expression)
        self._check_kind(column)
        if self.origin is None:
            return column.numbers()
        times = column.times_in(self.zone)
        if self.shift is None:
            return (times - self.origin) / DAY
        month = (times - self.shift).astype("M8[M]")
        return month.astype(float) + (times - self.shift - month) / _length(month)

    def values(self, numbers: Floats, resolution: float) -> np.ndarray:
        """The inverse of `read`, for numbers that are about `resolution` apart."""
        if self.origin is None:
            return numbers
        if self.shift is None:
            tick = np.timedelta64(1, "s" if resolution > 1e-3 else "us")
            return self.origin + np.round(numbers * (DAY / tick)).astype(np.int64) * tick
        month = np.floor(numbers).astype(np.int64).astype("M8[M]")
        return month + self.shift + np.round(numbers % 1 * (_length(month) / DAY)).astype(int) * DAY

    def _check_kind(self, column: Column) -> None:
        if column.kind == "text" and column.levels is not None:
            example = str(column.levels[0])
            if example[:1].isdigit() and any(mark in example for mark in "-/"):
                raise DataError(
                    f"Column {column.name!r} holds text such as {example!r}. If these are dates, "
                    "convert them with pd.to_datetime."
                )
        if self.origin is not None and column.values.dtype.kind != self.origin.dtype.kind:
            raise DataError(
                f"Column {column.name!r} held dates or durations in the fitted data. Give it the "
                "same type here."
            )
        if self.origin is not None and (column.zone is None) != (self.zone is None):
            raise one_zone(column.name)


def _length(month: np.ndarray) -> np.ndarray:
    return (month + np.timedelta64(1, "M")).astype("M8[D]") - month.astype("M8[D]")


@dataclass(frozen=True, eq=False)
class Grid:
    """Positions (number − origin)/step, of which those within `tolerance` of whole are whole.

    `seen` holds the distinct fitted numbers. They are all on the grid if it is `regular`.
    """

    clock: Clock
    seen: Floats
    step: float
    regular: bool
    tolerance: float = EXACT

    @classmethod
    def of(cls, expression: Expression, scope: Scope, step: float | None = None) -> "Grid":
        """The coarsest grid that holds the fitted rows; failing that, steps of the median gap."""
        clock = Clock.of(expression, scope)
        seen = np.unique(clock.read(scope))
        span = seen[-1] - seen[0]
        gaps = np.diff(seen)
        gaps = gaps[gaps > 1e-12 * span]
        if not len(gaps):
            raise DataError(f"{expression.text!r} has one value only, so nothing varies along it.")
        if step is not None:
            return cls(clock, seen, step, _on_grid(seen, step, ROUNDED), ROUNDED)
        shortest = gaps[gaps < (1 + 2 * ROUNDED) * gaps.min()].mean()
        tries = [(shortest, EXACT)] + [(shortest, ROUNDED)] * bool((seen % 1).any())
        tries += [(gaps.min() / parts, EXACT) for parts in range(2, MOST_STEPS_IN_GAP + 1)]
        for guess, tolerance in tries:
            step = float(span / np.round(gaps / guess).sum())
            if _on_grid(seen, step, tolerance):
                return cls(clock, seen, step, True, tolerance)
        return cls(clock, seen, float(np.median(gaps)), False)

    def with_step(self, step: float) -> "Grid":
        """A grid of knots that the values lie between."""
        return replace(self, step=step, regular=False, tolerance=EXACT)

    @property
    def fitted(self) -> Floats:
        """The distinct positions of the fitted rows."""
        positions = self._positions(self.seen)
        return positions[np.append(True, np.diff(positions) > 0)]

    def positions(self, scope: Scope) -> Floats:
        """The position of each row."""
        return self._positions(self.clock.read(scope))

    def values(self, positions: Floats) -> np.ndarray:
        """Rising positions as numbers or dates, written as the data wrote them."""
        digits = 6 - int(np.floor(np.log10(self.step)))
        numbers = np.round(self.seen[0] + positions * self.step, digits)
        known = self._positions(self.seen)
        at = np.minimum(np.searchsorted(known, positions), len(known) - 1)
        return self.clock.values(
            np.where(known[at] == positions, self.seen[at], numbers), self.step
        )

    def _positions(self, numbers: Floats) -> Floats:
        exact = (numbers - self.seen[0]) / self.step
        whole = np.round(exact)
        return np.where(np.abs(exact - whole) <= self.tolerance, whole, np.round(exact, 9))


def _on_grid(numbers: Floats, step: float, tolerance: float) -> bool:
    positions = (numbers - numbers[0]) / step
    return bool(np.abs(positions - np.round(positions)).max() <= tolerance)
