"""A Gaussian approximation of the latent field at each of a batch of points θ."""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.joint import JointDensity, Setting
from nestlap.linalg import Factor
from nestlap.runtime.threads import unlocked_property


@dataclass(eq=False)
class Approximation:
    """q(x) = N(x, covariance of `factor`), with the log p(y, θ) that goes with it."""

    joint: JointDensity
    theta: Floats
    setting: Setting
    x: Floats
    factor: Factor
    #: NaN where the approximation failed.
    log_density: Floats

    def gradient(self) -> Floats:
        """The derivative of `log_density` in θ."""
        raise NotImplementedError

    def row_precision(self) -> Floats:
        """Of each row's site: (batch, rows)."""
        raise NotImplementedError

    @unlocked_property
    def slopes(self) -> tuple[Floats, Floats]:
        """See `Parameters.slopes`."""
        return self.joint.parameters.slopes(self.theta)

    def rebalanced(self) -> Floats:
        """θ after one fixed-point update of its scale parameters (MacKay, 1992).

        In the log of a scale the gradient is a sum of squares, which falls as 1/scale², less a
        count of effective parameters, which changes slowly. The update makes the two equal.
        """
        steps = 0.5 * np.log(self.squares / (self.squares - self.gradient()))
        return self.theta + np.where(np.isfinite(steps), np.clip(steps, -2, 2), 0)

    @unlocked_property
    def squares(self) -> Floats:
        """That sum of squares for each entry of θ; NaN unless it is the log of a scale."""
        slopes, forms = self.slopes[0], self.joint.precision.forms(self.x, self.x)
        pure = (slopes == 0) | np.isclose(slopes, -2 * self.setting.coefficients[:, None], atol=0)
        squares = self._noise_squares() - 0.5 * np.vecdot(slopes, forms[:, None])
        return np.where(pure.all(-1), squares, np.nan)

    def _noise_squares(self) -> Floats:
        return np.zeros_like(self.theta)

    def lightened(self) -> Self:
        """A copy with what has been computed so far, but of the factor only the covariance."""
        light = copy.copy(self)
        light.factor = self.factor.covariance_only()
        return light

    def _gradient(self, forms: Floats) -> Floats:
        """The derivative of log p(x, θ) − ½ log|H| through the prior, at the mode.

        `forms` are the mode's xᵀ Sₖ x, with any effect of the curvature that moves with the mode.
        """
        joint = self.joint
        slopes, of_constant = self.slopes
        forms = forms + joint.traces(self.factor.covariance)
        if copies := joint.copies:
            in_scales = copies.in_scales(self._in_multipliers(), self.setting.coefficients)
            forms[:, -copies.count :] = -2 * in_scales
        gradient = of_constant - 0.5 * np.vecdot(slopes, forms[:, None])
        constant, own = joint.likelihood.in_constant_only, joint.parameters.family
        apart = [index for index in own if joint.parameters.all[index] in constant]
        for indices, fits_of in (
            ([index for index in own if index not in apart], self._expected_fits),
            (apart, lambda families: np.array(list(map(joint.likelihood_constant, families)))),
        ):
            if indices:
                nudged = [joint.parameters.nudged_family(self.theta, index) for index in indices]
                fits = fits_of([family for pair in nudged for family in pair])
                gradient[:, indices] += (fits[::2] - fits[1::2]).T / (2 * joint.parameters.step)
        return gradient

    def _in_multipliers(self) -> Floats:
        """The derivative of `log_density` in the log of a multiplier of each sparse column of A."""
        raise NotImplementedError

    def _expected_fits(self, families: list[tuple[Floats, ...]]) -> Floats:
        """The log likelihood under each set of values, to second order and averaged over q."""
        raise NotImplementedError


def own_shares(joint: JointDensity, covariance: Floats, precision: Floats) -> Floats:
    """The diagonal of Σ AᵀWA over the sparse elements."""
    design, together = joint.design, joint.products.with_own_columns(covariance)
    return design.sum_by_column(together * design.values * design.at_entries(precision))


def log_volume(joint: JointDensity, factor: Factor) -> Floats:
    """The log integral of exp(−½ xᵀHx) over the constrained field."""
    return 0.5 * (joint.dimension * math.log(2 * math.pi) - factor.log_det)


@dataclass(eq=False)
class Sites(Approximation):
    """q is the prior times one site a row, exp(slope·d − precision·d²/2) with d = η − `eta`."""

    eta: Floats
    precision: Floats
    slope: Floats

    @unlocked_property
    def variance(self) -> Floats:
        """Of each row's predictor."""
        return self.joint.variances(self.factor.covariance, 1e-100)

    @unlocked_property
    def sd(self) -> Floats:
        return np.sqrt(self.variance)

    @unlocked_property
    def with_border(self) -> Floats:
        return self.joint.products.with_border(self.factor.covariance)

    @unlocked_property
    def with_own_columns(self) -> Floats:
        return self.joint.products.with_own_columns(self.factor.covariance)

    def log_ratio(self, scores: Floats, rows: Ints | slice) -> Floats:
        """log(likelihood kernel / site) at η = eta + sd·scores, for scores (..., batch, rows)."""
        d = scores * self.sd[:, rows]
        y = self.joint.y[..., rows]
        out = self.joint.likelihood.log_kernel(y, self.eta[:, rows] + d, *self.setting.family)
        out += d * (d * (0.5 * self.precision[:, rows]) - self.slope[:, rows])
        return out
