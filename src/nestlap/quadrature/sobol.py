"""Adaptive importance sampling on a fixed Sobol sequence, for several dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import log

import numpy as np

from nestlap.arrays import Floats, log_sum_exp
from nestlap.errors import ConvergenceError
from nestlap.quadrature.adaptive import effective_size, power_of_two, tempered, thinned
from nestlap.quadrature.check import Check, Errors
from nestlap.quadrature.copula import Copula
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.proposal import Kernel, Proposal
from nestlap.quadrature.rule import Integrand, Rule

_REPLICATES = 16
#: Kernels are wider than their points, so that each round reaches further along a ridge. Past four
#: dimensions they are less so, since each one's loss multiplies.
_MOST_KERNELS, _EM_STEPS, _WIDENING = 16, 3, 0.4
#: A sample, or a copula, that is worth this share of its points needs no kernels.
_EFFICIENT = 0.5
#: A proposal is fitted to weights that are worth at least so many points for each dimension.
_EFFECTIVE_AN_AXIS = 25
#: Over four standard errors of the log integral of a proposal that gave 512 of the points.
_BY_CHANCE = 0.2


class _Kernels:
    """A mixture of t distributions, which can follow a curved ridge or a funnel."""

    def __init__(self, points: Floats, weights: Floats, count: int) -> None:
        """Fitted by EM. Half start at the heaviest points, which are drawn too seldom."""
        d = points.shape[1]
        centres = points[np.union1d(*(thinned(w, count // 2)[0] for w in (weights, weights**2)))]
        covariance = np.cov(points.T, aweights=weights, bias=True) + 1e-12 * np.eye(d)
        kept, weights = thinned(weights, max(2000, 30 * d**2))
        apart = points[kept] - centres[:, None]
        nearest = np.vecdot(apart @ np.linalg.inv(covariance), apart).argsort()[:, : 20 * d]
        apart = np.take_along_axis(apart, nearest[..., None], axis=1)
        roots = np.linalg.cholesky(apart.mT @ apart / apart.shape[1] + 1e-4 * covariance)
        kernels = [
            Kernel(x, root, np.zeros((d, 0))) for x, root in zip(centres, roots, strict=True)
        ]
        mixture = Proposal(kernels, np.full(len(kernels), 1 / len(kernels)))
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(np.ascontiguousarray(points[kept].T), weights, 1e-3)
        widening = 1 + _WIDENING * min(1, 2 / d**0.5)
        kernels = [replace(kernel, root=widening * kernel.root) for kernel in mixture.kernels]
        self._mixture = Proposal(kernels, mixture.shares).evened(0.5)

    def draw(self, count: int, seed: int) -> Floats:
        return self._mixture.points(count, seed).T

    def log_density(self, points: Floats) -> Floats:
        return self._mixture.log_density(points.T)


_Parts = Sequence[tuple[Copula | _Kernels, int]]


class Sample:
    """The points of all rounds, each weighted against the mixture of all their proposals.

    The first round's wide proposals around each peak stay in the mixture, so no mode is lost. A
    later rule reweights the same points, and adds to them only if it must.
    """

    def __init__(
        self,
        peaks: Sequence[Peak],
        size: int,
        guide: Rule | None = None,
        stations: Sequence[Peak] = (),
    ) -> None:
        """`size` points are drawn from each first proposal. `guide` is a rough rule.

        `stations` lie along a ridge, and get proposals as the peaks do.
        """
        first, self._parts = peaks[0], list[tuple[Copula | _Kernels, int]]()
        self._points, self._mixture = np.zeros((0, len(first.point))), np.zeros(0)
        self._replicate = np.zeros(0, np.intp)
        guards = [Copula.around(peak, 1.2) for peak in (*peaks[:7], *stations)]
        # A variance that another can stand in for has a long, low plateau, far out in its own sds.
        guards.append(Copula.around(first, np.where(first.sd > 0.1, 1.3 + 0.5 / first.sd, 1.5)))
        #: One is wider than the posterior and one narrower, so that both cannot pass by luck.
        self._known = guards[-1], Copula.around(first, 1.2 * 0.25 ** (1 / len(first.point)))
        #: A guide shows more than slices through the first peak would.
        self._to_slice = first if guide is None else None
        self._add([(proposal, size) for proposal in guards])
        if guide is not None:
            weights = np.sqrt(guide.weights * (1 + guide.relative_inflation))
            self._add([(_Kernels(guide.points, weights / weights.sum(), _MOST_KERNELS), 4 * size)])

    def _add(self, parts: _Parts) -> None:
        new = []
        for proposal, count in parts:
            self._parts.append((proposal, count))
            new.append(proposal.draw(count, len(self._parts)))
            self._replicate = np.append(self._replicate, np.arange(count) * _REPLICATES // count)
        # Each axis is contiguous, since NumPy is slow along a short one.
        points = np.asfortranarray(np.concatenate(new))
        old = np.logaddexp(self._mixture, _mixture(parts, self._points))
        self._mixture = np.append(old, _mixture(self._parts, points))
        self._points = np.hstack([self._points.T, points.T]).T

    def _known_integral(self, check: Check) -> Errors:
        """Replicates share any fault of the weights. Densities whose integral is 1 show it."""
        heights = [each.log_density(self._points) for each in self._known]
        miss = float(np.abs(log_sum_exp(np.array(heights) - self._mixture, 1)).max())
        return check.of_lost_mass(log(miss)) if miss > _BY_CHANCE else check.none

    def rule(
        self,
        integrand: Integrand,
        least: int,
        most: int,
        check: Check,
        enough: Callable[[Errors, int], bool],
    ) -> tuple[Rule, Errors]:
        """Each round fits proposals to all the points so far, until the replicates agree."""
        found = np.zeros((2, 0))
        if self._to_slice:
            self._add([(Copula.sliced(self._to_slice, integrand), power_of_two(len(self._points)))])
            self._to_slice = None
        while True:
            found = np.hstack([found, integrand(self._points[found.shape[1] :])])
            if not (good := np.isfinite(found[0])).any():
                raise ConvergenceError(
                    "The posterior density could not be computed near its mode. Use more "
                    "informative priors, or simplify the model."
                )
            log_weights, used = (found[0] - self._mixture)[good], len(self._points)
            points = self._points if good.all() else self._points.T.compress(good, axis=1).T
            rule = Rule(points, log_weights, inflation=np.exp(found[1, good]))
            if used < least:
                self._add([(Copula.fitted(rule.points, _aim(rule, check)), power_of_two(used))])
                continue
            errors = check.of_replicates(rule, self._replicate[good])
            if enough(errors, used) or 1.25 * used > most:
                return rule, errors.plus(self._known_integral(check))
            self._add([_next(rule, _aim(rule, check), self._mixture[good], used)])


def _aim(rule: Rule, check: Check) -> Floats:
    """The weights that the next proposal is fitted to."""
    count, d = rule.points.shape
    log_weights = rule.log_weights + np.log(check.worth(rule))
    weights = tempered(log_weights, min(_EFFECTIVE_AN_AXIS * d, count / 10))
    return weights / weights.sum()


def _next(rule: Rule, aim: Floats, mixture: Floats, used: int) -> tuple[Copula | _Kernels, int]:
    """The next proposal and its size. Many dimensions leave too few points to fit kernels."""
    count = min(int(effective_size(aim) / (2 * rule.points.shape[1] ** 2)), _MOST_KERNELS)
    copula = Copula.fitted(rule.points, aim)
    if count >= 4 and effective_size(rule.weights) <= _EFFICIENT * used:
        # The mean weight that the copula would give the aim is one over its efficiency.
        mean = aim**2 @ np.exp(np.minimum(mixture - copula.log_density(rule.points), 600))
        if mean * _EFFICIENT > 1:
            return _Kernels(rule.points, aim, count), power_of_two(used / 4)
    return copula, power_of_two(used / 2)


def _mixture(parts: _Parts, points: Floats) -> Floats:
    if not len(points):
        return np.zeros(0)
    return log_sum_exp(np.array([p.log_density(points) + log(count) for p, count in parts]), 0)
