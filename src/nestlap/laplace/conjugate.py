"""The exact conditional posterior under Gaussian likelihoods, from sufficient statistics.

The rows' precisions are Σ cₖ(θ)·wₖ, so each fixed wₖ has its own AᵀWₖA, score and squares.
"""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats
from nestlap.joint import JointDensity, Setting
from nestlap.laplace.approximation import Approximation, log_volume, own_shares
from nestlap.likelihoods import GaussianSite


class Noise:
    """What does not change with θ."""

    def __init__(self, joint: JointDensity) -> None:
        self._joint, pattern, starts = joint, joint.pattern, joint.stack.starts
        weights = self.site().weights
        self.grams = joint.unit_gram if weights is None else joint.gram(weights)
        #: With mirrored entries counted twice, and one column for each wₖ.
        self.doubled = self.grams.copy().T
        self.doubled[pattern.inner : pattern.length - pattern.border**2] *= 2
        # θ moves the constants of a block's rows alike, so one row stands for each block.
        self._examples, self._counts = joint.y[..., starts[:-1]], np.diff(starts).astype(float)
        if (frequencies := joint.likelihood.frequencies(joint.y)) is not None:
            self._counts = np.add.reduceat(frequencies, starts[:-1]) / frequencies[starts[:-1]]
        family, self._rest = joint.parameters.family_values(joint.parameters.start[None]), 0.0
        self._rest = (joint.likelihood_constant(family) - self.constant(family)).item()

    def site(self) -> GaussianSite:
        site = self._joint.likelihood.gaussian_site(self._joint.y)
        assert site is not None
        return site

    def coefficients(self, family: tuple[Floats, ...]) -> Floats:
        return self._joint.likelihood.noise_coefficients(*family)

    def constant(self, family: tuple[Floats, ...]) -> Floats:
        """The part of the log likelihood that the field does not enter."""
        each = self._joint.likelihood.log_constant(self._examples, *family)
        return each @ self._counts + self._rest


@dataclass(eq=False)
class Exact(Approximation):
    noise: Noise
    #: The cₖ, and the residuals' sum of squares under each wₖ.
    coefficients: Floats
    residual_squares: Floats
    #: xᵀ Sₖ x.
    forms: Floats

    def gradient(self) -> Floats:
        return self._gradient(self.forms)

    def site_arrays(self) -> dict[str, Floats]:
        """Each row's `precision` and `natural` parameter; under equal noise, one precision."""
        if self.joint.equal_noise:
            return {"precision": self.coefficients}
        site = self.noise.site()
        precision = site.precision(self.coefficients)
        return {"precision": precision, "natural": precision * site.centre}

    def row_precision(self) -> Floats:
        shape = len(self.theta), self.joint.design.count
        return np.broadcast_to(self.site_arrays()["precision"], shape)

    def _noise_squares(self) -> Floats:
        squares, parameters = np.zeros_like(self.theta), self.joint.parameters
        for index in parameters.family:
            up, down = map(self.noise.coefficients, parameters.nudged_family(self.theta, index))
            moved = up != down
            is_scale = np.abs((down - up) / (4 * parameters.step * self.coefficients) - 1) < 1e-5
            share = np.where(moved, np.where(is_scale, self.coefficients, np.nan), 0)
            squares[:, index] += np.vecdot(share, self.residual_squares)
        return squares

    def _in_multipliers(self) -> Floats:
        joint, site = self.joint, self.noise.site()
        residual = site.centre - joint.predictor(self.x)
        precision = np.broadcast_to(site.precision(self.coefficients), residual.shape)
        fit = self.x * joint.design.transposed(precision * residual)
        return fit[:, : joint.layout.inner] - own_shares(joint, self.factor.covariance, precision)

    def _expected_fits(self, families: list[tuple[Floats, ...]]) -> Floats:
        noise, family = self.noise, tuple(np.array(families).swapaxes(0, 1))
        squares = self.residual_squares + self.factor.covariance @ noise.doubled
        return noise.constant(family) - 0.5 * np.vecdot(noise.coefficients(family), squares)


class Conjugate:
    """Squares are expanded about a first fit, so that a large mean costs no digits."""

    def __init__(self, joint: JointDensity) -> None:
        self.joint, self._noise = joint, Noise(joint)
        self._centre_on(np.zeros(joint.pattern.size))
        self._centred = False

    def _centre_on(self, x: Floats) -> None:
        site = self._noise.site()
        if copies := self.joint.copies:  # only zero is its own copy under every scale
            x = x.copy()
            x[copies.span] = x[copies.source[copies.span]] = 0
        residual = site.centre - self.joint.predictor(x)
        weighted = residual[None] if site.weights is None else site.weights * residual
        self._centre, self._squares = x, weighted @ residual
        self._scores = self.joint.design.transposed(weighted)

    def follow(self, exact: Approximation) -> bool:
        """Centre again if these points fit far more closely; says whether they did."""
        assert isinstance(exact, Exact)
        best = int(np.fmax(exact.log_density, -np.inf).argmax())
        closer = bool((np.abs(exact.residual_squares[best]) < 1e-4 * self._squares).any())
        if closer:
            self._centre_on(exact.x[best])
        return closer

    def at(self, theta: Floats) -> Exact:
        exact, first = self._solve(theta), not self._centred
        self._centred = True
        return self._solve(theta) if first and self.follow(exact) else exact

    def log_density(self, theta: Floats) -> Floats:
        return self.at(theta).log_density

    def outline(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log density, and the variances of the dense elements."""
        exact = self.at(theta)
        return exact.log_density, exact.factor.border_variances

    def _solve(self, theta: Floats) -> Exact:
        joint, noise = self.joint, self._noise
        setting = joint.parameters.at(theta)
        weights = noise.coefficients(setting.family) + np.zeros((len(theta), 1))
        factor = joint.factor(setting.coefficients, _combined(weights, noise.grams))
        score = _combined(weights, self._scores)
        if self._centre.any():
            score -= joint.precision.times(setting.coefficients, self._centre)
        step = factor.solve(score)
        x, (fit, squares) = self._centre + step, self._fit(setting, weights, step)
        forms = joint.precision.forms(x, x)
        log_density = joint.log_prior(setting, x, forms) + fit + log_volume(joint, factor)
        return Exact(joint, theta, setting, x, factor, log_density, noise, weights, squares, forms)

    def _fit(self, setting: Setting, weights: Floats, step: Floats) -> tuple[Floats, Floats]:
        """The log likelihood at a step from the centre, and the residuals' sums of squares."""
        curvature = self.joint.pattern.outer(step[:, None]) @ self._noise.doubled
        squares = self._squares - 2 * step @ self._scores.T + curvature
        squares[np.vecdot(weights, squares) < 0] = 0  # rounding, where the fit is perfect
        return self._noise.constant(setting.family) - 0.5 * np.vecdot(weights, squares), squares


def _combined(weights: Floats, lines: Floats) -> Floats:
    """`weights @ lines`, which NumPy is slow at for one line."""
    return weights * lines if len(lines) == 1 else weights @ lines
