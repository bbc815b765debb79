"""Simulation-based calibration of the INLA engine.

Parameters are drawn from the prior, and data from them. If the posterior is right, its
distribution function at the drawn value is uniform (Talts and others, 2018).
"""

import sys
import warnings

import numpy as np
import pandas as pd
from ledger import Ledger
from matplotlib.figure import Figure
from scipy import stats

import nestlap as nl

GROUPS, EACH = 8, 4
#: A test fails below this p. With nine tests, a right engine fails one seed in about a hundred.
LEVEL = 0.001


def replicate(family, rng):
    """Where each true value falls in its posterior, for one simulated data set."""
    group, x = np.repeat(np.arange(GROUPS), EACH), rng.normal(size=GROUPS * EACH)
    priors = {"Intercept": nl.Normal(0.5, 1), "x": nl.Normal(0, 0.5), "g.sd": nl.HalfNormal(0.7)}
    truth = {"Intercept": rng.normal(0.5, 1), "x": rng.normal(0, 0.5)}
    truth["g.sd"] = abs(rng.normal(0, 0.7))
    effects = rng.normal(0, truth["g.sd"], GROUPS)
    truth["g[0]"], eta = effects[0], truth["Intercept"] + truth["x"] * x + effects[group]
    if family == "gaussian":
        priors["sigma"], truth["sigma"] = nl.Exponential(1), rng.exponential()
        y = rng.normal(eta, truth["sigma"])
    else:
        y = rng.poisson(np.exp(eta))
    fit = nl.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": group}, family=family, priors=priors)
    return {name: float(fit.marginal(name).cdf(value)) for name, value in truth.items()}


def draw(axes, family, ranks):
    count, grid = len(ranks), np.linspace(0, 1, 201)
    band = stats.kstwo.isf(0.05, count)
    axes.axhspan(-band, band, color="0.92", label="95% band")
    for name, values in ranks.items():
        axes.plot(grid, stats.ecdf(values).cdf.evaluate(grid) - grid, linewidth=1, label=name)
    axes.set(title=f"{family}, {count:,} data sets", ylim=(-2 * band, 2 * band), xlim=(0, 1))
    axes.set(xlabel="posterior probability below the true value", ylabel="share less uniform")
    axes.legend(frameon=False, ncols=3, fontsize="small", loc="lower center")


if __name__ == "__main__":
    ledger, figure = Ledger(__doc__), Figure(figsize=(9, 3.5), layout="constrained")
    count, rng = 50 if ledger.quick else 1000, np.random.default_rng(1)
    columns = "Family", "Parameter", "In the 50% interval", "In the 95% interval", "Uniformity p"
    ledger.table(f"{count:,} data sets of each family", *columns)
    # A fit that doubts itself counts like any other.
    warnings.simplefilter("ignore", nl.DoubtWarning)
    for axes, family in zip(figure.subplots(1, 2), ("gaussian", "poisson"), strict=True):
        ranks = pd.DataFrame([replicate(family, rng) for _ in range(count)])
        for name, values in ranks.items():
            half, most = (np.mean(np.abs(values - 0.5) < width / 2) for width in (0.5, 0.95))
            p = stats.kstest(values, "uniform").pvalue
            ledger.row(p > LEVEL, family, f"`{name}`", f"{half:.1%}", f"{most:.1%}", f"{p:.3f}")
        draw(axes, family, ranks)
    ledger.save(figure, "calibration")
    sys.exit(ledger.status())
