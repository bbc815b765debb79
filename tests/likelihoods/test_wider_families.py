"""Families with atoms, accelerated times and other links, through formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import nestlap as nl
from nestlap import likelihoods as lk


def table(count=90):
    rng = np.random.default_rng(5)
    x = rng.uniform(-1.5, 1.5, count)
    mean, kept, p = np.exp(0.6 * x), rng.random(count) > 0.3, special.expit(0.6 * x)
    lifetime, hidden = mean * np.exp(0.3 * rng.logistic(size=count)), rng.logistic(0.6 * x)
    columns = {
        "x": x,
        "count": rng.poisson(rng.gamma(3, mean)) * kept,
        "size": rng.gamma(4, (3 + x) / 4),
        "claims": rng.gamma(2.0 * rng.poisson(1.5 * mean**0.7), mean**0.3 / 3),
        "share": np.select([hidden < -1.5, hidden > 1.5], [0, 1], rng.beta(8 * p, 8 - 8 * p)),
        "time": np.minimum(lifetime, 1.5),
        "died": lifetime < 1.5,
        "visits": rng.poisson(6 + 2 * x),
        "wins": rng.binomial(10, 0.4 + 0.1 * x),
        "games": 10,
        "w": rng.integers(1, 4, count),
    }
    return pd.DataFrame(columns).assign(
        amount=lambda d: d["size"] * kept, losses=lambda d: 10 - d.wins
    )


DATA, NEW = table(), pd.DataFrame({"x": [-1.5, 0, 1.5]})
MODELS = {
    "hurdle_poisson": ("count", {}),
    "hurdle_negative_binomial": ("count", {}),
    "truncated_poisson": ("I(count + 1)", {}),
    "hurdle_gamma": ("amount", {}),
    "hurdle_lognormal": ("amount", {}),
    "tweedie": ("claims", {}),
    "zero_one_inflated_beta": ("share", {}),
    "ordered_beta": ("share", {}),
    "lognormal": ("time", {"event": "died"}),
    "loglogistic": ("time", {"event": "died"}),
    "gamma": ("size", {"link": "inverse"}),
    "poisson": ("visits", {"link": "identity"}),
    "gaussian": ("size", {"link": "log"}),
    "binomial": ("cbind(wins, losses)", {"link": "log"}),
}


def model(family, data=DATA, **more):
    response, options = MODELS[family]
    return nl.Model(f"{response} ~ x", data, family=family, **options | more)


@pytest.mark.parametrize("family", MODELS)
def test_predictions_agree_with_draws(family):
    fit = model(family).fit()
    for scale in "response", "observation":
        found = fit.predict(NEW, scale=scale)
        drawn = fit.posterior_predictive(10_000, 0, new_data=NEW, scale=scale).to_numpy()
        if np.isfinite(found["sd"]).all():
            assert (np.abs(found["mean"] - drawn.mean(0)) < 0.05 * found["sd"]).all()
        for share in 0.025, 0.5, 0.975:
            point, noise = found[f"q{share}"].to_numpy(), 0.05 * np.sqrt(share * (1 - share))
            assert ((drawn < point).mean(0) < share + noise).all()
            assert ((drawn <= point).mean(0) > share - noise).all()


@pytest.mark.parametrize("family", MODELS)
def test_weights_are_repeated_rows(family):
    weighted, repeated = (
        model(family, weights="w"),
        model(family, DATA.loc[DATA.index.repeat(DATA.w)]),
    )
    assert weighted.priors == repeated.priors
    assert weighted.fit_ml().log_likelihood == pytest.approx(repeated.fit_ml().log_likelihood)


@pytest.mark.parametrize(
    ("family", "plain", "response"),
    [("hurdle_poisson", "truncated_poisson", "count"), ("hurdle_lognormal", "lognormal", "amount")],
)
def test_a_hurdle_is_a_binary_model_and_a_model_of_the_rest(family, plain, response):
    stated = {"Intercept": nl.Normal(0, 3), "x": nl.Normal(0, 1)}
    zero = DATA[response] == 0
    whole = nl.fit(f"{response} ~ x", DATA, family=family, priors=stated)
    rest = nl.fit(f"{response} ~ x", DATA[~zero], family=plain, priors=stated)
    binary = special.betaln(1 + zero.sum(), 1 + (~zero).sum())
    assert whole.log_evidence.value == pytest.approx(rest.log_evidence.value + binary, abs=0.01)
    np.testing.assert_allclose(whole.summary().loc["x"], rest.summary().loc["x"], atol=2e-3)


def test_the_hurdle_mean_includes_the_truncation():
    rare = DATA.assign(count=np.minimum(DATA["count"], 1 + (DATA.index % 9 == 0)))
    for data in DATA, rare:
        found = nl.fit("count ~ 1", data, family="hurdle_poisson").predict(scale="response")
        np.testing.assert_allclose(found["mean"], data["count"].mean(), rtol=0.02)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        *((family, None) for family in ("tweedie", "hurdle_gamma", "loglogistic")),
        *(("gamma", link) for link in ("identity", "inverse")),
        ("gaussian", "log"),
    ],
)
def test_the_unit_changes_only_the_jacobian(family, link, unit):
    response = MODELS[family][0]
    scaled = DATA.assign(**{response: unit * DATA[response]})
    one, other = (model(family, data, link=link).fit() for data in (DATA, scaled))
    densities = (DATA.died if response == "time" else DATA[response] > 0).sum()
    change = other.log_evidence.value - one.log_evidence.value
    assert change == pytest.approx(-densities * np.log(unit), abs=5e-3)
    for scale in "response", "observation":
        found = other.predict(NEW, scale=scale) / unit
        np.testing.assert_allclose(found, one.predict(NEW, scale=scale), rtol=0.01)


def test_the_tweedie_dispersion_is_in_the_unit_of_the_data():
    data = DATA.assign(claims=300 * DATA.claims)
    default = model("tweedie", data).fit_ml()
    stated = model("tweedie", data, priors={"dispersion": nl.Exponential(0.1)}).fit_ml()
    np.testing.assert_allclose(default.summary(), stated.summary(), rtol=2e-3)


@pytest.mark.parametrize(
    ("family", "link", "log_density"),
    [
        ("poisson", "identity", lambda eta, _: stats.poisson.logpmf(DATA.visits, eta)),
        ("poisson", "sqrt", lambda eta, _: stats.poisson.logpmf(DATA.visits, eta**2)),
        ("binomial", "identity", lambda eta, _: stats.binom.logpmf(DATA.wins, 10, eta)),
        ("binomial", "log", lambda eta, _: stats.binom.logpmf(DATA.wins, 10, np.exp(eta))),
        ("gamma", "inverse", lambda eta, k: stats.gamma.logpdf(DATA["size"], k, 0, 1 / (k * eta))),
        ("gaussian", "inverse", lambda eta, sd: stats.norm.logpdf(DATA["size"], 1 / eta, sd)),
    ],
)
def test_other_links_reach_the_maximum_of_the_plain_likelihood(family, link, log_density):
    found = model(family, link=link).fit_ml()

    def loss(point):
        return -log_density(point[0] + point[1] * DATA.x, point[-1]).sum()

    best = optimize.minimize(loss, 1.02 * found.summary().iloc[:, 0], method="Nelder-Mead")
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-4)


def test_cutpoints_are_reported_unless_they_vary():
    for name, reported in ("precision", True), ("cut_gap", False):
        varying = nl.Model(["share ~ x", f"{name} ~ x"], DATA, family="ordered_beta")
        assert ("cutpoint[1]" in varying.summary_names) == reported


def test_a_predictor_below_zero_has_a_mean_of_nearly_zero():
    far = model("poisson").fit().predict({"x": [-30.0]}, scale="response")
    assert 0 < far["q0.025"].item() <= far["q0.975"].item() < 1e-6


@pytest.mark.parametrize("left", ["cbind(wins, losses)", "cbind(wins, games - wins)"])
@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_cbind_gives_the_trials(left, family):
    data = DATA.assign(wins=DATA.wins.mask(DATA.index == 3))
    bound, plain = (
        nl.fit(f"{left} ~ x", data, family=family),
        nl.fit("wins ~ x", data, family=family, trials="games"),
    )
    assert nl.bayes_factor(bound, plain).bf == pytest.approx(1)
    new = NEW.assign(games=7) if "games" in left else NEW.assign(wins=3, losses=4)
    found = bound.predict(new, scale="observation")
    pd.testing.assert_frame_equal(found, plain.predict(NEW.assign(games=7), scale="observation"))


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("count", {"family": "truncated_poisson"}, "1 or more, but it is 0"),
        ("amount", {"family": "hurdle_poisson"}, "0, or a whole number"),
        ("I(amount - 1)", {"family": "hurdle_gamma"}, "0, or a positive number, but it is -"),
        ("I(0 * count)", {"family": "hurdle_poisson"}, "no value that is a whole number, 1 or"),
        ("I(0 * count)", {"family": "tweedie"}, "same value in every row"),
        ("I(-claims)", {"family": "tweedie"}, "0 or more"),
        ("died", {"family": "ordered_beta"}, "no value that is a number strictly between"),
        ("share", {"family": "zero_inflated_beta"}, "but it is 1"),
        ("claims", {"family": "tweedie", "priors": "r-inla"}, "'power', 'dispersion'"),
        ("I(-size)", {"link": "log"}, "log link needs a mean above 0"),
        ("count", {"family": "hurdle_poisson", "link": "identity"}, "no link 'identity'"),
        ("cbind(wins, losses)", {}, "cbind.. are for 'binomial'"),
        ("cbind(wins)", {"family": "binomial"}, "two arguments"),
        ("cbind(wins, -losses)", {"family": "binomial"}, "from 0 to the number of trials"),
        ("cbind(wins, losses)", {"family": "binomial", "trials": 10}, "trials already"),
    ],
)
def test_bad_input_is_named(left, options, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(f"{left} ~ x", DATA, **options)


def test_a_hurdle_gives_many_rows_what_it_gives_each():
    rng, a = np.random.default_rng(0), nl.Hyperparameter("a", nl.Exponential(1), (0, 1), 0.5)
    family = lk.Hurdle(lk.Hurdle(lk.Beta(a), a, 1.0), a)
    y, eta = np.clip(rng.uniform(-0.2, 1.2, 600), 0, 1), rng.normal(size=(3, 2, 600))
    for precision in np.array([[4.0], [9.0]]), rng.uniform(1, 9, 600):
        found = family.log_kernel(y, eta, 0.2, 0.3, precision)
        for rows in np.split(np.arange(600), 6):
            own = np.broadcast_to(precision, eta.shape)[..., rows]
            wanted = family.log_kernel(y[rows], eta[..., rows], 0.2, 0.3, own)
            np.testing.assert_allclose(found[..., rows], wanted, rtol=1e-12)
