"""A field whose last inner elements are exact multiples of earlier ones: T u, for free u.

A precision H on the whole field is factored as TᵀHT, and its covariance is T (TᵀHT)⁻¹ Tᵀ.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.linalg.maps import LinearMap
from nestlap.linalg.pattern import Pattern


class Copies:
    """Element `span.start + i` is element `sources[i]` times scale number `scales[i]`.

    The scales are the last of a batch of `coefficients`, and none may be exactly zero.
    """

    def __init__(self, start: int, sources: Ints, scales: Ints) -> None:
        self.span, self._sources = slice(start, start + len(sources)), sources
        self.count = int(scales.max()) + 1
        self._columns = scales - self.count
        #: For every inner element, the free one that it follows.
        self.source = np.append(np.arange(start), sources)
        self._by_source = LinearMap.summing(sources, start).transposed
        self._by_scale = LinearMap.summing(scales, self.count).transposed

    def multipliers(self, coefficients: Floats) -> Floats:
        """Of every inner element."""
        ones = np.ones((*coefficients.shape[:-1], self.span.start))
        return np.concatenate([ones, coefficients[..., self._columns]], axis=-1)

    def placed(self, x: Floats, coefficients: Floats) -> Floats:
        """x with its copies set from their sources."""
        x = x.copy()
        x[..., self.span] = x[..., self._sources] * coefficients[..., self._columns]
        return x

    def folded(self, score: Floats, coefficients: Floats) -> Floats:
        """Tᵀ: a derivative in the whole field, as one in the free elements."""
        out, scaled = score.copy(), score[..., self.span] * coefficients[..., self._columns]
        out[..., : self.span.start] += self._by_source(scaled)
        out[..., self.span] = 0
        return out

    def in_scales(self, in_logs: Floats, coefficients: Floats) -> Floats:
        """Derivatives in the scales, from those in the log of each element's multiplier."""
        return self._by_scale(in_logs[..., self.span]) / coefficients[..., -self.count :]

    def change(self, values: Floats, coefficients: Floats, slopes: Floats) -> Floats:
        """Each copy's value times the rate at which its scale grows, and zero elsewhere."""
        rates = (slopes / coefficients)[..., self._columns]
        out = np.zeros((*rates.shape[:-1], values.shape[-1]))
        out[..., self.span] = values[..., self.span] * rates
        return out


class CopiedPattern(Pattern):
    """The pattern of the whole field, whose `solver` is that of the free elements."""

    def __init__(
        self,
        copies: Copies,
        border: int,
        rows: Ints,
        columns: Ints,
        spans: Sequence[tuple[int, int]],
    ) -> None:
        ends = np.sort(copies.source[np.stack([rows, columns])], axis=0)
        self.copies, self._free = (
            copies,
            Pattern(copies.span.start, border, ends[1], ends[0], spans),
        )
        rows, columns = np.append(rows, ends[1]), np.append(columns, ends[0])
        super().__init__(copies.span.stop, border, rows, columns, spans)
        rows, columns = copies.source[self.rows], copies.source[self.columns]
        self.positions = self._free.locate(rows, columns)
        # An entry between a copy and its source falls on the diagonal, and so does its mirror.
        twice = 1.0 + ((rows == columns) & (self.rows != self.columns))
        indptr = np.arange(self.entries + 1)
        self.fold = LinearMap(indptr, self.positions, twice, self._free.entries).transposed

    def including(self, rows: Ints, columns: Ints) -> "CopiedPattern":
        rows, columns = np.append(self.rows, rows), np.append(self.columns, columns)
        return CopiedPattern(self.copies, self.border, rows, columns, self._spans)

    @cached_property
    def solver(self) -> Any:
        return self._free.solver

    def factor_inner(self, entries: Floats, coefficients: Floats | None) -> "_CopiedFactor":
        assert coefficients is not None
        return _CopiedFactor(self, entries, coefficients)


class _CopiedFactor:
    def __init__(self, pattern: CopiedPattern, entries: Floats, coefficients: Floats) -> None:
        self._pattern, self._copies = pattern, pattern.copies
        self._coefficients, self._each = coefficients, pattern.copies.multipliers(coefficients)
        self._free = pattern.solver.factor(pattern.fold(entries * self._products()))
        self.log_det = self._free.log_det

    def _products(self) -> Floats:
        return self._each.take(self._pattern.rows, 1) * self._each.take(self._pattern.columns, 1)

    def _whole(self, free: Floats) -> Floats:
        return free.take(self._copies.source, axis=-1) * self._each[:, None]

    def solve(self, right: Floats) -> Floats:
        folded = self._copies.folded(right, self._coefficients[:, None])
        return self._whole(self._free.solve(folded[..., : self._copies.span.start]))

    def colour(self, noise: Floats) -> Floats:
        return self._whole(self._free.colour(noise[..., : self._copies.span.start]))

    def selected_inverse(self) -> Floats:
        return self._free.selected_inverse().take(self._pattern.positions, 1) * self._products()
