"""The correction, carried from the few points where it is worked out to any θ."""

from dataclasses import replace

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.evaluator import Corrected
from nestlap.inla.integral import Integral
from nestlap.quadrature.paraboloid import Paraboloid
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.thinning import Chart, Interpolant

#: Of one Newton step, in θ.
_LONGEST_STEP = 0.3


class Carried:
    """Zero at first; then a paraboloid through a design, or a spline through scattered points."""

    def __init__(self) -> None:
        self._surface: Interpolant | Paraboloid | None = None
        self._corrected: list[tuple[Floats, Floats]] = []

    def absorb(self, found: Corrected, integral: Integral) -> Integral:
        """Fit the correction to these points and the last ones, and update the rule and peaks."""
        rule, peaks, before = integral.rule, integral.peaks, self._surface
        d = rule.points.shape[1]
        self._corrected = [*self._corrected[-1:], (found.components.theta, found.correction)]
        if integral.is_design(found) and d:
            self._surface = Paraboloid(found.components.theta, found.correction)
        else:
            points, values = map(np.concatenate, zip(*self._corrected, strict=True))
            # A narrow posterior may be moved by many of its sds, along a straight correction.
            reach = 20 if peaks[0].sd.max(initial=0) < 0.15 else 1 if d < 2 else 0.5
            self._surface = Interpolant(Chart(rule), points, values, reach)
        everywhere = np.concatenate([[peak.point for peak in peaks], rule.points])
        change = self._surface(everywhere) - (0 if before is None else before(everywhere))
        lifted = [
            replace(p, log_density=p.log_density + v) for p, v in zip(peaks, change, strict=False)
        ]
        return integral._replace(rule=rule.reweighted(change[len(peaks) :]), peaks=lifted)

    def step_towards(self, found: Corrected, integral: Integral, before: Floats) -> Peak:
        """From a design, a Newton step to the corrected mode. `before` is the old correction there.

        In a large model of small binary groups the correction takes away most of the curvature.
        """
        design, rule = found.components.theta, integral.rule
        change, centre = Paraboloid(design, found.correction - before, np.inf), rule.mean
        root = np.linalg.cholesky(rule.covariance)
        kept, axes = np.linalg.eigh(np.eye(len(root)) - root.T @ change.hessian @ root)
        covariance = root @ axes / np.maximum(kept, 0.15) @ (root @ axes).T
        step = covariance @ change.gradient(centre)
        point = centre + step * min(1, _LONGEST_STEP / np.abs(step).max())
        reach = 6 + np.abs(change.place(point)).max()
        self._surface = Paraboloid(design, found.correction, reach)
        return replace(integral.peaks[0], point=point, curvature=np.linalg.inv(covariance))

    def __call__(self, theta: Floats) -> Floats:
        return np.zeros(len(theta)) if self._surface is None else self._surface(theta)

    @property
    def error(self) -> float:
        """What interpolating adds to the error of the log integral; its misses partly cancel."""
        return 0.0 if self._surface is None else self._surface.error / 4

    def gradient(self, theta: Floats) -> Floats:
        return np.zeros_like(theta) if self._surface is None else self._surface.gradient(theta)
