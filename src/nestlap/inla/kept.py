"""The weights under which the points at which the field is kept stand for the whole rule."""

import math
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, weighted_covariance
from nestlap.inla import plan
from nestlap.inla.components import Components
from nestlap.joint import JointDensity
from nestlap.linalg.dense import inverse_root
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart, has_all_covariances, weights_for

#: How far a unit of each cumulant moves a 95% limit. The first two are Cornish and Fisher's. The
#: third is twice theirs, since a few points that miss it miss the higher ones too.
_LIMIT_SLOPES = np.array([0.98, 0.47, 0.14])


class Weighted(NamedTuple):
    weights: Floats
    #: The share by which they miss the sd that the rule's inflation gives a coefficient.
    sd_miss: float
    #: The sds by which they miss a 95% limit of a combination of coefficients that moves with θ.
    limit_miss: float


def weighted(
    joint: JointDensity, kept: Components, rule: Rule, growth: Floats, inflation: Floats | None
) -> Weighted:
    """Few points cannot have all of θ's covariances, so they get those that the coefficients need.

    A coefficient may move with several hyperparameters at once, as with an ordinal model's gaps.
    """
    weights, limit_miss = weights_for(kept.theta, rule, growth, inflation), 0.0
    if joint.pattern.border and len(kept) > 1 and not has_all_covariances(kept.theta):
        chart, directions = Chart.of(rule), kept.theta[:0]
        z = chart.axes(kept.theta)
        slopes = _slopes(joint, kept, z, weights)
        # Each axis and each direction takes a few of the weights' degrees of freedom.
        most = np.clip(len(z) // 2 - z.shape[1], 1, z.shape[1])
        for left in reversed(range(most + 1)):
            limit_miss, direction = _worst_limit(slopes, z, weights, rule)
            if not (left and limit_miss > plan.AIM * plan.PROMISED_QUANTILE):
                break
            directions = np.vstack([directions, direction])
            weights = weights_for(kept.theta, rule, growth, inflation, directions)
    if inflation is None or rule.inflation is None:
        return Weighted(weights, 0.0, limit_miss)
    share = math.sqrt(weights @ inflation / (rule.weights @ rule.inflation))
    return Weighted(weights, share - 1, limit_miss)


def _slopes(joint: JointDensity, kept: Components, z: Floats, weights: Floats) -> Floats:
    """Along z, of the means of uncorrelated combinations of the coefficients, in their sds."""
    means = joint.moved(kept.theta, kept.mean)[:, joint.pattern.inner :]
    roots = np.sqrt(weights + 0.01 / len(weights))[:, None]
    means = roots * (means - weights @ means)
    within = np.tensordot(weights, joint.pattern.split(kept.covariance)[2], 1)
    slopes = np.linalg.lstsq(roots * (z - weights @ z), means)[0]
    return np.nan_to_num(slopes @ inverse_root(within + means.T @ means)[0].T)


def _worst_limit(slopes: Floats, z: Floats, weights: Floats, rule: Rule) -> tuple[float, Floats]:
    """By how many sds a limit is missed, and along which direction in z.

    The combinations that are tried miss the most variance, or move the most.
    """
    chart = Chart.of(rule)
    gap = weighted_covariance(z, weights) - chart.covariance
    misses, axes = np.linalg.eigh(slopes.T @ np.array([gap, chart.covariance]) @ slopes)
    directions = (slopes @ axes[[0, 1], :, np.abs(misses).argmax(axis=1)].T).T
    own, wanted = (
        _cumulants(z @ directions.T, weights),
        _cumulants(chart.own_axes @ directions.T, rule.weights),
    )
    sizes = _LIMIT_SLOPES @ np.abs(own - wanted)
    return float(sizes.max()), directions[sizes.argmax()]


def _cumulants(values: Floats, weights: Floats) -> Floats:
    """Of orders 2 to 4, for each column."""
    apart = values - weights @ values
    squares = apart**2
    variance = weights @ squares
    return np.array([variance, weights @ (squares * apart), weights @ squares**2 - 3 * variance**2])
