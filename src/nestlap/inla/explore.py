"""The INLA route: modes, a rule over θ, and corrected Gaussians at a few of its points."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from nestlap.errors import ModelError, listing
from nestlap.inla.correction import Corrector
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.importance import needs_sampling, sampled_posterior
from nestlap.inla.integration import Integrator
from nestlap.inla.posterior import Accuracy, Posterior
from nestlap.inla.rounds import settle
from nestlap.inla.search import find_peaks, tail_indices
from nestlap.joint import JointDensity
from nestlap.quadrature.rule import spread_of
from nestlap.quadrature.thinning import weights_for
from nestlap.runtime.progress import Progress
from nestlap.runtime.threads import one_blas_thread

STRATEGIES = ("auto", "gaussian", "laplace", "ep")


def explore(
    joint: JointDensity, strategy: str = "auto", executor: Executor | None = None
) -> Posterior:
    if strategy not in STRATEGIES:
        raise ModelError(f"`strategy` must be one of {listing(STRATEGIES)}, not {strategy!r}.")
    with one_blas_thread(), np.errstate(all="ignore"), Progress() as progress:
        evaluator = Evaluator(joint, executor, progress)
        hard = strategy == "auto" and needs_sampling(joint)
        return (sampled_posterior(evaluator) if hard else None) or _explore(evaluator, strategy)


def _explore(evaluator: Evaluator, strategy: str) -> Posterior:
    joint = evaluator.joint
    evaluator.progress.stage("Finding modes")
    peaks = find_peaks(evaluator)
    settled, tails = all(peak.converged for peak in peaks), tail_indices(evaluator, peaks[0])
    # A variance grows as exp(2θ), so that much of the upper tail matters, where it converges.
    scales = [h.bounds[1] == math.inf > -h.bounds[0] for h in joint.parameters.all]
    growth = np.clip(tails - 0.4, 0, 2) * scales
    integrator, corrector = Integrator(evaluator, growth), Corrector(evaluator, strategy, growth)
    integral, found, unsettled = settle(evaluator, integrator, corrector, peaks)
    rule, peaks = integral.rule, integral.peaks
    weights = weights_for(found.components.theta, rule, growth)
    accuracy = Accuracy(
        method=corrector.method,
        integration=integral.description,
        evaluations=evaluator.evaluations,
        integration_error=rule.error + integrator.correction.error + unsettled / 3,
        alarm=corrector.alarm,
        correction=float(corrector.constant + weights @ found.correction),
        correction_spread=spread_of(found.correction, weights),
        approximation_error=float(corrector.constant_error + weights @ found.error),
        error_spread=spread_of(found.error, weights),
        residual=float(weights @ found.residual) if settled else 1.0,
    )
    rule = rule.reweighted(np.array(corrector.constant))
    peaks = [replace(peak, log_density=peak.log_density + corrector.constant) for peak in peaks]
    return Posterior(joint, rule, tuple(peaks), tails, weights, found.components, accuracy)
