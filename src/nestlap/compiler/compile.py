"""From a formula and a table to a `Compiled` model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nestlap.compiler.compiled import Compiled, Part, place, total_offset
from nestlap.compiler.defaults import PRESETS, Defaults
from nestlap.compiler.families import bind_family
from nestlap.compiler.fixed import fixed_block
from nestlap.compiler.groups import group_block
from nestlap.compiler.jzs_preset import jzs_blocks
from nestlap.compiler.parts import Request, Response, TermInputs
from nestlap.compiler.prior_table import PriorTable, name_clash
from nestlap.compiler.structured import BINDERS
from nestlap.errors import FormulaError, ModelError
from nestlap.formula import Expression, Formula, Group, Product, Scope, parse_formula
from nestlap.formula.coding import Coding
from nestlap.formula.jzs_coding import check_slopes
from nestlap.formula.scope import unknown_function
from nestlap.joint.term import Term
from nestlap.tables import column_names, read_table


def compile_model(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    link: str | None = None,
    trials: str | None = None,
    event: str | None = None,
    priors: Any = None,
    context: Mapping[str, Any] | None = None,
    missing: str = "error",
    presets: Mapping[str, Defaults] = PRESETS,
    refuse_measured_slopes: bool = True,
) -> Compiled:
    """Check a model and turn it into arrays. Nothing in the result refers to `data`."""
    _check_options(trials, event, context)
    context, table = dict(context or {}), PriorTable(priors, presets)
    parsed = parse_formula(formula, column_names(data) if isinstance(formula, str) else (), context)
    for call in parsed.calls:
        if call.function not in BINDERS:
            raise unknown_function(call, [*BINDERS, "offset"])
    scope = _read(parsed, data, context, [name for name in (trials, event) if name], missing)

    if table.preset == "jzs" and refuse_measured_slopes:
        check_slopes([parsed], scope)

    offset = total_offset(parsed, scope)
    request = Request(family, link, parsed.response, trials, event, scope, offset, table)
    response = bind_family(request)
    inputs = TermInputs(scope, table, response.centre, response.spread)
    parts = _parts(parsed, response, inputs)
    y, rows = response.y, None
    if expansion := response.expansion:
        y, rows, offset = expansion.y, expansion.rows, offset[expansion.rows] + expansion.offset
        parts += [Part(block, (), expanded=True) for block in expansion.blocks]
    terms = tuple(place(part, part.block.term, rows) for part in parts)
    _check_names(terms, parsed)
    table.check()

    notes = (*response.notes, *scope.table.notes, *inputs.notes)
    options = {"family": family, "link": link, "trials": trials, "event": event}
    options |= {"priors": dict(priors) if isinstance(priors, Mapping) else priors}
    options |= {"context": context, "missing": missing}
    return Compiled(
        y=y,
        offset=offset,
        terms=terms,
        priors=table.used,
        improper=table.improper,
        notes=notes,
        parsed=parsed,
        scope=scope,
        response=response,
        parts=tuple(parts),
        options=options,
    )


def _check_options(trials: Any, event: Any, context: Any) -> None:
    for option, value in (("trials", trials), ("event", event)):
        if not isinstance(value, str | None):
            raise ModelError(
                f"`{option}` must be the name of a column, not {type(value).__name__}. "
                "Add the values to the data."
            )
    if not isinstance(context, Mapping | None):
        raise ModelError(f"`context` must be a dict such as {{'W': graph}}, not {context!r}.")


def _read(
    formula: Formula, data: Any, context: dict[str, Any], with_response: list[str], missing: str
) -> Scope:
    available = set(map(str, column_names(data)))
    response = formula.response.columns(available, context)
    covariates = [name for e in formula.predictors for name in e.columns(available, context)]
    table = read_table(
        data, covariates, response=response, with_response=with_response, missing=missing
    )
    return Scope(table, context)


def _parts(formula: Formula, response: Response, inputs: TermInputs) -> list[Part]:
    fixed_reads = _variables(formula.fixed)
    if inputs.priors.preset == "jzs":
        blocks = jzs_blocks(formula, response.likelihood, inputs)
        reads = {group.name: group.factors for group in formula.groups}
        return [Part(b, fixed_reads if b.term.fixed else reads[b.term.name]) for b in blocks]

    coding = Coding(formula.fixed, inputs.scope) if formula.fixed else None
    if coding is None or coding.constant is None:
        if role := response.likelihood.intercept_role:
            raise FormulaError(
                f"This model needs its intercept, which {role}. Remove the `0 +` or `- 1`."
            )
        # With no intercept, the other terms have to carry the level of the response as well.
        inputs = replace(inputs, spread=math.hypot(inputs.centre, inputs.spread))
    parts = [Part(fixed_block(coding, inputs, response), fixed_reads)] if coding else []

    groupings: dict[frozenset[Expression], list[Group]] = {}
    for group in dict.fromkeys(formula.groups):
        groupings.setdefault(frozenset(group.factors), []).append(group)
    for bars in groupings.values():
        block = group_block(bars, inputs, response)
        effects = [effect for bar in bars for effect in bar.effects]
        parts.append(Part(block, _variables((bars[0].factors, *effects))))
    return parts + [Part(BINDERS[str(c.function)](c, inputs), (c,)) for c in formula.calls]


def _variables(products: tuple[Product, ...]) -> tuple[Expression, ...]:
    return tuple(dict.fromkeys(variable for product in products for variable in product))


def _check_names(terms: tuple[Term, ...], formula: Formula) -> None:
    if not terms:
        raise FormulaError(f"{formula.text!r} has no term to estimate. Add an intercept, 1.")
    names = [term.name for term in terms]
    coefficients = {label for term in terms if term.fixed for label in term.labels or ()}
    for term in terms:
        if names.count(term.name) > 1:
            raise name_clash(term.name)
        # Labels are written on demand, so look at them only if a clash is possible.
        if not term.fixed and any(name.startswith(f"{term.name}[") for name in coefficients):
            for name in coefficients.intersection(term.labels or ()):
                raise name_clash(name)
