"""Piecewise linear functions on triangles, or on the intervals of a line."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.errors import DataError, listing
from nestlap.geometry import meshing
from nestlap.geometry.locate import TOLERANCE, locate


class Mesh:
    """`Mesh(vertices, triangles)` in the plane, or `Mesh(knots)` on a line.

    `vertices` has two columns of coordinates, and each row of `triangles` holds the positions
    of three vertices, counted from 0. `Mesh.around` builds a mesh for given points.
    """

    def __init__(self, vertices: Any, triangles: Any = None) -> None:
        self.vertices = _coordinates(vertices, "vertices")
        if (self.dimension == 2) == (triangles is None):
            raise DataError(
                "Give Mesh two columns of vertices with their triangles, or one column of knots "
                "alone. To build triangles for points, use Mesh.around(points)."
            )
        if triangles is None:
            self.vertices = np.unique(self.vertices, axis=0)
            if len(self) < 2:
                raise DataError("A mesh on a line needs two or more different knots.")
            self.cells: Ints = np.arange(len(self) - 1)[:, None] + np.arange(2)
        else:
            self.cells = _checked_triangles(triangles, len(self))
            lengths = np.einsum("ijk,ijk->i", self._sides, self._sides)
            if len(flat := np.flatnonzero(self._volumes <= 1e-12 * lengths)):
                raise DataError(
                    f"The triangles {listing(flat.tolist())} have no area. Remove them."
                )

    def __len__(self) -> int:
        return len(self.vertices)

    def __repr__(self) -> str:
        cells = "triangles" if self.dimension == 2 else "intervals"
        return f"Mesh({len(self):,} vertices, {len(self.cells):,} {cells})"

    @classmethod
    def around(
        cls, points: Any, *, max_edge: float | None = None, margin: float | None = None
    ) -> "Mesh":
        """A mesh that is fine among the points and coarse in a margin around them.

        `max_edge` is the length of the longer edges among the points, and should be below a
        third of the field's range. The `margin` keeps the boundary, where the variance is too
        large, away from the data. Both default to shares of the points' extent. Two dimensions
        need the `mesh` extra.
        """
        points = _coordinates(points, "points")
        for name, value in ("max_edge", max_edge), ("margin", margin):
            if value is not None and not 0 < value < math.inf:
                raise DataError(f"A mesh's {name} must be a positive number, not {value!r}.")
        if not np.ptp(points, axis=0).any():
            raise DataError("A mesh needs two or more different points to be built around.")
        return cls(*meshing.around(points, max_edge, margin))

    @property
    def dimension(self) -> int:
        return self.vertices.shape[1]

    @property
    def triangles(self) -> Ints | None:
        """The `cells` of a mesh in the plane."""
        return self.cells if self.dimension == 2 else None

    @cached_property
    def _sides(self) -> Floats:
        """The side opposite each corner of each triangle."""
        corners = self.vertices.take(self.cells, axis=0)
        return corners.take([2, 0, 1], axis=1) - corners.take([1, 2, 0], axis=1)

    @cached_property
    def _volumes(self) -> Floats:
        if self.dimension == 1:
            return np.diff(self.vertices[:, 0])
        a, b = self._sides[:, 0], self._sides[:, 1]
        return np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2

    @cached_property
    def mass(self) -> Floats:
        """The integral of each vertex's basis function."""
        corners = self.dimension + 1
        shares = np.repeat(self._volumes / corners, corners)
        return np.bincount(self.cells.ravel(), shares).astype(float)

    @cached_property
    def stiffness(self) -> Sparse:
        """The integrals of the products of the basis functions' gradients."""
        if self.dimension == 1:
            first, second, values = *self.cells.T, -1 / self._volumes
        else:
            following = self._sides.take([1, 2, 0], axis=1)
            values = np.einsum("ijk,ijk->ij", self._sides, following) / (4 * self._volumes[:, None])
            first, second = self.cells, self.cells.take([1, 2, 0], axis=1)
        entries = values.ravel(), (first.ravel(), second.ravel())
        links = sparse.csr_array(entries, shape=(len(self), len(self)))
        links = links + links.T
        return sparse.csr_array(links - sparse.diags_array(links.sum(axis=1)))

    def basis(self, points: Any) -> Sparse:
        """The matrix that maps values at the vertices to values at the points."""
        points = _coordinates(points, "points")
        if points.shape[1] != self.dimension:
            raise DataError(
                f"The mesh has {self.dimension} coordinates but the points have {points.shape[1]}."
            )
        if self.dimension == 1:
            knots = self.vertices[:, 0]
            cell = np.searchsorted(knots[1:-1], points[:, 0])
            share = (points[:, 0] - knots[cell]) / self._volumes[cell]
            weights = np.column_stack([1 - share, share])
        else:
            cell, weights = locate(self.vertices, self.cells, points)
        if len(outside := np.flatnonzero(weights.min(axis=1) < -TOLERANCE)):
            places = [
                f"({', '.join(f'{x:.7g}' for x in points[row])}) in row {row}"
                for row in outside[:5]
            ]
            raise DataError(
                f"{len(outside):,} of the points lie outside the mesh: {', '.join(places)}. Check "
                "the order and units of the coordinates, or give a mesh that covers them, such as "
                "nl.Mesh.around(all_points)."
            )
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        entries = weights.ravel(), self.cells[cell].ravel(), starts
        return sparse.csr_array(entries, shape=(len(points), len(self))).sorted_indices()

    def to_arrays(self) -> dict[str, Any]:
        """The arguments that rebuild this mesh, for saving."""
        return {"vertices": self.vertices, "triangles": self.triangles}

    @classmethod
    def from_arrays(cls, vertices: Floats, triangles: Ints | None = None) -> "Mesh":
        """The inverse of `to_arrays`."""
        return cls(vertices, triangles)


def _coordinates(values: Any, what: str) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} of a mesh must be numbers: {error}.") from error
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or array.shape[1] not in (1, 2) or not len(array):
        raise DataError(f"The {what} need one or two columns, not the shape {array.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(array).all(axis=1))):
        raise DataError(f"The {what} in rows {listing(bad.tolist())} are missing or infinite.")
    return array


def _checked_triangles(triangles: Any, vertices: int) -> Ints:
    given = np.asarray(triangles)
    if given.ndim != 2 or given.shape[1] != 3 or given.dtype.kind not in "iuf":
        raise DataError(f"Triangles need three columns of integers, not the shape {given.shape}.")
    valid = (given >= 0) & (given < vertices) & (given == np.floor(given))
    if len(bad := np.flatnonzero(~valid.all(axis=1))):
        raise DataError(
            f"The triangles {listing(bad.tolist())} name vertices that do not exist. Number the "
            f"vertices from 0 to {vertices - 1}; subtract 1 from triangles that come from R."
        )
    cells = given.astype(np.intp)
    if len(unused := np.flatnonzero(np.bincount(cells.ravel(), minlength=vertices) == 0)):
        raise DataError(f"The vertices {listing(unused.tolist())} are in no triangle. Remove them.")
    return cells
