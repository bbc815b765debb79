"""Binding the terms along a line: the choice of their knots, and their priors."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.compiler.structured import temporal
from nestlap.compiler.structured.block import MOST_ELEMENTS, Axis
from nestlap.compiler.structured.call import Call
from nestlap.compiler.structured.grid import Grid
from nestlap.errors import DataError, FormulaError, LimitError
from nestlap.priors import CORRELATION, UNIT

MOST_LAGS, LONGEST_PERIOD = 12, 400
#: By order: uneven values are binned when their span exceeds their shortest gap by this factor.
MOST_UNEVEN = {1: 1e6, 2: 1e3}


def bind_walk(order: int, call: Call) -> Axis:
    """`rw1(t)` and `rw2(t)`."""
    grid = Grid.of(call.arguments["t"], call.inputs.scope)
    bins, period = call.count("bins", order + 1, MOST_ELEMENTS), call.length("period")
    if call.option("cyclic", bool, "True or False", default=period is not None):
        return _cyclic(order, call, grid, bins, period)
    if period is not None:
        raise FormulaError(f"{call.text!r} has a period but is not cyclic. Remove one of the two.")
    knots = _filled(grid)
    if bins is None and knots[-1] / np.diff(knots).min() > max(MOST_UNEVEN[order], 4 * len(knots)):
        bins = _default_bins(grid)
    if bins is not None:
        grid, knots = grid.with_step(float(np.ptp(grid.seen)) / (bins - 1)), np.arange(float(bins))
    _check_enough(call, knots, order + 1)
    _describe(call, grid, knots, bins is not None)
    sd = call.make_sd()
    slope_sd = call.weak_sd("slope", knots.std() * grid.step) if order == 2 else None
    return temporal.Walk(grid, knots, sd, order, knots, bins is not None, slope_sd)


def _cyclic(order: int, call: Call, grid: Grid, bins: int | None, period: float | None) -> Axis:
    if period is None:
        if not grid.regular:
            raise FormulaError(
                f"The values in {call.text!r} are unevenly spaced, so they do not show the length "
                "of the cycle. Give it, as in period=24."
            )
        period = float(np.ptp(grid.seen)) + grid.step
    steps = period / grid.step
    on_grid = grid.regular and abs(steps - round(steps)) <= grid.tolerance
    binned = bins is not None or not (on_grid and _worth_filling(grid, steps))
    if binned:
        steps = bins or _default_bins(grid)
        grid = grid.with_step(period / steps)
    knots = np.arange(float(round(steps)))
    _check_enough(call, knots, 3)
    _describe(call, grid, knots, binned, f", in a cycle of {period:g}{grid.clock.unit}")
    return temporal.CyclicWalk(grid, knots, call.make_sd(), order)


def bind_ar1(call: Call) -> Axis:
    """`ar1(t)`."""
    grid = Grid.of(call.arguments["t"], call.inputs.scope, call.length("step"))
    knots, domain = _filled(grid), CORRELATION if grid.regular else UNIT
    _check_enough(call, knots, 2)
    call.note(f"{len(knots):,} times; rho is for a step of {grid.step:g}{grid.clock.unit}")
    default = "ar1.rho" if grid.regular else "uneven ar1.rho"
    sd, rho = call.make_sd(), call.parameter("rho", default, domain=domain, start=0.6)
    return temporal.FirstOrder(grid, knots, sd, rho)


def bind_ar(call: Call) -> Axis:
    """`ar(t, p)`."""
    call.required("p", "2")
    lags = range(1, (call.count("p", 1, MOST_LAGS) or 0) + 1)
    (grid, knots), sd = _every_step(call, len(lags) + 1), call.make_sd()
    shared = {"domain": CORRELATION, "also": (call.name("pacf"),)}
    partials = tuple(
        call.parameter(f"pacf[{lag}]", "ar.pacf", lag, start=0.5 * (lag == 1), **shared)
        for lag in lags
    )
    names = tuple(call.inputs.priors.prefix + call.name(f"coef[{lag}]") for lag in lags)
    return temporal.HigherOrder(grid, knots, sd, partials, names)


def bind_seasonal(call: Call) -> Axis:
    """`seasonal(t, period)`."""
    call.required("period", "12")
    period = call.count("period", 2, LONGEST_PERIOD) or 0
    grid, knots = _every_step(call, period + 1)
    return temporal.Season(grid, knots, call.make_sd(), period, call.weak_sd("pattern"))


def _every_step(call: Call, least: int) -> tuple[Grid, Floats]:
    grid = Grid.of(call.arguments["t"], call.inputs.scope, call.length("step"))
    if not grid.regular:
        raise DataError(
            f"The values in {call.text!r} are not whole steps apart. Round them to a grid, give "
            "its step=, or use a term in continuous time: ar1, rw1, rw2 or matern."
        )
    if (last := grid.fitted[-1]) >= MOST_ELEMENTS:
        raise LimitError(
            f"The values in {call.text!r} span {last:,.0f} steps, past the limit of "
            f"{MOST_ELEMENTS:,}. Look for stray values."
        )
    knots = np.arange(last + 1)
    _check_enough(call, knots, least)
    _describe(call, grid, knots, binned=False)
    return grid, knots


def _worth_filling(grid: Grid, steps: float) -> bool:
    return steps <= max(4 * len(grid.seen), 500)


def _filled(grid: Grid) -> Floats:
    """Every step if gaps are few, so that an absent row acts as one with a missing response."""
    fitted = grid.fitted
    return (
        np.arange(fitted[-1] + 1) if grid.regular and _worth_filling(grid, fitted[-1]) else fitted
    )


def _default_bins(grid: Grid) -> int:
    return int(np.clip(len(grid.seen) // 10, 100, 1000))


def _check_enough(call: Call, knots: Floats, least: int) -> None:
    if len(knots) < least:
        raise DataError(
            f"{call.text!r} needs at least {least} different times or values, but has "
            f"{len(knots)}. Use a fixed effect instead."
        )


def _describe(call: Call, grid: Grid, knots: Floats, binned: bool, more: str = "") -> None:
    even = knots[-1] == len(knots) - 1 and (binned or grid.regular)
    spacing = f"{grid.step:.4g}{grid.clock.unit} apart" if even else "unevenly spaced"
    call.note(f"{len(knots):,} knots, {spacing}{', with rows interpolated' * binned}{more}")
