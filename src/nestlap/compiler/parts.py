"""How terms and families plug into `compile_model`.

**A call term** such as `ar1(t)` is a function `(call: Expression, inputs: TermInputs) -> Block`,
entered under its name in `nestlap.compiler.structured.BINDERS`. It reads `call.arguments` and
`call.keywords` through `inputs.scope` (`column`, `numbers` and `labels` for data, `constant` for
options and objects of the context; a nested call such as `over=ar1(t)` is an `Expression` again),
and asks `inputs.priors` for its hyperparameters. Every column that the call names has been read
and checked for missing values.

**A family** is bound by `nestlap.compiler.families.bind_family(request) -> Response`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from nestlap.arrays import Bools, Floats, Ints, Matrix
from nestlap.compiler.prior_table import PriorTable
from nestlap.formula import Expression, Scope
from nestlap.joint.layout import widened as widened
from nestlap.joint.term import Term
from nestlap.likelihoods import Likelihood
from nestlap.priors import Prior
from nestlap.tables import Labels


class Block(ABC):
    """One term, with what it has learnt from the fitted rows. It must pickle."""

    #: The term, with one row of its design for each row of the table.
    term: Term

    @abstractmethod
    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        """The term for the fitted rows, and the design of the new rows in `scope`.

        If the new rows need new elements (groups, times), the term's latent model is enlarged so
        that the prior of the old elements is unchanged. Otherwise return `self.term` itself.
        """


@dataclass(frozen=True, eq=False)
class TermInputs:
    """What a term is built from.

    `spread` is the size of a large effect on the scale of the link, and `centre` a typical
    predictor less the offset. Default priors and starts are stated in them, so that they follow
    the units of the response. Lines added to `notes` appear in the summary.
    """

    scope: Scope
    priors: PriorTable
    centre: float
    spread: float
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Request:
    """What a family is bound from."""

    family: Any
    link: str | None
    response: Expression
    trials: Expression | None
    event: Expression | None
    scope: Scope
    offset: Floats
    priors: PriorTable
    #: When each row came under observation, and what divides the rows into strata.
    entry: Floats | None = None
    strata: Expression | None = None
    #: With `entry`, the expressions that say when each row began and ended, and how.
    times: tuple[Expression, ...] = ()
    #: Whether the response is a typical value within each row's interval.
    censored: bool = False


@dataclass(frozen=True, eq=False)
class Expansion:
    """A likelihood on other rows than the user's, as in Cox regression.

    Expanded row i copies row `rows[i]` of every design and of the offset, to which `offset[i]` is
    added. The terms of `blocks` are on the expanded rows already, and their `encode` receives the
    columns of the formula's right-hand side only.
    """

    rows: Ints
    y: Floats
    offset: Floats
    blocks: tuple[Block, ...] = ()


@dataclass(frozen=True, eq=False)
class Response:
    """A bound family. `y` has one column for each row of the table, with NaN where it is missing.

    `centre` and `spread` go to the `TermInputs`.
    """

    y: Floats
    likelihood: Likelihood
    link: str
    centre: float
    spread: float
    notes: tuple[str, ...] = ()
    expansion: Expansion | None = None
    #: The default prior of the intercept, if the family has its own.
    intercept: Prior | None = None
    #: That prior is for the intercept plus the Weibull shape times the log of this time.
    reference_time: float = 1.0
    #: Whether each row's likelihood goes to zero as its predictor falls, and as it rises:
    #: (2, rows). None if all do both.
    vanishes: Bools | None = None
    #: If each level of the response but the first has a predictor, from the one formula: them all.
    levels: tuple[str, ...] = ()


class ElementNames(Sequence[str]):
    """The labels `name[a,b]` over some axes, the last varying fastest, written when first read."""

    def __init__(self, name: str, *axes: Sequence[str] | Labels) -> None:
        self.name, self.axes = name, axes

    @cached_property
    def _names(self) -> list[str]:
        axes = [axis.names if isinstance(axis, Labels) else axis for axis in self.axes]
        cells, opening = (
            axes[0] if len(axes) == 1 else map(",".join, product(*axes)),
            f"{self.name}[",
        )
        return [f"{opening}{cell}]" for cell in cells]

    def __len__(self) -> int:
        return prod(axis.count if isinstance(axis, Labels) else len(axis) for axis in self.axes)

    def __getitem__(self, position: Any) -> Any:
        return self._names[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)


def on_rows(term: Term, rows: Ints) -> Term:
    """A term with the rows of its design repeated."""
    if isinstance(term.design, np.ndarray):
        return replace(term, design=term.design.T.take(rows, axis=1).T)
    return replace(term, design=sparse.csr_array(term.design)[rows])
