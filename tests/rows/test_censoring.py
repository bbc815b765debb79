"""Censored responses and late entry, against SciPy and against integrals of the density."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import nestlap as nl
from nestlap import likelihoods as lk
from nestlap.likelihoods.censoring import Censored, LateEntry
from nestlap.priors import Hyperparameter

ANY = Hyperparameter("any", nl.Exponential(1))
#: A family, its values, and the same distribution in SciPy at a predictor.
FAMILIES = {
    "gaussian": (lk.Gaussian(ANY), [0.3], lambda eta: stats.norm(eta, 0.3)),
    "lognormal": (lk.LogNormal(ANY), [0.7], lambda eta: stats.lognorm(0.7, scale=np.exp(eta))),
    "student_t": (lk.StudentT(ANY, ANY), [0.3, 4.0], lambda eta: stats.t(4, eta, 0.3)),
    "gamma": (lk.Gamma(ANY), [3.0], lambda eta: stats.gamma(3, scale=np.exp(eta) / 3)),
    "beta": (
        lk.Beta(ANY, "logit"),
        [9.0],
        lambda eta: stats.beta(9 * special.expit(eta), 9 * special.expit(-eta)),
    ),
    "weibull": (lk.Weibull(ANY), [1.7], lambda eta: stats.weibull_min(1.7, 0, np.exp(-eta / 1.7))),
}
LOW = np.array([0.4, -np.inf, 0.6, 0.2, 0.5, -np.inf])
HIGH = np.array([0.4, 0.3, np.inf, 0.7, 0.5 + 1e-9, np.inf])


def rows(family, typical, *lines):
    return np.vstack([typical, *[np.ones(len(typical))] * (len(family.columns) - 1), *lines])


def check_derivatives(likelihood, y, eta, values):
    def found(shift):
        at = eta + shift
        return np.array(
            [likelihood.log_kernel(y, at, *values), *likelihood.derivatives(y, at, *values)]
        )

    curvature = np.maximum(np.abs(found(0)[2]), 1)
    step = 0.005 / np.sqrt(curvature)
    differences = (found(step) - found(-step))[:3] / (2 * step)
    # Each order is compared on the scale of the row's own width.
    width = curvature ** -(np.arange(1, 4)[:, None] / 2)
    assert found(0)[1:] * width == pytest.approx(differences * width, rel=5e-3, abs=5e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_density_is_the_probability_of_the_interval(name):
    family, values, witness = FAMILIES[name]
    values, eta = np.array(values)[:, None], np.linspace(-0.5, 0.5, 6)
    y, truth = rows(family, [0.4, 0.3, 0.6, 0.45, 0.5, 0.5], LOW, HIGH), witness(eta)
    expected = np.log(np.where(LOW == HIGH, truth.pdf(LOW), truth.cdf(HIGH) - truth.cdf(LOW)))
    assert Censored(family).log_density(y, eta, *values) == pytest.approx(expected, abs=1e-6)
    middle = (truth.cdf(LOW) + truth.cdf(HIGH)) / 2
    assert Censored(family).cdf(y, eta, *values) == pytest.approx(middle)
    check_derivatives(Censored(family), y, eta, values)


@pytest.mark.parametrize("name", ["lognormal", "gamma", "weibull"])
def test_late_entry_divides_by_the_chance_of_entering(name):
    family, values, witness = FAMILIES[name]
    values, eta = np.array(values)[:, None], np.linspace(-0.5, 0.5, 3)
    time, entry, truth = np.array([1, 2, 0.5]), np.array([0, 1.5, 0.1]), witness(eta)
    y, likelihood = rows(family, time, entry), LateEntry(family)
    expected = truth.logpdf(time) - truth.logsf(entry)
    assert likelihood.log_density(y, eta, *values) == pytest.approx(expected)
    assert likelihood.cdf(y, eta, *values) == pytest.approx(1 - truth.sf(time) / truth.sf(entry))
    check_derivatives(likelihood, y, eta, values)


@pytest.mark.parametrize(
    ("name", "values", "low", "high", "eta"),
    [
        ("gaussian", [1.0], 100, np.inf, 0),
        ("gaussian", [1.0], -60.1, -60, 0),
        ("gaussian", [1.0], 60, 60.01, 0),
        ("student_t", [1.0, 3000.0], 70, np.inf, 0),
        ("gamma", [3.0], 400, np.inf, 0),
        ("gamma", [5000.0], 2, 2.001, 0),
        ("gamma", [5000.0], -np.inf, 0.4, 0),
        ("beta", [8000.0], 0.8, np.inf, 0),
        ("beta", [8000.0], -np.inf, 0.3, 1),
        ("weibull", [2.0], 40, 41, 0),
    ],
)
def test_far_tails_keep_their_digits(name, values, low, high, eta):
    family, values, eta = FAMILIES[name][0], np.array(values)[:, None], np.array([eta], float)
    near = min((low, high), key=abs)

    def log_density(value):
        return family.log_density(rows(family, [value]), eta, *values).item()

    span = max(low, near - abs(near) / 5), min(high, near + abs(near) / 5)
    area = integrate.quad(lambda v: np.exp(log_density(v) - log_density(near)), *span, limit=200)
    y, expected = rows(family, [near], [low], [high]), np.log(area[0]) + log_density(near)
    assert expected < -700
    assert Censored(family).log_density(y, eta, *values) == pytest.approx(expected, abs=1e-6)
    check_derivatives(Censored(family), y, eta, values)


def table(n=40):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    t = rng.weibull(1.5, n) * np.exp(-x / 3)
    return pd.DataFrame({"x": x, "t": t, "low": np.floor(2 * t) / 2, "high": np.ceil(2 * t) / 2})


def test_a_tobit_fit_has_the_evidence_of_a_grid():
    data, priors = table(15), {"Intercept": nl.Normal(0, 2), "sigma": nl.Exponential(1)}
    fit = nl.fit("censored(x, below=0, above=1) ~ 1", data, priors=priors)
    mean, sigma = np.linspace(-8, 6, 281)[:, None], np.arange(0.02, 10, 0.04)
    total = stats.norm.logpdf(mean, 0, 2) - sigma
    for x in data["x"]:
        tail = special.log_ndtr((-mean if x <= 0 else mean - 1) / sigma)
        total = total + (stats.norm.logpdf(x, mean, sigma) if 0 < x < 1 else tail)
    expected = special.logsumexp(total) + np.log(0.05 * 0.04)
    assert fit.log_evidence.value == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_every_spelling_of_right_censoring_is_one_model(family):
    data = table().assign(end=lambda d: np.where(d.t < 1, d.t, np.inf))
    data["seen"] = np.minimum(data["t"], 1)
    plain = nl.fit("seen ~ x", data, family=family, event="t < 1")
    for response in ("censored(t, above=1)", "interval(seen, end)"):
        other = nl.fit(f"{response} ~ x", data, family=family)
        assert nl.bayes_factor(other, plain).log_bf == pytest.approx(0, abs=1e-9)


def test_an_expression_may_give_an_open_end():
    data = table().assign(high=lambda d: d.high.where(d.t < 1, np.inf))
    logs = nl.Model("interval(log(low), log(high)) ~ x", data).fit_ml()
    times = nl.Model("interval(low, high) ~ x", data, family="lognormal").fit_ml()
    assert logs.log_likelihood == pytest.approx(times.log_likelihood)


def test_a_low_end_of_zero_is_open_only_in_a_positive_family():
    data = table()
    found = {
        family: nl.Model("interval(low, high) ~ x", data, family=family).joint.y[-2]
        for family in ("gaussian", "gamma", "hurdle_gamma")
    }
    assert found["gaussian"] == pytest.approx(data["low"])
    for family in ("gamma", "hurdle_gamma"):
        assert found[family] == pytest.approx(data["low"].replace(0, -np.inf))


def test_bayes_factors_need_the_same_censoring_and_entry():
    data = table(15)
    first = nl.fit("interval(low, high) ~ 1", data, family="weibull")
    nl.bayes_factor(first, nl.fit("interval(low, high) ~ 1", data, family="lognormal"))
    for response, entry in (("interval(low, 2 * high)", None), ("interval(low, high)", "low / 2")):
        other = nl.fit(f"{response} ~ 1", data, family="weibull", entry=entry)
        with pytest.raises(nl.ModelError, match="censoring and entry"):
            nl.bayes_factor(first, other)
    data["x"] = np.maximum(data["x"], 0)
    with pytest.raises(nl.ModelError, match="censoring and entry"):
        nl.bayes_factor(nl.fit("x ~ 1", data), nl.fit("censored(x, below=0) ~ 1", data))


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("interval(high, low)", {}, "are reversed in rows"),
        ("interval(low)", {}, "needs two ends"),
        ("interval(low, gap)", {}, "One end .* is missing in row 3"),
        ("censored(t, below=gap)", {}, "A limit .* is missing in row 3"),
        ("censored(t)", {}, "one or both of the limits"),
        ("censored(t, below=2, above=1)", {}, "must be less than"),
        ("interval(low, high)", {"family": "poisson"}, "needs a continuous family"),
        ("interval(low, high)", {"family": "cox"}, "exact and right-censored"),
        ("censored(t, above=1)", {"family": "weibull", "event": 1}, "leave out event="),
        ("t", {"family": "weibull", "entry": "high"}, "entry='high' must be before the exit 't'"),
        ("t", {"family": "cox", "entry": "t"}, "must be before the exit"),
        ("t", {"family": "cox", "entry": -1}, "0 or more"),
        ("t", {"entry": "low"}, "entry= is for times"),
        ("t", {"family": "weibull", "strata": "x > 0"}, "strata= is for family='cox'"),
    ],
)
def test_bad_input_is_named(response, options, message):
    data = table().assign(gap=lambda d: d.high.where(d.index != 3))
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(f"{response} ~ x", data, **options)
