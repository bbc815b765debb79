"""Profile-likelihood intervals, for any reported quantity.

The quantity need not be a coordinate of the search, so it is held by a penalty. Whatever its
strength, the penalised maximum lies exactly on the profile, and the penalty's pull is the slope.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats
from nestlap.ml.boundary import levelled, way_back
from nestlap.ml.estimate import Maximum
from nestlap.ml.search import TOLERANCE, Summit, ascend, evaluated, measured
from nestlap.ml.surfaces import Surface
from nestlap.priors import Flat, Hyperparameter
from nestlap.quadrature.curvature import positive_definite

#: The longest move along the log or logit of a quantity, and the most moves.
_LONGEST, _MOST_MOVES = 1.5, 40


@dataclass
class _Held:
    """The likelihood less strength·(quantity − target)²/2."""

    surface: Surface
    #: The value and the gradient at a point.
    quantity: Callable[[Floats], tuple[float, Floats]]
    target: float
    strength: float
    cheap, tolerance = False, TOLERANCE

    def __post_init__(self) -> None:
        self.noise, self.rounding = self.surface.noise, self.surface.rounding
        self.count = self.surface.count

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = self.surface(points)
        for k, (value, slopes) in enumerate(map(self.quantity, points)):
            pull = self.strength * (value - self.target)
            values[k] -= 0.5 * pull * (value - self.target)
            gradients[k] -= pull * slopes
        return values, gradients

    def leading_curvature(self, point: Floats, gradient: Floats) -> Floats:
        return np.zeros((0, 0))


class Profiles:
    def __init__(self, maximum: Maximum) -> None:
        self._maximum, self._surface = maximum, maximum.conditional
        surface = self._surface
        surface.forget()
        top = evaluated(surface, maximum.point, maximum.curvature)
        self._top, inside = top.value, self._inside(top)
        if not np.array_equal(inside, top.point):
            top = measured(surface, Summit(inside, np.nan, inside, top.curvature))
        self._start = top

    def _inside(self, top: Summit) -> Floats:
        """A point a little way off every boundary, from where a search can see the slope."""
        surface, point, flat = self._surface, top.point.copy(), levelled(self._surface, top)
        for place in flat:
            points, values = way_back(surface, top.point, place)
            near = np.append(points[values > top.value - 0.1, place], point[place])
            point[place] = near[0]
        count, lost = surface.count, self._maximum.flat[: surface.count]
        # A further predictor's coefficients run off too, as when zero inflation vanishes.
        if np.linalg.norm(away := lost @ (lost.T @ point[:count])) > 1:
            points = point - np.outer(np.linspace(1, 0, 25), np.pad(away, (0, len(point) - count)))
            point = points[np.argmax(surface(points)[0] > top.value - 0.2)]
        for root in surface.roots:
            span = slice(surface.theta.stop + root.span.start, surface.theta.stop + root.span.stop)
            values, parts = root.spectrum(point[span])
            point[span] = np.abs(values) @ parts
            for part in self._maximum.nulls.get(root.name, ()):
                point[span] += (
                    0.3 * part / math.sqrt(max(part @ top.curvature[span, span] @ part, 1))
                )
        return point

    def _scale(self, position: int) -> Hyperparameter:
        """A parameter with the range of a quantity, whose θ is a scale without limits."""
        maximum, parameters = self._maximum, self._maximum.model.parameters
        limits = -math.inf, math.inf
        if position >= len(maximum.report):
            name = maximum.names[position]
            if name in parameters.index:
                limits = parameters.all[parameters.index[name]].bounds
            else:  # a derived quantity shows its range at far points
                far = np.random.default_rng(0).normal(0, 10, (200, parameters.count))
                values = parameters.reported(far)[name]
                low, high = np.nanmin(values), np.nanmax(values)
                bounded = low > -1 - 1e-6 and 0.5 < high < 1 + 1e-6
                limits = (
                    (0 if low >= 0 else -1 if bounded else -math.inf),
                    (1 if bounded else math.inf),
                )
        start = sum(limits) / 2 if limits[1] < math.inf else max(limits[0], 0) + 1
        return Hyperparameter("quantity", Flat(), limits, start)

    def interval(self, position: int, root: float) -> list[float]:
        """Where twice the log likelihood has fallen by root², or else the quantity's limits."""
        maximum, scale = self._maximum, self._scale(position)
        nudges = 1e-6 * np.vstack([np.zeros(len(maximum.point)), np.eye(len(maximum.point))])

        def quantity(point: Floats) -> tuple[float, Floats]:
            if position < len(maximum.report):
                slopes = np.zeros(len(point))
                slopes[: maximum.count] = maximum.report[position] @ maximum.axes
                return float(slopes @ (point - maximum.point)), slopes
            values = scale.theta(maximum.quantities(point + nudges)[:, position])
            return values[0], (values[1:] - values[0]) / 1e-6

        estimate = maximum.estimates[position]
        origin, ends = estimate * (position < len(maximum.report)), []
        for side, limit in zip((-1, 1), scale.bounds, strict=True):
            if abs(estimate - limit) < 1e-9 and maximum.on_boundary[position]:
                ends.append(float(limit))
            else:
                end = self._end(quantity, side, root, scale.bounds[0] > -math.inf)
                ends.append(float(origin + scale.natural(np.array(end))))
        return ends

    def _end(
        self,
        quantity: Callable[[Floats], tuple[float, Floats]],
        side: int,
        root: float,
        limited: bool,
    ) -> float:
        """Newton's method on the root of the fall, which is nearly linear. NaN if it fails."""
        point, curvature = self._start.point, positive_definite(self._start.curvature)
        curvature = curvature + 1e-2 * np.eye(len(point))
        value, slopes = quantity(point)
        sd = math.sqrt(slopes @ np.linalg.solve(curvature, slopes))
        longest = _LONGEST if limited else 2 * root * sd
        step, pull, inner, outer = min(root * sd, longest), root / sd, side * value, math.inf
        strength, last = 10 / min(sd, longest / 2) ** 2, 0.0
        for move in range(_MOST_MOVES):
            held = _Held(self._surface, quantity, value + side * (step + pull / strength), strength)
            self._surface.forget()
            found = ascend(held, point, curvature + strength * np.outer(slopes, slopes), 1e-4)
            if not np.isfinite(found.value):
                break
            point, (value, slopes) = found.point, quantity(found.point)
            curvature = positive_definite(found.curvature - strength * np.outer(slopes, slopes))
            pull = side * strength * (held.target - value)
            fall = max(self._top - found.value - pull**2 / (2 * strength), 1e-12)
            reached = math.sqrt(2 * fall)
            step = (root - reached) * reached / pull if pull > 1e-4 / longest else longest
            if abs(root - reached) < 0.02 and abs(step) < 0.1 * longest:
                return value + side * step
            if reached < root:
                # A slope that is dying away will add little more than itself to the fall.
                if abs(pull) * longest < min(0.02, 0.1 * (root**2 / 2 - fall), last * 0.7) or (
                    abs(pull) * longest < 2e-3 and move > 0
                ):
                    return side * math.inf
                inner, last = side * value, abs(pull) * longest
            else:
                outer = side * value
            step = float(np.clip(step, -longest, longest))
            if not inner <= side * value + step <= outer:
                step = (inner + outer) / 2 - side * value if outer < math.inf else longest
            longest *= 1 if limited else 1.5
        return math.nan
