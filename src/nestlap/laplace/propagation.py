"""Expectation propagation (Minka, 2001), with all sites updated at once."""

import copy
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.laplace.approximation import Sites, log_volume, own_shares
from nestlap.laplace.tilted import Tilted, tilt
from nestlap.linalg import Factor

_MOST_SWEEPS = 40
#: A full sweep's change in any row's mean, in sds, or in its log sd.
_TOLERANCE = 4e-3
#: On that scale. A longer step may leave the range in which the sites mean anything.
_LONGEST_STEP = 1.5


@dataclass(eq=False)
class AtFixedPoint(Sites):
    """The evidence is stationary in the sites here, so its gradient in θ holds them fixed."""

    level: Ints

    def gradient(self) -> Floats:
        return self._gradient(self.joint.precision.forms(self.x, self.x))

    def _in_multipliers(self) -> Floats:
        pulls = (self.x * self.joint.design.transposed(self.slope))[:, : self.joint.layout.inner]
        return pulls - own_shares(self.joint, self.factor.covariance, self.precision)

    def _expected_fits(self, families: list[tuple[Floats, ...]]) -> Floats:
        def fit(family: tuple[Floats, ...]) -> Floats:
            other = copy.copy(self)
            other.setting = self.setting._replace(family=family)
            return tilt(other, self.level).log_mass.sum(-1) + self.joint.likelihood_constant(family)

        return np.array([fit(family) for family in families])


class Propagated(NamedTuple):
    sites: AtFixedPoint
    tilted: Tilted
    #: The change that the last sweep made, on the scale of `_TOLERANCE`.
    residual: Floats


def with_sites(old: Sites, precision: Floats, slope: Floats, factor: Factor | None = None) -> Sites:
    """The Gaussian that new sites define, their slopes being taken at the old predictor."""
    joint, setting = old.joint, old.setting
    factor = factor or joint.factor(setting.coefficients, joint.gram(precision))
    score = joint.design.transposed(slope) - joint.precision.times(setting.coefficients, old.x)
    x = old.x + factor.solve(score)
    eta = joint.predictor(x, setting.offset)
    slope = slope - precision * (eta - old.eta)
    return Sites(joint, old.theta, setting, x, factor, old.log_density, eta, precision, slope)


def _change(old: Sites, new: Sites) -> tuple[Floats, Floats]:
    """Each row's shift in sds, and the largest of those and of the changes in log sd."""
    shift = (new.eta - old.eta) / old.sd
    return shift, np.maximum(np.abs(shift), np.abs(np.log(new.sd / old.sd))).max(-1)


class HeadStart(NamedTuple):
    """How propagation changed Laplace's sites at one θ. At others it saves most of the sweeps."""

    #: Laplace's, of each row.
    variance: Floats
    precision: Floats
    #: The log of the factor in each site's precision, and what its slope gained.
    log_factor: Floats
    slope: Floats
    #: How far it may move a row, as `_change` measures that.
    reach: float

    @classmethod
    def between(cls, mode: Sites, settled: Sites) -> "HeadStart":
        log_factor = np.nan_to_num(np.log(settled.precision / mode.precision)).clip(-2, 2)
        slope = settled.slope + settled.precision * (settled.eta - mode.eta) - mode.slope
        reach = _LONGEST_STEP + float(np.nan_to_num(_change(mode, settled)[1][0]))
        return cls(mode.variance, mode.precision + 1e-300, log_factor, np.nan_to_num(slope), reach)

    def given_to(self, mode: Sites) -> Sites:
        """To first order the change grows as a row's variance does."""
        share = np.minimum(mode.variance / self.variance, 2)
        slope = self.slope * np.clip(mode.precision / self.precision, 0, 2)
        for _ in range(2):
            precision = mode.precision * np.exp(share * self.log_factor)
            moved = with_sites(mode, precision, mode.slope + share * slope)
            if not (wild := ~(_change(mode, moved)[1] < self.reach)).any():
                break
            share[wild] = 0
        return moved


def propagate(sites: Sites, tolerance: float = _TOLERANCE) -> Propagated:
    """Move each site until q matches the mean and variance of that row's tilted distribution.

    Rows that inform the same element overshoot together, so a point whose changes stop
    shrinking has its damping raised.
    """
    alive = np.isfinite(sites.log_density)
    tilted, damping = tilt(sites), np.full((len(alive), 1), 0.9)
    residual = np.full(len(alive), np.inf)
    previous = np.zeros_like(sites.eta)
    for _ in range(_MOST_SWEEPS):
        extra_precision = (1 / np.clip(tilted.variance, 0.1, 10) - 1) / sites.variance
        extra_slope = np.clip(tilted.mean / tilted.variance, -3, 3) / sites.sd
        for block in tilted.coupled:
            extra_precision[:, block.lines] = block.extra_precision
            extra_slope[:, block.lines] = block.extra_slope
        for _ in range(8):
            precision = sites.precision + damping * extra_precision
            moved = with_sites(sites, precision, sites.slope + damping * extra_slope)
            shift, change = _change(sites, moved)
            wild = alive & ~(change < _LONGEST_STEP)
            if not wild.any():
                break
            damping[wild] /= 2
        alive &= change < _LONGEST_STEP
        residual = change / damping[:, 0]
        reversal = np.vecdot(shift, previous) < -0.4 * np.vecdot(previous, previous)
        damping = np.where(reversal[:, None], 0.65 * damping, np.minimum(1.15 * damping, 1))
        sites, tilted, previous = moved, tilt(moved, tilted.rule), shift
        # A point that needs so much damping is going nowhere, and must not hold up the batch.
        if not (residual[alive & (damping[:, 0] > 0.03)] > tolerance).any():
            break
    joint = sites.joint
    sites.log_density = (
        joint.log_prior(sites.setting, sites.x)
        + tilted.log_mass.sum(-1)
        + joint.likelihood_constant(sites.setting.family)
        + log_volume(joint, sites.factor)
        + np.where(alive, 0, np.nan)
    )
    parts = {field.name: getattr(sites, field.name) for field in fields(Sites)}
    settled = AtFixedPoint(**parts, level=tilted.rule)
    settled.variance = sites.variance
    return Propagated(settled, tilted, np.minimum(residual, 1))
