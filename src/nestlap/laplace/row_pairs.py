"""What pairs of rows add to the corrections, in a model where rows have several predictors.

A group's mean and its scale interact, so one common factor cannot stand for a cluster. The sum
over all pairs of lines is drawn instead; see `missed_pairs`.
"""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, cube
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Sites
from nestlap.laplace.coupled_rows import CoupledRows
from nestlap.laplace.missed_pairs import pair_sums
from nestlap.laplace.mode import AtMode
from nestlap.laplace.propagation import propagate, with_sites
from nestlap.linalg import Factor

#: Lines times pairs of draws, and the fewest and most pairs: for the expansion, and after EP.
_FEW, _MANY = (100_000, 32, 256), (400_000, 128, 1024)
#: The step, in sds, of the differences that give fourth derivatives.
_NUDGE = 0.1
#: The share of a change in the precision that shows its effect on the covariance, to first order.
_SHARE = 1e-4


class Estimate(NamedTuple):
    value: Floats
    #: Its Monte Carlo error.
    error: Floats

    @classmethod
    def of(cls, each: Floats) -> "Estimate":
        return cls(each.mean(axis=1), each.std(axis=1) / each.shape[1] ** 0.5)


def _pair_count(joint: JointDensity, budget: tuple[int, int, int]) -> int:
    return int(np.clip(budget[0] // joint.design.count, *budget[1:]))


def _averaged_curvature(mode: AtMode) -> Floats:
    """How the lines' second derivatives change when each row is averaged over q."""
    joint, blocks = mode.joint, CoupledRows.all_of(mode)
    steps = np.zeros((max(block.directions.size for block in blocks), *mode.eta.shape))
    steps[0] = mode.sd
    for block in blocks:
        along = np.tensordot(block.directions.vectors, block.root, 1)
        steps[: block.directions.size, :, block.lines] = block.likelihood.in_line(along)

    def second(step: Floats | float) -> Floats:
        return joint.likelihood.derivatives(joint.y, mode.eta + step, *mode.setting.family).second

    both = sum(second(_NUDGE * step) + second(-_NUDGE * step) for step in steps)
    return (both - 2 * len(steps) * second(0.0)) / (2 * _NUDGE**2)


class SecondOrder(NamedTuple):
    term: Estimate
    #: Of each line, and then each coefficient: its squared skewness, plus the relative change in
    #: its variance from the `softening`.
    sizes: Floats
    #: The largest of those, but that a widening counts as no more than it adds to the variance.
    non_gaussianity: Floats
    #: What each line's precision loses when it is averaged over q, about the shifted mean.
    softening: Floats


def second_order(mode: AtMode) -> SecondOrder:
    """Laplace's second-order term, and how far the field is from Gaussian."""
    shift, shifted = mode.shift, 0.5 * np.vecdot(mode.shift, mode.skew_score)
    mode, joint = mode.with_rows(), mode.joint
    count = _pair_count(joint, _FEW)
    pairs = pair_sums(joint, mode.whole_factor(), mode.third, count, widening=True)
    averaged = _averaged_curvature(mode)
    softening = averaged + mode.third * joint.design.times(shift)
    softer = joint.factor(mode.setting.coefficients, mode.gram - _SHARE * joint.gram(softening))

    def with_coefficients(of_lines: Floats, covariance: Floats) -> Floats:
        return np.hstack([of_lines, joint.pattern.split(covariance)[2].diagonal(0, 1, 2)])

    own = with_coefficients(mode.variance, mode.factor.covariance)
    skewed, widened = (
        with_coefficients(joint.variances(covariance), covariance)
        for covariance in (2 * pairs.widening, softer.covariance)
    )
    widened = (widened - own) / _SHARE
    # A line that the constraints fix has only rounding for a variance.
    own[:, : joint.design.count] += 1e-8 * mode.variance.mean(axis=1, keepdims=True) + 1e-50
    value, error = Estimate.of(pairs.each)
    term = Estimate(shifted + np.vecdot(averaged, mode.variance) / 4 + value, error)
    # Half of a squared skewness goes into the variance, and must not hide a narrowing.
    largest = (np.maximum(skewed - np.minimum(widened, 0), skewed / 2 + widened) / own).max(-1)
    return SecondOrder(term, (skewed + np.abs(widened)) / own, largest, softening)


def shifted_sites(mode: AtMode) -> Sites:
    """A start for EP. Its steps are short in sds, and many groups can shift a scale by dozens.

    The shift is of first order, so no line goes more than half of its unit.
    """
    mode, largest = mode.with_rows(), np.abs(mode.joint.design.times(mode.shift)).max(-1)
    share = np.nan_to_num(np.minimum(0.5 / largest, 1))[:, None]
    slope = mode.slope + 0.5 * share * mode.third * mode.variance
    moved = with_sites(mode, mode.precision, slope, mode.whole_factor())
    moved.variance = mode.variance
    return moved


def misses(mode: AtMode, found: SecondOrder) -> tuple[Floats, Floats]:
    """How far the expansion is from EP: in the log density, and in sds of any element's mean.

    Neither is bounded by the non-Gaussianity, since many groups add up their small errors.
    """
    joint, (sites, tilted, _) = mode.joint, propagate(shifted_sites(mode))
    third, count = tilted.skew / cube(sites.sd), _pair_count(joint, _FEW)
    pairs = pair_sums(joint, sites.factor, third, count, joint.units).each.mean(axis=1)
    apart = sites.x - (mode.x + mode.last_step + mode.shift)
    variances = joint.pattern.diagonal(sites.factor.covariance)
    moved = np.sqrt(apart**2 / np.maximum(variances, 1e-100)).max(-1)
    return np.abs(sites.log_density + pairs - mode.log_density - found.term.value), moved


def between_rows(joint: JointDensity, factor: Factor, third: Floats) -> tuple[Estimate, Floats]:
    """What EP leaves out of the log density, and out of the covariance on the pattern.

    The second is how an uncertain scale widens a mean. A saved fit works it out again when it is
    loaded, so its noise must stay as it is.
    """
    count = _pair_count(joint, _MANY)
    each, widening = pair_sums(joint, factor, third, count, joint.units, widening=True, normal=True)
    return Estimate.of(each), widening
