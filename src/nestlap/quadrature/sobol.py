"""Adaptive importance sampling on a fixed Sobol sequence, for several dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import lgamma, log, pi

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.quadrature.peaks import LogDensity, Peak
from nestlap.quadrature.rule import Rule

_DF = 12
_KNOTS = np.array([-2.6, -1.9, -1.2, -0.5, 0.5, 1.2, 1.9, 2.6])
_BLOCKS = 8
#: The largest share of the weight that one point should have.
_HEAVIEST = 0.008


@lru_cache(maxsize=8)
def _student_points(d: int, count: int) -> Floats:
    """A multivariate t sample, of which every eighth part is itself evenly spread."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(d + 1, rng=np.random.default_rng(d)).random(count) + 2.0**-31
    return special.ndtri(uniform[:, :d]) / np.sqrt(special.chdtri(_DF, uniform[:, d:]) / _DF)


class _Proposal:
    """A multivariate t with each axis bent: θⱼ is piecewise linear in zⱼ through `quantiles`."""

    def __init__(self, quantiles: Floats, correlation: Floats) -> None:
        slopes = np.diff(quantiles, axis=0) / np.diff(_KNOTS)[:, None]
        self._z = np.concatenate([[-1e3], _KNOTS, [1e3]])
        far = 1.2 * (1e3 - _KNOTS[-1])
        ends = quantiles[:1] - far * slopes[:1], quantiles[-1:] + far * slopes[-1:]
        self._theta = np.concatenate([ends[0], quantiles, ends[1]]).T
        self._log_slopes = np.log(np.diff(self._theta) / np.diff(self._z))
        self._root = np.linalg.cholesky(correlation)

    @classmethod
    def around(cls, peak: Peak, widening: Floats | float) -> "_Proposal":
        quantiles = peak.point + widening * _KNOTS[:, None] * np.minimum(peak.sd, 3)
        return cls(quantiles, peak.covariance / np.outer(peak.sd, peak.sd))

    @classmethod
    def fitted(cls, points: Floats, weights: Floats) -> "_Proposal":
        quantiles, scores = np.empty((len(_KNOTS), points.shape[1])), np.empty_like(points)
        for axis, values in enumerate(points.T):
            order = np.argsort(values)
            below = np.cumsum(weights[order]) - weights[order] / 2
            quantiles[:, axis] = np.interp(special.ndtr(_KNOTS), below, values[order])
            scores[order, axis] = special.ndtri(np.clip(below, 1e-4, 1 - 1e-4))
        quantiles += 0.02 * _KNOTS[:, None] * (quantiles[-2] - quantiles[1] + 1e-9)
        covariance = (scores.T * weights) @ scores
        covariance += (1e-3 + len(covariance) * weights @ weights) * np.eye(len(covariance))
        sd = np.sqrt(covariance.diagonal())
        return cls(quantiles, covariance / np.outer(sd, sd))

    def points(self, standard: Floats) -> Floats:
        z = self._root @ standard.T
        return np.column_stack(
            [np.interp(a, self._z, t) for a, t in zip(z, self._theta, strict=True)]
        )

    def log_density(self, points: Floats) -> Floats:
        d = points.shape[1]
        out = np.full(len(points), lgamma((_DF + d) / 2) - lgamma(_DF / 2) - d / 2 * log(_DF * pi))
        z = np.empty_like(points)
        for axis, (values, knots) in enumerate(zip(points.T, self._theta, strict=True)):
            z[:, axis] = np.interp(values, knots, self._z)
            out -= self._log_slopes[axis, np.searchsorted(knots[1:-1], values)]
        white = z @ np.linalg.inv(self._root).T
        out -= (_DF + d) / 2 * np.log1p(np.vecdot(white, white) / _DF)
        return out - np.log(self._root.diagonal()).sum()


def sobol_rule(log_density: LogDensity, peaks: Sequence[Peak], count: int, adapt: bool) -> Rule:
    """`count`, a power of two, is the size of the last round.

    If `adapt`, smaller rounds come first, and each fits a proposal to the one before. Every
    round keeps some points around each peak, so that no mode is lost.
    """
    d = len(peaks[0].point)
    if not adapt:
        return _round(log_density, [(_Proposal.around(peaks[0], 1.0), count)], d)
    guards = [_Proposal.around(peak, 1.3) for peak in peaks[: _BLOCKS - 1]]
    # A variance that another can stand in for has a long, low plateau, far out in its own sds.
    guards.append(
        _Proposal.around(peaks[0], np.where(peaks[0].sd > 0.1, 1.3 + 0.5 / peaks[0].sd, 1.3))
    )
    size = max(count // 4, 256 if d < 5 else 512)
    share = 2 ** int(np.log2(size / len(guards)))
    rule = _round(log_density, [(proposal, 2 * share) for proposal in guards], d)
    for attempt in range(6):
        effective = 1 / (rule.weights @ rule.weights)
        last = attempt == 5 or (attempt > 0 and effective > 0.15 * size)
        # Tempering keeps a few heavy points from shrinking the next proposal onto themselves.
        weights = rule.weights ** (0.85 if effective > 20 * d else 0.5)
        fitted = _Proposal.fitted(rule.points, weights / weights.sum())
        main = count if last else size
        parts = [(proposal, max(main * share // size // 4, _BLOCKS)) for proposal in guards]
        rule = _round(log_density, [(fitted, main), *parts], d)
        if last:
            break
    if rule.weights.max() > _HEAVIEST:
        # One heavy point marks a ridge that the proposal missed, so a wide one is put there.
        heavy = replace(peaks[0], point=rule.points[rule.weights.argmax()])
        parts += [(fitted, count), (_Proposal.around(heavy, 1.5), count // 2)]
        rule = _round(log_density, parts, d)
    return replace(rule, error=rule.error + 3 * max(rule.weights.max() - _HEAVIEST, 0))


def _round(log_density: LogDensity, parts: list[tuple[_Proposal, int]], d: int) -> Rule:
    """Points from each proposal, weighted against the mixture of them all."""
    points = np.concatenate([p.points(_student_points(d, count)) for p, count in parts])
    mixture = np.logaddexp.reduce([p.log_density(points) + log(count) for p, count in parts])
    log_weights = log_density(points) - mixture
    good = np.isfinite(log_weights)
    weights = np.exp(log_weights[good] - log_weights[good].max())
    block = np.concatenate([np.arange(count) * _BLOCKS // count for _, count in parts])
    sums = np.bincount(block[good], weights, _BLOCKS)
    error = 1.5 * sums.std(ddof=1) / sums.mean() / _BLOCKS**0.5
    return Rule(points[good], log_weights[good], float(error))
