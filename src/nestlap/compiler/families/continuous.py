"""Measurements and shares."""

import numpy as np

from nestlap import likelihoods as lk
from nestlap.compiler import ties
from nestlap.compiler.families.reading import (
    UNSET,
    checked_numbers,
    dispersion_parameter,
    link_moments,
    observed_values,
)
from nestlap.compiler.parts import Request, Response


def bind_normal(family: type[lk.Gaussian], request: Request, link: str) -> Response:
    y = checked_numbers(request, family(UNSET))
    centre, spread = link_moments(request, y, family(UNSET))
    return Response(y, family(request.priors.sigma(spread)), link, centre, spread)


def bind_student_t(request: Request, link: str) -> Response:
    y = checked_numbers(request, lk.StudentT(UNSET, UNSET))
    values, sd = (
        observed_values(request, y - request.offset),
        link_moments(request, y, lk.Gaussian(UNSET))[1],
    )
    # The sd of heavy tails says little about the bulk, so it is used only up to a limit.
    centre = float(np.median(values))
    spread = min(sd, 3 * float(np.median(np.abs(values - centre))) or sd)
    least = request.priors.defaults.least_sigma(values, spread)
    sigma = request.priors.sigma(spread, "student_t.sigma", least)
    df = request.priors.hyperparameter("df", "student_t.df", start=8.0)
    if request.priors.given("sigma"):
        ties.check_proper(values, sigma, df)
    return Response(y, lk.StudentT(sigma, df), link, centre, spread)


def bind_gamma(request: Request, link: str) -> Response:
    y = checked_numbers(request, lk.Gamma(UNSET))
    centre, spread = link_moments(request, y, lk.Gamma(UNSET))
    shape = dispersion_parameter(request, "gamma", "shape", spread**-2 + 1 / spread)
    return Response(y, lk.Gamma(shape), link, centre, 1.0)


def bind_beta(request: Request, link: str) -> Response:
    y = checked_numbers(request, lk.Beta(UNSET, link))
    centre, shares = link_moments(request, y, lk.Beta(UNSET, link))[0], observed_values(request, y)
    spread = max(shares.var() / (shares.mean() * (1 - shares.mean())), 1e-12)
    return Response(
        y,
        lk.Beta(dispersion_parameter(request, "beta", "precision", 1 / spread), link),
        link,
        centre,
        1,
    )
