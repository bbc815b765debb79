"""A small model in dense algebra, for very many points (θ, x) at once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nestlap.arrays import Floats, Ints, distinct_rows
from nestlap.joint import JointDensity, Setting

#: Points times rows in one block of work, so that its temporaries stay in cache.
_BLOCK = 50_000
#: A Newton step that would gain less than this in log density is not taken.
_ARRIVED = 1e-3


class Modes(NamedTuple):
    """A local mode of the field at each of a batch of θ."""

    theta: Floats
    x: Floats
    #: Each row's share in it is positive, even where its likelihood is convex.
    precision: Floats
    #: Laplace's log p(y, θ) from this mode alone, up to a constant; −∞ where it failed.
    log_mass: Floats

    def take(self, chosen: Ints) -> "Modes":
        return Modes(*(part[chosen] for part in self))


class SmallField:
    """Equal rows are merged, and x is in an orthonormal `basis` that meets the constraints."""

    def __init__(self, joint: JointDensity) -> None:
        self.joint, design = joint, joint.design.toarray()
        first, which = distinct_rows(np.column_stack([design, joint.y.T, joint.offset]))
        if joint.stack.lines:  # they are not rows, and must keep their order
            first = which = np.arange(len(design))
        self.counts = np.bincount(which).astype(float)
        self.y, self.offset = joint.y[..., first], joint.offset[first]
        rows, dense = joint.constraints.rows, joint.layout.size - joint.layout.inner
        free = linalg.null_space(rows) if len(rows) else np.eye(joint.layout.inner)
        self.basis = linalg.block_diag(free, np.eye(dense))
        self.design = design[first] @ self.basis
        self.rough = joint.likelihood.start(self.y)

    @cached_property
    def structures(self) -> Floats:
        """The prior's matrices Sₖ."""
        each = np.eye(self.joint.precision.count)[:, None]
        return self.joint.precision.times(each, self.basis.T) @ self.basis

    def predictor(self, x: Floats) -> Floats:
        return x @ self.design.T + self.offset

    def log_density(self, setting: Setting, x: Floats) -> Floats:
        """log p(y, x, θ)."""
        out = self.joint.log_prior(setting, x @ self.basis.T)
        size = max(1, _BLOCK // len(self.counts))
        for part in (slice(start, start + size) for start in range(0, len(x), size)):
            family = (values[part] for values in setting.family)
            rows = self.joint.likelihood.log_density(self.y, self.predictor(x[part]), *family)
            out[part] += rows @ self.counts
        return out

    def gram(self, weights: Floats) -> Floats:
        """AᵀWA over all the rows, for weights of the distinct ones."""
        return self.design.T * (weights * self.counts)[..., None, :] @ self.design

    def prior_precision(self, setting: Setting) -> Floats:
        return np.tensordot(setting.coefficients, self.structures, 1)

    def least_squares(self, theta: Floats, weights: Floats) -> Floats:
        """The field that best fits each row's own rough predictor, with these weights on them."""
        setting = self.joint.parameters.at(theta)
        second = self.joint.likelihood.derivatives(self.y, self.rough[None], *setting.family).second
        weights = (1.0 if self.joint.coupled else np.abs(second)) * weights
        score = (weights * self.counts * (self.rough - self.offset)) @ self.design
        return _solved(self.prior_precision(setting) + self.gram(weights), score)

    def sites(self, setting: Setting, x: Floats) -> tuple[Floats, Floats]:
        """Each row's slope and precision. In a heavy tail, the secant from its peak gives that."""
        eta = self.predictor(x)
        first, second, _ = self.joint.likelihood.derivatives(self.y, eta, *setting.family)
        if self.joint.stack.lines:
            return first, self.joint.likelihood.safe_precision(self.y, -second)
        near = self.joint.likelihood.derivatives(self.y, self.rough[None], *setting.family)
        secant = np.where(near.first == 0, np.nan_to_num(first / (self.rough - eta)), 0)
        return first, np.maximum(-second, np.maximum(secant, 0))

    def modes(self, theta: Floats, x: Floats, steps: int) -> Modes:
        """Damped Newton steps from x."""
        setting, x = self.joint.parameters.at(theta), x.copy()
        prior, value = self.prior_precision(setting), self.log_density(setting, x)
        precision, length = prior.copy(), np.ones((len(x), 1))
        going = np.arange(len(x))
        for _ in range(steps):
            own = setting.take(going)
            slope, weights = self.sites(own, x[going])
            precision[going] = prior[going] + self.gram(weights)
            score = slope * self.counts @ self.design - np.vecdot(prior[going], x[going, None])
            step = _solved(precision[going], score)
            trial = self.log_density(own, x[going] + length[going] * step)
            moved = going[better := trial > value[going]]
            x[moved] += length[moved] * step[better]
            value[moved] = trial[better]
            length[going] = np.where(better[:, None], 1, length[going] / 4)
            if not len(going := going[np.vecdot(step, score) > _ARRIVED]):
                break
        log_mass = value - np.linalg.slogdet(precision).logabsdet / 2
        return Modes(theta, x, precision, np.where(np.isfinite(log_mass), log_mass, -np.inf))


def regular(precision: Floats) -> Floats:
    """Scaled up on the diagonal by more than rounding, so that it can be factored."""
    precision, unit = np.nan_to_num(precision, posinf=0, neginf=0), np.eye(precision.shape[-1])
    return precision * (1 + 1e-11 * unit) + 1e-200 * unit


def _solved(precision: Floats, score: Floats) -> Floats:
    return np.linalg.solve(regular(precision), score[..., None])[..., 0]
