"""Eliminate the coefficients of one random factor, level by level.

Level i has a small matrix Aᵢ of its own cross-products, and links Bᵢ to all the other columns.
With prior precisions D it adds log|Aᵢ + D| to L, and explains Bᵢᵀ(Aᵢ + D)⁻¹Bᵢ. Levels with the same
pattern of rows share Aᵢ, so further subjects of a known pattern cost nothing.
"""

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix, distinct_rows
from nestlap.jzs.quadrature.gram import dense
from nestlap.jzs.quadrature.rules import qr_root

_MOST_TABULATED = 2_000_000


class DiagonalLevels:
    """Levels whose Aᵢ is diagonal, such as complete subjects: one matrix product does them all."""

    def __init__(self, own: Floats, links: Matrix) -> None:
        diagonals, size = np.diagonal(own, axis1=1, axis2=2), own.shape[1]
        first, pattern_of = distinct_rows(diagonals.round(9))
        self._diagonals, self._counts = diagonals[first], np.bincount(pattern_of)
        parts = (
            links[np.flatnonzero(pattern_of == pattern) * size + column]
            for pattern in range(len(first))
            for column in range(size)
        )
        self._products = np.array([dense(part.T @ part) for part in parts])
        #: The size of the arrays that one point needs.
        self.cells = self._diagonals.size + self._products.size // 50

    def eliminate(self, precisions: Floats) -> tuple[Floats, Floats]:
        """The share of L and the explained cross-products, for each row of precisions."""
        pivots = self._diagonals + precisions[:, None]
        explained = np.tensordot(1 / pivots.reshape(len(pivots), -1), self._products, 1)
        return np.log(pivots).sum(axis=2) @ self._counts, explained


class GeneralLevels:
    """Levels of any pattern."""

    def __init__(self, own: Floats, links: Matrix) -> None:
        levels, size, width = len(own), own.shape[1], links.shape[1]
        first, self._pattern_of = distinct_rows(own.reshape(levels, -1).round(9))
        self._patterns, self._counts = own[first], np.bincount(self._pattern_of)
        self._links = links
        if links.size > 0.05 * levels * size * width:
            # Only a sum of squares over a pattern's links matters, and their QR root has the same.
            order = np.argsort(self._pattern_of, kind="stable")
            parts = np.split(dense(links).reshape(levels, -1)[order], np.cumsum(self._counts)[:-1])
            parts = [qr_root(part) if len(part) > size * width else part for part in parts]
            self._pattern_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
            self._links = np.vstack(parts).reshape(-1, size, width)
        #: The size of the arrays that one point needs.
        self.cells = self._patterns.size + self._links.size

    def eliminate(self, precisions: Floats) -> tuple[Floats, Floats]:
        """The share of L and the explained cross-products, for each row of precisions."""
        prior = precisions[:, None, :, None] * np.eye(precisions.shape[1])
        roots = np.linalg.cholesky(self._patterns + prior)
        whiteners = _invert_lower(roots)[:, self._pattern_of]
        return root_log_det(roots) @ self._counts, self._explained(whiteners)

    def _explained(self, whiteners: Floats) -> Floats:
        if isinstance(self._links, np.ndarray):
            white = (whiteners @ self._links).reshape(len(whiteners), -1, self._links.shape[2])
            return white.transpose(0, 2, 1) @ white
        pointers = np.arange(whiteners.shape[1] + 1)
        blocks = (sparse.bsr_array((w, pointers[:-1], pointers)).tocsr() for w in whiteners)
        whites = (block @ self._links for block in blocks)
        return np.array([(white.T @ white).toarray() for white in whites])


def own_products(matrix: Matrix, columns: Ints) -> Floats:
    """Each level's Aᵢ. `columns` has a row of positions in `matrix` for each level."""
    levels, size = columns.shape
    own = matrix[np.repeat(columns, size, axis=1).ravel(), np.tile(columns, size).ravel()]
    return own.reshape(levels, size, size)


def group_levels(matrix: Matrix, columns: Ints, rest: Ints) -> list[DiagonalLevels | GeneralLevels]:
    """Split the levels by kind."""
    (levels, size), own = columns.shape, own_products(matrix, columns)
    is_diagonal = np.abs(own * (1 - np.eye(size))).max(axis=(1, 2)) < 1e-14 * own.max(axis=(1, 2))
    patterns = len(distinct_rows(own.reshape(levels, -1)[is_diagonal].round(9))[0])
    is_diagonal &= patterns * size * len(rest) ** 2 <= _MOST_TABULATED
    return [
        kind(own[chosen], matrix[columns[chosen].ravel()][:, rest])
        for kind, chosen in ((DiagonalLevels, is_diagonal), (GeneralLevels, ~is_diagonal))
        if chosen.any()
    ]


def root_log_det(roots: Floats) -> Floats:
    """The log determinants of the matrices that have these Cholesky roots."""
    return 2 * np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)


def _invert_lower(roots: Floats) -> Floats:
    """Forward substitution across the batch, several times faster than LAPACK on each matrix."""
    lower = np.ascontiguousarray(np.moveaxis(roots, (-2, -1), (0, 1)))
    inverse = np.zeros_like(lower)
    for row in range(len(lower)):
        inverse[row, :row] = -np.einsum("k...,kj...->j...", lower[row, :row], inverse[:row, :row])
        inverse[row, row] = 1
        inverse[row, : row + 1] /= lower[row, row]
    return np.moveaxis(inverse, (0, 1), (-2, -1))
