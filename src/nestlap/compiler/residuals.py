"""`residual=`: how the residuals of Gaussian rows are correlated within subjects."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.compiler.censoring import is_censored
from nestlap.compiler.covariance import matrix_prior, partial_prior
from nestlap.compiler.families import bind_family
from nestlap.compiler.occasions import Occasions
from nestlap.compiler.parts import Request, Response
from nestlap.compiler.prior_table import PriorTable
from nestlap.compiler.structured.call import read_arguments
from nestlap.compiler.structured.grid import Clock
from nestlap.errors import DataError, FormulaError, LimitError, ModelError, listing
from nestlap.formula import Expression, Scope
from nestlap.joint.repeated import RepeatedMeasures
from nestlap.latent import Correlated
from nestlap.latent import visits as models
from nestlap.priors import CORRELATION, UNIT, Fixed, Hyperparameter
from nestlap.tables import suggestion

FORMS = {
    "ar1": "ar1(visit, replicate=id)",
    "exchangeable": "exchangeable(replicate=id)",
    "unstructured": "unstructured(visit, replicate=id)",
}
OTHER_NAMES = {"cs": "exchangeable", "cosy": "exchangeable", "us": "unstructured"}
#: Structures times lines, which are held as one dense table.
MOST_CELLS = 30_000_000
MOST_LEVELS = 8


def residual_call(options: Mapping[str, Any]) -> Expression | None:
    """The option, if it was given."""
    if (text := options.get("residual")) is None:
        return None
    call = Expression.parse(text) if isinstance(text, str) and text.strip() else None
    if call is None or call.function not in FORMS:
        name = str(call and (call.function or call.name))
        raise FormulaError(
            f"`residual` must be one of {listing(list(FORMS.values()))}, not {text!r}."
            f"{suggestion(OTHER_NAMES.get(name, name), FORMS)}"
        )
    return call


def bind_residual(
    call: Expression, request: Request, others: list[str]
) -> tuple[Response, Occasions]:
    """The Gaussian family with these residuals. `others` names the rows' other options."""
    scope, priors = request.scope, request.priors
    others = [f"{name}=" for name in others] + [f"a formula for {n!r}" for n in priors.varying]
    others += [request.response.text] * is_censored(request.response)
    others += ["priors='jzs'"] * (priors.preset == "jzs")
    if request.family != "gaussian" or request.link not in (None, "identity"):
        others = [f"family={request.family!r}" + f", link={request.link!r}" * bool(request.link)]
    if others:
        raise ModelError(
            f"residual={call.text!r} is for plain rows of the gaussian family, and cannot go with "
            f"{others[0]}. Put the correlation in the formula instead, as (1 | id) or "
            "ar1(visit, replicate=id)."
        )
    # Whether there is a sigma depends on the structure, so the family must not claim one.
    response = bind_family(replace(request, priors=PriorTable(None, {"default": priors.defaults})))
    occasions = _occasions(call, scope)
    lines, observed = occasions.read(scope), scope.table.observed
    subjects, visits = lines[0].astype(np.intp), lines[1]
    _check_visits(call, occasions, subjects, visits, scope)
    bind = {"ar1": _serial, "exchangeable": _exchangeable, "unstructured": _unstructured}
    model = bind[str(call.function)](occasions, subjects, visits, response.spread, priors)
    model = replace(model, subjects=subjects[observed], visits=visits[observed])
    structures, pairs = model.extent
    if structures * (model.size + pairs) > MOST_CELLS:
        raise LimitError(
            f"residual={call.text!r} joins {pairs:,} pairs of rows in {structures:,} different "
            "ways, which is too many. Round the times, use fewer visits, or for large groups put "
            "(1 | id) in the formula instead."
        )
    count = len(np.unique(model.subjects))
    response = replace(
        response,
        y=np.vstack([response.y, lines]),
        likelihood=RepeatedMeasures(model),
        notes=(*response.notes, f"Residuals: {call.text}, in {count:,} series."),
    )
    return response, occasions


def _occasions(call: Expression, scope: Scope) -> Occasions:
    kind = str(call.function)
    if kind == "exchangeable" and not call.arguments and set(call.keywords) == {"replicate"}:
        arguments = dict(call.keywords)
    else:
        arguments = read_arguments(call, ("visit",), ("replicate",))
    subject, visit = arguments.get("replicate"), arguments.get("visit")
    if subject is None and kind != "ar1":
        raise FormulaError(f"residual={call.text!r} must name its subjects, as in {FORMS[kind]}.")
    subjects = scope.labels(subject).names if subject else [""]
    if kind == "ar1" and visit:
        return Occasions(subject, visit, subjects, [], Clock.of(visit, scope))
    return Occasions(subject, visit, subjects, scope.labels(visit).names if visit else [], None)


