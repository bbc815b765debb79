"""The determinant and the last corner of the Cholesky factor of G + Σ cₖSₖ, for many c.

The largest term of exchangeable groups is eliminated, as in `blocks`. But its links C are the same
for every c, and nothing is solved for or inverted, so a matrix costs little more than one dense
Cholesky factorisation of what remains.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse, total
from nestlap.linalg.dense import cholesky, inverse_root
from nestlap.linalg.exchangeable import Entries, Groups

#: Numbers that either form of the links may hold, and that the matrices worked on together hold.
_MOST_NUMBERS, _CACHED = 10_000_000, 150_000


class _Remainder:
    """Where the lower triangle of what remains lies in a flat vector, and its factorisation.

    The `groups` from `start` on are blocks with nothing between them, as schools still are once
    their pupils are eliminated. The vector holds the others' square, the blocks and their links.
    """

    def __init__(self, size: int, start: int = 0, groups: int = 0, width: int = 1) -> None:
        self._size, self._start, self._groups, self._width = size, start, groups, width
        self._dense = dense = size - groups * width
        self.length = dense**2 + groups * width * (width + dense)
        self.seconds = dense**2 * (4e-9 + 1e-11 * dense + 5e-11 * groups * width)
        self.seconds += groups * (1e-7 + 1e-8 * width**2 + 2e-9 * width * dense)

    def locate(self, rows: Ints, columns: Ints) -> Ints:
        start, width, dense, count = self._start, self._width, self._dense, self._size - self._dense
        row_in, column_in = ((x >= start) & (x < start + count) for x in (rows, columns))
        row, column = (x - count * (x >= start + count) for x in (rows, columns))
        member = np.where(row_in, rows, columns) - start
        along = np.where(
            row_in & column_in, (columns - start) % width, width + np.where(row_in, column, row)
        )
        return np.where(
            row_in | column_in, dense**2 + member * (width + dense) + along, row * dense + column
        )

    def factor(self, values: Floats) -> tuple[Floats, Floats]:
        """The log determinant of the blocks, and the Cholesky factor of the others after them."""
        dense, width, batch = self._dense, self._width, len(values)
        square = values[:, : dense**2].reshape(batch, dense, dense)
        if not self._groups:
            return np.zeros(batch), cholesky(square)
        lines = values[:, dense**2 :].reshape(batch, self._groups, width, width + dense)
        roots, log_dets = inverse_root(lines[..., :width])
        h = (np.ascontiguousarray(roots) @ lines[..., width:]).reshape(batch, -1, dense)
        return log_dets.sum(-1), cholesky(square - h.mT @ h)


class _Products:
    """Cᵀ B⁻¹ C as one dense product, where each group is linked to much of the remainder."""

    def __init__(self, groups: Groups, links: Sparse) -> None:
        self._kind, rest = groups.kind, links.shape[1]
        self._links = links.toarray().reshape(-1, groups.width, rest)
        self.remainder = _Remainder(rest)
        self.numbers, self.seconds = self._links.size, self.cost(groups, rest)

    @staticmethod
    def cost(groups: Groups, rest: int) -> float:
        return len(groups.kind) * (1e-7 + groups.width * rest * (1e-9 + 2.5e-11 * rest))

    def __call__(self, roots: Floats) -> Floats:
        h = roots.swapaxes(0, 1).take(self._kind, axis=1) @ self._links
        h = h.reshape(len(h), -1, self._links.shape[2])
        return (h.mT @ h).reshape(len(h), -1)


class _Table:
    """Its lower triangle as a sparse linear map of the entries of each distinct B⁻¹."""

    def __init__(self, terms: Sequence[Groups], links: Sparse) -> None:
        self._groups, self._links = (groups := terms[0]), links
        self.remainder = _Remainder(links.shape[1])
        for outer in terms[1:2]:
            start = outer.start - links.shape[0] * (outer.start > groups.start)
            own = links[:, start : start + len(outer.elements)].tocoo()
            inside, parents = own.row // groups.width, np.zeros(len(groups.kind), int)
            parents[inside] = own.col // outer.width
            if (parents[inside] == own.col // outer.width).all():
                self.remainder = _Remainder(links.shape[1], start, len(outer.kind), outer.width)
        self.numbers = groups.blocks.size
        counts = np.diff(links.indptr).reshape(-1, groups.width).sum(axis=1, dtype=float)
        #: Before groups of one kind are summed.
        self.products = counts @ counts / 2

    @property
    def seconds(self) -> float:
        return 5e-10 * self._map.nnz + 1e-9 * self._map.shape[0]

    @cached_property
    def _map(self) -> Sparse:
        groups, links = self._groups, self._links
        width, rest, kinds = groups.width, links.shape[1], len(groups.blocks)
        kind = np.repeat(groups.kind, np.diff(links.indptr[::width]))
        member = np.repeat(np.arange(links.shape[0]) % width, np.diff(links.indptr))
        columns, starts = member * rest + links.indices, links.indptr[::width]
        lines = sparse.csr_array((links.data, columns, starts), (len(groups.kind), width * rest))
        apart = links.data, kind * width * rest + columns, starts
        sums = (sparse.csr_array(apart, (len(groups.kind), kinds * width * rest)).T @ lines).tocoo()
        (kind, i, row), (j, column) = (
            np.unravel_index(sums.row, (kinds, width, rest)),
            np.divmod(sums.col, rest),
        )
        entry = (np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)) * kinds + kind
        lower = row >= column
        cells = self.remainder.locate(row[lower], column[lower]), entry[lower]
        shape = self.remainder.length, kinds * width * (width + 1) // 2
        return sparse.csr_array((sums.data[lower], cells), shape)

    def __call__(self, roots: Floats) -> Floats:
        width, root = self._groups.width, roots.transpose(2, 3, 0, 1)
        inverse = [
            total(root[k, i] * root[k, j] for k in range(i, width))
            for i in range(width)
            for j in range(i + 1)
        ]
        return np.ascontiguousarray((self._map @ np.concatenate(inverse)).T)


class Schur:
    """`terms` are the exchangeable groups, of which the first is eliminated."""

    def __init__(
        self, gram: Sparse, prior: Entries, terms: Sequence[Groups], table: _Table | None
    ) -> None:
        kept, terms = np.ones(gram.shape[0], bool), list(terms)
        for index, term in enumerate(() if table else terms):
            terms[index], gram = term.merged(gram)
            kept[term.elements[len(terms[index].elements) :]] = False
        self._groups, self._merged = terms[0], [term for term in terms[1:] if term.unlinked.any()]
        self._counts = np.bincount(self._groups.kind) + self._groups.unlinked
        kept[self._groups.elements] = False
        self._update = table or _Products(self._groups, gram[self._groups.elements][:, kept])
        self._remainder = remainder = self._update.remainder
        rest, self._rest = sparse.tril(gram[kept][:, kept]), np.zeros(remainder.length)
        self._rest[remainder.locate(rest.row, rest.col)] = rest.data
        place, inside = np.cumsum(kept) - 1, kept[prior.rows] & (prior.rows >= prior.columns)
        cells = remainder.locate(place[prior.rows[inside]], place[prior.columns[inside]])
        self._cells, slots = np.unique(cells, return_inverse=True)
        self._priors = np.zeros((prior.structure.max() + 1, len(self._cells)))
        np.add.at(self._priors, (prior.structure[inside], slots), prior.values[inside])

    @classmethod
    def of(cls, gram: Sparse, prior: Entries, terms: Sequence[Groups]) -> "Schur | None":
        """None if the links would take too much memory."""
        own = terms[0].elements
        links = gram[own][:, np.r_[: own[0], own[-1] + 1 : gram.shape[0]]]
        table, dense = _Table(terms, links), links.shape[0] * links.shape[1] < _MOST_NUMBERS
        if dense and _Products.cost(terms[0], links.shape[1]) < 5e-10 * table.products:
            return cls(gram, prior, terms, None)
        return cls(gram, prior, terms, table) if 4 * table.products < _MOST_NUMBERS else None

    @property
    def seconds(self) -> float:
        """The cost model's time for one matrix."""
        blocks = sum(term.blocks.size for term in (self._groups, *self._merged))
        return self._update.seconds + 1.5e-8 * blocks + self._remainder.seconds

    def corner(self, coefficients: Floats, size: int) -> tuple[Floats, Floats]:
        """The log determinant of all that comes before the corner, and the corner itself."""
        log_det, corner = np.zeros(len(coefficients)), np.empty((len(coefficients), size, size))
        for term in self._merged:
            log_det += term.unlinked @ term.roots(coefficients)[1]
        for part in _runs(len(coefficients), self._groups.blocks.size):
            roots, log_dets = self._groups.roots(coefficients[part])
            log_det[part] += self._counts @ log_dets
            priors = coefficients[part, : len(self._priors)] @ self._priors
            for run in _runs(len(priors), self._update.numbers + self._rest.size):
                matrices = self._update(roots[:, run])
                np.subtract(self._rest, matrices, out=matrices)
                matrices[:, self._cells] += priors[run]
                nested, lower = self._remainder.factor(matrices)
                pivots = lower.diagonal(0, 1, 2)[:, :-size]
                log_det[part][run] += nested + 2 * np.log(pivots).sum(-1)
                corner[part][run] = lower[:, -size:, -size:]
        return log_det, corner


def _runs(count: int, numbers: int) -> list[slice]:
    step = max(4, _CACHED // numbers)
    return [slice(start, start + step) for start in range(0, count, step)]
