"""Importance sampling of θ and the field together, for fields that are small and hard."""

import numpy as np

from nestlap.arrays import Floats, distinct_rows
from nestlap.inla import plan
from nestlap.inla.components import Components
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.heavy_tails import prior_influence
from nestlap.inla.posterior import Accuracy, Posterior
from nestlap.inla.starts import Standardised, only_mode, search
from nestlap.inla.tails import check_not_runaway, improper_error, tail_indices
from nestlap.joint import JointDensity
from nestlap.laplace import Newton, laplace_for
from nestlap.laplace.row_pairs import second_order
from nestlap.laplace.small import Modes, SmallField, regular
from nestlap.quadrature.adaptive import Sampled, adaptive_sample
from nestlap.quadrature.check import Errors, pareto_k
from nestlap.quadrature.particles import representatives, sample_peaks, sampling_errors
from nestlap.quadrature.rule import Rule


def can_sample(joint: JointDensity) -> bool:
    """Whether the model is small enough, with a fixed design, and not exact anyway."""
    distinct, rows = plan.MOST_SAMPLED_ROWS
    if joint.layout.size + joint.parameters.count > plan.MOST_SAMPLED or joint.design.count > rows:
        return False
    if joint.exact or joint.copies:
        return False
    if joint.design.count <= distinct or joint.stack.lines:
        return _rows(joint) <= distinct
    probe = joint.predictor(np.sin(np.arange(1.0, joint.layout.size + 1) ** 2)[None])[0]
    # The probe alone shows most tables to be too long, for much less.
    return (
        len(np.unique(probe)) <= distinct
        and len(distinct_rows(np.column_stack([probe, joint.y.T]))[0]) <= distinct
    )


def _rows(joint: JointDensity) -> int:
    """A row with several predictors counts once, since its density is computed once."""
    return len(np.unique(joint.units)) if joint.coupled else joint.design.count


def needs_sampling(joint: JointDensity) -> bool:
    """Whether the field is small, and may have several modes or has very skewed coefficients."""
    if not can_sample(joint):
        return False
    field, theta = SmallField(joint), joint.parameters.start[None]
    if not prior_influence(joint, theta[0]) <= plan.MOST_PRIOR_INFLUENCE[1]:
        return True
    if joint.coupled:
        sizes = second_order(Newton(joint, inexact=False).at(theta))[1][0, joint.design.count :]
        return not (sizes <= plan.MOST_SQUARED_SKEW).all()
    if _gives_rows_up(field, theta):
        each, more = plan.PLENTY_OF_ROWS
        mode = only_mode(field) if len(field.counts) >= each * joint.layout.size + more else None
        return mode is None or _departures(field, mode)[0] > plan.MOST_CONVEXITY
    mode = field.modes(theta, field.least_squares(theta, np.ones(1)), 30)
    if not np.isfinite(mode.log_mass[0]):
        return False
    convexity, squared_skew = _departures(field, mode)
    return convexity > plan.MOST_CONVEXITY or squared_skew > plan.MOST_SQUARED_SKEW


def _gives_rows_up(field: SmallField, theta: Floats) -> bool:
    """A row with a peak and convex tails can be given up as an outlier, which makes a new mode."""
    joint, reach = field.joint, max(1.0, float(np.ptp(field.rough))) * np.array([[0], [-10], [10]])
    family = joint.parameters.family_values(theta)
    first, second, _ = joint.likelihood.derivatives(field.y, field.rough + reach, *family)
    peaked = (first[0] == 0) & (second[0] < 0) & (second[1:] > 0).all(axis=0)
    return bool((peaked & (field.y[-1] == 0) if joint.heavy_tails else peaked).any())  # of the data


def _departures(field: SmallField, mode: Modes) -> tuple[float, float]:
    """The most convexity within two sds of the mode, and the coefficients' squared skewness."""
    joint, covariance = field.joint, np.linalg.inv(regular(mode.precision[0]))
    variance = np.vecdot(field.design @ covariance, field.design)
    family = joint.parameters.family_values(mode.theta)
    around = field.predictor(mode.x) + np.sqrt(variance) * np.array([[-2], [0], [2]])
    _, second, third = joint.likelihood.derivatives(field.y, around, *family)
    convexity = np.linalg.eigvals(np.nan_to_num(covariance @ field.gram(second))).real.max()
    # Where one set of like rows decides a combination of the coefficients, its eigenvalue is the
    # squared skewness. Each group's own skewness is left to the quadrature over clusters.
    least = np.abs(third[1]) * joint.likelihood.link_unit
    squares = third[1] ** 2 * variance / np.maximum(-second[1], least)
    dense = slice(len(covariance) - (joint.layout.size - joint.layout.inner), None)
    skews = covariance[dense] @ field.gram(np.nan_to_num(squares)) @ covariance[:, dense]
    skews = np.nan_to_num(np.linalg.solve(regular(covariance[dense, dense]), skews))
    return float(convexity), float(np.linalg.eigvals(skews).real.max(initial=0))


