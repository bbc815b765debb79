"""Satterthwaite's degrees of freedom, for the coefficients of a Gaussian model.

An estimated variance v is taken as a multiple of a χ² with 2v²/Var(v) degrees of freedom, and
Var(v) comes from the curvature of the likelihood in the hyperparameters. Several combinations are
joined by the rule of Fai and Cornelius (1996), as in lmerTest.
"""

import numpy as np

from nestlap.arrays import Floats
from nestlap.linalg.dense import inverse_root
from nestlap.ml.estimate import Maximum
from nestlap.ml.surfaces import Integrated
from nestlap.quadrature.curvature import positive_definite


class Satterthwaite:
    """Weights are on the coefficients as users see them, with a combination on each line."""

    def __init__(self, maximum: Maximum) -> None:
        surface, count = maximum.surface, maximum.count
        assert isinstance(surface, Integrated)
        self._report, self._root = maximum.report, maximum.axes @ maximum.root[:count]
        vectors, sds, _ = np.linalg.svd(maximum.root[count:], full_matrices=False)
        vectors, lengths = vectors.T[sds > 1e-12], np.minimum(3e-4 * sds[sds > 1e-12, None], 3e-3)
        points = maximum.point[count:] + np.vstack([lengths * vectors, -lengths * vectors])
        # Near a boundary the search's own one-sided differences are too rough for this.
        curvature = -np.subtract(*np.split(surface(points)[1], 2)) @ vectors.T / (2 * lengths)
        found = surface.coefficients(np.vstack([points, maximum.point[count:]]))[1][:-1]
        slopes = np.subtract(*np.split(found, 2)) / (2 * lengths[..., None])
        #: The change in the coefficients' covariance along independent errors of one sd.
        self._changes = np.tensordot(inverse_root(positive_definite(curvature))[0], slopes, 1)

    def each(self, weights: Floats) -> Floats:
        """For the t test of each combination."""
        own = weights @ self._report
        changes = np.vecdot(own @ self._changes, own)
        return 2 * np.square(own @ self._root).sum(-1) ** 2 / np.square(changes).sum(0)

    def together(self, weights: Floats) -> float:
        """For the denominator of the F test of independent combinations."""
        axes = np.linalg.svd(weights @ self._report @ self._root, full_matrices=False).U
        each = self.each(axes.T @ weights)
        if np.allclose(each, each[0], rtol=1e-6):
            return float(each[0])
        if each.min() <= 2:
            return 2.0
        excess = np.sum(2 / (each - 2))
        return float(2 * (excess + len(each)) / excess)
