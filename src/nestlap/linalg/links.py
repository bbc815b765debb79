"""Compiled products on a sparse pattern. H is in compressed rows, whose indices are sorted."""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel


@kernel
def subtract_gram(lower: Floats, indptr: Ints, indices: Ints, data: Floats) -> None:
    """Take HᵀH from a dense lower triangle."""
    for row in range(len(indptr) - 1):
        for i in range(indptr[row], indptr[row + 1]):
            target, weight = lower[indices[i]], data[i]
            for k in range(np.uint64(indptr[row]), np.uint64(i + 1)):
                target[np.uint64(indices[k])] -= weight * data[k]


@kernel
def sampled_product(lower: Floats, indptr: Ints, indices: Ints, data: Floats, out: Floats) -> None:
    """Add H Σ, on the pattern of H, to `out`. Σ is given by its lower triangle."""
    for row in range(len(indptr) - 1):
        for i in range(indptr[row], indptr[row + 1]):
            source, weight = lower[indices[i]], data[i]
            total = source[indices[i]] * weight
            for k in range(np.uint64(indptr[row]), np.uint64(i)):
                entry = source[np.uint64(indices[k])]
                total += entry * data[k]
                out[k] += entry * weight
            out[i] += total


@kernel
def multiply(
    indptr: Ints, indices: Ints, h: Floats, x: Floats, y: Floats, transposed: bool
) -> None:
    """Add H x to y, or Hᵀ y to x.

    `h` is (batch, member, links), `x` is (batch, k, columns) and `y` is (batch, k, member, rows).
    """
    for item, k, member in np.ndindex(y.shape[:3]):
        data, short, long = h[item, member], x[item, k], y[item, k, member]
        for row in range(len(long)):
            entry, stop, total = np.uint64(indptr[row]), np.uint64(indptr[row + 1]), long[row]
            while entry < stop:  # too short to vectorise
                if transposed:
                    short[np.uint64(indices[entry])] += data[entry] * total
                else:
                    total += data[entry] * short[np.uint64(indices[entry])]
                entry += np.uint64(1)
            if not transposed:
                long[row] = total


@kernel
def outer_entries(rows: Ints, columns: Ints, vectors: Floats, out: Floats) -> None:
    """Σₖ vₖ vₖᵀ at the entries, for vectors of shape (batch, size, k)."""
    count = vectors.shape[2]
    for item in range(len(out)):
        for entry in range(len(rows)):
            row, column, total = np.uint64(rows[entry]), np.uint64(columns[entry]), 0.0
            if count == 1:
                total = vectors[item, row, 0] * vectors[item, column, 0]
            else:
                for k in range(count):
                    total += vectors[item, row, k] * vectors[item, column, k]
            out[item, entry] = total
