"""Free coordinates of a term, in which its constraints hold by construction."""

from typing import Protocol

import numpy as np

from nestlap.arrays import Floats


class Basis(Protocol):
    """A linear map B onto a term's constrained subspace, applied along the last axis."""

    @property
    def dimension(self) -> int: ...

    @property
    def log_volume(self) -> float:
        """½ log|BᵀB|."""

    def expand(self, free: Floats) -> Floats:
        """B free."""

    def reduce(self, full: Floats) -> Floats:
        """Bᵀ full."""


class Reflection:
    """Orthonormal coordinates where `constraints @ x = 0`, never stored as a square matrix.

    One block Householder reflection turns the k constraint rows onto the first k axes, which
    are dropped. In a long term, each other axis stays close to its own element.
    """

    log_volume = 0.0

    def __init__(self, constraints: Floats) -> None:
        self.dropped, size = constraints.shape
        self.dimension = size - self.dropped
        normals = np.linalg.qr(constraints.T).Q
        left, _, right = np.linalg.svd(normals[: self.dropped])
        normals[: self.dropped] += left @ right
        self._mirror = np.sqrt(2) * np.linalg.qr(normals).Q

    def expand(self, free: Floats) -> Floats:
        if not self.dropped:
            return free
        full = -(free @ self._mirror[self.dropped :]) @ self._mirror.T
        full[..., self.dropped :] += free
        return full

    def reduce(self, full: Floats) -> Floats:
        if not self.dropped:
            return full
        return full[..., self.dropped :] - full @ self._mirror @ self._mirror[self.dropped :].T


class Rotation:
    """The `directions` (columns) within the coordinates of a reflection."""

    def __init__(self, reflection: Reflection, directions: Floats) -> None:
        self.dimension = reflection.dimension
        self.log_volume = float(np.linalg.slogdet(directions).logabsdet)
        self.rows = np.ascontiguousarray(reflection.expand(directions.T))

    def expand(self, free: Floats) -> Floats:
        return free @ self.rows

    def reduce(self, full: Floats) -> Floats:
        return full @ self.rows.T
