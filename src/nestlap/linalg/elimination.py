"""Compiled symbolic analysis: where the entries of a Cholesky factor lie.

Patterns are upper triangles in compressed columns, already in elimination order.
"""

import numpy as np

from nestlap.arrays import Ints
from nestlap.runtime.kernels import kernel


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
def subtree_sums(parent: Ints, values: Ints) -> Ints:
    """Over each node and all that descend from it."""
    sums = values.copy()
    for node in range(len(parent)):
        if parent[node] >= 0:
            sums[parent[node]] += sums[node]
    return sums


@kernel
def postorder(parent: Ints) -> Ints:
    """Each node's place in an order that keeps every subtree together, with its root last.

    A child that has most of its parent's subtree comes first. So on the way down from a root, few
    nodes at a time have children still to be visited.
    """
    size = len(parent)
    span = subtree_sums(parent, np.ones(size, np.int64))
    place = np.empty(size, np.int64)
    free = np.empty(size + 1, np.int64)
    free[size] = size - 1
    for node in range(size - 1, -1, -1):
        above = parent[node]
        if above >= 0 and 2 * span[node] > span[above]:
            place[node] = place[above] - span[above] + span[node]
        else:
            place[node] = free[above]
            free[above] -= span[node]
        free[node] = place[node] - 1
    return place


@kernel
def _work(width: int, below: int) -> float:
    """Nanoseconds for a dense supernode's arithmetic, in a factor and its selected inverse."""
    height = float(width + below)
    return 3 * width * (height + below) + 0.013 * (height * height * height - below * below * below)


@kernel
def amalgamate(parent: Ints, counts: Ints, overhead: float) -> Ints:
    """The last column of each column's supernode.

    A child joins its parent while all the stored zeros cost less than one more supernode would:
    its `overhead`, and the passing on of a square as long as its rows below.
    """
    size = len(parent)
    width, last, waste = np.ones(size, np.int64), np.arange(size), np.zeros(size)
    for column in range(size):
        above = parent[column]
        if above >= 0:
            own, below = counts[column] - 1, counts[above] - 1
            added = _work(width[column], width[above] + below) - _work(width[column], own)
            joined = waste[column] + waste[above] + added
            if added == 0 or joined < overhead + 0.8 * own * own:
                width[above] += width[column]
                last[column], waste[above] = above, joined
    for column in range(size - 1, -1, -1):
        last[column] = last[last[column]]
    return last


@kernel
def supernode_rows(indptr: Ints, indices: Ints, parent: Ints, owner: Ints, row_start: Ints) -> Ints:
    """The sorted rows of each supernode, its own columns first. `parent` is over supernodes."""
    rows = np.empty(row_start[-1], np.int64)
    filled = np.zeros(len(parent), np.int64)
    seen = np.zeros(len(parent), np.int64)
    for row in range(len(owner)):
        for entry in range(indptr[row], indptr[row + 1]):
            node = owner[indices[entry]]
            while seen[node] != row + 1:
                seen[node] = row + 1
                rows[row_start[node] + filled[node]] = row
                filled[node] += 1
                if node != owner[row]:
                    node = parent[node]
    return rows


@kernel
def stacked(parent: Ints, sizes: Ints) -> tuple[Ints, int]:
    """Where each node's numbers start in a workspace, and its length, going down a postorder.

    A node's numbers are read until its first child is done. Generations take turns on two stacks,
    so that each can be freed from the top.
    """
    count = len(parent)
    start, side = np.empty(count, np.int64), np.zeros(count, np.int64)
    eldest, top, most = np.arange(count), np.zeros(2, np.int64), np.zeros(2, np.int64)
    for node in range(count - 1, -1, -1):
        if parent[node] >= 0:
            eldest[parent[node]], side[node] = node, 1 - side[parent[node]]
    for node in range(count - 1, -1, -1):
        own = side[node]
        start[node] = top[own]
        most[own] = max(most[own], top[own] + sizes[node])
        top[own] += sizes[node] * (eldest[node] != node)
        if parent[node] >= 0 and eldest[parent[node]] == node:
            top[1 - own] = start[parent[node]]
    for node in range(count):
        start[node] += side[node] * most[0]
    return start, most[0] + most[1]
