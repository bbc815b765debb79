"""The elements of a smooth: its values at the knots, and at the thirds between them.

Four such values give a cubic piece exactly, so users read the curve itself while the field holds
its B-spline coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.compiler.structured.block import Axis, Weights
from nestlap.compiler.structured.grid import Clock
from nestlap.errors import DataError, listing
from nestlap.formula import Expression, Scope
from nestlap.latent import LatentModel
from nestlap.tables import suggestion
from nestlap.tables.labels import label_names

#: From a cubic's values at 0, 1/3, 2/3 and 1 to its coefficients.
_LAGRANGE = np.linalg.inv(np.vander(np.arange(4) / 3, increasing=True))


@dataclass(frozen=True, eq=False)
class Margin:
    """One covariate. Beyond the outer `knots` the curve goes straight on, or else repeats."""

    clock: Clock
    knots: Floats
    cyclic: bool

    @cached_property
    def points(self) -> Floats:
        places = np.arange(3 * len(self.knots) - 2 - self.cyclic) / 3
        return np.interp(places, np.arange(len(self.knots)), self.knots)

    @cached_property
    def values(self) -> np.ndarray:
        """The points as numbers or dates, rounded for labels."""
        closest = np.diff(self.points).min()
        return self.clock.values(self.points.round(3 - int(np.floor(np.log10(closest)))), closest)

    def weights(self, scope: Scope) -> Weights:
        x, knots = self.clock.read(scope), self.knots
        if self.cyclic:
            x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
        piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
        share = (x - knots[piece]) / np.diff(knots)[piece]
        within, powers = np.clip(share, 0, 1), np.arange(4)
        beyond = share - within  # along which each power of `within` follows its tangent
        tangents = share, within * (share + beyond), within**2 * (share + 2 * beyond)
        values = np.stack([np.ones_like(share), *tangents]).T @ _LAGRANGE
        return Weights((3 * piece[:, None] + powers) % len(self.points), values)


@dataclass(frozen=True, eq=False)
class Spline(Axis):
    """A curve or a surface: one for each of `levels` if `by` is a factor, or else times `by`."""

    margins: tuple[Margin, ...]
    by: Expression | None
    levels: list[str]
    #: The first level of an ordered factor, which has no curve.
    reference: list[str]
    model: LatentModel
    #: One curve's elements from its part of the field, whose last `trend_count` are its trends.
    curve: Sparse
    trend_count: int

    @property
    def latent(self) -> LatentModel:
        return self.model

    @cached_property
    def names(self) -> Sequence[str]:
        axes = [label_names(margin.values) for margin in self.margins]
        return [",".join(cell) for cell in product(*filter(None, [self.levels, *axes]))]

    def _for_each_level(self, matrix: Sparse) -> Sparse:
        if not self.levels:
            return matrix
        return sparse.kron(sparse.eye_array(len(self.levels)), matrix, format="csr")

    @cached_property
    def report(self) -> Sparse:
        return self._for_each_level(self.curve)

    @cached_property
    def trends(self) -> Sparse | None:
        if not self.trend_count:
            return None
        return self._for_each_level(self.curve[:, -self.trend_count :])

    def weights(self, scope: Scope) -> Weights:
        columns, values = on_margins(self.margins, scope)
        if self.by is None:
            return Weights(columns, values)
        if not self.levels:
            return Weights(columns, values * scope.numbers(self.by)[:, None])
        known = self.reference + self.levels
        codes, unseen = scope.labels(self.by, closed=True).codes_in(known)
        if unseen:
            raise DataError(
                f"{self.by.text!r} has {listing(unseen)}, for which no smooth was fitted; its "
                f"levels are {listing(known)}.{suggestion(unseen[0], known)} For curves that new "
                f"levels can have too, fit with replicate={self.by.text} in place of by=."
            )
        curve = codes[:, None] - len(self.reference)
        return Weights(columns + np.maximum(curve, 0) * self.curve.shape[0], values * (curve >= 0))


def on_margins(margins: Sequence[Margin], scope: Scope) -> Weights:
    """The elements of one curve or surface that each row uses."""
    weights = margins[0].weights(scope)
    for margin in margins[1:]:
        weights = weights.crossed(margin.weights(scope), len(margin.points))
    return weights
