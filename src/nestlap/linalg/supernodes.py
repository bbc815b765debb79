"""The layout of a Cholesky factor in dense panels, and the work that is done with them."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Bools, Floats, Ints, Sparse
from nestlap.errors import LimitError
from nestlap.linalg.maps import entry_rows, ranges
from nestlap.runtime.executors import has_free_cores, in_threads

#: Entries of a Cholesky factor; a fit holds a few copies of 8 bytes each.
MOST_FACTOR_ENTRIES = 200_000_000
#: Wider supernodes are split, since a panel's triangle is inverted and multiplied as a square.
WIDEST = 64
#: Multiplications for each column up to which a factor is thin: best made column by column.
THIN = 300
#: Nanoseconds that a supernode costs whatever its size, by whether the factor is thin.
OVERHEAD = {True: 100.0, False: 6000.0}
#: Right-hand sides that go through the panels together, while their rows stay in cache.
_TOGETHER = 32
#: Numbers in the panels, from which the work on them repays threads of its own.
_SHARED = 400_000


class Layout(NamedTuple):
    """Panel k has columns first[k]:first[k + 1] and rows rows[row_start[k]:row_start[k + 1]].

    Its numbers start at panel_start[k], and are stored row by row.
    """

    first: Ints
    row_start: Ints
    rows: Ints
    panel_start: Ints


class Root(NamedTuple):
    """A factor L as a library gives it, in which our column j is column rank[j].

    The last columns are the rows of an upper triangle, `rest`. The others are compressed.
    """

    rank: Ints
    indptr: Ints
    indices: Ints
    data: Floats
    rest: Floats


class Fill:
    """The elimination tree and column counts of a pattern in one order, if its factor will fit."""

    def __init__(self, rows: Ints, columns: Ints, order: Ints) -> None:
        from nestlap.linalg.elimination import tree_and_counts

        self.rows, self.columns, self.order = rows, columns, order
        upper = index_arrays(self.permuted(order))
        self.parent, self.counts = tree_and_counts(*upper, MOST_FACTOR_ENTRIES)
        if self.counts.sum() > MOST_FACTOR_ENTRIES:
            raise LimitError(
                f"The Cholesky factor of this model's {len(order):,} latent elements would hold "
                f"more than the limit of {MOST_FACTOR_ENTRIES:,} numbers. Use fewer levels in "
                "crossed terms, a coarser mesh, or fewer time points in a space-time term."
            )
        self.products = float(np.square(self.counts, dtype=float).sum())

    @classmethod
    def of(cls, lower: Sparse, order: Ints) -> "Fill":
        """For the entries of a matrix in compressed columns."""
        return cls(lower.indices, entry_rows(lower.indptr), order.astype(np.intp))

    def permuted(self, order: Ints) -> Sparse:
        """The upper triangle in this order. Each value is its entry's number, counted from 1."""
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        a, b = rank[self.rows], rank[self.columns]
        entries = np.arange(1, len(a) + 1), (np.minimum(a, b), np.maximum(a, b))
        return sparse.csc_array(entries, shape=(len(order),) * 2)


