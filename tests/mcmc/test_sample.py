"""`Model.sample` and `Fit.validate`, as a user calls them."""

import _thread
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import nestlap as nl
from nestlap.inla import guide_for
from nestlap.runtime.progress import Progress

SLEEP = nl.datasets.sleep()


@pytest.fixture(scope="module")
def validation():
    return nl.fit("extra ~ group + (1 | ID)", SLEEP, priors="jzs").validate(600, 3, warmup=100)


@pytest.fixture(scope="module")
def sample(validation):
    return validation.sample


def short_sample(model, seed=0, chains=2):
    with pytest.warns(nl.DoubtWarning):
        return model.sample(30, chains, seed, warmup=30, target_accept=0.8)


def test_the_sample_matches_exact_figures(sample):
    evidence = sample.log_evidence
    assert abs(evidence.value + 39.29281) < 3 * evidence.error < 0.09
    assert sample.marginal("sigma").mean() == pytest.approx(1.0526, abs=0.03)
    assert sample.marginal("ID.g").median() == pytest.approx(2.5563, rel=0.1)
    assert sample.marginal("group.g").mean() == np.inf
    assert sample.latent("ID").loc["ID[s07]", "mean"] == pytest.approx(2.453, abs=0.1)
    null = nl.fit("extra ~ 1 + (1 | ID)", SLEEP, priors="jzs")
    assert nl.bayes_factor(sample, null).bf == pytest.approx(11.6795, rel=0.05)


def test_a_sample_reads_like_a_fit(validation, sample):
    assert sample.summary().index.equals(validation.fit.summary().index)
    assert sample.summary().columns.equals(validation.fit.summary().columns)
    assert "bridge sampling" in str(sample) and "Doubt" not in str(sample)
    assert "r_hat" in sample.diagnostics._repr_html_()
    assert pickle.loads(pickle.dumps(sample)).summary().equals(sample.summary())


def test_draws_keep_their_chains(sample):
    draws, tree, chains = sample.draws(), sample.to_arviz(), sample.chains(["sigma", "ID[s02]"])
    assert draws.shape == (1800, 16)
    np.testing.assert_allclose(draws["ID[s02]"], chains["ID[s02]"].ravel())
    np.testing.assert_allclose(tree["posterior"]["sigma"], chains["sigma"])
    assert tree["log_likelihood"]["extra"].shape == (3, 600, 20)
    assert tree["sample_stats"]["diverging"].shape == (3, 600)
    assert sample.draws(10, terms=[])["sigma"].isin(draws["sigma"]).all()
    with pytest.raises(nl.ModelError, match="has 1,800 draws"):
        sample.draws(2000)


def test_a_right_fit_agrees(validation):
    assert validation.agrees and "agrees with MCMC" in str(validation)
    row = validation.table.loc["sigma", "mean"]
    assert row["difference_mcse"] == pytest.approx((row["fit"] - row["mcmc"]) / row["mcse"])
    assert ("group.g", "mean") not in validation.table.index
    figure = validation.plot()
    assert [axes.get_xlabel() for axes in figure.axes] == list(validation.fit.summary().index)


def test_a_wrong_fit_disagrees():
    data = {"y": [0, 0, 0, 0, 0, 1], "x": [0, 0, 0, 1, 1, 1]}
    priors = {"Intercept": nl.Normal(0, 3), "x": nl.Normal(0, 1)}
    with pytest.warns(nl.DoubtWarning):
        fit = nl.fit("y ~ x", data, family="poisson", priors=priors, strategy="gaussian")
    result = fit.validate(warmup=200)
    assert result.verdict == "disagree" and "Intercept mean" in str(result)
    assert nl.Validation(fit.model.fit(), result.sample).agrees


def test_a_failed_sampler_says_so_and_gives_no_verdict():
    model = nl.Model("extra ~ group", SLEEP)
    sample = short_sample(model, chains=1)
    assert "Doubt: The draws of" in str(sample)
    result = nl.Validation(model.fit(), sample)
    assert result.verdict == "undecided" and not result.agrees and "No verdict" in str(result)


