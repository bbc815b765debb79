"""What one point θ costs, and how points are therefore batched, kept and shared among threads."""

from functools import cached_property

import numpy as np

from nestlap.joint import JointDensity
from nestlap.laplace.marginal import Marginal
from nestlap.linalg.blocks import Blocks
from nestlap.linalg.design import BLOCK_ROWS
from nestlap.runtime.executors import MOST_THREADS

#: Up to this many rows, corrections look at the correlation of every pair.
_ALL_PAIRS = 450
#: Modelled seconds from which a search takes as few points as will do.
_DEAR = 1.5e-3
#: Up to these, any point spends much of its time in the interpreter, unless several go together.
_INTERPRETED = 4e-3
#: And up to these, one with a small factor. At least so many go together, even past the cache.
_BATCHED, _FEWEST = 0.012, 4
#: Modelled seconds from which a set of outlines repays the making of a `Marginal`.
_MANY = 0.01
_CACHED_NUMBERS = 50_000_000


def condensing_seconds(elements: int, sites: int) -> tuple[float, float]:
    """For the table of a field at so many sites, and then for each factor of a batch there."""
    table = 0.015 + 5e-7 * sites * (elements * (1 + sites / 1000) + sites)
    return table, 2e-11 * sites**3 + 1.2e-8 * sites**2


class Costs:
    """A model of the seconds that one point takes. Choices never depend on the clock."""

    #: Points in one batch of expectation propagation.
    LARGEST_REFINED = 10

    def __init__(self, joint: JointDensity, whole: "Costs | None" = None) -> None:
        """The kept points of a condensed model are factored once more, in the `whole` one."""
        pattern, design = joint.pattern, joint.design
        self._joint, self.exact = joint, joint.exact
        width = pattern.border + joint.constraints.count + len(joint.constraints.pins)
        factor = (
            1e-6
            + pattern.solver.seconds
            + 1e-8 * pattern.length
            + 2e-9 * width * (pattern.entries + width * pattern.size / 8)
        )
        #: One factor with its selected inverse, here and in the whole model.
        self.factor: float = factor
        self.lifting = whole.factor if whole else 0.0
        distinct = design if self.exact or not design.cells else design.cells.design
        rows = (4e-9 if distinct.crowded else 1e-8) * len(distinct.values) + design.count * (
            2e-8 + 3e-9 * pattern.border * (1 + pattern.border / 30)
        )
        rows += 2.5e-8 * design.count * (joint.likelihood.expense - 1)
        self.all_pairs = design.count <= _ALL_PAIRS and pattern.size <= 4 * _ALL_PAIRS
        self.laplace = factor if self.exact else (3 * factor + 4 * rows)
        self.refined = (
            2e-4
            + self.laplace
            + 8 * factor
            + 5 * rows
            + design.count * 4e-6 * joint.likelihood.expense**0.5
        )
        self.refined += self.all_pairs * 2e-8 * design.count**2
        self.cheap = self.laplace < _DEAR
        self.numbers = pattern.solver.numbers + 4 * pattern.length + 3 * width * pattern.size
        self.row_numbers = design.count * (8 + pattern.border) + len(design.values)
        #: Numbers that one draw of the field, with its rows, works through.
        self.draw = design.count + pattern.solver.numbers / 20
        #: The seconds of the field's check: before its first draw, and for each.
        self.check = (
            2e-3 + self.laplace,
            3e-8 * (self.draw + design.count * joint.likelihood.expense**0.5),
        )
        #: Numbers that a fit keeps for each point.
        stored = pattern.length + pattern.size + (0 if self.exact else 4 * design.count)
        self.stored: int = stored + (whole.stored if whole else 0)
        self.numbers += 0 if self.exact else self.row_numbers
        # Exact points need no start from a neighbour, so dear ones can go together too.
        self._brief = not self.exact and self.laplace < _BATCHED and 8 * factor < self.laplace
        mixed = isinstance(pattern.solver, Blocks) and self.exact
        self._batched = self.laplace < _INTERPRETED or self._brief or mixed
        # The table of a condensed field is read once for a whole batch.
        self._batched |= whole is not None
        self._by_rows = design.count > 4 * BLOCK_ROWS and joint.tall and rows > 3 * factor
        self._by_rows &= not self.exact

    @cached_property
    def marginal(self) -> Marginal | None:
        """The quicker way to many outlines, if there is one."""
        marginal = Marginal.of(self._joint) if self.exact else None
        return marginal if marginal and marginal.seconds < self.laplace else None

    def marginal_for(self, count: int) -> Marginal | None:
        """That, if it has been made or so many points repay its making."""
        repays = "marginal" in vars(self) or count * self.laplace > _MANY
        return self.marginal if count > 16 and repays else None

    def outline(self, count: int) -> float:
        """The seconds for each of so many points of a rule."""
        return marginal.seconds if (marginal := self.marginal_for(count)) else self.laplace

    @property
    def threads(self) -> int:
        """How many batches are worked on at once."""
        if self._by_rows:  # the blocks of rows share the cores more evenly
            return 1
        return min(MOST_THREADS, 2 + _CACHED_NUMBERS // self.numbers)

    def batch(self, refined: bool = False) -> int:
        """How many points go through the algebra together."""
        if not self._batched:
            return 1
        # The hardest point of a batch sets the effort of the correction for all.
        if refined:
            return int(np.clip(0.08 / self.refined, 1, self.LARGEST_REFINED))
        cached = (2_000_000 if self.exact else 1_000_000) // self.numbers
        return max(cached, _FEWEST if self._brief else 1)
