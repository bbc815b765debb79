"""Figures for JZS Bayes factors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import import_extra
from nestlap.quadrature import Marginal


def prior_and_posterior(
    prior: Callable[[Floats], Floats],
    posterior: Marginal,
    span: tuple[float, float],
    label: str,
    title: str,
    ax: Any = None,
) -> Any:
    """Both densities of an effect over at least `span`. Their ratio at zero is the Bayes factor."""
    ax = _axes(ax)
    low, start, stop, high = posterior.ppf([0.002, 0.025, 0.975, 0.998])
    x = np.union1d(
        np.linspace(min(low, span[0]), max(high, span[1]), 600), np.linspace(low, high, 300)
    )
    ax.plot(x, prior(x), "--", color="0.4", label="prior")
    ax.plot(x, posterior.pdf(x), color="C0", label="posterior")
    inside = np.linspace(start, stop, 200)
    interval = f"95% interval, {start:.3g} to {stop:.3g}"
    ax.fill_between(inside, posterior.pdf(inside), color="C0", alpha=0.2, lw=0, label=interval)
    zero = np.zeros(1)
    if prior(zero)[0] > 0:
        for height, colour in ((prior(zero), "0.4"), (posterior.pdf(zero), "C0")):
            ax.plot(zero, height, "o", color=colour, clip_on=False)
    ax.set(xlabel=label, ylabel="density", ylim=(0, 1.35 * ax.get_ylim()[1]))
    ax.set_title(title, parse_math=False)
    ax.legend(frameon=False, loc="upper left")
    return ax.figure


def sensitivity(
    scales: Floats,
    log_bf: Floats,
    marks: Mapping[str, tuple[float, float]],
    title: str,
    label: str,
    ax: Any = None,
) -> Any:
    """The Bayes factor against the prior's scale, with some (scale, log Bayes factor) marked."""
    ax = _axes(ax)
    # Past this, a Bayes factor on a log axis overflows or has unreadable ticks.
    huge = np.abs(log_bf).max() > 30

    def height(value: Any) -> Any:
        return value / math.log(10) if huge else np.exp(value)

    ax.plot(scales, height(log_bf), color="C0")
    for index, (name, (scale, value)) in enumerate(marks.items(), start=1):
        ax.plot(scale, height(value), "o", color=f"C{index}", label=name)
    if not huge:
        ticker = import_extra("matplotlib.ticker", "plot")
        ax.set_yscale("log")
        if np.abs(log_bf).max() < math.log(1000):
            ax.axhline(1, color="0.6", lw=1)
            ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
            ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    ax.set(xlabel=label, ylabel="log₁₀ Bayes factor" if huge else "Bayes factor")
    ax.set_title(title, parse_math=False, wrap=True)
    ax.legend(frameon=False)
    return ax.figure


def _axes(ax: Any) -> Any:
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax
