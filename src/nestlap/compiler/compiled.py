"""A model as arrays, which can put new rows into the same form."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix
from nestlap.compiler import companions
from nestlap.compiler.fixed import FixedBlock
from nestlap.compiler.parts import Block, Response, on_rows
from nestlap.compiler.response_key import ResponseKey
from nestlap.errors import DataError, ModelError, listing
from nestlap.formula import Expression, Formula, Scope
from nestlap.joint import JointDensity, Term
from nestlap.latent.coefficients import Coefficients
from nestlap.likelihoods import Likelihood
from nestlap.priors import Normal
from nestlap.tables import column_names, read_table, suggestion
from nestlap.tables.accidents import unknown_column


class Part(NamedTuple):
    """A block, the expressions that it reads, and whether it is on expanded rows already."""

    block: Block
    reads: tuple[Expression, ...]
    expanded: bool = False


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict. Their predictor is `offset + Σ designs[k] @ x[k]`.

    `terms` are the model's, on the fitted rows, enlarged by any new groups or times. `y` has a
    missing response, and the trials where the family has them (1 if their columns are absent).
    """

    terms: tuple[Term, ...]
    designs: tuple[Matrix, ...]
    offset: Floats
    y: Floats
    index: pd.Index


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """A formula and a table as `y`, `offset`, `terms` and a `likelihood`.

    `y` is NaN where the response is missing. `index` holds the user's labels of the kept rows. If
    the family expands rows, row i of the arrays comes from kept row `rows[i]`. `priors` describes
    each prior in use. Two models share an improper prior when its entries in `improper` are equal.
    """

    y: Floats
    offset: Floats
    terms: tuple[Term, ...]
    priors: dict[str, str]
    improper: dict[str, str]
    notes: tuple[str, ...]
    parsed: Formula
    scope: Scope
    response: Response
    parts: tuple[Part, ...]
    options: Mapping[str, Any]
    trials: Expression | None
    event: Expression | None

    def joint(self) -> JointDensity:
        """The model as one density on arrays."""
        return JointDensity.of_terms(self.y, self.terms, self.likelihood, self.offset)

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self.parsed.text

    @property
    def family(self) -> str:
        """The name of the family."""
        family = self.options["family"]
        return family if isinstance(family, str) else type(family).__name__

    @property
    def link(self) -> str:
        """The name of the link."""
        return self.response.link

    @property
    def likelihood(self) -> Likelihood:
        """The density of `y`."""
        return self.response.likelihood

    @property
    def index(self) -> pd.Index:
        """The user's labels of the kept rows."""
        return self.scope.table.index

    @property
    def rows(self) -> Ints | None:
        """The kept row behind each row of the arrays, or None if they are the same."""
        return self.response.expansion.rows if self.response.expansion else None

    @property
    def arguments(self) -> dict[str, Any]:
        """Keyword arguments with which `compile_model` gives this model again."""
        return {"formula": self.formula, "data": self.scope.table.to_pandas(), **self.options}

    @cached_property
    def response_key(self) -> ResponseKey:
        """Equal for two models of the same observations."""
        observed, y = self.scope.table.observed, np.atleast_2d(self.response.y)
        events = y[-1] if self.event else np.ones(len(observed))
        values = np.stack([y[0], events])[:, observed]
        return ResponseKey(self.parsed.response.text, values, self.index[observed])

    @cached_property
    def coefficient_priors(self) -> dict[str, Normal]:
        """The marginal prior of each reported coefficient for which it is a fixed normal."""
        if not self.parts or not self.terms[0].fixed:
            return {}
        block, latent = self.parts[0].block, self.terms[0].latent
        if isinstance(block, FixedBlock):
            return block.marginal_priors()
        mean = latent.priors[0] if isinstance(latent, Coefficients) else None
        return {"Intercept": mean} if isinstance(mean, Normal) else {}

    def check_maximum(self) -> None:
        """Refuse separated data, on which a search can mistake a flat tail for a maximum."""
        block, vanishes = self.parts[0].block if self.parts else None, self.response.vanishes
        if isinstance(block, FixedBlock) and vanishes is not None:
            block.check_maximum(vanishes & self.scope.table.observed)

    def encode(self, new_data: Any, *, exclude: Iterable[str] | str | bool = ()) -> NewRows:
        """New rows in the model's terms.

        The terms named in `exclude` get designs of zeros, and their columns need not be present.
        `exclude=True` names every term but the fixed effects.
        """
        excluded = self._excluded(exclude)
        reads = [*self.parsed.offsets]
        reads += [e for p in self.parts if p.block.term.name not in excluded for e in p.reads]
        columns = [c for e in reads for c in e.columns(self.scope.table, self.scope.context)]
        self._check_groups_given(excluded, new_data)
        trials = self._trials_in(new_data, columns)
        columns += trials.columns(self.scope.table, self.scope.context) if trials else []
        scope = self.scope.on(read_table(new_data, columns))
        count = len(scope.table)

        terms, designs = [], []
        for part, term in zip(self.parts, self.terms, strict=True):
            if term.name in excluded:
                shape = (count, term.latent.size)
                design = (
                    sparse.csr_array(shape) if sparse.issparse(term.design) else np.zeros(shape)
                )
            else:
                enlarged, design = part.block.encode(scope)
                if enlarged is not part.block.term:
                    term = place(part, enlarged, self.rows)
            terms.append(term)
            designs.append(design)

        y = np.ones((*self.y.shape[:-1], count))
        np.atleast_2d(y)[0] = np.nan
        if trials and y.ndim == 2:
            y[1] = companions.values(trials, scope)
            if (invalid := (y[1] < 0) | (y[1] % 1 != 0)).any():
                raise DataError(
                    f"The trials {trials.text!r} must be whole numbers, 0 or more, but are not in "
                    f"{scope.table.name_rows(invalid)}."
                )
        offset = total_offset(self.parsed, scope)
        return NewRows(tuple(terms), tuple(designs), offset, y, scope.table.index)

    def _trials_in(self, new_data: Any, read: list[str]) -> Expression | None:
        """The trials, unless the new rows have none of the columns that only they read."""
        if self.trials is None:
            return None
        own = set(self.trials.columns(self.scope.table, self.scope.context)) - set(read)
        return None if own and own.isdisjoint(map(str, column_names(new_data))) else self.trials

    def _check_groups_given(self, excluded: list[str], new_data: Any) -> None:
        names = column_names(new_data)
        for name in (group.name for group in self.parsed.groups):
            if name in self.scope.table and name not in (*excluded, *map(str, names)):
                raise DataError(
                    f"{unknown_column(name, names, new_data)} Give an unused label for a new "
                    f"group, or leave the term out with exclude={name!r}."
                )

    def _excluded(self, exclude: Iterable[str] | str | bool) -> list[str]:
        if isinstance(exclude, bool):
            return [term.name for term in self.terms if exclude and not term.fixed]
        names = [exclude] if isinstance(exclude, str) else list(exclude)
        known = [term.name for term in self.terms]
        for name in names:
            if name not in known:
                raise ModelError(
                    f"The model has no term {name!r} to exclude.{suggestion(str(name), known)} "
                    f"Its terms are {listing(known, 20)}."
                )
        return names


def place(part: Part, term: Term, rows: Ints | None) -> Term:
    """A part's term on the rows of the likelihood."""
    return term if rows is None or part.expanded else on_rows(term, rows)


def total_offset(formula: Formula, scope: Scope) -> Floats:
    """The sum of a formula's offsets."""
    return sum(map(scope.numbers, formula.offsets), np.zeros(len(scope.table)))
