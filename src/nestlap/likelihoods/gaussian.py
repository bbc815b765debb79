"""Normal noise around the predictor."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood, paired
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """y ~ N(eta, sigma²). The engine is exact here, and works from sufficient statistics."""

    sigma: Hyperparameter
    normal = True

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.sigma,)

    def log_kernel(self, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return -0.5 * ((y - eta) / sigma) ** 2

    def log_constant(self, y: Floats, sigma: Floats) -> Floats:
        return np.zeros_like(y) - np.log(sigma * math.sqrt(2 * math.pi))

    def derivatives(self, y: Floats, eta: Floats, sigma: Floats) -> Derivatives:
        first = (y - eta) / sigma**2
        zero = np.zeros_like(first)
        return Derivatives(first, zero - sigma**-2, zero)

    def with_first(self, y: Floats, eta: Floats, sigma: Floats) -> Derivatives:
        precision, pull = sigma**-2.0, (y - eta) / sigma**2
        square = pull * (y - eta)
        in_mean = Derivatives(pull, -precision, 0 * pull)
        in_scale = Derivatives(square - 1, -2 * square, 4 * square)
        return paired(in_mean, in_scale, (-2 * pull, 2 * precision, 4 * pull))

    def score_with_first(self, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        z = (y - eta) / sigma
        return np.array([z / sigma, z * z - 1])

    def defines(self, method: str) -> bool:
        """Those two are for the log of sigma, which is not the link of another domain."""
        other_link = method.endswith("with_first") and self.sigma.domain != (0, math.inf)
        return super().defines(method) and not other_link

    def start(self, y: Floats) -> Floats:
        return y

    def gaussian_site(self, y: Floats) -> GaussianSite:
        return GaussianSite(y)

    def noise_coefficients(self, sigma: Floats) -> Floats:
        return sigma**-2

    def mean(self, eta: Floats, sigma: Floats) -> Floats:
        return eta

    def moments(self, y: Floats, eta: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        return eta, sigma**2 + np.zeros_like(eta)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return rng.normal(eta, sigma)

    def cdf(self, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return special.ndtr((y - eta) / sigma)

    def log_cdf(self, y: Floats, eta: Floats, sigma: Floats, *, upper: bool = False) -> Floats:
        return special.log_ndtr((eta - y if upper else y - eta) / sigma)
