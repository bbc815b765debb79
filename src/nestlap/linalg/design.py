"""A matrix of linear combinations of the latent field."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.linalg.maps import LinearMap, entry_rows, ranges
from nestlap.linalg.pattern import Pattern
from nestlap.runtime.threads import unlocked_property

if TYPE_CHECKING:
    from nestlap.linalg.crowded import Windows

#: About the rows of a block, whose temporaries stay in the outer cache.
BLOCK_ROWS = 131_072
#: Past so many rows, arrays over them are worked out anew for each use at one point θ.
MOST_KEPT_ROWS = 2_000_000
#: Fewer pairs of entries than this are not worth loading Numba for.
_MANY_PAIRS = 300_000
#: Nor are fewer dense numbers than the first. With more columns than the second, BLAS wins.
_MANY_NUMBERS, MOST_COLUMNS = 250_000, 24
#: The fewest rows for each cell that repay a pass over the cells, and the most vectors that do.
_ROWS_A_CELL, _FEW_VECTORS = 3, 8


class Cells(NamedTuple):
    """The distinct rows of Z, as a design without X, and which of them each row has."""

    design: "Design"
    labels: Ints


class Design:
    """A = [Z, X]: Z over the inner elements in compressed rows, and X over the border.

    `dense` holds Xᵀ, with each of its lines contiguous.
    """

    def __init__(
        self, indptr: Ints, columns: Ints, values: Floats, dense: Floats, inner: int
    ) -> None:
        self.indptr, self.columns = (a.astype(np.int32, copy=False) for a in (indptr, columns))
        self.values, self.dense, self.count, self.inner = values, dense, dense.shape[1], inner
        self.sparse = LinearMap(self.indptr, self.columns, values, inner)
        #: Whether compiled passes over X are worth loading Numba for.
        self.large = dense.size > _MANY_NUMBERS

    @property
    def long(self) -> bool:
        """Whether arrays over the rows cost more to keep than to work out again."""
        return self.count > BLOCK_ROWS

    def take(self, chosen: Ints) -> "Design":
        """The chosen rows."""
        starts = self.indptr[chosen]
        lengths = self.indptr[1:][chosen] - starts
        entries, indptr = ranges(starts, lengths), np.append(0, np.cumsum(lengths))
        columns, values = self.columns[entries], self.values[entries]
        return Design(indptr, columns, values, self.dense.take(chosen, axis=1), self.inner)

    def combined(self, matrix: Sparse) -> "Design":
        """`matrix @ A`."""
        own = sparse.csr_array((self.values, self.columns, self.indptr), self.sparse.shape)
        inner, dense = sparse.csr_array(matrix @ own), np.ascontiguousarray(self.dense @ matrix.T)
        inner.sum_duplicates()
        return Design(inner.indptr, inner.indices, inner.data, dense, self.inner)

    def padded(self, sets: Ints) -> "Design":
        """With a zero in each column that a row lacks, and that another of the same set has."""
        own = sparse.csr_array((self.values, self.columns, self.indptr), self.sparse.shape)
        shared = sparse.csr_array(
            (np.ones(len(self.columns)), (sets[self.rows], self.columns)), own.shape
        )
        both = sparse.csr_array(own + 1j * shared[sets])
        return Design(both.indptr, both.indices, both.data.real.copy(), self.dense, self.inner)

    def above(self, other: "Design") -> "Design":
        """These rows, and then the other's."""
        indptr = np.append(self.indptr, self.indptr[-1] + other.indptr[1:])
        columns, values = (
            np.append(self.columns, other.columns),
            np.append(self.values, other.values),
        )
        return Design(indptr, columns, values, np.hstack([self.dense, other.dense]), self.inner)

    def with_values(self, values: Floats) -> "Design":
        """Other values at the same sparse entries."""
        other = Design(self.indptr, self.columns, values, self.dense, self.inner)
        vars(other).update(rows=self.rows, crowded=self.crowded, cells=None)
        if not self.crowded:
            vars(other).update(pairs=self.pairs)
        return other

    def blocks(self, size: int) -> Iterator[tuple[slice, "Design"]]:
        """Views of runs of at most `size` rows. A design that short is its own only block."""
        if self.count <= size:
            yield slice(None), self
            return
        for start in range(0, self.count, size):
            rows, indptr = slice(start, start + size), self.indptr[start : start + size + 1]
            entries = slice(indptr[0], indptr[-1])
            own = self.columns[entries], self.values[entries], self.dense[:, rows]
            block = Design(indptr - indptr[0], *own, self.inner)
            block.large = self.large
            # Unless they are few, a block may have far fewer cells than the whole.
            if (cells := vars(self).get("cells")) and 16 * cells.design.count < block.count:
                block.cells = Cells(cells.design, cells.labels[rows])
            yield rows, block

    def toarray(self) -> Floats:
        out = np.zeros((self.count, self.inner + len(self.dense)))
        out[self.rows, self.columns], out[:, self.inner :] = self.values, self.dense.T
        return out

    @cached_property
    def rows(self) -> Ints:
        """The row of each sparse entry."""
        return entry_rows(self.indptr)

    @property
    def lengths(self) -> Ints:
        return self.indptr[1:] - self.indptr[:-1]

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """Every two different entries of one row, the later one first."""
        lengths = self.lengths
        if lengths.max(initial=0) < 2:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        entries, start = np.arange(len(self.values)), np.repeat(self.indptr[:-1], lengths)
        return np.repeat(entries, entries - start), ranges(start, entries - start)

    @cached_property
    def crowded(self) -> bool:
        """Whether the pairs far outnumber the cells of ZᵀZ, as those of several smooths do."""
        least = max(_MANY_PAIRS, 2 * self.inner**2)
        if len(self.values) * self.inner < 2 * least:
            return False
        if len(self.values) * int(self.lengths.max(initial=0)) < 2 * least:
            return False
        lengths = self.lengths.astype(float)
        return bool(lengths @ (lengths - 1) >= 2 * least)

    @unlocked_property
    def windows(self) -> "Windows":
        """For a `crowded` design. They cover X too, unless it is wide."""
        from nestlap.linalg.crowded import Windows

        dense = self.dense if len(self.dense) <= MOST_COLUMNS else self.dense[:0]
        return Windows(self.indptr, self.columns, self.values, dense, self.inner)

    @property
    def in_windows(self) -> bool:
        """Whether those serve for all of A."""
        return self.crowded and len(self.dense) <= MOST_COLUMNS and not self.cells

    @unlocked_property
    def cells(self) -> Cells | None:
        """If the rows are many and Z repeats them, as it does for groups or for a Cox model."""
        most = self.count // _ROWS_A_CELL
        if not self.large or not 0 < len(self.dense) <= MOST_COLUMNS:
            return None
        if self.inner <= most and self.one_each and (self.values == 1).all():
            each = np.arange(self.inner + 1)
            rows = Design(
                each, each[:-1], np.ones(self.inner), np.ones((0, self.inner)), self.inner
            )
            return Cells(rows, self.columns.view(np.uint32))
        if not len(self.values):
            return None
        from nestlap.linalg.cells import label_rows

        labels, firsts = np.empty(self.count, np.uint32), np.empty(most, np.int32)
        bits = np.ascontiguousarray(self.values).view(np.uint64)
        if not (count := label_rows(self.indptr, self.columns, bits, labels, firsts)):
            return None
        bare = Design(self.indptr, self.columns, self.values, self.dense[:0], self.inner)
        return Cells(bare.take(firsts[:count]), labels)

    @property
    def flat(self) -> tuple[Floats, int]:
        """X as one array, and the stride of its columns. Numba vectorises only over such arrays."""
        apart, step = self.dense.strides
        assert step == self.dense.itemsize
        length = (len(self.dense) - 1) * apart // step + self.count
        return as_strided(self.dense, (length,), (step,)), apart // step

    def needed_entries(self) -> tuple[Ints, Ints]:
        """Rows and columns below the diagonal of ZᵀZ, which cover all that it has."""
        design = self.cells.design if len(self.values) > self.count and self.cells else self
        if not design.crowded:
            return design.paired_entries()
        joined = sum(block.windows.joined() for _, block in design.blocks(BLOCK_ROWS))
        rows, columns = np.nonzero(np.tril(joined, -1))
        return rows, columns

    def paired_entries(self) -> tuple[Ints, Ints]:
        """Those of each of the `pairs`."""
        a, b = (self.columns[side] for side in self.pairs)
        return np.maximum(a, b), np.minimum(a, b)

    def times(self, x: Floats) -> Floats:
        """A x along the last axis."""
        if _few(x) and (self.cells or self.in_windows):
            return _one_by_one(self._times_by_cell if self.cells else self.windows.times, x)
        out = x[..., self.inner :] @ self.dense
        if len(self.values):
            out += self.sparse.times(x[..., : self.inner])
        return out

    def transposed(self, y: Floats) -> Floats:
        """Aᵀ y along the last axis."""
        if _few(y) and (self.cells or self.in_windows):
            return _one_by_one(self._sums_by_cell if self.cells else self.windows.transposed, y)
        return np.concatenate([self.sparse.transposed(y), y @ self.dense.T], axis=-1)

    def _times_by_cell(self, x: Floats) -> Floats:
        from nestlap.linalg.cells import times

        assert self.cells
        inner, out = self.cells.design.sparse.times(x[: self.inner]), np.empty(self.count)
        times(self.cells.labels, *self.flat, inner, x[self.inner :].astype(float), out)
        return out

    def _sums_by_cell(self, y: Floats) -> Floats:
        from nestlap.linalg.cells import add_sums

        assert self.cells
        sums = np.zeros(self.cells.design.count)
        add_sums(self.cells.labels, np.require(y, float, ["C", "W"]), sums)
        return np.append(self.cells.design.sparse.transposed(sums), self.dense @ y)

    @cached_property
    def one_each(self) -> bool:
        return bool((self.lengths == 1).all())

    @cached_property
    def _by_row(self) -> LinearMap:
        return LinearMap.summing(self.rows, self.count)

    @cached_property
    def _by_column(self) -> LinearMap:
        if self.one_each and (self.values == 1).all():
            return self.sparse
        return LinearMap.summing(self.columns, self.inner)

    def at_entries(self, of_rows: Floats) -> Floats:
        """Each sparse entry's copy of its row's value."""
        return of_rows if self.one_each else of_rows.take(self.rows, axis=-1)

    def sum_by_row(self, of_entries: Floats) -> Floats:
        return of_entries if self.one_each else self._by_row.transposed(of_entries)

    def gram_diagonal(self, precision: Floats) -> Floats:
        """Of AᵀWA, over the sparse elements."""
        return self.sum_by_column(self.values**2 * self.at_entries(precision))

    def sum_by_column(self, of_entries: Floats) -> Floats:
        return self._by_column.transposed(of_entries)


def _few(vectors: Floats) -> bool:
    return 0 < vectors.size <= _FEW_VECTORS * vectors.shape[-1]


def _one_by_one(function: Callable[[Floats], Floats], vectors: Floats) -> Floats:
    """As `np.apply_along_axis`, but with no overhead, and no copy of a single result."""
    found = [function(vector) for vector in vectors.reshape(-1, vectors.shape[-1])]
    return (np.array(found) if len(found) > 1 else found[0]).reshape(*vectors.shape[:-1], -1)


def block_rows(pattern: Pattern) -> int:
    """A block has to be long beside the pattern, which each pass over it reads or writes."""
    return max(BLOCK_ROWS, pattern.length)
