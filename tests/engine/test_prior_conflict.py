import numpy as np
import pytest

import nestlap as nl


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=rows), np.arange(rows) % 12
    return {"x": x, "g": g, "y": 50 + 3 * x + 4 * rng.normal(size=12)[g] + rng.normal(size=rows)}


@pytest.mark.parametrize(
    "priors",
    [
        {"x": nl.Normal(-3, 0.2)},
        {"x": nl.Normal(0, 0.001)},
        {"Intercept": nl.Normal(0, 1), "g.sd": nl.Exponential(0.25)},
        {"sigma": nl.Exponential(100)},
        {"sigma": nl.LogNormal(3, 0.1)},
    ],
)
def test_a_prior_in_gross_conflict_is_named(priors):
    name = next(iter(priors))
    formula = "y ~ x + (1 | g)" if name != "Intercept" else "y ~ x"
    fit = nl.fit(formula, table(), priors={name: priors[name]})
    assert name in fit.diagnostics.conflicting()
    assert "gross conflict" in str(fit)


def test_priors_that_agree_or_say_little_are_not():
    for priors in None, {"x": nl.Normal(3, 0.001), "g.sd": nl.Exponential(1e-7)}:
        fit = nl.fit("y ~ x + (1 | g)", table(), priors=priors)
        assert not fit.diagnostics.conflicting()
        assert "conflict" not in str(fit)


def test_the_figure_is_the_prior_predictive_score():
    rng = np.random.default_rng(1)
    y = rng.normal(2, 1, 2000)
    fit = nl.fit("y ~ 1", {"y": y}, priors={"Intercept": nl.Normal(1.8, 0.03)})
    score = (y.mean() - 1.8) / np.sqrt(0.03**2 + y.var() / len(y))
    assert fit.diagnostics.prior_conflict["Intercept"] == pytest.approx(score, rel=0.01)
