"""Ridges and plateaus that lead away from a mode, and that a rule around it might miss."""

import math
from collections.abc import Iterator

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.plan import (
    ARM_STEPS,
    DEPTH,
    MINOR_MODE,
    NARROW,
    PLATEAU,
    PROBE,
    THIN_RIDGE,
)
from nestlap.joint import JointDensity
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import Peak, climb, with_curvature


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
            like, floor = None if replaceable else peak, peak.log_density - DEPTH
            point, height = _highest_at(evaluator, start, axis, near, floor, like)
            if height > floor:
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
    point, floor = peak.point, peak.log_density - depth
    for step in ARM_STEPS:
        point, height = _highest_at(evaluator, point, axis, point[axis] - step, floor)
        if not height > floor:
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
    floor = peak.log_density - PLATEAU
    return any(
        _highest_at(evaluator, peak.point, axis, peak.point[axis] + PROBE, floor)[1] > floor
        for axis, parameter in enumerate(evaluator.joint.parameters.all)
        if parameter.bounds[1] == math.inf > parameter.prior.tail_index and peak.sd[axis] > NARROW
    )


def _highest_at(
    evaluator: Evaluator,
    start: Floats,
    axis: int,
    value: float,
    floor: float,
    like: Peak | None = None,
) -> tuple[Floats, float]:
    """The point and its log density, with one parameter held at a value, or one below `floor`.

    The others may be taken to bend at first as they do at a peak that is `like` it.
    """

    def objective(rest: Floats) -> tuple[Floats, Floats]:
        values, gradients = evaluator.with_gradient(np.insert(rest, axis, value, axis=1))
        return values, np.delete(gradients, axis, axis=1)

    if len(start) == 1:
        return np.array([value]), float(evaluator.log_density(np.array([[value]]))[0])
    rest, guessed = np.delete(start, axis)[None], None
    if like:
        guessed = *objective(rest), np.delete(np.delete(like.curvature, axis, 0), axis, 1)[None]
    for top in climb(objective, rest, cheap=False, guessed=guessed, floor=floor):
        return np.insert(top.point, axis, value), top.log_density
    return start, math.nan
