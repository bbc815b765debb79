"""Maps from the predictor to a probability p, on the log scale so that both tails keep digits."""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.errors import ModelError, listing
from nestlap.likelihoods.base import Derivatives

#: exp of this is finite, with room to multiply by a count.
LARGEST_EXPONENT = 680.0
#: Arrays this long come from work that repays loading Numba.
_MANY_NUMBERS = 16_000


def softplus(x: Floats) -> Floats:
    """log(1 + eˣ), to an absolute error of one rounding."""
    if np.size(x) >= _MANY_NUMBERS:
        from nestlap.likelihoods.softplus import fill_softplus

        fill_softplus(np.require(x, float, ["C", "W"]).ravel(), (out := np.empty(x.shape)).ravel())
        return out
    out = np.asarray(np.copysign(x, -1.0))
    np.exp(out, out=out)
    out += 1
    np.log(out, out=out)
    out += np.maximum(x, 0)
    return out


def expit(x: Floats) -> Floats:
    """1/(1 + e⁻ˣ), several times as fast as SciPy's on long arrays."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


class Link(ABC):
    """A link with p rising in eta. Unless overridden, 1 − p(eta) = p(−eta)."""

    #: Of the distribution whose cdf is p.
    variance: float

    @abstractmethod
    def predictor(self, p: Floats) -> Floats:
        """eta at the probability p."""

    @abstractmethod
    def probability(self, eta: Floats) -> Floats:
        """p."""

    @abstractmethod
    def log_success(self, eta: Floats) -> Floats:
        """log p."""

    @abstractmethod
    def success_derivatives(self, eta: Floats) -> Derivatives:
        """The derivatives of log p."""

    def log_failure(self, eta: Floats) -> Floats:
        """log(1 − p)."""
        return self.log_success(-eta)

    def log_sides(self, eta: Floats) -> tuple[Floats, Floats]:
        """log p and log(1 − p)."""
        return self.log_success(eta), self.log_failure(eta)

    def failure_derivatives(self, eta: Floats) -> Derivatives:
        """The derivatives of log(1 − p)."""
        first, second, third = self.success_derivatives(-eta)
        return Derivatives(-first, second, -third)

    def log_kernel(self, successes: Floats, trials: Floats, eta: Floats) -> Floats:
        """successes·log p + failures·log(1 − p)."""
        return successes * self.log_success(eta) + (trials - successes) * self.log_failure(eta)

    def derivatives(self, successes: Floats, failures: Floats, eta: Floats) -> Derivatives:
        """The derivatives of `log_kernel`."""
        pairs = zip(self.success_derivatives(eta), self.failure_derivatives(eta), strict=True)
        return Derivatives(*(successes * up + failures * down for up, down in pairs))


class Logit(Link):
    """p = 1/(1 + exp(−eta))."""

    variance = math.pi**2 / 3

    def predictor(self, p: Floats) -> Floats:
        return special.logit(p)

    def probability(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def log_success(self, eta: Floats) -> Floats:
        # `log_expit` is not vectorised, and takes several times as long.
        return np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))

    def log_sides(self, eta: Floats) -> tuple[Floats, Floats]:
        larger = self.log_success(np.abs(eta))
        return np.minimum(eta, 0) + larger, larger - np.maximum(eta, 0)

    def success_derivatives(self, eta: Floats) -> Derivatives:
        return self.derivatives(np.ones(1), np.zeros(1), eta)

    def log_kernel(self, successes: Floats, trials: Floats, eta: Floats) -> Floats:
        out = successes * eta
        out -= trials * softplus(eta)
        return out

    def derivatives(self, successes: Floats, failures: Floats, eta: Floats) -> Derivatives:
        q = np.exp(-np.maximum(eta, -LARGEST_EXPONENT))
        p = 1 / (1 + q)
        q *= p
        second = -(successes + failures) * p
        second *= q
        return Derivatives(successes * q - failures * p, second, second * (q - p))


class Probit(Link):
    """p = Φ(eta)."""

    variance = 1.0

    def predictor(self, p: Floats) -> Floats:
        return special.ndtri(p)

    def probability(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def log_success(self, eta: Floats) -> Floats:
        return special.log_ndtr(eta)

    def log_kernel(self, successes: Floats, trials: Floats, eta: Floats) -> Floats:
        if (trials == 1).all():
            return self.log_success((2 * successes - 1) * eta)
        return super().log_kernel(successes, trials, eta)

    def success_derivatives(self, eta: Floats) -> Derivatives:
        first = math.sqrt(2 / math.pi) / special.erfcx(eta * -math.sqrt(0.5))
        second = -first * (eta + first)
        third = -first - second * (eta + 2 * first)
        # Those sums cancel on the far left, where Laplace's continued fraction for φ/Φ,
        # t + 1/(t + 2/(t + ...)) at t = −eta, gives the differences directly.
        if (far := eta < -8).any():
            t = -eta[far]
            a = b = c = np.zeros_like(t)
            for depth in range(24, 0, -1):
                a, b, c = depth / (t + a), a, b
            second[far] = -(t + a) * a
            third[far] = (t + a) * a * a * b * (c - b)
        return Derivatives(first, second, third)


class Cloglog(Link):
    """p = 1 − exp(−exp(eta))."""

    variance = math.pi**2 / 6

    def predictor(self, p: Floats) -> Floats:
        return np.log(-np.log1p(-p))

    def probability(self, eta: Floats) -> Floats:
        return -np.expm1(self.log_failure(eta))

    def log_success(self, eta: Floats) -> Floats:
        floored = np.maximum(eta, -LARGEST_EXPONENT)
        return np.log(self.probability(floored)) + (eta - floored)

    def log_failure(self, eta: Floats) -> Floats:
        return -np.exp(np.minimum(eta, LARGEST_EXPONENT))

    def success_derivatives(self, eta: Floats) -> Derivatives:
        rate = -self.log_failure(np.maximum(eta, -LARGEST_EXPONENT))
        first = rate * np.exp(-rate) / -np.expm1(-rate)
        small = np.minimum(rate, 0.01)
        series = -small * (1 / 2 + small * (1 / 12 - small**2 / 720))
        ratio = np.where(rate < 0.01, series, 1 - rate - first)
        second = first * ratio
        return Derivatives(first, second, second * ratio - first * (rate + second))

    def failure_derivatives(self, eta: Floats) -> Derivatives:
        value = self.log_failure(eta)
        return Derivatives(value, value, value)


LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit(), "cloglog": Cloglog()}


def check_link(name: str) -> None:
    """Refuse a link for probabilities that does not exist."""
    if name not in LINKS:
        raise ModelError(f"There is no link {name!r}. Choose from {listing(list(LINKS))}.")
