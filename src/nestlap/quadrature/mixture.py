"""Many one-dimensional distributions at once, each a mixture over the same weighted points.

Arrays have shape (components, targets).
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from nestlap.arrays import Bools, Floats, Ints
from nestlap.quadrature.infill import Infill
from nestlap.quadrature.marginal import QUANTILES, Marginal, refine_table
from nestlap.runtime.executors import in_threads

_SCORES = special.ndtri(np.array(QUANTILES))[:, None]
#: Numbers in one block of work.
_BLOCK = 32_768


class Mixture(ABC):
    weights: Floats
    mean: Floats
    sd: Floats
    skew: Floats
    _infill: Infill | None = None

    def with_infill(self, infill: Infill | None) -> Self:
        """Say where in a rule the components lie."""
        self._infill = infill
        return self

    def take(self, targets: Ints | slice) -> "Mixture":
        return self._take(targets).with_infill(self._infill)

    @abstractmethod
    def _take(self, targets: Ints | slice) -> "Mixture":
        """The chosen targets."""

    @abstractmethod
    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        """Each component's cdf and pdf at x, which broadcasts to (..., components, targets)."""

    @abstractmethod
    def atoms(self) -> tuple[Floats, Floats]:
        """A quadrature for each component: values and weights, (nodes, components, targets)."""

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """The cdf and pdf at x, of shape (..., targets)."""
        cdf, pdf = self.components_at(x[..., None, :])
        return self.weights @ cdf, self.weights @ pdf

    def pdf(self, x: Floats) -> Floats:
        return self.at(x)[1]

    @cached_property
    def moments(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean, sd, skewness and (but for the components' own) excess kurtosis."""
        if len(self.weights) == 1:
            return self.mean[0], self.sd[0], self.skew[0], np.zeros(self.mean.shape[1])
        mean = self.weights @ self.mean
        sd = np.sqrt(self.weights @ (self.sd**2 + (self.mean - mean) ** 2))
        apart, scaled = (self.mean - mean) / sd, self.sd / sd
        square, variance = apart**2, scaled**2
        third = self.skew * variance * scaled
        skew = self.weights @ (apart * (square + 3 * variance) + third)
        fourth = square * (square + 6 * variance) + 3 * variance**2 + 4 * apart * third
        return mean, sd, skew, self.weights @ fourth - 3

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, targets)."""
        count = self.mean.shape[1]
        out, size = np.empty((6, count)), max(1, _BLOCK // len(self.weights))
        if size >= count:
            self._summarise(out)
        else:
            parts = (slice(start, start + size) for start in range(0, count, size))
            in_threads(lambda part: self.take(part)._summarise(out[:, part]), parts)
        return out

    def ppf(self, shares: Floats) -> Floats:
        """The quantiles at these probabilities: (shares, targets)."""
        scores, (mean, sd) = special.ndtri(shares)[:, None], self.moments[:2]
        out = mean + sd * scores
        for chosen, part in self._smoothed():
            out[:, chosen] = part.quantiles(scores, out[:, chosen])
        return out

    def cdf(self, x: Floats) -> Floats:
        """The inverse of `ppf`, at x of shape (points, targets)."""
        out = np.empty(x.shape)
        for chosen, part in self._smoothed():
            out[:, chosen] = [part.at(line)[0] for line in x[:, chosen]]
        return np.clip(out, 0, 1)

    def _is_mild(self) -> Bools:
        return np.zeros(self.mean.shape[1], bool)

    def _summarise(self, out: Floats) -> None:
        mean, sd, skew, kurtosis = self.moments
        out[0], out[1] = mean, sd
        z = _SCORES
        out[2:5] = mean + sd * (z + (z**2 - 1) / 6 * skew + (z**3 - 3 * z) / 24 * kurtosis)
        out[5] = mean - sd * skew / 2
        hard = np.flatnonzero(~self._is_mild())
        size = max(1, _BLOCK // (4 * len(self.weights)))
        for start in range(0, len(hard), size):
            targets = hard[start : start + size]
            for chosen, part in self.take(targets)._smoothed():
                out[2:5, targets[chosen]] = found = part.quantiles(
                    _SCORES, out[2:5, targets[chosen]]
                )
                out[5, targets[chosen]] = part._mode(found)

    def _smoothed(self) -> list[tuple[Ints | slice, "Mixture"]]:
        """Groups of targets, in which those with gaps between the components have them filled.

        A target that moves much with θ would be a row of spikes, and most of all in a long tail.
        """
        weights = self.weights
        between, within = weights @ (self.mean - self.moments[0]) ** 2, weights @ self.sd**2
        if not (moving := between > within).any():
            return [(slice(None), self)]
        shaped = moving & (self._heterogeneity() > 1) & ~self._is_mild() & bool(self._infill)
        extra = min(float(weights @ weights), 0.3) * between - within
        lumpy, groups = (extra > 0) & ~shaped, list[tuple[Ints | slice, Mixture]]()
        if len(chosen := np.flatnonzero(shaped)):
            groups.append((chosen, self.take(chosen)._filled_in()))
        if len(chosen := np.flatnonzero(lumpy)):
            groups.append((chosen, self.take(chosen)._widened(extra[chosen])))
        if len(chosen := np.flatnonzero(~(shaped | lumpy))):
            groups.append((chosen, self.take(chosen)))
        return groups

    def _heterogeneity(self) -> Floats:
        """Cochran's Q. Components that lie far out only because they are wide add little to it."""
        precisions = self.weights[:, None] / self.sd**2
        centre = (precisions * self.mean).sum(axis=0) / precisions.sum(axis=0)
        return (precisions * (self.mean - centre) ** 2).sum(axis=0)

    def _filled_in(self) -> "Mixture":
        assert self._infill
        centre = self.moments[0]
        weights, apart, sd, skew = self._infill.components(self.mean - centre, self.sd, self.skew)
        return SkewMixture(weights, centre + apart, sd, skew)

    def _widened(self, extra: Floats) -> "Mixture":
        """Components with this much more variance, drawn together (West, 1993).

        That keeps the first three moments, which are all that a nearly normal target needs.
        """
        weights, apart = self.weights, self.mean - self.moments[0]
        shrink, sd = np.sqrt(1 - extra / (weights @ apart**2)), np.sqrt(self.sd**2 + extra)
        lost = weights @ (apart**3 * (1 - shrink**3) + 3 * (1 - shrink) * apart * self.sd**2)
        skew = (self.skew * self.sd**3 + lost) / sd**3
        return SkewMixture(weights, self.mean - (1 - shrink) * apart, sd, skew)

    def quantiles(self, scores: Floats, start: Floats) -> Floats:
        """Newton's method on normal scores, where the cdf is nearly straight, within a bracket."""
        low = np.broadcast_to((self.mean - 10 * self.sd).min(axis=0), start.shape)
        high = np.broadcast_to((self.mean + 10 * self.sd).max(axis=0), start.shape)
        x = np.clip(start, low, high)
        for _ in range(60):
            cdf, pdf = self.at(x)
            z = special.ndtri(np.clip(cdf, 1e-15, 1 - 1e-15))
            miss = z - scores
            low, high = np.where(miss < 0, x, low), np.where(miss > 0, x, high)
            with np.errstate(all="ignore"):
                x = x - miss * np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * pdf)
            x = np.where((x >= low) & (x <= high), x, (low + high) / 2)
            if np.abs(miss).max() < 1e-3:
                break
        return x

    def _mode(self, quantiles: Floats) -> Floats:
        low, middle, high = quantiles
        grid = np.linspace(-1, 1, 7)[:, None]
        x = middle + grid * np.where(grid < 0, middle - low, high - middle) * 0.9
        targets = np.arange(len(middle))
        for zoom in range(2):
            pdf = self.pdf(x)
            best = np.clip(pdf.argmax(axis=0), 1, len(x) - 2)
            left, centre, right = (x[best + k, targets] for k in (-1, 0, 1))
            if not zoom:
                x = left + (grid + 1) / 2 * (right - left)
        a, b, c = (pdf[best + k, targets] for k in (-1, 0, 1))
        offset = (a - c) / np.minimum(a - 2 * b + c, -1e-300)
        return centre + np.clip(offset / 2, -1, 1) * (right - centre)

    def marginal(self) -> Marginal:
        """Of the only target."""
        mean, sd = self.moments[:2]
        scores = np.linspace(-4.75, 4.75, 77)[:, None]
        ((_, smooth),) = self._smoothed()
        knots = np.unique(smooth.quantiles(scores, mean + sd * scores))
        grid = np.interp(np.arange(8 * len(knots) - 7) / 8, np.arange(len(knots)), knots)
        # Tabulating the cdf keeps the mass right even beside a spike that no grid resolves.
        z = special.ndtri(np.clip(smooth.at(grid[:, None])[0][:, 0], 1e-12, 1 - 1e-12))
        z, first = np.unique(np.maximum.accumulate(z), return_index=True)
        marginal = Marginal(z, -(z**2) / 2, lambda t: np.interp(t, z, grid[first]))
        return marginal.with_moments(float(mean[0]), float(sd[0]))


