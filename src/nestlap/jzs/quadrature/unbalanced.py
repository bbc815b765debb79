"""The sum of any model's integrand over its lattice.

It is taken in full if that is cheap, or else by importance sampling at fixed Sobol points.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nestlap.arrays import Floats, Ints, distinct_rows, log_sum_exp
from nestlap.jzs.quadrature.conditional import DIGITS, Integrand
from nestlap.jzs.quadrature.proposal import fit_proposal
from nestlap.jzs.quadrature.rules import Estimate, rounding_error
from nestlap.jzs.quadrature.sample import REPLICATES, Sample, refine
from nestlap.jzs.quadrature.surrogate import NEGLIGIBLE, Surrogate, climb, widen

#: In rough floating-point operations: a sum in full, and the point at which refining stops.
_CHEAP_WORK, _MOST_WORK = 2e8, 5e11


def lattice_sum(integrand: Integrand, tolerance: float) -> Estimate:
    """The log Bayes factor, refined until its error is under `tolerance` or the work is spent."""
    surrogate = at_mode(integrand)
    if (box := _whole_box(integrand, surrogate)) is not None:
        return _with_lattice_error(integrand, box[0])
    proposal, pilot = fit_proposal(integrand, surrogate, tolerance)
    return sampled_sum(integrand, partial(Sample.draw, integrand, proposal), pilot, tolerance)


def posterior_points(integrand: Integrand, count: int) -> tuple[Ints, Floats]:
    """Distinct lattice points and their posterior weights: all, or `count` from each replicate."""
    surrogate = at_mode(integrand)
    if (box := _whole_box(integrand, surrogate)) is not None:
        _, points, weights = box
        return points[weights > 1e-10], weights[weights > 1e-10]
    proposal, sample = fit_proposal(integrand, surrogate, 1 / math.sqrt(REPLICATES * count))
    if sample.count < count:
        sample = Sample.draw(integrand, proposal, count)
    first, which = distinct_rows(sample.points)
    return sample.points[first], np.bincount(which, sample.weights) / len(which)


def at_mode(integrand: Integrand) -> Surrogate:
    """The surrogate through the mode that is reached from the prior's."""
    return Surrogate(integrand, climb(integrand, np.zeros(len(integrand.steps), dtype=int)))


def _whole_box(integrand: Integrand, surrogate: Surrogate) -> tuple[Estimate, Ints, Floats] | None:
    """The sum, points and weights of a box grown until its faces are empty. None if too costly."""
    low, high, budget = surrogate.low, surrogate.high, _CHEAP_WORK
    while True:
        sizes = high - low + 1
        work = sizes.prod(dtype=float) * integrand.work
        if integrand.random_axes > 1:  # along one axis, the slices have done this work already
            work += sizes[: integrand.random_axes].prod(dtype=float) * integrand.random_work
        if work > budget and len(sizes) > 1:
            return None
        points = low + np.indices(sizes.tolist()).reshape(len(sizes), -1).T
        values, residual = integrand(points)
        total = log_sum_exp(values)
        weights = np.exp(values - total)
        rounding = rounding_error(integrand.rows, residual, weights)
        box = weights.reshape(sizes)
        faces = np.array([[box.take(end, k).sum() for end in (0, -1)] for k in range(box.ndim)])
        if faces.max() < 10 * NEGLIGIBLE:
            return Estimate(total, 5 * faces.sum() + rounding), points, weights
        low, high = widen(low, high, faces >= 10 * NEGLIGIBLE)
        budget = 5 * _CHEAP_WORK


def sampled_sum(
    integrand: Integrand, draw: Callable[[int, int], Sample], pilot: Sample, tolerance: float
) -> Estimate:
    """Refine a pilot sample until its mean is within `tolerance`, or the work is spent."""
    rounding = rounding_error(integrand.rows, pilot.residual, pilot.weights / len(pilot.points))
    # About ten nodes of a random term's axis are visited, and each combination is kept.
    shared = _MOST_WORK - 10.0**integrand.random_axes * integrand.random_work
    most = max(shared / integrand.work, _MOST_WORK / (integrand.work + integrand.random_work))
    log_sum, error = refine(draw, pilot, tolerance, most)
    return _with_lattice_error(integrand, Estimate(log_sum, error + rounding))


def _with_lattice_error(integrand: Integrand, estimate: Estimate) -> Estimate:
    log_bf, error = estimate
    return Estimate(float(log_bf), float(error + len(integrand.steps) * 10.0 ** (1 - DIGITS)))
