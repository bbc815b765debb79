"""The search for every mode of the hyperparameter posterior that matters."""

import math
from collections.abc import Iterator

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError, ModelError, listing
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.plan import (
    AIM,
    APART,
    ARM_STEPS,
    DEPTH,
    MINOR_MODE,
    NARROW,
    PLATEAU,
    PROBE,
    PROMISED_EVIDENCE,
    RUNAWAY,
    THIN_RIDGE,
)
from nestlap.inla.rougher import rougher_starts
from nestlap.joint import JointDensity
from nestlap.priors import Hyperparameter
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import FARTHEST, Peak, climb, distinct, with_curvature
from nestlap.quadrature.rule import Rule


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
    # A dear climb takes its one Hessian at the start, which must then be roughly right.
    first = start if cheap else evaluator.rebalanced(start)
    peaks = climb(evaluator.searching, first[None], cheap)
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
            found = climb(evaluator.searching, np.array(starts), cheap, 0, visited, guesses)
            starts = [peak.point for peak in found]
        if starts:
            found = climb(evaluator.searching, np.unique(starts, axis=0), cheap, known=visited)
            found = [f for f in found if all(p.distance(f.point) > 1 for p in visited)]
            peaks = distinct(peaks + found, DEPTH)
    best = max(peaks, key=lambda peak: peak.log_density)
    _check_noise(evaluator, best)
    peaks = [
        peak if peak.converged else _broadened(evaluator, peak)
        for peak in peaks
        if peak.converged or peak is best
    ]
    evaluator.settle(np.array([peak.point for peak in peaks]))
    return peaks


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


def _check_noise(evaluator: Evaluator, peak: Peak) -> None:
    """When a model fits exactly, only rounding stops the noise from falling to zero."""
    joint = evaluator.joint
    if (np.abs(peak.point - joint.parameters.start)[joint.parameters.family] >= RUNAWAY).any():
        heights = evaluator.log_density(peak.point + 1e-6 * np.arange(8)[:, None])
        if not np.ptp(heights) < AIM * PROMISED_EVIDENCE:
            check_not_runaway(joint, peak.point)
    if joint.equal_noise and len(joint.parameters.family) == 1:
        sigma = joint.parameters.family_values(peak.point[None])[0].item()
        if sigma < 1e-14 * np.abs(joint.likelihood.start(joint.y)).max():
            raise improper_error(joint.likelihood.hyperparameters[0], 0)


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


def ledges(evaluator: Evaluator, peak: Peak, coordinates: Coordinates) -> tuple[Floats, float]:
    """The highest point with one parameter near a bound, for each bound that may be in reach.

    Where one term can stand in for another, a ridge leads there. It can hold a percent of the mass,
    and yet be too low for points that spread out from the mode to follow it. Also gives the height,
    below the peak's, of the highest one that is too thin for an interpolant.
    """
    joint, d, found, thin = evaluator.joint, len(peak.point), [], -math.inf
    for held, near in enumerate([*(coordinates.low - 1), *(coordinates.high + 1)]):
        axis = held % d
        replaceable = axis in _replaceable(joint, peak)
        if np.isfinite(near) and (replaceable or 1 / (8 * peak.sd[axis] ** 2) < 2 * DEPTH):
            # Far from the mode, a field that is not Gaussian has many modes and is slow to solve.
            far = peak.point[axis] - near > math.sqrt(2 * (DEPTH + THIN_RIDGE)) * peak.sd[axis]
            wary = replaceable and far and not joint.exact
            if wary and len(list(_stations(evaluator, peak, axis, 2 * DEPTH))) < len(ARM_STEPS):
                continue
            start = np.where(np.arange(d) == axis, near, peak.point)
            point, height = _highest_at(evaluator, start, axis, near, None if replaceable else peak)
            if height > peak.log_density - DEPTH:
                found.append(point)
            matters = height > peak.log_density - MINOR_MODE
            if (
                matters
                and (point != start).any()
                and height - evaluator.log_density(start[None])[0] > THIN_RIDGE
            ):
                thin = max(thin, height - peak.log_density)
    return np.reshape(found, (-1, d)), thin


def _replaceable(joint: JointDensity, peak: Peak) -> list[int]:
    """A term with an element for each row can replace the noise, however well that seems known."""
    saturated = peak.sd.max() > NARROW and 2 * joint.layout.inner > joint.design.count
    return joint.parameters.family if saturated else []


def _stations(
    evaluator: Evaluator, peak: Peak, axis: int, depth: float
) -> Iterator[tuple[Floats, float, float]]:
    """The ridge as one parameter falls, down to a depth: each point, its height and its step."""
    point = peak.point
    for step in ARM_STEPS:
        point, height = _highest_at(evaluator, point, axis, point[axis] - step)
        if not height > peak.log_density - depth:
            return
        yield point, height, step


