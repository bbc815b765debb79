"""A trust-region search for a maximum that may lie at a limit of its parameters.

Towards such a limit a likelihood levels off exponentially, and so the search leaps along
directions that have become flat. Where a variance's root passes through zero there may be a saddle,
which it leaves along the negative curvature.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nestlap.arrays import Floats
from nestlap.quadrature.curvature import bfgs_update, positive_definite

#: The usual `tolerance`.
TOLERANCE = 1e-7
#: A direction with less curvature has a standard error above 10, which means nothing.
FLAT = 1e-2
_LONGEST_STEP = 5.0
#: After this many points without a value, the search is at the edge of what can be computed.
_MOST_FAILURES = 7
_DAMPINGS = np.geomspace(1e-9, 1, 90)[:, None]


class Objective(Protocol):
    #: How many of the first coordinates move coefficients.
    count: int

    @property
    def noise(self) -> float:
        """How far a value may be from the function whose gradient is given."""

    @property
    def tolerance(self) -> float:
        """The gain that is not worth a step."""

    @property
    def rounding(self) -> float:
        """The part of that which changes abruptly from point to point."""

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """Values and gradients at a batch of points; NaN where they cannot be had."""

    @property
    def cheap(self) -> bool:
        """Whether a batch with a point for each coordinate costs little more than one point."""

    def leading_curvature(self, point: Floats, gradient: Floats) -> Floats:
        """In as many of the first coordinates as need no differences."""


@dataclass(frozen=True, eq=False)
class Summit:
    point: Floats
    value: float
    gradient: Floats
    #: The negative Hessian.
    curvature: Floats

    @property
    def shortfall(self) -> float:
        """What a further search might gain, if the gradient is to be believed."""
        values, vectors = np.linalg.eigh(self.curvature)
        return float(0.5 * np.sum((self.gradient @ vectors) ** 2 / np.maximum(abs(values), 0.1)))


def evaluated(objective: Objective, point: Floats, curvature: Floats) -> Summit:
    """With a curvature that is taken on trust."""
    (value,), (gradient,) = objective(point[None])
    return Summit(point, value if np.isfinite(gradient).all() else np.nan, gradient, curvature)


def _nudges(objective: Objective, curvature: Floats) -> Floats:
    """Steps for differences: far within a standard error, but long enough to outweigh rounding."""
    longer = np.sqrt(max(objective.tolerance / TOLERANCE, min(objective.rounding / 1e-11, 1e4)))
    return longer * np.minimum(1e-3 / np.sqrt(np.abs(curvature.diagonal())), 1e-4)


def shear(curvature: Floats, count: int) -> Floats:
    """The axes as columns, with the first `count` coordinates following each of the others.

    A coefficient can be so tied to a θ, as a Weibull intercept is to the shape, that what is known
    of either is a small difference of large curvatures.
    """
    axes = np.eye(len(curvature))
    if count:
        values, vectors = np.linalg.eigh(curvature[:count, :count])
        root = vectors[:, values > FLAT] / np.sqrt(values[values > FLAT])
        axes[:count, count:] = -root @ (root.T @ curvature[:count, count:])
    return axes


def measured(objective: Objective, here: Summit) -> Summit:
    """With the curvature from differences of the gradient, in steps that suit the old one."""
    point, size, axes = here.point, len(here.point), shear(here.curvature, objective.count)
    nudges = _nudges(objective, axes.T @ here.curvature @ axes)
    steps = (axes * nudges).T
    known: Floats = np.zeros((0, 0))
    if objective.cheap:
        values, gradients = objective(np.vstack([point, point + steps]))
        value, gradient, gradients = values[0], gradients[0], gradients[1:]
    else:
        here = here if np.isfinite(here.value) else evaluated(objective, point, here.curvature)
        if not np.isfinite(here.value):
            return here
        value, gradient = here.value, here.gradient
        known = objective.leading_curvature(point, gradient)
        gradients = objective(point + steps[len(known) :])[1]
    first, curvature = len(known), np.zeros((size, size))
    curvature[first:] = (gradient - gradients) @ axes / nudges[first:, None]
    curvature[:first] = np.hstack([known, curvature[first:, :first].T])
    if not np.isfinite(curvature).all():
        return Summit(point, value + 0 * gradient.sum(), gradient, here.curvature)
    back = 2 * np.eye(size) - axes
    return Summit(point, value, gradient, back.T @ (curvature + curvature.T) @ back / 2)


def _step(here: Summit, radius: float) -> tuple[Floats, float, Floats]:
    """The best step within the radius, its expected gain, and its part in flat directions."""
    values, vectors = np.linalg.eigh(here.curvature)
    slopes = here.gradient @ vectors
    # Rounding must not set the search wandering on a level.
    values = np.where(values > -1e-4, np.abs(values) + 1e-9, values)
    slopes[(np.abs(slopes) < TOLERANCE / 10) & (np.abs(values) < 1e-4)] = 0
    step, lowest = slopes / values, values.min()
    if lowest < 0 or step @ step > radius**2:
        shifted = values - min(lowest, 0)
        steps = slopes / (shifted + _DAMPINGS * (np.linalg.norm(slopes) / radius + 1e-300))
        step = steps[np.argmax(np.vecdot(steps, steps) <= radius**2 * (1 + 1e-9))]
        if lowest < 0:
            rest = step[1:] @ step[1:]
            step[0] = np.copysign(np.sqrt(max(radius**2 - rest, 0)), slopes[0])
    gain = float(step @ (slopes - 0.5 * values * step))
    return vectors @ step, gain, vectors @ (step * (np.abs(values) < 1))


def _moved(objective: Objective, here: Summit, step: Floats, leap: bool = False) -> Summit:
    point = here.point + step
    if objective.cheap:
        return measured(objective, Summit(point, np.nan, step, here.curvature))
    there, curvature = evaluated(objective, point, here.curvature), here.curvature
    if not np.isfinite(there.value):
        return there
    curvature, change = positive_definite(curvature), here.gradient - there.gradient
    if leap:
        pushed = curvature @ step
        curvature = curvature - 0.9999 * np.outer(pushed, pushed) / (step @ pushed)
    else:
        curvature = bfgs_update(curvature[None], step[None], change[None])[0]
    return Summit(point, there.value, there.gradient, curvature)


def ascend(
    objective: Objective,
    start: Floats,
    curvature: Floats | None = None,
    rough: float = 0.0,
    most_steps: int = 60,
) -> Summit:
    """The maximum above `start`, or as near as the search gets. Its value is NaN if the start's is.

    The result has a measured curvature. With a `rough` tolerance it may have only what BFGS has
    made of the given one.
    """
    here = Summit(start, np.nan, start, np.eye(len(start)) if curvature is None else curvature)
    if not len(start):
        return evaluated(objective, start, here.curvature)
    exact = curvature is None or objective.cheap
    here = measured(objective, here) if exact else evaluated(objective, start, here.curvature)
    anchor, radius, wait, refusals = start + (0 if exact else np.inf), 1.0, 0, 0
    tolerance, trail, failures = rough or objective.tolerance, [here.value], 0
    for _ in range(most_steps if np.isfinite(here.value) else 0):
        step, gain, flat = _step(here, radius)
        near = np.abs(here.point - anchor) < 10 * _nudges(objective, here.curvature)
        fresh, trail = objective.cheap or near.all(), [*trail[-8 - len(start) :], here.value]
        stuck = (
            len(trail) > 8 + len(start) and trail[-1] - trail[0] < tolerance + objective.noise / 10
        )
        done = gain < tolerance + objective.rounding or radius < 1e-7 or stuck
        if done and (fresh or rough):
            break
        if not fresh and (done or refusals > 2):
            here, anchor, refusals = measured(objective, here), here.point, 0
            radius = max(radius, 0.1) if done else radius
            continue
        there, noise = _moved(objective, here, step), objective.noise + 1e-12 * abs(here.value)
        gained, length = there.value - here.value, float(np.linalg.norm(step))
        if max(gain, abs(gained)) < noise:  # the gradients say more than the values
            gained = float(0.5 * (here.gradient + there.gradient) @ step)
        if (failures := failures + math.isnan(gained)) > _MOST_FAILURES:
            break
        if not gained > 0.01 * gain:
            radius, refusals = length / 4, refusals + 1
            continue
        if gained < 0.25 * gain:
            radius = length / 2
        elif gained > 0.6 * gain:
            radius = min(max(radius, 2.5 * length), _LONGEST_STEP)
        here, wait = there, wait - 1
        if wait < 0 and tolerance < gain < min(0.2, gained / 1.15) and flat @ flat > 0.09:
            # Each of Newton's steps would leave 1/e of what there is to gain.
            leap = flat * min(np.log(10 * gain / tolerance), 14 / np.linalg.norm(flat))
            there, wait = _moved(objective, here, leap, leap=True), 1
            here = there if there.value > here.value else here
    return here


def polished(summit: Summit, tolerance: float) -> Summit:
    """After the last of Newton's steps, which is too short to need a check."""
    values, vectors = np.linalg.eigh(summit.curvature)
    slopes = np.where(values > 0.1, summit.gradient @ vectors, 0)
    step = slopes / np.maximum(values, 0.1)
    if not slopes @ step < 100 * tolerance:
        return summit
    step, gain = vectors @ step, 0.5 * slopes @ step
    gradient = summit.gradient - summit.curvature @ step
    return Summit(summit.point + step, summit.value + gain, gradient, summit.curvature)
