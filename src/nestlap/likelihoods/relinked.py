"""A family under another link than its own, such as gamma with the identity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.priors import Hyperparameter

#: The links under which the mean is a power of a positive predictor.
POWER_LINKS = {"identity": 1.0, "inverse": -1.0, "sqrt": 2.0}
#: How many edges past its limit a predictor goes before the mean falls no further.
_DEEPEST = 100.0

#: A function of eta, and its first three derivatives.
Jet = tuple[Floats, Floats, Floats, Floats]


@dataclass(frozen=True)
class Relinked(Likelihood):
    """`family`, whose own link is `own` (identity, log or logit), with mean link⁻¹(eta).

    Where that needs eta > 0, edge·log(1 + exp(eta/edge)) takes the place of eta. It is eta itself
    to rounding from 35 edges on, and gives every predictor a valid mean, so the density stays
    smooth and normalised. A probability is kept below 1 in the same way.
    """

    family: Likelihood
    own: str
    link: str
    edge: float

    def __post_init__(self) -> None:
        shared = ("columns", "discrete", "atoms", "support")
        vars(self).update({name: getattr(self.family, name) for name in shared})
        unit = 1.0 if self.link == "log" else 40 * self.edge
        vars(self).update(expense=self.family.expense + 5, link_unit=unit)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.family.hyperparameters

    def predictor(self, mean: Floats) -> Floats:
        """The link."""
        return np.log(mean) if self.link == "log" else mean ** (1 / POWER_LINKS[self.link])

    def _own(self, eta: Floats) -> Floats:
        """The family's own predictor."""
        power = POWER_LINKS.get(self.link)
        log_mean = power * _log_positive(eta, self.edge) if power else eta
        if self.own == "logit":
            return log_mean - _log_positive(1 - eta if power else -np.expm1(eta), self.edge)
        return log_mean if self.own == "log" else np.exp(log_mean)

    def _own_jet(self, eta: Floats) -> Jet:
        power, one = POWER_LINKS.get(self.link), np.ones_like(eta)
        jet = (
            _scaled(power, _log_positive_jet(eta, self.edge))
            if power
            else (eta, one, 0 * one, 0 * one)
        )
        if self.own == "log":
            return jet
        if self.own == "identity":
            mean = np.exp(jet[0])
            return mean, *_chained((mean, mean, mean), jet)
        slope = -one if power else -np.exp(eta)
        bend = 0 * one if power else slope
        rest = 1 - eta if power else -np.expm1(eta)
        value, *slopes = _log_positive_jet(rest, self.edge)
        first, second, third = _chained(slopes, (rest, slope, bend, bend))
        return jet[0] - value, jet[1] - first, jet[2] - second, jet[3] - third

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.log_kernel(y, self._own(eta), *values)

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        return self.family.log_constant(y, *values)

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        jet = self._own_jet(eta)
        return _chained(self.family.derivatives(y, jet[0], *values), jet)

    def in_support(self, y: Floats) -> Bools:
        return self.family.in_support(y)

    def start(self, y: Floats) -> Floats:
        """Halfway to the rows' average, since a weighted fit to small responses could cross 0."""
        mean = np.abs(
            self.family.mean(self.family.start(y), *[np.ones(1)] * len(self.hyperparameters))
        )
        return self.predictor((mean + (mean.mean() or 1)) / 2)

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return self.family.mean(self._bounded(eta), *values)

    def moments(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Floats]:
        return self.family.moments(y, self._bounded(eta), *values)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.draw(rng, y, self._bounded(eta), *values)

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.cdf(y, self._bounded(eta), *values)

    def log_cdf(self, y: Floats, eta: Floats, *values: Floats, **options: Any) -> Floats:
        return self.family.log_cdf(y, self._own(eta), *values, **options)

    def _bounded(self, eta: Floats) -> Floats:
        """`_own` for predictions, which a remote chance of eta < 0 must not make infinite."""
        lowest = {"log": -np.inf, "inverse": 0.0}.get(self.link, -_DEEPEST * self.edge)
        return self._own(np.maximum(eta, lowest))


def _log_positive(x: Floats, edge: float) -> Floats:
    """log(edge·log(1 + exp(x/edge)))."""
    z = x / edge
    held = np.maximum(z, -36)
    return np.log(edge * np.logaddexp(0, held)) + (z - held)


def _log_positive_jet(x: Floats, edge: float) -> Jet:
    z = np.maximum(x / edge, -36)
    rest = special.expit(-z)
    first = special.expit(z) / np.logaddexp(0, z)
    # Far below 0 both terms are near 1, and their difference is −exp(z)/2.
    apart = np.where(z < -12, -np.exp(np.minimum(z, 0)) / 2, rest - first) * (z > -36)
    second = first * apart
    third = np.where(z < -12, second, second * (apart - first) - first * rest * special.expit(z))
    return _log_positive(x, edge), first / edge, second / edge**2, third / edge**3


def _scaled(factor: float, jet: Jet) -> Jet:
    return factor * jet[0], factor * jet[1], factor * jet[2], factor * jet[3]


def _chained(outer: Sequence[Floats], inner: Jet) -> Derivatives:
    """The derivatives of f(g(eta)), from those of f at g(eta)."""
    (first, second, third), (_, slope, bend, twist) = outer, inner
    return Derivatives(
        first * slope,
        second * slope**2 + first * bend,
        third * slope**2 * slope + 3 * second * slope * bend + first * twist,
    )
