"""Compiled passes over the rows of a design [Z, X] in which many rows have the same Z.

Such rows form a cell, and each has the label of its own. All that concerns Z is then done once for
each cell, and reaches the rows through a `table` with a line for each cell. Column j of X starts at
dense[j * stride]. A table's width is a multiple of four, since the loops take four at a time.
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.linalg.border import BLOCK, add_corner, add_covariances
from nestlap.runtime.kernels import kernel

_ONE, _TWO, _THREE, _SHIFT = map(np.uint64, (1, 2, 3, 32))
#: 2⁶⁴ over the golden ratio, which spreads keys that differ little (Knuth, volume 3).
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def label_rows(indptr: Ints, columns: Ints, bits: Ints, labels: Ints, firsts: Ints) -> int:
    """Find each row's cell and each cell's first row. Gives their count, or 0 if they do not fit.

    `bits` are the values, viewed as unsigned integers.
    """
    size, count = 2, 0
    while size < 2 * len(firsts):
        size *= 2
    slots, mask = np.full(size, -1, np.int32), np.uint64(size - 1)
    for row in range(len(labels)):
        start, stop, key = np.uint64(indptr[row]), np.uint64(indptr[row + 1]), _ONE
        entry = start
        while entry < stop:
            key = (key + bits[entry] + np.uint64(columns[entry])) * _MIXER
            key ^= key >> _SHIFT
            entry += _ONE
        cell = slots[key & mask]
        while cell >= 0:
            first, entry = firsts[cell], start
            other = np.uint64(indptr[first])
            if np.uint64(indptr[first + 1]) - other == stop - start:
                while entry < stop and columns[entry] == columns[other]:
                    if bits[entry] != bits[other]:
                        break
                    entry += _ONE
                    other += _ONE
                if entry == stop:
                    break
            key += _ONE
            cell = slots[key & mask]
        if cell < 0:
            if count == len(firsts):
                return 0
            cell = np.int32(count)
            slots[key & mask], firsts[count] = cell, row
            count += 1
        labels[row] = cell
    return count


@kernel
def times(
    labels: Ints, dense: Floats, stride: int, of_cells: Floats, slopes: Floats, out: Floats
) -> None:
    """Each row's cell's value, plus X·slopes."""
    for start in range(0, len(labels), BLOCK):
        size, own, target = min(BLOCK, len(labels) - start), labels[start:], out[start:]
        for i in range(size):
            target[i] = of_cells[own[i]]
        for j in range(0, len(slopes), 2):
            k = min(j + 1, len(slopes) - 1)
            one, two = dense[j * stride + start :], dense[k * stride + start :]
            a, b = slopes[j], slopes[k] if k > j else 0.0
            for i in range(size):
                target[i] += a * one[i] + b * two[i]


@kernel
def add_sums(labels: Ints, values: Floats, sums: Floats) -> None:
    """Add each row's value to its cell's sum."""
    for i in range(len(labels)):
        sums[labels[i]] += values[i]


@kernel
def add_gram(
    labels: Ints, dense: Floats, stride: int, weights: Floats, table: Floats, corner: Floats
) -> None:
    """Add each cell's sums of W X, and then of W, to the table, and Xᵀ W X to `corner`."""
    width, weighted = len(corner), np.zeros((table.shape[1], BLOCK))
    for start in range(0, len(labels), BLOCK):
        size, own = min(BLOCK, len(labels) - start), labels[start:]
        add_corner(dense, stride, start, weights, weighted, corner)
        last, source = weighted[width], weights[start:]
        for i in range(size):
            last[i] = source[i]
        for first in range(0, table.shape[1], 4):
            j = np.uint64(first)
            for i in range(size):
                cell = own[i]
                table[cell, j] += weighted[j, i]
                table[cell, j + _ONE] += weighted[j + _ONE, i]
                table[cell, j + _TWO] += weighted[j + _TWO, i]
                table[cell, j + _THREE] += weighted[j + _THREE, i]


@kernel
def covariances(
    labels: Ints,
    dense: Floats,
    stride: int,
    table: Floats,
    corner: Floats,
    out: Floats,
    contract: bool,
) -> None:
    """As `border.covariances`, with Z·cross in the table. `contract` adds its next column."""
    from_cells = np.empty((table.shape[1], BLOCK))
    for start in range(0, len(labels), BLOCK):
        size, own = min(BLOCK, len(labels) - start), labels[start:]
        for first in range(0, table.shape[1], 4):
            j = np.uint64(first)
            for i in range(size):
                cell = own[i]
                from_cells[j, i] = table[cell, j]
                from_cells[j + _ONE, i] = table[cell, j + _ONE]
                from_cells[j + _TWO, i] = table[cell, j + _TWO]
                from_cells[j + _THREE, i] = table[cell, j + _THREE]
        if contract:
            target, source = out[0, start:], from_cells[len(corner)]
            for i in range(size):
                target[i] = source[i]
        add_covariances(dense, stride, start, from_cells, corner, out, contract)
