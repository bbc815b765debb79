"""Seeded random small models, across families, terms, group sizes and scales of the data."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

import nestlap as nl

FAMILIES = (
    *("gaussian", "bernoulli", "poisson", "binomial", "negative_binomial", "gamma", "beta"),
    *("student_t", "bernoulli", "poisson", "lognormal", "zero_inflated_poisson", "weibull"),
    *("ordinal", "beta_binomial", "exponential", "zero_inflated_negative_binomial", "cox"),
    "gaussian",
)
STRUCTURES = (
    *("regression", "groups", "crossed", "slopes", "ar1", "rw1", "nested", "bym2", "groups"),
    *("rw2", "besag", "matern", "groups and ar1", "many"),
)


def _terms(rng: Generator, structure: str) -> tuple[str, dict[str, Any], Any, dict[str, Any]]:
    """The terms of the formula, their columns, their true effect and the context."""
    sd = rng.choice([0.1, 0.4, 0.8, 1.6])
    groups, size = int(rng.choice([5, 10, 20, 40])), int(rng.choice([2, 3, 5, 10]))
    size = max(min(size, 200 // groups), 20 // groups)
    g = np.repeat(np.arange(groups), size)
    rows, effect = len(g), rng.normal(0, sd, groups)[g]
    if structure == "regression":
        return "", {}, np.zeros(rng.choice([20, 40, 150])), {}
    if structure == "groups":
        return " + (1 | g)", {"g": g}, effect, {}
    if structure in ("crossed", "nested"):
        h = rng.integers(8, size=rows) if structure == "crossed" else 2 * g + np.arange(rows) % 2
        terms = " + (1 | g) + (1 | h)"
        return terms, {"g": g, "h": h}, effect + rng.normal(0, 0.5, h.max() + 1)[h], {}
    if structure == "slopes":
        z = rng.normal(size=rows)
        effect = effect + z * rng.normal(0.3, 0.4, groups)[g]
        return " + z + (1 + z | g)", {"g": g, "z": z}, effect, {}
    if structure == "many":
        g, h, k = (rng.permutation(np.arange(150) % levels) for levels in (15, 10, 6))
        z = rng.normal(size=150)
        effect = (
            rng.normal(0, sd, 15)[g] + rng.normal(0, 0.5, 10)[h] + z * rng.normal(0, 0.3, 15)[g]
        )
        terms = " + z + (1 + z | g) + (1 + z || h) + (1 | k)"
        return terms, {"g": g, "h": h, "k": k, "z": z}, effect, {}
    if structure in ("bym2", "besag"):
        side = int(rng.choice([5, 7]))
        node = np.arange(side * side).reshape(side, side)
        edges = [(a, b) for line in (*node, *node.T) for a, b in pairwise(line)]
        area = np.tile(node.ravel(), rng.choice([1, 2]))
        effect = sd * (
            np.sin(area // side) + np.cos(area % side) + rng.normal(0, 0.5, side**2)[area]
        )
        graph = nl.Graph.from_edges(pd.DataFrame(edges))
        return f" + {structure}(area, graph=W)", {"area": area}, effect, {"W": graph}
    if structure == "matern":
        s = rng.uniform(0, 10, 80)
        mesh = nl.Mesh(np.linspace(-3, 13, 33))
        return " + matern(s, mesh=M)", {"s": s}, 1.4 * sd * np.sin(s), {"M": mesh}
    times = int(rng.choice([20, 40, 80]))
    t = np.tile(
        np.arange(times), 4 if structure == "groups and ar1" and times < 80 else rng.choice([1, 2])
    )
    path = np.convolve(rng.normal(size=times + 9), np.hanning(10), "valid")
    effect = sd * (path - path.mean())[t] / path.std()
    if structure == "groups and ar1":
        g = rng.integers(8, size=len(t))
        return " + ar1(t) + (1 | g)", {"t": t, "g": g}, effect + rng.normal(0, 0.5, 8)[g], {}
    return f" + {structure}(t)", {"t": t}, effect, {}


def simulate_response(
    rng: Generator, family: str, eta: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The response's columns, and the model's options."""
    rows, unit = len(eta), 10.0 ** rng.integers(-3, 5)
    level, share = (
        np.exp(eta + rng.choice([-1, 0.5, 2.5])),
        special.expit(eta + rng.choice([-1.5, 0])),
    )
    kept, trials = rng.random(rows) > 0.25, rng.integers(2, 15, rows)
    options: dict[str, Any] = {"family": family}
    if family in ("weibull", "exponential", "cox"):
        time = (rng.exponential(size=rows) / np.exp(eta)) ** (0.7 if family == "weibull" else 1)
        limit = rng.exponential(4 * np.median(time), rows)
        return {"y": unit * np.minimum(time, limit), "seen": time < limit}, options | {
            "event": "seen"
        }
    if family in ("binomial", "beta_binomial"):
        share = share if family == "binomial" else rng.beta(8 * share, 8 * (1 - share))
        return {"y": rng.binomial(trials, share), "n": trials}, options | {"trials": "n"}
    if family == "bernoulli":
        link = str(rng.choice(["logit", "logit", "probit", "cloglog"]))
        return {"y": rng.random(rows) < share}, {"family": "binomial", "link": link}
    draw = {
        "gaussian": lambda: unit * rng.normal(eta + 5, 0.7),
        "student_t": lambda: unit * (eta + 0.6 * rng.standard_t(4, rows)),
        "lognormal": lambda: unit * rng.lognormal(eta, 0.6),
        "gamma": lambda: unit * rng.gamma(3, np.exp(eta) / 3),
        "beta": lambda: np.clip(rng.beta(12 * share, 12 * (1 - share)), 1e-4, 1 - 1e-4),
        "poisson": lambda: rng.poisson(level),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, level / 2)),
        "zero_inflated_poisson": lambda: kept * rng.poisson(2 * level),
        "zero_inflated_negative_binomial": lambda: kept * rng.poisson(rng.gamma(4, level / 2)),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=rows), [-1, 0.2, 1.2]),
    }
    return {"y": draw[family]()}, options


def random_model(seed: int) -> tuple[str, nl.Model]:
    """Its description, and the model under the default priors."""
    rng = np.random.default_rng(seed)
    family, structure = FAMILIES[seed % len(FAMILIES)], STRUCTURES[seed % len(STRUCTURES)]
    terms, columns, effect, context = _terms(rng, structure)
    x, f = rng.normal(size=len(effect)), rng.permutation(np.arange(len(effect)) % 3 == 0)
    response, options = simulate_response(
        rng, family, effect + 0.5 * x + rng.choice([0.3, 1.5]) * f
    )
    x = x * 10.0 ** rng.integers(-3, 4) + rng.choice([0, 100])
    data = pd.DataFrame(response | columns | {"x": x, "f": np.where(f, "b", "a")})
    model = nl.Model(f"y ~ x + f{terms}", data, context=context, **options)
    return f"{family}, {structure}, {len(data)} rows", model
