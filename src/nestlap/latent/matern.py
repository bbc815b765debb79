"""The Matérn field as the solution of a stochastic PDE on a mesh."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.areal import components
from nestlap.latent.base import LatentModel
from nestlap.linalg.pencil import Pencil
from nestlap.priors import Hyperparameter


@dataclass(frozen=True, eq=False)
class Matern(LatentModel):
    """Precision τ²·(κ²C + G) C⁻¹ (κ²C + G) (Lindgren, Rue and Lindström, 2011, with α = 2).

    C is the diagonal `mass` and G the `stiffness` of linear elements. The smoothness is
    ν = 2 − dimension/2, the range is √(8ν)/κ, and τ gives the marginal `sd` far from the boundary.
    """

    mass: Floats
    stiffness: Sparse
    dimension: int
    sd: Hyperparameter
    range: Hyperparameter

    @property
    def size(self) -> int:
        return len(self.mass)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.range

    @cached_property
    def _pencil(self) -> Pencil:
        kappa2, _ = self._squared_scales(np.ones(()), np.array(self.range.start))
        nullity = int(components(self.stiffness).max()) + 1
        return Pencil(self.stiffness, self.mass, nullity, float(kappa2))

    def _squared_scales(self, sd: Floats, length: Floats) -> tuple[Floats, Floats]:
        """κ² and τ²."""
        smoothness = 2 - self.dimension / 2
        kappa2 = 8 * smoothness / length**2
        constant = math.gamma(smoothness) / (4 * math.pi) ** (self.dimension / 2)
        # At so long a range the field is one constant, whose precision τ²κ⁴ is kept exactly.
        held = np.maximum(kappa2, self._least_kappa2)
        return held, constant / (kappa2**smoothness * sd**2) * (kappa2 / held) ** 2

    def structures(self) -> list[Sparse]:
        squared = self.stiffness @ sparse.diags_array(1 / self.mass) @ self.stiffness
        return [sparse.diags_array(self.mass, format="csr"), self.stiffness, squared]

    def coefficients(self, sd: Floats, length: Floats) -> list[Floats]:
        kappa2, tau2 = self._squared_scales(sd, length)
        return [tau2 * kappa2**2, 2 * tau2 * kappa2, tau2]

    def log_det(self, sd: Floats, length: Floats) -> Floats:
        kappa2, tau2 = self._squared_scales(sd, length)
        return self.size * np.log(tau2) + 2 * self._pencil.log_det(kappa2) - np.log(self.mass).sum()

    @cached_property
    def _least_kappa2(self) -> float:
        """Below this, the κ⁴ part of the precision is lost in the rounding of the rest."""
        return 1e-7 * math.sqrt(
            np.sum(self.stiffness.diagonal() ** 2 / self.mass) / self.mass.sum()
        )
