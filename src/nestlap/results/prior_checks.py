"""How far a posterior leans on its priors, and how far it contradicts them.

Each figure is for a row of the summary: the fixed effects, and then the hyperparameters.
"""

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.inla import Posterior
from nestlap.inla.axes import reachable_bounds
from nestlap.joint import JointDensity, Term
from nestlap.latent import Coefficients
from nestlap.linalg import Products
from nestlap.posterior.particles import sensitivity
from nestlap.priors import Hyperparameter

#: Weighted points show a fall in a prior's variance only down to this share of it.
_LEAST_FALL = 0.02


def conditional_moments(posterior: Posterior, term: Term) -> tuple[Floats, Floats]:
    """The means and variances of a term's elements at each kept point, less the prior means."""
    targets, components = posterior.joint.elements(term), posterior.components
    variances = Products(targets, posterior.joint.pattern).variances(components.covariance)
    return targets.times(components.mean), variances


def prior_sensitivity(posterior: Posterior) -> Floats:
    joint = posterior.joint
    weights, components, out = posterior.weights, posterior.components, list[Floats]()
    log_prior = _log_prior(joint, components.theta)
    log_prior -= weights @ log_prior
    coefficients = joint.parameters.at(components.theta).coefficients
    border = slice(joint.pattern.inner, None)
    # Only a prior with no hyperparameter of its own is the user's to strengthen.
    stated = np.zeros(joint.layout.size)
    for term in joint.terms:
        stated[joint.layout.spans[term.name]] = not term.latent.hyperparameters
    for term in _fixed(joint):
        targets = joint.elements(term)
        mean = targets.times(components.mean)
        if components.sampled:
            out.extend(sensitivity(posterior, mean, log_prior))
            continue
        square = joint.pattern.split(components.covariance)[2]
        spread = np.zeros((len(weights), targets.count, joint.layout.size))
        spread[..., border] = targets.dense.T @ square
        pulled = joint.precision.times(coefficients[:, None], spread * stated)
        if tails := joint.heavy_tails:
            secants = tails.secants(components.mean)[:, None]
            pulled += tails.design.transposed(secants * tails.design.times(spread))
        apart = mean - weights @ mean
        second = np.vecdot(spread[..., border], targets.dense.T) + apart**2
        variance = np.maximum(weights @ second, 1e-200)
        shift = weights @ (apart * log_prior[:, None] - np.vecdot(pulled, components.mean[:, None]))
        growth = weights @ (second * log_prior[:, None] - np.vecdot(pulled, spread))
        out.extend(np.hypot(shift / np.sqrt(variance), growth / variance))
    weights, log_prior = posterior.rule.weights, _log_prior(joint, posterior.rule.points)
    log_prior -= weights @ log_prior
    for values in posterior.reported.values():
        values = np.log(np.clip(values, 1e-300, 1e300)) if values.min() >= 0 else values
        apart = values - weights @ values
        apart /= np.sqrt(weights @ apart**2) + 1e-300
        out.append(np.hypot(weights @ (apart * log_prior), weights @ (apart**2 * log_prior)))
    return np.array(out)


def conflicts(posterior: Posterior) -> Floats:
    """The shift from the prior mean to the posterior mean, over its own sd under the prior.

    The variance of that shift is what the prior's variance has fallen by (Box, 1980). Zero stands
    where a prior is flat, or is not the row's own.
    """
    joint, rule = posterior.joint, posterior.rule
    own = {parameter.name: parameter for parameter in joint.parameters.all}
    figures = [
        _of_hyperparameter(own[name], values, rule.weights) if name in own else 0.0
        for name, values in posterior.reported.items()
    ]
    return np.concatenate([*(_of_coefficients(posterior, term) for term in _fixed(joint)), figures])


def _of_coefficients(posterior: Posterior, term: Term) -> Floats:
    rows, weights = posterior.joint.elements(term), posterior.weights
    if not isinstance(term.latent, Coefficients) or term.latent.hyperparameters:
        return np.zeros(rows.count)
    report = np.eye(term.latent.size) if term.report is None else np.asarray(term.report)
    sds = term.latent.marginal_sds(report)
    if posterior.components.sampled:
        return _of_scores(rows.times(posterior.components.mean) / sds, weights)
    means, variances = conditional_moments(posterior, term)
    return weights @ (means / sds / np.sqrt(np.maximum(1 - variances / sds**2, 1e-8)))


def _of_hyperparameter(parameter: Hyperparameter, values: Floats, weights: Floats) -> float:
    """On the scale of the prior's normal scores. A bound that the prior allows is no surprise."""
    if not parameter.prior.proper:
        return 0.0
    with np.errstate(all="ignore"):
        shares = parameter.prior.cdf(values) - parameter.prior.cdf(np.array(parameter.bounds[0]))
    scores = special.ndtri(np.clip(np.nan_to_num(shares / parameter.mass), 1e-15, 1 - 1e-15))
    figure = float(_of_scores(scores, weights))
    return 0.0 if reachable_bounds(parameter)[figure > 0] else figure


def _of_scores(scores: Floats, weights: Floats) -> Floats:
    mean = weights @ scores
    return mean / np.sqrt(np.maximum(1 - weights @ (scores - mean) ** 2, _LEAST_FALL))


def _fixed(joint: JointDensity) -> list[Term]:
    return [term for term in joint.terms if term.fixed]


def _log_prior(joint: JointDensity, theta: Floats) -> Floats:
    total = np.zeros(len(theta))
    for values, parameter in zip(theta.T, joint.parameters.all, strict=True):
        total += parameter.prior.log_density(parameter.natural(values))
    return np.nan_to_num(total, posinf=0, neginf=0)
