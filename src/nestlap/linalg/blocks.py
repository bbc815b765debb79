"""Batched factors of [[D, C], [Cᵀ, R]], where D is block diagonal and R is treated as dense.

This is the shape of a mixed model: D belongs to the grouping factor with the most levels.
With D = L Lᵀ and H = L⁻¹ C, what remains to factor is the Schur complement R − HᵀH.
"""

from collections.abc import Sequence

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.linalg.dense import DenseFactor, inverse_root

WIDEST_BLOCK = 12


def largest_block_diagonal(
    rows: Ints, columns: Ints, spans: Sequence[tuple[int, int]]
) -> tuple[int, int, int]:
    """The start, stop and block width of the longest span that is block diagonal.

    Of any other span, a diagonal part at its start will do: BYM2 opens with one.
    """
    best = 0, 0, 1
    for start, stop in spans:
        inside = (columns >= start) & (rows < stop)
        row, column = rows[inside] - start, columns[inside] - start
        width = int((row - column).max(initial=0)) + 1
        aligned = (stop - start) % width == 0 and (row // width == column // width).all()
        if width > WIDEST_BLOCK or not aligned:
            length = int(row[row > column].min())
            stop, width = start + length * (length > WIDEST_BLOCK), 1
        best = max(best, (start, stop, width), key=lambda span: span[1] - span[0])
    return best


class Blocks:
    """Where the entries of a lower-triangular pattern fall in D, C and R."""

    def __init__(self, size: int, rows: Ints, columns: Ints, span: tuple[int, int, int]) -> None:
        start, stop, self.width = span
        self.span = slice(start, stop)
        self.groups, self.rest = (stop - start) // self.width, size - (stop - start)
        self.others = np.append(np.arange(start), np.arange(stop, size))
        place = np.empty(size, np.intp)
        place[self.span], place[self.others] = np.arange(stop - start), np.arange(self.rest)
        row_in, column_in = self.in_span(rows), self.in_span(columns)
        row, column = place[rows], place[columns]

        self.in_blocks = np.flatnonzero(row_in & column_in)
        group, member = np.divmod(row[self.in_blocks], self.width)
        entry = member * self.width + column[self.in_blocks] % self.width
        self.block_slots = entry * self.groups + group
        self.in_rest = np.flatnonzero(~(row_in | column_in))
        self.rest_slots = (row * self.rest + column)[self.in_rest]
        self.in_links = np.flatnonzero(row_in != column_in)
        group, member = np.divmod(np.where(row_in, row, column)[self.in_links], self.width)
        link = group * self.rest + np.where(row_in, column, row)[self.in_links]
        cells = self.groups * self.rest
        self.coupling: _Dense | _Linked
        if cells * self.width * self.rest <= 1e7 or 3 * len(link) > cells * self.width:
            self.coupling = _Dense(self.groups, self.rest)
        else:
            keys, link = np.unique(link, return_inverse=True)
            self.coupling = _Linked(self.groups, self.rest, keys)
        self.link_slots = member * self.coupling.links + link
        self.entries = len(rows)

    def in_span(self, elements: Ints) -> Bools:
        return (elements >= self.span.start) & (elements < self.span.stop)

    @property
    def seconds(self) -> float:
        """The cost model's time for one factor with its selected inverse."""
        dense = 4e-11 * self.rest**3 + 1.5e-8 * self.rest**2
        return dense + self.width * (self.coupling.seconds + 3e-8 * self.groups * self.width)

    @property
    def numbers(self) -> int:
        """How many numbers one factor holds."""
        return 3 * self.rest**2 + 3 * self.width * (self.coupling.links + self.groups * self.width)

    def factor(self, values: Floats) -> "BlockFactor":
        return BlockFactor(self, values)


class _Dense:
    """H with every group linked to every remaining element: arrays (batch, width, links)."""

    def __init__(self, groups: int, rest: int) -> None:
        self.groups, self.rest, self.links = groups, rest, groups * rest
        self.counts: Ints | int = rest
        self._lower = np.tri(rest, dtype=bool)
        self.seconds = self.links * (1e-8 + 1.5e-10 * rest)

    def _matrices(self, h: Floats) -> Floats:
        return h.reshape(len(h), h.shape[1] * self.groups, self.rest)

    def subtract_gram(self, lower: Floats, h: Floats) -> None:
        lower -= self._matrices(h).mT @ self._matrices(h)

    def times(self, h: Floats, x: Floats) -> Floats:
        return x @ self._matrices(h).mT

    def transposed(self, h: Floats, y: Floats) -> Floats:
        return y @ self._matrices(h)

    def sampled(self, h: Floats, inverse: Floats) -> Floats:
        return (self._matrices(h) @ np.where(self._lower, inverse, inverse.mT)).reshape(h.shape)

    def group_products(self, a: Floats, b: Floats) -> Floats:
        shape = (*a.shape[:2], self.groups, self.rest)
        products = a.reshape(shape).transpose(0, 2, 1, 3) @ b.reshape(shape).transpose(0, 2, 3, 1)
        return products.transpose(0, 2, 3, 1)


class _Linked:
    """H with a few links a group, the same for each element of the group."""

    def __init__(self, groups: int, rest: int, keys: Ints) -> None:
        self.shape, self.links = (groups, rest), len(keys)
        self.group, indices = np.divmod(keys, rest)
        self.counts = np.bincount(self.group, minlength=groups)
        self.indptr = np.append(0, np.cumsum(self.counts)).astype(np.int32)
        self.indices = indices.astype(np.int32)
        self.pairs = float(self.counts @ self.counts) / 2
        self.seconds = 3e-9 * self.pairs + 3e-8 * self.links

    def subtract_gram(self, lower: Floats, h: Floats) -> None:
        from nestlap.linalg.links import subtract_gram

        for item, member in np.ndindex(h.shape[:2]):
            subtract_gram(lower[item], self.indptr, self.indices, h[item, member])

    def times(self, h: Floats, x: Floats) -> Floats:
        from nestlap.linalg.links import multiply

        out = np.zeros((*x.shape[:2], h.shape[1], self.shape[0]))
        multiply(self.indptr, self.indices, h, np.ascontiguousarray(x), out, False)
        return out

    def transposed(self, h: Floats, y: Floats) -> Floats:
        from nestlap.linalg.links import multiply

        parts = np.ascontiguousarray(y).reshape(*y.shape[:2], h.shape[1], self.shape[0])
        out = np.zeros((*y.shape[:2], self.shape[1]))
        multiply(self.indptr, self.indices, h, out, parts, True)
        return out

    def sampled(self, h: Floats, inverse: Floats) -> Floats:
        from nestlap.linalg.links import sampled_product

        out = np.zeros_like(h)
        for at in np.ndindex(h.shape[:2]):
            sampled_product(inverse[at[0]], self.indptr, self.indices, h[at], out[at])
        return out

    def group_products(self, a: Floats, b: Floats) -> Floats:
        out = np.empty((len(a), a.shape[1], a.shape[1], self.shape[0]))
        for item, i, j in np.ndindex(len(a), a.shape[1], a.shape[1]):
            out[item, i, j] = np.bincount(self.group, a[item, i] * b[item, j], self.shape[0])
        return out


def _move(values: Floats, sources: Ints, out: Floats, slots: Ints) -> None:
    """For each item of the batch, out[slots] = values[sources], with both flattened."""
    values, out = values.reshape(len(out), -1), out.reshape(len(out), -1)
    if len(slots) < 1000:
        out[:, slots] = values[:, sources]
    else:  # NumPy indexes one axis several times as fast as two
        for own, result in zip(values, out, strict=True):
            result[slots] = own.take(sources)


def _scatter(values: Floats, sources: Ints, slots: Ints, *shape: int) -> Floats:
    out = np.zeros((len(values), *shape))
    _move(values, sources, out, slots)
    return out


def _mix(root: Floats, parts: Floats, transposed: bool = False) -> Floats:
    """At every l, the lower triangle root[b, :, :, l] times the vector parts[b, ..., :, l]."""
    width = root.shape[1]
    root = root[:, None] if parts.ndim == 4 else root
    if width == 1:
        return root[..., 0, :] * parts
    out = np.empty(parts.shape)
    for i in range(width):
        np.multiply(root[..., i, i, :], parts[..., i, :], out=out[..., i, :])
        for j in range(i + 1, width) if transposed else range(i):
            out[..., i, :] += (root[..., j, i, :] if transposed else root[..., i, j, :]) * parts[
                ..., j, :
            ]
    return out


class BlockFactor:
    """A batch of factored matrices. Right-hand sides have shape (batch, vectors, size)."""

    def __init__(self, blocks: Blocks, values: Floats) -> None:
        self._blocks, coupling, width = blocks, blocks.coupling, blocks.width
        squares = _scatter(
            values, blocks.in_blocks, blocks.block_slots, width, width, blocks.groups
        )
        root, log_dets = inverse_root(squares.transpose(0, 3, 1, 2))
        self._root = np.ascontiguousarray(root.transpose(0, 2, 3, 1))
        self.log_det = log_dets.sum(-1)
        if blocks.rest:
            links = _scatter(values, blocks.in_links, blocks.link_slots, width, coupling.links)
            self._link_root = np.repeat(self._root, coupling.counts, axis=-1)
            self._h = _mix(self._link_root, links)
            schur = _scatter(values, blocks.in_rest, blocks.rest_slots, blocks.rest, blocks.rest)
            coupling.subtract_gram(schur, self._h)
            self._rest = DenseFactor(schur)
            self.log_det = self.log_det + self._rest.log_det

    def _by_member(self, vectors: Floats) -> Floats:
        blocks = self._blocks
        return vectors[..., blocks.span].reshape(*vectors.shape[:2], blocks.groups, blocks.width).mT

    def _back(self, top: Floats, bottom: Floats) -> Floats:
        """The back substitution, which also turns white noise into draws."""
        blocks = self._blocks
        out = np.empty((*top.shape[:2], blocks.groups * blocks.width + blocks.rest))
        if blocks.rest:
            out[..., blocks.others] = rest = self._rest.divided(bottom, transposed=True)
            top = top - blocks.coupling.times(self._h, rest).reshape(top.shape)
        mixed, own = _mix(self._root, top, True), out[..., blocks.span]
        for member in range(blocks.width):  # NumPy is slow along a short axis
            own[..., member :: blocks.width] = mixed[..., member, :]
        return out

    def solve(self, right: Floats) -> Floats:
        blocks, top = self._blocks, self._by_member(right)
        top, bottom = _mix(self._root, top), right[..., blocks.others]
        if blocks.rest:
            flat = top.reshape(*top.shape[:2], blocks.groups * blocks.width)
            bottom = self._rest.divided(bottom - blocks.coupling.transposed(self._h, flat))
        return self._back(top, bottom)

    def colour(self, noise: Floats) -> Floats:
        return self._back(self._by_member(noise), noise[..., self._blocks.others])

    def selected_inverse(self) -> Floats:
        blocks, root, batch = self._blocks, self._root, len(self._root)
        out = np.empty((batch, blocks.entries))
        inner = root.swapaxes(1, 2)  # the columns of L⁻¹, to which L⁻ᵀ (I + H Σ Hᵀ) is applied
        if blocks.rest:
            inverse = self._rest.inverse()
            _move(inverse, blocks.rest_slots, out, blocks.in_rest)
            sampled = blocks.coupling.sampled(self._h, inverse)
            links = _mix(self._link_root, sampled, True)
            _move(np.negative(links, out=links), blocks.link_slots, out, blocks.in_links)
            inner = inner + _mix(
                root, blocks.coupling.group_products(sampled, self._h), True
            ).swapaxes(1, 2)
        squares = _mix(root, inner, True)
        _move(squares, blocks.block_slots, out, blocks.in_blocks)
        return out
