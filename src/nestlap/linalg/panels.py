"""Compiled solves with a Cholesky factor in the dense panels of a `supernodes.Layout`.

Where L has the block column [T; B], with T triangular, the panel holds P = [T⁻¹; −B T⁻¹]. L⁻¹ is
the product of the matrices that have one such block column, so each step is one product.
"""

from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.linalg.supernodes import WIDEST, Layout, Root
from nestlap.runtime.kernels import kernel

#: Multiplications that take less time than a call of BLAS.
_FEW = 100


@kernel
def multiply(
    a: Floats,
    a_start: int,
    b: Floats,
    b_start: int,
    out: Floats,
    start: int,
    shape: tuple[int, int, int],
    transposed: bool,
) -> None:
    """A B, or Aᵀ B, for matrices that lie row by row within flat arrays.

    `shape` has the rows of the product, the length of each sum, and its columns.
    """
    rows, length, columns = shape
    if rows * length * columns > _FEW:
        at = np.int64(a_start), np.int64(b_start), np.int64(start)  # or literals compile it anew
        _by_blas(a, b, out, at, shape, bool(transposed))
        return
    down, along = (1, rows) if transposed else (length, 1)
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(length):
                left, right = a_start + i * down + k * along, b_start + k * columns + j
                total += a[np.uint64(left)] * b[np.uint64(right)]
            out[np.uint64(start + i * columns + j)] = total


@kernel
def _by_blas(
    a: Floats, b: Floats, out: Floats, at: tuple[Any, ...], shape: tuple[int, ...], transposed: bool
) -> None:
    """Apart from `multiply`, whose small products would pay for counting references to views."""
    rows, length, columns = shape
    right, result = _shaped(b, at[1], length, columns), _shaped(out, at[2], rows, columns)
    if transposed:
        np.dot(_shaped(a, at[0], length, rows).T, right, result)
    else:
        np.dot(_shaped(a, at[0], rows, length), right, result)


@kernel
def _shaped(flat: Floats, start: int, rows: int, columns: int) -> Floats:
    return flat[start : start + rows * columns].reshape((rows, columns))


@kernel
def _copy_columns(
    rank: Ints,
    indptr: Ints,
    indices: Ints,
    data: Floats,
    first: int,
    width: int,
    rows: Ints,
    start: int,
    height: int,
    slot: Ints,
    work: Floats,
) -> None:
    """Compressed columns from `first` on, at a run of `rows`, into `work` from its second row on.

    Other rows, such as a library's own padding, have `slot` 0 and so fall in the first.
    """
    for i in range(height):
        slot[rank[rows[start + i]]] = (i + 1) * width
    for i in range(np.uint64((height + 1) * width)):
        work[i] = 0.0
    for j in range(width):
        column = rank[first + j]
        for entry in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
            work[np.uint64(slot[np.uint64(indices[entry])] + j)] = data[entry]
    for i in range(height):
        slot[rank[rows[start + i]]] = 0


@kernel
def reduce_rest(root: Root, layout: Layout) -> None:
    """Take B Bᵀ from the upper triangle `rest`, for the rows B of the compressed columns in it."""
    (rank, indptr, indices, data, rest), (first, row_start, rows, panel_start) = root, layout
    lead, slot = len(rank) - len(rest), np.zeros(len(rank), np.int64)
    work, strip = np.empty(_largest(panel_start) + WIDEST), np.empty(WIDEST * len(rest))
    places = np.empty(len(rest), np.uint64)
    for node in range(len(first) - 1):
        width, stop, height = first[node + 1] - first[node], row_start[node + 1], 0
        if rank[first[node]] >= lead:
            continue
        for entry in range(row_start[node], stop):
            if rank[rows[entry]] >= lead:
                places[height] = rank[rows[entry]] - lead
                height += 1
        if not height:
            continue
        start = stop - height
        _copy_columns(
            rank, indptr, indices, data, first[node], width, rows, start, height, slot, work
        )
        for top in range(0, height, WIDEST):
            count, length = min(WIDEST, height - top), height - top
            block = _shaped(work, (top + 1) * width, length, width)
            np.dot(block[:count], block.T, _shaped(strip, 0, count, length))
            for i in range(count):
                for k in range(np.uint64(i), np.uint64(length)):
                    product = strip[np.uint64(i * length) + k]
                    rest[places[top + i], places[np.uint64(top) + k]] -= product


