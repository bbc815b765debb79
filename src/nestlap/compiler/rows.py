"""What is known of each row besides its response: weight, noise, censoring, entry, stratum."""

import ast
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.compiler import censoring, companions
from nestlap.compiler.families import bind_family
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, ModelError, listing
from nestlap.formula import Expression, Formula, Scope
from nestlap.likelihoods.censoring import LateEntry, is_for_times
from nestlap.likelihoods.unequal import UnequalGaussian
from nestlap.likelihoods.wrapper import Weighted
from nestlap.tables import Table

ROW_OPTIONS = ("weights", "se", "precision_weights", "entry", "strata")
#: The options that give the sd of a row's noise, and the power of their values that it is.
_NOISE = {"se": 1.0, "precision_weights": -0.5}


def row_options(options: Mapping[str, Any], columns: Container[str]) -> dict[str, Expression]:
    """Those that were given."""
    read = {name: companions.read_option(name, options.get(name), columns) for name in ROW_OPTIONS}
    return {name: expression for name, expression in read.items() if expression}


def with_weights(table: Table, options: Mapping[str, Any]) -> Table:
    """The table with its rows' weights. A row of weight 0 is predicted, but not observed."""
    if not (given := row_options(options, table).get("weights")):
        return table
    weights = companions.values(given, Scope(table, options["context"]))
    invalid = table.observed & ~(np.isfinite(weights) & (weights >= 0))
    companions.refuse(table, invalid, f"weights={given.text!r} must be 0 or more", weights)
    if not (observed := table.observed & (weights > 0)).any():
        raise DataError(f"weights={given.text!r} is 0 in every row that has a response.")
    weights = np.where(observed, weights, 1.0)
    note = (
        f"The weights {given.text!r} count {observed.sum():,} rows as "
        f"{weights[observed].sum():,.10g} observations."
    )
    return replace(table, observed=observed, weights=weights, notes=(*table.notes, note))


def bind_rows(request: Request, options: Mapping[str, Any]) -> Response:
    """The bound family, under the options that describe its rows."""
    table = request.scope.table
    given, censored = row_options(options, table), censoring.is_censored(request.response)
    if not (given or censored):
        return bind_family(request)
    if request.priors.preset == "jzs":
        raise ModelError(
            "priors='jzs' is for plain rows, and cannot be used with "
            f"{listing(list(given) or [request.response.text])}. Use the default priors."
        )
    noise = {name: given[name] for name in _NOISE if name in given}
    bind = partial(_unequal_noise, given=noise) if noise else bind_family
    request = replace(request, strata=strata_factor(options, table))
    if entry := given.get("entry"):
        times = tuple(filter(None, (request.response, request.event, entry)))
        request = replace(request, entry=_entry_times(entry, request), times=times)
    response = censoring.bind_censored(request, bind) if censored else bind(request)
    if request.entry is not None:
        response = _entered(response, request, request.entry)
    return response if table.weights is None else _weighted(response, table, table.weights)


def _entry_times(given: Expression, request: Request) -> Floats:
    scope, table = request.scope, request.scope.table
    entry = np.where(table.observed, companions.values(given, scope), 0)
    companions.refuse(table, ~(entry >= 0), f"entry={given.text!r} must be 0 or more", entry)
    if censoring.is_censored(request.response):
        low, high = censoring.ends(request.response, scope)
        # An open low end is the entry itself.
        late = (entry >= high) | ((low > 0) & (entry > low)) | ((entry == low) & (high == np.inf))
        late &= entry > 0
    else:
        late = (entry > 0) & (entry >= scope.numbers(request.response))
    rule = f"entry={given.text!r} must be before the exit {request.response.text!r}"
    companions.refuse(table, table.observed & late, rule, entry)
    return entry


def _entered(response: Response, request: Request, entry: Floats) -> Response:
    """A Cox model has left the time before entry out of its rows already."""
    family, y = response.likelihood, np.vstack([response.y, entry])
    if not is_for_times(family, response.y):
        raise ModelError(
            f"entry= is for times to an event, and family={request.family!r} is not one for "
            "positive times. Use a survival family, such as 'weibull' or 'cox'."
        )
    if response.expansion or not entry.any():
        return response
    if "low" in family.columns:
        y[-3] = np.where((y[-3] < y[-2]) & (entry > 0), np.maximum(y[-3], entry), y[-3])
    return replace(response, y=y, likelihood=LateEntry(family))


