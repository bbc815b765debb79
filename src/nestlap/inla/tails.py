"""How the posterior of θ falls away far out, and the refusal of one that does not."""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.plan import (
    AIM,
    PROMISED_EVIDENCE,
    RUNAWAY,
)
from nestlap.joint import JointDensity
from nestlap.priors import Hyperparameter
from nestlap.quadrature.peaks import FARTHEST, Peak
from nestlap.quadrature.rule import Rule


def check_noise(evaluator: Evaluator, peak: Peak) -> None:
    """When a model fits exactly, only rounding stops the noise from falling to zero."""
    joint = evaluator.joint
    if (np.abs(peak.point - joint.parameters.start)[joint.parameters.family] >= RUNAWAY).any():
        heights = evaluator.log_density(peak.point + 1e-6 * np.arange(8)[:, None])
        if not np.ptp(heights) < AIM * PROMISED_EVIDENCE:
            check_not_runaway(joint, peak.point)
    if joint.equal_noise and len(joint.parameters.family) == 1:
        sigma = joint.parameters.family_values(peak.point[None])[0].item()
        if sigma < 1e-14 * np.abs(joint.likelihood.start(joint.y)).max():
            raise improper_error(joint.likelihood.hyperparameters[0], 0)


def check_not_runaway(joint: JointDensity, point: Floats) -> None:
    """Where a fit has failed, far from the data's scale, the posterior is as good as improper."""
    if (apart := np.abs(point - joint.parameters.start)).max(initial=0) >= RUNAWAY:
        parameter = joint.parameters.all[apart.argmax()]
        raise improper_error(parameter, float(parameter.natural(point[apart.argmax()])))


def improper_error(parameter: Hyperparameter, value: float) -> ModelError:
    return ModelError(
        f"The posterior is improper, or nearly so: it does not fall away as {parameter.name!r} "
        f"goes to {value:.3g} under the prior {parameter.prior!r}. Either the model fits the "
        "response exactly, or the data say nothing about this parameter. Give it a proper, more "
        "informative prior, or drop the term."
    )


def check_proper(joint: JointDensity, rule: Rule, peak: Peak) -> None:
    """Under an improper prior, a rule whose far edge still has weight has not converged."""
    for values, centre, parameter in zip(
        rule.points.T, peak.point, joint.parameters.all, strict=True
    ):
        if not parameter.prior.proper:
            apart = np.abs(values - centre)
            edge = apart > min(0.9 * apart.max(), FARTHEST)
            if apart.max() > 8 and rule.weights[edge].sum() > 5e-3:
                raise improper_error(parameter, float(parameter.natural(values[apart.argmax()])))


def tail_indices(evaluator: Evaluator, peak: Peak) -> Floats:
    """For each hyperparameter, the order from which its posterior moments are infinite.

    Under a prior with a power tail, the slope of the log posterior far out gives it.
    """
    parameters = evaluator.joint.parameters.all
    indices = np.full(len(parameters), math.inf)
    heavy = [
        index
        for index, parameter in enumerate(parameters)
        if parameter.prior.tail_index < 3
        and parameter.bounds[1] == math.inf
        and peak.sd[index] > 0.15
    ]
    if heavy:
        steps = np.eye(len(parameters))[heavy] * np.arange(4.0, 10)[:, None, None]
        heights = evaluator.log_density(peak.point + np.concatenate(steps)).reshape(6, -1)
        # Far out, rounding may spoil a factor; then the slope is read a step short of that.
        usable = np.cumprod(np.isfinite(heights), axis=0).sum(axis=0)
        last = np.clip(np.where(usable < 6, usable - 2, 5), 1, 5)
        near, far = (heights[row, np.arange(len(heavy))] for row in (last - 1, last))
        # True indices are the prior's plus a multiple of one half; the slope is a little less.
        prior = np.array([parameters[index].prior.tail_index for index in heavy])
        found = prior + np.round(2 * (near - far - prior)) / 2
        indices[heavy] = np.where(found < 8, np.maximum(found, prior), math.inf)
    for index in np.flatnonzero(indices < 0.05):
        raise improper_error(parameters[index], math.inf)
    return indices
