"""Families through formulas: against quadrature, under symmetries, and with bad responses."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import nestlap as nl
from nestlap.compiler.compile import compile_model

RNG = np.random.default_rng(3)
X = RNG.normal(size=80)
DATA = pd.DataFrame(
    {
        "x": X,
        "amount": RNG.gamma(3, np.exp(0.5 * X)),
        "seen": RNG.random(80) < 0.8,
        "count": RNG.negative_binomial(3, 0.4, 80) * (RNG.random(80) < 0.7),
        "wins": RNG.binomial(8, RNG.beta(2, 3, 80)),
        "games": 8,
        "grade": 10 * np.digitize(X + RNG.logistic(size=80), [-1, 0, 1.5]),
    }
)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("amount", {"family": "lognormal"}),
        ("amount", {"family": "exponential", "event": "seen"}),
        ("count", {"family": "zero_inflated_negative_binomial"}),
        ("wins", {"family": "beta_binomial", "trials": "games"}),
        ("seen", {"family": "binomial", "link": "probit"}),
        ("seen", {"family": "binomial", "link": "cloglog"}),
        ("grade", {"family": "ordinal"}),
    ],
)
def test_evidence_and_intercept_match_quadrature(response, options):
    options = {
        "formula": f"{response} ~ 1",
        "data": DATA,
        "priors": {"Intercept": nl.Normal(0, 3)},
        **options,
    }
    fit, model = nl.fit(**options), compile_model(**options)
    parameters, intercept = model.likelihood.hyperparameters, fit.marginal("Intercept")
    axes = [intercept.mean() + intercept.std() * np.linspace(-8, 8, 33)]
    for h in parameters:
        axes.append(np.linspace(*h.theta(fit.marginal(h.name).ppf(np.array([1e-5, 1 - 1e-5]))), 31))
    eta, *thetas = (grid.reshape(-1, 1) for grid in np.meshgrid(*axes))
    values = [h.natural(theta) for h, theta in zip(parameters, thetas, strict=True)]
    joint = model.likelihood.log_density(model.y, eta + np.zeros(80), *values).sum(axis=1)
    joint += nl.Normal(0, 3).log_density(eta[:, 0])
    joint += sum(h.log_prior(theta[:, 0]) for h, theta in zip(parameters, thetas, strict=True))
    evidence = special.logsumexp(joint) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert fit.log_evidence.value == pytest.approx(evidence, abs=0.03)
    mean = special.softmax(joint) @ eta[:, 0]
    assert intercept.mean() == pytest.approx(mean, abs=0.05 * intercept.std())


def test_cox_rows_give_the_piecewise_exponential_likelihood():
    model = compile_model("amount ~ x", DATA, family="cox", event="seen")
    edges, time = model.parts[-1].block.edges, DATA["amount"].to_numpy()
    term = model.terms[-1]
    latent = np.cos(np.arange(term.latent.size))
    log_hazard = X[:, None] + term.report @ latent
    at_risk = np.clip(time[:, None] - edges[:-1], 0, np.diff(edges))
    at_end = log_hazard[np.arange(80), np.searchsorted(edges, time) - 1]
    expected = DATA["seen"] @ at_end - (at_risk * np.exp(log_hazard)).sum()
    got = model.likelihood.log_density(model.y, X[model.rows] + term.design @ latent)
    assert got.sum() == pytest.approx(expected)


@pytest.mark.parametrize("family", ["student_t", "gamma", "lognormal", "exponential", "cox"])
def test_the_unit_of_the_response_changes_only_the_jacobian(family):
    plain, scaled = (nl.fit(f"I({unit} * amount) ~ x", DATA, family=family) for unit in (1, 1e6))
    change = scaled.log_evidence.value - plain.log_evidence.value
    assert change == pytest.approx(-80 * np.log(1e6), abs=1e-3)


def test_reversing_ordinal_levels_changes_only_signs():
    up, down = (nl.fit(f"I({sign} * grade) ~ x", DATA, family="ordinal") for sign in (1, -1))
    assert up.log_evidence.value == pytest.approx(down.log_evidence.value, abs=1e-3)
    assert up.marginal("x").mean() == pytest.approx(-down.marginal("x").mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("count", {"family": "gamma"}, "positive number, but it is 0"),
        ("amount", {"family": "beta"}, "strictly between"),
        ("amount", {"family": "ordinal"}, "known order"),
        ("amount", {"family": "weibull", "event": "games"}, "with 'games' 8"),
        ("seen", {"family": "beta_binomial"}, "two or more trials"),
        ("games", {"family": "cox"}, "three or more different times"),
        ("games", {"family": "gamma"}, "same value in every row"),
        ("amount", {"family": "gama"}, "no family 'gama'.*gamma"),
    ],
)
def test_bad_responses_are_named(response, options, message):
    with pytest.raises(nl.NestlapError, match=message):
        compile_model(f"{response} ~ x", DATA, **options)


@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_a_kernel_keeps_its_digits_at_a_huge_precision(family):
    y = np.random.default_rng(0).uniform(0.2, 0.8, 200)
    likelihood = nl.Model("y ~ 1", {"y": y}, family=family).joint.likelihood
    variance = 1.0 if family == "gamma" else 1 / (y * (1 - y))
    at_best, beside = (
        likelihood.log_kernel(y, likelihood.start(y)[None] + step, np.array([[1e20]]))
        for step in (0, 1e-10)
    )
    assert np.abs(at_best - beside - 0.5 / variance).max() < 1e-3
