"""Scores and prior sensitivity of a posterior that is a weighted sample of (θ, x)."""

from collections.abc import Callable, Iterator

import numpy as np

from nestlap.arrays import Floats, Ints, log_sum_exp
from nestlap.inla.posterior import Posterior

#: Particles times rows that are held at once.
_CELLS = 1_000_000


def over_rows(
    posterior: Posterior, function: Callable[..., Floats]
) -> Iterator[tuple[Ints, Floats]]:
    """Runs of the observed rows, with a method of the likelihood at each particle and one copy."""
    joint, particles = posterior.joint, posterior.components
    family, count = joint.parameters.family_values(particles.theta), joint.data_lines.stop
    for rows in np.array_split(np.arange(count), -(-count * len(particles) // _CELLS)):
        eta = joint.design.take(rows).times(particles.mean) + joint.offset[rows]
        yield rows, function(joint.likelihood.one_copy(joint.y[..., rows]), eta, *family)


def group_log_likelihoods(posterior: Posterior, labels: Ints, repeats: Floats) -> Floats:
    """With each row counted `repeats` times: (particles, groups)."""
    out = np.zeros((labels.max() + 1, len(posterior.weights)))
    for rows, values in over_rows(posterior, posterior.joint.likelihood.log_density):
        for label, own in zip(labels[rows], (values * repeats[rows]).T, strict=True):
            out[label] += own
    return out.T


def log_predictives(posterior: Posterior, weights: Floats, labels: Ints) -> Floats:
    """Of each row, under the weights (particles, groups) of its group."""
    runs = over_rows(posterior, posterior.joint.likelihood.log_density)
    log_weights = np.log(weights + 1e-300)
    return np.concatenate([log_sum_exp(log_weights[:, labels[r]] + v, 0) for r, v in runs])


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
