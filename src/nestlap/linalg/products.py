"""The products of a design with matrices on a pattern."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestlap.arrays import Floats, Ints, cube
from nestlap.linalg.design import MOST_COLUMNS, Cells, Design
from nestlap.linalg.maps import LinearMap, entry_rows, ranges, row_starts
from nestlap.linalg.pattern import Pattern
from nestlap.runtime.threads import unlocked_property


class Products:
    """Aᵀ W A and A Σ, for a design whose pairs all lie in the pattern."""

    def __init__(self, design: Design, pattern: Pattern) -> None:
        self.design, self.pattern = design, pattern

    @unlocked_property
    def _compiled(self) -> bool:
        many = self.design.large or self.design.crowded
        return many and 1 < self.pattern.border <= MOST_COLUMNS

    @unlocked_property
    def _has_dense(self) -> bool:
        """A term's own elements have none."""
        return bool(self.design.dense[:, :1].any() or self.design.dense.any())

    def with_values(self, values: Floats) -> "Products":
        """For `design.with_values`, whose pairs lie where these do."""
        other = Products(self.design.with_values(values), self.pattern)
        if not self.design.crowded:
            other._positions = self._positions
        return other

    @unlocked_property
    def _positions(self) -> Ints:
        return self.pattern.locate(*self.design.paired_entries())

    @unlocked_property
    def _inner(self) -> "_Listed | _Square":
        if self.design.crowded:
            return _Square(self.design, self.pattern)
        return _Listed(self.design, self.pattern, self._positions)

    @unlocked_property
    def _by_cell(self) -> "_ByCell | None":
        cells = self.design.cells
        return cells and _ByCell(self.design, cells, Products(cells.design, self.pattern))

    @property
    def _compressed(self) -> tuple[Ints, Ints, Floats, Floats, int]:
        return self.design.indptr, self.design.columns, self.design.values, *self.design.flat

    def gram(self, weights: Floats) -> Floats:
        """Aᵀ diag(weights) A on the pattern, for each row of weights."""
        design, out = self.design, np.zeros((len(weights), self.pattern.length))
        entries, cross, corner = self.pattern.split(out)
        if self._by_cell:
            self._by_cell.fill_gram(weights, entries, cross, corner)
            return out
        if design.in_windows:
            self._inner.fill_gram(weights, out)
            return out
        self._inner.fill_gram(weights, entries)
        if self._compiled:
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
        if not self._compiled:
            out = corner @ design.dense
            out += design.sparse.times(cross)
            return np.einsum("bpn,pn->bn", out, design.dense) if contract else out
        from nestlap.linalg.border import covariances

        out = np.zeros((len(corner), 1 if contract else len(design.dense), design.count))
        for a, b, result in zip(cross, corner, out, strict=True):
            covariances(*self._compressed, a.T.copy(), b.copy(), result, contract)
        return out[:, 0] if contract else out

    def variances(self, covariance: Floats, least: float = 0) -> Floats:
        """The diagonal of A Σ Aᵀ."""
        entries, cross, corner = self.pattern.split(covariance)
        if self._by_cell:
            out = self._by_cell.covariances(2 * cross, corner, entries)[:, 0]
        elif self.design.in_windows:
            out = np.zeros((len(covariance), self.design.count))
            self._inner.add_variances(covariance, out)
        elif not self._has_dense:
            out = np.zeros((len(covariance), self.design.count))
            self._inner.add_variances(entries, out)
        else:
            out = self._border_pass(2 * cross, corner, contract=True)
            self._inner.add_variances(entries, out)
        return np.maximum(out, least, out=out)

    def with_border(self, covariance: Floats) -> Floats:
        """The covariance of each border element with each row: (batch, border, rows)."""
        _, cross, corner = self.pattern.split(covariance)
        if self._by_cell:
            return self._by_cell.covariances(cross, corner, None)
        return self._border_pass(cross, corner, contract=False)

    def with_own_columns(self, covariance: Floats) -> Floats:
        """For each sparse entry, the covariance of its row with its element."""
        design = self.design
        if design.in_windows:
            return self._inner.with_own_columns(covariance)
        entries, cross, _ = self.pattern.split(covariance)
        out = (self._by_cell or self._inner).with_own_columns(entries)
        if not cross.any():
            return out
        if self._compiled:
            from nestlap.linalg.border import add_with_own_columns

            indptr, columns, _, *dense = self._compressed
            for own, result in zip(cross, out, strict=True):
                add_with_own_columns(indptr, columns, *dense, own.T.copy(), result)
            return out
        columns = design.columns.astype(np.intp)
        for k, column in enumerate(design.dense):
            out += cross[:, k].take(columns, axis=1) * design.at_entries(column)
        return out

    def cubes_by_column(self, covariance: Floats, weights: Floats) -> Floats:
        """For each sparse element, Σ weight·Cov(element, row)³ over the rows that have it."""
        design = self.design
        if (by_cell := self._by_cell) and not self.pattern.split(covariance)[1].any():
            sums = [
                np.bincount(by_cell.cells.labels, w, by_cell.cells.design.count) for w in weights
            ]
            return by_cell.products.cubes_by_column(covariance, np.array(sums))
        cubes = cube(self.with_own_columns(covariance))
        return design.sum_by_column(cubes * design.at_entries(weights))


