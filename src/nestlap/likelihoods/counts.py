"""Counts with a log link. Exposure enters as an offset."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood, paired
from nestlap.likelihoods.links import LINKS, expit
from nestlap.likelihoods.special import at_counts, is_count, log_factorial, log_rising_ratio
from nestlap.priors import Hyperparameter


class Counts(Likelihood):
    """What the families of unbounded counts share. `log_constant` is 0 at a count of 0."""

    discrete = True
    support = "a whole number, 0 or more"

    def in_support(self, y: Floats) -> Bools:
        return is_count(y)

    def start(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return np.exp(eta)


def poisson_draws(rng: np.random.Generator, mean: Floats) -> Floats:
    # NumPy refuses means near 2⁶³, which wide priors reach; there the noise is below 1e-9.
    huge = mean > 1e18
    return np.where(huge, mean, rng.poisson(np.where(huge, 0, mean)))


@dataclass(frozen=True)
class Poisson(Counts):
    """Counts with mean exp(eta)."""

    def log_kernel(self, y: Floats, eta: Floats) -> Floats:
        out = y * eta
        out -= np.exp(eta)
        return out

    def log_constant(self, y: Floats) -> Floats:
        return -log_factorial(y)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        second = -np.exp(eta)
        return Derivatives(y + second, second, second)

    def summed(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Derivatives]:
        found = self.derivatives(y, eta)
        return np.vecdot(y, eta) + found.second.sum(-1), found

    def moments(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return mean, mean

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats) -> Floats:
        return poisson_draws(rng, np.exp(eta))

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return np.where(y < 0, 0.0, special.gammaincc(y + 1, np.exp(eta)))

    def log_cdf(self, y: Floats, eta: Floats, *, upper: bool = False) -> Floats:
        tail = special.gammainc if upper else special.gammaincc
        return np.log(np.where(y < 0, upper, tail(y + 1, np.exp(eta))))


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with mean μ = exp(eta) and variance μ + μ²/shape."""

    shape: Hyperparameter

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.shape,)

    def log_kernel(self, y: Floats, eta: Floats, shape: Floats) -> Floats:
        return y * eta - (y + shape) * np.log1p(np.exp(eta) / shape)

    def log_constant(self, y: Floats, shape: Floats) -> Floats:
        def at(counts: Floats) -> Floats:
            return log_rising_ratio(shape, counts) - special.gammaln(counts + 1)

        return at_counts(at, y) if np.shape(shape)[-1:] <= (1,) else at(y)

    def derivatives(self, y: Floats, eta: Floats, shape: Floats) -> Derivatives:
        # In eta, this is y successes and `shape` failures with odds μ/shape.
        return LINKS["logit"].derivatives(y, shape, eta - np.log(shape))

    def moments(self, y: Floats, eta: Floats, shape: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return mean, mean + mean**2 / shape

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, shape: Floats) -> Floats:
        return poisson_draws(rng, rng.gamma(shape, np.exp(eta) / shape))

    def cdf(self, y: Floats, eta: Floats, shape: Floats) -> Floats:
        # The smaller of the two probabilities keeps its digits; `betaincc` is ten times slower.
        odds = eta - np.log(shape)
        first, second = np.where(odds < 0, y + 1, shape), np.where(odds < 0, shape, y + 1)
        tail = special.betainc(first, second, special.expit(-np.abs(odds)))
        return np.where(y < 0, 0.0, np.where(odds < 0, 1 - tail, tail))

    def log_cdf(self, y: Floats, eta: Floats, shape: Floats, *, upper: bool = False) -> Floats:
        odds = eta - np.log(shape)
        given = (
            (y + 1, shape, special.expit(odds)) if upper else (shape, y + 1, special.expit(-odds))
        )
        return np.log(np.where(y < 0, upper, special.betainc(*given)))


def _mixed(own: Derivatives, counted: Floats, extra: Floats) -> Derivatives:
    """Of a mixture with a constant, from those of one part and the probability of each."""
    first, second, third = own
    # Multiplying by this first lets a zero weight win over a huge derivative.
    moved = counted * extra * first
    return Derivatives(
        counted * first,
        counted * second + moved * first,
        counted * third + 3 * moved * second + moved * first * first * (extra - counted),
    )


@dataclass(frozen=True)
class ZeroInflated(Counts):
    """0 with probability `zero_prob`, and otherwise a draw from `counts`, which may be 0 too."""

    expense = 3

    counts: Counts
    zero_prob: Hyperparameter

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.zero_prob, *self.counts.hyperparameters)

    def log_kernel(self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats) -> Floats:
        kernel = self.counts.log_kernel(y, eta, *values)
        at_zero = np.log(zero_prob + (1 - zero_prob) * np.exp(np.minimum(kernel, 0)))
        return np.where(y == 0, at_zero, kernel)

    def log_constant(self, y: Floats, zero_prob: Floats, *values: Floats) -> Floats:
        return self.counts.log_constant(y, *values) + np.where(y == 0, 0, np.log1p(-zero_prob))

    def _origins(
        self, y: Floats, eta: Floats, log_odds: Floats, values: tuple[Floats, ...]
    ) -> tuple[Floats, Floats]:
        """The probabilities that a row came from `counts`, and from the extra zeros."""
        odds, zero = self.counts.log_kernel(y, eta, *values) - log_odds, y == 0
        return np.where(zero, expit(odds), 1.0), np.where(zero, expit(-odds), 0.0)

    def derivatives(
        self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats
    ) -> Derivatives:
        origins = self._origins(y, eta, special.logit(zero_prob), values)
        return _mixed(self.counts.derivatives(y, eta, *values), *origins)

    def with_first(self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats) -> Derivatives:
        first, second, _ = own = self.counts.derivatives(y, eta, *values)
        log_odds = np.log(zero_prob / (1 - zero_prob))
        counted, extra = self._origins(y, eta, log_odds, values)
        variance = counted * extra
        skew = variance * (extra - counted)
        in_odds = LINKS["logit"].derivatives(extra, counted, log_odds)
        return paired(
            _mixed(own, counted, extra),
            Derivatives(in_odds.first, in_odds.second + variance, in_odds.third - skew),
            (-variance * first, -variance * second - skew * first * first, skew * first),
        )

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return (1 - values[0]) * np.exp(eta)

    def moments(
        self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats
    ) -> tuple[Floats, Floats]:
        mean, variance = self.counts.moments(y, eta, *values)
        return (1 - zero_prob) * mean, (1 - zero_prob) * (variance + zero_prob * mean**2)

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats
    ) -> Floats:
        counts = self.counts.draw(rng, y, eta, *values)
        return np.where(rng.random(counts.shape) < zero_prob, 0.0, counts)

    def cdf(self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats) -> Floats:
        return zero_prob * (y >= 0) + (1 - zero_prob) * self.counts.cdf(y, eta, *values)

    def log_cdf(
        self, y: Floats, eta: Floats, zero_prob: Floats, *values: Floats, upper: bool = False
    ) -> Floats:
        counted = np.log1p(-zero_prob) + self.counts.log_cdf(y, eta, *values, upper=upper)
        return np.where((y < 0) == upper, np.logaddexp(np.log(zero_prob), counted), counted)
