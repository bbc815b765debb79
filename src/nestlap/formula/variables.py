"""Factors and covariates, with what they learn from the fitted rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import DataError, LimitError, listing
from nestlap.formula.expression import Expression
from nestlap.formula.parse import Product, product_name
from nestlap.formula.reporting import read_reporting
from nestlap.formula.scope import Scope
from nestlap.formula.transforms import Basis
from nestlap.tables import Labels, cross, suggestion

#: The most columns, and the most numbers, that a dense design may have.
MAX_COLUMNS = 2_000
MAX_ENTRIES = 200_000_000


@dataclass(frozen=True, eq=False)
class FactorVariable:
    """A variable with a closed set of levels.

    It is reported against the level `reference`, unless it has `contrasts`: a row for each level,
    and a column for each of `contrast_names`.
    """

    expression: Expression
    levels: Sequence[str]
    reference: int = 0
    contrasts: Floats | None = None
    contrast_names: Sequence[str] = ()

    @classmethod
    def learn(cls, expression: Expression, labels: Labels, scope: Scope) -> "FactorVariable":
        """The factor with the levels that occur."""
        name, levels = expression.text, labels.names
        if len(levels) < 2:
            raise DataError(
                f"The factor {name!r} has only one level, {levels[0]!r}, so it has no effect to "
                "estimate. Remove it from the formula."
            )
        return cls(expression, levels, *read_reporting(expression, levels, scope.constant))

    @property
    def width(self) -> int:
        """The number of levels."""
        return len(self.levels)

    def codes(self, scope: Scope) -> Ints:
        """Each row's level."""
        codes, unseen = scope.labels(self.expression, closed=True).codes_in(self.levels)
        if unseen:
            raise DataError(
                f"{self.expression.text!r} is {listing(unseen)} in "
                f"{scope.table.name_rows(codes >= self.width)}, but the model was fitted with the "
                f"levels {listing(self.levels, 10)}.{suggestion(unseen[0], self.levels)} "
                "Only a group term such as (1 | g) can predict for a new level."
            )
        return codes


@dataclass(frozen=True, eq=False)
class Covariate:
    """One or more columns of numbers, with their means and spreads over the observed rows."""

    expression: Expression
    names: Sequence[str]
    mean: Floats
    sd: Floats

    @classmethod
    def learn(cls, expression: Expression, value: Floats | Basis, scope: Scope) -> "Covariate":
        """The covariate with these values."""
        names = [expression.text]
        if isinstance(value, Basis):
            names = [f"{expression.text}[{name}]" for name in value.names]
            value = value.values
        mean, sd = moments(observed_rows(value.reshape(len(value), -1), scope))
        if not np.all((sd > 1e-100) & (sd < 1e100)):
            raise DataError(
                f"The values of {expression.text!r} are too large or too small to compute with. "
                "Rescale them to lie between 1e-100 and 1e100."
            )
        return cls(expression, names, mean, sd)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.names)

    def values(self, scope: Scope) -> Floats:
        """The columns, of shape (rows, width)."""
        if self.expression.name:
            return scope.numbers(self.expression)[:, None]
        value = scope.variable(self.expression)
        if isinstance(value, Basis):
            return value.values
        return (scope.numbers(self.expression) if isinstance(value, Labels) else value)[:, None]


Variable = FactorVariable | Covariate


def learn_variable(expression: Expression, scope: Scope) -> Variable:
    """A factor for text, categories and C(...); otherwise a covariate."""
    value = scope.variable(expression)
    if isinstance(value, Labels):
        return FactorVariable.learn(expression, value, scope)
    return Covariate.learn(expression, value, scope)


def group_labels(factors: Product, scope: Scope) -> Labels:
    """Each row's group. A fit needs at least two."""
    groups = cross([scope.labels(factor) for factor in factors])
    if groups.count < 2 and scope.fitted is None:
        raise DataError(
            f"The grouping factor {product_name(factors)!r} has only one level, "
            f"{groups.names[0]!r}, so nothing varies between groups. Remove the term."
        )
    return groups


def observed_rows(values: np.ndarray, scope: Scope) -> np.ndarray:
    """The rows with a response. Only they set scales, so adding rows to predict changes no fit."""
    return values[scope.table.counted]


def moments(values: Floats, centre: bool = True) -> tuple[Floats, Floats]:
    """Each column's mean (or zero), and its root mean square about that.

    A column with no spread beyond rounding gets its own size instead, or 1.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum(axis=0) / len(values) if centre else np.zeros(values.shape[1])
        deviations = values - mean
        sd = np.sqrt(np.vecdot(deviations.T, deviations.T) / len(values))
    constant = sd <= 1e-14 * np.abs(mean)
    mean = np.where(np.abs(mean) < 1e-13 * sd, 0.0, np.where(constant & centre, values[0], mean))
    return mean, np.where(constant, np.abs(mean) + (mean == 0), sd)


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a dense design past the limits, before it is allocated."""
    if columns > MAX_COLUMNS or rows * columns > MAX_ENTRIES:
        raise LimitError(
            f"With {name!r} the design needs {columns:,} columns for {rows:,} rows, past the limit "
            f"of {MAX_COLUMNS:,} columns or {MAX_ENTRIES:,} entries. Write a factor with many "
            "levels as a group term, (1 | g), or use fewer interactions."
        )