@dataclass(eq=False)
class _ByCell:
    """The products of a design with `cells`, from those of the cells alone."""

    design: Design
    cells: Cells
    products: Products

    def _tables(self, batch: int) -> Floats:
        return np.zeros((batch, self.cells.design.count, len(self.design.dense) // 4 * 4 + 4))

    def fill_gram(self, weights: Floats, entries: Floats, cross: Floats, corner: Floats) -> None:
        from nestlap.linalg.cells import add_gram

        tables, width = self._tables(len(weights)), len(self.design.dense)
        for own, table, result in zip(weights, tables, corner, strict=True):
            add_gram(
                self.cells.labels,
                *self.design.flat,
                np.require(own, float, ["C", "W"]),
                table,
                result,
            )
        cross[:] = self.cells.design.sparse.transposed(tables.mT[:, :width])
        self.products._inner.fill_gram(tables[..., width], entries)

    def covariances(self, cross: Floats, corner: Floats, entries: Floats | None) -> Floats:
        """As `Products._border_pass`, which is contracted and added to if there are `entries`."""
        from nestlap.linalg.cells import covariances

        tables, width, contract = self._tables(len(cross)), cross.shape[1], entries is not None
        tables.mT[:, :width] = self.cells.design.sparse.times(cross)
        if entries is not None:
            variances = np.zeros(tables.shape[:2])
            self.products._inner.add_variances(entries, variances)
            tables[..., width] = variances
        shape = len(cross), 1 if contract else width, self.design.count
        out = np.empty(shape) if contract else np.zeros(shape)
        for table, own, result in zip(tables, corner, out, strict=True):
            covariances(self.cells.labels, *self.design.flat, table, own.copy(), result, contract)
        return out

    @unlocked_property
    def _entries(self) -> Ints:
        """The entry of a cell that each entry of a row repeats."""
        starts = self.cells.design.indptr.take(self.cells.labels)
        return starts if self.design.one_each else ranges(starts, self.design.lengths)

    def with_own_columns(self, entries: Floats) -> Floats:
        return self.products._inner.with_own_columns(entries).take(self._entries, axis=1)


@dataclass(eq=False)
class _Listed:
    """The products of Z alone, as maps over its pairs, which lie at these `positions`."""

    design: Design
    pattern: Pattern
    positions: Ints

    @cached_property
    def _squares(self) -> LinearMap:
        design = self.design
        if (design.values == 1).all():
            return design.sparse
        return LinearMap(design.indptr, design.columns, design.values**2, design.inner)

    @cached_property
    def _pairs(self) -> LinearMap:
        design, pattern, (a, b) = self.design, self.pattern, self.design.pairs
        indptr = row_starts(entry_rows(design.indptr)[a], design.count)
        weights, below = design.values[a] * design.values[b], pattern.entries - pattern.inner
        return LinearMap(indptr, self.positions - pattern.inner, weights, below)

    @cached_property
    def _partners(self) -> LinearMap:
        """From each pair's covariance to both of its entries, weighted by the other's value."""
        both = np.column_stack(self.design.pairs)
        weights = self.design.values[both[:, ::-1]].ravel()
        indptr = np.arange(0, both.size + 1, 2)
        return LinearMap(indptr, both.ravel(), weights, len(self.design.values))

    def fill_gram(self, weights: Floats, entries: Floats) -> None:
        entries[:, : self.pattern.inner] = self._squares.transposed(weights)
        if len(self.positions):
            entries[:, self.pattern.inner :] = self._pairs.transposed(weights)

    def add_variances(self, entries: Floats, out: Floats) -> None:
        out += self._squares.times(entries[:, : self.pattern.inner])
        if len(self.positions):
            out += self._pairs.times(2 * entries[:, self.pattern.inner :])

    def with_own_columns(self, entries: Floats) -> Floats:
        out = entries.take(self.design.columns, axis=1) * self.design.values
        if len(self.positions):
            out += self._partners.transposed(entries.take(self.positions, axis=1))
        return out


class _Square:
    """The same for a crowded design. If its windows cover X, values are on the whole pattern."""

    def __init__(self, design: Design, pattern: Pattern) -> None:
        self._windows = windows = design.windows
        border, inner = np.arange(pattern.inner, len(windows.places)), np.arange(pattern.inner)
        cross, corner = (np.meshgrid(border, own, indexing="ij") for own in (inner, border))
        rows, columns = (
            windows.places[np.concatenate(parts, axis=None)]
            for parts in zip((pattern.rows, pattern.columns), cross, corner, strict=True)
        )
        self._below, self._above = rows * windows.size + columns, columns * windows.size + rows

    def _squares(self, entries: Floats) -> Iterator[Floats]:
        square = np.zeros(self._windows.size**2)
        for own in entries:
            square[self._below] = square[self._above] = own[: len(self._below)]
            yield square

    def fill_gram(self, weights: Floats, entries: Floats) -> None:
        for own, result in zip(weights, entries, strict=True):
            square = self._windows.gram(own)
            result[:] = square.take(self._below) + square.take(self._above)

    def add_variances(self, entries: Floats, out: Floats) -> None:
        for square, result in zip(self._squares(entries), out, strict=True):
            self._windows.add_forms(square, result)

    def with_own_columns(self, entries: Floats) -> Floats:
        return np.array([self._windows.own_products(own) for own in self._squares(entries)])
