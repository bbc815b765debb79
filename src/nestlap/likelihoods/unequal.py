"""Normal noise whose size differs between rows in a known way."""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.errors import DataError
from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood
from nestlap.likelihoods.gaussian import Gaussian
from nestlap.priors import Exponential, Hyperparameter


@dataclass(frozen=True)
class UnequalGaussian(Likelihood):
    """y ~ N(eta, (sigma·sd)²) for each row's known `sd`. Without `sigma`, that is 1."""

    sigma: Hyperparameter | None = None
    columns = ("y", "sd")
    support = "a finite number, with a positive sd"

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.sigma,) if self.sigma else ()

    def log_kernel(self, y: Floats, eta: Floats, *sigma: Floats) -> Floats:
        return _NORMAL.log_kernel(y[0], eta, _sd(y, *sigma))

    def log_constant(self, y: Floats, *sigma: Floats) -> Floats:
        return _NORMAL.log_constant(y[0], _sd(y, *sigma))

    def derivatives(self, y: Floats, eta: Floats, *sigma: Floats) -> Derivatives:
        return _NORMAL.derivatives(y[0], eta, _sd(y, *sigma))

    def in_support(self, y: Floats) -> Bools:
        return np.isfinite(y[0]) & np.isfinite(y[1]) & (y[1] > 0)

    def start(self, y: Floats) -> Floats:
        return y[0]

    def gaussian_site(self, y: Floats) -> GaussianSite:
        return GaussianSite(y[0], y[1:] ** -2)

    def noise_coefficients(self, *sigma: Floats) -> Floats:
        return sigma[0] ** -2 if sigma else np.ones(1)

    def mean(self, eta: Floats, *sigma: Floats) -> Floats:
        return eta

    def moments(self, y: Floats, eta: Floats, *sigma: Floats) -> tuple[Floats, Floats]:
        return _NORMAL.moments(y[0], eta, _sd(_known(y), *sigma))

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *sigma: Floats) -> Floats:
        return rng.normal(eta, _sd(_known(y), *sigma))

    def cdf(self, y: Floats, eta: Floats, *sigma: Floats) -> Floats:
        return _NORMAL.cdf(y[0], eta, _sd(y, *sigma))

    def log_cdf(self, y: Floats, eta: Floats, *sigma: Floats, upper: bool = False) -> Floats:
        return _NORMAL.log_cdf(y[0], eta, _sd(y, *sigma), upper=upper)


#: Its formulas take the sd as an argument, and do not read the prior.
_NORMAL = Gaussian(Hyperparameter("sd", Exponential(1)))


def _sd(y: Floats, sigma: Floats | float = 1.0) -> Floats:
    return y[1] * sigma


def _known(y: Floats) -> Floats:
    if np.isnan(y[1]).any():
        raise DataError(
            "A new observation needs its own standard error, and some rows have none. Give them "
            "the column that se= names, or use scale='response' for the true values."
        )
    return y
