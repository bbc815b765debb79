"""Times to an event."""

from dataclasses import replace

import numpy as np

from nestlap import likelihoods as lk
from nestlap.arrays import Floats
from nestlap.compiler import cox
from nestlap.compiler.families.continuous import bind_normal
from nestlap.compiler.families.reading import (
    UNSET,
    check_support,
    link_moments,
    observed_values,
    with_column,
)
from nestlap.compiler.parts import Request, Response
from nestlap.likelihoods.accelerated import AcceleratedTimes
from nestlap.likelihoods.survival import pooled_log_hazard, pooled_shape


def bind_exponential(request: Request, link: str) -> Response:
    y = with_column(request, request.scope.numbers(request.response), request.event)
    check_support(request, y, lk.Exponential())
    table = request.scope.table
    weights = np.ones(len(table)) if table.weights is None else table.weights
    events, others = (weights[table.observed & (y[1] == k)].sum() for k in (1, 0))
    note = f"{events:,.0f} events and {others:,.0f} censored times."
    at_risk = y if request.entry is None else np.stack([y[0] - request.entry, y[1]])
    centre, vanishes = _log_hazard(request, at_risk, 1.0), np.stack([y[1] > 0, y[0] > 0])
    return Response(y, lk.Exponential(), link, centre, 1.0, (note,), vanishes=vanishes)


def bind_weibull(request: Request, link: str) -> Response:
    response = bind_exponential(request, link)
    priors, times = request.priors, observed_values(request, response.y)
    start = pooled_shape(times)
    shape = priors.hyperparameter("shape", "weibull.shape", start=start)
    reference = priors.defaults.weibull_reference(times[0])
    scaled, offset = times / [[reference], [1]], observed_values(request, request.offset).mean()
    return replace(
        response,
        likelihood=lk.Weibull(shape),
        centre=_log_hazard(request, response.y, start),
        intercept=priors.default("Intercept", "weibull.intercept", scaled, offset),
        reference_time=reference,
    )


def bind_cox(request: Request, link: str) -> Response:
    response = bind_exponential(request, link)
    table = request.scope.table
    response.y[0, ~table.observed] = np.nan
    events = table.observed & (response.y[1] == 1)
    division = cox.divided(response.y, table, request.priors)
    notes = (*response.notes, "Predictions are of the hazard where the log baseline is zero.")
    response = replace(response, expansion=cox.expand(response.y, division, request))
    if division.intervals is None:
        return replace(response, likelihood=lk.PiecewiseExponential(), notes=notes)
    notes += ("Some times are tied, so each event is taken to lie in an interval up to its time.",)
    # An event in an interval from its entry only grows likelier as the hazard rises.
    vanishes = np.stack([events, np.ones_like(events)])
    vanishes[1, events] = division.intervals[0] > (
        0 if request.entry is None else request.entry[events]
    )
    return replace(response, likelihood=lk.IntervalExponential(), notes=notes, vanishes=vanishes)


def _log_hazard(request: Request, y: Floats, shape: float) -> float:
    offset = observed_values(request, request.offset).mean()
    return pooled_log_hazard(observed_values(request, y), shape) - float(offset)


def bind_lognormal(request: Request, link: str) -> Response:
    if request.event:
        return bind_accelerated(lk.LogNormalTimes, "sigma", request, link)
    return bind_normal(lk.LogNormal, request, link)


def bind_accelerated(
    family: type[AcceleratedTimes], role: str, request: Request, link: str
) -> Response:
    response = bind_exponential(request, link)
    centre, spread = link_moments(request, response.y, family(UNSET))
    likelihood = family(request.priors.sigma(spread, role))
    # A censored row only grows likelier as its predictor rises.
    vanishes = np.stack([response.y[0] > 0, response.y[1] > 0])
    return replace(response, likelihood=likelihood, centre=centre, spread=spread, vanishes=vanishes)