def arms(evaluator: Evaluator, peak: Peak) -> list[Peak]:
    """Stations on the ridge along which Gaussian noise vanishes. It is too thin to stumble on."""
    found = []
    for axis in _replaceable(evaluator.joint, peak) if evaluator.joint.exact else ():
        for point, height, step in _stations(evaluator, peak, axis, PLATEAU):
            curvature = with_curvature(evaluator.with_gradient, point[None], 1e-3)[2][0]
            along = np.where(np.arange(len(point)) == axis, step, 2) ** -2.0
            found.append(Peak(point, height, curvature + np.diag(along)))
    return found


def has_plateau(evaluator: Evaluator, peak: Peak) -> bool:
    """Whether the likelihood levels off far above the mode, and leaves a prior's power tail."""
    return any(
        _highest_at(evaluator, peak.point, axis, peak.point[axis] + PROBE)[1]
        > peak.log_density - PLATEAU
        for axis, parameter in enumerate(evaluator.joint.parameters.all)
        if parameter.bounds[1] == math.inf > parameter.prior.tail_index and peak.sd[axis] > NARROW
    )


def _highest_at(
    evaluator: Evaluator, start: Floats, axis: int, value: float, like: Peak | None = None
) -> tuple[Floats, float]:
    """The point and its log density, with one parameter held at a value.

    The others may be taken to bend at first as they do at a peak that is `like` it.
    """

    def objective(rest: Floats) -> tuple[Floats, Floats]:
        values, gradients = evaluator.with_gradient(np.insert(rest, axis, value, axis=1))
        return values, np.delete(gradients, axis, axis=1)

    if len(start) == 1:
        return np.array([value]), float(evaluator.log_density(np.array([[value]]))[0])
    guess = np.delete(np.delete(like.curvature, axis, 0), axis, 1)[None] if like else None
    for top in climb(objective, np.delete(start, axis)[None], cheap=False, guesses=guess):
        return np.insert(top.point, axis, value), top.log_density
    return start, math.nan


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


def check_not_runaway(joint: JointDensity, point: Floats) -> None:
    """Where a fit has failed, far from the data's scale, the posterior is as good as improper."""
    if (apart := np.abs(point - joint.parameters.start)).max(initial=0) >= RUNAWAY:
        parameter = joint.parameters.all[apart.argmax()]
        raise improper_error(parameter, float(parameter.natural(point[apart.argmax()])))


def _unsettled_error(joint: JointDensity, peak: Peak) -> Exception:
    index = int(np.abs(peak.point - joint.parameters.start).argmax())
    parameter = joint.parameters.all[index]
    return ConvergenceError(
        f"The search for the posterior mode did not converge; it stopped with "
        f"{parameter.name!r} at {float(parameter.natural(peak.point[index])):.3g}. Give that "
        "parameter a more informative prior, or simplify the model."
    )


def improper_error(parameter: Hyperparameter, value: float) -> ModelError:
    return ModelError(
        f"The posterior is improper, or nearly so: it does not fall away as {parameter.name!r} "
        f"goes to {value:.3g} under the prior {parameter.prior!r}. Either the model fits the "
        "response exactly, or the data say nothing about this parameter. Give it a proper, more "
        "informative prior, or drop the term."
    )


def check_proper(joint: JointDensity, rule: Rule, peak: Peak) -> None:
    """Under an improper prior, a rule whose far edge still has weight has not converged."""
    for values, centre, parameter in zip(
        rule.points.T, peak.point, joint.parameters.all, strict=True
    ):
        if not parameter.prior.proper:
            apart = np.abs(values - centre)
            edge = apart > min(0.9 * apart.max(), FARTHEST)
            if apart.max() > 8 and rule.weights[edge].sum() > 5e-3:
                raise improper_error(parameter, float(parameter.natural(values[apart.argmax()])))


def tail_indices(evaluator: Evaluator, peak: Peak) -> Floats:
    """For each hyperparameter, the order from which its posterior moments are infinite.

    Under a prior with a power tail, the slope of the log posterior far out gives it.
    """
    parameters = evaluator.joint.parameters.all
    indices = np.full(len(parameters), math.inf)
    heavy = [
        index
        for index, parameter in enumerate(parameters)
        if parameter.prior.tail_index < 3
        and parameter.bounds[1] == math.inf
        and peak.sd[index] > 0.15
    ]
    if heavy:
        steps = np.eye(len(parameters))[heavy] * np.arange(4.0, 10)[:, None, None]
        heights = evaluator.log_density(peak.point + np.concatenate(steps)).reshape(6, -1)
        # Far out, rounding may spoil a factor; then the slope is read a step short of that.
        usable = np.cumprod(np.isfinite(heights), axis=0).sum(axis=0)
        last = np.clip(np.where(usable < 6, usable - 2, 5), 1, 5)
        near, far = (heights[row, np.arange(len(heavy))] for row in (last - 1, last))
        # True indices are the prior's plus a multiple of one half; the slope is a little less.
        prior = np.array([parameters[index].prior.tail_index for index in heavy])
        found = prior + np.round(2 * (near - far - prior)) / 2
        indices[heavy] = np.where(found < 8, np.maximum(found, prior), math.inf)
    for index in np.flatnonzero(indices < 0.05):
        raise improper_error(parameters[index], math.inf)
    return indices
