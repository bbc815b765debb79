"""A latent model in other orthonormal coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.latent.base import LatentModel
from nestlap.priors import Hyperparameter


@dataclass(frozen=True, eq=False)
class Rebased(LatentModel):
    """The coordinates z of `model`'s vector x = basis @ z.

    The orthonormal `basis` spans either everything, or the constrained subspace of a model that
    has no flat directions; then z is free.
    """

    model: LatentModel
    basis: Sparse

    @classmethod
    def starting_with(cls, model: LatentModel, first: Ints) -> "Rebased":
        """The same elements, with these moved to the front."""
        order = np.concatenate([first, np.delete(np.arange(model.size), first)])
        return cls(model, sparse.eye_array(model.size, format="csr")[order].T.tocsr())

    @classmethod
    def unconstrained(cls, model: LatentModel) -> "Rebased":
        """Free coordinates: dense in the constrained elements, then the others as they are."""
        rows, identity = model.constraints().toarray(), np.eye(model.size)
        bound = rows.any(axis=0)
        columns = [identity[:, bound] @ linalg.null_space(rows[:, bound]), identity[:, ~bound]]
        return cls(model, sparse.csr_array(np.hstack(columns)))

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.model.hyperparameters

    def structures(self) -> list[Sparse]:
        rotated = (self.basis.T @ matrix @ self.basis for matrix in self.model.structures())
        return [sparse.csr_array((matrix + matrix.T) / 2) for matrix in rotated]

    def coefficients(self, *values: Floats) -> Sequence[Floats | float]:
        return self.model.coefficients(*values)

    def log_det(self, *values: Floats) -> Floats | float:
        return self.model.log_det(*values)

    def constraints(self) -> Sparse:
        free = self.size < self.model.size
        return super().constraints() if free else self.model.constraints() @ self.basis

    def null_space(self) -> Floats:
        free = self.size < self.model.size
        return super().null_space() if free else self.basis.T @ self.model.null_space()

    @property
    def flat_directions(self) -> int:
        return self.model.flat_directions

    def mean(self) -> Floats:
        return self.model.mean() @ self.basis

    def derived(self, *values: Floats) -> dict[str, Floats]:
        return self.model.derived(*values)