@pytest.mark.parametrize(
    ("formula", "family", "method"),
    [
        ("y ~ x", "binomial", "gaussian"),
        ("y ~ x + (1 | few)", "binomial", "gaussian"),
        ("y ~ x + (1 | many)", "binomial", "ep"),
        ("wild ~ x", "student_t", "importance"),
    ],
)
def test_the_guide_is_near_the_fit_and_corrected_only_if_it_must_be(formula, family, method):
    rng, rows = np.random.default_rng(5), np.arange(30 if family == "student_t" else 600)
    x, few, many = rng.normal(size=len(rows)), rows % 8, rows // 3
    y = x + rng.normal(size=8)[few] + 2 * rng.normal(size=200)[many] > rng.logistic(size=len(rows))
    data = {"y": y, "x": x, "few": few, "many": many, "wild": x + rng.standard_t(2, len(rows))}
    model = nl.Model(formula, data, family=family)
    guide, rule = guide_for(model.joint), model.fit().posterior.rule
    assert guide.accuracy.method == method
    assert (np.abs(guide.rule.mean - rule.mean) < 0.3 * np.sqrt(rule.covariance.diagonal())).all()


def test_the_seed_settles_the_draws():
    model = nl.Model("extra ~ group", SLEEP)
    first, again, other = (short_sample(model, seed, chains=9).draws() for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert first["sigma"].iloc[::30].is_unique


def test_divergences_are_reported_and_by_default_cured():
    priors = {"Intercept": nl.Normal(0, 50)}
    model = nl.Model("y ~ 1", {"y": [0, 0, 0]}, family="poisson", priors=priors)
    with pytest.warns(nl.DoubtWarning) as caught:
        rough = [model.sample(150, 2, seed, warmup=100, target_accept=0.6) for seed in range(3)]
    assert any("trajectories diverged" in str(warning.message) for warning in caught)
    with pytest.warns(nl.DoubtWarning):
        careful = [model.sample(150, 2, seed, warmup=100) for seed in range(3)]
    few, many = (sum(run.diagnostics.divergences for run in runs) for runs in (careful, rough))
    assert few < many / 5


def test_ctrl_c_stops_the_sampler(monkeypatch):
    model, counts = nl.Model("extra ~ group", SLEEP), []

    class Interrupted(Progress):
        def advance(self, count):
            counts.append(count)
            if len(counts) == 50:
                _thread.interrupt_main()

    monkeypatch.setattr("nestlap.mcmc.chains.Progress", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.sample(1_000_000)
    assert len(counts) < 100


def test_a_failing_likelihood_ends_every_chain():
    @dataclass(frozen=True)
    class Brittle(nl.likelihoods.Poisson):
        def log_kernel(self, y, eta):
            if eta.shape == (1, 24, 4):  # the walkers of three chains
                raise ZeroDivisionError("brittle")
            return super().log_kernel(y, eta)

    term = nl.Term("b", np.ones((4, 1)), nl.latent.Coefficients([nl.Normal(0, 1)]), fixed=True)
    with pytest.raises(ZeroDivisionError, match="brittle"):
        nl.ArrayModel([1, 2, 0, 3], [term], Brittle()).sample(chains=3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"draws": 0}, nl.ModelError, "`draws`"),
        ({"chains": 2.5}, nl.ModelError, "`chains`"),
        ({"seed": -1}, nl.ModelError, "`seed`"),
        ({"target_accept": 1}, nl.ModelError, "`target_accept`"),
        ({"draws": 10**9}, nl.LimitError, "fewer draws"),
    ],
)
def test_bad_settings_are_named(options, error, message):
    with pytest.raises(error, match=message):
        nl.Model("extra ~ group", SLEEP).sample(**options)


def test_a_missing_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz_stats.base", None)
    with pytest.raises(nl.MissingExtraError, match=r'pip install "\.\[mcmc\]"'):
        nl.Model("extra ~ group", SLEEP).sample()
