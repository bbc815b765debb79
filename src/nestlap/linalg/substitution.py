"""Compiled solves with a batch of band factors. LAPACK's would make a call for every column."""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel

#: Each step waits for the one before, so several vectors take turns.
_TOGETHER = 4


@kernel
def substitute(roots: Floats, order: Ints, right: Floats, forward: bool) -> None:
    """Overwrite each vector b of `right` with L⁻ᵀ b, or if `forward` with L⁻ᵀ L⁻¹ b."""
    size, height = roots.shape[1:]
    work = np.zeros((_TOGETHER, size + height))
    for item in range(len(roots)):
        root = roots[item]
        for start in range(0, right.shape[1], _TOGETHER):
            vectors = right[item, start : start + _TOGETHER]
            if height == 2:
                for k in range(len(vectors)):
                    _along_chain(root, order, vectors[k], work, forward)
                continue
            for k in range(len(vectors)):
                for j in range(size):
                    work[k, j] = vectors[k, np.uint64(order[j])]
            for j in range(size * forward):
                scale = 1.0 / root[j, 0]
                for k in range(len(vectors)):
                    work[k, j] = value = work[k, j] * scale
                    for i in range(1, height):
                        work[k, np.uint64(j + i)] -= root[j, i] * value
            work[:, size:] = 0.0
            for j in range(size - 1, -1, -1):
                scale = 1.0 / root[j, 0]
                for k in range(len(vectors)):
                    total = work[k, j]
                    for i in range(1, height):
                        total -= root[j, i] * work[k, np.uint64(j + i)]
                    vectors[k, np.uint64(order[j])] = work[k, j] = total * scale


@kernel
def _along_chain(root: Floats, order: Ints, vector: Floats, work: Floats, forward: bool) -> None:
    """With one entry below the diagonal, what a step waits for can stay in a register."""
    carried, ratio = 0.0, 0.0
    for j in range(len(root)):
        scale, carried = 1.0 / root[j, 0], vector[np.uint64(order[j])] + ratio * carried
        work[0, j] = carried * (scale * scale if forward else scale)
        work[1, j] = -root[j, 1] * scale
        ratio = work[1, j] if forward else 0.0
    for j in range(len(root) - 1, -1, -1):
        carried = work[0, np.uint64(j)] + work[1, np.uint64(j)] * carried
        vector[np.uint64(order[j])] = carried


@kernel
def band_inverse(roots: Floats, slots: Ints) -> Floats:
    """The entries of each (L Lᵀ)⁻¹ at these places in the band, by Takahashi's recurrence."""
    count, size, height = roots.shape
    out, band = np.empty((count, len(slots))), np.zeros((size + height) * height)
    for item in range(count):
        for j in range(size - 1, -1, -1):
            scale, total = 1.0 / roots[item, j, 0], 1.0
            for i in range(1, height):
                product = 0.0
                for k in range(1, height):
                    cell = np.uint64((j + min(i, k)) * height + abs(i - k))
                    product += band[cell] * roots[item, j, k]
                band[np.uint64(j * height + i)] = -scale * product
                total += product * roots[item, j, i]
            band[np.uint64(j * height)] = total * scale * scale
        for entry in range(len(slots)):
            out[item, entry] = band[np.uint64(slots[entry])]
    return out
