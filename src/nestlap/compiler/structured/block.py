"""A structured term as a product of axes, such as areas by times by replicates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.compiler.parts import Block, ElementNames, widened
from nestlap.errors import LimitError
from nestlap.formula import Expression, Scope
from nestlap.joint.term import Term
from nestlap.latent import Kronecker, LatentModel
from nestlap.latent.coordinates import Rebased
from nestlap.tables import Labels

MOST_ELEMENTS = 20_000_000
#: A constrained axis up to this size gets free coordinates, if its constraints would otherwise
#: be repeated more than `FEW_CONSTRAINTS` times.
SHORT_AXIS, FEW_CONSTRAINTS = 100, 60
FEW_TRENDS = 300


class Weights(NamedTuple):
    """Row i takes `values[i, j]` of the element `columns[i, j]`."""

    columns: Ints
    values: Floats

    @classmethod
    def picking(cls, elements: Ints) -> "Weights":
        """One whole element a row."""
        return cls(elements[:, None], np.ones((len(elements), 1)))

    def crossed(self, other: "Weights", count: int) -> "Weights":
        """On the product with an axis of `count` elements, which varies fastest."""
        rows = len(self.columns)
        columns = (self.columns[:, :, None] * count + other.columns[:, None]).reshape(rows, -1)
        return Weights(columns, (self.values[:, :, None] * other.values[:, None]).reshape(rows, -1))

    def matrix(self, width: int) -> Sparse:
        """As a design on `width` elements."""
        columns, values = self
        starts = np.arange(0, values.size + 1, values.shape[1])
        entries = values.ravel(), columns.ravel(), starts
        design = sparse.csr_array(entries, (len(values), width), copy=True)
        design.eliminate_zeros()
        return design


class Axis(ABC):
    """Named elements with a latent model. Users see `report @ x`, or x if that is None."""

    @property
    @abstractmethod
    def latent(self) -> LatentModel:
        """The prior of x."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str] | Labels:
        """The labels of the elements."""

    @property
    def report(self) -> Sparse | None:
        return None

    @property
    def trends(self) -> Sparse | None:
        """The paths over the elements, as columns, that the sd does not shrink."""
        return None

    @abstractmethod
    def weights(self, scope: Scope) -> Weights:
        """The elements that each row uses."""

    def covering(self, scope: Scope) -> "tuple[Axis, Ints] | None":
        """If the rows need more elements: a larger axis, and where the present x lies in its x."""
        return None


class _Factor(NamedTuple):
    latent: LatentModel
    report: Sparse | None

    @property
    def matrix(self) -> Sparse:
        return sparse.eye_array(self.latent.size) if self.report is None else self.report

    def within(self, rebased: Rebased) -> "_Factor":
        return _Factor(rebased, sparse.csr_array(self.matrix @ rebased.basis))

    def starting_with(self, first: Ints) -> "_Factor":
        if np.array_equal(first, np.arange(len(first))):
            return self
        return self.within(Rebased.starting_with(self.latent, first))

    def times(self, other: "_Factor") -> "_Factor":
        latent = Kronecker(self.latent, other.latent)
        if self.report is None and other.report is None:
            return _Factor(latent, None)
        return _Factor(latent, sparse.kron(self.matrix, other.matrix, format="csr"))


