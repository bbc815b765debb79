"""Coordinates u in which the posterior of the hyperparameters is compact."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Floats


@dataclass(frozen=True, eq=False)
class Coordinates:
    """On each axis, exp(u) = (exp(θ) + exp(low)) / (1 + exp(θ − high)).

    θ is a log or a logit, so a parameter that may lie at its bound has an endless plateau in θ.
    u follows θ between `low` and `high`, and beyond them is linear in the parameter itself, so
    that it ends at those two values. Infinite ones leave θ as it is.
    """

    low: Floats
    high: Floats

    @classmethod
    def plain(cls, count: int) -> "Coordinates":
        return cls(np.full(count, -np.inf), np.full(count, np.inf))

    def __getitem__(self, axis: int) -> "Coordinates":
        return Coordinates(self.low[axis], self.high[axis])

    def __call__(self, theta: Floats) -> Floats:
        if theta.ndim == 2 and theta.size and len(theta) > 500:  # NumPy is slow along a short axis
            return np.array([self[axis](values) for axis, values in enumerate(theta.T)]).T
        theta = np.minimum(np.maximum(theta, self.low - 40), self.high + 40)
        ratio: Floats | float = 1.0
        if np.isfinite(self.low).any():
            ratio = 1 + np.exp(self.low - theta)
        if np.isfinite(self.high).any():
            ratio = ratio / (1 + np.exp(theta - self.high))
        return theta + np.log(ratio)

    def theta(self, u: Floats) -> Floats:
        return u + np.log(np.expm1(self.low - u) / np.expm1(u - self.high))

    def slope(self, theta: Floats) -> Floats:
        """du/dθ."""
        inside = special.expit(theta - self.low) * special.expit(self.high - theta)
        return -np.expm1(self.low - self.high) * inside
