"""A Matérn field as the few sites that see it do. It stands in for the field during a fit."""

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.base import LatentModel
from nestlap.latent.matern import Matern
from nestlap.linalg.condensation import Condensed
from nestlap.priors import Hyperparameter


class CondensedMatern(LatentModel):
    """The vector `basis @ x`, for an isotropic field x and a few independent rows."""

    def __init__(self, field: Matern, basis: Sparse) -> None:
        self._field, least = field, field.least_kappa2
        self._table = Condensed(field.stiffness, field.mass, field.noise_variances, basis, least)

    @property
    def size(self) -> int:
        return self._table.precisions.shape[1]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self._field.hyperparameters

    def structures(self) -> list[Sparse]:
        full = sparse.csr_array(np.ones((self.size, self.size)))
        pattern = full.indices, full.indptr
        return [sparse.csr_array((each.ravel(), *pattern)) for each in self._table.precisions]

    def coefficients(self, sd: Floats, length: Floats) -> list[Floats]:
        kappa2, tau2 = self._field.squared_scales(sd, length)
        return list(tau2 * np.moveaxis(self._table.weights(kappa2), -1, 0))

    def log_det(self, sd: Floats, length: Floats) -> Floats:
        kappa2, tau2 = self._field.squared_scales(sd, length)
        return self.size * np.log(tau2) + self._table.log_det(kappa2)
