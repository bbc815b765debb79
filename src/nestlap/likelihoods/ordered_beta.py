"""Shares that reach 0 and 1, all explained by one predictor (Kubinec's ordered beta model)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.links import LINKS, softplus
from nestlap.likelihoods.proportions import Beta
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class OrderedBeta(Likelihood):
    """P(y > 0) = expit(eta − low) and P(y = 1) = expit(eta − high); between them y is `beta`.

    The cutpoints low and high lie `gap` apart, around `middle`.
    """

    beta: Beta
    middle: Hyperparameter
    gap: Hyperparameter
    atoms = (0.0, 1.0)
    support = "a number from 0 to 1"
    expense = 15

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.beta.precision, self.middle, self.gap

    def derived(self, *values: Floats) -> dict[str, Floats]:
        low, high = _cutpoints(values)
        return {"cutpoint[0]": low, "cutpoint[1]": high}

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        (low, high), inside = _cutpoints(values), _is_inside(y)
        above = softplus(np.where(y == 1, high, low) - eta)
        below = softplus(eta - np.where(y == 0, low, high))
        share = self.beta.log_kernel(np.where(inside, y, 0.5), eta, values[0])
        return np.where(inside, share, 0) - (y > 0) * above - (y < 1) * below

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        inside = _is_inside(y)
        share = self.beta.log_constant(np.where(inside, y, 0.5), values[0])
        return np.where(inside, share + np.log(-np.expm1(-values[2])), 0)

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        (low, high), inside = _cutpoints(values), _is_inside(y)
        orders = zip(
            self.beta.derivatives(np.where(inside, y, 0.5), eta, values[0]),
            LINKS["logit"].success_derivatives(eta - np.where(y == 1, high, low)),
            LINKS["logit"].failure_derivatives(eta - np.where(y == 0, low, high)),
            strict=True,
        )
        return Derivatives(
            *(np.where(inside, own, 0) + (y > 0) * up + (y < 1) * down for own, up, down in orders)
        )

    def in_support(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= 1)

    def start(self, y: Floats) -> Floats:
        return special.logit(np.clip(y, 0.02, 0.98))

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        _, between, one = _masses(eta, values)
        return between * special.expit(eta) + one

    def moments(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Floats]:
        (zero, between, one), mean = _masses(eta, values), self.mean(eta, *values)
        share, variance = self.beta.moments(y, eta, values[0])
        ends = zero * mean**2 + one * (1 - mean) ** 2
        return mean, ends + between * (variance + (share - mean) ** 2)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *values: Floats) -> Floats:
        (low, high), eta = _cutpoints(values), np.broadcast_arrays(eta, *values)[0]
        hidden, share = rng.logistic(eta), self.beta.draw(rng, y, eta, values[0])
        return np.where(hidden < low, 0.0, np.where(hidden > high, 1.0, share))

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        zero, between, one = _masses(eta, values)
        share = self.beta.cdf(np.clip(y, 0, 1), eta, values[0])
        return (y >= 0) * zero + between * share + (y >= 1) * one

    def log_cdf(self, y: Floats, eta: Floats, *values: Floats, upper: bool = False) -> Floats:
        if not upper:
            return np.log(self.cdf(y, eta, *values))
        zero, between, one = _masses(eta, values)
        share = np.exp(self.beta.log_cdf(np.clip(y, 0, 1), eta, values[0], upper=True))
        return np.log((y < 0) * zero + between * share + (y < 1) * one)


def _is_inside(y: Floats) -> Bools:
    return (y > 0) & (y < 1)


def _cutpoints(values: tuple[Floats, ...]) -> tuple[Floats, Floats]:
    _, middle, gap = values
    return middle - gap / 2, middle + gap / 2


def _masses(eta: Floats, values: tuple[Floats, ...]) -> tuple[Floats, Floats, Floats]:
    """The probabilities of 0, of a value between, and of 1."""
    low, high = _cutpoints(values)
    between = special.expit(eta - low) * special.expit(high - eta) * -np.expm1(low - high)
    return special.expit(low - eta), between, special.expit(eta - high)
