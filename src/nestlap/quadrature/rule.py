"""Weighted points that stand for a density."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nestlap.arrays import Floats
from nestlap.quadrature.peaks import Peak


@dataclass(frozen=True, eq=False)
class Rule:
    """∫ f(θ) p(θ) dθ ≈ Σ f(point)·exp(log_weight), for an unnormalised density p."""

    points: Floats
    log_weights: Floats
    #: Of `log_mass`.
    error: float = 0.0
    #: On a lattice, each point's cell width along each axis; None for scattered points.
    widths: Floats | None = None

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
        apart = self.points - self.mean
        return (apart.T * self.weights) @ apart

    def reweighted(self, log_factors: Floats, error: float = 0.0) -> "Rule":
        return replace(self, log_weights=self.log_weights + log_factors, error=self.error + error)

    def axis_density(self, axis: int) -> tuple[Floats, Floats]:
        """On a lattice: the values along an axis, and their marginal log density."""
        assert self.widths is not None
        grid, position = np.unique(self.points[:, axis], return_inverse=True)
        with np.errstate(divide="ignore"):
            return grid, np.log(np.bincount(position, self.weights / self.widths[:, axis]))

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
