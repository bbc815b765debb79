"""Predictive checks."""

from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.plots.canvas import panels, plain

_MOST_BARS = 40


def replicates(observed: Floats, drawn: Floats, discrete: bool, label: str, ax: Any) -> Any:
    """The distribution of the data among those of replicated data sets, one a line of `drawn`."""
    (panel,) = panels(1, (6, 3.8), ax)
    low, high = np.quantile(drawn, [0.002, 0.998], method="nearest")
    low, high = min(low, observed.min()), max(high, observed.max())
    if discrete and high - low < _MOST_BARS:
        values = np.arange(low, high + 1)
        counts = np.stack([(drawn == value).sum(axis=1) for value in values])
        start, middle, stop = np.quantile(counts, [0.025, 0.5, 0.975], axis=1)
        panel.bar(values, (observed == values[:, None]).sum(axis=1), color="0.8", label="observed")
        errors = [middle - start, stop - middle]
        panel.errorbar(values, middle, errors, fmt="o", ms=4, label="replicates, 95% interval")
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.set_ylabel("rows")
    else:
        reach = (observed.max() - observed.min()) / 2
        grid = np.linspace(max(low, observed.min() - reach), min(high, observed.max() + reach), 400)

        def below(values: Floats) -> Floats:
            return np.searchsorted(np.sort(values), grid, side="right") / len(values)

        lines = np.column_stack([below(values) for values in drawn[:60]])
        panel.plot(grid, lines, color="C0", alpha=0.2, lw=0.8)[0].set_label("replicates")
        panel.plot(grid, below(observed), color="black", lw=1.6, label="observed")
        panel.set_ylabel("share of rows at or below")
    panel.set_xlabel(plain(label))
    panel.legend(frameon=False)
    return panel.figure


def calibration(below: Floats, at_most: Floats, ax: Any) -> Any:
    """The histogram of PIT values. A count's is spread evenly from P(Y < y) to P(Y ≤ y).

    That is the non-randomised histogram of Czado, Gneiting and Held (2009).
    """
    (panel,) = panels(1, (6, 3.8), ax)
    count = len(below)
    edges = np.linspace(0, 1, int(np.clip(np.sqrt(count) // 1, 5, 20)) + 1)
    width = np.maximum(at_most - below, 1e-12)
    inner = [np.clip((edge - below) / width, 0, 1).mean() for edge in edges[1:-1]]
    spread = 1.96 * np.sqrt((1 - edges[1]) / (edges[1] * count))
    panel.stairs(np.diff([0, *inner, 1]) / edges[1], edges, fill=True, color="C0", alpha=0.6)
    panel.axhspan(max(1 - spread, 0), 1 + spread, color="0.5", alpha=0.25, lw=0)
    panel.axhline(1, color="0.3", lw=1, label="a calibrated model, with its 95% band")
    panel.set(xlabel="leave-one-out PIT", ylabel="density", xlim=(0, 1))
    panel.set_ylim(0, 1.2 * panel.get_ylim()[1])
    panel.legend(frameon=False, loc="upper center")
    return panel.figure
