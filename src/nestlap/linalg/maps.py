"""A fixed sparse matrix that multiplies a batch of vectors."""

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix

#: Up to this many cells, one dense product beats SciPy's call overhead. Past that, it
#: still wins where half of the cells are filled.
_DENSE_CELLS = 12_000
#: A long matrix with so few diagonals is multiplied along them, which vectorises.
_LONG, _FEW_DIAGONALS = 5000, 8


def row_starts(rows: Ints, count: int) -> Ints:
    """Where each row's entries start, and the last ends, from the entries' sorted rows."""
    indptr = np.zeros(count + 1, np.int32)
    np.cumsum(np.bincount(rows, minlength=count), out=indptr[1:])
    return indptr


def entry_rows(indptr: Ints) -> Ints:
    """The inverse of `row_starts`."""
    return np.repeat(np.arange(len(indptr) - 1), indptr[1:] - indptr[:-1])


class LinearMap:
    """A matrix M in compressed rows, whose arrays it shares. Vectors are batch rows."""

    def __init__(self, indptr: Ints, columns: Ints, values: Floats, width: int) -> None:
        self.shape = shape = len(indptr) - 1, width
        self._matrix: Matrix
        if shape[0] * width <= max(_DENSE_CELLS, 2 * len(values)):
            cells = np.bincount(entry_rows(indptr) * width + columns, values, shape[0] * width)
            self._matrix = cells.reshape(shape).astype(float)
            self._transpose = self._matrix.T
        else:
            both = self._matrix, self._transpose = (
                sparse.csr_array(shape),
                sparse.csc_array(shape[::-1]),
            )
            indices = [part.astype(np.int32, copy=False) for part in (indptr, columns)]
            for matrix in both:  # the constructors would copy a view
                matrix.indptr, matrix.indices, matrix.data = *indices, values
            if min(shape) > _LONG and len(values) <= _FEW_DIAGONALS * width:
                self._use_diagonals(indptr, columns, values)

    def _use_diagonals(self, indptr: Ints, columns: Ints, values: Floats) -> None:
        """Wherever they are few and nearly full, as those of a series are."""
        sample = np.arange(0, len(values), len(values) // 100 + 1)
        if (
            len(np.unique(columns[sample] - np.searchsorted(indptr, sample, "right")))
            > _FEW_DIAGONALS
        ):
            return
        height, width = self.shape
        rows = entry_rows(indptr)
        shifted = columns - rows + height
        present = np.bincount(shifted) > 0
        offsets, which = np.flatnonzero(present) - height, (np.cumsum(present) - 1)[shifted]

        def along(places: Ints, length: int) -> np.ndarray:
            return np.bincount(which * length + places, values, len(offsets) * length).reshape(
                -1, length
            )

        if len(offsets) * width <= 2 * len(values):
            self._matrix = sparse.dia_array((along(columns, width), offsets), (height, width))
        if len(offsets) * height <= 2 * len(values):
            self._transpose = sparse.dia_array((along(rows, height), -offsets), (width, height))

    @classmethod
    def summing(cls, labels: Ints, count: int) -> "LinearMap":
        """`times` spreads one value a label over the items; `transposed` sums items by label."""
        return cls(np.arange(len(labels) + 1, dtype=np.int32), labels, np.ones(len(labels)), count)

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
    # With a few long vectors, transposing would cost the most.
    if 1000 * len(flat) < flat.shape[1] or isinstance(matrix, sparse.dia_array):
        out = np.empty((len(flat), matrix.shape[0]))
        for result, vector in zip(out, flat, strict=True):
            result[:] = matrix @ vector
        return out.reshape(shape)
    return np.ascontiguousarray((matrix @ flat.T).T).reshape(shape)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The runs start, start + 1, ... of the given lengths, joined."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)