def strata_factor(options: Mapping[str, Any], table: Table) -> Expression | None:
    """The strata as a factor, if there are any."""
    if not (given := row_options(options, table).get("strata")):
        return None
    if options["family"] != "cox":
        raise ModelError(
            "strata= is for family='cox'. In a parametric family, give each stratum its own "
            f"baseline with formulas such as ['time ~ C({given.text})', 'shape ~ C({given.text})']."
        )
    if Scope(table, options["context"]).column(given).levels is not None:
        return given
    return Expression(f"C({given.text})", ast.Call(ast.Name("C"), [given.tree], []))


def with_strata(formula: Formula, table: Table, options: Mapping[str, Any]) -> Formula:
    """Each baseline sums to zero, so its level is a fixed effect of the strata."""
    if not (factor := strata_factor(options, table)):
        return formula
    given, mains = (
        row_options(options, table)["strata"],
        [p[0] for p in formula.fixed if len(p) == 1],
    )
    if factor in mains or any(
        e.function in ("C", "factor") and e.arguments[0] == given for e in mains
    ):
        return formula
    if given in mains:
        raise ModelError(
            f"{given.text!r} gives the strata, whose baselines take up its effect. Leave it out "
            f"of the formula, or write {factor.text}."
        )
    return replace(formula, fixed=tuple(sorted((*formula.fixed, (factor,)), key=len)))


def _weighted(response: Response, table: Table, weights: Floats) -> Response:
    def with_line(y: Floats, rows: Any = slice(None)) -> Floats:
        y = np.vstack([y, weights[rows]])
        y[0, ~table.observed[rows]] = np.nan
        return y

    if expansion := response.expansion:
        expansion = replace(expansion, y=with_line(expansion.y, expansion.rows))
    likelihood = Weighted(response.likelihood)
    return replace(response, y=with_line(response.y), likelihood=likelihood, expansion=expansion)


def _unequal_noise(request: Request, given: dict[str, Expression]) -> Response:
    (name, expression), *others = given.items()
    if others:
        raise ModelError(
            "se= gives each row's sd, and precision_weights= gives it up to a factor sigma. Use "
            "one of them."
        )
    if request.family != "gaussian" or request.link not in (None, "identity"):
        raise ModelError(
            f"{name}= is for the gaussian family with the identity link. For rows that stand for "
            "several observations use weights=, and for a ratio model its logarithm."
        )
    if unused := [option for option in ("trials", "event") if getattr(request, option)]:
        raise ModelError(f"The gaussian family does not use `{unused[0]}`. Leave it out.")
    scope, rows = request.scope, request.scope.table.counted
    y, sd = scope.numbers(request.response), _row_sds(name, expression, scope)
    infinite = scope.table.observed & ~np.isfinite(y)
    companions.refuse(scope.table, infinite, f"{request.response.text!r} must be finite", y)
    values = (y - request.offset)[rows]
    centre, spread = float(values.mean()), float(values.std())
    if name == "se":
        # Estimates that happen to agree do not show that effects are smaller than their errors.
        likelihood, spread = UnequalGaussian(), max(spread, float(np.median(sd[rows])))
    else:
        scaled = (values - np.average(values, weights=sd[rows] ** -2)) / sd[rows]
        if not np.ptp(values):
            raise DataError(
                f"The response {request.response.text!r} has the same value in every row, so its "
                "noise cannot be estimated. If that is known, give it as se=."
            )
        likelihood = UnequalGaussian(request.priors.sigma(float(np.sqrt(np.mean(scaled**2)))))
    return Response(np.stack([y, sd]), likelihood, "identity", centre, spread)


def _row_sds(name: str, expression: Expression, scope: Scope) -> Floats:
    values = companions.values(expression, scope)
    invalid = (values <= 0) | np.isinf(values) | (scope.table.observed & np.isnan(values))
    companions.refuse(scope.table, invalid, f"{name}={expression.text!r} must be positive", values)
    return np.where(np.isnan(values) & (name != "se"), 1.0, values ** _NOISE[name])


def noise_option(options: Mapping[str, Any], columns: Container[str]) -> Expression | None:
    """What gives the sd of a row's noise, which new rows need for new observations."""
    return next((e for name, e in row_options(options, columns).items() if name in _NOISE), None)


def new_sds(options: Mapping[str, Any], expression: Expression | None, scope: Scope) -> Floats:
    """Of new rows. Without the `expression`, precision weights are 1 and an se is unknown."""
    name = "precision_weights" if options["se"] is None else "se"
    if expression is None:
        return np.full(len(scope.table), np.nan if name == "se" else 1.0)
    return _row_sds(name, expression, scope)
