"""Skewed and heavy-tailed measurements."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood
from nestlap.likelihoods.gaussian import Gaussian
from nestlap.likelihoods.special import gamma_remainder, log_rising_ratio
from nestlap.likelihoods.tails import log_gamma_tail, log_student_tail
from nestlap.priors import Hyperparameter


@dataclass(frozen=True)
class Gamma(Likelihood):
    """Positive values with mean μ = exp(eta) and variance μ²/shape."""

    shape: Hyperparameter
    support = "a positive number"

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.shape,)

    def log_kernel(self, y: Floats, eta: Floats, shape: Floats) -> Floats:
        # With log y kept here the bracket is near 0 at a good fit, however large the shape.
        log_ratio = np.log(y) - eta
        return shape * (log_ratio - np.expm1(log_ratio))

    def log_constant(self, y: Floats, shape: Floats) -> Floats:
        return -gamma_remainder(shape) - np.log(y)

    def derivatives(self, y: Floats, eta: Floats, shape: Floats) -> Derivatives:
        ratio = y * np.exp(-eta)
        third = shape * ratio
        return Derivatives(shape * (ratio - 1), -third, third)

    def in_support(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y > 0)

    def start(self, y: Floats) -> Floats:
        return np.log(y)

    def mean(self, eta: Floats, shape: Floats) -> Floats:
        return np.exp(eta)

    def moments(self, y: Floats, eta: Floats, shape: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return mean, mean**2 / shape

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, shape: Floats) -> Floats:
        return rng.gamma(shape, np.exp(eta) / shape)

    def cdf(self, y: Floats, eta: Floats, shape: Floats) -> Floats:
        return special.gammainc(shape, shape * y * np.exp(-eta))

    def log_cdf(self, y: Floats, eta: Floats, shape: Floats, *, upper: bool = False) -> Floats:
        return log_gamma_tail(shape, shape * y * np.exp(-eta), upper)


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """log y ~ N(eta, sigma²). The density is that of y, so it compares with the gamma's."""

    support = Gamma.support

    def log_kernel(self, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return super().log_kernel(np.log(y), eta, sigma)

    def log_constant(self, y: Floats, sigma: Floats) -> Floats:
        return super().log_constant(y, sigma) - np.log(y)

    def derivatives(self, y: Floats, eta: Floats, sigma: Floats) -> Derivatives:
        return super().derivatives(np.log(y), eta, sigma)

    def in_support(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y > 0)

    def start(self, y: Floats) -> Floats:
        return np.log(y)

    def gaussian_site(self, y: Floats) -> GaussianSite:
        return GaussianSite(np.log(y))

    def latent_variance(self, eta: Floats, sigma: Floats) -> Floats:
        return sigma**2

    def mean(self, eta: Floats, sigma: Floats) -> Floats:
        return np.exp(eta + sigma**2 / 2)

    def moments(self, y: Floats, eta: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(eta, sigma)
        return mean, mean**2 * np.expm1(sigma**2)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return rng.lognormal(eta, sigma)

    def cdf(self, y: Floats, eta: Floats, sigma: Floats) -> Floats:
        return super().cdf(np.log(y), eta, sigma)

    def log_cdf(self, y: Floats, eta: Floats, sigma: Floats, *, upper: bool = False) -> Floats:
        return super().log_cdf(np.log(y), eta, sigma, upper=upper)


@dataclass(frozen=True)
class StudentT(Likelihood):
    """(y − eta)/sigma is Student's t. The curvature is positive beyond sigma·√df."""

    sigma: Hyperparameter
    df: Hyperparameter

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sigma, self.df

    def log_kernel(self, y: Floats, eta: Floats, sigma: Floats, df: Floats) -> Floats:
        return -0.5 * (df + 1) * np.log1p((y - eta) ** 2 / (df * sigma**2))

    def log_constant(self, y: Floats, sigma: Floats, df: Floats) -> Floats:
        constant = log_rising_ratio(df / 2, 0.5) - np.log(sigma * math.sqrt(2 * math.pi))
        return constant + np.zeros_like(y)

    def derivatives(self, y: Floats, eta: Floats, sigma: Floats, df: Floats) -> Derivatives:
        residual, width = y - eta, df * sigma**2
        inverse = 1 / (width + residual**2)
        weight, inside = (df + 1) * inverse, width * inverse
        first = weight * residual
        return Derivatives(first, weight * (1 - 2 * inside), first * inverse * (2 - 8 * inside))

    def start(self, y: Floats) -> Floats:
        return y

    def mean(self, eta: Floats, sigma: Floats, df: Floats) -> Floats:
        """The centre, which is the mean when df > 1."""
        return eta

    def moments(self, y: Floats, eta: Floats, sigma: Floats, df: Floats) -> tuple[Floats, Floats]:
        return eta, np.where(df > 2, sigma**2 * df / (df - 2), np.inf) + np.zeros_like(eta)

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, sigma: Floats, df: Floats
    ) -> Floats:
        return eta + sigma * rng.standard_t(df, np.broadcast(eta, sigma, df).shape)

    def cdf(self, y: Floats, eta: Floats, sigma: Floats, df: Floats) -> Floats:
        return special.stdtr(df, (y - eta) / sigma)

    def log_cdf(
        self, y: Floats, eta: Floats, sigma: Floats, df: Floats, *, upper: bool = False
    ) -> Floats:
        return log_student_tail(df, (eta - y if upper else y - eta) / sigma)
