"""Tests of one effect size against zero: Student's t and Pearson's correlation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Floats, log_sum_exp
from nestlap.jzs.quadrature.rules import Estimate, integrate_panels, panel_edges
from nestlap.quadrature import Marginal

#: A set of effect sizes: disjoint intervals in rising order.
Region = Sequence[tuple[float, float]]


class EffectSize(ABC):
    """A prior and a likelihood ratio for one effect, on an unbounded working axis."""

    @abstractmethod
    def log_prior(self, x: Floats) -> Floats:
        """The normalised log prior density on the working axis."""

    @abstractmethod
    def log_likelihood_ratio(self, x: Floats) -> Floats:
        """The log likelihood against that of no effect."""

    @abstractmethod
    def log_prior_mass(self, low: float, high: float) -> float:
        """The log prior probability of an interval of effects."""

    @abstractmethod
    def _edges(self, low: float, high: float) -> Floats:
        """Panels on the working axis that cover the posterior within an interval of effects."""

    @abstractmethod
    def effect(self, x: Floats) -> Floats:
        """The effect at a point of the working axis."""

    @abstractmethod
    def prior_density(self, effect: Floats) -> Floats:
        """The density of the whole prior, on the effect's own axis."""

    def _log_joint(self, x: Floats) -> Floats:
        return self.log_prior(x) + self.log_likelihood_ratio(x)

    def log_region_mass(self, region: Region) -> float:
        """The log prior probability of a region."""
        return float(np.logaddexp.reduce([self.log_prior_mass(*part) for part in region]))

    def bayes_factor(self, region: Region) -> Estimate:
        """The prior cut to a region and renormalised, against no effect."""
        parts = [integrate_panels(self._log_joint, self._edges(*part)) for part in region]
        values, errors = np.array(parts).T
        total = log_sum_exp(values)
        return Estimate(
            float(total - self.log_region_mass(region)), float(np.exp(values - total) @ errors)
        )

    def posterior(self, low: float, high: float) -> Marginal:
        """The posterior of the effect under the prior cut to an interval."""
        edges = self._edges(low, high)
        heights = self._log_joint(edges) + np.log(np.gradient(edges))
        alive = np.flatnonzero(heights > heights.max() - 35)
        edges = edges[max(alive[0] - 1, 0) : alive[-1] + 2]
        parts = 4000 // len(edges)
        grid = np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, range(len(edges)), edges)
        return Marginal(grid, self._log_joint(grid), self.effect)


def _edges_near(
    low: float, high: float, peak: float, width: float, prior_width: float, reach: float
) -> Floats:
    """Panels that resolve the prior's peak at zero, the likelihood's, and any cut through them."""
    start = max(low, min(0, peak, high) - reach)
    stop = min(high, max(0, peak, low) + reach)
    features = [(0.0, min(prior_width, width) / 2), (peak, width)]
    # Far from the peak the likelihood is steep, and all of the mass hugs the cut.
    cuts = [cut for cut in (low, high) if math.isfinite(cut)]
    features += [(cut, width / (1 + abs(cut - peak) / width)) for cut in cuts]
    return panel_edges(start, stop, features)


