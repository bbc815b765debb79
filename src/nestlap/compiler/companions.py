"""Options such as `trials=`: a column, a constant or an expression that goes with the response."""

import ast
from collections.abc import Container
from numbers import Real
from typing import Any

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.errors import DataError, FormulaError, ModelError, listing
from nestlap.formula import Expression, Scope
from nestlap.tables import Table

EXAMPLES = {
    "trials": "trials='wins + losses'",
    "event": "event='status == 2'",
    "weights": "weights='men + women'",
    "se": "se='sqrt(variance)'",
    "precision_weights": "precision_weights='1 / dose'",
    "entry": "entry='age - years_followed'",
    "strata": "strata='age > 60'",
}


def read_option(option: str, given: Any, columns: Container[str]) -> Expression | None:
    """The name of a column is taken as it stands, whatever it looks like."""
    if isinstance(given, Real | np.bool_):
        return Expression(f"{given:g}", ast.Constant(float(given)))
    if not isinstance(given, str | None):
        raise ModelError(
            f"`{option}` must be the name of a column, a number, or an expression such as "
            f"{EXAMPLES[option]}, not {type(given).__name__}. Add the values to the data."
        )
    if not given or given in columns:
        return Expression.column(given) if given else None
    try:
        return Expression.parse(given)
    except FormulaError as error:
        raise FormulaError(
            f"{option}={given!r} is neither a column of the data nor an expression such as "
            f"{EXAMPLES[option]}. {error}"
        ) from None


def split_counts(
    response: Expression, trials: Expression | None
) -> tuple[Expression, Expression | None]:
    """`cbind(successes, failures)` as a response and its trials. Others are left as they are."""
    if response.function != "cbind":
        return response, trials
    if len(response.arguments) != 2 or response.keywords:
        raise FormulaError(
            f"{response.text!r} must have two arguments, as in cbind(successes, failures). For "
            "counts of more outcomes, give each a row and use family='multinomial' with weights=."
        )
    if trials:
        raise ModelError(
            f"{response.text!r} gives the trials already, as its sum. Leave out trials=, or write "
            "only the successes on the left."
        )
    successes, failures = response.arguments
    match failures.tree:
        # New rows then need only the total.
        case ast.BinOp(total, ast.Sub(), right) if Expression.of(right) == successes:
            return successes, Expression.of(total)
    return successes, Expression.of(ast.BinOp(successes.tree, ast.Add(), failures.tree))


def values(expression: Expression, scope: Scope, infinite: bool = False) -> Floats:
    """One number a row."""
    if expression.columns(scope.table, scope.context):
        return scope.numbers(expression, infinite)
    if not isinstance(constant := scope.constant(expression), Real | np.bool_):
        raise ModelError(
            f"{expression.text!r} must be one number or a column of the data, not "
            f"{type(constant).__name__}. Add the values to the data."
        )
    return np.full(len(scope.table), float(constant))


def refuse(table: Table, invalid: Bools, rule: str, found: Floats) -> None:
    """Name the rows that break a rule, if any do."""
    if invalid.any():
        raise DataError(
            f"{rule}, but is {listing(found[invalid][:3].tolist())} in "
            f"{table.name_rows(invalid)}. Correct the data or leave those rows out."
        )
