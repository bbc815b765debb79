"""Compiled passes over the rows of a tall design [Z, X], without temporaries of its size.

Z is in compressed rows. Column j of X starts at dense[j * stride]. The loops over a row's
entries serve two columns of X at once, and are `while` loops, which are too short to vectorise.
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel

#: Rows that are worked on together, in cache.
BLOCK = 512
_ONE = np.uint64(1)


@kernel
def add_corner(
    dense: Floats, stride: int, start: int, weights: Floats, weighted: Floats, corner: Floats
) -> None:
    """For the block from `start`: put W X into `weighted`, and add Xᵀ W X to `corner`."""
    size, first = np.uint64(min(BLOCK, len(weights) - start)), np.uint64(start)
    for j in range(len(corner)):
        own, source = np.uint64(j), np.uint64(j * stride + start)
        for i in range(size):
            weighted[own, i] = dense[source + i] * weights[first + i]
        for k in range(0, j + 1, 3):
            one, two, three = _three_columns(k, j, stride, start)
            a, b, c = 0.0, 0.0, 0.0
            for i in range(size):
                a += weighted[own, i] * dense[one + i]
                b += weighted[own, i] * dense[two + i]
                c += weighted[own, i] * dense[three + i]
            for other in range(k, min(k + 3, j + 1)):
                corner[other, j] = corner[j, other] = corner[j, other] + (a, b, c)[other - k]


@kernel
def _three_columns(first: int, last: int, stride: int, start: int) -> tuple[np.uint64, ...]:
    """Where a block of each starts. The last column stands in for any past it."""
    return (
        np.uint64(first * stride + start),
        np.uint64(min(first + 1, last) * stride + start),
        np.uint64(min(first + 2, last) * stride + start),
    )


@kernel
def add_covariances(
    dense: Floats,
    stride: int,
    start: int,
    block: Floats,
    corner: Floats,
    out: Floats,
    contract: bool,
) -> None:
    """Add X·corner to the block of Z·cross from `start`, and that to `out`; see `covariances`."""
    size, first = np.uint64(min(BLOCK, out.shape[1] - start)), np.uint64(start)
    for j in range(len(corner)):
        # A quadratic form needs one triangle, and twice what lies off its diagonal.
        own, last = np.uint64(j), j if contract else len(corner) - 1
        for k in range(0, last + 1, 3):
            one, two, three = _three_columns(k, last, stride, start)
            a = corner[j, k] * (1 + (contract and k < j))
            b = corner[j, k + 1] * (1 + (contract and k + 1 < j)) if k < last else 0.0
            c = corner[j, k + 2] * (1 + (contract and k + 2 < j)) if k + 1 < last else 0.0
            for i in range(size):
                block[own, i] += a * dense[one + i] + b * dense[two + i] + c * dense[three + i]
        source = np.uint64(j * stride + start)
        if contract:
            for i in range(size):
                out[0, first + i] += block[own, i] * dense[source + i]
        else:
            for i in range(size):
                out[own, first + i] += block[own, i]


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
    weighted = np.zeros((width + 1, BLOCK))
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        add_corner(dense, stride, start, weights, weighted, corner)
        ends = indptr[start + 1 :]
        for j in range(0, width, 2):
            entry, k = np.uint64(indptr[start]), min(j + 1, width - 1)
            for i in range(size):
                one, two, stop = weighted[j, i], weighted[j + 1, i], np.uint64(ends[i])
                while entry < stop:
                    column, value = np.uint64(columns[entry]), values[entry]
                    cross[column, np.uint64(j)] += value * one
                    cross[column, np.uint64(k)] += value * two
                    entry += _ONE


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
    block = np.empty((width + 1, BLOCK))
    for start in range(0, count, BLOCK):
        size, ends = min(BLOCK, count - start), indptr[start + 1 :]
        for j in range(0, width, 2):
            entry, k = np.uint64(indptr[start]), min(j + 1, width - 1)
            for i in range(size):
                one, two, stop = 0.0, 0.0, np.uint64(ends[i])
                while entry < stop:
                    column, value = np.uint64(columns[entry]), values[entry]
                    one += value * cross[column, np.uint64(j)]
                    two += value * cross[column, np.uint64(k)]
                    entry += _ONE
                block[j, i], block[j + 1, i] = one, two
        add_covariances(dense, stride, start, block, corner, out, contract)


@kernel
def add_with_own_columns(
    indptr: Ints, columns: Ints, dense: Floats, stride: int, cross: Floats, out: Floats
) -> None:
    """Add X·cross, at the entries of Z."""
    width, count = cross.shape[1], len(indptr) - 1
    for start in range(0, count, BLOCK):
        size, ends = min(BLOCK, count - start), indptr[start + 1 :]
        for j in range(0, width, 2):
            entry, k = np.uint64(indptr[start]), min(j + 1, width - 1)
            left, right = dense[j * stride + start :], dense[k * stride + start :]
            for i in range(size):
                one, two, stop = left[i], right[i] * (k - j), np.uint64(ends[i])
                while entry < stop:
                    column = np.uint64(columns[entry])
                    out[entry] += (
                        one * cross[column, np.uint64(j)] + two * cross[column, np.uint64(k)]
                    )
                    entry += _ONE
