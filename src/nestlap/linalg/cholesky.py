"""Sparse Cholesky factors of many matrices that share one pattern."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.linalg.backends import Backend, Numeric, library
from nestlap.linalg.supernodes import Fill, Root, Supernodes


class SparseCholesky:
    """The symbolic analysis of a symmetric pattern, made once.

    `rows` and `columns` list the entries of the lower triangle, column by column, with the whole
    diagonal. Values are passed and returned in that order:

        analysis = SparseCholesky(abs(A) + abs(B))
        factor = analysis.factor(analysis.values_of(A) + t * analysis.values_of(B))
    """

    def __init__(self, pattern: Sparse) -> None:
        self.size = pattern.shape[0]
        stored = sparse.coo_array(pattern)
        diagonal = np.arange(self.size)
        rows = np.concatenate([np.maximum(stored.row, stored.col), diagonal]).astype(np.int32)
        columns = np.concatenate([np.minimum(stored.row, stored.col), diagonal]).astype(np.int32)
        self._lower = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape=pattern.shape)
        self.rows = self._lower.indices
        self.columns = np.repeat(diagonal, np.diff(self._lower.indptr))
        self.diagonal = self._lower.indptr[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseCholesky, (self._lower,)  # the libraries' own objects do not pickle

    def values_of(self, matrix: Sparse) -> Floats:
        """The entries of a symmetric matrix that lies within the pattern."""
        return sparse.csc_array(matrix, dtype=float)[self.rows, self.columns]

    def factor(self, values: Floats) -> "SparseFactor":
        """Factor the matrix with these entries; `log_det` is NaN if it is not positive definite."""
        supernodes, backend = self._analysis
        return SparseFactor(
            supernodes, backend.factor(values) if np.isfinite(values).all() else None
        )

    @cached_property
    def _fill(self) -> Fill:
        return library().fill(self._lower)

    @cached_property
    def _analysis(self) -> tuple[Supernodes, Backend]:
        supernodes = Supernodes(self._fill)
        return supernodes, library()(supernodes)

    @property
    def order(self) -> Ints:
        """An order of elimination with little fill."""
        return self._fill.order

    @property
    def counts(self) -> Ints:
        """The number of entries in each column of the factor, in that order."""
        return self._fill.counts


class SparseFactor:
    """One factored matrix A. If it is not positive definite, every result is NaN."""

    def __init__(self, supernodes: Supernodes, numeric: Numeric | None) -> None:
        self._supernodes, self.log_det = supernodes, numeric.log_det if numeric else np.nan
        self._held: Callable[[], Root] | Root | Floats | None = numeric.root if numeric else None

    def _panels(self) -> Floats | None:
        """They replace the library's factor once more than the determinant is wanted."""
        held = self._held
        if callable(held):
            held = self._held = held()  # frees the library's own copy, whose memory is reused
        if isinstance(held, Root):
            held = self._held = self._supernodes.panels(held)
        return held

    def _substituted(self, right: Floats, forward: bool) -> Floats:
        if right.size == 0 or (panels := self._panels()) is None:
            return np.full(right.shape, np.nan)
        vectors = right.reshape(len(right), -1).T
        return self._supernodes.substituted(panels, vectors, forward).T.reshape(right.shape)

    def solve(self, right: Floats) -> Floats:
        """A⁻¹ times a vector, or times the columns of a matrix."""
        return self._substituted(right, True)

    def colour(self, noise: Floats) -> Floats:
        """Columns of standard normal noise, mapped to draws with covariance A⁻¹."""
        return self._substituted(noise, False)

    def selected_inverse(self) -> Floats:
        """The entries of A⁻¹ on the pattern of A."""
        if (panels := self._panels()) is None:
            return np.full(self._supernodes.lower.nnz, np.nan)
        return self._supernodes.selected_inverse(panels)
