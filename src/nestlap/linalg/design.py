"""A matrix of linear combinations of the latent field, and its products with a pattern."""

from functools import cached_property

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.linalg.maps import LinearMap, ranges
from nestlap.linalg.pattern import Pattern


class Design:
    """A = [Z, X]: sparse entries over the inner elements, and dense columns over the border.

    The entries (`rows`, `columns`, `values`) are sorted by row. `dense` holds Xᵀ.
    """

    def __init__(
        self, rows: Ints, columns: Ints, values: Floats, dense: Floats, inner: int
    ) -> None:
        self.rows, self.columns, self.values, self.dense = rows, columns, values, dense
        self.count, self.inner = dense.shape[1], inner
        self.sparse = LinearMap(rows, columns, values, (self.count, inner))

    def take(self, chosen: Ints) -> "Design":
        """The chosen rows."""
        lengths = self.lengths[chosen]
        entries = ranges(self.starts[chosen], lengths)
        rows = np.repeat(np.arange(len(chosen)), lengths)
        columns, values = self.columns[entries], self.values[entries]
        return Design(rows, columns, values, self.dense.take(chosen, axis=1), self.inner)

    def toarray(self) -> Floats:
        out = np.zeros((self.count, self.inner + len(self.dense)))
        out[self.rows, self.columns], out[:, self.inner :] = self.values, self.dense.T
        return out

    @cached_property
    def lengths(self) -> Ints:
        return np.bincount(self.rows, minlength=self.count)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """Every two different entries of one row, the later one first."""
        if self.lengths.max(initial=0) < 2:
            return self.rows[:0], self.rows[:0]
        start = self.starts[self.rows]
        earlier = np.arange(len(self.rows)) - start
        return np.repeat(np.arange(len(self.rows)), earlier), ranges(start, earlier)

    def needed_entries(self) -> tuple[Ints, Ints]:
        """The rows and columns below the diagonal of ZᵀZ."""
        a, b = (self.columns[side] for side in self.pairs)
        return np.maximum(a, b), np.minimum(a, b)

    def times(self, x: Floats) -> Floats:
        """A x along the last axis."""
        out = x[..., self.inner :] @ self.dense
        if len(self.rows):
            out += self.sparse.times(x[..., : self.inner])
        return out

    def transposed(self, y: Floats) -> Floats:
        """Aᵀ y along the last axis."""
        return np.concatenate([self.sparse.transposed(y), y @ self.dense.T], axis=-1)

    @cached_property
    def by_row(self) -> LinearMap:
        """`transposed` sums a quantity over each row's entries."""
        return LinearMap.summing(self.rows, self.count)

    @cached_property
    def by_column(self) -> LinearMap:
        """`transposed` sums a quantity over each inner column's entries."""
        return LinearMap.summing(self.columns, self.inner)


class Products:
    """Aᵀ W A and A Σ, for a design whose pairs all lie in the pattern."""

    def __init__(self, design: Design, pattern: Pattern) -> None:
        self.design, self.pattern = design, pattern
        self._positions = pattern.locate(*design.needed_entries())
        #: Whether the pattern holds every pair.
        self.complete = bool((self._positions >= 0).all())
        # With many dense columns BLAS wins, and with few rows Numba is not worth loading.
        self._tall = design.dense.size > 400_000 and 1 < pattern.border <= 24

    @cached_property
    def _compressed(self) -> tuple[Ints, Ints, Floats, Floats]:
        design = self.design
        indptr = np.append(design.starts, len(design.rows)).astype(np.int32)
        return indptr, design.columns.astype(np.int32), design.values, design.dense

    @cached_property
    def _squares(self) -> LinearMap:
        design = self.design
        return LinearMap(design.rows, design.columns, design.values**2, design.sparse.shape)

    @cached_property
    def _pairs(self) -> LinearMap:
        design, pattern, (a, b) = self.design, self.pattern, self.design.pairs
        shape = design.count, pattern.entries - pattern.inner
        weights = design.values[a] * design.values[b]
        return LinearMap(design.rows[a], self._positions - pattern.inner, weights, shape)

    def gram(self, weights: Floats) -> Floats:
        """Aᵀ diag(weights) A on the pattern, for each row of weights."""
        design, inner = self.design, self.pattern.inner
        out = np.zeros((len(weights), self.pattern.length))
        entries, cross, corner = self.pattern.split(out)
        entries[:, :inner] = self._squares.transposed(weights)
        if len(self._positions):
            entries[:, inner:] = self._pairs.transposed(weights)
        if self._tall:
            from nestlap.linalg.border import add_gram

            for item, row_weights in enumerate(np.ascontiguousarray(weights)):
                by_element = np.zeros(cross.shape[:0:-1])
                add_gram(*self._compressed, row_weights, by_element, corner[item])
                cross[item] = by_element.T
        else:
            weighted = weights[:, None] * design.dense
            cross[:], corner[:] = design.sparse.transposed(weighted), weighted @ design.dense.T
        return out

    def _border_pass(self, cross: Floats, corner: Floats, contract: bool) -> Floats:
        """(Z crossᵀ + X corner)ᵀ, or if `contract` its product with each row of X."""
        design = self.design
        if not self._tall:
            out = corner @ design.dense
            out += design.sparse.times(cross)
            return np.einsum("bpn,pn->bn", out, design.dense) if contract else out
        from nestlap.linalg.border import covariances

        out = np.zeros((len(corner), 1 if contract else len(design.dense), design.count))
        for a, b, result in zip(cross, corner, out, strict=True):
            covariances(*self._compressed, a.T.copy(), b.copy(), result, contract)
        return out[:, 0] if contract else out

    def variances(self, covariance: Floats) -> Floats:
        """The diagonal of A Σ Aᵀ."""
        inner = self.pattern.inner
        entries, cross, corner = self.pattern.split(covariance)
        out = self._border_pass(2 * cross, corner, contract=True)
        out += self._squares.times(entries[:, :inner])
        if len(self._positions):
            out += self._pairs.times(2 * entries[:, inner:])
        return np.maximum(out, 0, out=out)

    def with_border(self, covariance: Floats) -> Floats:
        """The covariance of each border element with each row: (batch, border, rows)."""
        return self._border_pass(*self.pattern.split(covariance)[1:], contract=False)

    def with_own_columns(self, covariance: Floats) -> Floats:
        """For each sparse entry, the covariance of its row with its element."""
        design = self.design
        entries, cross, _ = self.pattern.split(covariance)
        out = entries.take(design.columns, axis=1) * design.values
        for k, column in enumerate(design.dense if cross.any() else ()):
            out += cross[:, k].take(design.columns, axis=1) * column.take(design.rows)
        if len(self._positions):
            out += self._partners.transposed(entries.take(self._positions, axis=1))
        return out

    @cached_property
    def _partners(self) -> LinearMap:
        """From each pair's covariance to both of its entries, weighted by the other's value."""
        both = np.column_stack(self.design.pairs)
        weights = self.design.values[both[:, ::-1]].ravel()
        shape = len(both), len(self.design.rows)
        return LinearMap(np.arange(both.size) // 2, both.ravel(), weights, shape)
