"""The usual priors for coefficients, scales, shares and correlations."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.priors.base import Prior

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """Normal with the given mean and standard deviation."""

    mean: float
    sd: float
    signed = ("mean",)
    support = (-math.inf, math.inf)

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - (math.log(self.sd) + LOG_ROOT_2PI)

    def cdf(self, x: Floats) -> Floats:
        return special.ndtr((x - self.mean) / self.sd)


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """`centre` plus `scale` times Student's t with `df` degrees of freedom."""

    df: float
    centre: float
    scale: float
    signed = ("centre",)
    support = (-math.inf, math.inf)

    @property
    def tail_index(self) -> float:
        return self.df

    def log_density(self, x: Floats) -> Floats:
        return HalfT(self.df, self.scale).log_density(x - self.centre) - math.log(2)

    def cdf(self, x: Floats) -> Floats:
        return special.stdtr(self.df, (x - self.centre) / self.scale)


@dataclass(frozen=True, repr=False)
class Cauchy(StudentT):
    """Student's t with one degree of freedom."""

    df: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """Density 1 everywhere: improper."""

    proper = False
    support = (-math.inf, math.inf)
    tail_index = -1.0

    def log_density(self, x: Floats) -> Floats:
        return np.zeros_like(x)

    def cdf(self, x: Floats) -> Floats:
        raise ModelError(f"{self!r} is improper, so it has no distribution function.")


@dataclass(frozen=True, repr=False)
class LogFlat(Flat):
    """Density 1/x, which is flat in log x: Jeffreys' improper prior for a scale."""

    support = (0.0, math.inf)
    tail_index = 0.0

    def log_density(self, x: Floats) -> Floats:
        return -np.log(x)


@dataclass(frozen=True, repr=False)
class LogNormal(Prior):
    """log x is normal with the given mean and standard deviation."""

    log_mean: float
    log_sd: float
    signed = ("log_mean",)

    def log_density(self, x: Floats) -> Floats:
        return Normal(self.log_mean, self.log_sd).log_density(np.log(x)) - np.log(x)

    def cdf(self, x: Floats) -> Floats:
        return Normal(self.log_mean, self.log_sd).cdf(np.log(x))


@dataclass(frozen=True, repr=False)
class LogitNormal(Prior):
    """On a share: log(x/(1 − x)) is normal with the given mean and standard deviation."""

    mean: float
    sd: float
    signed = ("mean",)
    support = (0.0, 1.0)

    def log_density(self, x: Floats) -> Floats:
        x = np.clip(x, 1e-300, 1 - 1e-16)
        return Normal(self.mean, self.sd).log_density(special.logit(x)) - np.log(x * (1 - x))

    def cdf(self, x: Floats) -> Floats:
        return Normal(self.mean, self.sd).cdf(special.logit(x))


@dataclass(frozen=True, repr=False)
class FisherNormal(Prior):
    """On a correlation: Fisher's z = artanh x is normal with the given mean and sd."""

    mean: float
    sd: float
    signed = ("mean",)
    support = (-1.0, 1.0)

    def log_density(self, x: Floats) -> Floats:
        return LogitNormal(2 * self.mean, 2 * self.sd).log_density((1 + x) / 2) - math.log(2)

    def cdf(self, x: Floats) -> Floats:
        return LogitNormal(2 * self.mean, 2 * self.sd).cdf((1 + x) / 2)


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """Density rate·exp(−rate·x)."""

    rate: float

    def log_density(self, x: Floats) -> Floats:
        return math.log(self.rate) - self.rate * x

    def cdf(self, x: Floats) -> Floats:
        return -np.expm1(-self.rate * x)


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """The absolute value of a normal with mean 0 and standard deviation `scale`."""

    scale: float

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * (x / self.scale) ** 2 + (math.log(2 / self.scale) - LOG_ROOT_2PI)

    def cdf(self, x: Floats) -> Floats:
        return special.erf(x / (self.scale * math.sqrt(2)))


@dataclass(frozen=True, repr=False)
class HalfT(Prior):
    """The absolute value of Student's t times `scale`; df = 1 is the half-Cauchy."""

    df: float
    scale: float

    @property
    def tail_index(self) -> float:
        return self.df

    def log_density(self, x: Floats) -> Floats:
        constant = math.log(2 / self.scale / self.df**0.5) - special.betaln(0.5, self.df / 2)
        return constant - (self.df + 1) / 2 * np.log1p((x / self.scale) ** 2 / self.df)

    def cdf(self, x: Floats) -> Floats:
        return 2 * special.stdtr(self.df, x / self.scale) - 1


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """Density proportional to x^(shape − 1)·exp(−rate·x)."""

    shape: float
    rate: float

    def log_density(self, x: Floats) -> Floats:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return constant + (self.shape - 1) * np.log(x) - self.rate * x

    def cdf(self, x: Floats) -> Floats:
        return special.gammainc(self.shape, self.rate * x)


@dataclass(frozen=True, repr=False)
class InverseGamma(Prior):
    """1/x is Gamma(shape, rate)."""

    shape: float
    rate: float
    _power = 1

    @property
    def tail_index(self) -> float:
        return self._power * self.shape

    def log_density(self, x: Floats) -> Floats:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        constant += math.log(self._power)
        return constant - (self.tail_index + 1) * np.log(x) - self.rate / x**self._power

    def cdf(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return special.gammaincc(self.shape, self.rate / x**self._power)


@dataclass(frozen=True, repr=False)
class GammaPrecision(InverseGamma):
    """On a standard deviation: 1/sd² is Gamma(shape, rate)."""

    _power = 2


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """Density proportional to x^(a − 1)·(1 − x)^(b − 1) on (0, 1)."""

    a: float
    b: float
    support = (0.0, 1.0)

    def log_density(self, x: Floats) -> Floats:
        kernel = special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x)
        return kernel - special.betaln(self.a, self.b)

    def cdf(self, x: Floats) -> Floats:
        return special.betainc(self.a, self.b, x)


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """Constant density between `low` and `high`."""

    low: float
    high: float
    signed = ("low", "high")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise ModelError(f"{self!r} is empty: give the lower limit first.")

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_density(self, x: Floats) -> Floats:
        return np.full_like(x, -math.log(self.high - self.low))

    def cdf(self, x: Floats) -> Floats:
        return (x - self.low) / (self.high - self.low)


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """On a correlation matrix R, density proportional to det(R)^(eta − 1).

    On one correlation that is (1 − r²)^(eta − 1). In a k × k matrix, the partial correlations
    given the first j variables are independent LKJ(eta + (k − 2 − j)/2)
    (Lewandowski, Kurowicka and Joe, 2009).
    """

    eta: float
    support = (-1.0, 1.0)

    def log_density(self, x: Floats) -> Floats:
        constant = math.lgamma(self.eta + 0.5) - math.lgamma(self.eta) - math.lgamma(0.5)
        return special.xlogy(self.eta - 1, (1 - x) * (1 + x)) + constant

    def cdf(self, x: Floats) -> Floats:
        return Beta(self.eta, self.eta).cdf((1 + x) / 2)
