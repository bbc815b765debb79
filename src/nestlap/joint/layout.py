"""Where each term lies in the latent field: sparse terms first, then dense ones."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix, Sparse
from nestlap.joint.term import Term
from nestlap.linalg import Design
from nestlap.linalg.maps import ranges, row_starts


def compressed_rows(matrix: Matrix) -> tuple[Ints, Ints, Floats]:
    """Where the rows start, and their columns and values, sorted and without duplicates."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return row_starts(rows, len(matrix)), columns, matrix[rows, columns].astype(float)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix.indptr, matrix.indices, matrix.data.astype(float, copy=False)


def widened(design: Sparse, columns: int) -> Sparse:
    """A design with columns of zeros added on the right."""
    rows = sparse.csr_array(design)
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], columns))


class Layout:
    """`spans[name]` is the slice of the latent field that a term takes."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.spans: dict[str, slice] = {}
        self.inner = self.size = 0
        for term in sorted(terms, key=lambda term: not sparse.issparse(term.design)):
            self.spans[term.name] = slice(self.size, self.size + term.latent.size)
            self.size += term.latent.size
            if sparse.issparse(term.design):
                self.inner = self.size

    def is_dense(self, name: str) -> bool:
        return self.spans[name].start >= self.inner

    def unit_rows(self, span: slice) -> Design:
        """One row for each of these sparse elements."""
        columns = np.arange(span.start, span.stop)
        dense = np.zeros((self.size - self.inner, len(columns)))
        return Design(
            np.arange(len(columns) + 1), columns, np.ones(len(columns)), dense, self.inner
        )

    def join(self, matrices: Mapping[str, Matrix], count: int) -> Design:
        """One design of `count` rows from a matrix for each term; absent terms are zero."""
        parts: list[tuple[Ints, Ints, Floats]] = []
        blocks: list[Floats] = []
        for name, span in self.spans.items():
            matrix = matrices.get(name)
            if not self.is_dense(name):
                if matrix is not None:
                    indptr, columns, values = compressed_rows(matrix)
                    parts.append((indptr, columns + span.start if span.start else columns, values))
            elif matrix is None:
                blocks.append(np.zeros((span.stop - span.start, count)))
            else:
                blocks.append(matrix.T if isinstance(matrix, np.ndarray) else matrix.toarray().T)
        dense = blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros((0, count)), *blocks])
        inner = parts[0] if len(parts) == 1 else _side_by_side(parts, count)
        return Design(*inner, np.ascontiguousarray(dense, dtype=float), self.inner)


def _side_by_side(parts: list[tuple[Ints, Ints, Floats]], count: int) -> tuple[Ints, Ints, Floats]:
    """As `sparse.hstack`, whose overhead shows in the time of a small fit."""
    indptr = sum((part[0] for part in parts), np.zeros(count + 1, np.int32))
    columns, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    free = indptr[:-1].copy()
    for starts, own_columns, own_values in parts:
        lengths = starts[1:] - starts[:-1]
        places = ranges(free, lengths)
        columns[places], values[places] = own_columns, own_values
        free += lengths
    return indptr, columns, values
