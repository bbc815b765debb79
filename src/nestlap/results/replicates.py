"""Replicated data sets that are recorded as the real one was, for predictive checks."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, Ints
from nestlap.compiler import Compiled, censoring

#: Weighted rows are repeated up to this many, and thinned evenly past it.
MOST_ROWS = 10_000


def recorded(compiled: Compiled, draw: Callable[..., pd.DataFrame]) -> tuple[Floats, Floats]:
    """The observed responses, and replicates of them from `draw(new_data=...)`."""
    table, response = compiled.scope.table, compiled.parsed.response
    rows, new = np.arange(len(table))[table.counted], None
    if table.weights is not None:
        rows = rows[:: 1 + len(rows) // max(MOST_ROWS, 2 * len(table))]
        new = table.take(rows).to_pandas()
    drawn = draw(new_data=new).to_numpy()
    drawn = drawn[:, rows] if new is None else drawn
    data = compiled.likelihood.named(compiled.response.y[..., rows])
    observed = np.atleast_2d(compiled.response.y)[0, rows]
    if "entry" in data:
        drawn = _entered(drawn, data["entry"])
    if response.function == "censored":
        return observed, np.clip(drawn, *censoring.limits(response, compiled.scope)[:, rows])
    if "low" in data:
        return observed, _coarsened(drawn, observed, data["low"], data["high"])
    return observed, right_censored(drawn, observed, data.get("event"))


def right_censored(drawn: Floats, observed: Floats, event: Floats | None) -> Floats:
    """Each replicate is cut at its row's own time, or else at that of a row censored later."""
    if event is None:
        return drawn
    censored = np.append(np.sort(observed[event == 0]), np.inf)
    picks = _between(np.searchsorted(censored, observed), len(censored), drawn.shape)
    return np.minimum(drawn, np.where(event == 0, observed, censored[picks]))


def _between(low: Ints, high: int, shape: tuple[int, ...]) -> Ints:
    return np.random.default_rng(0).integers(low, high, shape)


def _entered(drawn: Floats, entry: Floats) -> Floats:
    """A time before entry would not have been seen, so another of its row takes its place."""
    early = drawn <= entry
    picks = _between(np.minimum(early.sum(axis=0), len(drawn) - 1), len(drawn), drawn.shape)
    later = np.take_along_axis(np.sort(drawn, axis=0), picks, axis=0)
    return np.where(early, np.maximum(later, entry), drawn)


def _coarsened(drawn: Floats, typical: Floats, low: Floats, high: Floats) -> Floats:
    """A replicate takes the typical value of a row whose interval holds it, if one is found."""
    out, open_ = drawn.copy(), np.ones(drawn.shape, bool)
    rng, rows = np.random.default_rng(0), np.broadcast_to(np.arange(len(low)), drawn.shape)
    for _ in range(min(len(low), 50)):
        inside = open_ & (low[rows] < drawn) & (drawn <= high[rows])
        out[inside], open_ = typical[rows[inside]], open_ & ~inside & (low < high)
        rows = rng.integers(len(low), size=drawn.shape)
    return out
