"""The contract of a latent Gaussian model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.linalg.determinant import Determinant
from nestlap.priors import Hyperparameter, StudentT


class HeavyTail(NamedTuple):
    """`combination @ x` has this prior, whose centre it takes at the model's `mean`."""

    combination: Floats
    #: The change in x that moves this combination, and none that has another prior.
    direction: Floats
    prior: StudentT


class LatentModel(ABC):
    """A Gaussian vector x with sparse precision Q = Σ cₖ Sₖ.

    The symmetric matrices Sₖ are fixed and only the coefficients cₖ move with the
    hyperparameters, so one piece of code refills, batches and differentiates every model.
    The values of `hyperparameters` arrive as positional arguments, in order, each an array over
    a batch of points.

    On the subspace where `constraints() @ x = 0`, in orthonormal coordinates, the log density is

        (log_det − rank·log 2π − (x − mean)ᵀ Q (x − mean)) / 2,

    with rank = size − constraints − flat_directions.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of x."""

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """The parameters that the methods read. Other parts of a model may share them."""
        return ()

    @abstractmethod
    def structures(self) -> Sequence[Sparse]:
        """The matrices Sₖ."""

    @abstractmethod
    def coefficients(self, /, *values: Any, **unused: Any) -> Sequence[Floats | float]:
        """The coefficients cₖ, smooth in the values."""

    def log_det(self, /, *values: Any, **unused: Any) -> Floats | float:
        """The log product of the nonzero eigenvalues of Q on the constrained subspace.

        By default Q is factored at each point, which a closed form saves.
        """
        coefficients = np.broadcast_arrays(*self.coefficients(*values))
        return self.determinant.log_det(np.stack(coefficients, axis=-1, dtype=float))

    @cached_property
    def determinant(self) -> Determinant:
        """What factors Q for the default `log_det`."""
        return Determinant(self.structures(), self.constraints().toarray(), self.null_space())

    def constraints(self) -> Sparse:
        """Independent rows C with C x = 0."""
        return _no_rows(self.size)

    def null_space(self) -> Floats:
        """Independent columns that span the null space of Q, before any constraint."""
        return np.zeros((self.size, 0))

    @property
    def flat_directions(self) -> int:
        """How many null directions the constraints leave."""
        return 0

    def heavy_tails(self) -> Sequence[HeavyTail]:
        """The t priors of combinations of x that Q leaves flat."""
        return ()

    @property
    def improper_directions(self) -> int:
        """The flat directions that have no t prior. Any makes the prior improper."""
        return self.flat_directions - len(self.heavy_tails())

    def mean(self) -> Floats:
        """The prior mean, which must meet the constraints."""
        return np.zeros(self.size)

    def mean_slopes(self) -> Mapping[str, Floats]:
        """What the prior mean gains per unit of some of the likelihood's parameters, by name.

        Each must move the predictor of every row by the same amount.
        """
        return {}

    def derived(self, /, *values: Any, **unused: Any) -> dict[str, Floats]:
        """Reported quantities that are functions of several hyperparameters, by name."""
        return {}


@lru_cache(maxsize=64)
def _no_rows(size: int) -> Sparse:
    """SciPy's constructor is slow enough to show in the time of a small fit."""
    return sparse.csr_array((0, size))
