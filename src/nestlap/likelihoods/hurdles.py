"""Families whose zeros are cut off, or have a probability of their own."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood, paired
from nestlap.likelihoods.counts import Counts
from nestlap.likelihoods.links import LINKS
from nestlap.likelihoods.special import is_count
from nestlap.priors import Hyperparameter

#: Below this, log P(y > 0) is linear in eta to rounding, and above it as good as constant.
_LOWEST, _HIGHEST = -200.0, 620.0
_ZERO = np.zeros(1)
#: From this `expense`, and so many rows, it pays to pick out those that need the kernel.
_DEAR, _MANY_ROWS = 8, 200


@dataclass(frozen=True)
class ZeroTruncated(Counts):
    """A draw from `counts` given that it is not 0. exp(eta) is the mean before the truncation."""

    counts: Counts
    support = "a whole number, 1 or more"
    expense = 4

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.counts.hyperparameters

    def _positive(self, eta: Floats, *values: Floats) -> Floats:
        """P(y > 0) under `counts`."""
        return -np.expm1(self.counts.log_kernel(_ZERO, np.clip(eta, _LOWEST, _HIGHEST), *values))

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        log_positive = np.log(self._positive(eta, *values)) + np.minimum(eta - _LOWEST, 0)
        return self.counts.log_kernel(y, eta, *values) - log_positive

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        return self.counts.log_constant(y, *values)

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        # Of −log(1 − p₀), from those of log p₀. The large factors meet the small ones first.
        held = np.clip(eta, _LOWEST, _HIGHEST)
        log_zero = self.counts.log_kernel(_ZERO, held, *values)
        zero = self.counts.derivatives(_ZERO, held, *values)
        odds = np.exp(log_zero) / -np.expm1(log_zero)
        slope, bend = odds * zero.first, odds * zero.second
        whole = slope + zero.first
        first, second, third = self.counts.derivatives(y, eta, *values)
        cut = odds * zero.third + 3 * bend * whole + slope * whole * (slope + whole)
        return Derivatives(first + slope, second + (bend + slope * whole), third + cut)

    def in_support(self, y: Floats) -> Bools:
        return is_count(y) & (y > 0)

    def start(self, y: Floats) -> Floats:
        return np.log(np.maximum(y - 0.5, 0.5))

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return self.counts.mean(np.maximum(eta, _LOWEST), *values) / self._positive(eta, *values)

    def moments(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Floats]:
        plain, variance = self.counts.moments(y, np.maximum(eta, _LOWEST), *values)
        positive = self._positive(eta, *values)
        mean = plain / positive
        return mean, np.maximum(variance / positive - (1 - positive) * mean**2, 0)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *values: Floats) -> Floats:
        out = self.counts.draw(rng, y, eta, *values)
        # Rejection would never end at a small mean, so the zeros are redrawn by inversion.
        again = out == 0
        given = [np.broadcast_to(v, out.shape)[again] for v in (eta, *values)]
        out[again] = self._exceeded(-rng.standard_exponential(again.sum()), *given)
        return out

    def _exceeded(self, log_share: Floats, *given: Floats) -> Floats:
        """The least count with at most this share above it, by doubling and then bisection."""
        low, high = np.zeros_like(log_share), np.full_like(log_share, np.inf)
        rows = np.arange(len(low))
        while len(rows):
            middle = np.minimum(2 * low[rows] + 1, np.floor((low[rows] + high[rows]) / 2))
            above = self.log_cdf(middle, *(v[rows] for v in given), upper=True) > log_share[rows]
            low[rows[above]], high[rows[~above]] = middle[above], middle[~above]
            rows = rows[high[rows] - low[rows] > 1 + 1e-15 * low[rows]]
        return high

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return -np.expm1(self.log_cdf(y, eta, *values, upper=True))

    def log_cdf(self, y: Floats, eta: Floats, *values: Floats, upper: bool = False) -> Floats:
        eta = np.maximum(eta, _LOWEST)
        with np.errstate(divide="ignore"):
            above = self.counts.log_cdf(y, eta, *values, upper=True)
            above = np.where(y < 1, 0, np.minimum(above - np.log(self._positive(eta, *values)), 0))
            return above if upper else np.log(-np.expm1(above))


@dataclass(frozen=True)
class Hurdle(Likelihood):
    """`at` with probability `prob`, and otherwise a draw from `rest`, which never gives `at`.

    `rest` has positive values, and then `at` is 0; or shares, and then it is 0 or 1.
    """

    rest: Likelihood
    prob: Hyperparameter
    at: float = 0.0

    def __post_init__(self) -> None:
        rest = self.rest
        vars(self).update(
            discrete=rest.discrete,
            atoms=() if rest.discrete else (self.at, *rest.atoms),
            expense=rest.expense + 1,
            support=f"{self.at:g}, or {rest.support}",
        )

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.prob, *self.rest.hyperparameters)

    @property
    def in_constant_only(self) -> tuple[Hyperparameter, ...]:
        return (self.prob, *self.rest.in_constant_only)

    @property
    def _top(self) -> float:
        """The upper end of the support."""
        return np.inf if self.rest.in_support(np.array([2.0]))[0] else 1.0

    def _inside(self, y: Floats) -> Floats:
        """With a valid response of `rest` in the rows that it does not explain."""
        return np.where(y == self.at, 1.0 if self.discrete else 0.5, y)

    def log_kernel(self, y: Floats, eta: Floats, prob: Floats, *values: Floats) -> Floats:
        inside = y != self.at
        if self.rest.expense < _DEAR or y.ndim > 1 or inside.sum() < _MANY_ROWS:
            return np.where(inside, self.rest.log_kernel(self._inside(y), eta, *values), 0.0)
        rows = np.flatnonzero(inside)
        given = (a.take(rows, -1) if np.shape(a)[-1:] == y.shape else a for a in (y, eta, *values))
        return np.where(inside, self.rest.log_kernel(*given).take(inside.cumsum() - 1, -1), 0.0)

    def log_constant(self, y: Floats, prob: Floats, *values: Floats) -> Floats:
        rest = np.log1p(-prob) + self.rest.log_constant(self._inside(y), *values)
        return np.where(y == self.at, np.log(prob), rest)

    def derivatives(self, y: Floats, eta: Floats, prob: Floats, *values: Floats) -> Derivatives:
        rest, there = self.rest.derivatives(self._inside(y), eta, *values), y == self.at
        return Derivatives(*(np.where(there, 0.0, order) for order in rest))

    def with_first(self, y: Floats, eta: Floats, prob: Floats, *values: Floats) -> Derivatives:
        there = 1.0 * (y == self.at)
        in_odds = LINKS["logit"].derivatives(there, 1 - there, special.logit(prob))
        return paired(self.derivatives(y, eta, prob, *values), in_odds)

    def in_support(self, y: Floats) -> Bools:
        return (y == self.at) | self.rest.in_support(y)

    def start(self, y: Floats) -> Floats:
        start, there = self.rest.start(self._inside(y)), y == self.at
        return start if there.all() else np.where(there, start[~there].mean(), start)

    def mean(self, eta: Floats, prob: Floats, *values: Floats) -> Floats:
        return prob * self.at + (1 - prob) * self.rest.mean(eta, *values)

    def inverse_link(self, eta: Floats, prob: Floats, *values: Floats) -> Floats:
        return np.exp(eta) if self._top == np.inf else self._top * special.expit(eta)

    def moments(
        self, y: Floats, eta: Floats, prob: Floats, *values: Floats
    ) -> tuple[Floats, Floats]:
        mean, variance = self.rest.moments(y, eta, *values)
        variance = (1 - prob) * (variance + prob * (mean - self.at) ** 2)
        return prob * self.at + (1 - prob) * mean, variance

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, prob: Floats, *values: Floats
    ) -> Floats:
        rest = self.rest.draw(rng, y, eta + np.zeros_like(prob), *values)
        return np.where(rng.random(rest.shape) < prob, self.at, rest)

    def cdf(self, y: Floats, eta: Floats, prob: Floats, *values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            rest = self.rest.cdf(np.clip(y, 0, self._top), eta, *values)
        return prob * (y >= self.at) + (1 - prob) * rest

    def log_cdf(
        self, y: Floats, eta: Floats, prob: Floats, *values: Floats, upper: bool = False
    ) -> Floats:
        with np.errstate(divide="ignore"):
            rest = np.log1p(-prob) + self.rest.log_cdf(
                np.clip(y, 0, self._top), eta, *values, upper=upper
            )
        return np.where((y < self.at) == upper, np.logaddexp(np.log(prob), rest), rest)
