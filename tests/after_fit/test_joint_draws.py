"""Functions of θ and the field together, against grids and MCMC."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nestlap as nl
from nestlap.posterior import LatentMarginals
from nestlap.posterior.draws import Sampler, draw_theta
from nestlap.quadrature.rule import Rule

SHARES = [0.05, 0.5, 0.95]


def assert_alike(found, truth, tolerance=0.15):
    """Quantiles, in units of the true spread."""
    want = np.quantile(truth, SHARES)
    assert np.quantile(found, SHARES) == approx(want, abs=tolerance * np.ptp(want) / 3.29)


@pytest.mark.parametrize(("unit", "count"), [(1, 40), (1e6, 40), (1e-4, 300), (1e6, 20_000)])
def test_weibull_survival_in_any_unit_of_time(unit, count):
    time = np.random.default_rng(count).weibull(2, count)
    seen, died = np.minimum(time, 1.3), time < 1.3
    priors = {"Intercept": nl.Flat(), "shape": nl.Exponential(0.1)}
    data = {"t": seen * unit, "died": died}
    fit = nl.fit("t ~ 1", data, family="weibull", event="died", priors=priors)
    # Given the shape, the rate has a gamma posterior.
    shape, events = 2 * np.exp(np.linspace(-7, 7, 400) / np.sqrt(count)), died.sum()
    exposure = (seen ** shape[:, None]).sum(axis=1)
    height = (events + 1) * np.log(shape) + shape * (np.log(seen[died]).sum() - 0.1)
    height -= events * np.log(exposure)
    rng, weights = np.random.default_rng(0), np.exp(height - height.max())
    at = rng.choice(400, 100_000, p=weights / weights.sum())
    truth = np.exp(-rng.gamma(events, 1 / exposure[at]) * 0.8 ** shape[at])
    draws = fit.draws(8000, seed=1)
    assert_alike(np.exp(-np.exp(draws["Intercept"]) * (0.8 * unit) ** draws["shape"]), truth, 0.1)
    curve = fit.survival([0.8 * unit], {"t": [1]})
    assert curve["sd"].iloc[0] == approx(truth.std(), rel=0.06)


def _table():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.arange(96) % 8, "x": rng.normal(5, 1, 96)})
    return data.assign(
        count=rng.poisson(4, 96),
        size=rng.lognormal(0.4 * rng.normal(size=8)[data["g"]], 1),
        grade=np.digitize(data["x"] + rng.logistic(size=96), [4, 5, 6.5]),
    )


@pytest.mark.parametrize(
    ("formula", "family", "functions"),
    [
        ("count ~ (1 | g)", "poisson", ["`g[0]` / `g.sd`", "`g[3]` / `g.sd`", "`g[3]`"]),
        ("size ~ (1 | g)", "gamma", ["`g[1]` / `g.sd`", "(Intercept + `g[1]`) * shape**0.5"]),
        ("size ~ x + (1 | g)", "lognormal", ["Intercept + 5 * x + `g[2]` + sigma**2 / 2"]),
    ],
)
def test_joint_functions_agree_with_mcmc(formula, family, functions):
    model = nl.Model(formula, _table(), family=family)
    found, truth = model.fit().draws(30_000, seed=1), model.sample(draws=3000, seed=1).draws()
    for function in functions:
        assert_alike(found.eval(function), truth.eval(function))


def test_ordinal_cutpoints_stay_tied_to_a_slope():
    model = nl.Model("grade ~ x", _table(), family="ordinal")
    found, truth = model.fit().draws(10_000, seed=1), model.sample(draws=2000, seed=1).draws()
    for name in found.columns.drop("x"):
        assert_alike(found[name] - 5 * found["x"], truth[name] - 5 * truth["x"])


def test_draws_of_theta_stay_on_a_thin_ridge():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 1)) + 1e-2 * rng.normal(size=(2000, 4))
    theta = draw_theta(Rule(points, np.zeros(2000)), 5000, rng)
    assert np.std(theta[:, 0] - theta[:, 1]) == approx(1e-2 * np.sqrt(2), rel=0.15)


@pytest.mark.parametrize("more", ["", " + x", " + (1 | g)", " + x + (1 | g)"])
@pytest.mark.parametrize(("family", "separated"), [("binomial", "bc"), ("poisson", "a")])
def test_fitted_rows_new_rows_and_draws_agree_on_separated_levels(family, separated, more):
    rng, count = np.random.default_rng(4), 7500
    data = pd.DataFrame({"f": np.repeat(list("abc"), count // 3), "g": rng.integers(0, 60, count)})
    data["x"] = rng.normal(size=count)
    eta = 0.4 * data["x"] + 0.6 * rng.normal(size=60)[data["g"]]
    data["y"] = (rng.logistic(eta) > 0) * ~data["f"].isin(list(separated))
    fit = nl.fit(f"y ~ f{more}", data.astype({"y": int}), family=family, strategy="ep")
    rows, limits = data.iloc[[7, 3000, 3001, 7000]], ["q0.025", "q0.5", "q0.975"]
    new = fit.predict(rows)[limits].to_numpy()
    below, above = np.diff(new).T / 1.96
    widths = np.column_stack([below, (below + above) / 2, above])
    drawn = fit.posterior_predictive(20_000, 1, new_data=rows, scale="link")
    for found in fit.predict().loc[rows.index, limits], drawn.quantile([0.025, 0.5, 0.975]).T:
        assert np.abs((found.to_numpy() - new) / widths).max() < 0.12


@pytest.mark.parametrize(("events", "needed"), [(1, True), (4, True), (300, False)])
def test_draws_take_as_many_trajectories_as_their_tails_need(events, needed):
    """Under a flat prior, a Poisson rate is a gamma variable."""
    options = {"family": "poisson", "priors": {"Intercept": nl.Flat()}}
    fit = nl.Model("y ~ 1", {"y": [events, 0, 0]}, **options).fit(strategy="ep")
    assert bool(Sampler(LatentMarginals(fit.posterior))._trajectories) == needed
    truth = np.log(np.random.default_rng(0).gamma(events, 1 / 3, 200_000))
    assert_alike(fit.draws(20_000, seed=1)["Intercept"], truth, 0.1)


def test_threads_change_no_draw(monkeypatch):
    fit = nl.fit("y ~ lbase + (1 | subject)", nl.datasets.epil(), family="negative_binomial")
    monkeypatch.setattr("nestlap.posterior.draws._BLOCK", 2000)
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("NESTLAP_THREADS", threads)
        found.append(fit.draws(400, 0))
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_draws_keep_to_the_summary_where_the_rule_is_far_from_every_kept_point():
    fit = nl.fit("y ~ lbase + (1 | subject)", nl.datasets.epil(), family="negative_binomial")
    found, span = fit.posterior, fit.model.joint.layout.spans["subject"]
    rule = replace(found.rule, points=found.rule.points - 2, widths=None)
    lost = replace(found, rule=rule, accuracy=replace(found.accuracy, integration_error=20.0))
    blocks = Sampler(LatentMarginals(lost)).blocks(2000, np.random.default_rng(0))
    sds = np.concatenate([x for _, _, x in blocks])[:, span].std(axis=0)
    assert sds == approx(fit.latent("subject")["sd"].to_numpy(), rel=0.1)