class Supernodes:
    """Runs of columns with nearly one pattern, in an `order` with the same fill that joins them."""

    def __init__(self, fill: Fill) -> None:
        from nestlap.linalg import elimination

        self.thin = fill.products < THIN * len(fill.order)
        last = elimination.amalgamate(fill.parent, fill.counts, OVERHEAD[self.thin])
        moved = np.argsort(elimination.postorder(fill.parent)[last], kind="stable")
        self.order, ends = fill.order[moved], np.flatnonzero(last[moved] == moved)
        self._counts, self._place = fill.counts[moved], np.argsort(self.order)
        self._first, tops = np.append(0, ends + 1), moved[ends]
        owner, by_old = entry_rows(self._first), np.full(len(moved) + 1, -1)
        by_old[moved] = owner
        self._parent = by_old[fill.parent[tops]]
        self._row_start = _starts(np.diff(self._first) + fill.counts[tops] - 1)
        upper = fill.permuted(self.order)
        #: The lower triangle in `order`. Each value is its entry's number, counted from 1.
        self.lower = upper.T.tocsc()
        self._rows = elimination.supernode_rows(
            *index_arrays(upper), self._parent, owner, self._row_start
        )

    def padded(self) -> Sparse:
        """`lower` with stored zeros, from which a library finds the same supernodes."""
        starts = self._row_start[np.searchsorted(self._first, np.arange(len(self.order) + 1))]
        ones = np.ones(len(self._rows), int), self._rows.astype(np.int32), starts.astype(np.int32)
        both = 2 * self.lower + sparse.csc_array(ones, shape=self.lower.shape)
        both.data //= 2
        return both

    def top(self) -> Bools:
        """The columns at the top of the tree that LAPACK factors sooner than SuperLU does."""
        from nestlap.linalg.elimination import subtree_sums

        widths = np.diff(self._first)
        products = np.add.reduceat(self._counts**2, self._first[:-1])
        by_work = np.argsort(-subtree_sums(self._parent, products), kind="stable")
        sizes = _starts(widths[by_work]).astype(float)
        nanoseconds = sizes**2 * (2 + 0.005 * sizes) - 0.13 * _starts(products[by_work])
        chosen = np.zeros(len(widths), bool)
        chosen[by_work[: nanoseconds.argmin()]] = True
        return np.repeat(chosen, widths)

    def reduce_rest(self, root: Root) -> None:
        """Take the products of the compressed columns from `root.rest`."""
        from nestlap.linalg.panels import reduce_rest

        reduce_rest(tuple(root), tuple(self._panels[0]))

    @cached_property
    def _panels(self) -> tuple[Layout, Ints]:
        """The layout, and the parent of each panel: one that has all the rows below its own."""
        widths = np.diff(self._first)
        counts = -(-widths // WIDEST)
        opening = _starts(counts)
        node = entry_rows(opening)
        skipped = (np.arange(len(node)) - opening[node]) * widths[node] // counts[node]
        first = np.append(self._first[node] + skipped, len(self.order))
        heights = np.diff(self._row_start)[node] - skipped
        rows = self._rows[ranges(self._row_start[node] + skipped, heights)]
        parent = np.arange(1, len(node) + 1)
        parent[opening[1:] - 1] = np.where(self._parent < 0, -1, opening[self._parent])
        return Layout(first, _starts(heights), rows, _starts(heights * np.diff(first))), parent

    @cached_property
    def _descent(self) -> tuple[Ints, Ints, Ints, int]:
        """Each panel's parent, its rows' places there, and `elimination.stacked`."""
        from nestlap.linalg.elimination import stacked

        (first, row_start, rows, panel_start), parent = self._panels
        panel, size = entry_rows(row_start), len(self.order)
        places = np.searchsorted(panel * size + rows, parent[panel] * size + rows)
        sizes = np.diff(panel_start) + (np.diff(row_start) - np.diff(first)) ** 2
        work_start, length = stacked(parent, sizes)
        return parent, places - row_start[parent[panel]], work_start, length

    def panels(self, root: Root) -> Floats:
        """See `panels`."""
        from nestlap.linalg.panels import load

        layout = self._panels[0]
        every, out = np.arange(len(layout.first) - 1), np.empty(layout.panel_start[-1])
        halves = np.split(every, [np.searchsorted(layout.panel_start, len(out) / 2)])
        parts = halves if self._shares_cores() else [every]
        in_threads(lambda nodes: load(tuple(root), tuple(layout), nodes, out), parts)
        return out

    def _shares_cores(self) -> bool:
        return self._panels[0].panel_start[-1] > _SHARED and has_free_cores()

    @cached_property
    def _branches(self) -> list[Ints]:
        """Two falling lists of panels, which each hold their parents, and take about as long."""
        (first, row_start, _, _), parent = self._panels
        widths, heights = np.diff(first), np.diff(row_start)
        work = 3 * OVERHEAD[self.thin] + heights**2.0 * (1 + widths / 20)  # a gather and a product
        down = work.copy()  # from the root to each panel
        for node, above in reversed(list(enumerate(parent.tolist()))):
            down[node] += down[above] if above >= 0 else 0
        before = np.cumsum(work)
        last = int(np.maximum(before + down - work, before[-1] - before).argmin())
        path = [last]
        while parent[path[-1]] >= 0:
            path.append(parent[path[-1]])
        return [np.arange(len(parent) - 1, last, -1), np.r_[path[::-1], last - 1 : -1 : -1]]

    def substituted(self, panels: Floats, right: Floats, forward: bool) -> Floats:
        """For each row b of `right`, L⁻ᵀ b, or if `forward` L⁻ᵀ L⁻¹ b."""
        from nestlap.linalg.panels import substitute

        right = np.ascontiguousarray(right, dtype=float)
        out, factor = np.empty_like(right), (panels, tuple(self._panels[0]), self._place)

        size = math.ceil(len(right) / math.ceil(len(right) / _TOGETHER))

        def solve(start: int) -> None:
            part = slice(start, start + size)
            substitute(*factor, right[part], forward, out[part])

        starts = range(0, len(right), size)
        list((in_threads if len(panels) > _SHARED else map)(solve, starts))
        return out

    def selected_inverse(self, panels: Floats) -> Floats:
        """The pattern's entries of (L Lᵀ)⁻¹."""
        from nestlap.linalg.takahashi import fill_inverse

        (layout, parent), out = self._panels, np.empty(self.lower.nnz)
        given = panels, tuple(layout), self._descent, (*index_arrays(self.lower), self.lower.data)
        parts = self._branches if self._shares_cores() else [np.arange(len(parent) - 1, -1, -1)]
        in_threads(lambda nodes: fill_inverse(*given, nodes, out), parts)
        return out


def index_arrays(matrix: Sparse) -> tuple[Ints, Ints]:
    """`indptr` and `indices` in one integer type, so that each kernel is compiled once."""
    return matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)


def _starts(lengths: Ints) -> Ints:
    return np.append(0, np.cumsum(lengths))
