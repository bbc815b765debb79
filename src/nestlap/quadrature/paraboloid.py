"""A function known at a centre, and at one point on either side of it along each of d axes."""

import numpy as np

from nestlap.arrays import Floats


class Paraboloid:
    """The parabola along each axis, summed. It runs straight from `reach` times the points' span.

    `design` lists the centre, the d points on one side, and then the d opposite ones.
    """

    #: The points leave nothing over to estimate it from.
    error = 0.0

    def __init__(self, design: Floats, values: Floats, reach: float = 3.0) -> None:
        d = design.shape[1]
        self._centre, self._to_axes = design[0], np.linalg.inv(design[1 : d + 1] - design[0])
        self._level, up, down = values[0], values[1 : d + 1], values[d + 1 :]
        self._slope, self._bend, self._reach = (up - down) / 2, up + down - 2 * values[0], reach
        self.hessian = self._to_axes * self._bend @ self._to_axes.T

    def place(self, points: Floats) -> Floats:
        """Coordinates in which the design's points lie at ±1."""
        return (points - self._centre) @ self._to_axes

    def __call__(self, points: Floats) -> Floats:
        u = self.place(points)
        near = np.clip(u, -self._reach, self._reach)
        return self._level + u @ self._slope + (near * (u - near / 2)) @ self._bend

    def gradient(self, points: Floats) -> Floats:
        near = np.clip(self.place(points), -self._reach, self._reach)
        return (self._slope + near * self._bend) @ self._to_axes.T
