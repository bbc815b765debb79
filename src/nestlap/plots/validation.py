"""A fit's marginals over the draws of a sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.plots.canvas import panels, plain
from nestlap.quadrature import Marginal

_BINS = 50


def overlay(marginals: Mapping[str, Marginal], draws: Mapping[str, Floats], ax: Any = None) -> Any:
    """One panel a parameter. A positive one that spans orders of magnitude gets a log axis."""
    if not marginals:
        raise ModelError("There is nothing to plot. Name at least one parameter.")
    axes = panels(len(marginals), (3.2, 2.2), ax, across=2 if len(marginals) == 4 else 3)
    for panel, (name, marginal) in zip(axes, marginals.items(), strict=True):
        values = draws[name].ravel()
        ends = np.append(np.quantile(values, [0.002, 0.998]), marginal.ppf([0.002, 0.998]))
        low, high = ends.min(), ends.max()
        logarithmic = low > 0 and high > 12 * np.median(values)
        spaced = np.geomspace if logarithmic else np.linspace
        edges, x = spaced(low, high, _BINS + 1), spaced(low, high, 400)
        widths = np.diff(np.log(edges) if logarithmic else edges)
        heights = np.histogram(values, edges)[0] / len(values) / widths
        panel.stairs(heights, edges, fill=True, color="0.8", label="MCMC")
        panel.plot(x, marginal.pdf(x) * (x if logarithmic else 1), color="C0", label="fit")
        panel.set(xlabel=plain(name), xscale="log" if logarithmic else "linear", yticks=[])
        panel.spines["left"].set_visible(False)
    axes[0].legend(frameon=False)
    return axes[0].figure
