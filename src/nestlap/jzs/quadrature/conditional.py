"""The Bayes factor given every g, for any design, on a lattice in log g.

    B(g) = exp(-L/2) Q^(-(N-1)/2),   L = log|I + G XᵀX|,   Q = 1 - yᵀX (XᵀX + G⁻¹)⁻¹ Xᵀy.

The random terms are eliminated first. That step is the costly one, but lattice points share their
random g's, within a model and across the models of a table, so its results are kept.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints, distinct_rows
from nestlap.errors import LimitError
from nestlap.jzs.quadrature.gram import Gram, dense
from nestlap.jzs.quadrature.levels import group_levels, root_log_det
from nestlap.jzs.quadrature.rules import log_prior_weight, trapezoid_step

DIGITS = 7
#: The largest dense matrix that is factorised at each point.
MOST_DENSE = 2_500
#: From this many random terms, points seldom share their random g's, and the terms are coupled.
MANY_TERMS = 5
_BATCH_CELLS = 300_000
_MOST_KEPT_CELLS = 10_000_000


class Lattice:
    """Nodes log g = log r² + step·k for some terms; a point is a row of integers k."""

    def __init__(self, gram: Gram, terms: Sequence[int]) -> None:
        self.widths = gram.widths[list(terms)]
        self.steps = np.array([trapezoid_step(width, DIGITS) for width in self.widths])
        self._origins = 2 * np.log(gram.scales[list(terms)])
        diagonal = gram.matrix.diagonal()
        self._least = np.array([1e-13 * diagonal[gram.columns(term)].max() for term in terms])

    def precisions(self, points: Ints) -> tuple[Floats, Floats]:
        """1/g of each term, kept large enough for a singular XᵀX to factorise, and log|G|."""
        log_g = self._origins + self.steps * points
        return np.maximum(np.exp(-log_g), self._least), log_g @ self.widths


class Layout:
    """The columns in the order of elimination, and the axis of the g of each random one.

    `inner` has a row for each level of the largest random factor. The `rest` are the other random
    terms, the intercept, the fixed terms and y.
    """

    def __init__(self, gram: Gram, random: Sequence[int], fixed: Sequence[int]) -> None:
        inner = _largest_factor(gram, random)
        outer = [term for term in random if term not in inner]
        self.inner_axes = _axes(random, inner, [gram.widths[t] // gram.levels[t] for t in inner])
        self.outer_axes = _axes(random, outer, gram.widths[outer])
        by_level = [gram.columns(term).reshape(gram.levels[term], -1) for term in inner]
        self.inner = np.hstack(by_level or [np.empty((0, 0), dtype=int)])
        intercept = gram.starts[-1]
        self.rest = np.concatenate(
            [*map(gram.columns, outer), [intercept], *map(gram.columns, fixed), [intercept + 1]]
        )


class Factors(NamedTuple):
    """L and Q at some `positions` among the points, and R and b such that the intercept and the
    fixed coefficients are N(R⁻ᵀb, σ²(RRᵀ)⁻¹) given g and σ."""

    positions: Ints
    log_det: Floats
    residual: Floats
    root: Floats
    below: Floats

    def linear(self, rows: Floats) -> tuple[Floats, Floats]:
        """The mean m of some linear functions of the coefficients, and W: they are N(m, σ²WWᵀ)."""
        spread = np.linalg.solve(self.root, rows.T[None]).swapaxes(1, 2)
        return np.vecdot(spread, self.below[:, None]), spread


class Integrand(ABC):
    """One model's B(g) and prior weights. Its axes are the random terms, then the fixed."""

    #: Roughly the floating-point operations for one point, and for each new set of random g's.
    work: float
    random_work: float = 0

    def __init__(self, gram: Gram, random: Sequence[int], fixed: Sequence[int]) -> None:
        self.rows, self.random_axes = gram.rows, len(random)
        self.lattice = Lattice(gram, [*random, *fixed])
        self.steps, self.widths = self.lattice.steps, self.lattice.widths
        self.fixed = fixed

    @abstractmethod
    def factorise(self, points: Ints) -> Iterator[Factors]:
        """The points in batches, in any order."""

    def parts(self, points: Ints) -> tuple[Floats, Floats]:
        """L and Q at each point."""
        log_det, residual = np.empty((2, len(points)))
        for batch in self.factorise(points):
            log_det[batch.positions], residual[batch.positions] = batch.log_det, batch.residual
        return log_det, residual

    def __call__(self, points: Ints) -> tuple[Floats, Floats]:
        """log[B(g) × the prior's mass at the node], and Q."""
        log_det, residual = self.parts(points)
        prior = log_prior_weight(points * self.steps, self.steps).sum(axis=1)
        return prior - 0.5 * (log_det + (self.rows - 1) * np.log(residual)), residual


