"""Hypotheses about one effect size, and the result of testing them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.jzs.display import factor_text
from nestlap.jzs.factor import Evidence
from nestlap.jzs.options import Scales, choice, numbers
from nestlap.jzs.quadrature import EffectSize, Estimate, Region
from nestlap.plots import jzs as plots
from nestlap.quadrature import Marginal


@dataclass(frozen=True)
class Parameter:
    """An effect size that lies within ±`bound`."""

    symbol: str
    label: str
    bound: float
    scales: Scales

    def interval(self, alternative: str, interval: Any) -> tuple[float, float]:
        """The effects that H1 allows."""
        sides = {
            "two-sided": (-self.bound, self.bound),
            "greater": (0.0, self.bound),
            "less": (-self.bound, 0.0),
        }
        side = sides[choice(alternative, sides, "alternative")]
        if interval is None:
            return side
        if alternative != "two-sided":
            raise ModelError("Give either `alternative` or `interval`: each sets the range of H1.")
        ends = numbers(interval, "interval", infinite=True)
        if ends.shape != (2,) or not -self.bound <= ends[0] < ends[1] <= self.bound:
            raise ModelError(
                f"`interval` must be (low, high) with {-self.bound:g} ≤ low < high ≤ "
                f"{self.bound:g}, in units of the {self.label}, not {interval!r}."
            )
        if (np.abs(ends[np.isfinite(ends)]) > 1e6).any():
            raise ModelError("An end of `interval` must be within ±1e6, or be infinite.")
        return float(ends[0]), float(ends[1])

    def describe(self, region: Region) -> str:
        """A set of effects in symbols."""

        def part(low: float, high: float) -> str:
            if low == -self.bound:
                return f"{self.symbol} ≠ 0" if high == self.bound else f"{self.symbol} < {high:g}"
            if high == self.bound:
                return f"{self.symbol} > {low:g}"
            return f"{low:g} < {self.symbol} < {high:g}"

        return " or ".join(part(*interval) for interval in region)


@dataclass(frozen=True, eq=False, repr=False)
class EffectTest(Evidence):
    """A test of an effect size within `interval` against none. For arrays, `effects` is one too."""

    parameter: Parameter
    interval: tuple[float, float]
    effects: Any

    @cached_property
    def posterior(self) -> Marginal:
        """The posterior of the effect size under H1."""
        return self._effect("The posterior").posterior(*self.interval)

    @cached_property
    def complement(self) -> Evidence:
        """The effects outside H1's range against no effect."""
        (low, high), bound = self.interval, self.parameter.bound
        region = [part for part in ((-bound, low), (high, bound)) if part[0] < part[1]]
        if not region:
            raise ModelError("A two-sided H1 has no complement. Give `interval` or `alternative`.")
        hypothesis = self.parameter.describe(region)
        return Evidence(
            *evaluate(self.effects, region), hypothesis, self.null, self.title, self.notes
        )

    @cached_property
    def against_complement(self) -> Evidence:
        """The effects within H1's range against those outside: the test of an interval null."""
        other = self.complement
        return replace(
            other,
            log_bf=self.log_bf - other.log_bf,
            error=self.error + other.error,
            hypothesis=self.hypothesis,
            null=other.hypothesis,
        )

    def plot(self, ax: Any = None) -> Any:
        """A figure of the prior and the posterior of the effect size."""
        effect, (low, high) = self._effect("A plot"), self.interval
        mass = math.exp(effect.log_prior_mass(low, high))

        def prior(x: Floats) -> Floats:
            return np.where((x >= low) & (x <= high), effect.prior_density(x) / mass, 0)

        reach = 2.5 * effect.scale if self.parameter.bound == math.inf else 0.999
        start = low if low > -self.parameter.bound else min(high - reach / 2, -reach)
        stop = high if high < self.parameter.bound else max(low + reach / 2, reach)
        limit, margin = 0.999 * self.parameter.bound, (stop - start) / 20
        span = max(start - margin, -limit), min(stop + margin, limit)
        label = f"{self.parameter.label} {self.parameter.symbol}"
        title = f"{self.hypothesis} against {self.null}: BF₁₀ = {factor_text(self.log_bf)}"
        return plots.prior_and_posterior(prior, self.posterior, span, label, title, ax)

    def plot_sensitivity(self, scales: Any = None, ax: Any = None) -> Any:
        """A figure of the Bayes factor against the prior's scale."""
        effect = self._effect("A plot")
        return sensitivity_figure(
            lambda scale: replace(effect, scale=scale).bayes_factor([self.interval]).log_bf,
            self.parameter.scales,
            effect.scale,
            scales,
            f"{self.hypothesis} against {self.null}",
            "scale of the prior",
            ax,
        )

    def _effect(self, request: str) -> Any:
        if not isinstance(self.effects, EffectSize):
            raise ModelError(f"{request} is of one test, but these are an array. Run one alone.")
        return self.effects

    def _remarks(self) -> tuple[str, ...]:
        if np.ndim(self.log_bf):
            return self.notes
        low, median, high = self.posterior.ppf([0.025, 0.5, 0.975])
        return (
            *self.notes,
            f"Posterior of {self.parameter.symbol} under H1: median {median:z.3g}, "
            f"95% interval {low:.3g} to {high:.3g}.",
        )


def evaluate(effects: Any, region: Region) -> Estimate:
    """A region of effects against none, for one `EffectSize` or an array-like of them."""
    if isinstance(effects, EffectSize):
        return effects.bayes_factor(region)
    estimates = np.array([effect.bayes_factor(region) for effect in effects]).reshape(-1, 2)
    return Estimate(*estimates.T.reshape(2, *effects.shape))


def sensitivity_figure(
    log_bf: Any, known: Scales, used: float, scales: Any, title: str, label: str, ax: Any
) -> Any:
    """Plot `log_bf(scale)`, marking the named scales and the one that was used."""
    if scales is None:
        scales = np.linspace(0.15, 1, 30) ** 2 * min(
            1.1 * max(used, *known.named.values()), known.most
        )
    grid = np.unique(known.many(scales, "scales"))
    if len(grid) < 2:
        raise ModelError("`scales` must hold at least two different scales.")
    named = known.named if used in known.named.values() else {"used": used, **known.named}
    marked = {name: scale for name, scale in named.items() if grid[0] <= scale <= grid[-1]}
    values = {scale: log_bf(scale) for scale in sorted({*grid.tolist(), *marked.values()})}
    marks = {
        f"{name} ({scale:.3g}): {factor_text(values[scale])}": (scale, values[scale])
        for name, scale in marked.items()
    }
    curve = np.array(list(values.items())).T
    return plots.sensitivity(curve[0], curve[1], marks, title, label, ax)
