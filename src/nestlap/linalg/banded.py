"""Batched factors of band matrices, by LAPACK.

Series are banded, and so are small maps and meshes in a good order. There the sparse libraries'
own overhead would be most of the time. Column j of a band holds rows j to j + width.
"""

import ctypes
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints
from nestlap.linalg.dense import unlocked
from nestlap.linalg.supernodes import Fill, Root, Supernodes

#: A band is used if it is this narrow, or else takes no more multiplications than this.
_NARROW, _MOST_WORK = 8, 2.5e7
#: Up to this width, the selected inverse goes column by column.
_UNBLOCKED = 24


def band_solver(size: int, rows: Ints, columns: Ints) -> "Banded | None":
    """In the given order, or in Cuthill and McKee's. None if a sparse factor would be quicker."""
    rank, width = np.arange(size), int((rows - columns).max())
    widest = max(_NARROW, int((_MOST_WORK / size) ** 0.5))
    if width > _NARROW and len(rows) <= size * (widest + 1):
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        other = np.argsort(reverse_cuthill_mckee(links))
        if (narrower := int(np.abs(other[rows] - other[columns]).max())) < width:
            rank, width = other, narrower
    # A few long rows, as of a grouping factor beside a series, leave a band nearly empty.
    filled = size * width**2 <= 300 * len(rows) ** 2 / size
    return Banded(rank, rows, columns, width) if width <= widest and filled else None


class Banded:
    """Element i is eliminated in place `rank[i]`."""

    def __init__(self, rank: Ints, rows: Ints, columns: Ints, width: int) -> None:
        self.order, self.width, self.size = np.argsort(rank), width, len(rank)
        first, second = np.minimum(rank[rows], rank[columns]), np.maximum(rank[rows], rank[columns])
        #: Where each entry of the pattern lies in the band.
        self.slots = first * width + second
        self.numbers = 2 * self.size * (width + 1)
        self.seconds = self.size * (4e-8 + 4e-9 * width + 3e-11 * width**2)

    def factor(self, values: Floats) -> "BandFactor":
        return BandFactor(self, values)

    @cached_property
    def panels(self) -> tuple[Supernodes, Root]:
        """For a wide band's selected inverse: its supernodes, and the places of a factor's data."""
        first, apart = np.divmod(self.slots, self.width + 1)
        supernodes = Supernodes(Fill(first + apart, first, np.arange(self.size)))
        indptr = np.arange(self.size + 1, dtype=np.int32) * (self.width + 1)
        # Places past the last row wrap round to rows that their panels do not have.
        rows = (np.arange(self.size)[:, None] + np.arange(self.width + 1)) % self.size
        indices = rows.astype(np.int32).ravel()
        return supernodes, Root(supernodes.order, indptr, indices, np.zeros(0), np.zeros((0, 0)))


class BandFactor:
    """A batch of factored matrices. One that is not positive definite gives NaN."""

    def __init__(self, banded: Banded, values: Floats) -> None:
        self._banded, size, width = banded, banded.size, banded.width
        self._roots = roots = np.zeros((len(values), size, width + 1))
        roots.reshape(len(values), -1)[:, banded.slots] = values
        status = ctypes.c_int(0)
        n, k, height, info = map(
            ctypes.byref, (*map(ctypes.c_int, (size, width, width + 1)), status)
        )
        # The general routine calls BLAS twice for each column.
        lines = roots.mT.copy() if width == 1 else roots
        start, (stride, apart, _) = lines.ctypes.data, lines.strides
        for item in range(len(roots)):
            own = start + item * stride
            if width == 1:
                unlocked("dpttrf", 4)(n, own, own + apart, info)
            else:
                unlocked("dpbtrf", 6)(b"L", n, k, own, height, info)
            if status.value:
                lines[item] = np.nan
        if width == 1:  # from L D Lᵀ
            np.multiply(np.sqrt(lines[:, 0], out=roots[..., 0]), lines[:, 1], out=roots[..., 1])
        self.log_det = 2 * np.log(roots[..., 0]).sum(-1)

    def _substituted(self, right: Floats, forward: bool) -> Floats:
        from nestlap.linalg.substitution import substitute

        out = np.array(
            np.broadcast_to(right, (len(self._roots), *right.shape[1:])), float, order="C"
        )
        substitute(self._roots, self._banded.order, out, forward)
        return out

    def solve(self, right: Floats) -> Floats:
        return self._substituted(right, True)

    def colour(self, noise: Floats) -> Floats:
        return self._substituted(noise, False)

    def selected_inverse(self) -> Floats:
        from nestlap.linalg.substitution import band_inverse

        banded = self._banded
        if banded.width <= _UNBLOCKED:
            return band_inverse(self._roots, banded.slots)
        supernodes, root = banded.panels
        each = (supernodes.panels(root._replace(data=own.ravel())) for own in self._roots)
        return np.array([supernodes.selected_inverse(panels) for panels in each])
