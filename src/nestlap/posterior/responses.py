"""Marginals of the expected response g(η, θ), which is monotone in the predictor η."""

from collections.abc import Iterator

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.likelihoods import Likelihood
from nestlap.posterior.targets import Targets
from nestlap.quadrature.mixture import Mixture, highest
from nestlap.quadrature.samples import SampleMixture
from nestlap.quadrature.warped import WarpedMixture

#: On which η′ is tabulated against η.
_GRID_POINTS = 400


class ExpectedResponse:
    """Quantiles pass through g. Where g reads θ, it is first written as g(η′, θ₀) for one θ₀."""

    def __init__(self, targets: Targets, likelihood: Likelihood) -> None:
        posterior, self._targets, self._likelihood = targets.posterior, targets, likelihood
        self._family = posterior.joint.parameters.family_values(
            posterior.components.theta, likelihood
        )
        self._reference = tuple(values[posterior.weights.argmax()] for values in self._family)
        probe = np.linspace(-1, 1, 3) * likelihood.link_unit
        self._reads_theta = bool((likelihood.mean(probe, *self._family) != self._g(probe)).any())
        self._sign = np.sign(np.diff(self._g(probe)).sum())
        self._identity = not self._reads_theta and np.array_equal(self._g(probe), probe)

    def _g(self, eta: Floats) -> Floats:
        return self._likelihood.inverse_link(eta, *self._reference)

    def _inverse(self, values: Floats, mixture: Mixture) -> Floats:
        """g⁻¹ at θ₀, held within the range where the mixture has any mass."""
        low, high = (mixture.mean - 12 * mixture.sd).min(), (mixture.mean + 12 * mixture.sd).max()
        margin = 3 * self._likelihood.link_unit
        ends = np.array([1.5 * low - 0.5 * high - margin, 1.5 * high - 0.5 * low + margin])
        if self._likelihood.defines("inverse_link"):  # η′ may then be far from η
            ends = np.array([min(ends[0] - 10, -10), max(ends[1] + 10, 10)])
        grid = np.linspace(ends[0], ends[1], 20_001)
        return np.interp(self._sign * values, self._sign * self._g(grid), grid)

    def _mixtures(self) -> Iterator[tuple[Ints, Mixture, Floats, Floats]]:
        """Mixtures of η′, with the mean and sd of the response."""
        for positions, mixture in self._targets.mixtures(pooled=not self._reads_theta):
            eta, mass = mixture.atoms()
            values = (
                self._likelihood.mean(eta, *self._family) if self._reads_theta else self._g(eta)
            )
            mean = mixture.weights @ (mass * values).sum(axis=0)
            sd = np.sqrt(mixture.weights @ (mass * (values - mean) ** 2).sum(axis=0))
            if self._reads_theta:
                grid = np.linspace(eta.min(), eta.max(), _GRID_POINTS)
                table = self._inverse(self._likelihood.mean(grid, *self._family), mixture)
                mixture = WarpedMixture(mixture, grid, table)
            yield positions, mixture, mean, sd

    def _samples(self) -> Iterator[tuple[Ints, Mixture]]:
        """Of the response itself, where the posterior is a sample."""
        for positions, sample in self._targets.mixtures():
            values = self._likelihood.mean(sample.mean, *self._family)
            yield positions, SampleMixture(sample.weights, values)

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, targets)."""
        if self._identity:
            return link_summary(self._targets)
        out = np.empty((6, self._targets.design.count))
        if self._targets.posterior.components.sampled:
            for positions, sample in self._samples():
                out[:, positions] = sample.summary()
            return out
        for positions, mixture, mean, sd in self._mixtures():
            link = mixture.summary()
            quantiles = self._g(link[2:5])[:: int(self._sign)]
            mode = self._g(self._mode(mixture, link[5], link[1]))
            out[:, positions] = np.vstack([mean, sd, quantiles, mode])
        return out

    def _log_slope(self, eta: Floats) -> Floats:
        step = 0.01 * self._likelihood.link_unit
        return np.log(np.abs(self._g(eta + step) - self._g(eta - step)))

    def _mode(self, mixture: Mixture, mode: Floats, sd: Floats) -> Floats:
        """The η at which density(η) / |g′(η)| is largest."""
        pull = np.nan_to_num(self._log_slope(mode + sd / 2) - self._log_slope(mode - sd / 2))
        out = mode - sd * pull
        if len(
            wide := np.flatnonzero((np.abs(pull) > 0.3) | (sd > 0.6 * self._likelihood.link_unit))
        ):
            grid = mode[wide] + sd[wide] * np.linspace(-4, 4, 33)[:, None]
            heights = np.log(mixture.take(wide).at(grid)[1]) - self._log_slope(grid)
            out[wide] = highest(grid, np.where(np.isfinite(heights), heights, -np.inf))
        return out

    def exceedance(self, threshold: Floats) -> Floats:
        """The probability that each expected response is above its threshold."""
        if self._identity:
            return link_exceedance(self._targets, threshold)
        out = np.empty(len(threshold))
        if self._targets.posterior.components.sampled:
            for positions, sample in self._samples():
                out[positions] = 1 - sample.at(threshold[positions])[0]
            return np.clip(out, 0, 1)
        for positions, mixture, _, _ in self._mixtures():
            below = mixture.cdf(self._inverse(threshold[positions], mixture)[None])[0]
            out[positions] = 1 - below if self._sign > 0 else below
        return np.clip(out, 0, 1)


def link_summary(targets: Targets) -> Floats:
    """The figures of `SUMMARY_COLUMNS` for the targets themselves."""
    out = np.empty((6, targets.design.count))
    for positions, mixture in targets.mixtures():
        out[:, positions] = mixture.summary()
    return out


def link_exceedance(targets: Targets, threshold: Floats) -> Floats:
    """The probability that each target is above its threshold."""
    out = np.empty(len(threshold))
    for positions, mixture in targets.mixtures():
        out[positions] = 1 - mixture.cdf(threshold[None, positions])[0]
    return np.clip(out, 0, 1)
