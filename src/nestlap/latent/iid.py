"""Independent normal effects."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.base import LatentModel
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class IID(LatentModel):
    """`levels` independent N(0, sd²) effects."""

    levels: int
    sd: Hyperparameter

    @property
    def size(self) -> int:
        return self.levels

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.sd,)

    def structures(self) -> list[Sparse]:
        return [sparse.eye_array(self.levels, format="csr")]

    def coefficients(self, sd: Floats) -> list[Floats]:
        return [sd**-2]

    def log_det(self, sd: Floats) -> Floats:
        return -2 * self.levels * np.log(sd)
