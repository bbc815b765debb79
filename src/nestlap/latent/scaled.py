"""Independent normal effects on the scale of the noise, as in Zellner's g-prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.base import LatentModel
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class NoiseScaled(LatentModel):
    """`effects` independent N(0, g·sigma²) effects, where `sigma` is also the likelihood's."""

    effects: int
    g: Hyperparameter
    sigma: Hyperparameter

    @property
    def size(self) -> int:
        return self.effects

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.g, self.sigma

    def structures(self) -> list[Sparse]:
        return [sparse.eye_array(self.effects, format="csr")]

    def coefficients(self, g: Floats, sigma: Floats) -> list[Floats]:
        return [1 / (g * sigma**2)]

    def log_det(self, g: Floats, sigma: Floats) -> Floats:
        return -self.effects * (np.log(g) + 2 * np.log(sigma))