class SkewMixture(Mixture):
    """Components with given mean, sd and skewness, in Wilson and Hilferty's cube-root form."""

    def __init__(
        self, weights: Floats, mean: Floats, sd: Floats, skew: Floats | None = None
    ) -> None:
        self.weights, self.mean, self._normal = weights, mean, skew is None
        self.sd = np.maximum(sd, 1e-15 * np.abs(mean) + 1e-100)
        self.skew = np.broadcast_to(0.0, mean.shape) if skew is None else np.clip(skew, -1.4, 1.4)

    def _take(self, targets: Ints | slice) -> "SkewMixture":
        skew = None if self._normal else self.skew[:, targets]
        return SkewMixture(self.weights, self.mean[:, targets], self.sd[:, targets], skew)

    def _is_mild(self) -> Bools:
        return is_mild(*self.moments[2:])

    def _summarise(self, out: Floats) -> None:
        if self._normal and len(self.weights) == 1:
            out[0] = out[5] = self.mean[0]
            out[1], out[2:5] = self.sd[0], self.mean + _SCORES * self.sd
        else:
            super()._summarise(out)

    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        z, densities = self._scores(x)
        return special.ndtr(z), densities

    def pdf(self, x: Floats) -> Floats:
        return self.weights @ self._scores(x[..., None, :])[1]

    def _scores(self, x: Floats) -> tuple[Floats, Floats]:
        """Each component's normal score and density."""
        z, scale = (x - self.mean) / self.sd, self.sd * math.sqrt(2 * math.pi)
        if not self._normal:
            root = np.cbrt(1 + self.skew / 2 * z)
            z = 3 * z / (root * (root + 1) + 1) + self.skew / 6
            scale = scale * np.maximum(root * root, 0.05)
        return z, np.exp(-0.5 * z * z) / scale

    def atoms(self) -> tuple[Floats, Floats]:
        z, weights = (a[:, None, None] for a in hermegauss(15 if self.sd.max() < 1 else 41))
        z = z - self.skew / 6
        bend = self.skew / 6 * z
        return self.mean + self.sd * z * (1 + bend + bend**2 / 3), weights / weights.sum()


