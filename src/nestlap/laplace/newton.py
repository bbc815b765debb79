"""The Laplace approximation: a Gaussian at the mode of the latent field."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.joint import JointDensity, Setting
from nestlap.joint.parameters import STEP
from nestlap.laplace.approximation import Approximation, Sites, log_volume
from nestlap.linalg import Factor
from nestlap.threads import unlocked_property

_MOST_STEPS = 100


@dataclass(eq=False)
class AtMode(Sites):
    third: Floats
    #: The Newton step that was too small to take.
    last_step: Floats

    @unlocked_property
    def skew_score(self) -> Floats:
        """The derivative of −½ log|H| in x."""
        return 0.5 * self.joint.design.transposed(self.third * self.variance)

    @unlocked_property
    def shift(self) -> Floats:
        """The mean less the mode, to first order in the third derivatives."""
        return self.factor.solve(self.skew_score)

    def gradient(self) -> Floats:
        return self._gradient(self.x + self.last_step, self.shift)

    @unlocked_property
    def _eta_shift(self) -> Floats:
        return self.joint.design.times(self.shift + self.last_step)

    def _expected_fit(self, family: tuple[Floats, ...]) -> Floats:
        joint = self.joint
        first, second, _ = joint.likelihood.derivatives(joint.y, self.eta, *family)
        kernel = joint.likelihood.log_kernel(joint.y, self.eta, *family)
        rows = kernel + first * self._eta_shift + 0.5 * second * self.variance
        return rows.sum(-1) + joint.likelihood_constant(family)

    def velocity(self) -> Floats:
        """The derivative of the mode in θ: (batch, θ, size)."""
        joint, parameters = self.joint, self.joint.parameters
        pulls = -joint.precision.times(parameters.slopes(self.theta)[0], self.x[:, None])
        for index in parameters.family:
            up, down = (
                joint.likelihood.derivatives(joint.y, self.eta, *family).first
                for family in parameters.nudged_family(self.theta, index)
            )
            pulls[:, index] += joint.design.transposed(up - down) / (2 * STEP)
        return self.factor.solve(pulls)


class _Point(NamedTuple):
    x: Floats
    eta: Floats
    #: The log density of x and y, less all that x does not enter.
    value: Floats


class Newton:
    """Damped Newton steps, from the nearest mode that `follow` was given, moved along dx/dθ.

    When `thrifty`, old factors serve for as long as they make fast progress, and the search
    stops early and accounts for its last step to first order. That suits large models.
    """

    def __init__(self, joint: JointDensity, thrifty: bool) -> None:
        self.joint, self._thrifty = joint, thrifty
        self._known: tuple[Floats, Floats, Floats] | None = None
        self._old_precision: tuple[Floats, Floats] | None = None
        self._old_factor: Factor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_old_factor": None}

    def follow(self, mode: Approximation) -> None:
        """Start later searches from these modes."""
        assert isinstance(mode, AtMode)
        good = np.isfinite(mode.log_density)
        if good.any() and self.joint.parameters.count:
            self._known = mode.theta[good], mode.x[good], mode.velocity()[good]
            if self._thrifty and len(good) == 1:
                self._old_precision = mode.setting.coefficients, mode.precision
                self._old_factor = mode.factor

    def _stale_factor(self) -> Factor | None:
        if self._old_factor is None and self._old_precision is not None:  # after pickling
            coefficients, weights = self._old_precision
            self._old_factor = self.joint.factor(coefficients, self.joint.products.gram(weights))
        return self._old_factor

    def _point(self, setting: Setting, x: Floats) -> _Point:
        joint, eta = self.joint, self.joint.predictor(x)
        kernel = joint.likelihood.log_kernel(joint.y, eta, *setting.family).sum(-1)
        quadratic = np.vecdot(setting.coefficients, joint.precision.forms(x, x))
        return _Point(x, eta, kernel - 0.5 * quadratic)

    def _start(self, theta: Floats, setting: Setting) -> _Point:
        joint = self.joint
        if self._known is None:
            eta = np.tile(joint.likelihood.start(joint.y), (len(theta), 1))
            first, second, _ = joint.likelihood.derivatives(joint.y, eta, *setting.family)
            weights = np.abs(second)
            score = joint.design.transposed(weights * (eta - joint.offset) + first)
            x = joint.factor(setting.coefficients, joint.products.gram(weights)).solve(score)
            # That step can overshoot badly, so it must do better than the prior mean.
            return self._advance(setting, self._point(setting, np.zeros_like(x)), np.nan_to_num(x))[
                0
            ]
        thetas, modes, velocities = self._known
        nearest = np.square(theta[:, None] - thetas).sum(-1).argmin(-1)
        apart, known = theta - thetas[nearest], modes[nearest]
        # The path flattens as a variance vanishes, so a straight line would overshoot.
        apart = apart / np.sqrt(1 + apart**2)
        point = self._point(setting, known + (apart[:, None] @ velocities[nearest])[:, 0])
        if not (usable := np.isfinite(point.value)).all():
            point = self._point(setting, np.where(usable[:, None], point.x, known))
        return point

    def _factor(self, setting: Setting, second: Floats) -> tuple[Factor, Floats]:
        """Where negative curvature spoils the Hessian, those rows are given none."""
        joint, weights = self.joint, -second
        factor = joint.factor(setting.coefficients, joint.products.gram(weights))
        failed = np.isnan(factor.log_det)
        if failed.any() and (weights[failed] < 0).any():
            weights = np.where(failed[:, None], np.maximum(weights, 0), weights)
            factor = joint.factor(setting.coefficients, joint.products.gram(weights))
        return factor, weights

    def _advance(self, setting: Setting, point: _Point, step: Floats) -> tuple[_Point, Bools]:
        """Halve each step until it does not lose; also says which never got there."""
        length = np.ones((len(step), 1))
        floor = point.value - 1e-11 * np.abs(point.value) - 1e-6
        for _ in range(20):
            trial = self._point(setting, point.x + length * step)
            worse = ~(trial.value >= floor) & np.isfinite(point.value)
            if not worse.any():
                break
            length[worse] *= 0.3
        return trial, worse

    def at(self, theta: Floats) -> AtMode:
        setting = self.joint.parameters.at(theta)
        mode = self._search(theta, setting, self._start(theta, setting))
        if self._thrifty:
            mode.log_density += np.vecdot(mode.skew_score, mode.last_step)
        return mode

    def _search(self, theta: Floats, setting: Setting, point: _Point) -> AtMode:
        joint, tolerance = self.joint, 1e-3 if self._thrifty else 1e-10
        factor = self._stale_factor() if len(theta) == 1 else None
        failed, last = ~np.isfinite(point.value), np.full(len(theta), np.inf)
        done = np.zeros(len(theta), bool)
        for _ in range(_MOST_STEPS):
            slopes = joint.likelihood.derivatives(joint.y, point.eta, *setting.family)
            score = joint.design.transposed(slopes.first)
            score -= joint.precision.times(setting.coefficients, point.x)
            if self._thrifty and factor is not None:
                step = factor.solve(score)
                gain = np.vecdot(score, step)
                if (gain > tolerance).any() and (gain < last / 10).all():
                    point, last = self._advance(setting, point, step)[0], gain
                    continue
            factor, weights = self._factor(setting, slopes.second)
            step = factor.solve(score)
            gain = np.vecdot(score, step)
            failed |= np.isnan(gain)
            # Rounding puts a floor under the gain of an ill-conditioned model.
            arrived = (gain < tolerance) | ((gain < 1e-5) & (gain > last / 2))
            if arrived.any() and any(term.latent.flat_directions for term in joint.terms):
                # Towards a mode at infinity the gains vanish, but the steps do not.
                arrived &= np.abs(joint.design.times(step)).max(-1) < 0.1 * self._eta_scale
            done |= arrived
            if not len(rest := np.flatnonzero(~(done | failed))):
                break
            # On an exponential wall each step lowers η by only 1, and the gain by a factor of e.
            crawling = (gain > 100 * joint.design.count) & (gain > last / 3.2)
            stride = np.where(failed[:, None], 0, step * (1 + 4 * crawling[:, None]))
            point, stuck = self._advance(setting, point, stride)
            failed, last = failed | (stuck & ~done), gain
            if len(theta) > 12 and 3 * len(rest) < len(theta):  # stragglers go on by themselves
                apart = self._search(
                    theta[rest], setting.take(rest), _Point(*(a[rest] for a in point))
                )
                point.x[rest] = apart.x
                point = self._point(setting, point.x)
                done[rest], failed[rest] = (
                    np.isfinite(apart.log_density),
                    np.isnan(apart.log_density),
                )
        assert factor is not None
        log_density = point.value + 0.5 * gain + setting.log_constant + log_volume(joint, factor)
        log_density += joint.likelihood_constant(setting.family) + np.where(done, 0, np.nan)
        sites = point.eta, weights, slopes.first
        return AtMode(
            joint, theta, setting, point.x, factor, log_density, *sites, slopes.third, step
        )

    @unlocked_property
    def _eta_scale(self) -> float:
        """A length on the scale of η: 1, unless the response itself is on that scale."""
        return max(1.0, float(np.ptp(self.joint.likelihood.start(self.joint.y))) / 30)
