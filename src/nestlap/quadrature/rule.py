"""Weighted points that stand for a density."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, weighted_covariance
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.marginal import Marginal
from nestlap.quadrature.peaks import Peak

#: Points (batch, d) to log densities, NaN where they cannot be had, and the logs of `inflation`.
Integrand = Callable[[Floats], tuple[Floats, Floats]]
#: How far scattered points are spread, in sds.
_BLUR = 0.03


@dataclass(frozen=True, eq=False)
class Rule:
    """∫ f(θ) p(θ) dθ ≈ Σ f(point)·exp(log_weight), for an unnormalised density p."""

    points: Floats
    log_weights: Floats
    _: KW_ONLY
    #: On a lattice, each point's cell width along each axis; None for scattered points.
    widths: Floats | None = None
    #: Those in which the density is smooth, if they are not θ itself.
    coordinates: Coordinates | None = None
    #: At each point, a variance of the latent field relative to that at the mode. Its mean can
    #: rest on points of next to no weight, as where a field may trade off with the intercept.
    inflation: Floats | None = None

    @cached_property
    def log_mass(self) -> float:
        top = self.log_weights.max()
        return float(top + np.log(np.exp(self.log_weights - top).sum()))

    @cached_property
    def weights(self) -> Floats:
        """Normalised."""
        return np.exp(self.log_weights - self.log_mass)

    @property
    def mean(self) -> Floats:
        return self.weights @ self.points

    @property
    def covariance(self) -> Floats:
        return weighted_covariance(self.points, self.weights)

    @property
    def relative_inflation(self) -> Floats:
        """With a mean of 1."""
        if self.inflation is None:
            return np.ones(len(self.points))
        return self.inflation / (self.weights @ self.inflation)

    def reweighted(self, log_factors: Floats | float) -> "Rule":
        return replace(self, log_weights=self.log_weights + log_factors)

    def axis_marginal(
        self, axis: int, transform: Callable[[Floats], Floats], tail_index: float = math.inf
    ) -> Marginal:
        """On a lattice: the distribution of a monotone function of one entry of θ."""
        assert self.widths is not None
        own = (self.coordinates or Coordinates.plain(self.points.shape[1]))[axis]
        theta, position = np.unique(self.points[:, axis], return_inverse=True)
        density = np.bincount(position, self.weights / self.widths[:, axis]) / own.slope(theta)
        u, heights = own(theta[density > 0]), np.log(density[density > 0])
        if len(u) == 1:  # all that the rule knows is the cell
            width = self.widths[self.weights.argmax(), axis] * own.slope(theta[density > 0])
            u, heights = u + width * np.array([-0.49, 0, 0.49]), np.array([-2.0, 0, -2])
        for bound, end in (own.low, slice(None)), (own.high, slice(None, None, -1)):
            near, known = u[end], heights[end]
            # The last node lies half a cell from a bound, and a parabola leads on to it.
            if len(u) > 2 and abs(near[0] - bound) < 0.75 * abs(near[1] - near[0]):
                edge = bound + 1e-3 * (near[0] - bound)
                slopes = np.diff(known[:3]) / np.diff(near[:3])
                slope = slopes[0] + (edge - near[1]) * np.diff(slopes)[0] / (near[2] - near[0])
                height = known[0] + np.clip((edge - near[0]) * slope, -3, 1.5)
                u, heights = np.append(edge, near)[end], np.append(height, known)[end]
        return Marginal(u, heights, lambda t: transform(own.theta(t)), tail_index)

    def spread(self, picked: Ints, normal: Floats) -> Floats:
        """Those points, moved by standard normal noise so that the marginals are continuous.

        The axes are spread with the rule's own correlation, which keeps them on a thin ridge.
        """
        root = np.linalg.cholesky(self.covariance + 1e-12 * np.eye(len(self.mean)))
        noise = normal @ root.T
        if self.widths is None:
            apart = self.points[picked] - self.mean
            return self.mean + np.sqrt(1 - _BLUR**2) * apart + _BLUR * noise
        within = special.ndtr(-noise / np.linalg.norm(root, axis=1))
        out = np.empty_like(noise)
        for axis, values in enumerate(self.points.T):
            position = np.unique(values, return_inverse=True)[1]
            mass, cell = np.bincount(position, self.weights), position[picked]
            share = np.clip(np.cumsum(mass)[cell] - mass[cell] * within[:, axis], 1e-9, 1 - 1e-9)
            out[:, axis] = self.axis_marginal(axis, np.positive).ppf(share)
        return out

    def shares(self, peaks: Sequence[Peak]) -> Floats:
        """The mass that belongs to each peak."""
        if len(peaks) == 1:
            return np.ones(1)
        # Heavy-tailed, because the tails of log variances are.
        nearness = np.array(
            [p.log_density - 4 * np.log1p(p.distance(self.points) / 4) for p in peaks]
        )
        nearness -= np.array([[0.8 * peak.log_density] for peak in peaks])
        return np.bincount(nearness.argmax(axis=0), self.weights, len(peaks)).astype(float)


def spread_of(values: Floats, weights: Floats) -> float:
    """The weighted standard deviation."""
    return float(np.sqrt(weights @ (values - weights @ values) ** 2))
