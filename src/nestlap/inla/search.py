"""The search for every mode of the hyperparameter posterior that matters."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError, ModelError, listing
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.plan import (
    APART,
    DEPTH,
    MINOR_MODE,
)
from nestlap.inla.rougher import rougher_starts
from nestlap.inla.tails import check_noise, check_not_runaway
from nestlap.joint import JointDensity
from nestlap.priors import Hyperparameter
from nestlap.quadrature.curvature import positive_definite
from nestlap.quadrature.peaks import ROUGH_NUDGE, Peak, climb, distinct


def find_peaks(evaluator: Evaluator) -> list[Peak]:
    """Climb from the data's scale, and again wherever a prior could hold a mode of its own."""
    joint, cheap = evaluator.joint, evaluator.costs.cheap
    start = joint.parameters.start
    if not len(start):
        value = evaluator.log_density(start[None])[0]
        if not np.isfinite(value):
            raise _no_mode_error(joint)
        return [Peak(start, value, np.zeros((0, 0)))]
    favoured = np.array([_prior_mode(parameter) for parameter in joint.parameters.all])
    peaks = climb(evaluator.searching, start[None], cheap) if cheap else _informed(evaluator, start)
    if not peaks:
        peaks = climb(evaluator.searching, np.array([start + 1, start - 1, favoured]), cheap)
    if not peaks:
        raise _no_mode_error(joint)
    if starts := rougher_starts(evaluator, peaks[0].point):
        found = climb(evaluator.searching, np.array(starts), False, known=peaks)  # most lead back
        if starts := [f.point for f in found if peaks[0].distance(f.point) > APART**2]:
            found = climb(evaluator.searching, np.array(starts), cheap, known=peaks)
        peaks = distinct(peaks + [f for f in found if _adds_to(peaks[0], f)], DEPTH)
    visited: list[Peak] = []
    while (fresh := [peak for peak in peaks if peak not in visited]) and len(visited) < 32:
        visited += fresh
        starts = [s for peak in fresh for s in _other_starts(joint, peak, favoured, cheap)]
        if starts and not cheap:  # most lead back, which a guess at the Hessian is enough to show
            guesses = np.array([_curvature_at(start, fresh) for start in starts])
            guessed = *evaluator.searching(np.array(starts), follow=False), guesses
            found = climb(evaluator.searching, np.array(starts), cheap, 0, visited, guessed)
            starts = [peak.point for peak in found]
        if starts:
            found = climb(evaluator.searching, np.unique(starts, axis=0), cheap, known=visited)
            found = [f for f in found if all(p.distance(f.point) > 1 for p in visited)]
            peaks = distinct(peaks + found, DEPTH)
    best = max(peaks, key=lambda peak: peak.log_density)
    check_noise(evaluator, best)
    peaks = [
        peak if peak.converged else _broadened(evaluator, peak)
        for peak in peaks
        if peak.converged or peak is best
    ]
    evaluator.settle(np.array([peak.point for peak in peaks]))
    return peaks


def _informed(evaluator: Evaluator, start: Floats) -> list[Peak]:
    """A climb on the average information, in which only a family's parameters take more points.

    Their part of the curvature is only updated later, so it is taken at a better start.
    """
    point = evaluator.rebalanced(start)[None]
    (value, gradient), (curvature,) = evaluator.searching(point), evaluator.rough_curvature()
    if len(rest := np.flatnonzero(np.isnan(curvature.diagonal()))):
        nudged = point + ROUGH_NUDGE * np.eye(len(curvature))[rest]
        changes = (gradient - evaluator.searching(nudged, follow=False)[1]) / ROUGH_NUDGE
        curvature[:, rest], curvature[rest] = changes.T, changes
    if not np.isfinite(value.sum() + gradient.sum() + curvature.sum()):
        return []
    guessed = value, gradient, positive_definite(curvature[None])
    return climb(
        evaluator.searching, point, False, guessed=guessed, model=evaluator.rough_curvature
    )


