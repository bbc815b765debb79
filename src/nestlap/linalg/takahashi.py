"""Compiled selected inversion (Takahashi, Fagan and Chen, 1973) over the panels of `panels`.

Going down the tree, a panel P = [T⁻¹; R] reads the inverse Σ on the rows below it from its parent.
Its own columns of the inverse are then Σ R on those rows, and Pᵀ [T⁻¹; Σ R] on its own.
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.linalg.panels import multiply
from nestlap.linalg.supernodes import WIDEST, Layout
from nestlap.runtime.kernels import kernel


@kernel
def fill_inverse(
    panels: Floats,
    layout: Layout,
    descent: tuple[Ints, Ints, Ints, int],
    wanted: tuple[Ints, Ints, Ints],
    nodes: Ints,
    out: Floats,
) -> None:
    """The entries of (L Lᵀ)⁻¹ on a `wanted` pattern in compressed columns, by their numbers there.

    Only the columns of these `nodes` are filled, which fall, and include their parents.
    In the workspace, each panel has its columns of the inverse and then Σ.
    """
    first, row_start, rows, panel_start = layout
    (parent, places, work_start, length), (indptr, indices, numbers) = descent, wanted
    work, slot, corner = np.empty(length), np.empty(first[-1], np.int64), np.empty(WIDEST * WIDEST)
    for node in nodes:
        width, height = first[node + 1] - first[node], row_start[node + 1] - row_start[node]
        below, start, above = height - width, work_start[node], parent[node]
        panel, square, known = panel_start[node], width * width, start + height * width
        if below:
            wide, tall = first[above + 1] - first[above], row_start[above + 1] - row_start[above]
            _gather(
                work, known, places, row_start[node] + width, below, work_start[above], wide, tall
            )
            shape = below, below, width
            multiply(work, known, panels, panel + square, work, start + square, shape, False)
        for i in range(np.uint64(square)):
            work[np.uint64(start) + i] = panels[np.uint64(panel) + i]
        multiply(panels, panel, work, start, corner, 0, (width, height, width), True)
        # Only symmetric errors stay small. The others grow from each panel to the next.
        for i in range(np.uint64(width)):
            for j in range(i + np.uint64(1)):
                lower, upper = i * np.uint64(width) + j, j * np.uint64(width) + i
                work[np.uint64(start) + lower] = work[np.uint64(start) + upper] = corner[lower]
        for i in range(height):
            slot[rows[row_start[node] + i]] = start + i * width - first[node]
        for column in range(first[node], first[node + 1]):
            for entry in range(indptr[column], indptr[column + 1]):
                out[numbers[entry] - 1] = work[slot[indices[entry]] + column]


@kernel
def _gather(
    work: Floats,
    out: int,
    places: Ints,
    start: int,
    size: int,
    source: int,
    width: int,
    height: int,
) -> None:
    """The symmetric matrix on a run of `places` among the rows of a finished panel."""
    low, middle, high = np.uint64(start), start, np.uint64(start + size)
    while middle < start + size and places[middle] < width:
        middle += 1
    for i in range(start, start + size):
        target, row = np.uint64(out + (i - start) * size - start), source + places[i] * width
        for k in range(low, np.uint64(middle)):
            work[target + k] = work[np.uint64(row + places[k])]
        if i < middle:
            row = source + places[i]
            for k in range(np.uint64(middle), high):
                work[target + k] = work[np.uint64(row + places[k] * width)]
        else:
            row = source + height * width + (places[i] - width) * (height - width) - width
            for k in range(np.uint64(middle), high):
                work[target + k] = work[np.uint64(row + places[k])]
