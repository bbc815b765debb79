"""Starts for the mode of θ at which a smooth term follows what another mode takes for noise.

A series with a slow trend and a fast wave has both modes, often hundreds of log units apart, and
the climb from the data's scale usually ends at the smooth one.
"""

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.inla import plan
from nestlap.inla.evaluator import Evaluator
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation
from nestlap.laplace.approximation import log_volume


def rougher_starts(evaluator: Evaluator, mode: Floats) -> list[Floats]:
    """Where larger sds of the smooth terms would predict better, by Akaike's criterion.

    That misses the fastest waves. So if a climb is little beside the rule to come, there is always
    a start: the roughest, or for terms that are rough already, one with a longer range.
    """
    joint, cheap = evaluator.joint, evaluator.costs.cheap
    scales, shapes = _smooth_parameters(joint, mode)
    if not scales.any():
        return []
    found, always = evaluator.at(mode[None]), cheap and len(mode) >= plan.MANY_POINTS_FROM
    if not (steps := _steps(found, scales)).any():
        longer = np.where(
            shapes, np.maximum(mode, joint.parameters.start) + plan.PROBE, joint.parameters.start
        )
        return [longer] if always and shapes.any() else []
    probes = mode + np.outer(plan.ROUGHER_SHARES[cheap], steps)
    gains = _predictive(evaluator.at(probes)) - _predictive(found)
    if (gains > plan.ROUGHER_GAIN).any():
        return list(probes[-2:])
    return [probes[-1]] if always and shapes.any() else []


def _smooth_parameters(joint: JointDensity, theta: Floats) -> tuple[Bools, Bools]:
    """Of the terms whose priors join sparse elements.

    For each entry of θ, the structures that it is the log sd of. Then the other entries that move
    those structures, such as a range.
    """
    parameters, inner = joint.parameters, joint.layout.inner
    none = np.zeros((len(theta), joint.precision.count), bool), np.zeros(len(theta), bool)
    if joint.pattern.entries == inner or not len(theta):
        return none
    structure, rows, columns, _ = joint.precision.entries
    joins = np.bincount(structure, (rows != columns) & (rows < inner), joint.precision.count) > 0
    if not joins.any():
        return none
    slopes = parameters.slopes(theta[None])[0][0]
    slopes[parameters.of_rows] = 0
    moves = slopes != 0
    scaled = np.isclose(slopes, -2 * parameters.at(theta[None], False).coefficients, atol=0)
    chosen = (scaled | ~moves).all(axis=1) & (moves & joins).any(axis=1)
    return moves & chosen[:, None], ~chosen & (moves & moves[chosen].any(axis=0)).any(axis=1)


def _steps(found: Approximation, scales: Bools) -> Floats:
    """In θ, to where each term's prior adds only as much to the diagonal as its data do.

    A term that is rough already stays where it is.
    """
    joint, (coefficients,), (whole,) = (
        found.joint,
        found.setting.coefficients,
        found.factor.diagonal,
    )
    structure, rows, columns, values = joint.precision.entries
    own = np.flatnonzero((rows == columns) & (rows < joint.layout.inner))
    structure, rows = structure[own], rows[own]
    prior, steps = coefficients[structure] * values[own], np.zeros(len(scales))
    data = whole - np.bincount(rows, prior, len(whole))
    held = scales @ (coefficients * joint.traces(found.factor.covariance)[0])
    for axis in np.flatnonzero(scales.any(axis=1)):
        mine = scales[axis, structure]
        elements = np.bincount(rows[mine], minlength=len(whole)) > 0
        if elements.sum() - held[axis] < plan.ROUGH_SHARE * joint.design.count:
            steps[axis] = 0.5 * np.log(prior[mine].sum() / data[elements].sum())
    least, shortest = plan.ROUGHER_STEPS
    return np.where(steps > least, np.clip(steps, shortest, 2 * plan.RUNAWAY), 0)


def _predictive(found: Approximation) -> Floats:
    """The log likelihood at the field's mode, less its effective number of parameters."""
    joint, setting, factor = found.joint, found.setting, found.factor
    fit = found.log_density - joint.log_prior(setting, found.x) - log_volume(joint, factor)
    return fit - joint.effective_size(setting.coefficients, factor.covariance)
