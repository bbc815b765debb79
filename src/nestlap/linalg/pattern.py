"""The sparsity pattern of a posterior precision, analysed once for a model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints, total
from nestlap.errors import LimitError
from nestlap.linalg.backends import uses_cholmod
from nestlap.linalg.banded import Banded, band_solver
from nestlap.linalg.blocks import Blocks, largest_block_diagonal
from nestlap.linalg.dense import inverse_root
from nestlap.linalg.looped import Looped, Pruned, sparse_solver
from nestlap.linalg.maps import row_starts

#: A remainder is factored densely up to the first size, up to the second unless it is a narrow
#: band, and never past the third.
_TINY_REST, _SMALL_REST, _LARGEST_REST = 24, 130, 5000
#: Elements, and entries below the diagonal, that together repay loading Numba.
_MANY_ELEMENTS, _MANY_LINKS = 500, 10_000
#: So many vectors are multiplied out one by one, since NumPy is slow along a short axis.
_FEW_VECTORS = 3
#: With and without CHOLMOD: the size of the smaller of two crossed terms, and the distinct pairs
#: for each element from which they count as crossed.
_MOST_CROSSED = {True: (50_000, 2.5), False: (20_000, 1.5)}


class Pattern:
    """A symmetric matrix with a sparse part of `inner` rows and then a dense `border`.

    Values on the pattern are one flat vector: the inner diagonal, the inner entries below it,
    the border's rows against the inner columns, and the border's own square.
    `spans` are ranges of inner elements that may be block diagonal.
    """

    def __init__(
        self, inner: int, border: int, rows: Ints, columns: Ints, spans: Sequence[tuple[int, int]]
    ) -> None:
        self.inner, self.border, self.size, self._spans = inner, border, inner + border, spans
        below = rows > columns
        low, high = _distinct_pairs(columns[below].astype(np.int64), rows[below], inner)
        self._keys = low * inner + high
        self.rows = np.append(np.arange(inner), high)
        self.columns = np.append(np.arange(inner), low)
        self.entries = len(self.rows)
        self.length = self.entries + border * self.size

    def split(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of the inner entries, the border's rows and the border's square."""
        batch, corner = len(values), self.entries + self.border * self.inner
        return (
            values[:, : self.entries],
            values[:, self.entries : corner].reshape(batch, self.border, self.inner),
            values[:, corner:].reshape(batch, self.border, self.border),
        )

    def diagonal(self, values: Floats) -> Floats:
        inner, _, corner = self.split(values)
        return np.concatenate([inner[:, : self.inner], corner.diagonal(0, 1, 2)], axis=1)

    @cached_property
    def _firsts(self) -> Ints:
        """Where each column's entries start, among those below the diagonal."""
        return row_starts(self.columns[self.inner :], self.inner)

    def locate(self, rows: Ints, columns: Ints) -> Ints:
        """Where inner entries lie in the flat vector; −1 for one that the pattern lacks."""
        positions = rows.astype(np.intp)
        apart = np.flatnonzero(rows != columns)
        if len(apart):
            a, b = positions[apart], columns[apart].astype(np.intp)
            low, known = np.minimum(a, b), np.append(self._keys, -1)
            keys = low * self.inner + np.maximum(a, b)
            # A column's entries often follow its first without a gap, which saves the search.
            first = self._firsts.take(low)
            found = (first + keys - known.take(first)).clip(0, len(self._keys))
            missed = np.flatnonzero(known.take(found) != keys)
            found[missed] = searched = np.searchsorted(self._keys, keys[missed])
            found += self.inner
            found[missed[known[searched] != keys[missed]]] = -1
            positions[apart] = found
        return positions

    def outer(self, vectors: Floats) -> Floats:
        """Σₖ vₖ vₖᵀ on the pattern, for vectors of shape (batch, k, size)."""
        out = np.empty((len(vectors), self.length))
        entries, cross, corner = self.split(out)
        inner, border = vectors[..., : self.inner], vectors[..., self.inner :]
        corner[:] = border.mT @ border
        # NumPy's product of matrices is slow for one vector.
        (np.multiply if vectors.shape[1] == 1 else np.matmul)(border.mT, inner, out=cross)
        if vectors.shape[1] > 1 and self.inner**2 < 6 * (self.entries - self.inner):
            # In a full pattern, BLAS forms every product sooner than the needed ones are gathered.
            squares = (inner.mT @ inner.copy()).reshape(len(vectors), -1)
            entries[:] = squares.take(self.rows * self.inner + self.columns, 1)
            return out
        if self.inner > _MANY_ELEMENTS and self.entries - self.inner > _MANY_LINKS:
            from nestlap.linalg.links import outer_entries

            outer_entries(self.rows, self.columns, np.ascontiguousarray(inner.mT), out)
            return out
        entries[:, : self.inner] = np.einsum("bki,bki->bi", inner, inner)
        if self.entries == self.inner:
            return out
        if 0 < vectors.shape[1] <= _FEW_VECTORS:
            rows, columns = self.rows[self.inner :], self.columns[self.inner :]
            products = (v.take(rows, 1) * v.take(columns, 1) for v in inner.swapaxes(0, 1))
            entries[:, self.inner :] = total(products)
            return out
        by_element = np.ascontiguousarray(inner.mT)
        step = max(64, 65_536 // max(1, vectors.shape[0] * vectors.shape[1]))  # stays in cache
        for start in range(self.inner, self.entries, step):
            part = slice(start, start + step)
            a, b = by_element.take(self.rows[part], 1), by_element.take(self.columns[part], 1)
            entries[:, part] = np.einsum("bek,bek->be", a, b)
        return out

    def given_border(self, covariance: Floats) -> Floats:
        """The covariance of the inner elements once the dense ones are known."""
        _, cross, square = self.split(covariance)
        out = covariance - self.outer(inverse_root(square)[0] @ np.concatenate([cross, square], -1))
        out[:, self.entries :] = 0
        return out

    @cached_property
    def solver(self) -> Blocks | Banded | Looped | Pruned:
        """What factors the inner part: dense blocks where they suit, else sparse Cholesky."""
        span = largest_block_diagonal(self.rows, self.columns, self._spans)
        rest = self.inner - (span[1] - span[0])
        if rest <= _SMALL_REST or (rest <= _LARGEST_REST and self._fills_in(span, rest)):
            blocks = Blocks(self.inner, self.rows, self.columns, span)
            band = _TINY_REST < rest <= _SMALL_REST and band_solver(
                self.inner, self.rows, self.columns
            )
            return band if band and 2 * band.seconds < blocks.seconds else blocks
        self._refuse_large_crossing()
        return sparse_solver(self.inner, self.rows, self.columns)

    def factor_inner(self, entries: Floats, coefficients: Floats | None) -> Any:
        """Only a pattern with copies reads the coefficients."""
        return self.solver.factor(entries)

    def _refuse_large_crossing(self) -> None:
        """The ordering that would show such a factor to be too large is itself slow."""
        most, links_each = _MOST_CROSSED[uses_cholmod()]
        long = [span for span in self._spans if span[1] - span[0] > most]
        for (a, b), (c, d) in combinations(sorted(long), 2):
            between = (self.columns >= a) & (self.columns < b) & (self.rows >= c) & (self.rows < d)
            if between.sum() > links_each * (b - a + d - c):
                raise LimitError(
                    f"Two crossed terms have {b - a:,} and {d - c:,} elements, but one of them "
                    f"must be within the limit of {most:,}. Use fewer levels"
                    + ("." if uses_cholmod() else ", or install the cholmod extra.")
                )

    def _fills_in(self, span: tuple[int, int, int], rest: int) -> bool:
        """Whether eliminating the span joins each remaining element to many others."""
        start, stop, width = span
        row_in, column_in = ((x >= start) & (x < stop) for x in (self.rows, self.columns))
        member = np.where(row_in, self.rows, self.columns)[row_in != column_in]
        links = np.bincount((member - start) // width) / width
        # A short span can be eliminated last instead.
        joined = links @ (links - 1) * (4 * (stop - start) > rest)
        return bool(joined + np.sum(~(row_in | column_in)) > rest**2 / 8)


def _distinct_pairs(low: Ints, high: Ints, size: int) -> tuple[Ints, Ints]:
    """In order. Those of a series or of groups' slopes are near neighbours, and need no sort."""
    apart = high - low
    width = int(apart.max(initial=0)) + 1
    keys = low * width + apart
    if size * width <= 4 * len(keys):
        present = np.zeros(size * width, bool)
        present[keys] = True
        keys = np.flatnonzero(present)
    else:
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
    low, apart = np.divmod(keys, width)
    return low, low + apart
