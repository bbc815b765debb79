"""Predictive scores of Gaussian rows whose residuals are correlated, with the precision R.

Given θ, the responses have the precision P = R − RAΣAᵀR, and P(y − its prior mean) is g = R r for
the residuals r at the field's posterior mean. Given all other rows, those of a group G then have
the precision P_GG and the error P_GG⁻¹ g_G. A row's own likelihood is its density given the others.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from nestlap.arrays import Floats, Ints, log_sum_exp
from nestlap.errors import LimitError
from nestlap.inla import Posterior
from nestlap.joint import CorrelatedGaussian, JointDensity
from nestlap.latent.visits import rows_by_size
from nestlap.posterior.group_scores import MOST_CELLS, GroupScores
from nestlap.posterior.later_visits import covariances
from nestlap.posterior.scores import (
    Conditional,
    Scores,
    left_out_weights,
    over_particles,
    over_theta,
)

_LOG_2PI = math.log(2 * math.pi)


def is_correlated(joint: JointDensity) -> bool:
    """Whether the data are one block of such rows."""
    return isinstance(joint.family, CorrelatedGaussian)


class _LeftOut(NamedTuple):
    """In each component: (components, groups) for the first two, and (components, rows) after."""

    log_density: Floats
    #: The least share of a row's variance, given the other groups, that is its residual's.
    share: Floats
    error: Floats
    variance: Floats
    #: The expected log likelihood of all the rows, by component.
    expected: Floats


def _left_out(posterior: Posterior, labels: Ints) -> _LeftOut:
    joint, components, groups = posterior.joint, posterior.components, list(rows_by_size(labels))
    if (cells := int(np.sum(np.bincount(labels) ** 2))) > MOST_CELLS / 10:
        raise LimitError(
            f"Leaving out these groups needs {cells:,} covariances, past the limit of "
            f"{MOST_CELLS // 10:,} for correlated residuals. Use smaller groups."
        )
    assert joint.stack.lines
    lines, data = joint.stack.lines[0][:, joint.observed], joint.data_lines
    design = joint.all_rows.take(joint.observed)
    log_density, share = np.empty((2, len(components), labels.max() + 1))
    error, variance = np.empty((2, len(components), len(labels)))
    expected = np.empty(len(components))
    for k, theta in enumerate(components.theta):
        values = joint.parameters.family_values(theta[None])
        eta = joint.predictor(components.mean[k : k + 1])[:, data]
        slope, second, _ = joint.family.derivatives(joint.data, eta, *values)
        expected[k] = joint.family.log_density(joint.data, eta, *values).sum()
        if not components.sampled:
            expected[k] += (
                second[0] @ joint.variances(components.covariance[k : k + 1])[0, data] / 2
            )
        precision, pull = sparse.csr_array(lines.T * -second[0] @ lines), slope[0] @ lines
        explained = covariances(posterior, k, design.combined(precision), groups)
        for rows, lost in zip(groups, explained, strict=True):
            pairs = np.broadcast_arrays(rows[:, :, None], rows[:, None])
            own = precision[pairs[0].ravel(), pairs[1].ravel()].reshape(lost.shape)
            # Where no other row tells of an element, the difference would be all rounding.
            left = own * (1 + 1e-9) - lost
            inverse, which = np.linalg.inv(left), labels[rows[:, 0]]
            error[k, rows] = np.vecdot(inverse, pull[rows][:, None])
            variance[k, rows] = np.einsum("gii->gi", inverse)
            squares = np.vecdot(error[k, rows], pull[rows]) + rows.shape[1] * _LOG_2PI
            log_density[k, which] = (np.linalg.slogdet(left).logabsdet - squares) / 2
            share[k, which] = (np.einsum("gii->gi", np.linalg.inv(own)) / variance[k, rows]).min(1)
    return _LeftOut(log_density, share, error, variance, expected)


def _over_components(posterior: Posterior, given: Conditional) -> Scores:
    if posterior.components.sampled:
        return over_particles(posterior.weights, given.log_out)
    return over_theta(posterior.weights, given)


def correlated_row_scores(posterior: Posterior) -> tuple[Scores, Floats, Floats]:
    """As `row_scores`, and then the PIT. Each `mean` is an even share of the joint likelihood's."""
    count, weights = len(posterior.joint.observed), posterior.weights
    log_out, share, error, variance, expected = _left_out(posterior, np.arange(count))
    noise, leverage = share * variance, 1 - share
    squares = (share * error) ** 2 / noise
    at_mean, pull = -(_LOG_2PI + np.log(noise) + squares) / 2, squares * leverage
    within = at_mean + (pull / (1 + leverage) - np.log1p(leverage)) / 2
    given = Conditional(at_mean - leverage / 2, pull + leverage**2 / 2, within, log_out)
    scores = _over_components(posterior, given)
    pit = (left_out_weights(weights, log_out)[0] * special.ndtr(error / np.sqrt(variance))).sum(0)
    return scores._replace(mean=np.full(count, weights @ expected / count)), weights @ share, pit


def correlated_group_scores(posterior: Posterior, labels: Ints) -> GroupScores:
    """As `group_scores` for folds: only the left-out scores are given."""
    log_out, share, error, variance, _ = _left_out(posterior, labels)
    log_rows = -(_LOG_2PI + np.log(variance) + error**2 / variance) / 2
    log_rows += np.log(left_out_weights(posterior.weights, log_out)[0] + 1e-300)[:, labels]
    scores = _over_components(posterior, Conditional(log_out, 0 * log_out, log_out, log_out))
    return GroupScores(scores, log_sum_exp(log_rows, 0), posterior.weights @ share)
