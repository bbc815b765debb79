"""The prior precision of the whole latent field, Q = Σ cₖ Sₖ."""

from collections.abc import Iterator, Sequence

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import LimitError, ModelError
from nestlap.joint.layout import Layout, compressed_rows
from nestlap.joint.term import Term
from nestlap.linalg import Constraints, LinearMap, Pattern
from nestlap.linalg.exchangeable import Entries
from nestlap.linalg.factor import pivots

#: Constraints, pins and dense elements, times sparse elements.
MOST_BORDER_CELLS = 100_000_000


class PriorPrecision:
    """Every term's matrices Sₖ, in the order of the terms, stacked for one sparse product.

    The scale of each of the `copies` is a coefficient too, whose matrix is empty.
    """

    def __init__(self, terms: Sequence[Term], layout: Layout, copies: int = 0) -> None:
        lengths, columns, values = [], [], []
        self._spans: list[slice] = []
        self.terms: list[tuple[slice, slice]] = []
        for term in terms:
            span, first = layout.spans[term.name], len(self._spans)
            for matrix in term.latent.structures():
                if matrix.shape != (term.latent.size,) * 2:
                    raise ModelError(
                        f"The term {term.name!r} has size {term.latent.size}, but one of its "
                        f"structure matrices has shape {matrix.shape}."
                    )
                indptr, own_columns, own_values = compressed_rows(matrix)
                lengths.append(indptr[1:] - indptr[:-1])
                columns.append(own_columns + span.start)
                values.append(own_values)
                self._spans.append(span)
            self.terms.append((slice(first, len(self._spans)), span))
        self._spans += [slice(0, 0)] * copies
        lengths += [lengths[0][:0]] * copies
        self.count, self._size = len(self._spans), layout.size
        self.columns = np.concatenate(columns, dtype=np.int32)
        self._values = np.concatenate(values)
        # The stack has one line for each element of each structure.
        self._indptr = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32)
        self._first_lines = np.cumsum([0, *map(len, lengths)])
        self._stack = LinearMap(self._indptr, self.columns, self._values, layout.size)

    @property
    def rows(self) -> Ints:
        """The row of Q that each entry lies in."""
        elements = [np.arange(span.start, span.stop, dtype=np.int32) for span in self._spans]
        return np.repeat(np.concatenate(elements), np.diff(self._indptr))

    @property
    def entries(self) -> Entries:
        structure = np.repeat(np.arange(self.count), np.diff(self._indptr[self._first_lines]))
        return Entries(structure, self.rows, self.columns, self._values)

    def _applied(self, x: Floats) -> Iterator[tuple[slice, slice, Floats]]:
        """Each term's k and span, and the products Sₖ x there: (..., k, span)."""
        stacked, first = self._stack.times(x), self._first_lines
        for own, span in self.terms:
            shape = *x.shape[:-1], own.stop - own.start, span.stop - span.start
            yield own, span, stacked[..., first[own.start] : first[own.stop]].reshape(shape)

    def times(self, coefficients: Floats, x: Floats) -> Floats:
        """Q x."""
        out = np.zeros((*np.broadcast_shapes(coefficients.shape[:-1], x.shape[:-1]), self._size))
        for own, span, products in self._applied(x):
            np.einsum("...k,...ki->...i", coefficients[..., own], products, out=out[..., span])
        return out

    def forms(self, x: Floats, y: Floats) -> Floats:
        """xᵀ Sₖ y for every k."""
        out = np.zeros((*x.shape[:-1], self.count))
        for own, span, products in self._applied(y):
            out[..., own] = np.vecdot(x[..., None, span], products)
        return out

    def on_pattern(self, pattern: Pattern) -> tuple[LinearMap, LinearMap]:
        """Two maps: `transposed` of the first gives Q's values, `times` of the second tr(Σ Sₖ)."""
        rows = self.rows
        kept = np.flatnonzero((rows >= self.columns) | (rows >= pattern.inner))
        rows, columns, values = rows[kept], self.columns[kept], self._values[kept]
        inner, corner = rows < pattern.inner, pattern.length - pattern.border**2
        positions = corner + (rows - pattern.inner) * pattern.border + columns - pattern.inner
        positions[inner] = pattern.locate(rows[inner], columns[inner])
        indptr = np.searchsorted(kept, self._indptr[self._first_lines])
        twice = values * (1 + (inner & (rows != columns)))
        return (
            LinearMap(indptr, positions, values, pattern.length),
            LinearMap(indptr, positions, twice, pattern.length),
        )


def constraints_of(terms: Sequence[Term], layout: Layout) -> Constraints:
    """The terms' constraints, with one pin for each null direction of a sparse term."""
    blocks, pins = [np.zeros((0, layout.inner))], [np.zeros(0, np.intp)]
    width = layout.size - layout.inner
    for term in terms:
        span, constraints = layout.spans[term.name], term.latent.constraints()
        if layout.is_dense(term.name):
            if constraints.shape[0]:
                raise ModelError(
                    f"The term {term.name!r} has constraints: give it a sparse design."
                )
            continue
        width += 2 * constraints.shape[0]
        if width * layout.inner > MOST_BORDER_CELLS:
            raise LimitError(
                f"With the term {term.name!r}, the model has {width:,} coefficients and "
                f"constraints against {layout.inner:,} effects, past the limit of "
                f"{MOST_BORDER_CELLS:,} on their product. Move factors with many levels into "
                "group terms, or use fewer replicates."
            )
        if constraints.shape[0]:
            blocks.append(np.zeros((constraints.shape[0], layout.inner)))
            blocks[-1][:, span] = constraints.toarray()
        pins.append(span.start + pivots(term.latent.null_space()))
    return Constraints(np.concatenate(blocks), np.concatenate(pins))
