"""Latent models whose precision is one fixed matrix over sd²."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.errors import LimitError
from nestlap.latent.base import LatentModel
from nestlap.linalg import SparseCholesky
from nestlap.linalg.pencil import DENSE_SIZE
from nestlap.priors import Hyperparameter

#: Each null direction is a dense column in every solve, which limits their number and length.
MOST_NULL_DIRECTIONS, MOST_NULL_ENTRIES = 1_000, 30_000_000


@dataclass(frozen=True, eq=False)
class Structure:
    """A positive semi-definite matrix R, with what its density needs.

    An `anchor` is a fixed precision added to R/sd², which gives a proper prior to directions
    that R leaves flat. `rank` is that of R alone. `null_space` and `log_pseudo_det` (the log
    product of nonzero eigenvalues) are those of the sum at sd = 1. The constraints only choose
    a position along null directions. `total_variance` is the trace of the pseudo-inverse, where
    it is known.
    """

    matrix: Sparse
    rank: int
    log_pseudo_det: float
    null_space: Floats
    constraints: Sparse
    anchor: Sparse | None = None
    total_variance: float = np.nan

    def times(self, factor: float) -> "Structure":
        """With R multiplied by `factor`."""
        log_det = self.log_pseudo_det + self.rank * np.log(factor)
        matrix, variance = self.matrix * factor, self.total_variance / factor
        return replace(self, matrix=matrix, log_pseudo_det=log_det, total_variance=variance)

    @cached_property
    def log_det(self) -> float:
        """`log_pseudo_det` on the constrained subspace.

        That subspace is tilted from the range of R by the principal angles between the
        constraints and the null space, and each angle contributes its squared cosine.
        """
        overlap = self.constraints @ np.linalg.qr(self.null_space).Q
        gram = (self.constraints @ self.constraints.T).toarray()
        tilt = np.linalg.slogdet(overlap @ overlap.T)[1] - np.linalg.slogdet(gram)[1]
        return float(self.log_pseudo_det + tilt)


@dataclass(frozen=True, eq=False)
class Structured(LatentModel):
    """Precision R/sd²: random walks, seasonal patterns, Besag fields and pedigrees."""

    structure: Structure
    sd: Hyperparameter

    @property
    def size(self) -> int:
        return self.structure.matrix.shape[0]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.sd,)

    def structures(self) -> list[Sparse]:
        anchor = self.structure.anchor
        return [self.structure.matrix] + ([] if anchor is None else [anchor])

    def coefficients(self, sd: Floats) -> list[Floats]:
        return [sd**-2] + ([] if self.structure.anchor is None else [np.ones_like(sd)])

    def log_det(self, sd: Floats) -> Floats:
        return self.structure.log_det - 2 * self.structure.rank * np.log(sd)

    def constraints(self) -> Sparse:
        return self.structure.constraints

    def null_space(self) -> Floats:
        return self.structure.null_space

    @property
    def flat_directions(self) -> int:
        return self.structure.null_space.shape[1] - self.structure.constraints.shape[0]


def check_null_space(size: int, directions: int, remedy: str) -> None:
    """Refuse a null space that is too large, before it is allocated."""
    if directions > MOST_NULL_DIRECTIONS or size * directions > MOST_NULL_ENTRIES:
        raise LimitError(
            f"This needs {directions:,} constraints on {size:,} elements. The limits are "
            f"{MOST_NULL_DIRECTIONS:,} constraints, and {MOST_NULL_ENTRIES:,} for the product of "
            f"the two numbers. {remedy}"
        )


def pivots(columns: Floats) -> Ints:
    """One row for each column, such that those rows form a well-conditioned matrix."""
    if not columns.size:
        return np.zeros(0, dtype=int)
    return linalg.qr(columns.T, mode="r", pivoting=True)[1][: columns.shape[1]]


def projected_variances(variances: Floats, times_null: Floats, null: Floats) -> Floats:
    """diag(P Σ P) for P = I − N Nᵀ, from diag Σ, Σ N and the orthonormal N."""
    return variances + ((null @ (null.T @ times_null) - 2 * times_null) * null).sum(axis=1)


def pseudo_inverse_summary(matrix: Sparse, null: Floats) -> tuple[float, Floats]:
    """The log pseudo-determinant and the diagonal of the pseudo-inverse, given orthonormal N.

    Adding to one diagonal entry for each null direction makes the matrix invertible, and moves
    its inverse along null directions only.
    """
    pinned, diagonal = pivots(null), matrix.diagonal()
    added = np.zeros_like(diagonal)
    added[pinned] = np.where(diagonal[pinned] > 0, diagonal[pinned], 1)
    full = matrix + sparse.diags_array(added)
    if len(diagonal) <= DENSE_SIZE:
        log_det, inverse = np.linalg.slogdet(full.toarray())[1], np.linalg.inv(full.toarray())
        variances, times_null = inverse.diagonal(), inverse @ null
    else:
        analysis = SparseCholesky(full)
        factor = analysis.factor(analysis.values_of(full))
        log_det, variances = factor.log_det, factor.selected_inverse()[analysis.diagonal]
        times_null = factor.solve(null)
    log_det -= np.log(added[pinned]).sum() + 2 * np.linalg.slogdet(null[pinned])[1]
    return float(log_det), projected_variances(variances, times_null, null)
