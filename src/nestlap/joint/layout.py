"""Where each term lies in the latent field: sparse terms first, then dense ones."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix
from nestlap.errors import ModelError
from nestlap.joint.term import Term
from nestlap.linalg import Design


def entries_of(matrix: Matrix) -> tuple[Ints, Ints, Floats]:
    """Rows, columns and values, sorted by row and without duplicates."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns].astype(float)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, matrix.indices.astype(np.intp), matrix.data.astype(float, copy=False)


class Layout:
    """`spans[name]` is the slice of the latent field that a term takes."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.spans: dict[str, slice] = {}
        self.inner = self.size = 0
        for term in sorted(terms, key=lambda term: not sparse.issparse(term.design)):
            if term.name in self.spans:
                raise ModelError(f"Two terms are named {term.name!r}. Give one another name.")
            self.spans[term.name] = slice(self.size, self.size + term.latent.size)
            self.size += term.latent.size
            if sparse.issparse(term.design):
                self.inner = self.size

    def is_dense(self, name: str) -> bool:
        return self.spans[name].start >= self.inner

    def join(self, matrices: Mapping[str, Matrix], count: int) -> Design:
        """One design of `count` rows from a matrix for each term; absent terms are zero."""
        parts: list[tuple[Ints, Ints, Floats]] = []
        blocks: list[Floats] = []
        for name, span in self.spans.items():
            matrix = matrices.get(name)
            if not self.is_dense(name):
                if matrix is not None:
                    rows, columns, values = entries_of(matrix)
                    parts.append((rows, columns + span.start, values))
            elif matrix is None:
                blocks.append(np.zeros((span.stop - span.start, count)))
            else:
                blocks.append(matrix.T if isinstance(matrix, np.ndarray) else matrix.toarray().T)
        if len(parts) == 1:
            rows, columns, values = parts[0]
        else:
            empty = np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0)
            rows, columns, values = (
                np.concatenate(side) for side in zip(empty, *parts, strict=True)
            )
            order = np.argsort(rows, kind="stable")
            rows, columns, values = rows[order], columns[order], values[order]
        dense = blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros((0, count)), *blocks])
        return Design(rows, columns, values, np.ascontiguousarray(dense, dtype=float), self.inner)
