"""`Fixed` hyperparameters and t priors on coefficients, against dense algebra and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import nestlap as nl

RNG, ROWS = np.random.default_rng(5), np.arange(40)
D = pd.DataFrame({"x": RNG.normal(size=40), "g": ROWS % 8, "t": ROWS // 4})
D["y"] = 1 + D["x"] / 2 + np.sin(D["g"]) + np.cos(D["t"] / 2) + RNG.normal(0, 0.6, 40)
D["count"], D["time"] = RNG.poisson(np.exp(D["y"] / 2)), RNG.weibull(1.5, 40) * 50
D["flag"] = ROWS % 5 == 0
D["won"] = (D["flag"] | (RNG.random(40) < 0.4)).astype(int)
NORMAL = {"Intercept": nl.Normal(0, 3), "x": nl.Normal(0, 2)}
X = np.column_stack([np.ones(40), D["x"]])
AR1 = 0.7 ** np.abs(np.subtract.outer(ROWS // 4, ROWS // 4))


def test_the_evidence_is_conditional_on_fixed_values():
    known = {"t.rho": nl.Fixed(0.7), "sigma": nl.Fixed(0.6)}
    sds = np.linspace(0.005, 8, 400)
    whole = [X * [9, 4] @ X.T + sd**2 * AR1 + 0.36 * np.eye(40) for sd in sds]
    logs = np.array([stats.multivariate_normal.logpdf(D["y"], cov=each) for each in whole])

    fit = nl.fit("y ~ x + ar1(t)", D, priors=NORMAL | known | {"t.sd": nl.Fixed(sds[50])})
    assert fit.log_evidence.value == pytest.approx(logs[50], abs=1e-8)
    assert list(fit.summary().index) == ["Intercept", "x"] and "Fixed(0.7)" in str(fit)
    with pytest.raises(nl.ModelError, match=r"is Fixed\(0.7\), so it has no posterior"):
        fit.marginal("t.rho")

    fit = nl.fit("y ~ x + ar1(t)", D, priors=NORMAL | known | {"t.sd": nl.Exponential(1)})
    wanted = special.logsumexp(logs - sds) + np.log(sds[1] - sds[0])
    assert fit.log_evidence.value == pytest.approx(wanted, abs=2e-3)
    mean = special.softmax(logs - sds) @ sds
    assert fit.summary().loc["t.sd", "mean"] == pytest.approx(mean, rel=5e-3)


@pytest.mark.parametrize(
    ("formula", "family", "name"),
    [
        ("y ~ x + (1 | g)", "gaussian", "g.sd"),
        ("y ~ x + (1 | g)", "gaussian", "sigma"),
        ("y ~ x + (1 + x | g)", "gaussian", "g.sd[Intercept]"),
        ("y ~ x + (1 | g)", "student_t", "sigma"),
        ("time ~ x", "weibull", "shape"),
    ],
)
def test_fixing_a_parameter_at_its_estimate_keeps_the_maximum(formula, family, name):
    free = nl.Model(formula, D, family=family).fit_ml()
    priors = {name: nl.Fixed(free.summary().loc[name, "estimate"])}
    held = nl.Model(formula, D, family=family, priors=priors).fit_ml()
    assert held.log_likelihood == pytest.approx(free.log_likelihood, abs=1e-3)
    assert held.parameters == free.parameters - 1
    assert list(held.summary().index) == list(free.summary().index.drop(name))


def test_a_weibull_of_shape_one_is_the_exponential():
    one = nl.fit("time ~ x", D, family="weibull", priors=NORMAL | {"shape": nl.Fixed(1)})
    other = nl.fit("time ~ x", D, family="exponential", priors=NORMAL)
    np.testing.assert_allclose(one.summary(), other.summary(), atol=1e-5)
    moving = nl.fit("time ~ x", D, family="weibull", priors={"shape": nl.Fixed(1)})
    assert moving.draws(2000, 0)["Intercept"].mean() == pytest.approx(
        other.summary().loc["Intercept", "mean"], abs=0.03
    )


def test_what_fixed_values_settle_is_left_out_of_the_summary():
    model = nl.Model("y ~ ar(t, 2)", D, priors={"t.pacf[2]": nl.Fixed(0.2)})
    assert set(model.hyperparameter_names) == {"t.sd", "t.pacf[1]", "t.coef[1]", "sigma"}


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"t.rho": nl.Fixed(1)}, "'t.rho' cannot be fixed at 1: it must lie strictly between -1"),
        ({"t.sd": nl.Fixed(0)}, "cannot be fixed at 0"),
        ({"x": nl.Fixed(1)}, "A known coefficient is an offset"),
    ],
)
def test_impossible_values_are_refused(priors, message):
    with pytest.raises(nl.ModelError, match=message):
        nl.Model("y ~ x + ar1(t)", D, priors=priors)


def on_a_grid(log_likelihood, prior, slopes):
    """The evidence, the slope's quantiles and the rows' leave-one-out scores."""
    a, b = np.meshgrid(np.linspace(-3, 3, 121), slopes, indexing="ij")
    rows = log_likelihood(a[..., None], b[..., None])
    logs = rows.sum(-1) + stats.norm.logpdf(a, 0, 3) + prior.logpdf(b)
    logs += np.log(0.05 * np.gradient(slopes))
    mass, total = special.softmax(logs).sum(0), special.logsumexp(logs)
    quantiles = np.interp([0.025, 0.5, 0.975], mass.cumsum() - mass / 2, slopes)
    return total, quantiles, total - special.logsumexp(logs[..., None] - rows, axis=(0, 1))


def test_a_t_prior_on_a_separated_coefficient():
    priors = {"Intercept": nl.Normal(0, 3), "fixed": nl.StudentT(4, 0.5, 2)}
    fit = nl.fit("won ~ I(1 * flag)", D, family="binomial", priors=priors)
    sign, flag = 2 * D["won"].to_numpy() - 1, D["flag"].to_numpy()
    evidence, quantiles, left_out = on_a_grid(
        lambda a, b: special.log_expit(sign * (a + b * flag)),
        stats.t(4, 0.5, 2),
        np.sinh(np.linspace(-2.5, 6, 300)),
    )
    assert fit.log_evidence.value == pytest.approx(evidence, abs=0.01)
    np.testing.assert_allclose(fit.summary().iloc[1, 2:5], quantiles, rtol=0.03)
    np.testing.assert_allclose(fit.criteria().log_cpo, left_out, atol=0.02)
    assert not fit.model.improper and fit.model.observations == len(fit.predict()) == 40


@pytest.mark.parametrize("strategy", ["auto", "ep"])
def test_a_cauchy_prior_is_not_counted_as_data(strategy):
    priors = {"Intercept": nl.Normal(0, 3), "x": nl.Cauchy(0, 0.3), "sigma": nl.Fixed(1)}
    fit = nl.fit("y ~ x", D, priors=priors, strategy=strategy)
    y, x = D["y"].to_numpy(), D["x"].to_numpy()
    evidence, quantiles, left_out = on_a_grid(
        lambda a, b: stats.norm.logpdf(y, a + b * x),
        stats.cauchy(0, 0.3),
        np.linspace(-1, 2, 150),
    )
    assert fit.log_evidence.value == pytest.approx(evidence, abs=0.01)
    np.testing.assert_allclose(fit.summary().iloc[1, 2:5], quantiles, atol=0.015)
    criteria = fit.criteria(groups=D["g"])
    np.testing.assert_allclose(criteria.log_cpo, left_out, atol=0.03)
    assert criteria.p_dic == pytest.approx(2, abs=0.3)
    assert len(criteria.pointwise) == 40 and len(criteria.groups) == 8
    assert np.isfinite(nl.bayes_factor(fit, nl.fit("y ~ 1", D)).log_bf)
    assert fit.model.fit_ml().log_likelihood == pytest.approx(
        nl.Model("y ~ x", D, priors={"sigma": nl.Fixed(1)}).fit_ml().log_likelihood
    )


def test_prior_draws_have_the_t_distribution():
    model = nl.Model("y ~ x + (1 | g)", D, priors={"x": nl.StudentT(3, 1, 2)})
    ends = model.prior_predictive(3000, 0, new_data={"x": [0, 1], "g": [0, 0]}, scale="link")
    assert stats.kstest(ends[1] - ends[0], stats.t(3, 1, 2).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("ignore::nestlap.DoubtWarning")
def test_a_separated_coefficient_keeps_the_moments_of_its_prior():
    priors = {"Intercept": nl.Normal(0, 3), "fixed": nl.Cauchy(0, 2.5)}
    fit = nl.fit("won ~ x + flag", D, family="binomial", priors=priors)
    infinite = np.isinf(fit.summary())
    assert infinite.loc["flag", ["mean", "sd"]].all() and infinite.sum().sum() == 2
    assert fit.marginal("flag").mean() == np.inf


def test_the_sampler_holds_fixed_values():
    priors = {"g.sd": nl.Fixed(1), "sigma": nl.Fixed(0.5)}
    model = nl.Model("y ~ x + (1 | g)", D, priors=priors)
    found, wanted = model.sample(500, warmup=100).summary(), model.fit().summary()
    np.testing.assert_allclose(found["mean"], wanted["mean"], atol=0.03)
    np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=0.1)


MANY = pd.concat([D.assign(g=ROWS // 2 + 20 * k) for k in range(3)], ignore_index=True)


@pytest.mark.parametrize(("away", "width"), [(3, 1), (3, 0.1), (0, 0.1)])
def test_a_cauchy_prior_in_a_large_field(away, width):
    known = {"g.sd": nl.Fixed(1), "sigma": nl.Fixed(1)}
    flat = nl.fit("y ~ x + (1 | g)", MANY, priors=known | {"x": nl.Flat(), "Intercept": nl.Flat()})
    mean, sd = flat.summary().loc["x", ["mean", "sd"]]
    stated = {"x": nl.Cauchy(mean - away * sd, width * sd), "Intercept": nl.Flat()}
    found = nl.fit("y ~ x + (1 | g)", MANY, priors=known | stated).summary().loc["x"].iloc[2:5]
    z = np.linspace(-9, 9, 9001)
    mass = (stats.norm.pdf(z) * stats.cauchy.pdf(z, -away, width)).cumsum()
    wanted = np.interp([0.025, 0.5, 0.975], mass / mass[-1], z)
    np.testing.assert_allclose((found - mean) / sd, wanted, atol=0.05)


def test_a_tail_that_a_large_fit_cuts_short_is_doubted():
    priors = {"Intercept": nl.Normal(0, 3), "flag": nl.Cauchy(0, 2.5), "g.sd": nl.Fixed(0.3)}
    with pytest.warns(nl.DoubtWarning, match="bound 'flag' on one side only"):
        nl.fit("won ~ flag + (1 | g)", MANY, family="binomial", priors=priors)
