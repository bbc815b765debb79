"""Covariances outside a model's pattern.

New rows of crossed terms pair elements that no fitted row pairs. Their precision is zero, so the
old factor serves, with no more fill: the missing covariances are read off solves against it.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints
from nestlap.errors import LimitError
from nestlap.joint import JointDensity
from nestlap.linalg import Pattern
from nestlap.linalg.blocks import Blocks
from nestlap.linalg.copies import CopiedPattern
from nestlap.linalg.looped import Looped

#: Numbers in one block of right-hand sides.
_BLOCK = 2_000_000
#: Multiplications at one θ: too few to be worth avoiding, and too many to attempt.
_LITTLE_WORK, MOST_WORK = 2e7, 1e11


def widened(joint: JointDensity, rows: Ints, columns: Ints) -> JointDensity:
    """The same density, whose covariances also cover the given entries below the diagonal."""
    wide = joint.with_terms(joint.terms)
    if isinstance(joint.pattern, CopiedPattern):
        wide.pattern = joint.pattern.including(rows, columns)
    else:
        wide.pattern = _WiderPattern(joint.pattern, rows, columns)
    return wide


class _WiderPattern(Pattern):
    def __init__(self, base: Pattern, rows: Ints, columns: Ints) -> None:
        rows, columns = np.append(base.rows, rows), np.append(base.columns, columns)
        super().__init__(base.inner, base.border, rows, columns, ())
        self._base = base

    @cached_property
    def solver(self) -> Any:
        """Solves against the old factor, or a new one with the entries: whichever is less work."""
        base = self._base.solver
        if isinstance(base, Blocks):
            new = self._base.locate(self.rows, self.columns) < 0
            if not (base.in_span(self.rows[new]) | base.in_span(self.columns[new])).any():
                # They lie in the dense remainder, whose whole inverse is worked out anyway.
                span = base.span.start, base.span.stop, base.width
                return Blocks(self.inner, self.rows, self.columns, span)
        solver: Any = _Solver(self._base, self)
        work = float(len(solver.solved) * base.numbers)
        if not isinstance(base, Blocks) and work > _LITTLE_WORK:
            # Entries between near neighbours, as in a block of times, add little fill.
            filled = Looped(self.inner, self.rows, self.columns)
            factoring = float(np.sum(filled.analysis.counts**2.0)) / 2
            solver, work = (filled, factoring) if factoring < work else (solver, work)
        if work > MOST_WORK:
            raise LimitError(
                f"These rows need {self.entries - self._base.entries:,} covariances between "
                "distant elements, which is past the limit of work. Use fewer rows or smaller "
                "groups, or summarise fit.posterior_predictive()."
            )
        return solver


class _Solver:
    """The base pattern's solver. Each far entry is read from the solve for one of its ends."""

    def __init__(self, base: Pattern, wide: Pattern) -> None:
        from scipy.sparse.csgraph import connected_components

        self.base, self.entries = base, wide.entries
        self.seconds, self.numbers = base.solver.seconds, base.solver.numbers
        self.near = wide.locate(base.rows, base.columns)
        links = np.ones(base.entries), (base.rows, base.columns)
        piece = connected_components(sparse.coo_array(links, (base.inner,) * 2), False)[1]
        # Elements that nothing connects, such as those of new groups, have no covariance.
        wanted = piece[wide.rows] == piece[wide.columns]
        wanted[self.near] = False
        far = np.flatnonzero(wanted)
        ends = np.stack([wide.rows[far], wide.columns[far]])
        degree = np.bincount(ends.ravel(), minlength=base.inner)
        ends = np.where(degree[ends[0]] >= degree[ends[1]], ends, ends[::-1])
        order = np.argsort(ends[0], kind="stable")
        self.far, self.partner = far[order], ends[1, order]
        self.solved, self.solve_of = np.unique(ends[0, order], return_inverse=True)

    def factor(self, values: Floats) -> "_Factor":
        return _Factor(self, self.base.solver.factor(values.take(self.near, axis=1)))


class _Factor:
    def __init__(self, solver: _Solver, base: Any) -> None:
        self._solver, self._base = solver, base
        self.log_det, self.solve, self.colour = base.log_det, base.solve, base.colour

    def selected_inverse(self) -> Floats:
        solver, batch, inner = self._solver, len(self.log_det), self._solver.base.inner
        out = np.zeros((batch, solver.entries))
        out[:, solver.near] = self._base.selected_inverse()
        size = max(1, _BLOCK // (batch * max(inner, 1)))
        for start in range(0, len(solver.solved), size):
            elements = solver.solved[start : start + size]
            units = np.zeros((batch, len(elements), inner))
            units[:, np.arange(len(elements)), elements] = 1
            part = slice(*np.searchsorted(solver.solve_of, [start, start + size]))
            solved = self.solve(units)
            out[:, solver.far[part]] = solved[
                :, solver.solve_of[part] - start, solver.partner[part]
            ]
        return out
