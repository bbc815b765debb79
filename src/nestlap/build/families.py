"""Families by name: how each reads its response, and its default priors."""

from collections.abc import Callable

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.build.parts import Request, Response
from nestlap.errors import DataError, ModelError, listing
from nestlap.likelihoods import Binomial, Gaussian, Likelihood, Poisson
from nestlap.likelihoods.links import LINKS
from nestlap.tables import suggestion


def bind_family(request: Request) -> Response:
    """The response as arrays, with its likelihood and its scale."""
    if not isinstance(request.family, str) or request.family not in FAMILIES:
        raise ModelError(
            f"There is no family {request.family!r}.{suggestion(str(request.family), FAMILIES)} "
            f"The families are {listing(list(FAMILIES), 20)}."
        )
    bind, links, option = FAMILIES[request.family]
    for name in ("trials", "event"):
        if getattr(request, name) and name != option:
            raise ModelError(f"The {request.family} family does not use `{name}`. Leave it out.")
    if request.link not in (None, *links):
        raise ModelError(
            f"The {request.family} family has no link {request.link!r}. Use {listing(links)}."
        )
    return bind(request, request.link or links[0])


def _gaussian(request: Request, link: str) -> Response:
    y = request.scope.numbers(request.response)
    _check_support(request, y, Gaussian)
    values = (y - request.offset)[request.scope.table.observed]
    centre, spread = float(values.mean()), float(values.std())
    if not spread > 1e-14 * abs(centre):
        raise DataError(
            f"The response {request.response.text!r} has the same value in every row, so its "
            "noise cannot be estimated. A gaussian model needs at least two different values."
        )
    return Response(y, Gaussian(request.book.sigma(spread)), link, centre, spread)


def _binomial(request: Request, link: str) -> Response:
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
    trials = scope.table[request.trials].numbers() if request.trials else 1.0
    y = np.stack([successes, np.where(observed | np.isfinite(trials), trials, 1.0)])
    _check_support(request, y, Binomial(link))
    share = (y[0].sum(where=observed) + 0.5) / (y[1].sum(where=observed) + 1)
    centre = float(LINKS[link].predictor(share) - request.offset.mean(where=observed))
    return Response(y, Binomial(link), link, centre, 1.0, tuple(notes))


def _poisson(request: Request, link: str) -> Response:
    y, observed = request.scope.numbers(request.response), request.scope.table.observed
    _check_support(request, y, Poisson())
    centre = np.log(y.sum(where=observed) + 0.5) - special.logsumexp(request.offset[observed])
    return Response(y, Poisson(), link, float(centre), 1.0)


def _check_support(request: Request, y: Floats, likelihood: Likelihood | type[Gaussian]) -> None:
    table = request.scope.table
    with np.errstate(invalid="ignore"):
        valid = likelihood.in_support(y) if isinstance(likelihood, Likelihood) else np.isfinite(y)
    if (invalid := table.observed & ~valid).any():
        raise DataError(
            f"In the {request.family} family the response {request.response.text!r} must be "
            f"{likelihood.support}, but it is {listing(np.atleast_2d(y)[0, invalid][:3].tolist())} "
            f"in {table.name_rows(invalid)}. Correct the data or choose another family."
        )


#: Each family's binder, its links with the default first, and the second column that it reads.
FAMILIES: dict[str, tuple[Callable[[Request, str], Response], tuple[str, ...], str | None]] = {
    "gaussian": (_gaussian, ("identity",), None),
    "binomial": (_binomial, tuple(LINKS), "trials"),
    "poisson": (_poisson, ("log",), None),
}
