"""Sparse Cholesky factors of many matrices that share one pattern."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.linalg.backends import Analysis, Numeric, analyse, index_arrays
from nestlap.runtime.threads import turns, unlocked_property


class Supernodes(NamedTuple):
    """The layout of a factor in dense panels; see `takahashi`."""

    first: Ints
    row_start: Ints
    rows: Ints
    panel_start: Ints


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
        backend = self._analysis.backend
        matrix = sparse.csc_array((values, self.rows, self._lower.indptr), shape=self._lower.shape)
        return SparseFactor(self, backend.factor(matrix) if np.isfinite(values).all() else None)

    @cached_property
    def _analysis(self) -> Analysis:
        return analyse(self._lower)

    @property
    def order(self) -> Ints:
        """The order of elimination."""
        return self._analysis.backend.order

    @property
    def counts(self) -> Ints:
        """The number of entries in each column of the factor."""
        return self._analysis.counts

    @cached_property
    def _layout(self) -> tuple[Supernodes, Ints]:
        """The supernodes, and the one that owns each column."""
        from nestlap.linalg import elimination

        _, ordered, parent, counts = self._analysis
        opens = elimination.opens_supernode(parent, counts)
        owner = np.cumsum(opens) - 1
        first = np.append(np.flatnonzero(opens), self.size)
        widths = np.diff(first)
        heights = widths + counts[first[1:] - 1] - 1
        row_start = np.append(0, np.cumsum(heights))
        rows = elimination.supernode_rows(*index_arrays(ordered), parent, owner, first, row_start)
        return Supernodes(first, row_start, rows, np.append(0, np.cumsum(widths * heights))), owner

    @cached_property
    def _ordered_lower(self) -> Sparse:
        return self._analysis.ordered.T.tocsc()

    def invert(self, root: Sparse) -> Floats:
        """The pattern's entries of the inverse, from the permuted factor L."""
        from nestlap.linalg.takahashi import selected_inverse

        (supernodes, owner), wanted = self._layout, self._ordered_lower
        found, entries = np.empty((2, wanted.nnz))
        matrices = (*index_arrays(root), root.data), (*index_arrays(wanted), found)
        tallest = np.diff(supernodes.row_start).max()
        turns.give_way()
        selected_inverse(*matrices, tuple(supernodes), owner, tallest)
        entries[wanted.data] = found
        return entries


class SparseFactor:
    """One factored matrix A. If it is not positive definite, every result is NaN."""

    def __init__(self, analysis: SparseCholesky, numeric: Numeric | None) -> None:
        self._analysis, self._numeric = analysis, numeric
        self.log_det = np.nan if numeric is None else float(numeric.log_det)

    def solve(self, right: Floats) -> Floats:
        """A⁻¹ times a vector, or times the columns of a matrix."""
        if self._numeric is None or right.size == 0:
            return np.full(right.shape, np.nan)
        return self._numeric.solve(np.asarray(right, dtype=float))

    def selected_inverse(self) -> Floats:
        """The entries of A⁻¹ on the pattern of A."""
        if self._numeric is None:
            return np.full(len(self._analysis.rows), np.nan)
        return self._analysis.invert(self._numeric.lower())

    def inverse_diagonal(self) -> Floats:
        """The diagonal of A⁻¹."""
        return self.selected_inverse()[self._analysis.diagonal]

    @unlocked_property
    def _root(self) -> Sparse:
        """Kept for drawing, which goes block by block."""
        assert self._numeric is not None
        return self._numeric.lower()

    def colour(self, noise: Floats) -> Floats:
        """Columns of standard normal noise, mapped to draws with covariance A⁻¹."""
        right = np.empty_like(noise)
        if self._numeric is not None:
            right[self._analysis.order] = self._root @ noise
        return self.solve(right)
