"""Products of two latent models: space by time, and replicates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.errors import ModelError
from nestlap.latent.base import LatentModel
from nestlap.latent.structure import check_null_space, pivots
from nestlap.priors import Hyperparameter


def _rank(model: LatentModel) -> int:
    return model.size - model.constraints().shape[0] - model.flat_directions


def _all_but_pivots(columns: Floats) -> Sparse:
    """Unit rows that complete these columns to a basis."""
    kept = np.delete(np.arange(len(columns)), pivots(columns))
    return sparse.eye_array(len(columns), format="csr")[kept]


def _spread(first: Sparse, second: Sparse) -> Sparse:
    """Independent rows that span first ⊗ anything and anything ⊗ second."""
    rows = [
        sparse.kron(first, sparse.eye_array(second.shape[1]), format="csr"),
        sparse.kron(_all_but_pivots(first.T.toarray()), second, format="csr"),
    ]
    return sparse.csr_array(sparse.vstack(rows))


@dataclass(frozen=True, eq=False)
class Kronecker(LatentModel):
    """Precision Q_main ⊗ Q_over. Element (i, j) is at i·over.size + j.

    Each model's constraints hold at every element of the other. The product has only one scale,
    so the first hyperparameter of `over`, its sd, is held at 1.
    """

    main: LatentModel
    over: LatentModel

    def __post_init__(self) -> None:
        if self.main.heavy_tails() or self.over.heavy_tails():
            raise ModelError("A model with t priors cannot be replicated. Use normal priors.")
        ranks = (model.size - model.null_space().shape[1] for model in (self.main, self.over))
        remedy = "Use fewer replicates or times, or terms without constraints such as ar1."
        check_null_space(self.size, self.size - int(np.prod(list(ranks))), remedy)

    @property
    def size(self) -> int:
        return self.main.size * self.over.size

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.main.hyperparameters + self.over.hyperparameters[1:]

    @cached_property
    def _ranks(self) -> tuple[int, int]:
        return _rank(self.main), _rank(self.over)

    def _split(self, values: tuple[Floats, ...]) -> tuple[tuple[Floats, ...], tuple[Floats, ...]]:
        count = len(self.main.hyperparameters)
        return values[:count], (np.ones(np.shape(values[0]) if values else ()), *values[count:])

    def structures(self) -> list[Sparse]:
        others = self.over.structures()
        return [sparse.kron(a, b, format="csr") for a in self.main.structures() for b in others]

    def coefficients(self, *values: Floats) -> list[Floats | float]:
        main, over = self._split(values)
        others = self.over.coefficients(*over)
        return [a * b for a in self.main.coefficients(*main) for b in others]

    def log_det(self, *values: Floats) -> Floats | float:
        main, over = self._split(values)
        return self._ranks[1] * self.main.log_det(*main) + self._ranks[0] * self.over.log_det(*over)

    def constraints(self) -> Sparse:
        return _spread(self.main.constraints(), self.over.constraints())

    def null_space(self) -> Floats:
        rows = (sparse.csr_array(model.null_space().T) for model in (self.main, self.over))
        return _spread(*rows).T.toarray()

    @property
    def flat_directions(self) -> int:
        main, over = self._ranks
        return (main + self.main.flat_directions) * (over + self.over.flat_directions) - main * over

    def mean(self) -> Floats:
        return np.repeat(self.main.mean(), self.over.size)

    def derived(self, *values: Floats) -> dict[str, Floats]:
        main, over = self._split(values)
        return self.main.derived(*main) | self.over.derived(*over)
