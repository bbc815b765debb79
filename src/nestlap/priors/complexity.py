"""Penalised-complexity priors, each stated by one tail probability.

Each is exponential in the distance √(2·KL) from a simpler base model (Simpson, Rue, Riebler,
Martins and Sørbye, 2017).
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.priors.base import Prior
from nestlap.priors.standard import Exponential


@dataclass(frozen=True, repr=False)
class TailStated(Prior):
    """A prior that is stated by the probability on one side of a threshold."""

    threshold: float
    probability: float

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.support
        if not (self.probability < 1 and low < self.threshold < high):
            raise ModelError(
                f"{self!r} needs a threshold between {low:g} and {high:g}, and then a "
                "probability between 0 and 1."
            )


@dataclass(frozen=True, repr=False)
class PCSd(TailStated):
    """P(sd > threshold) = probability: an exponential that shrinks toward no effect."""

    @property
    def _exponential(self) -> Exponential:
        return Exponential(-math.log(self.probability) / self.threshold)

    def log_density(self, x: Floats) -> Floats:
        return self._exponential.log_density(x)

    def cdf(self, x: Floats) -> Floats:
        return self._exponential.cdf(x)


@dataclass(frozen=True, repr=False)
class PCRange(TailStated):
    """P(range < threshold) = probability: range^(−dimension/2) is exponential.

    It shrinks toward a constant field. A `matern` term sets the dimension.
    """

    dimension: int = field(default=2, repr=False)

    @property
    def tail_index(self) -> float:
        return self.dimension / 2

    def _hazard(self, x: Floats) -> Floats:
        return -math.log(self.probability) * (self.threshold / x) ** self.tail_index

    def log_density(self, x: Floats) -> Floats:
        hazard = self._hazard(x)
        return np.log(self.tail_index * hazard / x) - hazard

    def cdf(self, x: Floats) -> Floats:
        return np.exp(-self._hazard(x))


@dataclass(frozen=True, repr=False)
class PCCorrelation(TailStated):
    """P(|rho| > threshold) = probability, shrinking toward 0: the distance is √−log(1 − rho²)."""

    support = (-1.0, 1.0)

    @property
    def _rate(self) -> float:
        return -math.log(self.probability) / math.sqrt(-math.log1p(-(self.threshold**2)))

    def log_density(self, x: Floats) -> Floats:
        square = np.clip(x * x, 1e-300, 1 - 1e-16)
        distance = np.sqrt(-np.log1p(-square))
        slope = np.sqrt(square) / ((1 - square) * distance)
        return np.log(self._rate / 2 * slope) - self._rate * distance

    def cdf(self, x: Floats) -> Floats:
        return 0.5 - 0.5 * np.sign(x) * np.expm1(-self._rate * np.sqrt(-np.log1p(-x * x)))


@dataclass(frozen=True, repr=False)
class _BoundedDistance(TailStated):
    """The distance has a largest value, so the exponential is cut there.

    `probability` is that of lying nearer to the base model than the threshold does.
    """

    @abstractmethod
    def _distance(self, x: Floats) -> tuple[Floats, Floats]:
        """The distance as a share of its largest value, and the size of its derivative."""

    @cached_property
    def _rate(self) -> float:
        reach = self._distance(np.array(self.threshold))[0]
        low, high = -500.0, 1e9
        for _ in range(100):
            rate = (low + high) / 2
            too_far = self._within(reach, rate) < self.probability
            low, high = (rate, high) if too_far else (low, rate)
        return rate

    @staticmethod
    def _within(distance: Floats, rate: float) -> Floats:
        return distance * special.exprel(-rate * distance) / special.exprel(-rate)

    def log_density(self, x: Floats) -> Floats:
        distance, slope = self._distance(x)
        return np.log(slope / special.exprel(-self._rate)) - self._rate * distance


@dataclass(frozen=True, repr=False)
class PCPersistence(_BoundedDistance):
    """P(rho > threshold) = probability, shrinking toward 1: the distance is √(1 − rho)."""

    support = (-1.0, 1.0)
    signed = ("threshold",)

    def _distance(self, x: Floats) -> tuple[Floats, Floats]:
        distance = np.sqrt((1 - x) / 2)
        return distance, 0.25 / np.maximum(distance, 1e-9)

    def cdf(self, x: Floats) -> Floats:
        return 1 - self._within(self._distance(x)[0], self._rate)


@dataclass(frozen=True, repr=False)
class PCPhi(_BoundedDistance):
    """P(phi < threshold) = probability for the spatial share of `bym2`, shrinking toward 0.

    The squared distance is Σ z − log(1 + z) with z = phi·(γ − 1), over the variances γ of the
    Besag field along its eigenvectors. The term supplies them as `spectrum`, pairs of γ and its
    multiplicity. Directions that the field's constraints remove do not count.
    """

    spectrum: tuple[tuple[float, float], ...] = field(default=(), repr=False)
    support = (0.0, 1.0)

    @cached_property
    def _spectrum(self) -> Floats:
        if not self.spectrum:
            raise ModelError(f"{self!r} depends on a graph, so it suits only the phi of bym2.")
        return np.array(self.spectrum).T

    def _unscaled(self, x: Floats) -> tuple[Floats, Floats]:
        variances, counts = self._spectrum
        z = np.asarray(x)[..., None] * (variances - 1)
        weights = counts * (variances - 1) ** 2
        per_phi = np.sqrt(log1p_remainder(z) @ weights)
        return x * per_phi, (1 / (1 + z)) @ weights / (2 * per_phi)

    def _distance(self, x: Floats) -> tuple[Floats, Floats]:
        largest = self._unscaled(np.array(1.0))[0]
        distance, slope = self._unscaled(x)
        return distance / largest, slope / largest

    def cdf(self, x: Floats) -> Floats:
        return self._within(self._distance(x)[0], self._rate)


def log1p_remainder(z: Floats) -> Floats:
    """(z − log(1 + z))/z², which is 1/2 at 0."""
    small = np.abs(z) < 0.01
    safe = np.where(small, 1.0, z)
    series = np.polynomial.polynomial.polyval(-z * small, 1 / np.arange(2, 10))
    return np.where(small, series, (safe - np.log1p(safe)) / safe**2)
