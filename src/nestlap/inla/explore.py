"""The INLA route: modes, a rule over θ, and corrected Gaussians at a few of its points."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from nestlap.errors import ModelError, listing
from nestlap.inla.correction import Corrector
from nestlap.inla.evaluator import Corrected, Evaluator
from nestlap.inla.integration import Integrator
from nestlap.inla.posterior import Accuracy, Posterior
from nestlap.inla.search import DEPTH, check_proper, find_peaks, tail_indices
from nestlap.inla.translation import translated
from nestlap.joint import JointDensity
from nestlap.progress import Progress
from nestlap.quadrature.peaks import climb, distinct
from nestlap.quadrature.rule import Rule, spread_of
from nestlap.quadrature.thinning import weights_for
from nestlap.threads import one_blas_thread

STRATEGIES = ("auto", "gaussian", "laplace", "ep")
#: A correction that moves the posterior of θ by more sds than this calls for a new rule.
_FAR = 0.8
_MOST_ROUNDS = 4


def explore(
    joint: JointDensity, strategy: str = "auto", executor: Executor | None = None
) -> Posterior:
    if strategy not in STRATEGIES:
        raise ModelError(f"`strategy` must be one of {listing(STRATEGIES)}, not {strategy!r}.")
    with one_blas_thread(), np.errstate(all="ignore"), Progress() as progress:
        return _explore(Evaluator(joint, executor, progress), strategy)


def _explore(evaluator: Evaluator, strategy: str) -> Posterior:
    joint, stage = evaluator.joint, evaluator.progress.stage
    stage("Finding modes")
    peaks = find_peaks(evaluator)
    settled, tails = all(peak.converged for peak in peaks), tail_indices(evaluator, peaks[0])
    # A variance grows as exp(2θ), so that much of the upper tail matters, where it converges.
    scales = [h.bounds[1] == math.inf > -h.bounds[0] for h in joint.parameters.all]
    growth = np.clip(tails - 0.4, 0, 2) * scales
    integrator, corrector = Integrator(evaluator, growth), Corrector(evaluator, strategy, growth)
    for attempt in range(_MOST_ROUNDS):
        stage("Integrating")
        integral = integrator.integrate(peaks)
        rule, peaks, unsettled = integral.rule, integral.peaks, 0.0
        check_proper(joint, rule, peaks[0])
        stage("Correcting")
        found = corrector.at_support(integral)
        if not found.correction.any():
            break
        rule, peaks = integrator.absorb(found, rule, peaks)
        moved = spread_of(rule.log_weights - integral.rule.log_weights, integral.rule.weights)
        serves = moved < _FAR and _covers(integral.rule, rule)
        if serves and moved > 0.15 and integral.design is None and _beyond(rule, found) > 0.01:
            # The corrected tail lies where the spline only guesses, so it is measured too.
            found = corrector.at_support(integral._replace(rule=rule, peaks=peaks))
            rule, peaks = integrator.absorb(found, rule, peaks)
            serves = _covers(integral.rule, rule)
        runaway = integral.design is None and _rises_at_edge(found)
        if serves and not runaway:
            break
        if runaway and (attempt or serves):
            best = found.components.theta[np.argmax(found.laplace + found.correction)]
            density = corrector.thorough_density(integral)
            if whole := integrator.with_every_point_corrected(
                density, replace(peaks[0], point=best)
            ):
                integral, found = whole, corrector.at_support(whole)
                rule, peaks = whole.rule, whole.peaks
                break
        if not attempt and (shortcut := translated(integral, found)):
            (rule, peaks, *_), found = shortcut
            break
        unsettled, tops = max(moved, runaway), np.array([peak.point for peak in peaks])
        if integral.design is not None and moved < 4:  # the near-Gaussian stand-in reaches so far
            peaks = [replace(peaks[0], point=rule.weights @ rule.points)]
            continue
        climbed = climb(integrator.with_gradient, tops, evaluator.costs.cheap)
        if not (converged := [peak for peak in climbed if peak.converged]):
            break
        peaks = distinct(converged, DEPTH)
    weights = weights_for(found.components.theta, rule, growth)
    accuracy = Accuracy(
        method=corrector.method,
        integration=integral.description,
        evaluations=evaluator.evaluations,
        integration_error=rule.error + integrator.correction_error + unsettled / 3,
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


def _covers(before: Rule, after: Rule) -> bool:
    """Whether a correction has left the rule's negligible points negligible."""
    return bool(after.weights[after.weights > 30 * before.weights].sum() < 5e-3)


def _rises_at_edge(found: Corrected) -> bool:
    """Whether the correction lifts an outermost point to near the top of the density.

    Then it nearly cancels the fall of the Laplace approximation, and cannot be extrapolated.
    """
    theta, total = found.components.theta, found.laplace + found.correction
    outermost = np.append(theta.argmax(axis=0), theta.argmin(axis=0))
    lifted = found.correction[outermost] > found.correction[found.laplace.argmax()] + 2
    return bool((lifted & (total[outermost] > total.max() - 2)).any())


def _beyond(rule: Rule, found: Corrected) -> float:
    """The most mass that lies past the last corrected point, along any axis."""
    theta = found.components.theta
    return float(
        (rule.weights @ ((rule.points > theta.max(0)) | (rule.points < theta.min(0)))).max()
    )
