"""Small fitted models that several test files share."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import nestlap as nl

#: Stated in full, so that a refit with other rows has the same prior.
COEFFICIENTS = {"Intercept": nl.Normal(0, 5), "fixed": nl.Normal(0, 3)}
GAUSSIAN = COEFFICIENTS | {"sigma": nl.Exponential(1), "g.sd": nl.Exponential(1)}
FAMILIES = (
    *("gaussian", "poisson", "binomial", "negative_binomial", "gamma", "beta", "student_t"),
    *("lognormal", "zero_inflated_poisson", "beta_binomial", "ordinal", "weibull"),
)


def quiet_fit(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nl.NestlapWarning)
        return nl.fit(*arguments, **options)


def table(family="gaussian", rows=120, groups=12, seed=0):
    rng = np.random.default_rng(seed)
    x, g, trials = rng.normal(size=rows), np.arange(rows) % groups, rng.integers(3, 12, rows)
    eta = 0.5 + 0.5 * x + rng.normal(0, 0.6, groups)[g]
    mean, share = np.exp(eta), 1 / (1 + np.exp(-eta))
    y = {
        "gaussian": rng.normal(eta, 0.7),
        "poisson": rng.poisson(mean),
        "binomial": rng.binomial(trials, share),
        "negative_binomial": rng.poisson(rng.gamma(3, mean)),
        "gamma": rng.gamma(4, mean / 4),
        "beta": rng.beta(9 * share, 9 * (1 - share)),
        "student_t": eta + 0.5 * rng.standard_t(6, rows),
        "lognormal": rng.lognormal(eta, 0.5),
        "zero_inflated_poisson": rng.poisson(3 * mean) * (rng.random(rows) > 0.25),
        "beta_binomial": rng.binomial(trials, rng.beta(5 * share, 5 * (1 - share))),
        "ordinal": np.digitize(eta + rng.logistic(size=rows), [-1, 0.5, 2]),
        "weibull": (rng.exponential(size=rows) / mean) ** (1 / 1.5),
    }["weibull" if family == "cox" else family]
    event = (rng.random(rows) < 0.8).astype(int)
    columns = {"y": y, "x": x, "g": [f"g{k}" for k in g], "n": trials, "event": event}
    return pd.DataFrame(columns, pd.RangeIndex(100, 100 + rows))


def options(family):
    extra = {"trials": "n"} if family in ("binomial", "beta_binomial") else {}
    extra |= {"event": "event"} if family in ("weibull", "cox") else {}
    return {"family": family, "priors": GAUSSIAN if family == "gaussian" else COEFFICIENTS, **extra}


@cache
def grouped(family="gaussian", strategy="auto"):
    data = table(family, rows=48 if family == "cox" else 120)
    return quiet_fit("y ~ x + (1 | g)", data, strategy=strategy, **options(family))


def lattice(side):
    node = np.arange(side * side).reshape(side, side)
    across = np.column_stack([node[:, :-1].ravel(), node[:, 1:].ravel()])
    return nl.Graph.from_edges(
        np.vstack([across, np.column_stack([node[:-1].flat, node[1:].flat])])
    )


def square_mesh(side=9):
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    vertices = np.indices((side, side)).reshape(2, -1).T * 1.6 / (side - 1) - 0.3
    cells = np.vstack([corner + np.array([0, 1, side]), corner + np.array([1, side + 1, side])])
    return nl.Mesh(vertices, cells)


@cache
def areal(term="besag"):
    rng, area = np.random.default_rng(1), np.arange(25)
    data = pd.DataFrame({"area": area, "y": rng.poisson(3 * np.exp(np.sin(area / 4)))})
    return quiet_fit(
        f"y ~ {term}(area, graph=W)", data, family="poisson", context={"W": lattice(5)}
    )


def assert_close(found, expected, tolerance):
    """Each figure of a summary but the mode, within a share of the expected sd."""
    apart = (found.to_numpy() - expected.to_numpy())[:, :5] / expected[["sd"]].to_numpy()
    assert np.abs(apart).max() < tolerance
