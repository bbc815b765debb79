"""The INLA route: modes, a rule over θ, and corrected Gaussians at a few of its points."""

import math
from concurrent.futures import Executor

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError, ModelError, listing
from nestlap.inla.evaluator import Corrected, Evaluator
from nestlap.inla.integration import Integral, Integrator
from nestlap.inla.posterior import Accuracy, Posterior
from nestlap.inla.search import DEPTH, find_peaks, improper_error, tail_indices
from nestlap.joint import JointDensity
from nestlap.laplace.clusters import Partition
from nestlap.progress import Progress
from nestlap.quadrature.peaks import FARTHEST, Peak, climb, distinct
from nestlap.quadrature.rule import Rule, spread_of
from nestlap.quadrature.thinning import Chart, Interpolant, spread_points, weights_for
from nestlap.threads import one_blas_thread

STRATEGIES = ("auto", "gaussian", "laplace", "ep")
#: The loudest alarm at which the second-order expansion is trusted.
QUIET = 0.1
#: A correction that moves the posterior of θ by more sds than this calls for a new rule.
_FAR = 0.8


def explore(
    joint: JointDensity, strategy: str = "auto", executor: Executor | None = None
) -> Posterior:
    if strategy not in STRATEGIES:
        raise ModelError(f"`strategy` must be one of {listing(STRATEGIES)}, not {strategy!r}.")
    with one_blas_thread(), np.errstate(all="ignore"), Progress() as progress:
        return _Exploration(Evaluator(joint, executor, progress), strategy).run()


