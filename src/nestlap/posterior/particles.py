"""Scores and prior sensitivity of a posterior that is a weighted sample of (θ, x)."""

from collections.abc import Iterator

import numpy as np

from nestlap.arrays import Floats, Ints, log_sum_exp
from nestlap.inla.posterior import Posterior
from nestlap.likelihoods import Likelihood

#: Particles times rows that are held at once.
_CELLS = 1_000_000


def over_rows(posterior: Posterior) -> Iterator[tuple[Ints, Likelihood, tuple[Floats, ...]]]:
    """Runs of the observed rows, with their family and its arguments at each particle.

    Of a weighted row it is one copy, and of a row with several lines the first is named.
    """
    joint, particles = posterior.joint, posterior.components
    most = max(1, _CELLS // len(particles))

    def predictors(lines: Ints) -> Floats:
        return joint.design.take(lines).times(particles.mean) + joint.offset[lines]

    for lines, coupled in joint.runs(most):
        family = coupled.family if coupled else joint.likelihood
        values = joint.parameters.family_values(particles.theta, family)
        if coupled is None:
            yield lines, family, (family.one_copy(joint.y[..., lines]), predictors(lines), *values)
            continue
        axes = coupled.by_direction(lines)[: coupled.directions.size]
        for rows in (slice(start, start + most) for start in range(0, axes.shape[1], most)):
            eta = coupled.in_units(np.array([predictors(own) for own in axes[:, rows]]))
            yield axes[0, rows], family, (family.one_copy(coupled.y[..., rows]), eta, *values)


def log_likelihoods(posterior: Posterior) -> Iterator[tuple[Ints, Floats]]:
    """Runs of the observed rows, with their log likelihoods: (particles, rows)."""
    return ((rows, family.log_density(*given)) for rows, family, given in over_rows(posterior))


def group_log_likelihoods(posterior: Posterior, labels: Ints, repeats: Floats) -> Floats:
    """With each row counted `repeats` times: (particles, groups)."""
    out = np.zeros((labels.max() + 1, len(posterior.weights)))
    for rows, values in log_likelihoods(posterior):
        for label, own in zip(labels[rows], (values * repeats[rows]).T, strict=True):
            out[label] += own
    return out.T


def log_predictives(posterior: Posterior, weights: Floats, labels: Ints) -> Floats:
    """Of each row, under the weights (particles, groups) of its group."""
    out, log_weights = np.zeros(len(labels)), np.log(weights + 1e-300)
    for rows, values in log_likelihoods(posterior):
        out[rows] = log_sum_exp(log_weights[:, labels[rows]] + values, 0)
    return out


def sensitivity(posterior: Posterior, values: Floats, log_prior: Floats) -> Floats:
    """How raising the priors to a power moves the means and log variances of (particles, values).

    `log_prior` is of θ. To it are added the priors of terms that have no hyperparameter.
    """
    joint, weights, particles = posterior.joint, posterior.weights, posterior.components
    stated = np.zeros_like(particles.mean)
    for term in joint.terms:
        if not term.latent.hyperparameters:
            span = joint.layout.spans[term.name]
            stated[:, span] = particles.mean[:, span]
    coefficients = joint.parameters.at(particles.theta).coefficients
    log_prior = log_prior - np.vecdot(coefficients, joint.precision.forms(stated, stated)) / 2
    if joint.heavy_tails:
        log_prior += joint.heavy_tails.log_density(particles.mean)
    tilt, apart = weights * (log_prior - weights @ log_prior), values - weights @ values
    apart /= np.sqrt(weights @ apart**2) + 1e-300
    return np.hypot(tilt @ apart, tilt @ apart**2)
