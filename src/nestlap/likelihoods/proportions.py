"""Families built on the beta distribution, with shapes a = precision·p and b = precision·(1 − p).

Each log density is a function of a plus one of b, so the two sides are worked alike.
"""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.binomial import Binomial
from nestlap.likelihoods.links import LINKS, check_link
from nestlap.likelihoods.special import (
    Triple,
    gamma_remainder,
    log_choose,
    log_rising_ratio,
    remainder_derivatives,
    rising_derivatives,
)
from nestlap.likelihoods.tails import beta_below, beta_cdf, log_beta_tail
from nestlap.priors import Hyperparameter

#: Past so many successes, quadrature is quicker than adding up their probabilities.
_MOST_SUMMED = 1000

#: Below this log probability a shape could underflow, and log Γ(shape) is −log shape to rounding.
LOG_FLOOR = -500.0


def _shape(log_p: Floats, precision: Floats) -> Floats:
    return precision * np.exp(np.maximum(log_p, LOG_FLOOR))


def _through_link(scaled: Triple, log_p: Derivatives) -> Derivatives:
    """The derivatives in eta of f(a), from (a f′, a² f″, a³ f‴) and those of log a."""
    first, second, third = scaled[0], scaled[0] + scaled[1], scaled[0] + 3 * scaled[1] + scaled[2]
    # Where the shape is at its floor f is linear in log a, and only rounding is left in these.
    linear = np.abs(log_p.first) > -LOG_FLOOR
    second, third = np.where(linear, 0, second), np.where(linear, 0, third)
    slope, bend = log_p.first, log_p.second
    return Derivatives(
        first * slope,
        second * slope * slope + first * bend,
        third * slope * slope * slope + 3 * second * slope * bend + first * log_p.third,
    )


@dataclass(frozen=True)
class _BetaShapes(Likelihood):
    precision: Hyperparameter
    link: str = "logit"

    def __post_init__(self) -> None:
        check_link(self.link)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.precision,)

    def mean(self, eta: Floats, precision: Floats) -> Floats:
        return LINKS[self.link].probability(eta)

    def _log_sides(self, eta: Floats) -> tuple[Floats, Floats]:
        return LINKS[self.link].log_sides(eta)

    def _shapes(self, eta: Floats, precision: Floats) -> tuple[Floats, Floats]:
        log_p, log_q = self._log_sides(eta)
        return _shape(log_p, precision), _shape(log_q, precision)

    def _both_sides(self, eta: Floats, in_a: Triple, in_b: Triple) -> Derivatives:
        up = _through_link(in_a, LINKS[self.link].success_derivatives(eta))
        down = _through_link(in_b, LINKS[self.link].failure_derivatives(eta))
        return Derivatives(*(one + other for one, other in zip(up, down, strict=True)))


@dataclass(frozen=True)
class Beta(_BetaShapes):
    """Shares with mean p = link⁻¹(eta) and variance p(1 − p)/(1 + precision)."""

    support = "a number strictly between 0 and 1"
    expense = 12

    def log_kernel(self, y: Floats, eta: Floats, precision: Floats) -> Floats:
        def side(log_p: Floats, log_y: Floats) -> tuple[Floats, Floats]:
            floored = np.maximum(log_p, LOG_FLOOR)
            p = np.exp(floored)
            # The added y − p cancels between the sides, and leaves each of second order.
            divergence = p * (log_p - log_y + np.expm1(log_y - floored))
            return divergence, log_p - floored - gamma_remainder(precision * p)

        log_p, log_q = self._log_sides(eta)
        (up, above), (down, below) = side(log_p, np.log(y)), side(log_q, np.log1p(-y))
        return above + below - precision * (up + down)

    def log_constant(self, y: Floats, precision: Floats) -> Floats:
        return gamma_remainder(precision) - np.log(y * (1 - y))

    def derivatives(self, y: Floats, eta: Floats, precision: Floats) -> Derivatives:
        def side(log_p: Floats, log_y: Floats) -> Triple:
            """Of a·(1 + log y − log p) − L(a); the added a and b sum to a constant."""
            shape, exact = _shape(log_p, precision), precision * np.exp(log_p)
            first, second, third = remainder_derivatives(shape)
            return exact * (log_y - log_p) - first, -exact - second, exact - third

        log_p, log_q = self._log_sides(eta)
        return self._both_sides(eta, side(log_p, np.log(y)), side(log_q, np.log1p(-y)))

    def in_support(self, y: Floats) -> Bools:
        return (y > 0) & (y < 1)

    def start(self, y: Floats) -> Floats:
        # A few shares at an edge would be far starts. If all are there, that is their scale.
        clipped = np.clip(y, 1e-4, 1 - 1e-4)
        return LINKS[self.link].predictor(clipped if np.ptp(clipped) else y)

    def moments(self, y: Floats, eta: Floats, precision: Floats) -> tuple[Floats, Floats]:
        p = self.mean(eta, precision)
        return p, p * (1 - p) / (1 + precision)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, precision: Floats) -> Floats:
        return rng.beta(*self._shapes(eta, precision))

    def cdf(self, y: Floats, eta: Floats, precision: Floats) -> Floats:
        return beta_cdf(*self._shapes(eta, precision), y)

    def log_cdf(self, y: Floats, eta: Floats, precision: Floats, *, upper: bool = False) -> Floats:
        a, b = self._shapes(eta, precision)
        return log_beta_tail(b, a, 1 - y) if upper else log_beta_tail(a, b, y)


