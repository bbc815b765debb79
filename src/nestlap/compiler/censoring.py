"""The responses `censored(y, below=, above=)` and `interval(low, high)`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.compiler import companions
from nestlap.compiler.families import takes_event
from nestlap.compiler.families.reading import not_continuous
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, FormulaError, ModelError, listing
from nestlap.formula import Expression, Scope
from nestlap.likelihoods import Likelihood
from nestlap.likelihoods.censoring import Censored
from nestlap.tables import Column

FORMS = ("censored", "interval")


def is_censored(response: Expression) -> bool:
    """Whether the response is written in one of the two forms."""
    return response.function in FORMS


def ends(response: Expression, scope: Scope) -> Floats:
    """The interval that each row's response lies in: (2, rows). It is NaN if that is missing."""
    return _interval(response, scope) if response.function == "interval" else _past(response, scope)


def limits(response: Expression, scope: Scope) -> Floats:
    """The `below` and `above` of `censored`, which are infinite unless given: (2, rows)."""
    given = response.keywords
    if len(response.arguments) != 1 or not given or given.keys() - {"below", "above"}:
        raise FormulaError(
            f"{response.text!r} needs a response and one or both of the limits `below` and "
            "`above`, as in censored(hours, below=0). A limit may be a column."
        )
    return np.array(
        [
            companions.values(given[name], scope, infinite=True)
            if name in given
            else np.full(len(scope.table), far)
            for name, far in (("below", -np.inf), ("above", np.inf))
        ]
    )


def _past(response: Expression, scope: Scope) -> Floats:
    (below, above), table = limits(response, scope), scope.table
    y = scope.numbers(response.arguments[0], infinite=True)
    if (unknown := ~np.isnan(y) & (np.isnan(below) | np.isnan(above))).any():
        raise DataError(
            f"A limit of {response.text!r} is missing in {table.name_rows(unknown)}. Where there "
            "is no limit, give -inf for `below` and inf for `above`."
        )
    rule = f"In {response.text!r} the limit `below` must be less than `above`"
    companions.refuse(table, ~np.isnan(y) & (below >= above), rule, below)
    y = np.clip(y, below, above)
    companions.refuse(table, np.isinf(y), f"{response.text!r} must be finite within its limits", y)
    return np.array([np.where(y == below, -np.inf, y), np.where(y == above, np.inf, y)])


def _interval(response: Expression, scope: Scope) -> Floats:
    if len(response.arguments) != 2 or response.keywords:
        raise FormulaError(f"{response.text!r} needs two ends, as in interval(low, high).")
    low, high = (companions.values(end, scope, infinite=True) for end in response.arguments)
    if (half := np.isnan(low) != np.isnan(high)).any():
        raise DataError(
            f"One end of {response.text!r} is missing in {scope.table.name_rows(half)}. Give -inf "
            "or inf for an open end, or leave both missing if nothing is known."
        )
    if (wrong := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        pairs = [f"{a:g} to {b:g}" for a, b in zip(low[wrong][:3], high[wrong][:3], strict=True)]
        raise DataError(
            f"The ends of {response.text!r} are reversed in {scope.table.name_rows(wrong)}: "
            f"{listing(pairs)}. The lower end comes first."
        )
    return np.array([low, high])


def bind_censored(request: Request, bind: Callable[[Request], Response]) -> Response:
    """The family is bound to a typical value of each row, which sets its scales."""
    name, table = request.response.text, request.scope.table
    if request.event:
        raise ModelError(
            f"{name!r} says how each row is censored, so leave out event=. In interval(low, high), "
            "a time without an event has a `high` of inf."
        )
    low, high = ends(request.response, request.scope)
    typical, beyond = _typical(low, high, table.observed), high == np.inf
    columns, event = {name: Column(name, "number", typical)}, None
    timed = takes_event(request.family)
    if timed and beyond.any():
        event = Expression.column(f"event of {name}")
        columns[event.text] = Column(event.text, "number", 1.0 * ~beyond)
    scope = replace(request.scope, table=replace(table, columns=table.columns | columns))
    response = bind(
        replace(
            request,
            response=Expression.column(name),
            event=event,
            scope=scope,
            times=(*request.times, *map(Expression.column, columns)),
            censored=True,
        )
    )
    family = response.likelihood
    if family.discrete or len(family.predictors) > 1 or response.levels:
        raise not_continuous(request)
    loose = table.observed & (low < high)
    if not (loose & ~(beyond & (typical == low) & timed)).any():
        return response
    if response.expansion:
        raise ModelError(
            f"A Cox model takes exact and right-censored times, but {name!r} has others, in "
            f"{table.name_rows(loose & ~(beyond & (typical == low)))}. Use family='weibull'."
        )
    if not family.defines("cdf"):
        raise ModelError(f"{name!r} needs {type(family).__name__} to define `cdf` or `log_cdf`.")
    low, high = _within_support(family, response.y, low, high, loose)
    vanishes = np.array([low > -np.inf, high < np.inf])[:: 1 if _rises(family) else -1]
    if response.vanishes is not None:
        vanishes = np.where(loose, vanishes, response.vanishes)
    notes = (_note(low, high, request.scope), *(() if timed else response.notes))
    y = np.vstack([response.y, low, high])
    return replace(response, y=y, likelihood=Censored(family), vanishes=vanishes, notes=notes)


def _typical(low: Floats, high: Floats, observed: Bools) -> Floats:
    """The middle, or the one finite end. A row that may say nothing takes a value of the others."""
    with np.errstate(invalid="ignore"):
        typical = np.where(np.isinf(low), high, np.where(np.isinf(high), low, (low + high) / 2))
    vague = (high == np.inf) & ((low == 0) | (low == -np.inf))
    others = typical[observed & ~vague]
    positive = len(others) and others.min() > 0
    replaced = vague if positive else vague & np.isinf(low)
    return np.where(replaced, np.median(others) if len(others) else 0.0, typical)


def _within_support(
    family: Likelihood, y: Floats, low: Floats, high: Floats, loose: Bools
) -> tuple[Floats, Floats]:
    """An end that the family cannot reach is open, and a low end includes an atom there."""

    def reached(end: Floats) -> Bools:
        return family.in_support(end if y.ndim == 1 else np.vstack([end, y[1:]]))

    opened = loose & (~reached(low) | ((low == 0) & (0 in family.atoms)))
    low = np.where(loose & np.isin(low, family.atoms), np.nextafter(low, -np.inf), low)
    return np.where(opened, -np.inf, low), np.where(loose & ~reached(high), np.inf, high)


def _rises(family: Likelihood) -> bool:
    """Whether a higher predictor means a larger response."""
    if not family.defines("mean"):
        return not family.defines("cumulative_hazard")
    values = (np.array([parameter.start], float) for parameter in family.hyperparameters)
    return not np.diff(family.mean(np.array([1.0, 2.0]), *values))[0] < 0


def _note(low: Floats, high: Floats, scope: Scope) -> str:
    table = scope.table
    weights = table.observed * (1.0 if table.weights is None else table.weights)
    kinds = {
        "exact": low == high,
        "left-censored": (low == -np.inf) & (high < np.inf),
        "right-censored": high == np.inf,
        "in an interval": np.isfinite(low) & np.isfinite(high) & (low < high),
    }
    counts = (f"{weights @ rows:,.10g} {kind}" for kind, rows in kinds.items() if weights @ rows)
    return f"Responses: {', '.join(counts)}."
