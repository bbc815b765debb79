"""The Laplace approximation: a Gaussian at the mode of the latent field."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeAlias, TypeVar

import numpy as np

from nestlap.arrays import Floats, total
from nestlap.joint import JointDensity, Setting
from nestlap.laplace.approximation import Sites, own_shares
from nestlap.likelihoods import Derivatives
from nestlap.linalg import Factor
from nestlap.linalg.design import MOST_KEPT_ROWS
from nestlap.runtime.threads import unlocked_property

_Result = TypeVar("_Result")
#: Some rows' predictors, and the derivatives of their likelihood there.
Rows: TypeAlias = tuple[Floats, Derivatives]


@dataclass(eq=False)
class AtMode(Sites):
    """Where rows are many, the arrays over them are empty: see `each_block` and `with_rows`."""

    third: Floats
    #: The Newton step that was too small to take.
    last_step: Floats
    #: The least precision of a site: 0 where negative curvature spoiled the Hessian, or −∞.
    floor: Floats
    #: The rows' part of the Hessian, on the pattern.
    gram: Floats
    #: What the search for the mode has left of a tall model's runs of rows, by where they start.
    known: dict[int, Rows] = field(default_factory=dict, init=False)

    def lightened(self) -> Self:
        light = super().lightened()
        vars(light).pop("_parts", None)
        light.known = {}
        if self.joint.design.long:
            light.eta = light.precision = light.slope = light.third = np.zeros((len(self.x), 0))
            vars(light).pop("variance", None)
        return light

    def each_block(self, function: Callable[["AtMode"], _Result]) -> list[_Result]:
        """Apply a function to the same mode under one run of the rows at a time."""
        _ = self.factor.covariance, self._parts  # before the threads ask for them

        def apply(block: JointDensity) -> _Result:
            part = self._parts.get(block.rows.start) or self._under(block)
            if self.joint.tall and self.joint.design.count <= MOST_KEPT_ROWS:
                self._parts[block.rows.start] = part
                part = part.with_rows()
            return function(part)

        return self.joint.each_block(apply)

    @unlocked_property
    def _parts(self) -> dict[int, "AtMode"]:
        """The sites and variances of a tall model's runs of rows, by where they start."""
        return {}

    def with_rows(self) -> "AtMode":
        return self._under(self.joint)

    def row_precision(self) -> Floats:
        return self.with_rows().precision

    @property
    def concave(self) -> bool:
        """Whether every row's log likelihood is, at this mode. It needs `with_rows`."""
        return not (self.floor == 0).any() and not (self.precision < 0).any()

    def whole_factor(self) -> Factor:
        """The factor, which is made again if `lightened` has dropped it."""
        if self.factor.solves:
            return self.factor
        factor = self.joint.factor(self.setting.coefficients, self.gram)
        factor.covariance = self.factor.covariance
        return factor

    def _under(self, block: JointDensity) -> "AtMode":
        if self.eta.size and block is self.joint:
            _ = self.variance
            return copy.copy(self)  # so that what else is computed from a kept mode is not kept
        known = self.known.pop(block.rows.start, None)
        eta, precision, slope, third = sites_at(block, self.x, self.setting, self.floor, known)
        return replace(self, joint=block, eta=eta, precision=precision, slope=slope, third=third)

    @unlocked_property
    def skew_score(self) -> Floats:
        """The derivative of −½ log|H| in x."""
        parts = self.each_block(lambda p: p.joint.design.transposed(p.third * p.variance))
        return 0.5 * total(parts)

    @unlocked_property
    def shift(self) -> Floats:
        """The mean less the mode, to first order in the third derivatives."""
        return self.factor.solve(self.skew_score)

    def gradient(self) -> Floats:
        mode = self.x + self.last_step
        return self._gradient(self.joint.precision.forms(mode + 2 * self.shift, mode))

    def in_offsets(self, part: "AtMode") -> Floats:
        """The derivative of `log_density` in the offset of each row of one of `each_block`."""
        moved = part.joint.design.times(self.shift + self.last_step)
        return part.slope + 0.5 * part.third * part.variance - part.precision * moved

    def _in_multipliers(self) -> Floats:
        """A multiplier moves the rows as an offset would, and also their score and curvature."""
        x, shift, inner = self.x + self.last_step, self.shift, self.joint.layout.inner

        def under(part: AtMode) -> Floats:
            design = part.joint.design
            out = x * design.transposed(self.in_offsets(part)) + shift * design.transposed(
                part.slope
            )
            return out[:, :inner] - own_shares(part.joint, self.factor.covariance, part.precision)

        return total(self.each_block(under))

    def _expected_fits(self, families: list[tuple[Floats, ...]]) -> Floats:
        likelihood, step = self.joint.likelihood, self.shift + self.last_step

        def fits(part: AtMode) -> Floats:
            y, moved, out = part.joint.y, part.joint.design.times(step), []
            for family in families:
                first, second, _ = likelihood.derivatives(y, part.eta, *family)
                rows = likelihood.log_kernel(y, part.eta, *family) + first * moved
                rows += 0.5 * second * part.variance
                out.append(rows.sum(-1) + likelihood.log_constant(y, *family).sum(-1))
            return np.array(out)

        return total(self.each_block(fits))

    def velocity(self) -> Floats:
        """The derivative of the mode in θ: (batch, θ, size)."""
        joint, parameters = self.joint, self.joint.parameters
        slopes = self.slopes[0]
        pulls = -joint.precision.times(slopes, self.x[:, None])

        def pull(index: int, block: JointDensity) -> Floats:
            eta = block.predictor(self.x, self.setting.offset)
            up, down = (
                joint.likelihood.derivatives(block.y, eta, *family).first
                for family in parameters.nudged_family(self.theta, index)
            )
            return block.design.transposed(up - down) / (2 * parameters.step)

        for index in parameters.family:
            pulls[:, index] += joint.sum_blocks(partial(pull, index))
        if not (copies := joint.copies):
            return self.factor.solve(pulls)
        scales = self.setting.coefficients[:, None], slopes
        direct = copies.change(self.x[:, None], *scales)

        def through_scales(block: JointDensity) -> Floats:
            design, (_, precision, slope, _) = (
                block.design,
                sites_at(block, self.x, self.setting, self.floor),
            )
            gained = copies.change(design.transposed(slope)[:, None], *scales)
            return gained - design.transposed(precision[:, None] * design.times(direct))

        return direct + self.factor.solve(pulls + joint.sum_blocks(through_scales))


def sites_at(
    joint: JointDensity, x: Floats, setting: Setting, floor: Floats, known: Rows | None = None
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each row's predictor, with the precision, slope and third derivative of its likelihood."""
    if known is None:
        eta = joint.predictor(x, setting.offset)
        known = eta, joint.likelihood.derivatives(joint.y, eta, *setting.family)
    eta, (slope, second, third) = known
    return eta, joint.floored(-second, floor), slope, third
