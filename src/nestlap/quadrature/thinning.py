"""A few points in place of a rule's many."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, squared_distances
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.rule import Rule

#: How readily moments give way, and the divergence from the start past which the next is tried.
_RIDGES, _MOST_TILT = (1e-4, 1e-2, 1.0), 0.7
#: Distances in one block of work, so that they stay in cache.
_CACHED = 40_000
_CHARTS: "WeakKeyDictionary[Rule, Chart]" = WeakKeyDictionary()


class Chart:
    """Coordinates in which a rule's points are roughly a standard normal cloud."""

    def __init__(self, rule: Rule) -> None:
        self._coordinates = rule.coordinates or Coordinates.plain(rule.points.shape[1])
        u = self._coordinates(rule.points)
        self._mean = rule.weights @ u
        self._sd = np.sqrt(rule.weights @ (u - self._mean) ** 2) + 1e-12
        # The log of a scale has a long lower tail, where little changes, and a cliff above.
        standard = (u - self._mean) / self._sd
        self._power = np.clip(-(rule.weights @ (standard**2 * standard)) / 3, 1e-3, 0.45)
        straight = self._straightened(standard)
        self._shift = rule.weights @ straight
        #: The rule's own points, before and after they are made uncorrelated.
        self.own_axes = bent = self._drawn_in(straight)
        squares, mean = (bent.T * rule.weights) @ bent, rule.weights @ bent
        self.covariance = squares - np.outer(mean, mean)
        self._whitening = np.linalg.inv(np.linalg.cholesky(squares + 1e-3 * np.eye(len(mean)))).T
        self.own = bent @ self._whitening

    @classmethod
    def of(cls, rule: Rule) -> "Chart":
        """It is kept for as long as the rule is."""
        if rule not in _CHARTS:
            _CHARTS[rule] = cls(rule)
        return _CHARTS[rule]

    def _straightened(self, standard: Floats) -> Floats:
        return (np.exp(np.minimum(self._power * standard, 20)) - 1) / self._power

    def _drawn_in(self, straight: Floats) -> Floats:
        third = (straight - self._shift) / 3
        # NumPy's own arcsinh takes three times as long, for digits that do not matter here.
        return 3 * np.copysign(np.log(np.abs(third) + np.sqrt(third * third + 1)), third)

    def axes(self, points: Floats) -> Floats:
        """Each parameter standardised, with its tails drawn in."""
        standard = (self._coordinates(points) - self._mean) / self._sd
        return self._drawn_in(self._straightened(standard))

    def __call__(self, points: Floats) -> Floats:
        return self.axes(points) @ self._whitening

    def nearest(self, points: Floats) -> Ints:
        """For each point of the rule, the closest of some others."""
        others = self(points)
        across, halves = np.ascontiguousarray(others.T), np.vecdot(others, others) / 2
        size, found = max(1, _CACHED // len(points)), []
        for start in range(0, len(self.own), size):
            nearness = self.own[start : start + size] @ across
            nearness -= halves
            found.append(nearness.argmax(axis=1))
        return np.concatenate(found)


def spread_points(rule: Rule, count: int, taken: Floats | None = None) -> Ints:
    """Points that cover the density and its tails: each is heavy, and far from all before it."""
    candidates = np.flatnonzero(rule.weights > 2e-5 * rule.weights.max())
    if rule.widths is None:  # scattered points have like weights, so their place must say more
        step = max(1, round(len(candidates) / max(2048, 2 * count)))
        # Runs of Sobol points are evenly spread, but every second one lies in half of the space.
        candidates = candidates[np.arange(len(candidates)) // 64 % step == 0]
    chart = Chart.of(rule)
    z, weights = chart.own[candidates], rule.weights[candidates]
    d, squares = z.shape[1], np.vecdot(z, z)
    if rule.widths is None:
        appeal = np.minimum(weights / weights.mean(), 1) ** (1 / d) * np.exp(-squares / (3 + 2 * d))
    else:
        appeal = weights ** (1.2 / (2 + d))
    gaps = np.full(len(z), 1e9)
    if taken is not None and len(taken):
        gaps = squared_distances(z, chart(taken)).min(axis=1)
    chosen: list[int] = []
    # One product gives every candidate's squared distance from another, times its appeal.
    left, right = (
        np.vstack([-2 * z.T, squares**0, squares]).T,
        np.vstack([z.T, squares, squares**0]),
    )
    gaps, right = gaps * appeal, np.multiply(right, appeal, order="C")
    while len(chosen) < count and gaps[best := int(gaps.argmax())] > 1e-9 * appeal[best]:
        chosen.append(best)
        np.minimum(gaps, left[best].dot(right), out=gaps)
    return candidates[chosen]


def weights_for(
    points: Floats,
    rule: Rule,
    growth: Floats,
    inflation: Floats | None = None,
    directions: Floats | None = None,
) -> Floats:
    """Positive weights under which `points` have the rule's moments, as far as they can.

    Each point starts with the mass that is nearest to it, and is then tilted exponentially.
    Among the moments is the mean of exp(growth[j]·θⱼ), since variances grow like that, and what a
    coefficient's marginal needs of the rule's inflation, if that is given at the points too.
    So are the second to fourth along any `directions`: rows over the axes of the rule's `Chart`.
    """
    if len(points) == 1:
        return np.ones(1)
    chart, d = Chart.of(rule), points.shape[1]
    many = len(points) >= fewest_for_tails(d)
    masses = np.bincount(chart.nearest(points), rule.weights, len(points))
    start = masses + (1e-9 if many else 1e-2)
    both, z = _above(points, rule.points), _above(chart.axes(points), chart.own_axes)
    groups = [z, z**2]
    if directions is not None:
        groups += [(along := z @ directions.T) ** 2, along**2 * along, (along**2) ** 2]
    if many:
        variances = np.exp(np.minimum(growth * (both - rule.mean), 30))
        groups += [np.minimum(variances, variances[: len(points)].max(axis=0)), z**2 * z]
        if inflation is not None:
            groups.append(_tail_features(inflation, rule))
    if has_all_covariances(points):
        i, j = np.triu_indices(d, 1)
        groups += [(z.T[i] * z.T[j]).T, (z**2) ** 2]
    features = np.concatenate(groups, axis=1)
    features -= rule.weights @ features[len(points) :]
    scale = np.sqrt(rule.weights @ features[len(points) :] ** 2) + 1e-9
    # A point so far out gets no weight anyway, and its square would swamp the ridge.
    features = np.clip(features[: len(points)] / scale, -1e4, 1e4)
    # Moments that the points cannot have would drive all the weight to a few of them.
    for ridge in _RIDGES:
        weights = _tilted(np.log(start), features, ridge)
        if special.rel_entr(weights, start / start.sum()).sum() < _MOST_TILT:
            break
    if inflation is not None and ridge > _RIDGES[0]:
        # Its mean rests on a few light points, so it need not give way with the other moments.
        feature = _tail_features(inflation, rule)[:, :1]
        feature = feature[: len(points)] / (rule.weights @ feature[len(points) :]) - 1
        weights = _tilted(np.log(weights + 1e-300), feature, _RIDGES[0])
    return weights


def fewest_for_tails(d: int) -> int:
    """From so many points, `weights_for` matches third moments and the growth of variances."""
    return 4 * d + 1


def has_all_covariances(points: Floats) -> bool:
    """Whether they are so many that `weights_for` matches those, and the fourth moments."""
    return len(points) > points.shape[1] * (points.shape[1] + 7)


def _above(first: Floats, second: Floats) -> Floats:
    """Stacked with each column contiguous, since NumPy is slow along a short axis."""
    out = np.empty((len(first) + len(second), first.shape[1]), order="F")
    return np.concatenate([first, second], out=out)


def _tail_features(inflation: Floats, rule: Rule) -> Floats:
    """At some points and then the rule's: a scale mixture's variance, and its mass in the tails."""
    assert rule.inflation is not None
    both = np.append(inflation, np.minimum(rule.inflation, inflation.max()))[:, None]
    typical = np.exp(rule.weights @ np.log(rule.inflation))
    return np.hstack([both, special.ndtr(-np.array([1.8, 2.8, 4.5]) * np.sqrt(typical / both))])


def _tilted(log_start: Floats, features: Floats, ridge: float) -> Floats:
    """Newton's method on the convex dual; a small ridge gives way where no exact match exists."""
    tilt, penalty = np.zeros(features.shape[1]), ridge * np.eye(features.shape[1])

    def dual(tilt: Floats) -> tuple[float, Floats]:
        exponents = log_start + features @ tilt
        weights = np.exp(exponents - (top := exponents.max()))
        total = weights.sum()
        return top + np.log(total) + ridge * tilt @ tilt / 2, weights / total

    value, weights = dual(tilt)
    for _ in range(30):
        mean = weights @ features
        hessian = (features.T * weights) @ (features - mean) + penalty
        step = np.linalg.solve(hessian, slope := mean + ridge * tilt)
        if step @ slope < 1e-11:
            break
        while (trial := dual(tilt - step))[0] > value + 1e-14:
            step /= 2
        tilt, (value, weights) = tilt - step, trial
    return weights
