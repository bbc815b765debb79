"""Under the default priors, a Weibull fit is the same in any unit of time."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import nestlap as nl
from nestlap.inla import explore

SECONDS = 86400.0
OPTIONS = {"family": "weibull", "event": "died"}


def patients(unit=1.0, count=60):
    rng = np.random.default_rng(3)
    x, g = rng.normal(size=count), np.arange(count) % 10
    days = 300 * rng.weibull(1.6, count) * np.exp(-0.4 * x - rng.normal(0, 0.3, 10)[g])
    data = pd.DataFrame({"x": x, "g": g, "arm": np.where(g % 3, "a", "b"), "e": rng.random(count)})
    return data.assign(t=unit * np.minimum(days, 400), died=days < 400)


@pytest.mark.parametrize(
    ("terms", "priors"),
    [
        ("x + offset(e)", None),
        ("0 + arm + x", None),
        ("x * arm", {"fixed": nl.Normal(0, 1), "shape": nl.Gamma(2, 1)}),
        ("0 + arm + x + (1 | g)", {"x": nl.Normal(0, 1)}),
    ],
)
def test_the_evidence_changes_only_by_the_jacobian(terms, priors):
    found = []
    for unit in (1 / 365.25, 1, SECONDS):
        fit = nl.fit(f"t ~ {terms}", data := patients(unit), priors=priors, **OPTIONS)
        found.append([fit.log_evidence.value + data.died.sum() * np.log(unit)])
        found[-1] += fit.summary().loc[["x", "shape"], "mean"].tolist()
    assert np.ptp(found, axis=0).max() < 1e-6


def test_what_is_said_of_times_follows_their_unit():
    def answers(unit):
        fit, new = nl.fit("t ~ x + (1 | g)", patients(unit), **OPTIONS), {"x": [1], "g": [99]}
        times = [fit.predict(new, scale=s).iloc[0, :5] for s in ("response", "observation")]
        times += [f(5, 0, new_data=new).iloc[:, 0] for f in (fit.posterior_predictive,)]
        times += [fit.prior_predictive(5, 0).iloc[:, 0]]
        chances = [fit.survival([200 * unit], new).iloc[0], fit.criteria().pit[:5]]
        densities = fit.to_arviz(8, 0).log_likelihood["t"].to_numpy()[0, 0]
        chances += [np.exp(densities + patients().died * np.log(unit))]
        return np.concatenate([np.concatenate(times) / unit, *chances])

    np.testing.assert_allclose(answers(SECONDS), answers(1), rtol=0.01)


@pytest.mark.parametrize(
    ("unit", "sampled"), [(1 / 365.25, False), (SECONDS, False), (SECONDS, True)]
)
def test_the_intercept_and_evidence_are_those_of_a_grid(unit, sampled, monkeypatch):
    monkeypatch.setitem(explore.__globals__, "needs_sampling", lambda joint: sampled)
    data = patients(unit)
    fit, reference = nl.fit("t ~ 1", data, **OPTIONS), stats.gmean(data.t)
    (prior,) = fit.model.joint.terms[0].latent.priors
    level, shape = np.linspace(-2.5, 1, 500)[:, None], np.linspace(0.6, 2.8, 500)
    intercept, log_time = level - shape * np.log(reference), np.log(data.t.to_numpy())
    log_density = data.died.sum() * (intercept + np.log(shape)) + (shape - 1) * (
        log_time @ data.died
    )
    log_density -= np.exp(intercept + special.logsumexp(shape * log_time[:, None], axis=0))
    log_density += stats.norm.logpdf(level, prior.mean, 5) + stats.lognorm.logpdf(shape, 1)
    evidence = special.logsumexp(log_density) + np.log(3.5 / 499 * 2.2 / 499)
    assert fit.log_evidence.value == pytest.approx(evidence, abs=0.01)

    weights, tails = special.softmax(log_density).ravel(), [0.025, 0.5, 0.975]
    truth = np.quantile(intercept.ravel(), tails, weights=weights, method="inverted_cdf")
    sd, columns = (truth[2] - truth[0]) / 4, [f"q{p}" for p in tails]
    for found in (fit.summary().loc["Intercept"], fit.predict().iloc[0]):
        np.testing.assert_allclose(found[columns], truth, atol=0.05 * sd)
    for drawn in (fit.draws(8000, 0), fit.model.sample(1500, 2).draws()):
        np.testing.assert_allclose(drawn["Intercept"].quantile(tails), truth, atol=0.25 * sd)


def test_a_stated_prior_is_on_the_reported_intercept():
    priors = {"Intercept": nl.Normal(-20, 0.001)}
    fit = nl.fit("t ~ x", patients(SECONDS), priors=priors, **OPTIONS)
    assert fit.summary().loc["Intercept", ["mean", "sd"]].tolist() == pytest.approx(
        [-20, 0.001], 0.01
    )