class _Exploration:
    def __init__(self, evaluator: Evaluator, strategy: str) -> None:
        self.evaluator, self.joint, self.strategy = evaluator, evaluator.joint, strategy
        evaluator.progress.stage("Finding modes")
        self.peaks = find_peaks(evaluator)
        self.settled = all(peak.converged for peak in self.peaks)
        self.tails = tail_indices(evaluator, self.peaks[0])
        unbounded = [h.bounds[1] == math.inf > -h.bounds[0] for h in self.joint.parameters.all]
        self.growth = np.clip(self.tails - 0.4, 0, 2) * unbounded
        self.integrator = Integrator(evaluator, self.growth)
        self.method = "exact" if evaluator.costs.exact else strategy
        self.alarm = self.constant = self.constant_error = 0.0

    def run(self) -> Posterior:
        seen: list[tuple[Floats, Floats]] = []
        for _ in range(5):
            self.evaluator.progress.stage("Integrating")
            integral = self.integrator.integrate(self.peaks)
            self._check_proper(integral.rule)
            self.evaluator.progress.stage("Correcting")
            points, found = self._evaluate(integral)
            rule, before = integral.rule, self.integrator.correction
            if not found.correction.any():
                return self._posterior(integral, rule, points, found, 0.0)
            seen = [*seen[-1:], (points, found.correction)]
            spline = Interpolant(Chart(rule), *map(np.concatenate, zip(*seen, strict=True)))
            change = spline(rule.points) - (0 if before is None else before(rule.points))
            moved = spread_of(change, rule.weights)
            self.integrator.correction, rule = spline, rule.reweighted(change)
            if moved < _FAR and self._covers(integral.rule, rule):
                moved = 0.0
                break
            found_peaks = climb(
                self.integrator.with_gradient,
                np.array([peak.point for peak in self.peaks]),
                self.evaluator.costs.cheap,
            )
            if not (converged := [peak for peak in found_peaks if peak.converged]):
                break
            self.peaks = distinct(converged, DEPTH)
        shifted = [
            Peak(p.point, p.log_density + self._at(spline, p) - self._at(before, p), p.curvature)
            for p in integral.peaks
        ]
        return self._posterior(integral._replace(peaks=shifted), rule, points, found, moved)

    @staticmethod
    def _at(spline: Interpolant | None, peak: Peak) -> float:
        return 0.0 if spline is None else float(spline(peak.point[None])[0])

    @staticmethod
    def _covers(before: Rule, after: Rule) -> bool:
        """Whether the correction has left the rule's negligible points negligible."""
        return bool(after.weights[after.weights > 30 * before.weights].sum() < 2e-3)

    def _check_proper(self, rule: Rule) -> None:
        apart = np.abs(rule.points - self.peaks[0].point)
        for index, parameter in enumerate(self.joint.parameters.all):
            if parameter.prior.proper:
                continue
            order = np.argsort(-apart[:, index])
            edge = apart[:, index] > min(0.9 * apart[order[0], index], FARTHEST)
            if apart[order[0], index] > 8 and rule.weights[edge].sum() > 5e-3:
                raise improper_error(
                    parameter, float(parameter.natural(rule.points[order[0], index]))
                )

    def _support(self, integral: Integral, refined: bool) -> Floats:
        """The points at which the latent field is kept."""
        costs, d, rule = self.evaluator.costs, self.joint.parameters.count, integral.rule
        if integral.design is not None and (not d or not refined or costs.refined > 0.01):
            return integral.design
        usual = (11, 30, 55)[d - 1] if d <= 3 else 20 + 12 * d
        # Tiny models can have more, and dear ones must do with fewer.
        spare = min(
            len(rule.points) // 20, int(0.15 / (costs.refined if refined else 3 * costs.laplace))
        )
        count = max(usual, spare, 0 if refined else 60_000 // costs.row_numbers)
        affordable = int(1.5 / (costs.refined if refined else costs.laplace))
        stored = 30_000_000 // (
            self.joint.pattern.length + 4 * self.joint.design.count * (not costs.exact)
        )
        count = min(count, 320, max(min(affordable, stored), 4 * d + 3))
        return rule.points[spread_points(rule, count)]

    def _evaluate(self, integral: Integral) -> tuple[Floats, Corrected]:
        evaluator, rule = self.evaluator, integral.rule
        if self.method in ("auto", "gaussian", "laplace"):
            self._screen(integral)
        if self.method != "ep":
            points, found = self._usable(self._support(integral, False), None)
            if self.method != "expansion":
                return points, found
            self.alarm = float(weights_for(points, rule, self.growth) @ found.alarm)
            if self.alarm <= QUIET:
                return points, found
            self.method = "ep"
        # The clusters are fixed at one point, where variances are on the large side.
        sd = np.sqrt(rule.weights @ (rule.points - rule.weights @ rule.points) ** 2)
        pilot = integral.peaks[0].point + np.minimum(sd, 0.5) * (self.growth > 0)
        points = self._support(integral, True)
        if evaluator.costs.batch(refined=True) > 1:
            points = points[np.argsort(evaluator.expansion(points).alarm, kind="stable")]
        return self._usable(points, evaluator.clusters_at(pilot))

    def _screen(self, integral: Integral) -> None:
        """Choose the correction from one point, where that saves time."""
        peak, costs = integral.peaks[0], self.evaluator.costs
        if self.strategy == "auto" and costs.laplace < 2e-4:
            self.method = "expansion"
            return
        centre = peak.point if integral.design is None else integral.design[0]
        term, error, self.alarm = (float(v[0]) for v in self.evaluator.expansion(centre[None]))
        if self.strategy != "auto":
            self.constant_error = abs(term) + error
        elif not self.alarm <= QUIET:
            self.method = "ep"
        elif integral.design is not None and 2 * abs(term) * peak.sd.max(initial=0) < 0.1:
            # The term scales with a variance, so over so narrow a posterior it is constant.
            self.method, self.constant, self.constant_error = "laplace", term, error
        else:
            self.method = "expansion"

    def _usable(self, points: Floats, clusters: Partition | None) -> tuple[Floats, Corrected]:
        found = self.evaluator.corrected(points, self.method, clusters)
        good = np.isfinite(found.laplace + found.correction + found.components.mean.sum(-1))
        if good.all():
            return points, found
        if good.mean() < 0.5:
            raise ConvergenceError(
                "The approximation of the latent field broke down over much of the posterior. "
                "Use more informative priors, or model.sample() for MCMC."
            )
        chosen = np.flatnonzero(good)
        return points[chosen], Corrected(
            found.components[chosen], *(part[chosen] for part in found[1:])
        )

    def _posterior(
        self, integral: Integral, rule: Rule, points: Floats, found: Corrected, unsettled: float
    ) -> Posterior:
        weights = weights_for(points, rule, self.growth)
        correction = self.constant + weights @ found.correction
        method = (
            "expansion" if self.strategy == "auto" and self.method == "laplace" else self.method
        )
        accuracy = Accuracy(
            method=method,
            integration=integral.description,
            evaluations=self.evaluator.evaluations,
            integration_error=rule.error + unsettled / 3,
            alarm=self.alarm,
            correction=float(correction),
            correction_spread=spread_of(found.correction, weights),
            approximation_error=float(self.constant_error + weights @ found.error),
            error_spread=spread_of(found.error, weights),
            residual=float(weights @ found.residual) if self.settled else 1.0,
        )
        peaks = [Peak(p.point, p.log_density + self.constant, p.curvature) for p in integral.peaks]
        rule = rule.reweighted(np.array(self.constant))
        return Posterior(
            self.joint, rule, tuple(peaks), self.tails, weights, found.components, accuracy
        )
