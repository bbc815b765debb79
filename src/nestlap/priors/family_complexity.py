"""Penalised-complexity priors on the parameters of families. See `complexity`."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.priors.base import Prior
from nestlap.priors.complexity import TailStated

#: Past this, a divergence is the small difference of large terms, and its series takes over.
_LARGE = 200.0
_NORMAL_ENTROPY = (1 + math.log(2 * math.pi)) / 2
#: The Taylor coefficients in u of the Weibull's divergence.
_SQUARE, _CUBE = 0.911840330426, -0.251756414086


def _log_exponential(rate: float, divergence: Floats, fall: Floats) -> Floats:
    """Of x, if the distance √(2·divergence) is exponential and the divergence has this slope."""
    distance = np.sqrt(2 * divergence)
    return np.log(rate * fall / distance) - rate * distance


@dataclass(frozen=True, repr=False)
class PCDispersion(Prior):
    """On a negative binomial's shape n, shrinking toward the Poisson.

    The distance √(2(log n − ψ(n))) is exponential with this rate.
    """

    rate: float
    tail_index = 0.5

    def _divergence(self, x: Floats) -> tuple[Floats, Floats]:
        n = np.clip(x, 1e-100, 1e100)
        large, u = n > _LARGE, 1 / np.maximum(n, _LARGE)
        return (
            np.where(large, u / 2 + u**2 / 12 - u**4 / 120, np.log(n) - special.digamma(n)),
            np.where(large, u**2 / 2 + u**3 / 6 - u**5 / 30, special.zeta(2, n) - 1 / n),
        )

    def log_density(self, x: Floats) -> Floats:
        return _log_exponential(self.rate, *self._divergence(x))

    def cdf(self, x: Floats) -> Floats:
        return np.exp(-self.rate * np.sqrt(2 * self._divergence(x)[0]))


@dataclass(frozen=True, repr=False)
class PCDegrees(TailStated):
    """P(df < threshold) = probability, shrinking Student's t toward the normal of its variance."""

    support = (2.0, math.inf)
    tail_index = 1.0

    def _divergence(self, x: Floats) -> tuple[Floats, Floats]:
        df, u = np.clip(x, 2 + 1e-15, _LARGE), 1 / np.clip(x, _LARGE, 1e100)
        half, above = df / 2, (df + 1) / 2
        entropy = above * (special.digamma(above) - special.digamma(half))
        entropy += np.log(df - 2) / 2 + special.betaln(half, 0.5)
        fall = above / 2 * (special.zeta(2, above) - special.zeta(2, half)) + 0.5 / (df - 2)
        return (
            np.where(x > _LARGE, u**2 * (0.75 + u * (1.5 + 2.125 * u)), _NORMAL_ENTROPY - entropy),
            np.where(x > _LARGE, u**3 * (1.5 + u * (4.5 + 8.5 * u)), fall),
        )

    @cached_property
    def _rate(self) -> float:
        divergence = self._divergence(np.array(float(self.threshold)))[0]
        return -math.log(self.probability) / math.sqrt(2 * divergence)

    def log_density(self, x: Floats) -> Floats:
        return _log_exponential(self._rate, *self._divergence(x))

    def cdf(self, x: Floats) -> Floats:
        return np.exp(-self._rate * np.sqrt(2 * self._divergence(x)[0])) * (x > 2)


@dataclass(frozen=True, repr=False)
class PCWeibull(Prior):
    """On a Weibull shape a, shrinking toward the exponential, with half its mass on each side.

    The distance is exponential with this rate. With u = 1/a − 1 and Euler's γ, half its square is
    Γ(2 + u) − 1 + log a + γ·u.
    """

    rate: float
    tail_index = 0.0

    def _distance(self, x: Floats) -> tuple[Floats, Floats]:
        """The distance, which is negative above 1, and the log size of its slope."""
        a = np.clip(x, 0.01, 1e300)
        u = 1 / a - 1
        near = np.abs(u) < 1e-4
        safe, gamma = np.where(near, 1, u), special.gamma(2 + u)
        ratio = (gamma - 1 + np.log(a) + np.euler_gamma * u) / safe**2
        rise = (gamma * special.digamma(2 + u) - a + np.euler_gamma) / safe
        root = np.sqrt(2 * np.where(near, _SQUARE + _CUBE * u, ratio))
        rise = np.where(near, 2 * _SQUARE + 3 * _CUBE * u, rise)
        return u * root, np.log(rise / root) - 2 * np.log(a)

    def log_density(self, x: Floats) -> Floats:
        distance, log_slope = self._distance(x)
        return math.log(self.rate / 2) + log_slope - self.rate * np.abs(distance)

    def cdf(self, x: Floats) -> Floats:
        distance = self._distance(x)[0]
        return 0.5 + 0.5 * np.sign(distance) * np.expm1(-self.rate * np.abs(distance))
