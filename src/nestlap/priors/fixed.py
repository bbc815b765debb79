"""A hyperparameter whose value is known."""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats
from nestlap.priors.base import Prior


@dataclass(frozen=True, repr=False)
class Fixed(Prior):
    """All the mass at `value`. The parameter is not estimated, and the evidence is given it."""

    value: float
    signed = ("value",)

    @property
    def support(self) -> tuple[float, float]:
        return self.value, self.value

    def log_density(self, x: Floats) -> Floats:
        """The log probability."""
        return np.where(x == self.value, 0.0, -np.inf)

    def cdf(self, x: Floats) -> Floats:
        return np.where(x >= self.value, 1.0, 0.0)
