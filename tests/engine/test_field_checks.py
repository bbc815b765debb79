"""What a fit's first climb and its tables could miss is mended, or else found and doubted."""

import numpy as np
import pytest
from scipy import sparse, special, stats

import nestlap as nl
from nestlap.inla import evaluator, kept, plan, search, worker
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.targets import Targets
from nestlap.runtime.progress import Progress

SHARES = [0.025, 0.5, 0.975]


def quantiles(grid, log_density):
    mass = special.softmax(log_density)
    return np.interp(SHARES, np.cumsum(mass) - mass / 2, grid)


def misses(found, wanted):
    """Of the 95% limits, in sds of their own side."""
    return (np.asarray(found) - wanted)[::2] / np.diff(wanted) * 1.96


@pytest.mark.parametrize("term", ["rw2(t)", "matern(t, mesh=M)"])
def test_a_fast_wave_is_not_left_in_the_noise(term, monkeypatch):
    rng, t = np.random.default_rng(0), np.arange(300)
    y = 3 * np.sin(t / 50) + np.sin(2 * np.pi * t / 10) + 0.3 * rng.normal(size=300)
    context = {"M": nl.Mesh(np.linspace(-60, 360, 421))}
    model = nl.Model(f"y ~ {term}", {"y": y, "t": t}, context=context)
    own = evaluator.Evaluator(model.joint, None, Progress())
    rough = search.find_peaks(own)[0]
    assert np.exp(rough.point[-1]) == pytest.approx(0.3, abs=0.1)
    monkeypatch.setattr(search, "rougher_starts", lambda *_: [])
    assert search.find_peaks(own)[0].log_mass < rough.log_mass - 20


def test_a_smooth_series_needs_no_second_climb():
    rng, t = np.random.default_rng(1), np.arange(300)
    model = nl.Model("y ~ rw2(t)", {"y": 3 * np.sin(t / 50) + rng.normal(size=300), "t": t})
    own = evaluator.Evaluator(model.joint, None, Progress())
    assert not search.rougher_starts(own, search.find_peaks(own)[0].point)


def robust(y, x, g):
    return nl.Model("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family="student_t")


def test_outliers_that_pull_the_fit_to_themselves_are_doubted():
    rng, g = np.random.default_rng(0), np.arange(300) // 6
    x = rng.normal(size=300)
    y = 2 * x + 0.3 * rng.normal(size=50)[g] + 0.3 * rng.standard_t(3, 300)
    clean = robust(y, x, g).fit()
    assert not clean.diagnostics.doubts
    assert "other modes" in str(clean.diagnostics)
    x[::9], y[::9] = 8 + x[::9] / 3, -3 + y[::9] / 6
    with pytest.warns(nl.DoubtWarning, match=r"second mode, with 'x' near (1\.9|2)"):
        fit = robust(y, x, g).fit()
    assert abs(fit.marginal("x").mean()) < 0.5


def test_a_group_that_could_follow_either_half_of_its_rows_is_doubted(tmp_path):
    rng, g = np.random.default_rng(0), np.arange(300) // 6
    y = 5 * rng.normal(size=50)[g] + 0.3 * rng.standard_t(3, 300)
    y[:6] = 4, 4.1, 3.9, -3.8, -4.1, -4
    priors = {"g.sd": nl.Fixed(5), "sigma": nl.Fixed(0.3), "df": nl.Fixed(3)}
    model = nl.Model("y ~ 0 + (1 | g)", {"y": y, "g": g}, family="student_t", priors=priors)
    with pytest.warns(nl.DoubtWarning, match="second mode"):
        fit = model.fit()
    grid = np.linspace(-8, 8, 1601)
    mass = special.softmax(stats.t.logpdf(y[:6, None], 3, grid, 0.3).sum(0) - (grid / 5) ** 2 / 2)
    far_side = grid * fit.marginal("g[0]").mean() < 0
    assert fit.posterior.accuracy.other_mode.share == pytest.approx(mass @ far_side, abs=0.03)
    fit.save(tmp_path / "fit")
    assert str(nl.load(tmp_path / "fit").diagnostics) == str(fit.diagnostics)


def slopes(sd):
    """Independent groups with two effects each, and the exact log density of a group's pair."""
    rng, g = np.random.default_rng(0), np.arange(360) // 6
    x, (a, b) = rng.normal(size=360), sd * rng.normal(size=(2, 60))
    y = rng.random(360) < special.expit(a[g] + b[g] * x)
    priors = {"g.sd": nl.Fixed(sd), "h.sd": nl.Fixed(sd)}
    data = {"y": y, "x": x, "g": g, "h": g}
    model = nl.Model("y ~ 0 + (1 | g) + (0 + x | h)", data, family="binomial", priors=priors)
    grid = np.linspace(-5 * sd, 5 * sd, 121)
    eta = grid[:, None, None] + grid[:, None] * x
    rows = special.log_expit((2 * y - 1) * eta).reshape(121, 121, 60, 6).sum(-1)
    return model, grid, rows - ((grid[:, None] ** 2 + grid**2) / (2 * sd**2))[..., None]


def test_rows_that_move_together_widen_the_marginals_and_their_sums(monkeypatch):
    model, grid, heights = slopes(4.0)
    mass = special.softmax(special.logsumexp(heights, axis=1), axis=0)
    variances = grid**2 @ mass - (grid @ mass) ** 2
    fit = model.fit()
    assert not fit.diagnostics.doubts
    assert fit.latent("g")["sd"].to_numpy() == pytest.approx(variances**0.5, rel=0.05)
    for count in 30, 120:  # by tables, and by solves
        weights = np.zeros((2, 1, 60))
        weights[0, 0, : min(count, 60)], weights[1] = 1, 1e-9 * (count > 60)
        design = model.joint.layout.join(
            dict(zip("gh", map(sparse.csr_array, weights), strict=True)), 1
        )
        ((_, total),) = Targets(LatentMarginals(fit.posterior), design).mixtures()
        assert total.sd.item() == pytest.approx(variances[:count].sum() ** 0.5, rel=0.02)
    monkeypatch.setattr(plan, "LEAST_RISK", np.inf)
    assert (model.fit().latent("g")["sd"].to_numpy() / variances**0.5).min() < 0.95


@pytest.mark.parametrize("seed", [37, 47, 111, 127, 142])
def test_outliers_of_high_leverage_raise_no_false_mode_in_a_table(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows := int(rng.choice([20, 30, 50]))))
    y, wild = rng.poisson(np.exp(1 + x / 2) * rng.gamma(2, 0.5, rows)), rng.choice(rows, 2, False)
    y[wild] = rng.choice([10, 100], 2) * (y[wild] + 1)
    family = ["negative_binomial", "zero_inflated_negative_binomial", "gamma"][seed % 3]
    y = [y, y * (rng.random(rows) > 0.3), y + 0.5][seed % 3]
    model = nl.Model("y ~ x", {"y": y, "x": x}, family=family)
    found, wanted = model.fit(strategy="ep").summary()[:2], model.sample(3000).summary()[:2]
    assert (abs(found["mean"] - wanted["mean"]) < 0.1 * wanted["sd"]).all()
    np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=0.1)


