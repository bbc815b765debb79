"""Seeded random small models with the features that `random_designs` lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import nestlap as nl

Design = Callable[[Generator], nl.Model | nl.JointModel]


def _grouped(rng: Generator) -> tuple[pd.DataFrame, Any, str]:
    """Covariates, the true predictor, and the right side of the formula."""
    rows, groups = int(rng.choice([30, 60, 150])), int(rng.choice([5, 10, 15]))
    x, g = rng.normal(size=rows), np.arange(rows) % groups
    sd = rng.choice([0, 0.3, 1])
    eta = 0.5 * x + rng.normal(0, sd, groups)[g]
    return pd.DataFrame({"x": x, "g": g}), eta, "x + (1 | g)" if sd else "x"


def weighted(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    family = str(rng.choice(["poisson", "binomial", "gaussian"]))
    draws = {"poisson": rng.poisson(np.exp(eta)), "binomial": rng.logistic(eta) > 0}
    data = data.assign(y=draws.get(family, rng.normal(eta)), w=rng.poisson(2, len(eta)))
    return nl.Model(f"y ~ {right}", data, family=family, weights="w")


def meta_analysis(rng: Generator) -> nl.Model:
    count, unit = int(rng.choice([4, 10, 40])), 10.0 ** rng.integers(-2, 3)
    se, true = rng.lognormal(-1, 0.6, count), rng.normal(0.3, rng.choice([0.01, 0.3, 1]), count)
    data = pd.DataFrame({"y": unit * rng.normal(true, se), "se": unit * se, "g": range(count)})
    return nl.Model("y ~ 1 + (1 | g)", data, se="se")


def censored(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    family = str(rng.choice(["gaussian", "lognormal", "gamma"]))
    y = rng.normal(eta, 0.7) if family == "gaussian" else rng.gamma(3, np.exp(eta) / 3)
    below, above = np.quantile(y, [rng.choice([0.2, 0.6]), 0.9])
    data = data.assign(y=y, low=below, high=above)
    return nl.Model(f"censored(y, below=low, above=high) ~ {right}", data, family=family)


def intervals(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    time, step = rng.weibull(1.5, len(eta)) * np.exp(-eta / 1.5), rng.uniform(0.2, 0.8, len(eta))
    low = np.minimum(time // step, 4) * step
    data = data.assign(low=low, high=np.where(time < 4 * step, low + step, np.inf))
    family = str(rng.choice(["weibull", "loglogistic", "lognormal"]))
    return nl.Model(f"interval(low, high) ~ {right}", data, family=family)


def late_entry(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    start = rng.uniform(0, 1, len(eta)) * (rng.random(len(eta)) < 0.7)
    time = (start**1.5 + rng.exponential(np.exp(-eta))) ** (1 / 1.5)
    data = data.assign(start=start, time=np.minimum(time, 2), died=time < 2, half=data["g"] % 2)
    choices: list[dict[str, Any]] = [{"family": "weibull"}, {"family": "cox", "strata": "half"}]
    options = choices[rng.integers(2)]
    return nl.Model(f"time ~ {right}", data, event="died", entry="start", **options)


def smooth(rng: Generator) -> nl.Model:
    data, eta, _ = _grouped(rng)
    data = data.assign(z=rng.random(len(eta)), f=np.where(data["g"] % 2, "a", "b"))
    eta = eta + rng.choice([0, 1]) * np.sin(2 * np.pi * data["z"])
    terms = [
        "x + s(z)",
        "x + s(z, period=1)",
        "x + f + s(z, by=f, k=8)",
        "s(z, by=x)",
        "te(x, z, k=5)",
    ]
    family = str(rng.choice(["gaussian", "poisson"]))
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.5)
    return nl.Model(f"y ~ {rng.choice(terms)}", data.assign(y=y), family=family)


def stated_priors(rng: Generator) -> nl.Model:
    data, eta, _ = _grouped(rng)
    priors: dict[str, nl.Prior] = {"x": nl.StudentT(rng.choice([1, 4]), 0, rng.choice([0.2, 2.5]))}
    if rng.random() < 0.5:
        priors["g.sd"] = nl.Fixed(0.5)
    family = str(rng.choice(["gaussian", "binomial"]))
    y = rng.logistic(eta) > 0 if family == "binomial" else rng.normal(eta)
    return nl.Model("y ~ x + (1 | g)", data.assign(y=y), family=family, priors=priors)


def repeated_measures(rng: Generator) -> nl.Model:
    subjects, weeks = int(rng.choice([12, 40])), np.array([0, 1, 3])
    covariance = rng.choice([0.05, 0.5, 0.9]) ** np.abs(weeks[:, None] - weeks)
    y = rng.multivariate_normal(weeks / 3, covariance, subjects).ravel()
    data = pd.DataFrame({"y": y, "id": np.arange(len(y)) // 3, "week": np.tile(weeks, subjects)})
    residual = f"{rng.choice(['ar1', 'exchangeable', 'unstructured'])}(week, replicate=id)"
    return nl.Model("y ~ week", data[rng.random(len(y)) < 0.85], residual=residual)


def hurdle(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    mean, kept = np.exp(eta + rng.choice([0, 1.5])), rng.logistic(0.8 + data["x"]) > 0
    family = str(rng.choice(["poisson", "negative_binomial", "gamma", "lognormal"]))
    amounts = rng.gamma(3, mean / 3)
    y = amounts if family in ("gamma", "lognormal") else rng.poisson(amounts)
    formulas = [f"y ~ {right}", "zero_prob ~ x"][: rng.integers(1, 3)]
    return nl.Model(formulas, data.assign(y=y * kept), family=f"hurdle_{family}")


def inflated(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    y = rng.poisson(np.exp(eta + rng.choice([0.3, 1.5]))) * (rng.logistic(1 + data["x"]) > 0)
    formulas = [f"y ~ {right}", "zero_prob ~ x"]
    return nl.Model(formulas, data.assign(y=y), family="zero_inflated_poisson")


def tweedie(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    power, dispersion = rng.choice([1.2, 1.5, 1.8]), rng.choice([0.5, 2])
    count = rng.poisson(np.exp((2 - power) * eta) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * np.exp((power - 1) * eta) * 10.0 ** rng.integers(-2, 4)
    y = rng.gamma(count * (2 - power) / (power - 1), scale)
    return nl.Model(f"y ~ {right}", data.assign(y=y), family="tweedie")


def shares(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    p, hidden, cut = 1 / (1 + np.exp(-eta)), rng.logistic(eta), rng.choice([1.2, 3])
    y = np.select([hidden < -cut, hidden > cut], [0, 1], rng.beta(10 * p, 10 - 10 * p))
    family = str(rng.choice(["ordered_beta", "zero_one_inflated_beta"]))
    return nl.Model(f"y ~ {right}", data.assign(y=y), family=family)


def other_link(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    level = np.maximum(5 + eta, 0.5)
    family, link, y = [
        ("poisson", "identity", rng.poisson(level)),
        ("gamma", "identity", rng.gamma(5, level / 5)),
        ("gamma", "inverse", rng.gamma(5, 0.2 / level)),
        ("gaussian", "log", rng.normal(np.exp(eta), 0.4)),
    ][rng.integers(4)]
    return nl.Model(f"y ~ {right}", data.assign(y=y), family=family, link=link)


def varying_scale(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    by_group = rng.random() < 0.4
    log_sd = 0.4 * data["x"] + by_group * rng.normal(0, 0.4, len(eta))[data["g"]]
    formulas = [f"y ~ {right}", "sigma ~ x" + " + (1 | g)" * by_group]
    return nl.Model(formulas, data.assign(y=rng.normal(eta, np.exp(log_sd))))


def varying_zeros(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    kept = rng.logistic(rng.choice([0.5, 2.5]) - 0.7 * data["x"]) > 0
    family = str(rng.choice(["zero_inflated_poisson", "hurdle_poisson"]))
    data = data.assign(y=kept * rng.poisson(np.exp(1 + eta)))
    return nl.Model([f"y ~ {right}", "zero_prob ~ x"], data, family=family)


def multinomial(rng: Generator) -> nl.Model:
    data, eta, right = _grouped(rng)
    utility = np.outer(eta, np.linspace(-1, 1, rng.integers(3, 5)))
    data = data.assign(y=rng.gumbel(utility).argmax(axis=1))
    return nl.Model(f"y ~ {right}", data, family="multinomial")


def joint(rng: Generator) -> nl.JointModel:
    count, scale = int(rng.choice([10, 25, 60])), rng.choice([-1, 0, 0.7])
    level, ids = rng.normal(size=count), np.repeat(np.arange(count), rng.choice([2, 5]))
    marker = nl.Part("y ~ (1 | id)", {"id": ids, "y": rng.normal(level[ids], 0.7)})
    family, people = str(rng.choice(["weibull", "poisson"])), rng.permutation(count)
    rate = np.exp(0.5 + scale * level[people])
    y = rng.poisson(rate) if family == "poisson" else rng.exponential(1 / rate)
    tied = rng.random() < 0.7
    formula = "y ~ shared('a.id')" if tied else "y ~ (1 | id)"
    parts = {"a": marker, "b": nl.Part(formula, {"id": people, "y": y}, family=family)}
    return nl.JointModel(parts, correlated=[] if tied else ["a.id", "b.id"])


DESIGNS: list[Design] = [weighted, meta_analysis, censored, intervals, late_entry]
DESIGNS += [hurdle, inflated, tweedie, shares, other_link]
DESIGNS += [smooth, stated_priors, repeated_measures]
DESIGNS += [varying_scale, varying_zeros, multinomial, joint]


def wider_model(seed: int) -> tuple[str, nl.Model | nl.JointModel]:
    """Its description, and the model under the default priors."""
    design = DESIGNS[seed % len(DESIGNS)]
    model = design(np.random.default_rng(seed))
    return f"{design.__name__.replace('_', ' ')}: {model.title}, {model.description}", model
