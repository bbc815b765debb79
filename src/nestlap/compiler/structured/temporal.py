"""Terms along time or a covariate: `rw1`, `rw2`, `ar1`, `ar` and `seasonal`."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap import latent as models
from nestlap.arrays import Floats, Ints, Sparse
from nestlap.compiler.structured.block import MOST_ELEMENTS, Axis, Weights
from nestlap.compiler.structured.grid import Grid
from nestlap.errors import DataError, LimitError
from nestlap.formula import Scope
from nestlap.latent.walks import slope_report
from nestlap.priors import Hyperparameter
from nestlap.tables import Labels

#: The limit on an ar1's distinct gaps times its length; each gap has structures of its own.
MOST_GAP_ELEMENTS = 5_000_000
#: Rounding in rw2's structure grows as the fourth power of its length in steps.
MOST_RW2_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Line(Axis):
    """Elements at rising `knots`, which are positions on a grid. Rows between two share them."""

    grid: Grid
    knots: Floats
    sd: Hyperparameter

    @cached_property
    def values(self) -> np.ndarray:
        """The number or date of each element."""
        return self.grid.values(self.knots)

    @property
    def names(self) -> Labels:
        return Labels(np.arange(len(self.knots)), self.values)

    def weights(self, scope: Scope) -> Weights:
        places = np.interp(self.grid.positions(scope), self.knots, np.arange(len(self.knots)))
        return _between(places, len(self.knots))

    def covering(self, scope: Scope) -> tuple[Axis, Ints] | None:
        knots = self._knots_for(scope)
        if len(knots) == len(self.knots):
            return None
        return replace(self, knots=knots), np.searchsorted(knots, self.knots)

    @abstractmethod
    def _knots_for(self, scope: Scope) -> Floats:
        """The present knots, and those that new rows need."""

    def _extended(self, positions: Floats, most: int = MOST_ELEMENTS) -> Floats:
        """The knots, continued in whole steps until they span the positions."""
        first, last = self.knots[[0, -1]]
        before, after = np.ceil(np.maximum([first - positions.min(), positions.max() - last], 0))
        self._check_length(before + len(self.knots) + after, most)
        return np.r_[first - np.arange(before, 0, -1), self.knots, last + 1 + np.arange(after)]

    def _check_length(self, steps: float, most: int) -> None:
        if steps > most:
            raise LimitError(
                f"The values of {self.grid.clock.expression.text!r} span {steps:,.0f} steps of "
                f"{self.grid.step:g}{self.grid.clock.unit}, past this term's limit of {most:,}. "
                "Look for stray values, or give a random walk fewer knots with bins=."
            )

    def _whole_positions(self, scope: Scope) -> Floats:
        positions = self.grid.positions(scope)
        if (between := positions % 1 != 0).any():
            raise DataError(
                f"This term is defined only at whole steps of {self.grid.step:g}"
                f"{self.grid.clock.unit}, but {self.grid.clock.expression.text!r} falls between "
                f"them in {scope.table.name_rows(between)}. Round it, fit with a finer step=, or "
                "use a term in continuous time: rw1, rw2 or matern."
            )
        return positions


def _between(places: Floats, size: int) -> Weights:
    """Linear interpolation at fractional element numbers; the last is followed by the first."""
    below = places.astype(np.intp)
    share = places - below
    if not share.any():
        return Weights.picking(below % size)
    return Weights(np.column_stack([below, below + 1]) % size, np.column_stack([1 - share, share]))


@dataclass(frozen=True, eq=False)
class Walk(Line):
    """A random walk, scaled and constrained on the fitted knots `core`."""

    order: int
    core: Floats
    binned: bool
    slope_sd: float | None

    @property
    def _core(self) -> Ints:
        return np.searchsorted(self.knots, self.core)

    @cached_property
    def latent(self) -> models.LatentModel:
        if self.order == 2:
            self._check_length(len(self.knots), MOST_RW2_STEPS)
        structure = models.random_walk(self.knots, self.order, self._core, self.slope_sd)
        return models.Structured(structure, self.sd)

    @property
    def report(self) -> Sparse | None:
        return None if self.slope_sd is None else slope_report(self.knots, self._core)

    @property
    def trends(self) -> Sparse | None:
        line = self.knots - self.core.mean()
        return sparse.csr_array(line[:, None]) if self.order == 2 else None

    def _knots_for(self, scope: Scope) -> Floats:
        positions = self.grid.positions(scope)
        if self.order == 2:
            return self._extended(positions, MOST_RW2_STEPS)
        if self.binned:
            return self._extended(positions)
        # A knot within a first-order walk is a Brownian bridge, and changes nothing else.
        knots = np.union1d(self.knots, positions)
        gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
        apart = np.minimum(gaps[:-1], gaps[1:]) > 1e-7
        return knots[apart | np.isin(knots, self.knots)]

    def covering(self, scope: Scope) -> tuple[Axis, Ints] | None:
        larger = super().covering(scope)
        if larger is None or self.slope_sd is None:
            return larger
        return larger[0], np.append(larger[1], larger[0].latent.size - 1)


@dataclass(frozen=True, eq=False)
class CyclicWalk(Line):
    """A random walk whose knots 0, 1, ... go once around a circle."""

    order: int

    @cached_property
    def latent(self) -> models.LatentModel:
        if self.order == 2:
            self._check_length(len(self.knots), MOST_RW2_STEPS)
        return models.Structured(models.cyclic_walk(len(self.knots), self.order), self.sd)

    def weights(self, scope: Scope) -> Weights:
        return _between(self.grid.positions(scope) % len(self.knots), len(self.knots))

    def _knots_for(self, scope: Scope) -> Floats:
        return self.knots


@dataclass(frozen=True, eq=False)
class FirstOrder(Line):
    """An AR(1), at any times if rho is positive and otherwise at whole steps."""

    rho: Hyperparameter

    @cached_property
    def latent(self) -> models.LatentModel:
        model = models.AR1(self.knots, self.sd, self.rho)
        gaps = len(model.gaps[0])
        if gaps > 2 and gaps * model.size > MOST_GAP_ELEMENTS:
            raise LimitError(
                f"The {model.size:,} times in {self.grid.clock.expression.text!r} have {gaps:,} "
                f"different gaps, and ar1 allows {MOST_GAP_ELEMENTS:,} for the product of the "
                "two. Round the times to a grid, or use rw1 or matern."
            )
        return model

    def _knots_for(self, scope: Scope) -> Floats:
        any_time = self.rho.bounds[0] >= 0
        positions = self.grid.positions(scope) if any_time else self._whole_positions(scope)
        return np.union1d(self.knots, positions)


@dataclass(frozen=True, eq=False)
class Stepped(Line):
    """A term with an element at every whole step."""

    def weights(self, scope: Scope) -> Weights:
        return Weights.picking((self._whole_positions(scope) - self.knots[0]).astype(np.intp))

    def _knots_for(self, scope: Scope) -> Floats:
        return self._extended(self._whole_positions(scope))


@dataclass(frozen=True, eq=False)
class HigherOrder(Stepped):
    """An AR(p)."""

    partials: tuple[Hyperparameter, ...]
    coefficient_names: tuple[str, ...]

    @cached_property
    def latent(self) -> models.LatentModel:
        self._check_length(len(self.knots), 5 * MOST_ELEMENTS // (len(self.partials) + 1) ** 2)
        return models.AR(len(self.knots), self.sd, self.partials, self.coefficient_names)


@dataclass(frozen=True, eq=False)
class Season(Stepped):
    """A pattern that repeats every `period` steps and drifts. Its prior starts at position 0."""

    period: int
    pattern_sd: float | None

    @property
    def trends(self) -> Sparse:
        patterns = np.vstack([np.eye(self.period - 1), -np.ones(self.period - 1)])
        return sparse.csr_array(patterns)[np.arange(len(self.knots)) % self.period]

    @cached_property
    def latent(self) -> models.LatentModel:
        self._check_length(len(self.knots), MOST_ELEMENTS // (2 * self.period))
        first = int(-self.knots[0])
        structure = models.seasonal(len(self.knots), self.period, self.pattern_sd, first)
        return models.Structured(structure, self.sd)
