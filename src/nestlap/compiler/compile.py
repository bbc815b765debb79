"""From a formula and a table to a `Compiled` model."""

import ast
import math
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from nestlap.compiler.companions import read_option
from nestlap.compiler.compiled import Compiled, Part, place, total_offset
from nestlap.compiler.defaults import PRESETS, Defaults
from nestlap.compiler.families import bind_family
from nestlap.compiler.fixed import fixed_block
from nestlap.compiler.groups import group_block
from nestlap.compiler.jzs_preset import jzs_blocks
from nestlap.compiler.parts import Request, Response, TermInputs
from nestlap.compiler.prior_table import PriorTable, name_clash
from nestlap.compiler.structured import BINDERS
from nestlap.compiler.trends import check_trends
from nestlap.errors import FormulaError, ModelError
from nestlap.formula import Expression, Formula, Group, Product, Scope, parse_formula
from nestlap.formula.coding import Coding
from nestlap.formula.jzs_coding import check_slopes
from nestlap.formula.scope import unknown_function
from nestlap.joint.term import Term
from nestlap.tables import Table, column_names, read_table


def compile_model(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    link: str | None = None,
    trials: str | float | None = None,
    event: str | float | None = None,
    priors: Any = None,
    context: Mapping[str, Any] | None = None,
    missing: str = "error",
) -> Compiled:
    """Check a model and turn it into arrays. Nothing in the result refers to `data`."""
    if not isinstance(context, Mapping | None):
        raise ModelError(f"`context` must be a dict such as {{'W': graph}}, not {context!r}.")
    context = dict(context or {})
    options = {"family": family, "link": link, "trials": trials, "event": event}
    options |= {"priors": dict(priors) if isinstance(priors, Mapping) else priors}
    options |= {"context": context, "missing": missing}
    parsed = parse_formula(formula, column_names(data) if isinstance(formula, str) else (), context)
    for call in parsed.calls:
        if call.function not in BINDERS:
            raise unknown_function(call, [*BINDERS, "offset"])
    return compile_table(parsed, _read(parsed, data, options), options, PRESETS)


def compile_table(
    parsed: Formula, data: Table, options: Mapping[str, Any], presets: Mapping[str, Defaults]
) -> Compiled:
    """The model of a table that has been read. `options` are those of `compile_model`."""
    scope, table = Scope(data, options["context"]), PriorTable(options["priors"], presets)
    if table.defaults.refuses_measured_slopes:
        check_slopes([parsed], scope)
    trials, event = _companions(options, data)
    offset, family, link = total_offset(parsed, scope), options["family"], options["link"]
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
    check_trends([part.block for part in parts], scope)
    _drop_unused(options["context"], [parsed.response, *parsed.predictors, trials, event])

    notes = (*response.notes, *scope.table.notes, *inputs.notes)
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
        trials=trials,
        event=event,
    )


def _companions(options: Mapping[str, Any], columns: Container[str]) -> list[Expression | None]:
    return [read_option(name, options[name], columns) for name in ("trials", "event")]


def _read(formula: Formula, data: Any, options: Mapping[str, Any]) -> Table:
    available = set(map(str, column_names(data)))

    def columns(*expressions: Expression | None) -> list[str]:
        return [name for e in expressions if e for name in e.columns(available, options["context"])]

    return read_table(
        data,
        columns(*formula.predictors),
        response=columns(formula.response),
        with_response=columns(*_companions(options, available)),
        missing=options["missing"],
    )


def _drop_unused(context: dict[str, Any], expressions: list[Expression | None]) -> None:
    """A context may be a whole namespace, which the model should neither keep alive nor save."""
    trees = (e.tree for e in expressions if e and context)
    used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for name in context.keys() - used:
        del context[name]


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
