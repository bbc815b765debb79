"""A few points in place of a rule's many, and interpolation from the few back to the many."""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.quadrature.rule import Rule


class Chart:
    """Coordinates in which a rule's points are roughly a standard normal cloud."""

    def __init__(self, rule: Rule) -> None:
        self._mean = rule.mean
        self._sd = np.sqrt(rule.weights @ (rule.points - self._mean) ** 2) + 1e-12
        # The log of a scale has a long lower tail, where little changes, and a cliff above.
        standard = (rule.points - self._mean) / self._sd
        self._power = np.clip(-(rule.weights @ (standard**2 * standard)) / 3, 1e-3, 0.45)
        self._shift = rule.weights @ self._straightened(rule.points)
        bent = self.axes(rule.points)
        covariance = (bent.T * rule.weights) @ bent + 1e-3 * np.eye(bent.shape[1])
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T

    def _straightened(self, points: Floats) -> Floats:
        exponent = np.minimum(self._power * (points - self._mean) / self._sd, 20)
        return np.expm1(exponent) / self._power

    def axes(self, points: Floats) -> Floats:
        """Each parameter standardised, with its tails drawn in."""
        return 3 * np.arcsinh((self._straightened(points) - self._shift) / 3)

    def __call__(self, points: Floats) -> Floats:
        return self.axes(points) @ self._whitening

    def linear(self, points: Floats) -> Floats:
        return np.column_stack([np.ones(len(points)), self._straightened(points)])


def _squared_distances(a: Floats, b: Floats) -> Floats:
    return np.maximum(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T, 0)


def spread_points(rule: Rule, count: int) -> Ints:
    """Points that cover the density and its tails: each is far from those before it, and heavy."""
    candidates = np.flatnonzero(rule.weights > 2e-5 * rule.weights.max())
    if len(candidates) <= count:
        return candidates
    if rule.widths is None:  # scattered points have like weights, so their place must say more
        candidates = candidates[:: max(1, len(candidates) // max(2048, 2 * count))]
    z, weights = Chart(rule)(rule.points[candidates]), rule.weights[candidates]
    d, squares = z.shape[1], np.vecdot(z, z)
    if rule.widths is None:
        appeal = np.minimum(weights / weights.mean(), 1) ** (1 / d) * np.exp(-squares / (3 + 2 * d))
    else:
        appeal = weights ** (1.2 / (2 + d))
    chosen, gaps = [int(appeal.argmax())], np.full(len(z), np.inf)
    while len(chosen) < count:
        np.minimum(gaps, squares + (squares[chosen[-1]] - z @ (2 * z[chosen[-1]])), out=gaps)
        chosen.append(int((gaps * appeal).argmax()))
    return candidates[chosen]


def weights_for(points: Floats, rule: Rule, growth: Floats) -> Floats:
    """Positive weights under which `points` have the rule's moments, as far as they can.

    Each point starts with the mass that is nearest to it, and is then tilted exponentially.
    Among the moments is the mean of exp(growth[j]·θⱼ), since variances grow like that.
    """
    if len(points) == 1:
        return np.ones(1)
    chart, d = Chart(rule), points.shape[1]
    nearest = _squared_distances(chart(rule.points), chart(points)).argmin(axis=1)
    masses = np.bincount(nearest, rule.weights, len(points))
    start = masses + (1e-9 if len(points) > 4 * d else 1e-2)
    both = np.concatenate([points, rule.points])
    z = chart.axes(both)
    groups = [z, z**2]
    if len(points) > 4 * d:
        variances = np.exp(np.minimum(growth * (both - rule.mean), 30))
        groups += [np.minimum(variances, variances[: len(points)].max(axis=0)), z**2 * z]
    if len(points) > d * (d + 7):
        i, j = np.triu_indices(d, 1)
        groups += [z[:, i] * z[:, j], (z**2) ** 2]
    features = np.concatenate(groups, axis=1)
    features -= rule.weights @ features[len(points) :]
    scale = np.sqrt(rule.weights @ features[len(points) :] ** 2) + 1e-9
    return _tilted(np.log(start), features[: len(points)] / scale)


def _tilted(log_start: Floats, features: Floats) -> Floats:
    """Newton's method on the convex dual; a small ridge gives way where no exact match exists."""
    ridge, tilt = 1e-4, np.zeros(features.shape[1])

    def dual(tilt: Floats) -> tuple[float, Floats]:
        exponents = log_start + features @ tilt
        weights = np.exp(exponents - exponents.max())
        total = weights.sum()
        return exponents.max() + np.log(total) + ridge * tilt @ tilt / 2, weights / total

    value, weights = dual(tilt)
    for _ in range(30):
        mean = weights @ features
        hessian = (
            (features.T * weights) @ features - np.outer(mean, mean) + ridge * np.eye(len(tilt))
        )
        step = np.linalg.solve(hessian, mean + ridge * tilt)
        if step @ (mean + ridge * tilt) < 1e-11:
            break
        while (trial := dual(tilt - step))[0] > value + 1e-14:
            step /= 2
        tilt, (value, weights) = tilt - step, trial
    return weights


class Interpolant:
    """A cubic radial basis spline with a linear part, for values at scattered points.

    It is smoothed as much as leaving points out favours, and it levels off where it would go
    further from the values than `reach` times their range.
    """

    def __init__(self, chart: Chart, points: Floats, values: Floats, reach: float = 0.3) -> None:
        self._chart, self._centres = chart, chart(points)
        count, linear = len(points), chart.linear(points)
        if count < linear.shape[1] + 1:
            linear = linear[:, :1]
        self._terms, self._level = linear.shape[1], values.mean()
        self._limits = values.min() - reach * np.ptp(values), values.max() + reach * np.ptp(values)
        kernel, centred = self._kernel(points), values - self._level
        free = np.linalg.qr(linear, "complete").Q[:, self._terms :]
        spectrum, vectors = np.linalg.eigh(free.T @ kernel @ free)
        vectors = free @ vectors
        ridges = np.logspace(-4, 2, 7) if count > 4 * self._terms else np.array([1e-4])
        inverses = 1 / (np.abs(spectrum) + ridges[:, None])
        radial = (inverses * (centred @ vectors)) @ vectors.T
        # By how much each value would be missed if it were left out (Rippa, 1999).
        misses = radial / np.maximum(inverses @ vectors.T**2, 1e-12)
        central = np.exp(-np.vecdot(self._centres, self._centres) / (2 + points.shape[1]))
        scores = np.abs(misses) @ central / central.sum()
        best = int(scores.argmin())
        #: The typical such miss near the centre; 0 with too few points to tell.
        self.error = float(scores[best]) if len(ridges) > 1 else 0.0
        rest = centred - kernel @ radial[best] - ridges[best] * radial[best]
        self._coefficients = np.append(radial[best], np.linalg.lstsq(linear, rest)[0])

    def _kernel(self, points: Floats) -> Floats:
        squares = _squared_distances(self._chart(points), self._centres)
        return squares * np.sqrt(squares)

    def __call__(self, points: Floats) -> Floats:
        basis = np.hstack([self._kernel(points), self._chart.linear(points)[:, : self._terms]])
        return np.clip(self._level + basis @ self._coefficients, *self._limits)

    def gradient(self, points: Floats) -> Floats:
        steps = 1e-4 * np.eye(points.shape[1])
        return np.column_stack([self(points + s) - self(points - s) for s in steps]) / 2e-4
