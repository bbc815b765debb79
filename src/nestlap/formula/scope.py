"""What the names of a formula mean: the table's columns, the context, and nothing else."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import DataError, FormulaError, NestlapError, listing
from nestlap.formula.expression import Expression
from nestlap.formula.transforms import ELEMENTWISE, FUNCTIONS, STATEFUL, Basis, Fitted
from nestlap.tables import Column, Labels, Table, read_column, suggestion
from nestlap.tables.labels import label_names
from nestlap.tables.matching import labels_as_in
from nestlap.tables.series import by_index, is_reordering

OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Invert: np.logical_not,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
HINTS = {
    "cbind": " It must be the whole left side of the formula.",
    "Surv": " Write the time on the left and name the status with event=, and a start with entry=.",
    "strata": " Name the strata with the option strata=.",
    "censored": " It must be the whole left side of the formula.",
    "interval": " It must be the whole left side of the formula.",
    "s": " A smooth is a term of its own; for one in each level of f, write s(x, by=f).",
    **dict.fromkeys(["ti", "t2"], " For a smooth of two covariates, use te(x, y) or s(x, y)."),
    "f": " Write the model's name as the function: rw1(t) for f(t, model='rw1').",
}


@dataclass(frozen=True, eq=False)
class Scope:
    """Evaluates expressions on a table.

    Transforms such as `scale` learn from the observed rows of `fitted`, the scope of the fit,
    so they treat new rows as they did the old.
    """

    table: Table
    context: Mapping[str, Any] = field(default_factory=dict)
    fitted: "Scope | None" = None

    def on(self, table: Table) -> "Scope":
        """The same meanings, on new rows."""
        return Scope(table, self.context, self.fitted or self)

    def variable(self, expression: Expression) -> Floats | Basis | Labels:
        """A predictor: labels for text, categories and C(...), else numbers."""
        value = self._rows(expression)
        return value if isinstance(value, Basis) else value.variable()

    def numbers(self, expression: Expression, infinite: bool = False) -> Floats:
        """One number a row. An expression may give `infinite` ones only if that is allowed."""
        return self.column(expression, infinite).numbers()

    def labels(self, expression: Expression, closed: bool = False) -> Labels:
        """One label a row. Numbers are labels too, and new rows spell them as the fitted did."""
        return self._labels(expression, self.column(expression), closed)

    def column(self, expression: Expression, infinite: bool = False) -> Column:
        """One value a row, of any kind, dates included."""
        value = self._rows(expression, infinite)
        if isinstance(value, Basis):
            raise FormulaError(f"{expression.text!r} gives several columns where one is needed.")
        return value

    def constant(self, expression: Expression) -> Any:
        """An option such as `cyclic=True` or `graph=W`: a literal or an object of the context."""
        if expression.name and expression.name in self.context:
            return self.context[expression.name]
        if names := expression.columns((), self.context):
            raise FormulaError(
                f"{names[0]!r} must be a constant or a name in the context."
                f"{suggestion(names[0], self.context)} Pass it as context={{{names[0]!r}: ...}}."
            )
        return self._evaluate(expression)

    def _labels(self, expression: Expression, column: Column, closed: bool = False) -> Labels:
        # C(x) has matched the labels of x already.
        if self.fitted is None or expression.function in ("C", "factor"):
            return column.labels()
        return labels_as_in(column, self.fitted.column(expression), closed)

    def _rows(self, expression: Expression, infinite: bool = False) -> Column | Basis:
        value = self._evaluate(expression)
        if isinstance(value, Column):
            return value
        if isinstance(value, str):
            raise FormulaError(
                f"{value!r} is in quotes where a column is needed. Write its name without quotes, "
                "or in backticks if it has spaces or symbols."
            )
        values = value.values if isinstance(value, Basis) else np.asarray(value)
        if not expression.columns(self.table, self.context) or values.ndim == 0:
            raise FormulaError(f"{expression.text!r} is not a column of the data. Add it there.")
        if len(values) != len(self.table):
            raise FormulaError(f"{expression.text!r} must give one value for each row.")
        if values.dtype.kind == "f":
            self._check_finite(expression, np.sign(values) if infinite else values)
        return value if isinstance(value, Basis) else read_column(expression.text, values)

    def _check_finite(self, expression: Expression, values: Floats) -> None:
        undefined = ~np.asarray(np.isfinite(values).reshape(len(values), -1).all(axis=1))
        for name in expression.columns(self.table, self.context):
            undefined &= ~self.table[name].missing
        if undefined.any():
            raise DataError(
                f"{expression.text!r} is infinite or undefined in "
                f"{self.table.name_rows(undefined)}. Change the expression or leave those rows out."
            )

    def _evaluate(self, expression: Expression) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._value(expression.tree)
        except NestlapError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise FormulaError(f"Cannot evaluate {expression.text!r}: {error}.") from error

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                hidden = name in self.table or name not in self.context
                return self.table[name] if hidden else self.context[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.UnaryOp(operator, operand):
                return OPERATORS[type(operator)](self._number(operand))
            case ast.BinOp(left, operator, right):
                return OPERATORS[type(operator)](self._number(left), self._number(right))
            case ast.Compare(left, [operator], [right]):
                return self._compare(OPERATORS[type(operator)], left, right)
            case ast.Call():
                return self._call(Expression.of(node))
        raise ValueError("join comparisons with &, as in (a < x) & (x < b)")

    def _number(self, node: ast.expr) -> Any:
        value = self._value(node)
        if isinstance(value, Column):
            return value.numbers()
        if isinstance(node, ast.Name | ast.List | ast.Tuple) and np.ndim(value):
            raise ValueError(f"{ast.unparse(node)} must be one number, or a column of the data")
        if isinstance(value, Basis):
            raise ValueError(f"{ast.unparse(node)} gives several columns")
        return value.astype(float, copy=False) if isinstance(value, np.ndarray) else value

    def _compare(self, compare: Any, *sides: ast.expr) -> Floats:
        values = [self._value(side) for side in sides]
        columns = [value for value in values if isinstance(value, Column)]
        # A column that was fitted as labels is compared as labels, whatever its type is now.
        learnt = map(self.fitted._value, sides) if self.fitted else ()
        if all(getattr(value, "levels", None) is None for value in (*values, *learnt)):
            left, right = map(self._number, sides)
            return np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))
        if compare not in (np.equal, np.not_equal):
            raise ValueError("labels can be compared only with == and !=")
        texts = [self._texts(*pair, columns[0]) for pair in zip(sides, values, strict=True)]
        missing = np.logical_or.reduce([column.missing for column in columns])
        return np.where(missing, np.nan, compare(*texts))

    def _texts(self, side: ast.expr, value: Any, column: Column) -> Any:
        if isinstance(value, Column):
            labels = self._labels(Expression.of(side), value.take(~value.missing))
            texts = np.full(len(self.table), "", "O")
            texts[~value.missing] = np.array(labels.names, dtype=object)[labels.codes]
            return texts
        (name,) = label_names(np.array([value], dtype=object))
        if self.fitted is None:
            _check_levels(column.name, [name], column.take(~column.missing).labels().names)
        return name

    def _call(self, call: Expression) -> Any:
        function, arguments = str(call.function), [argument.tree for argument in call.arguments]
        if function not in FUNCTIONS and not callable(self.context.get(function)):
            raise unknown_function(call, ())
        if not arguments or (function == "I" and len(arguments) > 1):
            raise ValueError(f"{function} needs one column")
        if function == "I":
            return self._value(arguments[0])
        if function in ("C", "factor"):
            return self._factor(call)
        options = {key: self.constant(value) for key, value in call.keywords.items()}
        if function in STATEFUL:
            fit = self.fitted or self
            x, known = self.numbers(call.arguments[0]), fit.numbers(call.arguments[0])
            others = map(self.constant, call.arguments[1:])
            weights = np.ones(len(known)) if fit.table.weights is None else fit.table.weights
            fitted = Fitted(known[fit.table.observed], weights[fit.table.observed])
            return STATEFUL[function](x, fitted, *others, **options)
        if function not in ELEMENTWISE:
            for key, value in options.items():
                if is_reordering(value, self.table.index):
                    options[key] = by_index(value, self.table.index, f"`{key}` in {call.text!r}")
            return self.context[function](*(np.copy(self._number(a)) for a in arguments), **options)
        # A further argument of a NumPy function would be overwritten with the result.
        count = getattr(ELEMENTWISE[function], "nin", 3)
        if len(arguments) != count or options:
            raise ValueError(f"{function} takes {count} argument{'s' * (count > 1)}")
        return ELEMENTWISE[function](*map(self._number, arguments))

    def _factor(self, call: Expression) -> Column:
        column = self.column(call.arguments[0])
        labels = self._labels(call.arguments[0], column.take(~column.missing))
        order = labels.names
        if "levels" in call.keywords:
            order = label_names(np.array(self.constant(call.keywords["levels"]), dtype=object))
            _check_levels(call.text, labels.names, order)
        codes = np.full(len(self.table), -1)
        codes[~column.missing] = labels.codes_in(order)[0]
        return Column(call.text, "category", codes, np.array(order, dtype=object))


def unknown_function(call: Expression, terms: Iterable[str]) -> FormulaError:
    """The error for a call that is neither a transform nor one of the `terms`."""
    function = str(call.function)
    hint = HINTS.get(function) or suggestion(function, [*FUNCTIONS, *terms])
    return FormulaError(
        f"The function {function!r} in {call.text!r} cannot be used here.{hint} Columns can be "
        f"transformed with {', '.join(sorted(FUNCTIONS))}, or a function passed in context=. "
        "An offset or a structured term is added on its own, outside any product or bar; the "
        "latter varies with a covariate by weights=x, and between groups by replicate=g."
    )


def _check_levels(column: str, names: list[str], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise DataError(
            f"{listing(unknown)} is not among the levels of {column!r}, which are "
            f"{listing(known, 10)}.{suggestion(unknown[0], known)}"
        )
