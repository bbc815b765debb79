"""Compiled symbolic analysis: where the entries of a Cholesky factor lie.

Patterns are upper triangles in compressed columns, already in elimination order.
"""

import numpy as np

from nestlap.arrays import Ints
from nestlap.runtime.kernels import kernel

#: Wider supernodes are split, so that their triangles stay in cache.
WIDEST = 96


@kernel
def tree_and_counts(indptr: Ints, indices: Ints, most: int) -> tuple[Ints, Ints]:
    """The elimination tree, and the entries in each column; gives up past `most` in all."""
    size = len(indptr) - 1
    parent = np.empty(size, np.int64)
    counts = np.empty(size, np.int64)
    seen = np.empty(size, np.int64)
    for row in range(size):
        parent[row], counts[row] = -1, 1
    total = size
    for row in range(size):
        seen[row] = row
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            while seen[column] != row:
                seen[column] = row
                counts[column] += 1
                total += 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
        if total > most:
            break
    return parent, counts


@kernel
def postorder(parent: Ints) -> Ints:
    """Each node's place in an order that keeps every subtree together, with its root last."""
    size = len(parent)
    span = np.zeros(size + 1, np.int64)
    for node in range(size):
        span[node] += 1
        span[parent[node]] += span[node]
    place = np.empty(size, np.int64)
    free = np.empty(size + 1, np.int64)
    free[size] = size - 1
    for node in range(size - 1, -1, -1):
        place[node] = free[parent[node]]
        free[parent[node]] -= span[node]
        free[node] = place[node] - 1
    return place


@kernel
def opens_supernode(parent: Ints, counts: Ints) -> Ints:
    """1 at each column that starts a run of columns with nearly the same pattern."""
    opens = np.zeros(len(parent), np.int64)
    width = stored = 0
    for column in range(len(parent)):
        width += 1
        stored += counts[column]
        padded = width * (counts[column] - 1) + width * (width + 1) // 2
        # A few stored zeros cost less than gathering the same block for one more supernode.
        fits = width <= WIDEST and (width <= 3 or padded <= 1.25 * stored)
        if column == 0 or parent[column - 1] != column or not fits:
            opens[column], width, stored = 1, 1, counts[column]
    return opens


@kernel
def supernode_rows(
    indptr: Ints, indices: Ints, parent: Ints, owner: Ints, first: Ints, row_start: Ints
) -> Ints:
    """The sorted rows of each supernode, its own columns first."""
    rows = np.empty(row_start[-1], np.int64)
    filled = np.zeros(len(first) - 1, np.int64)
    seen = np.zeros(len(first) - 1, np.int64)
    for row in range(len(parent)):
        for entry in range(indptr[row], indptr[row + 1]):
            node = owner[indices[entry]]
            while seen[node] != row + 1:
                seen[node] = row + 1
                rows[row_start[node] + filled[node]] = row
                filled[node] += 1
                if node != owner[row]:
                    node = owner[parent[first[node + 1] - 1]]
    return rows
