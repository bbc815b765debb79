"""Start-stop rows and strata, against split rows and against Cox's partial likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import nestlap as nl

PRIORS = {"Intercept": nl.Normal(0, 5), "fixed": nl.Normal(0, 3)}


def table(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), np.arange(n) % 2
    t = (rng.exponential(size=n) * np.exp(-0.7 * x)) ** np.where(g, 0.4, 1.2)
    end = rng.uniform(1, 4, n)
    return pd.DataFrame({"x": x, "g": g, "start": 0.0, "t": np.minimum(t, end), "died": t < end})


def split(data, seed):
    share = np.random.default_rng(seed).uniform(0.05, 0.99, len(data))
    at = data["start"] + share * (data["t"] - data["start"])
    return pd.concat([data.assign(t=at, died=False), data.assign(start=at)], ignore_index=True)


@pytest.mark.filterwarnings("ignore:The posterior is too far")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("family", "options"),
    [("exponential", {}), ("weibull", {}), ("cox", {}), ("cox", {"strata": "g", "weights": 2})],
)
def test_splitting_rows_leaves_the_fit_unchanged(family, options, tied):
    data = table()
    data["t"] = np.ceil(3 * data["t"]) / 3 if tied else data["t"]
    options = options | {"family": family, "event": "died", "priors": PRIORS}
    whole = nl.Model("t ~ x", data, **options)
    parts = nl.Model("t ~ x", split(split(data, 1), 2), entry="start", **options)
    whole, parts = whole.fit(strategy="laplace"), parts.fit(strategy="laplace")
    assert parts.log_evidence.value == pytest.approx(whole.log_evidence.value, abs=1e-3)
    assert parts.summary().to_numpy() == pytest.approx(whole.summary().to_numpy(), abs=2e-3)


def partial_likelihood(data, strata):
    """The estimate of the effect of x, and its standard error."""
    x, t, start, g = (data[name].to_numpy() for name in ("x", "t", "start", "g"))
    at_risk = (start < t[:, None]) & (t >= t[:, None]) & ((g == g[:, None]) | (not strata))

    def loss(b):
        return (special.logsumexp(b * x + 0 * at_risk, 1, at_risk) - b * x)[data["died"]].sum()

    b = optimize.minimize_scalar(loss).x
    return b, 0.01 / np.sqrt(loss(b + 0.01) + loss(b - 0.01) - 2 * loss(b))


def test_late_entry_and_strata_agree_with_the_partial_likelihood():
    data = table(500)
    data["start"] = np.random.default_rng(1).uniform(0, 0.8, 500) * (data["x"] > 0)
    data = data[data["t"] > data["start"]]
    fit = nl.fit("t ~ x", data, family="cox", event="died", entry="start", strata="g")
    estimate, error = partial_likelihood(data, strata=True)
    assert fit.summary().loc["x", "mean"] == pytest.approx(estimate, abs=error / 2)
    assert fit.summary().loc["x", "sd"] == pytest.approx(error, rel=0.1)
    times = np.array([0.4, 1.5])
    curves = fit.survival(times, {"x": [0, 0], "g": [1, 0]})
    truth = np.exp(-(times ** np.array([[1 / 0.4], [1 / 1.2]]))).ravel()
    assert (np.abs(curves["mean"] - truth) < 3 * curves["sd"]).all()


def test_the_strata_may_be_in_the_formula_as_a_factor():
    options = {"family": "cox", "event": "died", "strata": "g"}
    for formula in ("t ~ x", "t ~ C(g) + x"):
        names = nl.Model(formula, table(), **options).summary_names
        assert sorted(names) == ["C(g)[T.1]", "Intercept", "baseline.sd", "x"]
    with pytest.raises(nl.ModelError, match="gives the strata"):
        nl.Model("t ~ x + g", table(), **options)


def test_survival_curves_without_proportional_hazards():
    fit = nl.fit("censored(t, above=1) ~ x", table(), family="lognormal")
    draws = fit.draws(4000, seed=0)
    expected = stats.norm.sf(np.log(0.5), draws["Intercept"] + draws["x"], draws["sigma"]).mean()
    curve = fit.survival([0, 0.5], {"x": [1.0]})["mean"]
    assert curve.to_numpy() == pytest.approx([1, expected], abs=0.01)
