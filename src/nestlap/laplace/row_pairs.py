"""What pairs of rows add to the corrections, in a model where rows have several predictors.

A group's mean and its scale interact, so one common factor cannot stand for a cluster. The sum
over all pairs of lines, Σ tₗ·tₘ·Cov(ηₗ, ηₘ)³ for third derivatives t, is instead the mean of vᵀΣv
with v = Aᵀ(t·η·η′), over pairs of draws from q. The draws' noise is the same at every θ.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.joint import JointDensity
from nestlap.laplace.coupled_rows import CoupledRows
from nestlap.laplace.mode import AtMode
from nestlap.linalg import Factor

#: Lines times pairs of draws, and the fewest and most pairs: for the expansion, and after EP.
_FEW, _MANY = (100_000, 16, 256), (400_000, 128, 1024)
#: Numbers in one block of draws.
_BLOCK = 200_000
#: The step, in sds, of the differences that give fourth derivatives.
_NUDGE = 0.1


class Estimate(NamedTuple):
    value: Floats
    #: Its Monte Carlo error.
    error: Floats


def _draws(joint: JointDensity, factor: Factor, budget: tuple[int, int, int]) -> Iterator[Floats]:
    """Blocks of pairs of draws of the field: (2, batch, draws, size)."""
    lines, rng = joint.design.count, np.random.default_rng(0)
    count, step = (
        int(np.clip(budget[0] // lines, *budget[1:])),
        max(1, _BLOCK // (lines * len(factor.log_det))),
    )
    for start in range(0, count, step):
        x = factor.common_draws(rng, 2 * min(step, count - start))
        yield np.stack([x[:, ::2], x[:, 1::2]])


def _estimate(parts: list[Floats]) -> Estimate:
    each = np.concatenate(parts, axis=1) / 12
    return Estimate(each.mean(axis=1), each.std(axis=1) / each.shape[1] ** 0.5)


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


def second_order(mode: AtMode) -> tuple[Estimate, Floats]:
    """Laplace's second-order term, and the non-Gaussianity of each line, then each coefficient."""
    shift, shifted = mode.shift, 0.5 * np.vecdot(mode.shift, mode.skew_score)
    mode, design = mode.with_rows(), mode.joint.design
    factor = mode.joint.factor(mode.setting.coefficients, mode.joint.gram(mode.precision))
    averaged = _averaged_curvature(mode)
    softening = (averaged + mode.third * design.times(shift))[:, None]

    def targets(x: Floats) -> Floats:
        return np.concatenate([design.times(x), x[..., design.inner :]], axis=-1)

    forms, sums = [], np.zeros((3, len(shift), design.count + len(design.dense)))
    for x in _draws(mode.joint, factor, _FEW):
        drawn = targets(x)
        one, other = drawn[..., : design.count]
        score = design.transposed(mode.third[:, None] * one * other)
        solved = factor.solve(score)
        forms.append(np.vecdot(score, solved))
        widened = targets(factor.solve(design.transposed(softening * one)))
        sums += np.stack([drawn[0] ** 2, targets(solved) ** 2, drawn[0] * widened]).sum(axis=2)
    pairs, sizes = _estimate(forms), (sums[1] + np.abs(sums[2])) / (sums[0] + 1e-200)
    term = shifted + np.vecdot(averaged, mode.variance) / 4 + pairs.value
    return Estimate(term, pairs.error), sizes


def between_rows(joint: JointDensity, factor: Factor, third: Floats) -> tuple[Estimate, Floats]:
    """What EP leaves out of the log density, and out of the covariance on the pattern.

    The second is half the covariance of Σv. It is how an uncertain scale widens a mean.
    """
    design, rng, forms = joint.design, np.random.default_rng(1), []
    extra = np.zeros((len(third), joint.pattern.length))
    for x in _draws(joint, factor, _MANY):
        one, other = design.times(x)
        products = third[:, None] * one * other
        # With a random sign for each row, only each row's pairs with itself are left.
        signs = np.sign(rng.random((one.shape[1], design.count)) - 0.5)[:, joint.units]
        every, own = design.transposed(products), design.transposed(signs * products)
        solved = factor.solve(every), factor.solve(own)
        forms.append(np.vecdot(every, solved[0]) - np.vecdot(own, solved[1]))
        extra += joint.pattern.outer(solved[0]) - joint.pattern.outer(solved[1])
    return _estimate(forms), extra / (2 * sum(form.shape[1] for form in forms))
