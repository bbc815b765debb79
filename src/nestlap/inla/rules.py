"""The rule that sums a surrogate: a lattice where one becomes smooth, and else Sobol points."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla import plan
from nestlap.inla.axes import Axes
from nestlap.inla.surrogate import Surrogate
from nestlap.quadrature.check import Errors
from nestlap.quadrature.lattice import Lattices
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.sobol import Sample


class Rules:
    """Points of the true density are kept from one rule to the next. A design's are made anew."""

    def __init__(
        self,
        surrogate: Surrogate,
        axes: Axes,
        budget: plan.Plan,
        origin: Floats,
        arms: Callable[[], list[Peak]],
    ) -> None:
        self._arms = cache(arms)
        self._surrogate, self._axes, self._plan, self._origin = surrogate, axes, budget, origin
        self._kept: Lattices | Sample | None = None

    def rule(self, peaks: Sequence[Peak], fine: bool) -> tuple[Rule, Errors]:
        """A rule that is not `fine` only has to show where the next points should go."""
        surrogate, axes, budget, maker = self._surrogate, self._axes, self._plan, self._kept
        peaks, by_design, found = _rounded(peaks, self._origin), surrogate.by_design, None
        stations = [] if by_design else _rounded(self._arms(), self._origin)
        if maker is None and budget.on_lattice:
            maker = Lattices(peaks, axes.coordinates, axes.growth, budget.spare_points)
        if isinstance(maker, Lattices):
            found = maker.rule(surrogate, peaks, budget.lattice_budget(by_design), axes.check)
            sound = found and maker.smooth and found[1].worst < plan.PROMISED_QUANTILE / 2
            sound = sound and found and _reaches(found[0], stations, peaks[0])
            may_leave = (fine or not maker.whole) and budget.leaves_lattice(by_design, maker.whole)
            if found and (sound or not may_leave):
                self._kept = None if by_design else maker
                return found
        least, (most, enough) = plan.LEAST_SOBOL_POINTS, budget.sobol_budget(by_design)
        if not isinstance(maker, Sample):
            maker = Sample(peaks, least // 8, found[0] if found else None, stations)
        self._kept = None if by_design else maker
        rule, errors = maker.rule(surrogate, least, most if fine else least, axes.check, enough)
        return replace(rule, coordinates=axes.coordinates), errors


def _reaches(rule: Rule, stations: Sequence[Peak], top: Peak) -> bool:
    """Whether the rule has points beside each station that is high enough to matter."""
    high = [each for each in stations if each.log_density > top.log_density - plan.MINOR_MODE]
    return all(each.distance(rule.points).min() < 4 for each in high)


def _rounded(peaks: Sequence[Peak], origin: Floats) -> list[Peak]:
    """So that a change of units, which moves a peak by rounding errors, gives the same points."""
    out = []
    for peak in peaks:
        steps = 2.0 ** np.floor(np.log2(peak.curvature.diagonal() ** -0.5 / 32))
        point = origin + np.round((peak.point - origin) / steps) * steps
        root = np.linalg.cholesky(peak.curvature * np.outer(steps, steps))
        root = (np.round(2**14 * root) + np.eye(len(root)) / 2) / 2**14 / steps[:, None]
        out.append(replace(peak, point=point, curvature=root @ root.T))
    return out