@dataclass(frozen=True)
class StandardisedMean(EffectSize):
    """δ ~ Cauchy(0, scale), where t is noncentral Student with df degrees and shift δ√size."""

    t: float
    size: float
    df: float
    scale: float

    def effect(self, x: Floats) -> Floats:
        return x

    def log_prior(self, x: Floats) -> Floats:
        return -math.log(math.pi * self.scale) - np.log1p((x / self.scale) ** 2)

    def prior_density(self, effect: Floats) -> Floats:
        return np.exp(self.log_prior(effect))

    def log_prior_mass(self, low: float, high: float) -> float:
        if high <= 0:
            low, high = -high, -low
        if high == math.inf:
            return math.log(math.atan2(self.scale, low) / math.pi)
        if low == -math.inf:
            return self.log_prior_mass(-high, math.inf)
        angle = math.atan2(self.scale * (high - low), self.scale**2 + low * high)
        return math.log(angle / math.pi)

    def log_likelihood_ratio(self, x: Floats) -> Floats:
        """exp(-shift²/2) E exp(pull·R), with R ~ χ(df + 1) and pull = shift·t / √(df + t²)."""
        shift, m = x * math.sqrt(self.size), self.df + 1
        pull = shift * self.t / math.sqrt(self.df + self.t**2)
        tilt = np.arcsinh(pull / (2 * math.sqrt(m)))  # log of the integrand's peak in R, over √m
        # pull·R/2 at the peak is pull²/2 + m(1 - exp(-2 tilt))/2; for a large positive pull the
        # first part is taken from shift²/2 beforehand, as they nearly cancel.
        rising = -0.5 * shift**2 * self.df / (self.df + self.t**2) - m / 2 * np.expm1(-2 * tilt)
        falling = -0.5 * shift**2 + m / 2 * np.expm1(2 * tilt)
        peak = m * tilt + np.where(pull > 0, rising, falling)
        return peak + self._log_width(np.exp(2 * tilt)) - self._log_width(np.ones(1))

    def _log_width(self, ratio: Floats) -> Floats:
        """log ∫ R^m exp(-R²/2 + pull·R) d log R over its peak value, at which R² = m·ratio."""
        m = self.df + 1
        sd = 1 / np.sqrt(m * (1 + ratio))
        s = sd[:, None] * np.arange(-9 - 80 / m, 9, 0.7 if m > 40 else 0.3)
        rise = np.expm1(s)
        return np.log(sd * np.exp(m * (s - rise - ratio[:, None] * rise**2 / 2)).sum(axis=1))

    def _edges(self, low: float, high: float) -> Floats:
        width = math.sqrt((1 + self.t**2 / (2 * self.df)) / self.size)
        peak = self.t / math.sqrt(self.size)
        # Against the sign of t the likelihood falls on the finer scale 1/√size.
        finest = min(self.scale, 1 / math.sqrt(self.size * (1 + self.t**2)))
        return _edges_near(low, high, peak, width, finest, 16 * width)


@dataclass(frozen=True)
class Correlation(EffectSize):
    """(1 + ρ)/2 ~ Beta(1/scale, 1/scale) for bivariate normal pairs. The axis is artanh ρ."""

    r: float
    size: int
    scale: float

    def effect(self, x: Floats) -> Floats:
        return np.tanh(x)

    def log_prior(self, x: Floats) -> Floats:
        return -2 / self.scale * _log_cosh(x) - special.betaln(0.5, 1 / self.scale)

    def prior_density(self, effect: Floats) -> Floats:
        shape = 1 / self.scale
        return np.exp(special.xlog1py(shape - 1, -(effect**2)) - special.betaln(0.5, shape))

    def log_prior_mass(self, low: float, high: float) -> float:
        width = math.sqrt(self.scale / 2)
        edges = _edges_near(*_fisher(low, high), 0, width, width, 16 * width + 20 * self.scale)
        return float(integrate_panels(self.log_prior, edges).log_bf)

    def log_likelihood_ratio(self, x: Floats) -> Floats:
        """Fisher's density of r: (1 - ρ²)^((n-1)/2) ∫ (cosh w - ρr)^-(n-1) dw, against ρ = 0."""
        m, z = self.size - 1, math.atanh(self.r)
        gain = _log_cosh(np.array(z)) - _log_cosh(x - z)  # log of √(1 - ρ²) / (1 - ρr)
        gap = np.exp(-gain - _log_cosh(x))  # 1 - ρr
        return m * gain + self._log_width(gap) - self._log_width(np.ones(1))

    def _log_width(self, gap: Floats) -> Floats:
        """log ∫ (1 + (cosh w - 1)/gap)^-(n-1) dw, by the rule in v where sinh(w/2) ∝ sinh v."""
        m, v = self.size - 1, np.arange(0.06, 10, 0.12)
        unit = np.sqrt(gap / (2 * m))[:, None]
        integrand = np.exp(-m * np.log1p(np.sinh(v) ** 2 / m)) * np.cosh(v)
        return np.log((unit * integrand / np.hypot(1, unit * np.sinh(v))).sum(axis=1))

    def _edges(self, low: float, high: float) -> Floats:
        width, prior_width = 1 / math.sqrt(self.size), math.sqrt(self.scale / 2)
        z = math.atanh(self.r)
        edges = _edges_near(*_fisher(low, high), z, width, prior_width, 40 * width)
        # A narrow prior pulls the posterior to anywhere between zero and the estimate.
        between = np.linspace(0, z, math.ceil(abs(z) / min(width, prior_width) / 2) + 1)
        return np.union1d(edges, np.clip(between, edges[0], edges[-1]))


def _fisher(low: float, high: float) -> tuple[float, float]:
    return math.atanh(low) if low > -1 else -math.inf, math.atanh(high) if high < 1 else math.inf


def _log_cosh(x: Floats) -> Floats:
    near = np.minimum(np.abs(x), 30)
    return np.log1p(2 * np.sinh(near / 2) ** 2) + (np.abs(x) - near)
