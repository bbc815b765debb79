"""Choosing how much to correct the Laplace approximation, and at which points."""

from functools import partial

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError
from nestlap.inla.evaluator import Corrected, Evaluator
from nestlap.inla.integral import Integral
from nestlap.laplace.clusters import Partition
from nestlap.quadrature.peaks import LogDensity
from nestlap.quadrature.rule import spread_of
from nestlap.quadrature.thinning import spread_points, weights_for

#: The loudest alarm at which the second-order expansion is trusted.
QUIET = 0.1
_MOST_POINTS = 320
_MOST_STORED = 30_000_000


class Corrector:
    """`method` starts as the strategy; "auto" becomes "expansion" and then, if need be, "ep"."""

    def __init__(self, evaluator: Evaluator, strategy: str, growth: Floats) -> None:
        self._evaluator, self._costs, self._growth = evaluator, evaluator.costs, growth
        self.method = "exact" if evaluator.costs.exact else strategy
        self.alarm = 0.0
        #: A correction that one point has shown to be the same at all, and an error likewise.
        self.constant = self.constant_error = 0.0

    def at_support(self, integral: Integral) -> Corrected:
        """The latent field at a few points that can stand for the rule."""
        if self.method in ("auto", "gaussian", "laplace"):
            self._screen(integral)
        if self.method != "ep":
            method = "laplace" if self.constant else self.method
            found = self._usable(self._support(integral), method)
            if method != "expansion" or self._expansion_holds(found, integral):
                return found
            self.method = "ep"
        points = self._support(integral)
        if self._costs.batch(refined=True) > 1:  # so that hard points share their batches
            points = points[
                np.argsort(self._evaluator.expansion(points).non_gaussianity, kind="stable")
            ]
        return self._usable(points, "ep", self._clusters(integral))

    def _expansion_holds(self, found: Corrected, integral: Integral) -> bool:
        """The alarm is also about the term's relative error, and so that of the move in θ."""
        self.alarm, moved = float(found.alarm.max()), float(np.ptp(found.correction)) / 2
        if not self.alarm * max(moved, 1) <= QUIET:  # only then do the weights matter
            weights = weights_for(found.components.theta, integral.rule, self._growth)
            self.alarm, moved = float(weights @ found.alarm), spread_of(found.correction, weights)
        return self.alarm * max(moved, 1) <= QUIET

    def thorough_density(self, integral: Integral) -> LogDensity:
        """The log density with expectation propagation, which becomes the method."""
        self.method = "ep"
        return partial(self._evaluator.refined_density, clusters=self._clusters(integral))

    def _clusters(self, integral: Integral) -> Partition | None:
        """They are fixed at one point, where variances are on the large side."""
        sd = np.sqrt(integral.rule.covariance.diagonal())
        pilot = integral.peaks[0].point + np.minimum(sd, 0.5) * (self._growth > 0)
        return self._evaluator.clusters_at(pilot)

    def _screen(self, integral: Integral) -> None:
        """Choose the correction from one point, where that saves time."""
        if self.method == "auto" and self._costs.laplace < 2e-4:
            self.method = "expansion"
            return
        peak = integral.peaks[0]
        centre = peak.point if integral.design is None else integral.design[0]
        term, error, self.alarm, drift = map(
            float, np.ravel(self._evaluator.expansion(centre[None]))
        )
        if self.method != "auto":
            self.constant_error = abs(term) + error
            return
        self.method = "expansion" if self.alarm <= QUIET else "ep"
        narrow = integral.design is not None and drift * peak.sd.max(initial=0) < 0.1
        if narrow and self.method == "expansion":
            self.constant, self.constant_error = term, error

    def _support(self, integral: Integral) -> Floats:
        costs, rule, refined = self._costs, integral.rule, self.method == "ep"
        d, seconds = rule.points.shape[1], costs.refined if refined else costs.laplace
        if integral.design is not None and (not d or not refined or seconds > 0.01):
            return integral.design
        count = (11, 30, 55)[d - 1] if d <= 3 else 20 + 12 * d
        # Where the rule took many points, or the model is tiny, more come at little extra cost.
        count = max(count, min(len(rule.points) // 20, int((0.15 if refined else 0.05) / seconds)))
        tiny = min(2 * count, int(0.04 / seconds)) if refined else 60_000 // costs.row_numbers
        count = max(count, tiny)
        affordable = min(int(1.5 / seconds), _MOST_STORED // costs.stored)
        count = min(count, _MOST_POINTS, max(affordable, 4 * d + 3))
        return rule.points[spread_points(rule, count)]

    def _usable(self, points: Floats, method: str, clusters: Partition | None = None) -> Corrected:
        found = self._evaluator.corrected(points, method, clusters)
        good = np.isfinite(found.laplace + found.correction + found.components.mean.sum(-1))
        if good.all():
            return found
        if good.mean() < 0.5:
            raise ConvergenceError(
                "The approximation of the latent field broke down over much of the posterior. "
                "Use more informative priors, or simplify the model."
            )
        chosen = np.flatnonzero(good)
        return Corrected(found.components[chosen], *(part[chosen] for part in found[1:]))