def sampled_posterior(evaluator: Evaluator) -> Posterior | None:
    """For any model that `can_sample`. None if the field has no mode, as when it is improper."""
    joint = evaluator.joint
    evaluator.progress.stage("Importance sampling")
    flat = any(term.latent.improper_directions for term in joint.terms)
    if flat and not np.isfinite(laplace_for(joint).log_density(joint.parameters.start[None])[0]):
        return None
    modes = search(field := SmallField(joint))
    if not np.isfinite(modes.log_mass.max()):
        return None
    density, found = Standardised(field, modes), list[tuple[Floats, Errors, float]]()

    def shortfall(sampled: Sampled) -> float:
        watched = _watched(joint, *np.split(sampled.rule.points, [joint.parameters.count], 1))
        errors, shape = sampling_errors(sampled, watched), pareto_k(sampled.rule.log_weights)
        found[:] = [(watched, errors, shape)]
        return max(plan.shortfall(errors) / plan.WORST_OF_MANY, shape / plan.MOST_PARETO_K)

    points, cells = plan.SAMPLING_BUDGET
    # The expense of several predictors is in their derivatives, which sampling does without.
    work = _rows(joint) if joint.coupled else len(field.counts) * joint.likelihood.expense**0.5
    size = joint.layout.size + joint.parameters.count
    budget = int(min(points, cells / work, plan.SAMPLING_SQUARES / size**2))
    try:
        sampled = adaptive_sample(density, density.proposal(modes), shortfall, budget)
    except np.linalg.LinAlgError:  # a proposal that has run off past the range of a float
        return None
    if sampled is None:
        return None
    theta, x = np.split(sampled.rule.points, [joint.parameters.count], 1)
    watched, errors, shape = found[0]
    if sampled.effective < plan.LEAST_EFFECTIVE:  # as on the spikes where rows are fitted exactly
        check_not_runaway(joint, sampled.rule.weights @ theta)
    kept, weights = representatives(sampled.rule.weights, watched, plan.PARTICLES)
    _check_proper(field, theta[kept], x[kept])
    rule = Rule(theta[kept], np.log(weights) + sampled.rule.log_mass)
    peaks = sample_peaks(rule)
    tails = tail_indices(evaluator, peaks[0])
    accuracy = Accuracy(
        method="importance",
        integration=f"{len(theta):,} Sobol points, worth {sampled.effective:,.0f} draws",
        evaluations=sampled.spent + sampled.drawn,
        # Eight replicates may understate it by chance.
        integration_error=2 * errors.log_mass,
        quantile_errors=errors.quantiles,
        fresh_points=(len(theta),),
        pareto_k=shape,
    )
    particles = Components.particles(rule.points, x[kept])
    return Posterior(joint, rule, tuple(peaks), tails, weights, particles, accuracy)


def _watched(joint: JointDensity, theta: Floats, x: Floats) -> Floats:
    """The hyperparameters and then the elements that users see, the former on the scale θ."""
    own = {h.name: values for h, values in zip(joint.parameters.all, theta.T, strict=True)}
    reported = [own.get(name, values) for name, values in joint.parameters.reported(theta).items()]
    rows = np.vstack([joint.elements(term).toarray() for term in joint.terms])
    return np.vstack([*reported, rows @ x.T]).T  # each is read by itself


def _check_proper(field: SmallField, theta: Floats, x: Floats) -> None:
    """Beyond the outermost particle on each side, the mass must fall."""
    for axis, parameter in enumerate(field.joint.parameters.all):
        for side in -1, 1:
            last, heights = (side * theta[:, axis]).argmax(0, keepdims=True), []
            point, start = theta[last], x[last] @ field.basis
            for _ in range(3):
                mode = field.modes(point, start, 30)
                heights.append(mode.log_mass[0])
                point, start = point + side * plan.PROBE * (np.arange(len(theta.T)) == axis), mode.x
            # A proper prior may be very flat, and yet it falls in the end.
            if np.diff(heights).min() > (0 if parameter.prior.proper else -0.05 * plan.PROBE):
                raise improper_error(parameter, float(parameter.natural(np.array(side * np.inf))))
