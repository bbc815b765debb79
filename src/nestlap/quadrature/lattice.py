"""The trapezoid rule on a lattice that grows from the peaks until the tails are spent."""

from collections.abc import Sequence

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.quadrature.peaks import FARTHEST, LogDensity, Peak
from nestlap.quadrature.rule import Rule

#: The lattice reaches this far below the highest weight.
_DEPTH = 10.5
#: The log of a scale parameter has a cliff about this wide, however broad its peak is.
_WIDEST_STEP = 0.45
_MOST_CELLS = 3_000_000


def lattice_rule(
    log_density: LogDensity,
    peaks: Sequence[Peak],
    tail_powers: Floats,
    most: int,
    coarse: bool = False,
) -> Rule | None:
    """None if it would take more than `most` points.

    The upper tail of axis j is followed until exp(tail_powers[j]·θⱼ) times the density is spent,
    so that moments converge. An axis is refined while its every other plane gives another sum.
    A `coarse` lattice trades the fourth digit for a third of the points in three dimensions.
    """
    heavy = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - 9]
    centre = peaks[0].point
    # Cells widen beyond about `reach` from the centre, which shortens exponential tails.
    reach = 3 * np.max([np.abs(p.point - centre) + np.minimum(p.sd, 3) for p in peaks], axis=0)
    # Along a ridge they must stay narrow for longer, or they would step over it.
    reach *= np.minimum(peaks[0].sd * np.sqrt(peaks[0].curvature.diagonal()), 3)
    steps = np.min([0.95 / np.sqrt(p.curvature.diagonal()) for p in heavy], axis=0)
    steps, rule = np.minimum(steps, _WIDEST_STEP) * (1.3 if coarse else 1), None
    depth, tolerated = (8.0, 0.2) if coarse else (_DEPTH, 0.05)
    for _ in range(4):
        lattice = _Lattice(centre, steps, reach, depth)
        if not lattice.grow(log_density, peaks, tail_powers, most):
            break
        rule, roughness = lattice.rule()
        cliffs = lattice.mass_at_cliffs() > tolerated / 15
        if (roughness < tolerated).all() and not cliffs.any():
            break
        reach = np.where(cliffs, 3 * reach, reach)
        steps = np.where(roughness < 0.6 * tolerated, steps, steps * 0.55)
    return rule


class _Lattice:
    """A box of log weights, NaN where not yet evaluated; `low` is the index of its corner."""

    def __init__(self, centre: Floats, steps: Floats, reach: Floats, depth: float) -> None:
        self.centre, self.steps, self.reach, self.depth = centre, steps, reach, depth
        self.low = np.zeros(len(centre), np.intp)
        self.box = np.full((1,) * len(centre), np.nan)

    def place(self, index: Ints) -> tuple[Floats, Floats]:
        """The points, and their cells' widths."""
        scaled = index * (self.steps / self.reach)
        return self.centre + self.reach * np.sinh(scaled), self.steps * np.cosh(scaled)

    def _index(self, points: Floats) -> Floats:
        return np.arcsinh((points - self.centre) / self.reach) * self.reach / self.steps

    def _cover(self, index: Ints) -> bool:
        before = np.maximum(self.low - index.min(axis=0), 0)
        shape = np.maximum(index.max(axis=0) - self.low + 1, self.box.shape) + before
        if shape.prod() > _MOST_CELLS:
            return False
        box = np.full(shape, np.nan)
        box[tuple(map(slice, before, before + self.box.shape))] = self.box
        self.box, self.low = box, self.low - before
        return True

    def _seeds(self, peak: Peak, depth: float) -> Ints:
        radius = np.sqrt(2 * depth) * np.minimum(peak.sd, 0.7)
        ends = np.rint(self._index(peak.point + np.array([-radius, radius]))).astype(np.intp)
        shape = np.minimum(ends[1] - ends[0] + 1, round(_MOST_CELLS ** (1 / len(radius))))
        index = np.indices(shape).reshape(len(shape), -1).T + (ends.sum(0) - shape + 1) // 2
        distance = peak.distance(self.place(index)[0])
        return index[distance <= max(2 * depth, distance.min())]

    def grow(
        self, log_density: LogDensity, peaks: Sequence[Peak], powers: Floats, most: int
    ) -> bool:
        wanted = np.concatenate([self._seeds(p, self.depth if p is peaks[0] else 5) for p in peaks])
        used, d = 0, len(self.centre)
        directions = np.concatenate([np.eye(d, dtype=np.intp), -np.eye(d, dtype=np.intp)])
        while len(wanted):
            if not self._cover(wanted):
                return False
            cells = np.unique(np.ravel_multi_index((wanted - self.low).T, self.box.shape))
            cells = cells[np.isnan(self.box.flat[cells])]
            if (used := used + len(cells)) > most:
                return False
            if not len(cells):
                break
            index = np.column_stack(np.unravel_index(cells, self.box.shape)) + self.low
            points, widths = self.place(index)
            values = log_density(points) + np.log(widths).sum(-1)
            self.box.flat[cells] = values = np.where(np.isfinite(values), values, -np.inf)
            apart = points - self.centre
            height = values + 0.8 * (np.maximum(apart, 0) * powers).max(-1)
            height += self.depth - np.nanmax(self.box)
            height[np.abs(apart).max(-1) > FARTHEST] = 0
            # Well above the floor, the next cells will be needed too: ask for them now.
            strides = [
                index[height > 3 * k, None] + (k + 1) * directions for k in range(3 if d < 3 else 1)
            ]
            wanted = np.concatenate(strides).reshape(-1, d)
        return bool(np.isfinite(self.box).any())

    def _exposed(self, known: Bools) -> Bools:
        """Cells with a neighbour that has no value."""
        padded, out = np.pad(known, 1), np.zeros_like(known)
        inside = [slice(1, -1)] * known.ndim
        for axis in range(known.ndim):
            for side in (slice(2, None), slice(-2)):
                out |= ~padded[(*inside[:axis], side, *inside[axis + 1 :])]
        return out

    def mass_at_cliffs(self) -> Floats:
        """For each axis, the share in widened planes at which the marginal bends sharply."""
        weights = np.nan_to_num(np.exp(self.box - np.nanmax(self.box)))
        shares = np.zeros(weights.ndim)
        for axis, count in enumerate(weights.shape):
            planes = np.moveaxis(weights, axis, 0).reshape(count, -1).sum(-1) + 1e-300
            place = (np.arange(1, count - 1) + self.low[axis]) * self.steps[axis] / self.reach[axis]
            sharp = (np.diff(np.log(planes), 2) < -2.5) & (np.cosh(place) > 2)
            shares[axis] = planes[1:-1][sharp].sum() / planes.sum()
        return shares

    def rule(self) -> tuple[Rule, Floats]:
        """With the relative difference between each axis's odd and even planes."""
        known = np.isfinite(self.box)
        index, log_weights = np.argwhere(known) + self.low, self.box[known]
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        roughness = np.abs(weights @ (1 - 2 * (index % 2)))
        # Halving the step at least squares the trapezoid rule's error.
        error = roughness @ roughness + 2 * weights[self._exposed(known)[known]].sum() + 1e-5
        points, widths = self.place(index)
        error += (
            0.02 * weights[(widths > 2 * self.steps).any(-1)].sum()
        )  # wide cells may skip a ridge
        return Rule(points, log_weights, float(error), widths), roughness
