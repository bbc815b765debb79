"""A posterior distribution of one number, held as a table."""

import copy
import math
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.quadrature.smoothing import smooth_density

QUANTILES = (0.025, 0.5, 0.975)
SUMMARY_COLUMNS = ("mean", "sd", *(f"q{p}" for p in QUANTILES), "mode")
_TABLE_POINTS = 800


def quantile_columns(columns: Iterable[object]) -> list[str]:
    """Those with names such as "q0.025", lowest first."""
    names = (name for name in map(str, columns) if re.fullmatch(r"q(0\.\d+|[\d.]+e-\d+)", name))
    return sorted(names, key=lambda name: float(name[1:]))


class Marginal:
    """The distribution of `transform(t)`, where t has the given log density on a rising grid.

    The log density needs no normalising; it is interpolated by cubics and is zero off the grid.
    `transform` must be monotone. Moments of order `tail_index` and above do not exist, and are
    reported as infinite.
    """

    def __init__(
        self,
        grid: Floats,
        log_density: Floats,
        transform: Callable[[Floats], Floats] | None = None,
        tail_index: float = math.inf,
    ) -> None:
        known = np.isfinite(log_density)
        parts = _TABLE_POINTS // (int(known.sum()) - 1)
        t, log_density = refine_table(grid[known], log_density[known], parts)
        density = np.exp(log_density - log_density.max())
        self._t, self._density = t, density / (density @ _cell_widths(t))
        self._set_values(t if transform is None else transform(t))
        self.tail_index = tail_index

    @classmethod
    def from_samples(
        cls, values: Floats, weights: Floats | None = None, tail_index: float = math.inf
    ) -> "Marginal":
        """A smooth density for weighted samples. The mean and sd stay the samples' own."""
        x = np.ravel(values)
        w = np.full(x.size, 1 / x.size) if weights is None else weights / weights.sum()
        mean = float(w @ x)
        if (sd := math.sqrt(w @ (x - mean) ** 2)) <= 1e-14 * abs(mean):
            return cls(np.arange(2.0), np.zeros(2), lambda t: mean + 0 * t)
        return cls(*smooth_density(x, w), tail_index).with_moments(mean, sd)

    @classmethod
    def from_table(cls, table: Floats, tail_index: float = math.inf) -> "Marginal":
        """The inverse of `table`."""
        result, (x, density, cumulative) = object.__new__(cls), table
        result._t, result._density, result.tail_index = cumulative, np.ones(len(x)), tail_index
        result._set_values(x)
        result._pdf, result._cumulative = density, cumulative
        return result

    def table(self) -> Floats:
        """Rising values, the density at them, and the distribution function: (3, points)."""
        return np.stack([self._x, self._pdf, self._cumulative])

    def with_moments(self, mean: float, sd: float) -> "Marginal":
        """A copy that reports a mean and sd known more exactly than the table gives them."""
        result = copy.copy(self)
        result._mean, result._variance = mean, sd**2
        return result

    def _set_values(self, x: Floats) -> None:
        if x[0] > x[-1]:
            self._t, self._density, x = -self._t[::-1], self._density[::-1], x[::-1]
        self._x = x
        weights = self._density * _cell_widths(self._t)
        self._mean = float(weights @ x)
        with np.errstate(over="ignore"):
            self._variance = float(weights @ (x - self._mean) ** 2)

    @cached_property
    def _cumulative(self) -> Floats:
        areas = (self._t[1:] - self._t[:-1]) * (self._density[1:] + self._density[:-1])
        return np.concatenate([[0], areas.cumsum()]) / areas.sum()

    @cached_property
    def _pdf(self) -> Floats:
        rise = _cell_widths(self._x)
        # Values that rounding has merged, at a bound, carry no usable density.
        distinct = rise > 5e-14 * np.abs(self._x)
        return self._density * _cell_widths(self._t) / np.where(distinct, rise, np.inf)

    def mean(self) -> float:
        """The posterior mean; infinite if it does not exist."""
        return self._mean if self.tail_index > 1 else math.inf

    def var(self) -> float:
        """The posterior variance; infinite if it does not exist."""
        return self._variance if self.tail_index > 2 else math.inf

    def std(self) -> float:
        """The posterior standard deviation; infinite if it does not exist."""
        return math.sqrt(self.var())

    def median(self) -> float:
        """The value with half of the probability on each side."""
        return float(self.ppf(0.5))

    def mode(self) -> float:
        """The value of highest density."""
        inside = np.abs(self._cumulative - 0.5) < 0.495  # the far ends are mostly noise
        peak = int(np.argmax(self._pdf * inside))
        if not (inside[peak - 1] and inside[peak + 1]):
            return float(self._x[0 if inside[peak + 1] else -1])
        x, height = self._x[peak - 1 : peak + 2], self._pdf[peak - 1 : peak + 2]
        with np.errstate(all="ignore"):
            left, right = (height[1:] - height[:-1]) / (x[1:] - x[:-1])
            vertex = (x[0] + x[1]) / 2 + left / (left - right) * (x[2] - x[0]) / 2
        return float(vertex if np.isfinite(vertex) else x[1])

    def pdf(self, x: ArrayLike) -> Any:
        """The density at x."""
        return np.interp(np.asarray(x, float), self._x, self._pdf, left=0, right=0)

    def cdf(self, x: ArrayLike) -> Any:
        """The probability of a value at or below x."""
        return np.interp(np.asarray(x, float), self._x, self._cumulative)

    def sf(self, x: ArrayLike) -> Any:
        """The probability of a value above x."""
        return 1 - self.cdf(x)

    def ppf(self, p: ArrayLike) -> Any:
        """The quantile at probability p."""
        p = np.asarray(p, float)
        if not ((p >= 0) & (p <= 1)).all():
            raise ModelError(f"A probability must lie between 0 and 1, not {p}.")
        return np.interp(p, self._cumulative, self._x)

    def hdi(self, probability: float = 0.95) -> tuple[float, float]:
        """The shortest interval that holds this probability."""
        if not 0 < probability < 1:
            raise ModelError(f"A probability must lie between 0 and 1, not {probability}.")
        below = np.linspace(0, 1 - probability, 2001)
        low, high = self.ppf(below), self.ppf(np.minimum(below + probability, 1))
        best = np.argmin(high - low)
        return float(low[best]), float(high[best])

    def transform(self, function: Callable[[Floats], Floats]) -> "Marginal":
        """The distribution of a monotone function of the value, such as `np.exp`."""
        with np.errstate(all="ignore"):
            x = np.asarray(function(self._x), float)
        # Far enough out, a function may overflow or leave its domain without mattering.
        keep = np.isfinite(x)
        mass = np.gradient(self._cumulative)
        steps = np.diff(x[keep])
        if mass[~keep].sum() > 1e-6 or not ((steps >= 0).all() or (steps <= 0).all()):
            raise ModelError(
                "transform needs a function that is finite and monotone over the posterior, "
                f"from {self._x[0]:.4g} to {self._x[-1]:.4g}. For others, use fit.draws()."
            )
        result = object.__new__(Marginal)
        result._t, result._density = self._t[keep], self._density[keep]
        result._set_values(x[keep])
        result.tail_index = self._tail_index_after(function)
        return result

    def _tail_index_after(self, function: Callable[[Floats], Floats]) -> float:
        """A power tail of index a becomes one of index a / k under a function that grows as x^k."""
        if self.tail_index == math.inf:
            return math.inf
        with np.errstate(all="ignore"):
            near, far = np.abs(function(np.array([1e30, 1e60])))
            power = round(float(np.log(far / near) / np.log(1e30)), 6) if far < np.inf else np.inf
        return self.tail_index / power if power > 0.02 else math.inf

    def summary(self) -> Floats:
        """The figures named in `SUMMARY_COLUMNS`."""
        return np.array([self.mean(), self.std(), *self.ppf(QUANTILES), self.mode()])

    def __repr__(self) -> str:
        mean, sd, low, _, high, _ = self.summary()
        return f"Marginal(mean={mean:.4g}, sd={sd:.4g}, 95% from {low:.4g} to {high:.4g})"


