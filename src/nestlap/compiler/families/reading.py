"""How a family reads and checks its response."""

from collections.abc import Callable

import numpy as np

from nestlap import likelihoods as lk
from nestlap.arrays import Floats
from nestlap.compiler import companions
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, ModelError, listing
from nestlap.formula import Expression
from nestlap.priors import Exponential, Hyperparameter

Binder = Callable[[Request, str], Response]


#: Stands in for a hyperparameter while the response is checked, before its prior can be scaled.
UNSET = Hyperparameter("unset", Exponential(1))


def observed_values(request: Request, values: Floats) -> Floats:
    return values[..., request.scope.table.counted]


def checked_numbers(request: Request, likelihood: lk.Likelihood) -> Floats:
    y = request.scope.numbers(request.response)
    check_support(request, y, likelihood)
    return y


def with_column(request: Request, response: Floats, given: Expression | None) -> Floats:
    """The response above its trials or events, which are 1 unless given."""
    table = request.scope.table
    second = companions.values(given, request.scope) if given else 1.0
    return np.stack([response, np.where(table.observed | np.isfinite(second), second, 1.0)])


def link_moments(request: Request, y: Floats, likelihood: lk.Likelihood) -> tuple[float, float]:
    """The mean and sd of the response on the scale of the link, less the offset."""
    values = likelihood.start(observed_values(request, y)) - observed_values(
        request, request.offset
    )
    with np.errstate(over="ignore"):  # a spread out of range is refused with its prior
        centre, spread = float(values.mean()), float(values.std())
    check_varies(request, values, 0 < spread <= 1e-14 * abs(centre))
    return centre, spread


def dispersion_parameter(request: Request, family: str, name: str, pooled: float) -> Hyperparameter:
    """A shape or precision that the data identify well, given its value without predictors."""
    return request.priors.hyperparameter(name, f"{family}.{name}", pooled, start=pooled)


def check_varies(request: Request, values: Floats, only_by_rounding: bool = False) -> None:
    if only_by_rounding or not np.ptp(values):
        raise DataError(
            f"The response {request.response.text!r} has the same value in every row, so its "
            f"noise cannot be estimated. A {request.family} model needs two different values."
        )


def not_continuous(request: Request) -> ModelError:
    """The error for a censored response in a family of counts or levels."""
    return ModelError(
        f"{request.response.text!r} needs a continuous family, which {request.family!r} is not. "
        "For counts that were grouped into ranges, use family='ordinal'."
    )


def check_support(request: Request, y: Floats, likelihood: lk.Likelihood) -> None:
    if request.censored and likelihood.discrete:
        raise not_continuous(request)
    table = request.scope.table
    with np.errstate(invalid="ignore"):
        invalid = table.observed & ~likelihood.in_support(y)
    if invalid.any():
        family = request.family if isinstance(request.family, str) else type(likelihood).__name__
        found = [listing(row[invalid][:3].tolist()) for row in np.atleast_2d(y)]
        second = request.trials or request.event
        beside = f" (with {second.text!r} {found[1]})" if second else ""
        raise DataError(
            f"In the {family} family the response {request.response.text!r} must be "
            f"{likelihood.support}, but it is {found[0]} in {table.name_rows(invalid)}{beside}. "
            "Correct the data or choose another family."
        )
