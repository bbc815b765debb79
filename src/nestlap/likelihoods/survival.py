"""Times to an event, with right-censoring and proportional hazards."""

import math
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats, Ints, log_sum_exp
from nestlap.errors import ModelError
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.links import LINKS
from nestlap.priors import Hyperparameter, LogNormal


@dataclass(frozen=True)
class Exponential(Likelihood):
    """y = (time, event) with hazard exp(eta); event is 1 if observed and 0 if censored.

    The methods take a Weibull shape, which is 1 here.
    """

    columns = ("y", "event")
    support = "a positive time, with an event of 1 (observed) or 0 (censored)"

    def cumulative_hazard(self, time: Floats, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        if isinstance(shape, float) and shape == 1:  # a Cox model has many such rows
            return np.exp(eta) * time  # NumPy then reuses the temporary
        return np.exp(eta + shape * np.log(time))

    def log_kernel(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        return y[1] * eta - self.cumulative_hazard(y[0], eta, shape)

    def derivatives(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> Derivatives:
        second = -self.cumulative_hazard(y[0], eta, shape)
        return Derivatives(y[1] + second, second, second)

    def summed(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Derivatives]:
        found = self.derivatives(y, eta, *values)
        return np.vecdot(y[1], eta) + found.second.sum(-1), found

    def in_support(self, y: Floats) -> Bools:
        return np.isfinite(y[0]) & (y[0] > 0) & ((y[1] == 0) | (y[1] == 1))

    def start(self, y: Floats) -> Floats:
        return pooled_log_hazard(y, 1.0) + np.zeros(y.shape[-1])

    def mean(self, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        return np.exp(special.gammaln(1 + 1 / shape) - eta / shape)

    def latent_variance(self, eta: Floats, shape: Floats | float = 1.0) -> float:
        """Of the log cumulative hazard at the event."""
        return LINKS["cloglog"].variance

    def moments(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> tuple[Floats, Floats]:
        mean = self.mean(eta, shape)
        log_ratio = special.gammaln(1 + 2 / shape) - 2 * special.gammaln(1 + 1 / shape)
        return mean, mean**2 * np.expm1(log_ratio)

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, shape: Floats | float = 1.0
    ) -> Floats:
        """Times without censoring."""
        hazard = rng.standard_exponential(np.broadcast(eta, shape).shape)
        return np.exp((np.log(hazard) - eta) / shape)

    def cdf(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        """F(time); for a censored row (1 + F)/2, the expected value of F at the unseen time."""
        below = -np.expm1(-self.cumulative_hazard(y[0], eta, shape))
        return np.where(y[1] == 0, (1 + below) / 2, below)

    def log_cdf(
        self, y: Floats, eta: Floats, shape: Floats | float = 1.0, *, upper: bool = False
    ) -> Floats:
        hazard = self.cumulative_hazard(y[0], eta, shape)
        return -hazard if upper else np.log(-np.expm1(-hazard))


@dataclass(frozen=True)
class Weibull(Exponential):
    """y = (time, event) with cumulative hazard (time/unit)^shape·exp(eta)."""

    shape: Hyperparameter
    unit: float = 1.0

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.shape,)

    def shifted(self, name: str, slope: float) -> "Weibull":
        return replace(self, unit=self.unit * math.exp(-slope))

    def cumulative_hazard(self, time: Floats, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        return super().cumulative_hazard(time / self.unit, eta, shape)

    def log_constant(self, y: Floats, shape: Floats) -> Floats:
        return y[1] * (np.log(shape / self.unit) + (shape - 1) * np.log(y[0] / self.unit))

    def start(self, y: Floats) -> Floats:
        level = pooled_log_hazard(y, self.shape.start) + self.shape.start * math.log(self.unit)
        return np.full(y.shape[-1], level)

    def mean(self, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        return self.unit * super().mean(eta, shape)

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, shape: Floats | float = 1.0
    ) -> Floats:
        return self.unit * super().draw(rng, y, eta, shape)

    # They hold in any unit, though `draw` is new.
    moments, latent_variance = Exponential.moments, Exponential.latent_variance


@dataclass(frozen=True)
class PiecewiseExponential(Exponential):
    """One row for each interval that a subject spends at risk: y = (time in it, event in it)."""

    def mean(self, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        """The hazard, since one interval says nothing of the expected time."""
        return np.exp(eta)

    def draw(self, *arguments: Any, **unused: Any) -> NoReturn:
        raise ModelError(
            "A Cox model has no distribution of times beyond the last one observed, so it gives "
            "no predictive draws or PIT values. Use family='weibull' for those."
        )

    def cdf(self, *arguments: Any, **unused: Any) -> NoReturn:
        self.draw()

    latent_variance = Exponential.latent_variance


@dataclass(frozen=True)
class IntervalExponential(PiecewiseExponential):
    """An event falls anywhere within its row's time, with probability 1 − exp(−time·hazard).

    That is divided by the time, so it tends to the density of an exact event, and compares with it.
    """

    expense = 2
    latent_variance = Exponential.latent_variance

    def _at_events(self, y: Floats, eta: Floats) -> tuple[Ints, Floats]:
        """The rows with an event, and their log cumulative hazards."""
        rows = np.flatnonzero(y[1])
        return rows, eta[..., rows] + np.log(y[0, rows])

    def log_kernel(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> Floats:
        out, (rows, log_hazard) = -self.cumulative_hazard(y[0], eta), self._at_events(y, eta)
        out[..., rows] = LINKS["cloglog"].log_success(log_hazard)
        return out

    def log_constant(self, y: Floats) -> Floats:
        return -y[1] * np.log(y[0])

    def derivatives(self, y: Floats, eta: Floats, shape: Floats | float = 1.0) -> Derivatives:
        survived, (rows, log_hazard) = -self.cumulative_hazard(y[0], eta), self._at_events(y, eta)
        out = Derivatives(survived, survived.copy(), survived.copy())
        for whole, part in zip(out, LINKS["cloglog"].success_derivatives(log_hazard), strict=True):
            whole[..., rows] = part
        return out


def pooled_log_hazard(y: Floats, shape: float) -> float:
    """The best common eta, log(events / Σ time^shape), counting at least half an event."""
    return float(np.log(max(y[1].sum(), 0.5)) - log_sum_exp(shape * np.log(y[0])))


def pooled_shape(y: Floats) -> float:
    """A rough best Weibull shape without predictors, which the unit of time does not change."""
    log_time, events = np.log(y[0]), y[1].sum()
    shapes = np.geomspace(0.1, 30, 40)
    profile = events * np.array([pooled_log_hazard(y, shape) for shape in shapes])
    profile += events * np.log(shapes) + shapes * (y[1] @ log_time)
    profile += LogNormal(0, 1).log_density(shapes)  # few events would take it to an end
    return float(shapes[np.argmax(profile)])
