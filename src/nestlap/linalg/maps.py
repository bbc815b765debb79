"""A fixed sparse matrix that multiplies a batch of vectors."""

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix

#: Up to this many cells, one dense product beats SciPy's call overhead.
_DENSE_CELLS = 12_000


class LinearMap:
    """The matrix M with the given entries, whose `rows` are sorted. Vectors are batch rows."""

    def __init__(self, rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> None:
        self.shape = shape
        if shape[0] * shape[1] <= _DENSE_CELLS:
            cells = np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1])
            self._matrix = cells.reshape(shape).astype(float)
        else:
            indptr = np.zeros(shape[0] + 1, np.int32)
            np.cumsum(np.bincount(rows, minlength=shape[0]), out=indptr[1:])
            entries = (values, columns.astype(np.int32, copy=False), indptr)
            self._matrix = sparse.csr_array(entries, shape=shape)
        self._transpose = self._matrix.T

    @classmethod
    def summing(cls, labels: Ints, count: int) -> "LinearMap":
        """`times` spreads one value a label over the items; `transposed` sums items by label."""
        return cls(np.arange(len(labels)), labels, np.ones(len(labels)), (len(labels), count))

    def times(self, x: Floats) -> Floats:
        """M x along the last axis."""
        return _apply(self._matrix, x)

    def transposed(self, y: Floats) -> Floats:
        """Mᵀ y along the last axis."""
        return _apply(self._transpose, y)


def _apply(matrix: Matrix, vectors: Floats) -> Floats:
    shape = (*vectors.shape[:-1], matrix.shape[0])
    if vectors.size == 0:
        return np.zeros(shape)
    flat = vectors.reshape(-1, vectors.shape[-1])
    if isinstance(matrix, np.ndarray):
        return (flat @ matrix.T).reshape(shape)
    if len(flat) == 1:
        return (matrix @ flat[0]).reshape(shape)
    if 1000 * len(flat) < flat.shape[1]:  # a few long vectors: transposing would cost the most
        out = np.empty((len(flat), matrix.shape[0]))
        for result, vector in zip(out, flat, strict=True):
            result[:] = matrix @ vector
        return out.reshape(shape)
    return np.ascontiguousarray((matrix @ flat.T).T).reshape(shape)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The runs start, start + 1, ... of the given lengths, joined."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)
