"""Responses whose zeros or ones have a probability of their own."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from nestlap import likelihoods as lk
from nestlap.arrays import Bools, log_sum_exp
from nestlap.compiler.families.continuous import bind_beta
from nestlap.compiler.families.reading import (
    UNSET,
    Binder,
    check_varies,
    checked_numbers,
    dispersion_parameter,
    observed_values,
)
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError
from nestlap.likelihoods.tweedie import POWERS, pooled_parameters
from nestlap.priors import REAL, UNIT, Hyperparameter

#: Stands for the support of the beta family.
SHARES = lk.Beta(UNSET)


def bind_hurdle(
    bind: Binder, kind: lk.Likelihood, at: float, request: Request, link: str
) -> Response:
    """The responses other than `at` are those of `bind`, whose family has the support of `kind`."""
    y = checked_numbers(request, lk.Hurdle(kind, UNSET, at))
    inner = _on_rows(request, y != at, kind)
    rest = inner.scope.table.observed
    others = observed_values(request, y) != at
    name = "one_prob" if at else "zero_prob"
    prob = request.priors.hyperparameter(
        name,
        name if kind.discrete else f"continuous.{name}",
        domain=UNIT,
        start=float(1 - (others.sum() + 0.5) / (len(others) + 1)),
    )
    plain = bind(inner, link)
    vanishes = np.stack([rest, rest]) & (True if plain.vanishes is None else plain.vanishes)
    return replace(plain, y=y, likelihood=lk.Hurdle(plain.likelihood, prob, at), vanishes=vanishes)


def bind_tweedie(request: Request, link: str) -> Response:
    y, priors = checked_numbers(request, lk.Tweedie(UNSET, UNSET)), request.priors
    amounts, offset = observed_values(request, y), observed_values(request, request.offset)
    check_varies(request, amounts)
    unit, (pooled, start) = float(amounts.mean()), pooled_parameters(amounts)
    power = priors.hyperparameter("power", "tweedie.power", domain=POWERS, start=start)
    if priors.given("dispersion") or priors.varying:
        dispersion = dispersion_parameter(
            request, "tweedie", "dispersion", pooled * unit ** (2 - start)
        )
        likelihood = lk.Tweedie(dispersion, power)
    else:
        # The unit of the dispersion depends on the power, so the default is for y over its mean.
        name = f"dispersion / {unit:.4g}^(2 - power)"
        prior = priors.default("dispersion", "tweedie.dispersion", pooled)
        dispersion = priors.enter(Hyperparameter(name, prior, start=pooled, reported=False))
        priors.claim("dispersion")
        likelihood = lk.Tweedie(dispersion, power, unit)
    centre = float(np.log(amounts.sum()) - log_sum_exp(offset))
    return Response(y, likelihood, link, centre, 1.0, vanishes=np.stack([y > 0, y >= 0]))


def bind_ordered_beta(request: Request, link: str) -> Response:
    y, priors = checked_numbers(request, lk.OrderedBeta(SHARES, UNSET, UNSET)), request.priors
    plain = bind_beta(_on_rows(request, (y > 0) & (y < 1), SHARES), link)
    shares = observed_values(request, y)
    zeros, ones = (((shares == end).sum() + 0.5) / (len(shares) + 1.5) for end in (0, 1))
    low, high = special.logit([zeros, 1 - ones]) + special.logit(
        shares[(shares > 0) & (shares < 1)].mean()
    )
    middle = priors.hyperparameter(
        "cut_middle", "ordered_beta.cut_middle", domain=REAL, start=float(low + high) / 2
    )
    gap = priors.hyperparameter("cut_gap", "ordered_beta.cut_gap", start=float(high - low))
    likelihood = lk.OrderedBeta(cast(lk.Beta, plain.likelihood), middle, gap)
    return replace(plain, likelihood=likelihood, vanishes=np.stack([y > 0, y < 1]))


def _on_rows(request: Request, rows: Bools, kind: lk.Likelihood) -> Request:
    """The request for the observed ones of some rows, which are those in the support of `kind`."""
    table = request.scope.table
    if not (rows := rows & table.observed).any():
        raise DataError(
            f"The response {request.response.text!r} has no value that is {kind.support}, so the "
            f"{request.family} family has no mean to estimate. Use family='binomial' for 0s and 1s."
        )
    return replace(request, scope=replace(request.scope, table=replace(table, observed=rows)))
