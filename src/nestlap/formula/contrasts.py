"""Codings of factors, and products of codings."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse


def contrasts(levels: int) -> Floats:
    """Helmert's orthonormal sum-to-zero contrasts: Q of shape (k, k − 1), QQᵀ = I − 11ᵀ/k."""
    level, column = np.arange(levels)[:, None], np.arange(1, levels)
    steps = np.where(level == column, column, np.where(level < column, -1, 0))
    return steps / np.sqrt(column * (column + 1))


def row_kronecker(blocks: Sequence[Floats]) -> Floats:
    """Every product of one column from each block, with the first block varying fastest."""
    product, *others = blocks
    for block in others:
        product = (block[:, :, None] * product[:, None, :]).reshape(len(block), -1)
    return product


def indicators(codes: Ints, levels: int, values: Floats | None = None) -> Sparse:
    """The sparse design that puts each row of `values` (by default 1) in its level's columns.

    With k columns of values, level l has columns l·k to l·k + k − 1.
    """
    rows = len(codes)
    values = np.ones((rows, 1)) if values is None else values
    width = values.shape[1]
    index = np.int32 if max(rows, levels) * width < 2**31 else np.int64
    columns = codes.astype(index)[:, None] * width + np.arange(width, dtype=index)
    starts = np.arange(0, rows * width + 1, width, dtype=index)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (rows, levels * width))
