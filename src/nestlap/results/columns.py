"""The columns of a summary: at any credible level, with a direction, and exponentiated."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, Ints
from nestlap.errors import ModelError
from nestlap.quadrature import Marginal
from nestlap.quadrature.mixture import Mixture, highest
from nestlap.quadrature.samples import SampleMixture
from nestlap.results.frames import ResultTable

#: Past this level, the limits lie beyond the tails that a posterior has tabulated.
MOST_LEVEL = 0.9999
Mixtures = Iterable[tuple[Ints | slice, Mixture]]


@dataclass(frozen=True)
class Columns:
    """`p_direction` is the larger of the probabilities on the two sides of no effect."""

    level: float = 0.95
    direction: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.level, Real) or not 0 < self.level <= MOST_LEVEL:
            raise ModelError(
                f"`level` must be a probability above 0 and at most {MOST_LEVEL}, such as 0.9 for "
                f"a 90% interval, not {self.level!r}."
            )

    @property
    def tails(self) -> Floats:
        """The probabilities below the two limits."""
        return 0.5 + np.array([-0.5, 0.5]) * float(self.level)

    @cached_property
    def names(self) -> list[str]:
        low, high = (f"q{share:.10g}" for share in self.tails)
        return ["mean", "sd", low, "q0.5", high, "mode"] + ["p_direction"] * bool(self.direction)

    def frame(self, figures: Floats, index: pd.Index) -> pd.DataFrame:
        """From figures of shape (columns, rows)."""
        return ResultTable(figures.T, index, _heading(*self.names).copy(), copy=False)

    def of_marginal(self, marginal: Marginal) -> Floats:
        figures = marginal.summary()
        figures[[2, 4]] = marginal.ppf(self.tails)
        below = marginal.cdf(0)
        return np.append(figures, [max(below, 1 - below)] * bool(self.direction))

    def of_mixtures(self, mixtures: Mixtures, count: int, exp: bool = False) -> Floats:
        """Of `count` quantities, or of their exponentials: (columns, count)."""
        out = np.empty((len(self.names), count))
        for chosen, mixture in mixtures:
            figures = mixture.summary()
            if self.level != Columns.level:
                figures[[2, 4]] = mixture.ppf(self.tails)
            out[:6, chosen] = _exponentiated(mixture, figures) if exp else figures
            if self.direction:
                below = mixture.cdf(np.zeros((1, figures.shape[1])))[0]
                out[6, chosen] = np.maximum(below, 1 - below)
        return out

    def of_draws(self, draws: Floats, figures: Floats, null: float = 0) -> Floats:
        """From (draws, quantities), and the usual `figures` of those."""
        figures = figures.copy()
        if self.level != Columns.level:
            figures[[2, 4]] = np.quantile(draws, self.tails, axis=0, method="hazen")
        if not self.direction:
            return figures
        below, above = (draws < null).mean(axis=0), (draws > null).mean(axis=0)
        return np.vstack([figures, (1 + np.abs(above - below)) / 2])


@lru_cache(maxsize=16)
def _heading(*names: str) -> pd.Index:
    return pd.Index(names)


def _exponentiated(mixture: Mixture, figures: Floats) -> Floats:
    """Quantiles pass through exp. The mean, sd and mode are those of the new distribution."""
    if isinstance(mixture, SampleMixture):
        out = SampleMixture(mixture.weights, np.exp(mixture.mean)).summary()
    else:
        values, mass = mixture.atoms()
        values, out = np.exp(values), np.empty_like(figures)
        out[0] = mixture.weights @ (mass * values).sum(axis=0)
        out[1] = np.sqrt(mixture.weights @ (mass * (values - out[0]) ** 2).sum(axis=0))
        sd, mode = figures[1], figures[5]
        grid = mode - sd**2 + sd * np.linspace(-2, 2, 41)[:, None]
        heights = np.log(np.array([mixture.at(line)[1] for line in grid]) + 1e-300) - grid
        out[5] = np.exp(highest(grid, heights))
    out[2:5] = np.exp(figures[2:5])
    out[1, np.isinf(out[0])] = np.inf
    return out
