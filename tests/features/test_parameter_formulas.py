"""Formulas for a family's parameters, and the multinomial family."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import nestlap as nl
from nestlap import likelihoods as lk

pytestmark = pytest.mark.filterwarnings("ignore:.*strategy=.gaussian.")
RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "g": np.arange(120) % 8, "t": np.arange(120) % 5})
EFFECT = RNG.normal(0, 0.6, 8)[DATA.g]
DATA = DATA.assign(
    e=RNG.uniform(0.5, 2, 120),
    y=DATA.x + EFFECT + RNG.normal(0, np.exp(0.4 * DATA.x)),
    count=(1 + RNG.poisson(np.exp(0.5 + DATA.x / 3))) * (RNG.logistic(size=120) > DATA.x - 0.5),
    pick=np.take(list("abc"), (np.outer(DATA.x, [0, 1, -1]) + RNG.gumbel(size=(120, 3))).argmax(1)),
)
NORMAL = {"Intercept": nl.Normal(0, 3), "fixed": nl.Normal(0, 2)}
SIGMA = {f"sigma.{name}": prior for name, prior in NORMAL.items()}
ZEROS = {f"zero_prob.{name}": prior for name, prior in NORMAL.items()}
MODELS = {
    "sigma": (
        ["y ~ x + (1 | g)", "sigma ~ x"],
        {"priors": NORMAL | SIGMA | {"g.sd": nl.Fixed(0.6)}},
    ),
    "hurdle": (
        ["count ~ x", "zero_prob ~ x"],
        {"family": "hurdle_poisson", "priors": NORMAL | ZEROS},
    ),
    "multinomial": ("pick ~ x", {"family": "multinomial", "priors": NORMAL}),
}


def fit_of(name, data=DATA, strategy="ep"):
    formula, options = MODELS[name]
    return nl.fit(formula, data, strategy=strategy, **options)


@cache
def fitted(name, strategy="ep"):
    """Draws are much quicker under the simpler strategies."""
    return fit_of(name, strategy=strategy)


def test_a_constant_formula_is_a_constant_parameter():
    constant = nl.fit("y ~ x + (1 | g)", DATA, priors={"sigma": nl.LogNormal(0.2, 1)})
    priors = {"sigma.Intercept": nl.Normal(0.2, 1)}
    varying = nl.fit(["y ~ x + (1 | g)", "sigma ~ 1"], DATA, priors=priors, strategy="ep")
    sigma = varying.predict(DATA[:1], scale="response", parameter="sigma")
    found = pd.concat([varying.summary().drop("sigma.Intercept"), sigma]).to_numpy()
    wanted = constant.summary().to_numpy()
    assert np.abs((found - wanted) / wanted[:, 1:2])[:, :5].max() < 0.05
    assert varying.log_evidence.value == pytest.approx(constant.log_evidence.value, abs=0.02)


def test_offsets_stay_in_their_own_formula():
    formulas = ["y ~ x + offset(e)", "sigma ~ 1 + offset(log(e))"]
    found = nl.Model(formulas, DATA).fit_ml()
    design = np.column_stack([np.ones(120), DATA.x])
    scaled = design / DATA.e.to_numpy()[:, None]
    slopes, squares = np.linalg.lstsq(scaled, (DATA.y - DATA.e) / DATA.e)[:2]
    wanted = [*slopes, np.log(squares[0] / 120) / 2]
    np.testing.assert_allclose(found.summary()["estimate"], wanted, atol=1e-4)
    fit, new = nl.fit(formulas, DATA, strategy="ep"), {"x": 0.0, "e": [1.0, 3.0]}
    assert np.diff(fit.predict(new)["mean"]) == pytest.approx(2)
    assert np.diff(fit.predict(new, parameter="sigma")["mean"]) == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    "term", ["(1 + x | g)", "(1 + x + e | g)", "ar(t, 2)", "rw2(t)", "s(x)", "iid(g, over=ar1(t))"]
)
def test_every_name_of_a_term_starts_with_its_parameter(term):
    alone, both = nl.Model(f"y ~ {term}", DATA), nl.Model([f"y ~ {term}", f"sigma ~ {term}"], DATA)
    for names in (
        lambda model: model.summary_names,
        lambda model: model.priors,
        lambda model: [parameter.name for parameter in model.joint.parameters.all],
        lambda model: [label for term in model.joint.terms for label in model.labels(term)],
    ):
        own = set(names(alone)) - {"sigma"}
        assert set(names(both)) == own | {f"sigma.{name}" for name in own}


def test_the_default_priors_do_not_depend_on_units():
    one, other = (
        nl.fit(["y ~ x", "sigma ~ x"], DATA.assign(y=DATA.y * k, x=DATA.x / k), strategy="ep")
        for k in (1, 1000)
    )
    assert other.log_evidence.value + 120 * np.log(1000) == pytest.approx(one.log_evidence.value)


def test_a_hurdles_mean_allows_for_the_zeros_and_the_truncation():
    fit, new = fitted("hurdle", "gaussian"), pd.DataFrame({"x": [-2.0, 0.0, 2.0]})
    draws = fit.draws(20_000, seed=1).to_numpy()
    rate = np.exp(draws[:, :1] + draws[:, 1:2] * new.x.to_numpy())
    zero = special.expit(draws[:, 2:3] + draws[:, 3:] * new.x.to_numpy())
    for values, options in (
        ((1 - zero) * rate / -np.expm1(-rate), {}),
        (zero, {"parameter": "zero_prob"}),
    ):
        found = fit.predict(new, scale="response", **options).to_numpy()[:, :5].T
        wanted = [values.mean(0), values.std(0), *np.quantile(values, [0.025, 0.5, 0.975], 0)]
        assert np.abs((found - wanted) / wanted[1]).max() < 0.08
    above = fit.exceedance(0, new, scale="observation")
    np.testing.assert_allclose(above, 1 - zero.mean(axis=0), atol=0.002)


@pytest.mark.parametrize("name", MODELS)
def test_new_observations_agree_with_their_draws(name):
    fit, new = fitted(name, "gaussian"), pd.DataFrame({"x": [-1.0, 1.5], "g": [0, 99]})
    found = fit.predict(new, scale="observation")
    drawn = fit.posterior_predictive(20_000, seed=0, new_data=new)
    np.testing.assert_allclose(found["mean"], drawn.mean(), atol=0.03 * found["sd"].max())
    np.testing.assert_allclose(found["sd"], drawn.std(), rtol=0.03)
    np.testing.assert_allclose(found["q0.975"], drawn.quantile(0.975), atol=0.15)


@pytest.mark.parametrize("name", MODELS)
def test_left_out_scores_are_ratios_of_evidence(name):
    fit, response = fitted(name), {"sigma": "y", "hurdle": "count", "multinomial": "pick"}[name]
    criteria = fit.criteria(groups=DATA.g)
    worst = criteria.log_cpo.idxmin()
    for out, found in (
        (DATA.index == 0, criteria.log_cpo[0]),
        (DATA.index == worst, criteria.log_cpo[worst]),
        (DATA.g == 2, criteria.groups["elpd"][2]),
    ):
        rest = fit_of(name, DATA.assign(**{response: DATA[response].mask(out)}))
        assert found == pytest.approx(fit.log_evidence.value - rest.log_evidence.value, abs=0.06)
    row = DATA[out][:1]
    plus_one = fit_of(name, pd.concat([DATA[~out], row]))
    wanted = plus_one.log_evidence.value - rest.log_evidence.value
    assert criteria.pointwise["log_lgo"][row.index[0]] == pytest.approx(wanted, abs=0.03)


def test_scores_agree_with_those_of_draws():
    fit = fitted("sigma")
    draws, x = fit.draws(20_000, seed=0), DATA.x.to_numpy()
    mean, log_sd = (
        draws[[f"{prefix}Intercept", f"{prefix}x"]].to_numpy() @ [x**0, x]
        for prefix in ("", "sigma.")
    )
    mean, sd = mean + draws.filter(like="g[").to_numpy()[:, DATA.g], np.exp(log_sd)
    each, criteria = stats.norm.logpdf(DATA.y, mean, sd), fit.criteria()
    assert criteria.p_waic == pytest.approx(each.var(axis=0).sum(), rel=0.05)
    weights = special.softmax(-each, axis=0)
    below = (weights * stats.norm.cdf(DATA.y, mean, sd)).sum(axis=0)
    np.testing.assert_allclose(criteria.pit, below, atol=0.02)


@pytest.mark.parametrize("levels", [2, 3, 5])
def test_multinomial_derivatives_and_density(levels):
    family, y = lk.Multinomial(tuple("abcde"[:levels])), np.arange(7.0) % levels
    eta = np.random.default_rng(levels).normal(size=(levels - 1, 7))
    shares = special.softmax(np.vstack([np.zeros(7), eta]), axis=0)

    def ladder(eta):
        found = family.derivatives(y, eta if levels > 2 else eta[0])
        shaped = (d.reshape((levels - 1,) * k + (7,)) for k, d in enumerate(found, 1))
        return family.log_density(y, eta if levels > 2 else eta[0]), *shaped

    np.testing.assert_allclose(ladder(eta)[0], np.log(shares[y.astype(int), np.arange(7)]))
    for k, step in enumerate(1e-5 * np.eye(levels - 1)[..., None]):
        for up, down, own in zip(
            ladder(eta + step), ladder(eta - step), ladder(eta)[1:], strict=False
        ):
            np.testing.assert_allclose((up - down) / 2e-5, own[k], atol=1e-8)


def test_two_levels_are_a_logistic_regression():
    data = DATA[DATA.pick != "c"]
    found = nl.fit("pick ~ x + (1 | g)", data, family="multinomial")
    wanted = nl.fit("pick ~ x + (1 | g)", data, family="binomial")
    assert found.summary().index.tolist() == ["b.Intercept", "b.x", "b.g.sd"]
    np.testing.assert_allclose(found.summary(), wanted.summary(), atol=2e-3)
    shares = found.predict(scale="response")["mean"]
    np.testing.assert_allclose(shares["b"], wanted.predict(scale="response")["mean"], atol=1e-3)
    np.testing.assert_allclose(shares["a"], 1 - shares["b"], atol=1e-6)


def test_the_levels_probabilities_add_up_and_fit_the_counts():
    shares = fitted("multinomial").predict(scale="response")["mean"].unstack("level")
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares.sum(), DATA.pick.value_counts().sort_index(), atol=0.3)


def test_a_key_covers_every_level_unless_one_has_its_own():
    priors = {"g.sd": nl.HalfNormal(2), "c.g.sd": nl.HalfNormal(3), "b.x": nl.Normal(1, 1)} | NORMAL
    used = nl.Model("pick ~ x + (1 | g)", DATA, family="multinomial", priors=priors).priors
    wanted = {"b.g.sd": "g.sd", "c.g.sd": "c.g.sd", "b.x": "b.x", "c.fixed": "fixed"}
    assert all(used[name] == repr(priors[key]) for name, key in wanted.items())


@pytest.mark.parametrize("name", ["hurdle", "multinomial"])
def test_weights_are_repeated_rows(name):
    formula, options = MODELS[name]
    data, options = DATA.assign(w=1 + DATA.t % 3), options | {"priors": None, "strategy": "ep"}
    weighted = nl.fit(formula, data, weights="w", **options)
    repeated = nl.fit(formula, data.loc[data.index.repeat(data.w)], **options)
    np.testing.assert_allclose(weighted.summary(), repeated.summary(), atol=3e-3)
    assert weighted.criteria().elpd_loo == pytest.approx(repeated.criteria().elpd_loo, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (["count ~ x", "sigma ~ x"], {"family": "poisson"}, "poisson family has no such param"),
        (["count ~ x", "zi ~ x"], {"family": "zero_inflated_poisson"}, "Did you mean 'zero_prob'"),
        (["y ~ x", "sigma ~ x"], {"se": "e"}, "no such parameter"),
        (["y ~ x", "sigma ~ x", "sigma ~ e"], {}, "two formulas"),
        (["y ~ x", "sigma ~ y"], {}, "cannot be a covariate"),
        (["y ~ x", "sigma ~ 0"], {}, "no term"),
        (["y ~ x", "sigma ~ x"], {"priors": {"sigma": nl.HalfNormal(1)}}, "'sigma.Intercept'"),
        (["y ~ x", "sigma ~ x"], {"priors": "r-inla"}, "no prior for 'sigma.Intercept'"),
        (["y ~ x", "sigma ~ x"], {"priors": "jzs"}, "one formula"),
        ("pick ~ offset(e)", {"family": "multinomial"}, "no offset"),
        ("x ~ e", {"family": "multinomial"}, "120 levels"),
    ],
)
def test_bad_models_say_what_is_wrong(formula, options, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(formula, DATA, **options)


def test_the_samplers_score_is_the_first_derivative():
    parts = {
        name: nl.Part(f, DATA, family=o.get("family", "gaussian"))
        for name, (f, o) in MODELS.items()
    }
    joint = nl.JointModel(parts).joint
    eta = joint.predictor(np.sin(np.arange(joint.layout.size))[None] / 3)
    wanted = joint.likelihood.derivatives(joint.y, eta).first
    np.testing.assert_allclose(joint.likelihood.score(joint.y, eta), wanted, atol=1e-6)


def test_extra_zeros_that_may_be_absent_get_their_whole_plateau():
    rng = np.random.default_rng(1)
    counts = rng.poisson(1.5, 400) * (rng.random(400) > 0.06)
    priors = {"Intercept": nl.Normal(0, 3), "zero_prob.Intercept": nl.Normal(-1, 3)}
    formulas, data = ["y ~ 1", "zero_prob ~ 1 + offset(o)"], {"y": counts, "o": 0.5}
    fit = nl.fit(formulas, data, family="zero_inflated_poisson", priors=priors)
    assert "among the hyperparameters" in fit.diagnostics.integration
    level, logit = np.linspace(0, 0.8, 161)[:, None], np.linspace(-16, 1, 851)
    share, heights = special.expit(logit + 0.5), stats.norm.logpdf(level, 0, 3)
    heights = heights + stats.norm.logpdf(logit, -1, 3)
    for value, times in enumerate(np.bincount(counts)):
        plain = stats.poisson.pmf(value, np.exp(level))
        heights += times * np.log(share * (value == 0) + (1 - share) * plain)
    total = special.logsumexp(heights)
    assert fit.log_evidence.value == pytest.approx(total + np.log(0.005 * 0.02), abs=0.02)
    below = np.cumsum(np.exp(heights - total).sum(axis=0))
    found = fit.marginal("zero_prob.Intercept").ppf(np.array([0.025, 0.5, 0.975]))
    np.testing.assert_allclose(
        np.interp(found, logit + 0.01, below), [0.025, 0.5, 0.975], rtol=0.15
    )


def test_a_plateau_is_not_separation():
    data = DATA.assign(y=DATA["count"] * (1 + DATA.t % 3))
    constant = nl.Model("y ~ x", data, family="zero_inflated_negative_binomial").fit_ml()
    formulas = ["y ~ x", "zero_prob ~ 1", "shape ~ 1"]
    varying = nl.Model(formulas, data, family="zero_inflated_negative_binomial").fit_ml()
    assert varying.log_likelihood == pytest.approx(constant.log_likelihood, abs=1e-4)


def test_separated_zeros_have_no_maximum():
    data = DATA.assign(none=DATA["count"] == 0)
    with pytest.raises(nl.NestlapError, match="no maximum"):
        nl.Model(["count ~ 1", "zero_prob ~ none"], data, family="hurdle_poisson").fit_ml()
