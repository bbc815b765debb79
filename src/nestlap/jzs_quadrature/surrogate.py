"""A stand-in for the posterior of the g's that is exact for orthogonal designs.

L and Q (see `conditional`) are taken to be sums of their slices through one base point. The g's
are then independent given the precision τ, so the stand-in can be normalised and sampled exactly.
"""

import math

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.jzs_quadrature.conditional import Integrand
from nestlap.jzs_quadrature.rules import log_prior_weight, log_sum_exp, walk

#: The probability at which an axis is cut off.
NEGLIGIBLE = 1e-8
_STRETCH = 16


def climb(integrand: Integrand, start: Ints) -> Ints:
    """A lattice point near a mode, by MacKay's update g ← (τθᵀθ + r²) / (effective rank + 1)."""
    steps, point, count = integrand.steps, start, len(start)
    moves = np.eye(count, dtype=int)
    seen = set()
    while point.tobytes() not in seen and len(seen) < 50:
        seen.add(point.tobytes())
        log_det, residual = integrand.parts(point + np.vstack([moves, -moves]))
        rank = np.maximum(log_det[:count] - log_det[count:], 0) / (2 * steps)
        fit = np.maximum(np.log(residual[count:] / residual[:count]), 0) / (2 * steps)
        growth = ((integrand.rows - 1) * fit + np.exp(-steps * point)) / (rank + 1)
        point = point + np.rint(np.log(growth) / steps).astype(int)
    return point


class Surrogate:
    """The stand-in that agrees with the integrand along every axis through `base`."""

    def __init__(self, integrand: Integrand, base: Ints) -> None:
        self.base, self._integrand = base, integrand
        shapes, decay = (integrand.widths + 1) / 2, -math.log(NEGLIGIBLE)
        spread = np.sqrt(2 * decay / shapes)
        #: The first and last node of each axis.
        self.low = base - np.ceil(np.log1p(spread + decay / shapes) / integrand.steps).astype(int)
        self.high = base + np.ceil(np.hypot(spread, decay / shapes) / integrand.steps).astype(int)
        while True:
            self._tabulate()
            ends = np.array([self._weights @ table[:, [0, -1]] for table in self._conditionals])
            if ends.max() < NEGLIGIBLE:
                break
            self.low, self.high = widen(self.low, self.high, ends >= NEGLIGIBLE)
        offsets = np.arange(len(self._tau))[:, None]
        self._cumulative = [(np.cumsum(c, axis=1) + offsets).ravel() for c in self._conditionals]

    def _tabulate(self) -> None:
        integrand, sizes = self._integrand, self.high - self.low + 1
        axes = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.cumsum(sizes) - sizes
        nodes = np.arange(len(axes)) + (self.low - self._starts)[axes]
        points = np.tile(self.base, (len(axes), 1))
        points[np.arange(len(axes)), axes] = nodes
        log_det, residual = integrand.parts(points)
        centre, steps = self.base[0] - self.low[0], integrand.steps[axes]
        #: Along the slices, end to end: the log weight apart from Q, and the relative change in Q.
        self._levels = log_prior_weight(nodes * steps, steps) - (log_det - log_det[centre]) / 2
        self._changes = residual / residual[centre] - 1
        # Terms that compete would each remove the same part of Q, and so could turn it negative.
        most = -np.minimum.reduceat(self._changes, self._starts).sum()
        self._changes[self._changes < 0] /= max(most, 1)

        shape = (integrand.rows - 1) / 2
        step = 1 / math.sqrt(shape + 2)

        def given(t: Floats) -> tuple[Floats, Floats, Floats]:
            table = self._levels - np.outer(shape * np.exp(t), self._changes)
            tops = np.maximum.reduceat(table, self._starts, axis=1)
            table = np.exp(table - tops[:, axes])
            sums = np.add.reduceat(table, self._starts, axis=1)
            own = shape * (t - np.expm1(t))
            return own, own + (tops + np.log(sums)).sum(axis=1), table / sums[:, axes]

        def log_density(stretch: int) -> Floats:
            t = step * (np.arange(_STRETCH) + (stretch - 0.5) * _STRETCH)
            return np.where(t < 10, given(np.minimum(t, 10))[1], -np.inf)

        first, values = walk(log_density, 0, 16)
        t = step * (np.flatnonzero(values > values.max() - 16) + (first - 0.5) * _STRETCH)
        own, totals, table = given(t)
        self._tau, self._own = shape * np.exp(t), own - log_sum_exp(totals)
        self._weights = np.exp(totals - log_sum_exp(totals))
        self._conditionals = np.split(table, self._starts[1:], axis=1)

    def sample(self, uniforms: Floats) -> Ints:
        """Map rows of uniform numbers, one for τ and one for each axis, to lattice points."""
        row = np.searchsorted(np.cumsum(self._weights)[:-1], uniforms[:, 0])
        sizes = self.high - self.low + 1
        found = [
            np.searchsorted(cumulative, row + uniforms[:, axis + 1])
            for axis, cumulative in enumerate(self._cumulative)
        ]
        return self.low + np.clip(np.transpose(found) - np.outer(row, sizes), 0, sizes - 1)

    def log_probability(self, points: Ints) -> Floats:
        """The log probability of each point, with τ summed out."""
        inside = np.clip(points, self.low, self.high)
        positions = inside - self.low + self._starts
        change = self._changes[positions].sum(axis=1)
        total = self._levels[positions].sum(axis=1)
        total += log_sum_exp(self._own[:, None] - np.outer(self._tau, change), axis=0)
        return np.where((inside == points).all(axis=1), total, -np.inf)


def widen(low: Ints, high: Ints, heavy: np.ndarray) -> tuple[Ints, Ints]:
    """Move out the ends of a box that are marked heavy, in rows of (low, high) for each axis."""
    growth = 2 + (high - low) // 4
    return low - growth * heavy[:, 0], high + growth * heavy[:, 1]
