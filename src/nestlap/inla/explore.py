"""The INLA route: the modes of θ, a method for the field, and a rule that checks itself."""

import math
from concurrent.futures import Executor

import numpy as np

from nestlap.errors import ModelError, listing
from nestlap.inla.axes import Axes, axis_design
from nestlap.inla.condensed import condensed
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.field_check import check_field
from nestlap.inla.importance import can_sample, needs_sampling, sampled_posterior
from nestlap.inla.integration import Integrator
from nestlap.inla.method import better_method, choose_method
from nestlap.inla.plan import Plan
from nestlap.inla.posterior import Accuracy, Posterior
from nestlap.inla.ridges import has_plateau
from nestlap.inla.search import find_peaks
from nestlap.inla.tails import tail_indices
from nestlap.joint import JointDensity
from nestlap.quadrature.rule import spread_of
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
        if hard and (sampled := sampled_posterior(evaluator)):
            return sampled
        if (small := condensed(joint, evaluator.costs)) is joint:
            posterior = _approximated(evaluator, strategy)
        else:
            at_sites = Evaluator(small, executor, progress, evaluator.costs)
            posterior = _approximated(at_sites, strategy).on(joint)
        doubtful = posterior.accuracy.shortfall(joint.design.count) > 1
        if doubtful and strategy == "auto" and not hard and can_sample(joint):
            return sampled_posterior(evaluator) or posterior
        return posterior


def _approximated(evaluator: Evaluator, strategy: str) -> Posterior:
    evaluator.progress.stage("Finding modes")
    peaks = find_peaks(evaluator)
    tails = tail_indices(evaluator, peaks[0])
    axes = Axes.of(evaluator.joint, peaks, tails)
    plan = Plan(evaluator.costs, peaks, axes.are_reported, lambda: has_plateau(evaluator, peaks[0]))
    design = axis_design(peaks[0], axes.coordinates)
    method, pilot = choose_method(evaluator, strategy, peaks[0], design, plan.by_design())
    integral = Integrator(evaluator, method, axes, plan, peaks).integrate(design, pilot)
    while better := better_method(evaluator, method, integral, design):
        method, design = better, axis_design(integral.peaks[0], axes.coordinates)
        integral = Integrator(evaluator, method, axes, plan, peaks).integrate(design, None)
    found, weights = integral.found, integral.weights
    field = check_field(evaluator, method, found, weights)
    if method.name == "expansion" and field.fails(evaluator.joint.design.count):
        return _approximated(evaluator, "ep")
    accuracy = Accuracy(
        method=method.name,
        integration=integral.description,
        evaluations=evaluator.evaluations,
        integration_error=integral.errors.log_mass,
        approximation_error=float(weights @ found.error) + math.hypot(*field.evidence),
        quantile_errors=integral.errors.quantiles,
        sd_miss=max(integral.sd_miss, integral.limit_miss / 2, key=abs),
        fresh_points=integral.fresh_points,
        failed_mass=integral.failed_mass,
        pareto_k=integral.pareto_k,
        field=field,
        non_gaussianity=method.non_gaussianity,
        correction=float(weights @ found.correction),
        correction_spread=spread_of(found.correction, weights),
    )
    rule, peaks = integral.rule, integral.peaks
    return Posterior(
        evaluator.joint, rule, tuple(peaks), tails, weights, found.components, accuracy
    )
