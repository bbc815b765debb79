"""Frequency weights against repeated rows, and known or unequal noise against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestlap as nl


def table(n=24, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {
            "x": x,
            "g": np.arange(n) % 4,
            "f": np.array(list("abc"))[np.arange(n) % 3],
            "y": x + rng.normal(size=n),
            "t": rng.weibull(1.5, n) * np.exp(-x / 3),
            "k": rng.binomial(4, 1 / (1 + np.exp(-x))),
            "died": (rng.random(n) < 0.8) * 1,
            "s": rng.uniform(0.5, 2, n),
            "w": np.append(0, rng.integers(1, 5, n - 1)),
        }
    )


def repeated(data):
    return data.loc[data.index.repeat(data["w"])]


CASES = {
    "gaussian": ("y ~ scale(x) + f + (1 | g)", {}),
    "se": ("y ~ poly(x, 2)", {"se": "s"}),
    "student_t": ("y ~ bs(sin(4 * x), df=6)", {"family": "student_t"}),
    "smooth": ("y ~ s(x) + iid(g, weights=s)", {}),
    "sigma": (["y ~ x", "sigma ~ s"], {}),
    "hurdle": ("k ~ x", {"family": "hurdle_poisson"}),
    "multinomial": ("f ~ x", {"family": "multinomial"}),
    "censored": ("censored(y, below=0) ~ x", {}),
    "binomial": ("k ~ x * f", {"family": "binomial", "trials": 4}),
    "negative_binomial": ("k ~ x + (x | g)", {"family": "negative_binomial"}),
    "ordinal": ("k ~ center(x)", {"family": "ordinal"}),
    "weibull": ("t ~ x", {"family": "weibull", "event": "died"}),
    "cox": ("t ~ x", {"family": "cox", "event": "died"}),
}


@pytest.mark.parametrize("name", CASES)
def test_whole_weights_give_the_density_of_repeated_rows(name):
    (formula, options), data = CASES[name], table().iloc[1:]
    one = nl.Model(formula, data, weights="w", **options)
    many = nl.Model(formula, repeated(data), **options)
    assert one.priors == many.priors
    assert one.observations == many.observations == data["w"].sum()
    rng = np.random.default_rng(1)
    theta = one.joint.parameters.start + rng.normal(size=(3, one.joint.parameters.count)) / 3
    x = rng.normal(size=(3, one.joint.layout.size)) / 3
    assert one.joint.log_density(theta, x) == pytest.approx(many.joint.log_density(theta, x))


@pytest.mark.parametrize("name", ["gaussian", "se", "binomial", "cox", "multinomial"])
@pytest.mark.filterwarnings("ignore:The posterior is too far")
def test_whole_weights_give_the_fit_and_scores_of_repeated_rows(name):
    (formula, options), data = CASES[name], table()
    one = nl.fit(formula, data, weights="w", strategy="laplace", **options)
    many = nl.fit(formula, repeated(data), strategy="laplace", **options)
    assert one.summary().to_numpy() == pytest.approx(many.summary().to_numpy(), abs=2e-3)
    assert one.log_evidence.value == pytest.approx(many.log_evidence.value, abs=2e-3)
    a, b = one.criteria(np.arange(len(data)) // 2), many.criteria(many.model.index.to_numpy() // 2)
    for figure in ("dic", "waic", "elpd_loo", "elpd_loo_se"):
        assert getattr(a, figure) == pytest.approx(getattr(b, figure), abs=0.02), figure
    trusted = a.groups["reliable"]
    assert a.groups["elpd"][trusted].to_numpy() == pytest.approx(
        b.groups["elpd"][trusted], abs=0.02
    )
    assert a.log_cpo.to_numpy() == pytest.approx(b.log_cpo.groupby(level=0).first(), abs=2e-3)


def test_leaving_one_out_removes_one_copy_from_a_sampled_posterior():
    data = pd.DataFrame({"k": [0, 1, 0, 1], "x": [0, 0, 1, 1], "w": [9, 1, 3, 4]})
    options = {"family": "binomial", "weights": "w", "priors": {"Intercept": nl.Normal(0, 2)}}
    options["priors"]["x"] = nl.Normal(0, 2)
    whole = nl.fit("k ~ x", data, **options)
    fewer = nl.fit("k ~ x", data.assign(w=[9, 1, 2, 4]), **options)
    expected = whole.log_evidence.value - fewer.log_evidence.value
    assert whole.criteria().log_cpo[2] == pytest.approx(expected, abs=0.02)


def test_leaving_out_a_weighted_group_with_two_predictors_matches_a_refit():
    data = table(40).assign(w=lambda d: d.w + 2)
    priors = {name: nl.Normal(0, 2) for name in ("Intercept", "x", "zero_prob.Intercept")}
    priors |= {"zero_prob.x": nl.Normal(0, 2), "g.sd": nl.Fixed(1.3)}
    options = {"family": "hurdle_poisson", "weights": "w", "priors": priors, "strategy": "ep"}
    formulas = ["k ~ x + (1 | g)", "zero_prob ~ x"]
    whole = nl.fit(formulas, data, **options)
    for group, found in whole.criteria("g").groups["elpd"].items():
        rest = nl.fit(formulas, data[data["g"] != group], **options)
        expected = whole.log_evidence.value - rest.log_evidence.value
        assert found == pytest.approx(expected, abs=0.3)


def test_maximum_likelihood_counts_the_copies():
    data = table()
    one = nl.Model("y ~ x + (1 | g)", data, weights="w").fit_ml()
    many = nl.Model("y ~ x + (1 | g)", repeated(data)).fit_ml()
    assert (one.log_likelihood, one.bic) == pytest.approx((many.log_likelihood, many.bic))


def test_fractional_weights_multiply_the_log_density():
    data = table()
    found = nl.Model("k ~ 1", data, family="poisson", weights="s / 3").fit_ml()
    weights = data["s"] / 3
    best = weights @ stats.poisson.logpmf(data["k"], np.average(data["k"], weights=weights))
    assert found.log_likelihood == pytest.approx(best)


def test_known_errors_give_the_conjugate_posterior():
    data, priors = table(), {"Intercept": nl.Normal(0, 3), "x": nl.Normal(0, 3)}
    fit = nl.fit("y ~ x", data, se="s", priors=priors)
    design = np.column_stack([np.ones(len(data)), data["x"]])
    marginal = stats.multivariate_normal(cov=9 * design @ design.T + np.diag(data["s"] ** 2))
    assert list(fit.summary().index) == ["Intercept", "x"]
    assert fit.log_evidence.value == pytest.approx(marginal.logpdf(data["y"]))
    true = fit.predict({"x": [1.0]}, scale="response")["sd"].item()
    seen = fit.predict({"x": [1.0], "s": [2.0]}, scale="observation")["sd"].item()
    assert seen == pytest.approx(np.hypot(true, 2), rel=1e-3)
    with pytest.raises(nl.DataError, match="its own standard error"):
        fit.predict({"x": [1.0]}, scale="observation")


def test_precision_weights_are_weighted_least_squares():
    data = table()
    found = nl.Model("y ~ x", data, precision_weights="s").fit_ml()
    line = np.polyfit(data["x"], data["y"], 1, w=np.sqrt(data["s"]))
    residuals = data["y"] - np.polyval(line, data["x"])
    sds = np.sqrt(np.mean(data["s"] * residuals**2) / data["s"])
    assert found.log_likelihood == pytest.approx(stats.norm.logpdf(residuals, 0, sds).sum())
    assert found.model.observations == len(data)


def test_bayes_factors_need_the_same_weights():
    fits = [nl.fit("y ~ x", table(), weights=w) for w in (None, 1, 2, "w + 1")]
    assert nl.bayes_factor(fits[0], fits[1]).log_bf == pytest.approx(0, abs=1e-3)
    for first, second in ((0, 2), (2, 3)):
        with pytest.raises(nl.ModelError, match="same weights"):
            nl.bayes_factor(fits[first], fits[second])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "w - 1"}, "weights='w - 1' must be 0 or more, but is -1.0 in row 0"),
        ({"weights": 0}, "0 in every row"),
        ({"se": "w"}, "se='w' must be positive, but is 0.0 in row 0"),
        ({"precision_weights": -1}, "must be positive"),
        ({"se": 1, "precision_weights": 1}, "Use one of them"),
        ({"se": 1, "family": "student_t"}, "for the gaussian family"),
        ({"se": 1, "priors": {"sigma": nl.Exponential(1)}}, "sigma"),
        ({"weights": "w", "priors": "jzs"}, "cannot be used with 'weights'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model("y ~ x", table(), **options)


def test_arviz_gets_no_pointwise_likelihood_of_weighted_rows():
    fit = nl.fit("y ~ x", table(), weights="w")
    assert "log_likelihood" not in fit.to_arviz(20)
    with pytest.raises(nl.ModelError, match="all the copies"):
        fit.to_arviz(20, pointwise=True)