def _curvature_at(start: Floats, peaks: list[Peak]) -> Floats:
    """That of the peak from which it was moved along one axis, and a prior's along that axis."""
    peak = min(peaks, key=lambda peak: np.count_nonzero(peak.point - start))
    same = peak.point == start
    return peak.curvature * np.outer(same, same) + np.diag(~same)


def _adds_to(peak: Peak, other: Peak) -> bool:
    """Whether the other is a mode that matters, and that a rule around this one may not reach."""
    apart = peak.distance(other.point) > APART**2
    return bool(other.converged and apart and other.log_mass > peak.log_mass - MINOR_MODE)


def _broadened(evaluator: Evaluator, peak: Peak) -> Peak:
    """A peak at which the climb did not settle, with its curvature measured over a long step.

    Where the field has several modes, the Laplace approximation has kinks and spikes in θ. A full
    rule needs only a rough centre and scale, so cheap models go on; the fit reports the doubt.
    """
    joint = evaluator.joint
    check_not_runaway(joint, peak.point)
    if evaluator.costs.cheap and not evaluator.costs.exact:
        steps = 0.5 * np.eye(len(peak.point))
        around = evaluator.log_density(np.concatenate([peak.point + steps, peak.point - steps]))
        bend = 8 * (peak.log_density - around.reshape(2, -1).mean(axis=0))
        return Peak(peak.point, peak.log_density, np.diag(np.fmax(bend, 1)), converged=False)
    raise _unsettled_error(joint, peak)


def _prior_mode(parameter: Hyperparameter) -> float:
    """On the scale θ, to the nearest quarter."""
    if not parameter.prior.proper:
        return parameter.start_theta
    grid = parameter.start_theta + np.arange(-30, 30.1, 0.25)
    return float(grid[np.fmax(parameter.log_prior(grid), -np.inf).argmax()])


def _other_starts(joint: JointDensity, peak: Peak, favoured: Floats, cheap: bool) -> list[Floats]:
    """The peak with one parameter moved to its prior's mode, or back to the data's scale.

    A second mode needs a prior that prefers it. And sending a variance to zero costs the
    likelihood at least 1/(8 s²), for a posterior sd s of the log sd: in a large model that is
    usually more than the prior can give back.
    """
    starts, guess = [], joint.parameters.start
    for index, parameter in enumerate(joint.parameters.all):
        here, there = parameter.log_prior(np.array([peak.point[index], favoured[index]]))
        cost = 0.0 if cheap and peak.sd[index] > 0.05 else 1 / (8 * peak.sd[index] ** 2)
        apart = abs(peak.point[index] - favoured[index])
        targets = []
        if there - here > 1.5 and apart > 1.5 and cost < DEPTH + there - here:
            targets.append(favoured[index])
        if apart < 1.5 and abs(peak.point[index] - guess[index]) > 2:
            targets.append(guess[index])
        starts += [np.where(np.arange(len(guess)) == index, t, peak.point) for t in targets]
    return starts


def _no_mode_error(joint: JointDensity) -> Exception:
    flat = [term.name for term in joint.terms if term.latent.improper_directions]
    if flat:
        return ModelError(
            f"The posterior is improper: the data do not pin down the flat prior in "
            f"{listing(flat)}. The usual causes are collinear columns, and a response that some "
            "coefficient predicts perfectly (all zeros or all ones in a group). Give the "
            "intercept and coefficients proper priors such as nl.Normal(0, 10), or leave out "
            "`priors` for the default."
        )
    return ConvergenceError(
        "The search for the mode of the latent field did not converge. Check the response and "
        "any offset for extreme values, and that the priors are on the scale of the data."
    )


def _unsettled_error(joint: JointDensity, peak: Peak) -> Exception:
    index = int(np.abs(peak.point - joint.parameters.start).argmax())
    parameter = joint.parameters.all[index]
    return ConvergenceError(
        f"The search for the posterior mode did not converge; it stopped with "
        f"{parameter.name!r} at {float(parameter.natural(peak.point[index])):.3g}. Give that "
        "parameter a more informative prior, or simplify the model."
    )
