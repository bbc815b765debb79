"""What lies between the few points that stand for a rule."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, cube, squared_distances
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart
from nestlap.runtime.threads import unlocked_property

#: So many points leave a 95% limit an error of about 0.02 sd.
_POINTS = 2048
#: The shares of the mass at which a target's bins meet.
_EDGES = np.r_[0, special.ndtr(np.linspace(-3.6, 3.6, 25)), 1]
#: Lets the interpolant pass beside points that nearly coincide, or that are too few for its trend.
_RIDGE = 1e-4
#: Targets in one block of work, so that it stays in cache.
_BLOCK = 16


class _Cloud(NamedTuple):
    weights: Floats
    #: For each point, the closest of those that are known.
    nearest: Ints
    #: From values at the known points to those at these: (known, points).
    interpolation: Floats


class Infill:
    """Mixtures over all of a rule, from components that are known only at some `points`."""

    def __init__(self, rule: Rule, points: Floats) -> None:
        self._rule, self._points = rule, points

    @unlocked_property
    def _cloud(self) -> _Cloud:
        """The interpolant is a cubic polyharmonic spline, whose trend is linear in θ and chart."""
        rule, chart = self._rule, Chart.of(self._rule)
        points, weights = _spread_over(rule)
        both = np.concatenate([self._points, points])
        z, known = chart(both), len(self._points)
        trend = np.column_stack([np.ones(len(z)), (both - rule.mean) / both.std(axis=0), z])
        distances = np.sqrt(squared_distances(z, z[:known]))
        basis = np.hstack([cube(distances), trend])
        conditions = np.vstack(
            [basis[:known], np.pad(trend[:known].T, ((0, 0), (0, len(trend.T))))]
        )
        conditions += np.diag(np.where(np.arange(len(conditions)) < known, _RIDGE, -_RIDGE))
        interpolation = np.linalg.inv(conditions)[:known] @ basis[known:].T
        return _Cloud(weights, distances[known:].argmin(axis=1), interpolation)

    def components(self, mean: Floats, sd: Floats, skew: Floats) -> tuple[Floats, ...]:
        """Weights, and the means, sds and skewnesses of new components: (components, targets).

        Means are interpolated, and each target's points are pooled in bins by the order of those.
        """
        (weights, nearest, interpolation), masses = self._cloud, np.diff(_EDGES)
        raw = np.empty((mean.shape[1], 3, len(masses)))
        for start in range(0, len(raw), _BLOCK):
            block = slice(start, start + _BLOCK)
            for target, values in enumerate(mean[:, block].T @ interpolation, start):
                order, own = values.argsort(), sd[:, target]
                x, mass, near = values.take(order), weights.take(order), nearest.take(order)
                variance, third = np.take([own**2, skew[:, target] * cube(own)], near, axis=1)
                square = x * x + variance
                sums = np.zeros((4, 1 + len(x)))
                powers = mass, mass * x, mass * square, mass * (x * (square + 2 * variance) + third)
                np.cumsum(powers, axis=1, out=sums[:, 1:])
                raw[target] = np.diff([np.interp(_EDGES, sums[0], each) for each in sums[1:]])
        first, second, third = (raw / masses).transpose(1, 2, 0)
        spread = np.sqrt(np.maximum(second - first**2, 1e-12 * second))
        return masses, first, spread, (third - first * (3 * spread**2 + first**2)) / cube(spread)


def _spread_over(rule: Rule) -> tuple[Floats, Floats]:
    """Weighted points that favour the tails. A lattice's are spread evenly through their cells."""
    squares = np.square(Chart.of(rule).own).mean(axis=1)
    expected = rule.weights * (1 + squares) ** 2
    expected *= _POINTS / expected.sum()
    steps = np.arange(_POINTS) + 0.5
    picked = np.searchsorted(np.cumsum(expected), steps)
    times = np.where(expected[picked] < 1, expected[picked], np.bincount(picked)[picked])
    weights = rule.weights[picked] / times
    if rule.widths is None:
        return rule.points[picked], weights / weights.sum()
    d = len(rule.mean)
    even = np.outer(steps, 2 ** (np.arange(1, d + 1) / (d + 1))) % 1  # Niederreiter's sequence
    return rule.spread(picked, special.ndtri(even)), weights / weights.sum()
