"""The log density of θ between the points at which the field was worked out."""

import math

import numpy as np

from nestlap.arrays import Floats, squared_distances
from nestlap.inla import plan
from nestlap.inla.axes import frame_at
from nestlap.inla.corrected import Corrected
from nestlap.inla.evaluator import Evaluator
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import LogDensity, Peak
from nestlap.quadrature.process import Frame, Process
from nestlap.runtime.executors import in_threads

#: Two cores take up to so many points at a time, or one takes up to half as many.
_SHARED = 6000


class Surrogate:
    """The prior, an approximation of the likelihood, and a correction of that.

    The prior is exact and the correction is interpolated. In a design the likelihood is
    interpolated too, with its gradients, where it departs from the `Termwise` one. Otherwise it is
    Laplace's, computed at every point. The same holds for the inflation, the most that a
    coefficient's variance has grown since the mode.
    """

    def __init__(
        self, evaluator: Evaluator, coordinates: Coordinates, peak: Peak, by_design: bool
    ) -> None:
        self._evaluator, self._coordinates, self.by_design = evaluator, coordinates, by_design
        #: Where the points so far show the posterior to be.
        self.frame = frame_at(peak, coordinates)
        self._correction: Process | None = None
        self._level, self._grade = 0.0, 2
        self._inflation: Process | None = None
        self._usual = evaluator.border_variances(peak.point)
        self._termwise = evaluator.termwise(peak.point, (peak.sd > plan.QUADRATIC) & by_design)
        self._shares: Floats = np.zeros(0)
        #: The points that were last asked for, and the closed forms of each run of them.
        self._latest: tuple[Floats, dict[int, Floats]] = np.zeros(0), {}
        self._shallow = plan.shallow(len(peak.point))

    def fit(self, found: Corrected) -> None:
        """To all the points so far."""
        theta, rest = found.theta, self._rest(found)
        self._level, self._correction = rest[0], None
        if not self.by_design and not np.ptp(rest):
            return
        u, slopes = self._coordinates(theta), self._coordinates.slope(theta)
        heights = np.array([found.laplace + found.correction, found.leading])
        heights -= np.log(slopes).sum(-1)
        depths = (heights.max(axis=1, keepdims=True) - heights).min(axis=0)
        shallow = depths < self._shallow
        self.frame = frame = _frame(u[shallow], depths[shallow], self.frame)
        margin = plan.CORRECTION_REACH + 2 * frame.sd
        self._box = u.min(axis=0) - margin, u.max(axis=0) + margin
        # A deep point needs only to stay low, and must not bend the fit elsewhere.
        excess = np.maximum(depths / self._shallow - 1, 0)[:, None]
        slack = excess * (0.3 + excess)
        if np.ptp(rest) > 1e-6:
            self._correction = Process(frame, u, rest, None, plan.CORRECTION_NOISE + slack)
        if self.by_design:
            # Near a bound a small step in u is a long one in θ, which magnifies the noise.
            noise = plan.SLOPE_NOISE * np.maximum(slopes[depths.argmin()] / slopes, 1)
            noise = np.column_stack([np.full(len(u), plan.VALUE_NOISE), noise]) + slack
            closed, gradients = _with_gradient(self._closed_forms, theta)
            gradient, rough = (found.gradient - gradients[0]) / slopes, gradients[1:] / slopes
            if len(rough):
                self._shares = _shares(u, rough, gradient, frame.sd / (1 + noise[:, 1:]))
                gradient -= np.tensordot(self._shares, rough, 1)
            values = found.leading - np.append(1, self._shares) @ closed
            self._likelihood = Process(frame, u, values, gradient, noise, self._grade)
            corner = self._evaluator.joint.pattern.split(found.components.covariance)[2]
            inflation, self._inflation = self._log_ratio(corner.diagonal(0, 1, 2)), None
            if inflation.max() > plan.PLAIN_INFLATION:
                self._inflation = Process(frame, u, inflation, None, np.full((len(u), 1), 0.05))
            z, self._grade = self._likelihood.standard(u), self._likelihood.grade
            self._top, self._nodes, self._high = found.leading.max(), z, excess[:, 0] <= 1
            self._tangents = values, gradient @ frame.axes.T

    def _rest(self, found: Corrected) -> Floats:
        return found.correction + (found.laplace - found.leading) * self.by_design

    def _closed_forms(self, theta: Floats) -> Floats:
        """The log prior, and each term's rough likelihood."""
        priors = zip(self._evaluator.joint.parameters.all, theta.T, strict=True)
        return np.array([np.sum([h.log_prior(x) for h, x in priors], 0), *self._termwise(theta)])

    @property
    def exact(self) -> bool:
        """Whether nothing is interpolated."""
        return not self.by_design and self._correction is None

    def parts(self, theta: Floats) -> Floats:
        """The likelihood with the prior, the correction, and what a ceiling took off the first.

        The first is zero outside a design. The correction levels off far out.
        """
        if self._latest[0] is not theta:  # a round asks twice
            self._latest = theta, {}
        size = math.ceil(len(theta) / 2 / math.ceil(len(theta) / _SHARED)) if len(theta) else 1
        if 4 * size < _SHARED or not self.by_design:
            return self._parts(slice(0, None))
        runs = [slice(start, start + size) for start in range(0, len(theta), size)]
        return np.hstack(in_threads(self._parts, runs))

    def _parts(self, run: slice) -> Floats:
        theta, closed_forms = self._latest[0][run], self._latest[1]
        out = np.zeros((3, len(theta)))
        u = self._coordinates(theta) if self.by_design or self._correction else theta
        if self.by_design:
            if run.start not in closed_forms:
                closed_forms[run.start] = self._closed_forms(theta)
            known = np.append(1, self._shares) @ closed_forms[run.start]
            free = self._likelihood(u) + known
            ceiling = self._ceiling(self._likelihood.standard(u), known)
            out[0], out[2] = np.minimum(free, ceiling), np.fmax(free - ceiling, 0)
        out[1] = self._correction(np.clip(u, *self._box)) if self._correction else self._level
        return out

    def _ceiling(self, z: Floats, known: Floats) -> Floats:
        """What keeps an interpolant from raising false mass where it has no points.

        The density stays near or below its highest value, and falls away from all high points.
        What is added to the `known` part rises little above the nearest point's tangent.
        """
        squares, (values, slopes) = squared_distances(z, self._nodes), self._tangents
        nearest, gaps = squares.argmin(axis=1), np.sqrt(squares[:, self._high].min(axis=1))
        apart = z - self._nodes[nearest]
        tangent = values[nearest] + np.vecdot(slopes[nearest], apart) + known
        tangent += np.minimum(np.vecdot(apart, apart), 1)
        return 1 + np.minimum(
            tangent, self._top - np.maximum(gaps - math.sqrt(z.shape[1]), 0) ** 2 / 2
        )

    def interpolated(self, theta: Floats) -> Floats:
        return self.parts(theta)[:2].sum(axis=0)

    def misses(self, found: Corrected) -> Floats:
        """What the first two `parts` lack at points that they were fitted to."""
        truth = np.array([found.leading * self.by_design, self._rest(found)])
        fitted = self.parts(found.theta)[:2]
        # Where both are deep, a miss was allowed, and says nothing of the higher points nearby.
        deep = np.maximum(truth.sum(0), fitted.sum(0)) < truth.sum(0).max() - 2 * self._shallow
        return (truth - fitted) * ~(deep & self.by_design)

    def _log_ratio(self, variances: Floats) -> Floats:
        ratios = np.divide(variances, self._usual, order="F")
        ratios = np.where(np.isnan(ratios), 1, ratios).max(axis=1, initial=1e-3)
        return np.log(np.minimum(ratios, plan.MOST_INFLATION))

    def log_inflation(self, theta: Floats) -> Floats:
        if not self.by_design:
            return self._log_ratio(self._evaluator.outline(theta)[:, 1:])
        if self._inflation is None:
            return np.zeros(len(theta))
        found = self._inflation(np.clip(self._coordinates(theta), *self._box))
        return np.minimum(found, math.log(plan.MOST_INFLATION))

    def __call__(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log density, and the log of the inflation."""
        if self.by_design:
            return self.interpolated(theta), self.log_inflation(theta)
        correction = self._level if self.exact else self.interpolated(theta)
        found = self._evaluator.outline(theta)
        return found[:, 0] + correction, self._log_ratio(found[:, 1:])

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        values, gradients = _with_gradient(self.interpolated, theta)
        if self.by_design:
            return values, gradients
        own_values, own_gradients = self._evaluator.with_gradient(theta)
        return values + own_values, gradients + own_gradients


def _frame(u: Floats, depths: Floats, before: Frame) -> Frame:
    """The shape of the points, at the size at which a normal would fall as far over them.

    It rests on true densities alone, so a surrogate that has gone wrong cannot mislead it.
    """
    apart, d = u - u.mean(axis=0), u.shape[1]
    covariance = apart.T @ apart / len(u) * np.clip(d / (2 * depths.mean() + 1e-9), 0.25, 4)
    share = 1 if len(u) <= d + 1 else 0.05
    return Frame(u.mean(axis=0), (1 - share) * covariance + share * before.covariance)


def _shares(u: Floats, rough: Floats, gradient: Floats, weights: Floats) -> Floats:
    """How much of each term's rough gradient explains what is not linear in the true one.

    It is little where sites move with θ, as those of a few binary rows do.
    """
    linear = np.column_stack([np.ones(len(u)), u - u.mean(axis=0)])
    columns = np.concatenate([rough, gradient[None]]).T * weights.T[..., None]
    bases = np.linalg.qr(linear * weights.T[..., None])[0]
    bent = (columns - bases @ (bases.mT @ columns)).reshape(u.size, -1)
    terms, rest = bent[:, :-1], bent[:, -1] - bent[:, :-1].sum(axis=1)
    ridged = terms.T @ terms + plan.SLOPE_NOISE**2 * np.eye(len(rough))  # all, if nothing shows
    return np.clip(1 + np.linalg.solve(ridged, terms.T @ rest), 0, 1.5)


def _with_gradient(function: LogDensity, theta: Floats) -> tuple[Floats, Floats]:
    (count, d), step = theta.shape, 1e-4
    steps = step * np.concatenate([np.zeros((1, d)), np.eye(d), -np.eye(d)])
    values = function((theta[:, None] + steps).reshape(-1, d))
    values = values.reshape(*values.shape[:-1], count, -1)
    return values[..., 0], (values[..., 1 : d + 1] - values[..., d + 1 :]) / (2 * step)
