"""Successes and counts."""

from dataclasses import replace
from typing import cast

import numpy as np

from nestlap import likelihoods as lk
from nestlap.arrays import log_sum_exp
from nestlap.compiler.families.reading import (
    check_support,
    checked_numbers,
    observed_values,
    with_column,
)
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, ModelError, listing
from nestlap.likelihoods.counts import Counts
from nestlap.likelihoods.links import LINKS
from nestlap.priors import UNIT


def bind_binomial(request: Request, link: str) -> Response:
    scope, observed = request.scope, request.scope.table.observed
    column, notes = scope.column(request.response), []
    if column.levels is None or request.trials:
        successes = column.numbers()
        notes += [f"Success is {column.name} = True."] * (column.kind == "boolean")
    else:
        labels = column.take(observed).labels()
        if labels.count != 2:
            raise DataError(
                f"The binary response {column.name!r} must have two labels, but has "
                f"{listing(labels.names)}. Recode it as 0 and 1."
            )
        successes = np.full(len(observed), np.nan)
        successes[observed] = labels.codes
        notes.append(f"Success is {column.name} = {labels.names[1]!r}.")
    y = with_column(request, successes, request.trials)
    check_support(request, y, lk.Binomial(link))
    total, trials = observed_values(request, y).sum(axis=1)
    centre = float(LINKS[link].predictor((total + 0.5) / (trials + 1)))
    centre -= float(observed_values(request, request.offset).mean())
    vanishes = np.stack([y[0] > 0, y[0] < y[1]])
    return Response(y, lk.Binomial(link), link, centre, 1.0, tuple(notes), vanishes=vanishes)


def bind_beta_binomial(request: Request, link: str) -> Response:
    response = bind_binomial(request, link)
    if observed_values(request, response.y)[1].max() < 2:
        raise ModelError(
            "The beta_binomial family needs rows with two or more trials, named by trials=. "
            "For single trials use family='binomial'."
        )
    precision = request.priors.hyperparameter("precision", "beta_binomial.precision", start=10.0)
    return replace(response, likelihood=lk.BetaBinomial(precision, link))


def bind_counts(
    request: Request, link: str, dispersed: bool = False, zeros: bool = False
) -> Response:
    y, priors = checked_numbers(request, lk.Poisson()), request.priors
    counts, offset = observed_values(request, y), observed_values(request, request.offset)
    likelihood: Counts = lk.Poisson()
    if dispersed:
        shape = priors.hyperparameter("shape", "negative_binomial.shape", start=2.0)
        likelihood = lk.NegativeBinomial(shape)
    if zeros:
        start = 0.02 + float(np.mean(counts == 0)) / 2
        zero_prob = priors.hyperparameter("zero_prob", "zero_prob", domain=UNIT, start=start)
        likelihood = lk.ZeroInflated(likelihood, zero_prob)
    centre = np.log(counts.sum() + 0.5) - log_sum_exp(offset)
    # An inflated zero keeps the probability `zero_prob` however large the mean is.
    vanishes = np.stack([y > 0, (y > 0) | (not zeros)])
    return Response(y, likelihood, link, float(centre), 1.0, vanishes=vanishes)


def bind_truncated(request: Request, link: str, dispersed: bool = False) -> Response:
    y = checked_numbers(request, lk.ZeroTruncated(lk.Poisson()))
    plain = bind_counts(request, link, dispersed)
    # A count of 1 only grows likelier as the mean falls.
    likelihood, vanishes = (
        lk.ZeroTruncated(cast(Counts, plain.likelihood)),
        np.stack([y > 1, y > 0]),
    )
    return replace(plain, likelihood=likelihood, vanishes=vanishes)
