"""Two bases for the columns of a sum of terms, and the exact map between them.

The *reported* basis X is Formulaic's: raw covariates, and factors in the contrasts asked for. The
*standard* basis Z has the same span, from orthonormal sum-to-zero contrasts and standardised
covariates, so it is well conditioned and blind to units, origins and the names of levels.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from nestlap.arrays import Floats
from nestlap.formula.contrasts import contrasts, row_kronecker
from nestlap.formula.parse import Product, product_name
from nestlap.formula.scope import Scope
from nestlap.formula.spans import Atom, Coded, new_atoms, reported_products
from nestlap.formula.variables import (
    Covariate,
    FactorVariable,
    Variable,
    check_size,
    learn_variable,
    moments,
    observed_rows,
)

#: Products of raw covariate columns and non-reference indicators, numbered as they turn up.
Monomials = dict[frozenset[tuple[Variable, int]], int]


@dataclass(frozen=True, eq=False)
class _Standard:
    """The columns contrasts ⊗ (Π(covariate − origin) − shift)/scale of one atom."""

    factors: dict[FactorVariable, Floats]
    origins: dict[Covariate, Floats]
    shift: Floats
    scale: Floats

    def write(self, scope: Scope, out: Floats) -> None:
        blocks = [coding[factor.codes(scope)] for factor, coding in self.factors.items()]
        if self.origins:
            numbers = _centred_product(self.origins, scope)
            if self.shift.any():
                numbers -= self.shift
            numbers *= 1 / self.scale
            blocks.append(numbers)
        out[:] = row_kronecker(blocks) if blocks else 1.0

    def expand(self, monomials: Monomials, size: int) -> Floats:
        factors: dict[Variable, Floats] = {f: _by_level(f, q) for f, q in self.factors.items()}
        numbers: dict[Variable, Floats] = {
            c: np.vstack([-origin, np.eye(c.width)]) for c, origin in self.origins.items()
        }
        columns = _expand(factors | numbers, monomials, size)
        if self.shift.any():
            columns -= np.kron(self.shift, _expand(factors, monomials, size))
        return columns / self.scale.repeat(columns.shape[1] // len(self.scale))


class Coding:
    """The columns of some terms: X β = Z γ, with β = `to_reported` @ γ.

    Term i has the columns `slices[i]` in both bases. `constant` is the column of ones in Z, if
    the terms span it. With a `response`, each factor's contrasts follow the order of its levels'
    mean responses, so that they do not even rotate when levels are renamed.
    """

    def __init__(
        self, products: Sequence[Product], scope: Scope, response: Floats | None = None
    ) -> None:
        variables = {e: learn_variable(e, scope) for e in dict.fromkeys(sum(products, ()))}
        spanned: set[frozenset[Variable]] = set()
        atoms: list[Atom] = []
        self._reported: list[tuple[Coded, ...]] = []
        self.slices: list[slice] = []
        self.size = 0
        for term in products:
            members = [variables[expression] for expression in term]
            check_size(product_name(term), len(scope.table), math.prod(v.width for v in members))
            added = list(new_atoms(members, spanned))
            self.slices.append(slice(self.size, self.size + sum(map(_width, added))))
            self.size = self.slices[-1].stop
            check_size(product_name(term), len(scope.table), self.size)
            atoms += added
            self._reported += reported_products(added)

        codings = {
            v: _contrasts(v, scope, response)
            for v in variables.values()
            if isinstance(v, FactorVariable)
        }
        self._standard = [_standardise(atom, spanned, codings, scope) for atom in atoms]
        self._edges = np.cumsum([0, *map(_width, atoms)]).tolist()
        self.constant = self._edges[atoms.index(())] if () in atoms else None
        self.names = [name for coded in self._reported for name in _names(coded)]
        self.to_reported = self._solve_map()

    def standard(self, scope: Scope) -> Floats:
        """Z, in column-major order."""
        check_size(self.names[-1], len(scope.table), self.size)
        design = np.empty((len(scope.table), self.size), order="F")
        for atom, start, stop in zip(self._standard, self._edges, self._edges[1:], strict=False):
            atom.write(scope, design[:, start:stop])
        return design

    def reported(self, scope: Scope) -> Floats:
        """X."""
        ones = [np.ones((len(scope.table), 1))]
        return np.hstack(
            [row_kronecker([_values(c, scope) for c in coded] or ones) for coded in self._reported]
        )

    def reported_units(self, scope: Scope) -> Floats:
        """The root mean square of the covariates in each column of X, or 1 if there are none."""
        units = []
        for coded in self._reported:
            blocks = [
                v.values(scope)
                if isinstance(v, Covariate)
                else np.ones((len(scope.table), v.width - reduced))
                for v, reduced in coded
            ]
            columns = observed_rows(row_kronecker(blocks), scope) if blocks else np.ones((1, 1))
            units.append(moments(columns, centre=False)[1])
        return np.concatenate(units)

    def _solve_map(self) -> Floats:
        # Both bases are written out in monomials: a regression of Z on X would lose all its digits
        # when a covariate lies far from zero.
        monomials: Monomials = {}
        reported = [
            _expand({c.variable: _loadings(c) for c in coded}, monomials, self.size)
            for coded in self._reported
        ]
        standard = [atom.expand(monomials, self.size) for atom in self._standard]
        return np.linalg.solve(np.hstack(reported), np.hstack(standard))


def _width(atom: Atom) -> int:
    return math.prod(v.width - isinstance(v, FactorVariable) for v in atom)


def _contrasts(factor: FactorVariable, scope: Scope, response: Floats | None) -> Floats:
    coding = contrasts(factor.width)
    if response is None:
        return coding
    codes, values = observed_rows(factor.codes(scope), scope), observed_rows(response, scope)
    values = (values - values.mean()) / (values.std() or 1.0)
    counts = np.bincount(codes, minlength=factor.width)
    keys = [np.bincount(codes, values**k, factor.width) / np.maximum(counts, 1) for k in (2, 1)]
    return coding[np.argsort(np.lexsort([counts, *np.round(keys, 8)]))]


def _standardise(
    atom: Atom,
    spanned: set[frozenset[Variable]],
    codings: dict[FactorVariable, Floats],
    scope: Scope,
) -> _Standard:
    """Centre whatever can be centred without changing the span."""
    factors = {v: codings[v] for v in atom if isinstance(v, FactorVariable)}
    covariates, whole = [v for v in atom if isinstance(v, Covariate)], frozenset(atom)
    centred = [c for c in covariates if whole - {c} in spanned]
    if any(whole - subset not in spanned for subset in _subsets(centred)):
        centred = []
    origins = {c: c.mean if c in centred else np.zeros(c.width) for c in covariates}
    if len(centred) == len(covariates):
        scale = row_kronecker([np.ones((1, 1)), *(c.sd[None] for c in covariates)])[0]
        return _Standard(factors, origins, np.zeros_like(scale), scale)
    values = observed_rows(_centred_product(origins, scope), scope)
    return _Standard(factors, origins, *moments(values, centre=frozenset(factors) in spanned))


def _subsets(items: Sequence[Covariate]) -> Iterator[set[Covariate]]:
    return (set(part) for k in range(2, len(items) + 1) for part in combinations(items, k))


def _centred_product(origins: dict[Covariate, Floats], scope: Scope) -> Floats:
    return row_kronecker([c.values(scope) - origin for c, origin in origins.items()])


def _level_coding(factor: FactorVariable, reduced: bool) -> Floats:
    if reduced and factor.contrasts is not None:
        return factor.contrasts
    coding = np.eye(factor.width)
    return np.delete(coding, factor.reference, axis=1) if reduced else coding


def _values(coded: Coded, scope: Scope) -> Floats:
    variable, reduced = coded
    if isinstance(variable, Covariate):
        return variable.values(scope)
    return _level_coding(variable, reduced)[variable.codes(scope)]


def _level_names(factor: FactorVariable, reduced: bool) -> Sequence[str]:
    if not reduced:
        return factor.levels
    others = [f"T.{level}" for i, level in enumerate(factor.levels) if i != factor.reference]
    return factor.contrast_names or others


def _names(product_: tuple[Coded, ...]) -> list[str]:
    parts = [
        v.names
        if isinstance(v, Covariate)
        else [f"{v.expression.text}[{name}]" for name in _level_names(v, reduced)]
        for v, reduced in product_
    ]
    return [":".join(reversed(cell)) or "Intercept" for cell in product(*reversed(parts))]


def _loadings(coded: Coded) -> Floats:
    """A variable's columns as combinations of 1 (first row) and of its own monomials."""
    variable, reduced = coded
    if isinstance(variable, Covariate):
        return np.eye(variable.width + 1, variable.width, k=-1)
    return _by_level(variable, _level_coding(variable, reduced))


def _by_level(factor: FactorVariable, coding: Floats) -> Floats:
    """The loadings of columns that take the value `coding[level]`."""
    base = coding[factor.reference]
    return np.vstack([base, np.delete(coding, factor.reference, axis=0) - base])


def _expand(loadings: dict[Variable, Floats], monomials: Monomials, size: int) -> Floats:
    """The product of some variables' columns, as combinations of monomials."""
    keys: list[frozenset[tuple[Variable, int]]] = [frozenset()]
    weights = np.ones((1, 1))
    for variable, loading in loadings.items():
        rows = np.flatnonzero(loading.any(axis=1))
        keys = [key | {(variable, row)} if row else key for row in rows.tolist() for key in keys]
        weights = (loading[rows, None, :, None] * weights[:, None]).reshape(len(keys), -1)
    columns = np.zeros((size, weights.shape[1]))
    columns[[monomials.setdefault(key, len(monomials)) for key in keys]] = weights
    return columns