class RandomPart:
    """What the random terms leave of the cross-products of the intercept, fixed columns and y.

    The largest random factor goes level by level, and the others in one dense factorisation.
    """

    def __init__(self, gram: Gram, terms: Sequence[int]) -> None:
        self.terms, self.lattice = terms, Lattice(gram, terms)
        fixed = [term for term, factor in enumerate(gram.factors) if factor is None]
        layout = Layout(gram, terms, fixed)
        self._inner_axes, self._outer_axes, rest = layout.inner_axes, layout.outer_axes, layout.rest
        #: The term of each column of the result between the first, the intercept, and y.
        self.owners = np.repeat(fixed, gram.widths[fixed])
        if len(rest) - 2 > MOST_DENSE:
            raise LimitError(
                f"This design has {len(rest) - 2:,} coefficients besides those of its "
                f"largest random factor, past the limit of {MOST_DENSE:,}. Use fewer random "
                "slopes, or fit it with nl.Model(..., priors='jzs')."
            )
        self._rest = dense(gram.matrix[rest][:, rest])
        self._groups = group_levels(gram.matrix, layout.inner, rest) if terms else []
        self._cells = self._rest.size + sum(group.cells for group in self._groups)
        self._kept: dict[bytes, tuple[float, Floats]] = {}

    @property
    def work(self) -> float:
        """Roughly the floating-point operations for one set of random g's."""
        return self._cells * (100 + len(self._rest) / 3)

    def __call__(self, points: Ints) -> tuple[Floats, Floats]:
        """The random terms' share of L, and the remaining cross-products, at distinct points."""
        if len(self._kept) * (len(self.owners) + 6) ** 2 > _MOST_KEPT_CELLS:
            self._kept = {}
        kept, keys = self._kept, [point.tobytes() for point in points]
        new = [index for index, key in enumerate(keys) if key not in kept]
        count = max(1, _BATCH_CELLS // self._cells)
        for start in range(0, len(new), count):
            batch = new[start : start + count]
            results = zip(*self._eliminate(points[batch]), strict=True)
            kept.update(zip((keys[index] for index in batch), results, strict=True))
        log_dets, remainders = zip(*(kept[key] for key in keys), strict=True)
        return np.array(log_dets), np.array(remainders)

    def _eliminate(self, points: Ints) -> tuple[Floats, Floats]:
        precisions, log_det = self.lattice.precisions(points)
        rest = np.tile(self._rest, (len(points), 1, 1))
        for group in self._groups:
            share, explained = group.eliminate(precisions[:, self._inner_axes])
            log_det = log_det + share
            rest -= explained
        if not (lead := len(self._outer_axes)):
            return log_det, rest
        outer = np.arange(lead)
        rest[:, outer, outer] += precisions[:, self._outer_axes]
        root, _, remainder = _schur(rest, lead, self._rest.diagonal()[lead:] + 1)
        return log_det + root_log_det(root), remainder


class SharedIntegrand(Integrand):
    """Takes what the random terms leave from a part that all models share."""

    def __init__(self, gram: Gram, random: RandomPart, fixed: Sequence[int]) -> None:
        super().__init__(gram, random.terms, fixed)
        self._random, self._fixed, self.random_work = random, Lattice(gram, fixed), random.work
        chosen = [1 + np.flatnonzero(random.owners == term) for term in fixed]
        self._columns = np.concatenate([[0], *chosen, [1 + len(random.owners)]])
        self.work = len(self._columns) ** 2 * (30 + len(self._columns) / 3) + 1000

    def factorise(self, points: Ints) -> Iterator[Factors]:
        first, which = distinct_rows(points[:, : self.random_axes])
        order = np.argsort(which, kind="stable")
        count = max(1, _BATCH_CELLS // len(self._columns) ** 2)
        # The intercept has a flat prior, so it gains no precision.
        diagonal = np.arange(1, len(self._columns) - 1)
        for start in range(0, len(points), count):
            batch = order[start : start + count]
            low, high = which[batch[0]], which[batch[-1]]
            shares, remainders = self._random(points[first[low : high + 1], : self.random_axes])
            cross = remainders[:, self._columns[:, None], self._columns][which[batch] - low]
            precisions, log_g = self._fixed.precisions(points[batch, self.random_axes :])
            cross[:, diagonal, diagonal] += np.repeat(precisions, self._fixed.widths, axis=1)
            root, below, left = _schur(cross, len(diagonal) + 1, np.ones(1))
            log_det = shares[which[batch] - low] + log_g + root_log_det(root) - np.log(self.rows)
            yield Factors(batch, log_det, np.maximum(left[:, 0, 0], 1e-15), root, below[:, 0])


def _largest_factor(gram: Gram, terms: Sequence[int]) -> list[int]:
    """Of some random terms, those of the grouping factor that has the most coefficients."""
    families = [[k for k in terms if gram.factors[k] == gram.factors[j]] for j in terms]
    return max(families, key=lambda family: gram.widths[family].sum(), default=[])


def _axes(terms: Sequence[int], chosen: Sequence[int], counts: Sequence[int] | Ints) -> Ints:
    return np.repeat(np.array([terms.index(term) for term in chosen], dtype=int), counts)


def _schur(matrices: Floats, lead: int, padding: Floats) -> tuple[Floats, Floats, Floats]:
    """The Cholesky root of each leading block, the rows below it, and its Schur complement.

    Overwrites `matrices`. The complement may be singular, so its diagonal is padded to let one
    batched call do it all.
    """
    trailing = matrices[:, lead:, lead:].copy()
    matrices[:, lead:, lead:] += np.diag(padding)
    roots = np.linalg.cholesky(matrices)
    below = roots[:, lead:, :lead]
    return roots[:, :lead, :lead], below, trailing - below @ below.transpose(0, 2, 1)
