"""A small model in dense algebra, for very many points (θ, x) at once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nestlap.arrays import Bools, Floats, Ints, distinct_rows
from nestlap.joint import JointDensity, Setting
from nestlap.linalg.dense import inverse_root

#: Points times rows in one block of work, so that its temporaries stay in cache.
_BLOCK = 50_000
#: A Newton step that would gain less than this in log density is not taken.
_ARRIVED = 1e-3
#: The least curvature in any direction, as a share of that without the rows' cross terms.
_FLATTEST = 0.03
#: Where the terms of xᵀQx are larger than this, their sum is either rounding or hopelessly low.
_LARGEST_FORM = 1e14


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

    @cached_property
    def _sizes(self) -> Floats:
        """The absolute row sums of each Sₖ, as the model lays it out."""
        each = np.eye(self.joint.precision.count)[:, None]
        return np.abs(self.joint.precision.times(each, np.eye(len(self.basis)))).sum(-1)

    def predictor(self, x: Floats) -> Floats:
        return x @ self.design.T + self.offset

    def log_density(self, setting: Setting, x: Floats) -> Floats:
        """log p(y, x, θ)."""
        out = self.joint.log_prior(setting, laid_out := x @ self.basis.T)
        bound = np.vecdot(np.abs(setting.coefficients), laid_out**2 @ self._sizes.T)
        out[bound > _LARGEST_FORM] = -np.inf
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

    @cached_property
    def further(self) -> Bools:
        """The coefficients that enter only the further predictors of rows that have several."""
        lines = np.arange(len(self.design))[self.joint.data_lines]
        first = self.joint.units[lines] == lines
        out = ~self.design[lines[first]].any(axis=0) & self.design[lines[~first]].any(axis=0)
        out[: len(out) - (self.joint.layout.size - self.joint.layout.inner)] = False
        return out

    def _newton(self, setting: Setting, x: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """Each row's slope, and a positive precision of the field."""
        if not self.joint.coupled:
            slope, weights = self.sites(setting, x)
            return slope, prior + self.gram(weights)
        # The safe precision drops the cross terms, so as much of them as it can bear is put back.
        likelihood = self.joint.likelihood
        slope, second, _ = likelihood.derivatives(self.y, self.predictor(x), *setting.family)
        safe = regular(prior + self.gram(likelihood.safe_precision(self.y, -second)))
        out, cross = safe.copy(), prior - self.gram(second) - safe
        for share in 0.5, 0.8, 1:
            positive = np.isfinite(inverse_root((1 - _FLATTEST) * safe + share * cross)[1])
            out[positive] = (safe + share * cross)[positive]
        return slope, out

    def modes(self, theta: Floats, x: Floats, steps: int, held: Bools | None = None) -> Modes:
        """Damped Newton steps from x, in all its elements but those that are `held`."""
        free = np.ones(x.shape[1], bool) if held is None else ~held
        setting, x = self.joint.parameters.at(theta), x.copy()
        prior, value = self.prior_precision(setting), self.log_density(setting, x)
        precision, length = prior.copy(), np.ones((len(x), 1))
        going = np.arange(len(x))
        for _ in range(steps):
            own = setting.take(going)
            slope, precision[going] = self._newton(own, x[going], prior[going])
            score = slope * self.counts @ self.design - np.vecdot(prior[going], x[going, None])
            step = np.zeros_like(score)
            step[:, free] = _solved(precision[np.ix_(going, free, free)], score[:, free])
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
