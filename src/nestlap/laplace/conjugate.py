"""The exact conditional posterior under a Gaussian likelihood, from sufficient statistics."""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Approximation, log_volume


@dataclass(eq=False)
class Exact(Approximation):
    residual_squares: Floats
    #: AᵀA on the pattern, with mirrored entries counted twice.
    doubled_gram: Floats

    def gradient(self) -> Floats:
        return self._gradient(self.x, np.zeros(1))

    def _squares(self, slopes: Floats) -> Floats:
        squares = super()._squares(slopes)
        noise = self.residual_squares[:, None] / self.setting.family[0] ** 2
        squares[:, self.joint.parameters.family] += noise
        return squares

    def _expected_fits(self, families: list[tuple[Floats, ...]]) -> Floats:
        sigma = np.array([family[0][:, 0] for family in families])
        squares = self.residual_squares + self.factor.covariance @ self.doubled_gram
        return -0.5 * squares / sigma**2 - self.joint.design.count * np.log(sigma)


class Conjugate:
    """Squares are expanded about a first fit, so that a large mean costs no digits."""

    def __init__(self, joint: JointDensity) -> None:
        self.joint, pattern = joint, joint.pattern
        self._doubled = joint.unit_gram[0].copy()
        self._doubled[pattern.inner : pattern.length - pattern.border**2] *= 2
        self._constant = joint.likelihood_constant((np.ones((1, 1)),))
        self._centre_on(np.zeros(pattern.size))
        self._centred = False

    def _centre_on(self, x: Floats) -> None:
        residual = self.joint.likelihood.start(self.joint.y) - self.joint.predictor(x)
        self._centre, self._squares = x, residual @ residual
        self._score = self.joint.design.transposed(residual)

    def follow(self, exact: Approximation) -> bool:
        """Centre again if these points fit far more closely; says whether they did."""
        assert isinstance(exact, Exact)
        best = int(np.argmax(np.nan_to_num(exact.log_density, nan=-np.inf)))
        closer = bool(exact.residual_squares[best] < 1e-4 * self._squares)
        if closer:
            self._centre_on(exact.x[best])
        return closer

    def at(self, theta: Floats) -> Exact:
        exact, first = self._solve(theta), not self._centred
        self._centred = True
        return self._solve(theta) if first and self.follow(exact) else exact

    def log_density(self, theta: Floats) -> Floats:
        return self.at(theta).log_density

    def _solve(self, theta: Floats) -> Exact:
        joint = self.joint
        setting = joint.parameters.at(theta)
        weight = setting.family[0] ** -2
        factor = joint.factor(setting.coefficients, weight * joint.unit_gram)
        pull = joint.precision.times(setting.coefficients, self._centre)
        step = factor.solve(weight * self._score - pull)
        curvature = joint.pattern.outer(step[:, None]) @ self._doubled
        squares = np.maximum(self._squares - 2 * step @ self._score + curvature, 0)
        x = self._centre + step
        fit = 0.5 * (joint.design.count * np.log(weight[:, 0]) - weight[:, 0] * squares)
        log_density = joint.log_prior(setting, x) + fit + self._constant + log_volume(joint, factor)
        return Exact(joint, theta, setting, x, factor, log_density, squares, self._doubled)
