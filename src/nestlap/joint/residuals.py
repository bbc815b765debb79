"""Gaussian rows whose residuals are correlated, with a sparse precision R(θ).

rᵀR r = Σᵢ (Σⱼ Rᵢⱼ)·rᵢ² − Σ_{i<j} Rᵢⱼ·(rᵢ − rⱼ)². So with a line for each row, and one for each
difference of two rows that R joins, the lines are independent, with precisions of either sign.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.errors import DataError, ModelError
from nestlap.latent import LatentModel
from nestlap.likelihoods import Derivatives, GaussianSite, Likelihood
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class CorrelatedGaussian(Likelihood):
    """y − eta has the distribution of `residual`, over the observed rows in order.

    The methods take the `y` of `lines`: each line's value, and its number.
    """

    residual: LatentModel

    def __post_init__(self) -> None:
        residual = self.residual
        if residual.constraints().shape[0] or residual.flat_directions or residual.mean().any():
            raise ModelError(
                f"{type(residual).__name__} cannot describe residuals, which need a mean of zero "
                "and a proper prior without constraints. Use it as a term instead."
            )

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.residual.hyperparameters

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        joined = sum(abs(sparse.csr_array(matrix)) for matrix in self.residual.structures())
        return sparse.triu(joined, 1).nonzero()

    @cached_property
    def _weights(self) -> Floats:
        """Of each structure on each line."""
        matrices = [sparse.csr_array(matrix, dtype=float) for matrix in self.residual.structures()]
        if not len(self._pairs[0]):
            return np.array([matrix.diagonal() for matrix in matrices])
        return np.array(
            [np.append(matrix.sum(axis=1), -matrix[self._pairs]) for matrix in matrices]
        )

    def lines(self, y: Floats) -> tuple[Sparse, Floats]:
        if y.shape != (self.residual.size,):
            raise DataError(
                f"The residuals' model has size {self.residual.size}, but {y.shape[-1]} rows have "
                "a response. Build it on those rows alone."
            )
        rows, (first, second) = sparse.eye_array(len(y), format="csr"), self._pairs
        matrix = sparse.vstack([rows, rows[first] - rows[second]], format="csr")
        return matrix, np.stack([matrix @ y, np.arange(matrix.shape[0])])

    def gaussian_site(self, y: Floats) -> GaussianSite:
        y = np.atleast_2d(y)
        return GaussianSite(y[0], self._weights.take(y[-1].astype(np.intp), axis=1))

    def noise_coefficients(self, *values: Floats) -> Floats:
        shape, flat = _flattened(values)
        each = np.broadcast_arrays(np.zeros(math.prod(shape)), *self.residual.coefficients(*flat))
        return np.stack(each[1:], axis=-1, dtype=float).reshape(*shape[:-1], -1)

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return -0.5 * self._precision(y, values) * (y[0] - eta) ** 2

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        """Shared evenly among the lines."""
        shape, flat = _flattened(values)
        whole = self.residual.log_det(*flat) - self.residual.size * math.log(2 * math.pi)
        share = np.full(y.shape[-1], 0.5 / self._weights.shape[1])
        return np.broadcast_to(whole, math.prod(shape)).reshape(shape) * share

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        first = (precision := self._precision(y, values)) * (y[0] - eta)
        zero = np.zeros_like(first)
        return Derivatives(first, zero - precision, zero)

    def _precision(self, y: Floats, values: tuple[Floats, ...]) -> Floats:
        return self.gaussian_site(y).precision(self.noise_coefficients(*values))

    def safe_precision(self, y: Floats, precision: Floats) -> Floats:
        """Together the lines are concave."""
        return precision

    def start(self, y: Floats) -> Floats:
        return y[0]

    def derived(self, *values: Floats) -> dict[str, Floats]:
        return self.residual.derived(*values)

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return eta

    def _lacks(self, method: str) -> ModelError:
        return ModelError(
            "This needs independent rows, but the residuals are correlated. Use the link or "
            "response scale."
        )


def _flattened(values: tuple[Floats, ...]) -> tuple[tuple[int, ...], list[Floats]]:
    """The values' common shape, and the values as a latent model takes them."""
    shape = np.broadcast_shapes((1,), *map(np.shape, values))
    return shape, [np.broadcast_to(value, shape).ravel() for value in values]
