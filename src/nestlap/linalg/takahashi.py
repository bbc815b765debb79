"""Compiled selected inversion (Takahashi, Fagan and Chen, 1973) over supernodal panels.

Supernode k holds columns first[k]:first[k + 1] and rows rows[row_start[k]:row_start[k + 1]].
Its panel starts at panel_start[k] and stores one whole column after another.
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel

#: Narrower supernodes go column by column; the rest go through BLAS.
NARROW = 6


@kernel
def selected_inverse(
    root: tuple[Ints, Ints, Floats],
    wanted: tuple[Ints, Ints, Floats],
    layout: tuple[Ints, Ints, Ints, Ints],
    owner: Ints,
    tallest: int,
) -> None:
    """Fill in the `wanted` entries of (L Lᵀ)⁻¹. Both matrices are in compressed columns.

    It is one call so that it runs unbroken beside a library that holds the interpreter lock.
    """
    panels = np.zeros(layout[3][-1])
    for inward in (True, False):
        indptr, indices, data = root if inward else wanted
        _copy_panels(inward, panels, indptr, indices, data, *layout)
        if inward:
            _invert_panels(panels, *layout, owner, tallest)


@kernel
def _copy_panels(
    inward: bool,
    panels: Floats,
    indptr: Ints,
    indices: Ints,
    data: Floats,
    first: Ints,
    row_start: Ints,
    rows: Ints,
    panel_start: Ints,
) -> None:
    """Copy a lower triangle in compressed columns into the panels, or back out of them."""
    slot = np.zeros(len(indptr) - 1, np.int64)
    for node in range(len(first) - 1):
        height = row_start[node + 1] - row_start[node]
        for i in range(height):
            slot[rows[row_start[node] + i]] = i
        for column in range(first[node], first[node + 1]):
            base = panel_start[node] + (column - first[node]) * height
            for entry in range(indptr[column], indptr[column + 1]):
                position = np.uint64(base + slot[np.uint64(indices[entry])])
                if not inward:
                    data[entry] = panels[position]
                elif data[entry] != 0.0:  # a library's own padding may lie outside the panels
                    panels[position] = data[entry]


@kernel
def _invert_panels(
    panels: Floats,
    first: Ints,
    row_start: Ints,
    rows: Ints,
    panel_start: Ints,
    owner: Ints,
    tallest: int,
) -> None:
    """Overwrite the panels of L with the same entries of (L Lᵀ)⁻¹."""
    work = np.empty(tallest * tallest)
    slot = np.empty(tallest, np.int64)
    for node in range(len(first) - 2, -1, -1):
        width = first[node + 1] - first[node]
        height = row_start[node + 1] - row_start[node]
        below, start = height - width, row_start[node] + width
        # The finished inverse on the rows below, as an upper triangle. The column-wise form
        # leaves room in front of it for this supernode's own rows.
        side, shift = (height, width) if width < NARROW else (below, 0)
        source = -1
        for i in range(below):
            column = rows[start + i]
            if owner[column] != source:
                source = owner[column]
                found = row_start[source] + column - first[source]
                for k in range(i, below):
                    while rows[found] != rows[start + k]:
                        found += 1
                    slot[k] = found - row_start[source]
            stride = row_start[source + 1] - row_start[source]
            base = panel_start[source] + (column - first[source]) * stride
            target = (shift + i) * side + shift
            for k in range(i, below):
                work[np.uint64(target + k)] = panels[np.uint64(base + slot[np.uint64(k)])]
        if width < NARROW:
            _by_columns(panels, panel_start[node], width, height, work)
        else:
            _by_blocks(panels[panel_start[node] : panel_start[node + 1]], width, height, work)


@kernel
def _by_columns(panels: Floats, start: int, width: int, height: int, work: Floats) -> None:
    for j in range(width - 1, -1, -1):
        column, out = start + j * height, j * height
        for i in range(j + 1, height):
            work[out + i] = 0.0
        for i in range(j + 1, height):
            weight, row = panels[column + i], i * height
            total = work[row + i] * weight
            for k in range(i + 1, height):
                total += work[np.uint64(row + k)] * panels[np.uint64(column + k)]
            for k in range(i + 1, height):
                work[np.uint64(out + k)] += work[np.uint64(row + k)] * weight
            work[out + i] += total
        scale, quadratic = 1.0 / panels[column + j], 1.0
        for i in range(j + 1, height):
            quadratic += work[out + i] * panels[column + i]
            work[out + i] *= -scale
            panels[column + i] = work[out + i]
        work[out + j] = panels[column + j] = quadratic * scale * scale


@kernel
def _by_blocks(panel: Floats, width: int, height: int, work: Floats) -> None:
    below = height - width
    root = np.zeros((width, width))  # the transposed inverse of the diagonal block
    tail = np.empty((width, below))
    for j in range(width - 1, -1, -1):
        root[j, j] = 1.0
        for i in range(j + 1, width):
            weight = panel[j * height + i]
            for k in range(i, width):
                root[j, np.uint64(k)] -= weight * root[i, np.uint64(k)]
        for k in range(j, width):
            root[j, k] /= panel[j * height + j]
        for k in range(below):
            tail[j, k] = panel[np.uint64(j * height + width + k)]
    corner = np.dot(root, root.T)
    if below:
        known = work[: below * below].reshape((below, below))
        for tile in range(0, below, 16):
            for i in range(tile + 1, below):
                for k in range(tile, min(tile + 16, i)):
                    known[i, k] = known[k, i]
        tail = np.dot(root, tail)
        cross = np.dot(tail, known)
        extra = np.dot(cross, tail.T)
        for j in range(width):
            for k in range(below):
                panel[np.uint64(j * height + width + k)] = -cross[j, k]
            for k in range(width):
                corner[j, k] += extra[j, k]
    for j in range(width):
        for k in range(j, width):
            panel[j * height + k] = corner[j, k]
