"""A mixture whose components have each gone through a rising function of their own."""

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.quadrature.mixture import Mixture, is_mild


class WarpedMixture(Mixture):
    """The functions have the values `table`, of shape (components, points), on an even `grid`.

    One that levels off piles a component up at its bound, which three moments would not show.
    """

    def __init__(self, base: Mixture, grid: Floats, table: Floats) -> None:
        self.weights, self._base, self._grid, self._table = base.weights, base, grid, table
        self._infill = base._infill
        values, mass = self.atoms()
        self.mean = (mass * values).sum(axis=0)
        apart = values - self.mean
        squares = mass * apart**2
        self.sd = np.maximum(np.sqrt(squares.sum(axis=0)), 1e-15 * np.abs(self.mean) + 1e-50)
        self.skew = (squares * apart).sum(axis=0) / self.sd**3
        self._fourth = (squares * apart**2).sum(axis=0) - 3 * self.sd**4

    def _take(self, targets: Ints | slice) -> "WarpedMixture":
        return WarpedMixture(self._base.take(targets), self._grid, self._table)

    def _is_mild(self) -> Bools:
        _, sd, skew, kurtosis = self.moments
        return is_mild(skew, np.abs(kurtosis) + np.abs(self.weights @ self._fourth) / sd**4)

    def _warped(self, x: Floats) -> tuple[Floats, Floats]:
        """The functions and their slopes, at x of shape (..., components, targets)."""
        step, cells = self._grid[1] - self._grid[0], len(self._grid) - 1
        place = np.clip((x - self._grid[0]) / step, 0, cells - 1e-9)
        cell = np.nan_to_num(place).astype(np.intp)
        at = cell + np.arange(len(self._table))[:, None] * (cells + 1)
        left = self._table.take(at)
        rise = self._table.take(at + 1) - left
        return left + (place - cell) * rise, rise / step

    def components_at(self, x: Floats) -> tuple[Floats, Floats]:
        lines = np.moveaxis(np.broadcast_arrays(x, self.mean)[0], -2, 0)
        each = zip(lines, self._table, strict=True)
        back = np.stack([np.interp(line, own, self._grid) for line, own in each], axis=-2)
        (cdf, pdf), slopes = self._base.components_at(back), self._warped(back)[1]
        return cdf, pdf / np.where(slopes > 0, slopes, np.inf)

    def atoms(self) -> tuple[Floats, Floats]:
        values, mass = self._base.atoms()
        return self._warped(values)[0], mass