class TableMixture(Mixture):
    """Components whose log densities are tabulated, evenly from `low` to `high`, on a last axis."""

    def __init__(self, weights: Floats, low: Floats, high: Floats, log_density: Floats) -> None:
        self.weights, self._low, self._high, self._table = weights, low, high, log_density
        log_density = np.maximum(log_density - log_density.max(-1, keepdims=True), -60)
        grid, fine = refine_table(np.linspace(0, 1, log_density.shape[-1]), log_density, 3)
        pdf = np.exp(fine)
        self._grid, self._mass = grid, pdf / pdf.sum(-1, keepdims=True)
        self._cdf = np.cumsum(self._mass, axis=-1) - self._mass / 2
        first = self._mass @ grid
        apart = grid - first[..., None]
        variance = np.vecdot(self._mass, apart**2)
        self.mean, self.sd = low + (high - low) * first, (high - low) * np.sqrt(variance)
        self.skew = np.vecdot(self._mass, apart**2 * apart) / variance**1.5

    def _take(self, targets: Ints | slice) -> "TableMixture":
        parts = (part[:, targets] for part in (self._low, self._high, self._table))
        return TableMixture(self.weights, *parts)

    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        cells = len(self._grid) - 1
        width = (self._high - self._low) / cells
        place = (x - self._low) / width
        cell = np.clip(place, 0, cells - 1).astype(np.intp)
        t = np.clip(place - cell, 0, 1)
        cell += np.arange(self._low.size).reshape(self._low.shape) * (cells + 1)
        left, right = self._mass.take(cell), self._mass.take(cell + 1)
        cdf = self._cdf.take(cell) + t * (left + t * (right - left) / 2)
        return cdf, (left + t * (right - left)) / width * ((place >= 0) & (place <= cells))

    def atoms(self) -> tuple[Floats, Floats]:
        mass = np.moveaxis(self._mass[..., ::3], -1, 0)
        values = self._low + (self._high - self._low) * self._grid[::3, None, None]
        return values, mass / mass.sum(axis=0)


class RescaledMixture(Mixture):
    """Targets of one shape: each is shift + scale·z, for the only target z of `shape`."""

    def __init__(self, shape: Mixture, shift: Floats, scale: Floats) -> None:
        self.weights, self._shape, self._shift, self._scale = shape.weights, shape, shift, scale
        self.mean, self.sd = shift + scale * shape.mean, scale * shape.sd
        self.skew = np.broadcast_to(shape.skew, shift.shape)

    def _take(self, targets: Ints | slice) -> "RescaledMixture":
        return RescaledMixture(self._shape, self._shift[:, targets], self._scale[:, targets])

    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        cdf, pdf = self._shape.components_at((x - self._shift) / self._scale)
        return cdf, pdf / self._scale

    def atoms(self) -> tuple[Floats, Floats]:
        values, mass = self._shape.atoms()
        return self._shift + self._scale * values, mass


def is_mild(skew: Floats, kurtosis: Floats) -> Bools:
    """Where the Cornish–Fisher expansion is within 0.01 sd."""
    return (np.abs(skew) < 0.3) & (np.abs(kurtosis) < 0.35)


def highest(grid: Floats, heights: Floats) -> Floats:
    """The top of a parabola through the best three of evenly spaced points, along axis 0."""
    best, targets = np.clip(heights.argmax(axis=0), 1, len(grid) - 2), np.arange(grid.shape[1])
    a, b, c = (heights[best + k, targets] for k in (-1, 0, 1))
    step = np.nan_to_num((a - c) / np.minimum(a - 2 * b + c, -1e-300) / 2)
    return grid[best, targets] + np.clip(step, -1, 1) * (grid[1] - grid[0])
