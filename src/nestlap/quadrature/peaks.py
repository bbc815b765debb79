"""Local maxima of a log density whose gradient is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.quadrature.curvature import agree, bfgs_update, change_between, positive_definite

#: Points (batch, d) to log densities, NaN where they cannot be had.
LogDensity = Callable[[Floats], Floats]
#: Points (batch, d) to log densities and gradients.
Objective = Callable[[Floats], tuple[Floats, Floats]]

_MOST_STEPS = 80
#: A Newton step this short in θ, and in squared sds, leaves the Hessian as it is to a percent, and
#: ends within a thousandth of an sd of the mode. So it is taken without a look at where it ends.
LAST_STEP, _LAST_GAIN = 2e-3, 1e-3
#: Over a step this short in θ, a curvature changes too little to repay asking a model for it.
_SHORT_STEP = 0.15
#: The step of a difference of gradients that come from an inexact search.
ROUGH_NUDGE = 0.02
#: A climb rises by at most so many times what Newton's step promises (off a wall it is twice), and
#: by so much more along a ridge that bends.
_PAST_PROMISE, _ALONG_RIDGE = 10, 40
#: A search that has gone this far from its start is running off to a boundary.
FARTHEST = 45.0


@dataclass(frozen=True, eq=False)
class Peak:
    point: Floats
    log_density: float
    #: The negative Hessian, made positive definite.
    curvature: Floats
    converged: bool = True

    @cached_property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.curvature)

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def log_mass(self) -> float:
        """Laplace's formula for the integral around this peak."""
        log_det = np.linalg.slogdet(self.curvature / (2 * math.pi))[1]
        return float(self.log_density - 0.5 * log_det)

    def distance(self, points: Floats) -> Floats:
        """The squared Mahalanobis distance."""
        apart = points - self.point
        return np.vecdot(apart @ self.curvature, apart)


def with_curvature(objective: Objective, points: Floats, step: float) -> tuple[Floats, ...]:
    """Values, gradients, and negative Hessians from forward differences of the gradient."""
    count, d = points.shape
    nudged = points[:, None] + step * np.eye(d + 1, d, -1)
    values, gradients = objective(nudged.reshape(-1, d))
    gradients = gradients.reshape(count, d + 1, d)
    curvature = positive_definite((gradients[:, :1] - gradients[:, 1:]) / step)
    values = np.where(np.isfinite(gradients).all((1, 2)), values[:: d + 1], np.nan)
    return values, gradients[:, 0], curvature