@dataclass(frozen=True, eq=False)
class StructuredBlock(Block):
    """The product of `axes`, the last varying fastest, with each row times its `multiplier`.

    For plots, the first axis is the term's own, and has `values` (times or a covariate), a
    `graph` or a `mesh`. Those of `over=` and `replicate=` follow. In an enlarged term, the old
    latent vector comes first.
    """

    term: Term
    axes: tuple[Axis, ...]
    multiplier: Expression | None
    fitted: Scope
    #: Whether each axis is in free coordinates, and its length there.
    free: list[bool]
    sizes: list[int]

    @classmethod
    def of(
        cls, name: str, axes: tuple[Axis, ...], multiplier: Expression | None, scope: Scope
    ) -> "StructuredBlock":
        """The term on the fitted rows."""
        factors = [_Factor(axis.latent, axis.report) for axis in axes]
        free = _worth_freeing([factor.latent for factor in factors])
        whole, sizes = _product(name, factors, free)
        term = _term(name, axes, whole, _design(axes, multiplier, whole, scope))
        return cls(term, axes, multiplier, scope, free, sizes)

    @property
    def name(self) -> str:
        return self.term.name

    @cached_property
    def trends(self) -> Sparse | None:
        """Those of the first axis: in each copy along the others, or if these are many, in all."""
        first, *others = self.axes
        if (own := first.trends) is None or any(a.latent.constraints().shape[0] for a in others):
            return None
        count = len(ElementNames("", *(axis.names for axis in others)))
        copies = (
            sparse.eye_array(count) if count * own.shape[1] <= FEW_TRENDS else np.ones((count, 1))
        )
        return sparse.kron(own, copies, format="csr") if others else own

    def trend_columns(self, scope: Scope) -> Sparse:
        """The `trends` on some fitted rows."""
        return _by_element(self.axes, self.multiplier, scope) @ self.trends

    def encode(self, scope: Scope) -> tuple[Term, Sparse]:
        name, larger = self.name, [axis.covering(scope) for axis in self.axes]
        if not any(larger):
            whole = _Factor(self.term.latent, self.term.report)
            return self.term, _design(self.axes, self.multiplier, whole, scope)
        axes = [new[0] if new else old for new, old in zip(larger, self.axes, strict=True)]
        factors = [_Factor(axis.latent, axis.report) for axis in axes]
        factors = [f.starting_with(n[1]) if n else f for f, n in zip(factors, larger, strict=True)]
        whole, sizes = _product(name, factors, self.free)
        old = np.ravel_multi_index(np.indices(self.sizes, sparse=True), sizes)
        whole = whole.starting_with(np.ravel(old))
        term = _term(name, axes, whole, widened(self.term.design, whole.latent.size))
        return term, _design(axes, self.multiplier, whole, scope)


def _worth_freeing(models: list[LatentModel]) -> list[bool]:
    total = prod(model.size for model in models)
    return [
        model.size <= SHORT_AXIS
        and not model.flat_directions
        and model.constraints().shape[0] * total / model.size > FEW_CONSTRAINTS
        for model in models
    ]


def _product(name: str, factors: list[_Factor], free: list[bool]) -> tuple[_Factor, list[int]]:
    if (total := prod(factor.latent.size for factor in factors)) > MOST_ELEMENTS:
        raise LimitError(
            f"The term {name!r} would have {total:,} elements, past the limit of "
            f"{MOST_ELEMENTS:,}. Use fewer times, areas or replicates."
        )
    factors = [
        factor.within(Rebased.unconstrained(factor.latent)) if is_free else factor
        for factor, is_free in zip(factors, free, strict=True)
    ]
    return reduce(_Factor.times, factors), [factor.latent.size for factor in factors]


def _term(name: str, axes: Sequence[Axis], whole: _Factor, design: Sparse) -> Term:
    labels = ElementNames(name, *(axis.names for axis in axes))
    return Term(name, design, whole.latent, labels, whole.report)


def _design(
    axes: Sequence[Axis], multiplier: Expression | None, whole: _Factor, scope: Scope
) -> Sparse:
    design = _by_element(axes, multiplier, scope)
    return design if whole.report is None else sparse.csr_array(design @ whole.report)


def _by_element(axes: Sequence[Axis], multiplier: Expression | None, scope: Scope) -> Sparse:
    weights = axes[0].weights(scope)
    for axis in axes[1:]:
        weights = weights.crossed(axis.weights(scope), len(ElementNames("", axis.names)))
    if multiplier is not None:
        weights = weights._replace(values=weights.values * scope.numbers(multiplier)[:, None])
    return weights.matrix(len(ElementNames("", *(axis.names for axis in axes))))
