"""Adaptive importance sampling on a fixed Sobol sequence, for several dimensions."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import lgamma, log, pi

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, log_sum_exp
from nestlap.errors import ConvergenceError
from nestlap.quadrature.check import Check, Errors
from nestlap.quadrature.peaks import LogDensity, Peak
from nestlap.quadrature.rule import Rule

_DF = 12
_KNOTS = np.array([-2.6, -1.9, -1.2, -0.5, 0.5, 1.2, 1.9, 2.6])
_REPLICATES = 16


@lru_cache(maxsize=32)
def _student_points(d: int, count: int, seed: int) -> Floats:
    """A multivariate t sample, of which every replicate is itself evenly spread."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(d + 1, rng=np.random.default_rng([d, seed])).random(count) + 2.0**-31
    normal, scores = special.ndtri(uniform), np.linspace(-6.5, 6.5, 521)
    # SciPy inverts the chi-squared distribution slowly, so it is tabulated.
    radii = np.sqrt(_DF / special.chdtri(_DF, special.ndtr(scores)))
    return normal[:, :d] * np.interp(normal[:, d:], scores, radii)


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


class _Sample:
    """The points of all rounds, each weighted against the mixture of all their proposals."""

    def __init__(self, log_density: LogDensity, d: int) -> None:
        self._log_density, self._parts = log_density, list[tuple[_Proposal, int]]()
        self.points, self._values, self._mixture = np.zeros((0, d)), np.zeros(0), np.zeros(0)
        self._replicate = np.zeros(0, np.intp)

    def add(self, parts: Sequence[tuple[_Proposal, int]]) -> Rule:
        d, new = self.points.shape[1], []
        for proposal, count in parts:
            self._parts.append((proposal, count))
            new.append(proposal.points(_student_points(d, count, len(self._parts))))
            self._replicate = np.append(self._replicate, np.arange(count) * _REPLICATES // count)
        points, self._values = (
            np.concatenate(new),
            np.append(self._values, self._log_density(np.concatenate(new))),
        )
        old = np.logaddexp(self._mixture, _mixture(parts, self.points))
        self._mixture = np.append(old, _mixture(self._parts, points))
        self.points, self._good = np.concatenate([self.points, points]), np.isfinite(self._values)
        if not self._good.any():
            raise ConvergenceError(
                "The posterior density could not be computed near its mode. Use more informative "
                "priors, or simplify the model."
            )
        return Rule(self.points[self._good], (self._values - self._mixture)[self._good])

    @property
    def replicate(self) -> Ints:
        return self._replicate[self._good]


def _mixture(parts: Sequence[tuple[_Proposal, int]], points: Floats) -> Floats:
    return log_sum_exp(np.array([p.log_density(points) + log(count) for p, count in parts]), 0)


def sobol_rule(
    log_density: LogDensity,
    peaks: Sequence[Peak],
    least: int,
    most: int,
    check: Check,
    good_enough: Callable[[Errors, int], bool],
) -> tuple[Rule, Errors]:
    """Each round fits a proposal to all the points so far, until the replicates agree.

    The first round's wide proposals around each peak stay in the mixture, so no mode is lost.
    """
    d, first = len(peaks[0].point), peaks[0]
    guards = [_Proposal.around(peak, 1.2) for peak in peaks[:7]]
    # A variance that another can stand in for has a long, low plateau, far out in its own sds.
    guards.append(_Proposal.around(first, np.where(first.sd > 0.1, 1.3 + 0.5 / first.sd, 1.5)))
    sample, size = _Sample(log_density, d), max(_power_of_two(least / 8), 128)
    rule = sample.add([(proposal, size) for proposal in guards])
    while True:
        effective = 1 / (rule.weights @ rule.weights)
        # Tempering keeps a few heavy points from shrinking the next proposal onto themselves.
        weights = rule.weights ** (1 if effective > 50 * d else 0.8 if effective > 10 * d else 0.5)
        fitted = _Proposal.fitted(rule.points, weights / weights.sum())
        used = len(sample.points)
        size = _power_of_two(min(max(used, size), max(most - used, size)))
        rule = sample.add([(fitted, size)])
        if (used := len(sample.points)) >= min(least, most / 2):
            errors = check.of_replicates(rule, sample.replicate)
            if good_enough(errors, used) or used + size > most:
                return rule, errors


def _power_of_two(count: float) -> int:
    return 2 ** int(np.log2(count))
