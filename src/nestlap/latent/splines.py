"""Cubic splines under a penalty on their integrated squared second derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.base import LatentModel
from nestlap.priors import Hyperparameter


@dataclass(frozen=True, eq=False)
class CubicBasis:
    """B-splines between rising `knots`. In a cyclic basis the last knot is the first again."""

    knots: Floats
    cyclic: bool

    @cached_property
    def _splines(self) -> Any:
        from scipy.interpolate import BSpline  # slow to import

        knots, size = self.knots, len(self.knots) + 2
        if not self.cyclic:
            return BSpline(np.pad(knots, 3, "edge"), np.eye(size), 3)
        period = knots[-1] - knots[0]
        around = np.r_[knots[-4:-1] - period, knots, knots[1:4] + period]
        return BSpline(around, np.eye(size - 3)[np.arange(size) % (size - 3)], 3)

    def at(self, points: Floats, derivative: int = 0) -> Floats:
        """Each function's values, as columns, at points between the outer knots."""
        return self._splines(points, derivative)

    def products(self, derivative: int) -> Floats:
        """The banded matrix ∫ bᵢ⁽ᵈ⁾ bⱼ⁽ᵈ⁾. Four Gauss points an interval are exact."""
        (nodes, weights), halves = np.polynomial.legendre.leggauss(4), np.diff(self.knots) / 2
        points = self.knots[:-1, None] + np.outer(halves, nodes + 1)
        root = self.at(points.ravel(), derivative) * np.outer(halves, weights).reshape(-1, 1) ** 0.5
        return root.T @ root

    @property
    def lines(self) -> Floats:
        """The coefficients of a constant and, unless the basis is cyclic, of a straight line."""
        if self.cyclic:
            return np.ones((len(self.knots) - 1, 1))
        centres = np.convolve(self._splines.t[1:-1], np.ones(3) / 3, "valid")
        return np.vander(centres, 2, increasing=True)


@dataclass(frozen=True, eq=False)
class Penalty:
    """The precision Σ matrices[j]/sdⱼ² of coefficients that meet the `constraints`.

    The constraints fix their position along the `null` directions, which no matrix penalises. On
    the rest the matrices are diagonal together: the log determinant is `log_det` plus
    Σᵢ log Σⱼ spectra[j, i]/sdⱼ².
    """

    matrices: tuple[Sparse, ...]
    null: Floats
    constraints: Floats
    spectra: Floats
    log_det: float

    @classmethod
    def of(cls, matrices: Sequence[Floats], null: Floats, gram: Floats) -> "Penalty":
        """From one or two matrices, for a curve whose mean square over the rows is βᵀ gram β.

        The curve is orthogonal over the rows to the null directions, and at sds of 1 its expected
        mean square is 1.
        """
        constraints = null.T @ gram
        free = linalg.null_space(constraints)
        whole = free.T @ sum(matrices) @ free
        scale = np.trace(linalg.solve(whole, free.T @ gram @ free, assume_a="pos"))
        spectra = np.ones((1, len(whole)))
        if len(matrices) == 2:
            shares = linalg.eigvalsh(free.T @ matrices[0] @ free, whole)
            # Rounding must not penalise a direction that one of the matrices leaves alone.
            shares = np.where(np.abs(shares - shares.round()) < 1e-10, abs(shares.round()), shares)
            spectra = np.array([shares, 1 - shares])
        scaled = tuple(sparse.csr_array(scale * matrix) for matrix in matrices)
        return cls(scaled, null, constraints, spectra, float(np.linalg.slogdet(scale * whole)[1]))


@dataclass(frozen=True, eq=False)
class Penalised(LatentModel):
    """Independent curves, each with its own run of `sds`, one for each matrix of the `penalty`.

    A curve's coefficients are followed by `trends` elements, which stand for the directions that
    the penalty leaves alone. These are N(0, trend_sd²), or flat if that is None.
    """

    penalty: Penalty
    sds: tuple[Hyperparameter, ...]
    trends: int
    trend_sd: float | None

    @property
    def curves(self) -> int:
        return len(self.sds) // len(self.penalty.matrices)

    @property
    def size(self) -> int:
        return self.curves * (len(self.penalty.null) + self.trends)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sds

    @property
    def _proper_trends(self) -> int:
        return 0 if self.trend_sd is None else self.trends

    def structures(self) -> list[Sparse]:
        count = len(self.penalty.null)
        size, matrices = count + self.trends, []
        for start in range(0, self.size, size):
            for matrix in self.penalty.matrices:
                own = matrix.tocoo()
                entries = own.data, (own.row + start, own.col + start)
                matrices.append(sparse.csr_array(entries, (self.size, self.size)))
        if self._proper_trends:
            trends = np.flatnonzero(np.arange(self.size) % size >= count)
            entries = np.ones(len(trends)), (trends, trends)
            matrices.append(sparse.csr_array(entries, (self.size, self.size)))
        return matrices

    def coefficients(self, *sds: Floats) -> list[Floats]:
        out = [sd**-2 for sd in sds]
        if self.trends and self.trend_sd is not None:
            out.append(np.full(np.shape(sds[0]), self.trend_sd**-2))
        return out

    def log_det(self, *sds: Floats) -> Floats:
        precisions = np.stack(np.broadcast_arrays(*sds), axis=-1) ** -2.0
        by_curve = precisions.reshape(*precisions.shape[:-1], self.curves, -1)
        constant = self.penalty.log_det - 2 * self._proper_trends * np.log(self.trend_sd or 1)
        return np.log(by_curve @ self.penalty.spectra).sum(axis=(-2, -1)) + self.curves * constant

    def constraints(self) -> Sparse:
        rows = np.pad(self.penalty.constraints, [(0, 0), (0, self.trends)])
        return sparse.csr_array(np.kron(np.eye(self.curves), rows))

    def null_space(self) -> Floats:
        flat = np.eye(self.trends, self.trends - self._proper_trends)
        return np.kron(np.eye(self.curves), linalg.block_diag(self.penalty.null, flat))

    @property
    def flat_directions(self) -> int:
        return self.curves * (self.trends - self._proper_trends)