def _check_visits(
    call: Expression, occasions: Occasions, subjects: Ints, visits: Floats, scope: Scope
) -> None:
    earlier, later, gaps = models.successive(subjects, visits)
    if occasions.visit and not gaps.all():
        twice = np.isin(np.arange(len(visits)), [earlier[gaps == 0], later[gaps == 0]])
        whose, remedy = "", "Name the subjects with replicate=."
        if occasions.subject:
            whose = f" for {occasions.subject.text} {occasions.subjects[subjects[twice][0]]!r}"
            remedy = "Keep one row for each visit, or give subjects labels of their own."
        raise DataError(
            f"residual={call.text!r} has duplicate visits: {occasions.visit.text!r} repeats"
            f"{whose}, in {scope.table.name_rows(twice)}. {remedy}"
        )
    if np.bincount(subjects[scope.table.observed]).max() < 2:
        raise DataError(
            f"In residual={call.text!r} no subject has two responses, so nothing shows how they "
            "are correlated. Check replicate=, or leave `residual` out."
        )


def _serial(
    occasions: Occasions, subjects: Ints, visits: Floats, spread: float, priors: PriorTable
) -> models.Visits:
    gaps = models.successive(subjects, visits)[2]
    if not 0.05 <= (typical := float(np.median(gaps))) <= 1e6:
        raise DataError(
            f"Visits are typically {typical:.3g} apart, so the correlation 'residual.rho' at a gap "
            "of 1 would round to 0 or 1. Give the times in other units, as in ar1(I(12 * years))."
        )
    whole = not (gaps % 1).any()
    steps = whole and typical <= 2 and np.gcd.reduce(gaps.astype(np.int64)) == 1
    # Fractional gaps rule out a negative rho, and even ones cannot show its sign.
    signed = whole and (
        steps or (gaps % 2).any() or isinstance(priors.given("residual.rho"), Fixed)
    )
    role, facts = ("ar1.rho", ()) if steps else ("spaced residual.rho", (typical,))
    options: Any = {"domain": CORRELATION if signed else UNIT, "start": 0.5 ** (1 / typical)}
    sigma, rho = (
        priors.sigma(spread),
        priors.hyperparameter("residual.rho", role, *facts, **options),
    )
    return models.SerialVisits(subjects, visits, sigma, rho)


def _exchangeable(
    occasions: Occasions, subjects: Ints, visits: Floats, spread: float, priors: PriorTable
) -> models.Visits:
    sigma, domain = priors.sigma(spread), (-1 / (int(np.bincount(subjects).max()) - 1), 1.0)
    rho = priors.hyperparameter("residual.rho", "exchangeable.rho", domain=domain, start=0.3)
    priors.used["residual.rho"] += f" above {domain[0]:.4g}" * (rho.prior.support[0] < domain[0])
    return models.ExchangeableVisits(subjects, visits, sigma, rho)


def _unstructured(
    occasions: Occasions, subjects: Ints, visits: Floats, spread: float, priors: PriorTable
) -> models.Visits:
    levels = occasions.levels
    if len(levels) > MOST_LEVELS:
        raise LimitError(
            f"An unstructured residual can have {MOST_LEVELS} visits, and this one has "
            f"{len(levels):,}: {listing(levels)}. Group the times into visits, or use ar1."
        )
    sds = tuple(
        priors.sd(f"residual.sd[{level}]", spread, "correlated.sd", also=("residual.sd",))
        for level in levels
    )
    summaries, partials = {sd.name: (i, i) for i, sd in enumerate(sds)}, {}
    for i, j in combinations(range(len(levels)), 2):
        name = f"residual.cor[{levels[i]},{levels[j]}]"
        prior = partial_prior(priors, "residual", name, i, len(levels))
        priors.claim(name)
        full = priors.prefix + name
        own = full if i == 0 else f"{full} (partial)"
        partials[i, j] = Hyperparameter(own, prior, CORRELATION, 0.0, i == 0)
        summaries[full] = i, j
    priors.used["residual.cor"] = repr(matrix_prior(priors, "residual") if len(sds) > 2 else prior)
    complete = Correlated(1, sds, partials, summaries=summaries)
    return models.UnstructuredVisits(subjects, visits, complete)
