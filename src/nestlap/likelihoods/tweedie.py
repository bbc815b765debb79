"""Amounts with exact zeros: sums of a Poisson number of gamma variables."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.counts import poisson_draws
from nestlap.likelihoods.special import gamma_remainder
from nestlap.priors import Hyperparameter

#: The powers for which the family is such a sum.
POWERS = (1.0, 2.0)
#: A term that is this far below the sum so far ends a series.
_NEGLIGIBLE = 1e-15
_MOST_TERMS = 5000


@dataclass(frozen=True)
class Tweedie(Likelihood):
    """y/unit has mean μ = exp(eta)/unit and variance dispersion·μ^power, for 1 < power < 2.

    It is the sum of N ~ Poisson(λ) gamma variables of shape α, with λ = μ^(2 − power) /
    (dispersion·(2 − power)) and α = (2 − power)/(power − 1). The kernel is minus half the scaled
    deviance, so the series for the density is needed only at μ = y, in the constant.
    """

    dispersion: Hyperparameter
    power: Hyperparameter
    unit: float = 1.0
    atoms = (0.0,)
    support = "a number, 0 or more"
    expense = 3

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.dispersion, self.power

    def derived(self, dispersion: Floats, power: Floats) -> dict[str, Floats]:
        if self.dispersion.reported:
            return {}
        return {"dispersion": dispersion * self.unit ** (2 - power)}

    def _rate(self, log_mean: Floats, dispersion: Floats, power: Floats) -> Floats:
        """λ."""
        return np.exp((2 - power) * (log_mean - np.log(self.unit))) / (dispersion * (2 - power))

    def _log(self, y: Floats) -> Floats:
        return np.log(np.where(y > 0, y, self.unit))

    def log_kernel(self, y: Floats, eta: Floats, dispersion: Floats, power: Floats) -> Floats:
        log_y, rise, fall = self._log(y), 2 - power, 1 - power
        apart, rate = eta - log_y, self._rate(log_y, dispersion, power)
        positive = np.expm1(rise * apart) - rise / fall * np.expm1(fall * apart)
        return -rate * np.where(y > 0, positive, np.exp(rise * apart))

    def log_constant(self, y: Floats, dispersion: Floats, power: Floats) -> Floats:
        from nestlap.likelihoods.tweedie_series import log_series  # Numba is slow to import

        log_y = self._log(y)
        rate = np.where(y > 0, self._rate(log_y, dispersion, power), 0.0)
        shape = np.broadcast_to((2 - power) / (power - 1), rate.shape)
        series = log_series(rate.ravel(), shape.flatten()).reshape(rate.shape)
        return np.where(y > 0, series - log_y, 0.0)

    def derivatives(self, y: Floats, eta: Floats, dispersion: Floats, power: Floats) -> Derivatives:
        rise, fall = 2 - power, 1 - power
        down = rise * self._rate(eta, dispersion, power)
        log_up = np.log(np.where(y > 0, y / self.unit, 1)) + fall * (eta - np.log(self.unit))
        up = np.where(y > 0, np.exp(log_up), 0.0) / dispersion
        return Derivatives(up - down, fall * up - rise * down, fall**2 * up - rise**2 * down)

    def in_support(self, y: Floats) -> Bools:
        return np.isfinite(y) & (y >= 0)

    def start(self, y: Floats) -> Floats:
        return np.log(y + 0.2 * (y.mean() or self.unit))

    def mean(self, eta: Floats, dispersion: Floats, power: Floats) -> Floats:
        return np.exp(eta)

    def moments(
        self, y: Floats, eta: Floats, dispersion: Floats, power: Floats
    ) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return mean, dispersion * self.unit**2 * (mean / self.unit) ** power

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, dispersion: Floats, power: Floats
    ) -> Floats:
        rate, shape = self._rate(eta, dispersion, power), (2 - power) / (power - 1)
        count = poisson_draws(rng, rate)
        return np.where(count > 0, rng.standard_gamma(count * shape) * np.exp(eta), 0) / (
            np.where(count > 0, rate, 1) * shape
        )

    def cdf(self, y: Floats, eta: Floats, dispersion: Floats, power: Floats) -> Floats:
        return self._tail(y, eta, dispersion, power, upper=False)

    def log_cdf(
        self, y: Floats, eta: Floats, dispersion: Floats, power: Floats, *, upper: bool = False
    ) -> Floats:
        return np.log(self._tail(y, eta, dispersion, power, upper))

    def _tail(
        self, y: Floats, eta: Floats, dispersion: Floats, power: Floats, upper: bool
    ) -> Floats:
        log_y, shape = self._log(y), (2 - power) / (power - 1)
        rate, own = self._rate(eta, dispersion, power), self._rate(log_y, dispersion, power)
        limit = rate * shape * np.exp(log_y - eta)
        out = np.where(y == 0, -np.expm1(-rate), y < 0) if upper else np.exp(-rate) * (y >= 0)
        inside = np.broadcast_to(y > 0, out.shape)
        # The largest term lies at the count that best explains y, if that is on the tail's side.
        peak = np.maximum(rate, own) if upper else np.minimum(rate, own)
        given = (np.broadcast_to(v, out.shape)[inside] for v in (rate, shape, limit, peak))
        out[inside] += _gamma_mixture(special.gammaincc if upper else special.gammainc, *given)
        return np.minimum(out, 1)


def _gamma_mixture(
    tail: np.ufunc, rate: Floats, shape: Floats, limit: Floats, peak: Floats
) -> Floats:
    """Σ Poisson(n; rate)·tail(n·shape, limit) over n ≥ 1, outwards from the term at `peak`.

    Where the terms vary slowly, every k-th one stands for k of them, as in the trapezoid rule.
    """
    stride = np.floor(np.maximum(0.7 * np.sqrt(peak / (1 + shape)), 1e-13 * peak))
    stride, total = np.where(peak > 40, np.maximum(stride, 1), 1), np.zeros_like(rate)
    for sign in (1, -1):
        count = np.maximum(np.round(peak), 1) - (sign < 0) * stride
        rows = np.flatnonzero(count >= 1)
        for _ in range(_MOST_TERMS):
            if not len(rows):
                break
            n, mean = count[rows], rate[rows]
            log_ratio = np.where(n < mean / 2, np.log(n / mean), np.log1p((n - mean) / mean))
            mass = np.exp(n - mean - n * log_ratio - gamma_remainder(n)) / n
            term = mass * tail(n * shape[rows], limit[rows])
            total[rows] += term
            count[rows] += sign * stride[rows]
            rows = rows[(term > _NEGLIGIBLE * total[rows]) & (count[rows] >= 1)]
    return stride * np.nan_to_num(total)


def pooled_parameters(y: Floats) -> tuple[float, float]:
    """The dispersion of y/mean(y), and the power at which that gives the share of zeros."""
    dispersion = float(y.var() / y.mean() ** 2)
    rate = -np.log(((y == 0).sum() + 0.5) / (len(y) + 1))
    return dispersion, float(np.clip(2 - 1 / (rate * dispersion), 1.2, 1.8))
