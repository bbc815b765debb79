"""Compiled products with a sparse matrix H in compressed rows, whose indices are sorted."""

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