def _cell_widths(grid: Floats) -> Floats:
    """The weights of the trapezoid rule."""
    padded = np.concatenate([grid[:1], grid, grid[-1:]])
    return (padded[2:] - padded[:-2]) / 2


def refine_table(grid: Floats, values: Floats, parts: int) -> tuple[Floats, Floats]:
    """Split each cell of log densities into parts, by the cubic through the four nearest entries.

    The grid runs along the last axis of `values`.
    """
    if parts < 2:
        return grid, values
    t = grid[:-1, None] + (grid[1:] - grid[:-1])[:, None] * (np.arange(parts) / parts)
    order = min(4, len(grid))
    start = np.minimum(np.maximum(np.arange(-1, len(grid) - 2), 0), len(grid) - order)
    differences = [values]
    for k in range(1, order):
        last = differences[-1]
        differences.append((last[..., 1:] - last[..., :-1]) / (grid[k:] - grid[:-k]))
    fine = differences[-1][..., start, None]
    for k in reversed(range(order - 1)):
        fine = fine * (t - grid[start + k, None]) + differences[k][..., start, None]
    # Beside a cliff a cubic overshoots, and the exponential would magnify it.
    fine = np.minimum(fine, np.maximum(values[..., :-1], values[..., 1:])[..., None] + 0.25)
    fine = fine.reshape(*values.shape[:-1], -1)
    return np.concatenate([t.ravel(), grid[-1:]]), np.concatenate([fine, values[..., -1:]], axis=-1)