@kernel
def load(root: Root, layout: Layout, nodes: Ints, panels: Floats) -> None:
    """Fill these of the panels from a library's factor."""
    (rank, indptr, indices, data, rest), (first, row_start, rows, panel_start) = root, layout
    lead, slot = len(rank) - len(rest), np.zeros(len(rank), np.int64)
    work = np.empty(_largest(panel_start) + WIDEST)
    for node in nodes:
        own, top, start = first[node], row_start[node], panel_start[node]
        width, height = first[node + 1] - own, row_start[node + 1] - top
        if rank[own] < lead:
            _copy_columns(rank, indptr, indices, data, own, width, rows, top, height, slot, work)
        else:
            for i in range(height):
                column, row = rank[own] - lead, rank[rows[top + i]] - lead
                for j in range(width):
                    work[np.uint64((i + 1) * width + j)] = rest[np.uint64(column + j), row]
        for i in range(width):
            row, source = np.uint64(start + i * width), (i + 1) * width
            scale = 1.0 / work[source + i]
            for k in range(np.uint64(width)):
                panels[row + k] = 0.0
            for j in range(i):
                weight, above = work[source + j] * scale, np.uint64(start + j * width)
                for k in range(np.uint64(min(width, (j | 15) + 1))):  # whole vectors
                    panels[row + k] -= weight * panels[above + k]
            panels[row + np.uint64(i)] = scale
        square = width * width
        for k in range(np.uint64(square)):
            work[k] = -panels[np.uint64(start) + k]
        shape = height - width, width, width
        multiply(work, width + square, work, 0, panels, start + square, shape, False)


@kernel
def _largest(starts: Ints) -> int:
    most = 0
    for k in range(len(starts) - 1):
        most = max(most, starts[k + 1] - starts[k])
    return most


@kernel
def substitute(
    panels: Floats, layout: Layout, place: Ints, right: Floats, forward: bool, out: Floats
) -> None:
    """For each row b of `right`, L⁻ᵀ b, or if `forward` L⁻ᵀ L⁻¹ b. Element i is at `place[i]`."""
    first, row_start, rows, panel_start = layout
    (count, size), nodes = right.shape, len(first) - 1
    x, work = np.empty(size * count), np.empty(_largest(row_start) * count)
    for i in range(size):
        for k in range(count):
            x[np.uint64(place[i] * count + k)] = right[k, i]
    for step in range(0 if forward else nodes, 2 * nodes):
        node = step if step < nodes else 2 * nodes - 1 - step
        width, height = first[node + 1] - first[node], row_start[node + 1] - row_start[node]
        at, own, top = panel_start[node], first[node] * count, row_start[node]
        if width == 1 and height * count < _FEW:  # a tree's leaves, which can be most nodes
            for k in range(count):
                value = x[np.uint64(own + k)]
                total = value * panels[np.uint64(at)]
                for i in range(1, height):
                    cell = np.uint64(rows[np.uint64(top + i)] * count + k)
                    if step < nodes:
                        x[cell] += panels[np.uint64(at + i)] * value
                    else:
                        total += panels[np.uint64(at + i)] * x[cell]
                x[np.uint64(own + k)] = total
        elif step >= nodes:
            _exchange(x, rows, top, height, count, work, False)
            multiply(panels, at, work, 0, x, own, (width, height, count), True)
        elif _any(x, own, width * count):  # a unit vector reaches only its way to the root
            multiply(panels, at, x, own, work, 0, (height, width, count), False)
            for k in range(own, own + width * count):
                x[np.uint64(k)] = 0.0
            _exchange(x, rows, top, height, count, work, True)
    for i in range(size):
        for k in range(count):
            out[k, i] = x[np.uint64(place[i] * count + k)]


@kernel
def _any(x: Floats, start: int, length: int) -> bool:
    k = 0
    while k < length and x[start + k] == 0.0:
        k += 1
    return k < length


@kernel
def _exchange(
    x: Floats, rows: Ints, top: int, height: int, count: int, work: Floats, adding: bool
) -> None:
    """Copy a run of `rows` of x, each of `count` numbers, into `work`; or add `work` to them."""
    for i in range(height):
        a, b = np.uint64(rows[np.uint64(top + i)] * count), np.uint64(i * count)
        if count == 1:
            x[a], work[b] = x[a] + (work[b] if adding else 0.0), x[a]
        elif adding:
            for k in range(np.uint64(count)):
                x[a + k] += work[b + k]
        else:
            for k in range(np.uint64(count)):
                work[b + k] = x[a + k]
