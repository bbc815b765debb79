"""A fit whose rows have several predictors, as particles where its marginals are very skewed.

Three moments then no longer fix the tails, and such rows have no tables of marginals.
"""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.inla import Posterior, explore, plan
from nestlap.inla.components import Components
from nestlap.joint import JointDensity
from nestlap.posterior.draws import Sampler
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.promotion import Promotion
from nestlap.quadrature.marginal import QUANTILES
from nestlap.quadrature.particles import sample_peaks
from nestlap.quadrature.rule import Rule
from nestlap.runtime.threads import one_blas_thread

#: Up to this skewness of an element, three moments do fix its tails.
_MILD = 0.3
#: Hamiltonian trajectories for each particle. A funnel between a mean and its scale needs many.
_TRAJECTORIES = 9
#: Lines times their expense, which keeps that to about ten seconds, and elements of a particle.
_MOST_WORK, _MOST_ELEMENTS = 4000, 2000


def posterior_of(
    joint: JointDensity, strategy: str = "auto", executor: Executor | None = None
) -> Posterior:
    """What `explore` gives, with what several predictors may need besides."""
    if strategy != "auto" or not joint.coupled or joint.layout.size > _MOST_ELEMENTS:
        return explore(joint, strategy, executor)
    with one_blas_thread(), np.errstate(all="ignore"):
        if promotion := Promotion.of(joint):
            found = explore(promotion.model, strategy, executor)
            theta, x = promotion.restored(*_draws(Sampler(LatentMarginals(found))))
            note = f"with {len(promotion.elements)} coefficients among the hyperparameters"
            return _as_particles(joint, found, theta, x, note)
        marginals = LatentMarginals(found := explore(joint, strategy, executor))
        affordable = joint.design.count * joint.likelihood.expense <= _MOST_WORK
        # Steps in the field cannot mend a posterior of θ that failed its checks.
        sound = found.components.propagated and found.accuracy.shortfall(joint.design.count) <= 1
        if sound and affordable and not joint.copies and _skewed(marginals):
            theta, x = _draws(Sampler(marginals, _TRAJECTORIES))
            return _as_particles(joint, found, theta, x, "and Hamiltonian steps in the field")
    return found


def _skewed(marginals: LatentMarginals) -> bool:
    posterior = marginals.posterior
    designs = map(posterior.joint.elements, posterior.joint.terms)
    mixtures = (each for own in designs for _, each in marginals.mixtures(own, pooled=False))
    return any(np.abs(posterior.weights @ each.skew).max() > _MILD for each in mixtures)


def _draws(sampler: Sampler) -> tuple[Floats, Floats]:
    """θ, and the field with its prior mean."""
    blocks = sampler.blocks(plan.PARTICLES, np.random.default_rng(0))
    _, theta, x = map(np.concatenate, zip(*blocks, strict=True))
    return theta, x


def _as_particles(
    joint: JointDensity, found: Posterior, theta: Floats, x: Floats, note: str
) -> Posterior:
    """The evidence and the checks stay those of the fit that was drawn from."""
    rule = Rule(theta, np.full(len(theta), found.rule.log_mass - np.log(len(theta))))
    particles = Components.particles(theta, x - joint.with_mean(theta, np.zeros_like(x)))
    # Each hyperparameter and element has the rule's worst error, and that of drawing.
    shares, errors = np.array(QUANTILES), found.accuracy.quantile_errors
    drawing = np.sqrt(2 * np.pi * shares * (1 - shares) / len(theta))
    drawing *= np.exp(special.ndtri(shares) ** 2 / 2)
    worst = np.hypot(drawing, 0 if errors is None else errors.max(axis=0, initial=0))
    count = len(joint.parameters.reported(theta[:1]))
    count += sum(joint.elements(term).count for term in joint.terms)
    accuracy = replace(
        found.accuracy,
        integration=f"{found.accuracy.integration}, {note}",
        quantile_errors=np.tile(worst, (count, 1)),
    )
    peaks = found.peaks if found.joint is joint else tuple(sample_peaks(rule))
    tails = found.tail_indices[: theta.shape[1]]
    return Posterior(joint, rule, peaks, tails, rule.weights, particles, accuracy)