def test_marginals_by_regression_are_doubted_where_they_miss(monkeypatch):
    monkeypatch.setattr("nestlap.posterior.shapes._ALL_PAIRS", 0)
    assert not slopes(1.0)[0].fit().diagnostics.doubts
    model, grid, heights = slopes(6.0)
    with pytest.warns(nl.DoubtWarning, match="exact density moves a quantile"):
        fit = model.fit()
    worst = fit.posterior.accuracy.marginals
    assert worst.term == ""
    row, mass = (
        model.joint.design.take(np.array([worst.position])),
        heights[..., worst.position // 6],
    )
    values = np.add.outer(*np.outer(row.values, grid)).ravel()
    order = values.argsort()
    reported = LatentMarginals(fit.posterior).summary(model.joint.design)[2:5, worst.position]
    found = misses(reported, quantiles(values[order], mass.ravel()[order]))
    assert np.abs(found + worst.miss[0]).min() < 0.1  # the miss is that of one of the limits


def test_a_mean_with_an_uncertain_scale_is_doubted_in_a_large_model(tmp_path):
    def fitted(size, sd):
        rng, g = np.random.default_rng(0), np.arange(1200) // size
        a, b = rng.normal(size=(2, g[-1] + 1))
        y = a[g] + np.exp(sd * b[g]) * rng.normal(size=1200)
        priors = {"g.sd": nl.Fixed(1), "sigma.g.sd": nl.Fixed(sd)}
        return y, nl.fit(
            ["y ~ (1 | g)", "sigma ~ (1 | g)"], {"y": y, "g": g}, priors=priors, strategy="ep"
        )

    assert not fitted(12, 0.4)[1].diagnostics.doubts
    with pytest.warns(nl.DoubtWarning, match="exact density moves a quantile"):
        y, fit = fitted(4, 0.7)
    worst, means = fit.posterior.accuracy.marginals, fit.summary()["mean"]
    a, b = np.linspace(-5, 5, 401), np.linspace(-4, 4, 321)
    rows = y.reshape(-1, 4)[worst.position, :, None, None] - means["Intercept"]
    heights = stats.norm.logpdf(rows, a[:, None], np.exp(means["sigma.Intercept"] + b)).sum(0)
    heights -= (a[:, None] ** 2 + (b / 0.7) ** 2) / 2
    grid, axis = (a, 1) if worst.term == "g" else (b, 0)
    reported = fit.latent(worst.term).iloc[worst.position, 2:5]
    found = misses(reported, quantiles(grid, special.logsumexp(heights, axis=axis)))
    assert np.abs(found).max() > abs(worst.miss[0]) - 0.05
    fit.save(tmp_path / "fit")
    assert nl.load(tmp_path / "fit").posterior.accuracy.marginals == worst


def test_a_wrong_expansion_gives_way_to_expectation_propagation(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(1500) // 5
    data = {"y": rng.poisson(np.exp(1.5 + 0.4 * rng.normal(size=300)[g])), "g": g}
    model = nl.Model("y ~ 1 + (1 | g)", data, family="poisson")
    monkeypatch.setattr(plan, "CHECK_SHARE", 10)
    whole, expand = model.fit(), worker.expand
    assert whole.diagnostics.method == "expansion"
    assert whole.posterior.accuracy.field.draws

    def wrong(*args):
        return (found := expand(*args))._replace(term=found.term + 2)

    monkeypatch.setattr(worker, "expand", wrong)
    fit = model.fit()
    assert fit.diagnostics.method == "ep"
    assert fit.log_evidence.value == pytest.approx(whole.log_evidence.value, abs=0.1)


def test_a_missing_correction_is_seen_where_it_has_moved_the_fit_to_small_effects(monkeypatch):
    """There the evidence is nearly right, and only its slope in θ is wrong."""
    rng, g = np.random.default_rng(1), np.arange(1000) // 2
    y = rng.random(1000) < special.expit(rng.normal(size=500)[g] - 1.5)
    model, corrected = (
        nl.Model("y ~ 1 + (1 | g)", {"y": y, "g": g}, family="binomial"),
        worker.Worker.corrected,
    )
    assert not model.fit().diagnostics.doubts

    def uncorrected(*args):
        return (found := corrected(*args))._replace(correction=0 * found.correction)

    monkeypatch.setattr(worker.Worker, "corrected", uncorrected)
    with pytest.warns(nl.DoubtWarning, match="Sampling the field moves"):
        assert model.fit().posterior.accuracy.field.shift[0] > 0.5


def test_few_kept_points_give_the_sd_that_rests_on_a_far_tail(monkeypatch):
    rng, t = np.random.default_rng(4), np.arange(64)
    model = nl.Model("y ~ 1 + ar1(t)", {"y": 0.6 * np.sin(t / 9) + rng.normal(size=64), "t": t})
    wanted, weights_for = model.fit().marginal("Intercept").std(), kept.weights_for
    monkeypatch.setattr(plan.Plan, "kept_points", lambda *_: 16)
    assert model.fit().marginal("Intercept").std() == pytest.approx(wanted, rel=0.05)

    def without_the_tail(points, rule, growth, inflation, *_):
        weights = weights_for(points, rule, growth) * (inflation < 5)
        return weights / weights.sum()

    monkeypatch.setattr(kept, "weights_for", without_the_tail)
    with pytest.warns(nl.DoubtWarning, match="rests on a far tail"):
        assert model.fit().marginal("Intercept").std() != pytest.approx(wanted, rel=0.05)


def ratings(seed, rows):
    rng, g = np.random.default_rng(seed), np.arange(rows) % 30
    x = rng.normal(size=rows)
    latent = 2.5 * x + 0.25 * rng.normal(size=30)[g] + rng.logistic(size=rows)
    data = {"y": np.digitize(latent, [-3, -1, 1, 3]), "x": x, "g": g}
    return nl.Model("y ~ x + (1 | g)", data, family="ordinal")


@pytest.mark.parametrize(("seed", "rows"), [(10, 3000), (11, 6000), (12, 12_000)])
def test_a_coefficient_that_moves_with_several_hyperparameters_keeps_its_spread(seed, rows):
    model = ratings(seed, rows)
    found, error = model.fit().summary().loc["x"], model.fit_ml().summary().loc["x"].iloc[1]
    limits = (found[["q0.025", "q0.975"]] - found["q0.5"]) / error
    assert limits.tolist() == pytest.approx([-1.96, 1.96], abs=0.07)


def test_too_few_points_for_such_a_coefficient_are_doubted(monkeypatch):
    monkeypatch.setattr(plan.Plan, "most_points", lambda *_: 9)
    with pytest.warns(nl.DoubtWarning, match="spread of a coefficient"):
        ratings(12, 12_000).fit()


@pytest.mark.filterwarnings("ignore::nestlap.DoubtWarning")
def test_an_effects_skewness_comes_from_all_the_predictors_of_its_rows(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(200) // 4
    data = {"y": rng.normal(size=50)[g] + rng.normal(size=200), "g": g}
    priors = {"g.sd": nl.Fixed(1), "sigma.g.sd": nl.Fixed(0.3)}
    model = nl.Model(["y ~ 0 + (1 | g)", "sigma ~ 0 + (1 | g)"], data, priors=priors)
    posterior, elements = (
        model.fit(strategy="laplace").posterior,
        model.joint.layout.unit_rows(slice(0, 100)),
    )
    ((_, by_all_rows),) = LatentMarginals(posterior).mixtures(elements)
    monkeypatch.setattr("nestlap.posterior.shapes._ALL_PAIRS", 0)
    ((_, by_own_rows),) = LatentMarginals(posterior).mixtures(elements)
    assert by_own_rows.skew == pytest.approx(by_all_rows.skew, abs=1e-6)
