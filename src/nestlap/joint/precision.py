"""The prior precision of the whole latent field, Q = Σ cₖ Sₖ."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from nestlap.arrays import Floats, Ints
from nestlap.errors import LimitError, ModelError
from nestlap.joint.layout import Layout, entries_of
from nestlap.joint.term import Term
from nestlap.linalg import Constraints, LinearMap, Pattern

#: Constraints, pins and dense elements, times sparse elements.
MOST_BORDER_CELLS = 100_000_000


class PriorPrecision:
    """Every term's matrices Sₖ, in the order of the terms, stacked for one sparse product."""

    def __init__(self, terms: Sequence[Term], layout: Layout) -> None:
        structures, elements = [], []
        for term in terms:
            span = layout.spans[term.name]
            for matrix in term.latent.structures():
                if matrix.shape != (term.latent.size,) * 2:
                    raise ModelError(
                        f"The term {term.name!r} has size {term.latent.size}, but one of its "
                        f"structure matrices has shape {matrix.shape}."
                    )
                rows, columns, values = entries_of(matrix)
                structures.append((rows + span.start, columns + span.start, values))
                elements.append(np.arange(span.start, span.stop))
        self.count = len(structures)
        self.rows, self.columns, self._values = map(np.concatenate, zip(*structures, strict=True))
        self._structure = np.repeat(np.arange(self.count), [len(part[0]) for part in structures])
        # The stack has one line for each element of each structure.
        self._lengths = np.array([len(part) for part in elements])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._element = np.concatenate(elements)
        lines = self.rows + (self._starts - self._element[self._starts])[self._structure]
        shape = len(self._element), layout.size
        self._stack = LinearMap(lines, self.columns, self._values, shape)

    def times(self, coefficients: Floats, x: Floats) -> Floats:
        """Q x."""
        weights = np.repeat(coefficients, self._lengths, axis=-1)
        return self._stack.transposed(weights * x.take(self._element, axis=-1))

    def forms(self, x: Floats, y: Floats) -> Floats:
        """xᵀ Sₖ y for every k."""
        products = x.take(self._element, axis=-1) * self._stack.times(y)
        return np.add.reduceat(products, self._starts, axis=-1)

    def on_pattern(self, pattern: Pattern) -> tuple[LinearMap, LinearMap]:
        """Two maps: `transposed` of the first gives Q's values, `times` of the second tr(Σ Sₖ)."""
        inner = self.rows < pattern.inner
        keep = (self.rows >= self.columns) | ~inner
        rows, columns = self.rows[keep], self.columns[keep]
        values, inner = self._values[keep], inner[keep]
        corner = pattern.length - pattern.border**2
        positions = corner + (rows - pattern.inner) * pattern.border + columns - pattern.inner
        positions[inner] = pattern.locate(rows[inner], columns[inner])
        structure, shape = self._structure[keep], (self.count, pattern.length)
        twice = values * (1 + (inner & (rows != columns)))
        return (
            LinearMap(structure, positions, values, shape),
            LinearMap(structure, positions, twice, shape),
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
        pins.append(span.start + _pivots(term.latent.null_space()))
    return Constraints(np.concatenate(blocks), np.concatenate(pins))


def _pivots(null_space: Floats) -> Ints:
    """Elements whose values settle a vector of the null space, chosen to do so stably."""
    if not null_space.shape[1]:
        return np.zeros(0, np.intp)
    order = linalg.lu(null_space, p_indices=True)[0]
    return np.flatnonzero(order < null_space.shape[1])
