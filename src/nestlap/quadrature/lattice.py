"""The trapezoid rule on a lattice that grows from the peaks until the tails are spent."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.quadrature.check import Check, Errors
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import FARTHEST, Peak
from nestlap.quadrature.rule import Integrand, Rule

#: The lattice reaches this far below the highest weight.
_DEPTH = 10.5
#: The log of a scale parameter has a cliff about this wide, however broad its peak is.
_WIDEST_STEP = 0.45
#: An axis is refined while the sums over its odd and even planes differ by more than this.
_ROUGH = 0.05
#: Or while cubics between its planes miss the log density by more than this on average.
_COARSE = 0.012
#: By dimension, the share of the widest safe step that is taken. In few, points cost little.
_FINENESS = 0.6, 0.85, 1.0
#: A skewed density reaches up to this many times as far as the normal at its peak.
_FARTHER = 1.75
_MOST_CELLS = 3_000_000
#: Of the three cells beside a bound: Gregory's correction of the midpoint rule, and Euler's of
#: an alternating sum.
_END_WEIGHTS, _END_SIGNS = np.array([26, 21, 25, 24]) / 24, np.array([1, 4, 7, 8]) / 8


class Lattices:
    """Refines a lattice until it is smooth. A later rule starts from the same cells.

    The upper tail of axis j is followed until exp(powers[j]·θⱼ) times the density is spent, and
    every tail until the inflation times the density is, so that moments converge.
    """

    def __init__(
        self, peaks: Sequence[Peak], coordinates: Coordinates, powers: Floats, spare: float = 0
    ) -> None:
        """So many `spare` points cost less than the rounds of growth that they may save."""
        first, self._powers, self._spare = peaks[0], powers, spare
        self._heavy = [peak for peak in peaks if peak.log_mass > first.log_mass - 9]
        # Cells widen beyond about `reach` from the centre, which shortens exponential tails.
        reach = np.max([np.abs(p.point - first.point) + np.minimum(p.sd, 3) for p in peaks], axis=0)
        # Along a ridge they must stay narrow for longer, or they would step over it.
        self._reach = 3 * reach * np.minimum(first.sd * np.sqrt(first.curvature.diagonal()), 3)
        self._coordinates, self._fineness = (
            coordinates,
            np.full(len(reach), _FINENESS[len(reach) - 1]),
        )
        #: Whether the last rule was whole, and smooth. If not, its errors may be understated.
        self.whole = self.smooth = False

    def _lattice(self) -> "_Lattice":
        own = self._coordinates
        steps = [
            np.minimum(0.95 / np.sqrt(p.curvature.diagonal()), _WIDEST_STEP) * own.slope(p.point)
            for p in self._heavy
        ]
        centre, step = own(self._heavy[0].point), self._fineness * np.min(steps, axis=0)
        return _Lattice(own, centre, step, self._reach, self._powers)

    def rule(
        self, integrand: Integrand, peaks: Sequence[Peak], most: int, check: Check
    ) -> tuple[Rule, Errors] | None:
        """From about `most` points in all. If even the first lattice has more, it is cut short."""
        found, self.smooth = None, False
        while (lattice := self._lattice()).grow(integrand, peaks, most, self._spare):
            found, roughness = lattice.rule(check), lattice.roughness
            cliffs = lattice.mass_at_cliffs() > _ROUGH / 15
            misses = np.array([mass @ np.abs(missed) for mass, missed in lattice.misses])
            coarse = (misses > _COARSE) & (max(found[1].worst, found[1].sd) > _COARSE)
            # A density that falls over a cliff before a bound is smoother in θ itself.
            ends = (lattice.roughness_at_bounds > _ROUGH) | (coarse & lattice.dead_at_bounds())
            self.smooth = not ((roughness >= _ROUGH) | cliffs | coarse | ends).any()
            finer = (roughness > 0.6 * _ROUGH) | (coarse & ~ends.any(axis=0))
            size = len(found[0].points)
            most, growth = most - size, 2 ** finer.sum() * 1.5 ** (ends.sum() + cliffs.sum())
            if self.smooth or size * growth > most:
                break
            self._reach = np.where(cliffs, 3 * self._reach, self._reach)
            self._fineness = np.where(finer, self._fineness / 2, self._fineness)
            knees = self._coordinates.low, self._coordinates.high
            self._coordinates = Coordinates(*np.where(ends, [[-np.inf], [np.inf]], knees))
        self.whole = found is not None
        if found is None and np.isfinite(lattice.box).sum() > most / 2:
            return lattice.rule(check)
        return found


class _Lattice:
    """A box of log weights, NaN where not yet evaluated; `corner` is the index of its corner.

    The cells are even in t, where u = centre + reach·sinh(t / reach). They end at any bound of u.
    The cached properties are those of the grown box.
    """

    def __init__(
        self, coordinates: Coordinates, centre: Floats, steps: Floats, reach: Floats, powers: Floats
    ) -> None:
        self.coordinates, self.centre, self.reach, self.powers = coordinates, centre, reach, powers
        low, high = self._even(coordinates.low), self._even(coordinates.high)
        counts = np.maximum(np.ceil((high - low) / steps), 8)
        self.steps = np.divide(high - low, counts, out=steps.copy(), where=np.isfinite(counts))
        below_top = np.where(np.isfinite(high), high - self.steps / 2, 0)
        self.origin = np.where(np.isfinite(low), low + self.steps / 2, below_top)
        #: The first and last index of each axis.
        self.first = np.rint(np.maximum((low - self.origin) / self.steps + 0.5, -1e9)).astype(int)
        self.last = np.rint(np.minimum((high - self.origin) / self.steps - 0.5, 1e9)).astype(int)
        self.corner = self._index(centre)
        self.box, self.inflation = np.full((2, *(1,) * len(centre)), np.nan)

    def _even(self, u: Floats) -> Floats:
        return self.reach * np.arcsinh((u - self.centre) / self.reach)

    def _index(self, u: Floats) -> Ints:
        index = np.rint((self._even(u) - self.origin) / self.steps)
        return index.clip(self.first, self.last).astype(np.intp)

    def _from_end(self, index: Ints) -> Ints:
        return np.minimum(np.minimum(index - self.first, self.last - index), 3)

    def place(self, index: Ints) -> tuple[Floats, Floats]:
        """The points, and their cells' widths in θ."""
        scaled = (self.origin + index * self.steps) / self.reach
        points = self.coordinates.theta(self.centre + self.reach * np.sinh(scaled))
        widths = self.steps * np.cosh(scaled) * _END_WEIGHTS[self._from_end(index)]
        return points, widths / self.coordinates.slope(points)

    def _cover(self, index: Ints) -> bool:
        before = np.maximum(self.corner - index.min(axis=0), 0)
        shape = np.maximum(index.max(axis=0) - self.corner + 1, self.box.shape) + before
        if shape.prod() > _MOST_CELLS:
            return False
        boxes = np.full((2, *shape), np.nan)
        boxes[:, *map(slice, before, before + self.box.shape)] = self.box, self.inflation
        (self.box, self.inflation), self.corner = boxes, self.corner - before
        return True

    def _seeds(self, peak: Peak, depth: float, spare: float) -> Ints:
        """The cells above a depth under the peak's normal, or a wider box of at most `spare`."""
        radius = np.sqrt(2 * depth) * np.minimum(peak.sd, 0.7)
        spans = np.multiply.outer([[-1.0, 1.0], [-_FARTHER, _FARTHER]], radius)
        usual, wide = self._index(self.coordinates(peak.point + spans))
        bounds = np.array([self.first, self.last])
        wide = np.where(np.abs(wide - bounds) <= 2, bounds, wide)  # a plateau may lead on
        low, high = wide if (whole := np.prod(wide[1] - wide[0] + 1.0) <= spare) else usual
        shape = np.minimum(high - low + 1, round(_MOST_CELLS ** (1 / len(radius))))
        index = np.indices(shape).reshape(len(shape), -1).T + (low + high - shape + 1) // 2
        if whole:
            return index
        distance = peak.distance(self.place(index)[0])
        return index[distance <= max(2 * depth, distance.min())]

    def grow(self, integrand: Integrand, peaks: Sequence[Peak], most: int, spare: float) -> bool:
        seeds = [self._seeds(peaks[0], _DEPTH, spare), *(self._seeds(p, 5, 0) for p in peaks[1:])]
        wanted, used, d = np.concatenate(seeds), 0, len(self.centre)
        directions = np.concatenate([np.eye(d, dtype=np.intp), -np.eye(d, dtype=np.intp)])
        # Well above the floor, the next cells will be needed too: they are asked for at once.
        strides = np.arange(1, 4 if d < 3 else 2)[:, None, None] * directions
        while len(wanted):
            if not self._cover(wanted):
                return False
            cells = np.ravel(np.ravel_multi_index((wanted - self.corner).T, self.box.shape))
            if not len(cells := cells[np.isnan(self.box.take(cells))]):
                break
            if (used := used + len(cells := np.unique(cells))) > most:
                return False
            index = np.array(np.unravel_index(cells, self.box.shape)).T + self.corner
            points, widths = self.place(index)
            values, log_inflation = integrand(points)
            values = values + np.log(widths).sum(-1)
            self.box.flat[cells] = values = np.where(np.isfinite(values), values, -np.inf)
            self.inflation.flat[cells], apart = np.exp(log_inflation), points - peaks[0].point
            growth = (np.maximum(apart, 0) * self.powers).max(-1)
            height = values + 0.8 * np.fmax(growth, log_inflation)
            height += _DEPTH - np.fmax.reduce(self.box, None)
            height[np.abs(apart).max(-1) > FARTHEST] = 0
            lengths, live = np.nonzero(height > 3 * np.arange(len(strides))[:, None])
            wanted = (index[live, None] + strides[lengths]).reshape(-1, d)
            wanted = wanted.clip(self.first, self.last)
        return bool(np.isfinite(self.box).any())

    @cached_property
    def _cells(self) -> tuple[Bools, Ints, Floats, Floats]:
        """Which have a weight, and of those the positions in the box, the points and the widths."""
        known = np.isfinite(self.box)
        position = np.array(known.nonzero()).T
        return known, position, *self.place(position + self.corner)

    @cached_property
    def _planes(self) -> list[tuple[Ints, Ints, Floats]]:
        """For each axis: its planes' indices, their distances from a bound, and their masses."""
        known, position = self._cells[:2]
        weights = self.box[known]
        weights = np.exp(weights - weights.max())
        weights /= weights.sum()
        index = np.arange(max(known.shape))[:, None] + self.corner
        ends = self._from_end(index)
        return [
            (index[:n, axis], ends[:n, axis], np.bincount(position[:, axis], weights, n) + 1e-300)
            for axis, n in enumerate(known.shape)
        ]

    @cached_property
    def roughness(self) -> Floats:
        """The relative difference between each axis's odd and even planes."""
        signs = _END_SIGNS / _END_WEIGHTS
        return np.abs([mass @ ((1 - 2 * (k % 2)) * signs[ends]) for k, ends, mass in self._planes])

    @cached_property
    def roughness_at_bounds(self) -> Floats:
        """For each axis's two bounds, the third differences of the lines that run into it.

        They are large where the density changes on a finer scale, as along a ridge on which an sd
        grows without limit. So they are taken relative to the moments as well as to the mass.
        """
        (known, _, points, _), out = self._cells, np.zeros(self._at_bounds.shape)
        if not self._at_bounds.any():
            return out
        values, powers = self.box[known], self.powers * (self.powers > 1)  # none lower is reported
        growth = (np.maximum(points - points[values.argmax()], 0) * powers).max(-1)
        masses = np.exp(values - values.max() + np.minimum(growth, 50) * [[0], [1], [0]])
        masses[2] *= self.inflation[known]
        weights, third = np.zeros((3, *known.shape)), np.array([1, -3, 3, -1]) / _END_WEIGHTS
        weights[:, known] = masses / masses.sum(axis=1, keepdims=True)
        for side, axis in zip(*self._at_bounds.nonzero(), strict=True):
            lines = weights.swapaxes(axis + 1, -1)[..., :: 1 - 2 * side][..., :4]
            differences = np.abs(lines @ third[: lines.shape[-1]]).reshape(3, -1)
            # A line that has died away before the bound is no concern of the bound's.
            out[side, axis] = np.minimum(differences, lines[..., 0].reshape(3, -1)).sum(-1).max()
        return out

    @cached_property
    def _at_bounds(self) -> Bools:
        return np.array([self.corner == self.first, self.corner + self.box.shape - 1 == self.last])

    def dead_at_bounds(self) -> Bools:
        """For each axis's two bounds, whether the plane beside it has next to no mass."""
        ends = np.array([(mass[0], mass[-1]) for *_, mass in self._planes]).T
        return self._at_bounds & (ends < 1e-3)

    @cached_property
    def misses(self) -> list[tuple[Floats, Floats]]:
        """For each axis, its planes' masses, and the error of a cubic for the log density there."""
        out = []
        for _, ends, mass in self._planes:
            missed = (np.diff(np.log(mass / _END_WEIGHTS[ends]), 4) / 64).clip(-1, 1)
            middles = np.arange(-2, len(mass) - 2)
            out.append((mass, missed.take(middles, mode="clip") if len(missed) else 0 * mass))
        return out

    def mass_at_cliffs(self) -> Floats:
        """For each axis, the mass where the cells have widened and the density bends sharply."""
        out = []
        for j, (index, _, mass) in enumerate(self._planes):
            widening = np.cosh((self.origin[j] + index[1:-1] * self.steps[j]) / self.reach[j])
            out.append(mass[1:-1] @ ((np.diff(np.log(mass), 2) < -2.5) & (widening > 2)))
        return np.array(out)

    def _exposed(self, known: Bools) -> Bools:
        """Cells with a neighbour that is within the bounds and has no value."""
        covered = known.copy()
        for axis, (below, above) in enumerate(self._at_bounds.T):
            planes, neighbours = covered.swapaxes(0, axis), known.swapaxes(0, axis)
            planes[1:] &= neighbours[:-1]
            planes[:-1] &= neighbours[1:]
            planes[:1] &= below
            planes[-1:] &= above
        return known & ~covered

    def rule(self, check: Check) -> tuple[Rule, Errors]:
        """The errors are those of the sum, of the edge, and of the cubics between the planes."""
        known, position, points, widths = self._cells
        rule = Rule(
            points,
            self.box[known],
            widths=widths,
            coordinates=self.coordinates,
            inflation=self.inflation[known],
        )
        # As much mass again may lie past the edge.
        change = np.log(2) * self._exposed(known)[known]
        for axis, (mass, missed) in enumerate(self.misses):
            change += (missed - mass @ missed)[position[:, axis]]
        # Halving the step at least squares the trapezoid rule's error.
        summing = self.roughness @ self.roughness + self.roughness_at_bounds.sum() / 4 + 1e-4
        errors = check.of_change(rule, change)
        return rule, errors.plus(Errors(summing, np.full_like(errors.quantiles, summing), summing))
