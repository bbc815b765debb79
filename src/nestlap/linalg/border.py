"""Compiled passes over the rows of a tall design [Z, X], without temporaries of its size.

Z is in compressed rows. Column j of X starts at dense[j * stride].
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel

#: Rows that are worked on together, in cache.
BLOCK = 512


@kernel
def add_gram(
    indptr: Ints,
    columns: Ints,
    values: Floats,
    dense: Floats,
    stride: int,
    weights: Floats,
    cross: Floats,
    corner: Floats,
) -> None:
    """Add Zᵀ W X to `cross` and Xᵀ W X to `corner`."""
    width, count = len(corner), len(indptr) - 1
    weighted = np.empty((width, BLOCK))
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        for j in range(width):
            own, source, scale = weighted[j], dense[j * stride + start :], weights[start:]
            for i in range(size):
                own[i] = source[i] * scale[i]
            for k in range(j + 1):
                total, other = 0.0, dense[k * stride + start :]
                for i in range(size):
                    total += own[i] * other[i]
                corner[j, k] += total
                corner[k, j] = corner[j, k]
        for i in range(size):
            for entry in range(np.uint64(indptr[start + i]), np.uint64(indptr[start + i + 1])):
                column, value = np.uint64(columns[entry]), values[entry]
                for j in range(width):
                    cross[column, j] += value * weighted[j, i]


@kernel
def covariances(
    indptr: Ints,
    columns: Ints,
    values: Floats,
    dense: Floats,
    stride: int,
    cross: Floats,
    corner: Floats,
    out: Floats,
    contract: bool,
) -> None:
    """(Z cross + X corner)ᵀ; or if `contract`, its product with each row of X, in out[0]."""
    width, count = len(corner), len(indptr) - 1
    block = np.empty((width, BLOCK))
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        for j in range(width):
            own = block[j]
            for i in range(size):
                own[i] = 0.0
            for k in range(width):
                weight, source = corner[j, k], dense[k * stride + start :]
                for i in range(size):
                    own[i] += weight * source[i]
        for i in range(size):
            for entry in range(np.uint64(indptr[start + i]), np.uint64(indptr[start + i + 1])):
                column, value = np.uint64(columns[entry]), values[entry]
                for j in range(width):
                    block[j, i] += value * cross[column, j]
        for j in range(width):
            own, source, target = (
                block[j],
                dense[j * stride + start :],
                out[0 if contract else j, start:],
            )
            for i in range(size):
                target[i] += own[i] * source[i] if contract else own[i]
