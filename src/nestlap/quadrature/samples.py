"""Marginals from a weighted sample. Values have shape (points, targets)."""

from functools import cache, cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints
from nestlap.quadrature.marginal import QUANTILES, Marginal, refine_table
from nestlap.quadrature.mixture import Mixture, highest

#: The normal scores at which quantile functions are tabulated, and those that are reported.
_GRID = np.linspace(-4, 4, 201)
_SCORES = special.ndtri(np.array(QUANTILES))
#: In normal scores. The widest that stays within the sampling error is used.
_BANDWIDTHS = 0.04, 0.1, 0.2, 0.3, 0.45


def quantiles_at(scores: Floats, values: Floats, weights: Floats) -> Floats:
    """At these normal scores: (scores, targets)."""
    out, shares = np.empty((values.shape[1], len(scores))), special.ndtr(scores)
    for row, own in zip(out, np.ascontiguousarray(values.T), strict=True):
        order = np.argsort(own)
        mass = weights[order]
        row[:] = np.interp(shares * mass.sum(), np.cumsum(mass) - mass / 2, own[order])
    return out.T


@cache
def _smoother(bandwidth: float) -> Floats:
    """Local cubic regression on the grid, which trusts the thin tails less."""
    apart = (_GRID - _GRID[:, None]) / bandwidth
    root = np.exp(-(apart**2) / 4 - _GRID**2 / 16)
    return np.linalg.pinv(root[..., None] * apart[..., None] ** np.arange(4))[:, 0] * root


def _read(table: Floats, scores: Floats) -> Floats:
    """Each column of a table on the grid, at that column of scores."""
    place = np.clip((scores - _GRID[0]) / (_GRID[1] - _GRID[0]), 0, len(_GRID) - 1.000001)
    cell = np.nan_to_num(place).astype(np.intp)
    low, high = (np.take_along_axis(table, cell + k, 0) for k in (0, 1))
    return low + (place - cell) * (high - low)


class SampleMixture(Mixture):
    """Each component is one value, with no spread."""

    def __init__(self, weights: Floats, values: Floats) -> None:
        self.weights, self.mean = weights, values
        self.sd = self.skew = np.broadcast_to(0.0, values.shape)

    def _take(self, targets: Ints | slice) -> "SampleMixture":
        return SampleMixture(self.weights, self.mean[:, targets])

    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        below = (self.mean <= x).astype(float)
        return below, np.zeros_like(below)

    def atoms(self) -> tuple[Floats, Floats]:
        return self.mean[None], np.ones((1, 1, 1))

    def ppf(self, shares: Floats) -> Floats:
        return quantiles_at(special.ndtri(shares), self.mean, self.weights)

    def cdf(self, x: Floats) -> Floats:
        return np.clip([self.weights @ (self.mean <= line) for line in x], 0, 1)

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """The sample's own reported quantiles, and a smooth quantile function through them."""
        found = quantiles_at(np.append(_SCORES, _GRID), self.mean, self.weights)
        reported, raw = np.split(found, [len(_SCORES)])
        share, inside = special.ndtr(_GRID), np.abs(_GRID) < 3
        error = np.sqrt(2 * np.pi * share * (1 - share) * (self.weights @ self.weights))
        reach = (3 * error * np.exp(_GRID**2 / 2))[inside, None]
        low, high = (_read(raw, _GRID[inside, None] + side * reach) for side in (-1, 1))
        table = raw
        for bandwidth in _BANDWIDTHS:
            smooth = reported[1] + _smoother(bandwidth) @ (raw - reported[1])
            close = ((low <= smooth[inside]) & (smooth[inside] <= high)).all(axis=0)
            table = np.where(close, smooth, table)
        table = np.sort(np.clip(table, raw[0], raw[-1]), axis=0)
        # A slight warp of the scores takes the smoothing's bias out of the reported quantiles.
        places = [np.interp(q, t, _GRID) for q, t in zip(reported.T, table.T, strict=True)]
        bells = np.exp(-((np.append(_SCORES, _GRID)[:, None] - _SCORES) ** 2) / 3)
        heights = np.linalg.solve(bells[: len(_SCORES)], (places - _SCORES).T)
        warp = np.clip(bells[len(_SCORES) :] @ heights, -0.2, 0.2)
        return reported, _read(table, _GRID[:, None] + warp)

    def _mean_and_sd(self) -> tuple[Floats, Floats]:
        mean = self.weights @ self.mean
        return mean, np.sqrt(self.weights @ (self.mean - mean) ** 2)

    def summary(self) -> Floats:
        reported, table = self._table
        inside = np.abs(_GRID) < 2.6
        slopes = np.maximum(np.gradient(table, axis=0), 1e-300)
        heights = (np.exp(-(_GRID[:, None] ** 2) / 2) / slopes)[inside]
        mode = _read(
            table, highest(np.broadcast_to(_GRID[inside, None], heights.shape), heights)[None]
        )
        return np.vstack([*self._mean_and_sd(), reported, mode])

    def marginal(self) -> Marginal:
        table = self._table[1][:, 0]
        rising = np.diff(table, prepend=-np.inf) > 0
        scores, values = refine_table(_GRID[rising], table[rising], 4)
        values = np.maximum.accumulate(np.clip(values, table[0], table[-1]))
        marginal = Marginal(_GRID, -(_GRID**2) / 2, lambda t: np.interp(t, scores, values))
        return marginal.with_moments(*(float(moment[0]) for moment in self._mean_and_sd()))