def climb(
    objective: Objective,
    starts: Floats,
    cheap: bool,
    tolerance: float = 0.0,
    known: Sequence[Peak] = (),
    guessed: tuple[Floats, Floats, Floats] | None = None,
    model: Callable[[], Floats] | None = None,
    floor: float = -math.inf,
) -> list[Peak]:
    """Climb from all the starts at once, within a trust radius.

    Where points are `cheap` every step has a fresh Hessian, from differences of the gradient.
    Otherwise BFGS updates it, and the climb ends within a fraction of a standard deviation,
    unless `tolerance`, a squared distance in standard deviations, says otherwise. `guessed` has
    the starts' values and gradients, and guesses at their curvatures. A climb is dropped within one
    sd of a `known` peak, and if it was `guessed` as soon as it plainly leads there. One that
    plainly cannot rise to the `floor` ends where it is.

    For one start, a `model` gives a rough curvature at the objective's last point, with NaN in the
    rows and columns of which it knows nothing. The climb's own curvature changes as that does. If
    the updates show the model to be wrong, the climb goes on from a Hessian of its own.
    """
    nudge, tolerance = 1e-4 if cheap else ROUGH_NUDGE, tolerance or (1e-7 if cheap else 0.4)
    points = starts.copy()
    values, gradients, curvatures = map(
        np.array, guessed or with_curvature(objective, points, nudge)
    )
    radius, active = np.full(len(points), 1.0), np.isfinite(values)
    modelled = curvatures.copy()
    for _ in range(_MOST_STEPS):
        steps = np.linalg.solve(curvatures, np.nan_to_num(gradients)[..., None])[..., 0]
        gain = np.vecdot(steps, gradients)
        active &= (gain > tolerance) & (radius > 1e-5)
        active &= values + _PAST_PROMISE * gain / 2 + _ALONG_RIDGE > floor
        active &= np.abs(points - starts).max(-1) < FARTHEST
        last = active & (gain < _LAST_GAIN) & (np.abs(steps).max(-1) < LAST_STEP)
        if cheap and last.any():
            points[last] += steps[last]
            values[last] += gain[last] / 2
            gradients[last], active[last] = 0, False
        if len(points) > 1:  # a climber that has met a higher one adds nothing
            apart = points[:, None] - points
            met = np.vecdot((apart[..., None, :] @ curvatures)[..., 0, :], apart) < 0.3
            met &= (np.abs(apart).max(-1) < 0.3) & (values[:, None] < values)
            values[active & met.any(-1)] = np.nan
        for peak in known:
            values[(peak.distance(points) <= 1) & (values < peak.log_density + 0.5)] = np.nan
            if guessed:
                values[_leads_to(peak, points, values, gradients)] = np.nan
        active &= np.isfinite(values)
        if not len(moving := np.flatnonzero(active)):
            break
        step = _within(curvatures[moving], gradients[moving], steps[moving], radius[moving])
        if cheap:
            value, gradient, curvature = with_curvature(objective, points[moving] + step, nudge)
        else:
            value, gradient = objective(points[moving] + step)
            curvature = bfgs_update(curvatures[moving], step, gradients[moving] - gradient)
            curvature = positive_definite(curvature)  # a jump in the gradient leaves it singular
        better = (value > values[moving] - 1e-9 * (1 + np.abs(value))) & np.isfinite(
            gradient.sum(-1)
        )
        size = np.abs(step).max(-1)
        ends = model and size.max() < _SHORT_STEP and _gain(curvature, gradient).max() < tolerance
        if model and better.all() and not ends:
            before, modelled = modelled, model()
            carried = (turn := change_between(before, modelled)) @ curvatures @ turn.mT
            # The change in the gradient shows the mean of the two ends' curvatures.
            change = gradients - gradient + np.vecdot(carried - curvatures, step) / 2
            curvature = positive_definite(bfgs_update(carried, step, change))
        radius[moving] = np.where(better, np.clip(2 * size, radius[moving], 4), size / 3)
        moved = moving[better]
        points[moved] += step[better]
        values[moved], gradients[moved] = value[better], gradient[better]
        curvatures[moved] = curvature[better]
    inside = np.abs(points - starts).max(-1) < FARTHEST
    if model and inside.all() and not agree(curvatures, modelled):
        return climb(objective, points, cheap, tolerance, known)
    settled = (gain < max(5 * tolerance, 1e-3)) & inside
    return [
        Peak(points[i], float(values[i]), curvatures[i], bool(settled[i]))
        for i in np.flatnonzero(np.isfinite(values))
    ]


def _gain(curvatures: Floats, gradients: Floats) -> Floats:
    """The squared length of a Newton step, in sds."""
    return np.vecdot(np.linalg.solve(curvatures, gradients[..., None])[..., 0], gradients)


def _leads_to(peak: Peak, points: Floats, values: Floats, gradients: Floats) -> Bools:
    """Whether the cubic with these heights and slopes is concave all the way up to the peak.

    That is so if its first slope is between 1.5 and 3 times its mean one.
    """
    rise, slope = peak.log_density - values, np.vecdot(gradients, peak.point - points)
    return (1.5 * rise < slope) & (slope < 3 * rise)


def _within(curvature: Floats, gradient: Floats, newton: Floats, radius: Floats) -> Floats:
    """Levenberg's damping, raised until each step fits its radius."""
    step, damping = newton.copy(), np.full(len(radius), 0.02)
    while (long := np.abs(step).max(-1) > 1.5 * radius).any():
        damping *= 2.5
        damped = curvature + damping[:, None, None] * np.eye(gradient.shape[1])
        step[long] = np.linalg.solve(damped[long], gradient[long, :, None])[..., 0]
    return step * np.minimum(1, radius / np.abs(step).max(-1))[:, None]


def distinct(peaks: Sequence[Peak], depth: float) -> list[Peak]:
    """The different peaks within `depth` log units of the best, heaviest first."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.log_density):
        if all(min(o.distance(peak.point), peak.distance(o.point)) > 1 for o in kept):
            kept.append(peak)
    top, heaviest = kept[0].log_density, max(peak.log_mass for peak in kept)
    kept = [p for p in kept if p.log_density > top - depth or p.log_mass > heaviest - depth]
    return sorted(kept, key=lambda peak: -peak.log_mass)