@dataclass(frozen=True)
class BetaBinomial(_BetaShapes):
    """y = (successes, trials), where each row's own probability is beta with mean link⁻¹(eta).

    Two trials of a row have correlation 1/(1 + precision).
    """

    columns = Binomial.columns
    discrete = True
    support = Binomial.support
    expense = 22

    def log_kernel(self, y: Floats, eta: Floats, precision: Floats) -> Floats:
        def side(log_p: Floats, count: Floats) -> Floats:
            floored = np.maximum(log_p, LOG_FLOOR)
            rising = count * floored + log_rising_ratio(_shape(log_p, precision), count)
            return rising + (count > 0) * (log_p - floored)

        log_p, log_q = self._log_sides(eta)
        return side(log_p, y[0]) + side(log_q, y[1] - y[0])

    def log_constant(self, y: Floats, precision: Floats) -> Floats:
        return log_choose(y[1], y[0]) - log_rising_ratio(precision, y[1])

    def derivatives(self, y: Floats, eta: Floats, precision: Floats) -> Derivatives:
        a, b = self._shapes(eta, precision)
        return self._both_sides(
            eta, rising_derivatives(a, y[0]), rising_derivatives(b, y[1] - y[0])
        )

    def in_support(self, y: Floats) -> Bools:
        return Binomial(self.link).in_support(y)

    def start(self, y: Floats) -> Floats:
        return Binomial(self.link).start(y)

    def moments(self, y: Floats, eta: Floats, precision: Floats) -> tuple[Floats, Floats]:
        p, trials = self.mean(eta, precision), y[1]
        return trials * p, trials * p * (1 - p) * (precision + trials) / (precision + 1)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, precision: Floats) -> Floats:
        probability = rng.beta(*self._shapes(eta, precision))
        return rng.binomial(y[1].astype(np.int64), probability).astype(float)

    def cdf(self, y: Floats, eta: Floats, precision: Floats) -> Floats:
        successes, trials = y
        a, b = self._shapes(eta, precision)
        if successes.max(initial=0) > _MOST_SUMMED:
            # The trials are uniform variables, and the one of rank k + 1 must lie above p.
            k = np.clip(successes, 0, np.maximum(trials - 1, 0))
            below = beta_below((a, b), (k + 1, np.maximum(trials - k, 1)))
            return np.where(successes >= trials, 1, below * (successes >= 0))
        log_mass = self.log_density(np.stack([np.zeros_like(trials), trials]), eta, precision)
        total = np.zeros_like(log_mass)
        for count in range(int(successes.max(initial=0)) + 1):
            total += np.exp(np.where(count <= successes, log_mass, -np.inf))
            left = np.maximum(trials - count, 1)
            log_mass = log_mass + np.log(left * (a + count) / ((count + 1) * (b + (left - 1))))
        return np.minimum(total, 1)
