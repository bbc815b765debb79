"""A cheap stand-in for a dear log density, from values and gradients on slices through a peak."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.quadrature.peaks import FARTHEST, Objective, Peak, positive_definite

#: Interactions between the axes are held constant beyond this many standard deviations.
_TRUSTED = 4.5
#: A slice may rise this far above the nearest knots, and past the last it falls by this a sd.
_OVERSHOOT, _LEAST_FALL = 1.5, 0.02


class Slices:
    """Hermite cubics along each whitened axis, plus the interactions that the gradients show.

    The first 2d + 1 points also give the Hessian, and say how far from Gaussian the peak is.
    """

    def __init__(self, objective: Objective, peak: Peak) -> None:
        self._objective, self._centre, d = objective, peak.point, len(peak.point)
        # The symmetric root keeps each slice as near to its own parameter's axis as it can be.
        values, vectors = np.linalg.eigh(peak.covariance / np.outer(peak.sd, peak.sd))
        self._axes = (vectors * np.sqrt(values)) @ vectors.T * np.minimum(peak.sd, 1.5)
        radius = max(2.0, d**0.5)
        steps = radius * np.concatenate([np.zeros((1, d)), np.eye(d), -np.eye(d)])
        self.points = self._centre + steps @ self._axes
        heights, slopes = self._evaluate(steps)
        self._top, self._slope = heights[0], slopes[0]
        up, down = slopes[1 : d + 1], slopes[d + 1 :]
        hessian, third = (up - down) / (2 * radius), (up + down - 2 * slopes[0]) / radius**2
        # Second differences of the values and of the slopes differ by the fourth derivative.
        bend = (heights[1 : d + 1] + heights[d + 1 :] - 2 * heights[0]) / radius**2
        fourth = 12 * (hessian.diagonal() - bend) / radius**2
        hessian = (hessian + hessian.T) / 2
        np.fill_diagonal(hessian, bend - fourth * radius**2 / 12)
        apart = ~np.eye(d, dtype=bool)
        self._cross, self._third = np.nan_to_num(hessian * apart), np.nan_to_num(third * apart)
        self._nodes = [
            [
                (u * radius, heights[k], slopes[k, j])
                for u, k in ((-1, d + 1 + j), (0, 0), (1, 1 + j))
            ]
            for j in range(d)
        ]
        curvature = positive_definite(-hessian)
        spectrum = np.linalg.eigvalsh(curvature)
        #: Whether the peak's own curvature was about right.
        self.well_scaled = bool(0.45 < spectrum[0] and spectrum[-1] < 2.2)  # noqa: SIM300
        #: The largest standardised third or fourth derivative.
        self.departure = float(np.nan_to_num(np.abs(np.append(third, fourth)).max(), nan=np.inf))
        #: The largest such derivative that joins two axes.
        self.interaction = float(np.abs(self._third).max())
        #: By how much, in sds, the gradients of `extend` have contradicted those interactions.
        self.surprise = 0.0
        self._own = np.nan_to_num(np.maximum(np.abs(third.diagonal()), np.abs(fourth)), nan=np.inf)
        move, inverse = np.linalg.solve(curvature, slopes[0]), np.linalg.inv(self._axes)
        top = heights[0] + 0.5 * move @ slopes[0]
        self.peak = Peak(peak.point + move @ self._axes, top, inverse @ curvature @ inverse.T)

    def _evaluate(self, steps: Floats) -> tuple[Floats, Floats]:
        heights, gradients = self._objective(self._centre + steps @ self._axes)
        return heights, gradients @ self._axes.T

    @property
    def error(self) -> float:
        """Of the log integral: from the tails past the nodes, and from what no slice sees."""
        tails = self._own / np.array([40 if len(nodes) < 5 else 100 for nodes in self._nodes])
        return float(1e-3 + tails.sum() + len(self._nodes) * self.interaction**2 / 4)

    def extend(self, least: float = 0.0) -> None:
        """Follow slices outwards until they have fallen far, and fill in where they are steep.

        An axis is left alone if both its sd and its own departure are below `least`.
        """
        chosen = np.maximum(self._own, np.linalg.norm(self._axes, axis=1)) >= least
        for _ in range(7):
            wanted = []
            for axis in np.flatnonzero(chosen):
                nodes = self._nodes[axis]
                for end, inner in ((nodes[0], nodes[1]), (nodes[-1], nodes[-2])):
                    distance = np.abs(end[0] * self._axes[axis]).max()
                    if self._top - end[1] < 7 and distance < FARTHEST / 2:
                        wanted.append((axis, 1.9 * end[0]))
                    elif not inner[1] - end[1] < 12 and self._top - inner[1] < 5:
                        wanted.append((axis, (end[0] + inner[0]) / 2))
            if not wanted:
                return
            steps = np.array([u * (np.arange(len(self._nodes)) == axis) for axis, u in wanted])
            for (axis, u), height, slope in zip(wanted, *self._evaluate(steps), strict=True):
                self._nodes[axis] = sorted([*self._nodes[axis], (u, height, slope[axis])])
                miss = slope - self._slope - u * (self._cross[axis] + u * self._third[axis])
                weight = np.exp(min(height - self._top, 0) / 4)  # far out, a miss matters less
                miss = np.nan_to_num(weight * np.abs(np.delete(miss, axis)), nan=np.inf)
                self.surprise = max(self.surprise, float(miss.max(initial=0)))

    def __call__(self, points: Floats) -> Floats:
        u = (points - self._centre) @ np.linalg.inv(self._axes)
        drop = np.zeros(len(u))
        for values, nodes in zip(u.T, self._nodes, strict=True):
            table = np.array(nodes)
            drop += self._top - _hermite(values, *table[np.isfinite(table).all(axis=1)].T)
        near = np.clip(u, -_TRUSTED, _TRUSTED)
        together = 0.5 * np.vecdot(near @ self._cross + near**2 @ self._third, near)
        # A polynomial must not raise a false peak far from where it was fitted.
        return self._top - drop + np.minimum(together, 0.55 * np.abs(drop) + 0.3)


def _hermite(x: Floats, knots: Floats, heights: Floats, slopes: Floats) -> Floats:
    """Cubics between the knots, and beyond them falling parabolas that continue the curvature."""
    if len(knots) < 2:
        return heights[0] - 0.5 * (x - knots[0]) ** 2
    widths = np.diff(knots)
    secants = np.diff(heights) / widths
    square = (3 * secants - 2 * slopes[:-1] - slopes[1:]) / widths
    cube = (slopes[:-1] + slopes[1:] - 2 * secants) / widths**2
    first, last = square[0] - cube[0] * widths[0], square[-1] + 4 * cube[-1] * widths[-1]
    square = np.concatenate([[min(first, -1e-4)], square, [min(last, -1e-4)]])
    cube = np.concatenate([[0], cube, [0]])
    piece = np.searchsorted(knots, x)
    left = np.maximum(piece - 1, 0)
    t = x - knots[left]
    curve = heights[left] + t * (slopes[left] + t * (square[piece] + t * cube[piece]))
    # Steep slopes at far knots, as where a slice leaves a ridge, must not raise a false peak.
    ceiling = np.maximum(heights[left], heights[np.minimum(piece, len(knots) - 1)]) + _OVERSHOOT
    beyond = np.maximum(np.maximum(knots[0] - x, x - knots[-1]), 0)
    return np.minimum(curve, ceiling - _LEAST_FALL * beyond)
