"""Small hard fields, against grids and MCMC."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import interpolate, special, stats

import nestlap as nl
from nestlap.inla import importance, plan
from nestlap.laplace.small import SmallField
from nestlap.linalg.sums import back_substituted, upper_roots
from nestlap.quadrature.proposal import Kernel, Proposal
from nestlap.quadrature.samples import SampleMixture

SHARES, COLUMNS = np.array([0.025, 0.5, 0.975]), ["q0.025", "q0.5", "q0.975"]
PRIORS = {"Intercept": nl.Normal(0, 10), "sigma": nl.Exponential(1), "df": nl.Gamma(2, 0.1)}


def assert_quantiles(found, values, weights, tolerance=0.1):
    order = np.argsort(np.ravel(values))
    values, weights = np.ravel(values)[order], np.ravel(weights)[order]
    want = np.interp(SHARES, (weights.cumsum() - weights / 2) / weights.sum(), values)
    below, above = np.diff(want) / 1.96
    widths = np.array([below, (below + above) / 2, above])
    np.testing.assert_array_less(np.abs(np.asarray(found) - want), tolerance * widths)


@cache
def clusters(seed):
    """A fit to two clusters, with a grid's log weights over the centre, sigma and df."""
    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(0, 0.15, 6 + seed), rng.normal(4, 0.15, 6)]
    axes = np.linspace(-4, 8, 801), np.linspace(-5.5, 2.5, 54), np.linspace(-3, 5.2, 56)
    centre, sigma, df = np.meshgrid(axes[0], *map(np.exp, axes[1:]), indexing="ij", sparse=True)
    rows = [
        stats.t.logpdf(0, df) - (df + 1) / 2 * np.log1p(((v - centre) / sigma) ** 2 / df) for v in y
    ]
    heights = sum(rows) - len(y) * np.log(sigma) + stats.norm.logpdf(centre, 0, 10)
    heights += np.log(sigma) - sigma + np.log(df) + stats.gamma.logpdf(df, 2, scale=10)
    heights += np.log([axis[1] - axis[0] for axis in axes]).sum()
    return nl.fit("y ~ 1", {"y": y}, family="student_t", priors=PRIORS), y, axes, heights


@pytest.mark.parametrize("seed", [1, 4])
def test_two_clusters_agree_with_a_grid(seed):
    fit, _, axes, heights = clusters(seed)
    assert fit.diagnostics.method == "importance"
    evidence = fit.log_evidence
    assert evidence.value == approx(special.logsumexp(heights), abs=3 * evidence.error + 1e-3)
    assert evidence.error < 0.01
    for axis, name in enumerate(["Intercept", "sigma", "df"]):
        margin = special.logsumexp(heights, tuple({0, 1, 2} - {axis}))
        fine = np.linspace(*axes[axis][[0, -1]], 4000)
        weights = np.exp(interpolate.CubicSpline(axes[axis], margin)(fine))
        for found in fit.marginal(name).ppf(SHARES), fit.summary().loc[name, COLUMNS].to_numpy():
            assert_quantiles(np.log(found) if axis else found, fine, weights)


def test_scores_and_new_observations_agree_with_the_grid():
    fit, y, axes, heights = clusters(4)
    centre, sigma, df = np.meshgrid(axes[0], *map(np.exp, axes[1:]), indexing="ij")
    weights = special.softmax(heights)
    centre, sigma, df, weights = (a[weights > 1e-12] for a in (centre, sigma, df, weights))
    each = np.array([stats.t.logpdf(v, df, centre, sigma) for v in y[[0, -1]]])
    out = weights * np.exp(-each)
    criteria = fit.criteria(groups=np.arange(len(y)))
    assert criteria.log_cpo.iloc[[0, -1]].tolist() == approx(-np.log(out.sum(1)), abs=0.08)
    assert criteria.elpd_lgo == approx(criteria.elpd_loo)
    below = stats.t.cdf(y[0], df, centre, sigma)
    assert criteria.pit.iloc[0] == approx(out[0] @ below / out[0].sum(), abs=0.01)
    limits = fit.predict({"y": [0]}, scale="observation")[COLUMNS].iloc[0]
    assert [weights @ stats.t.cdf(q, df, centre, sigma) for q in limits] == approx(SHARES, abs=4e-3)
    assert fit.exceedance(2.0).iloc[0] == approx(weights @ (centre > 2), abs=0.005)


@pytest.mark.parametrize("size", [5, 2500])
def test_three_levels_without_events_agree_with_a_grid(size):
    data = pd.DataFrame({"f": np.repeat(list("abcd"), size)})
    data["y"] = 1 * (data["f"] == "d") * (data.index % 5 < 2)
    priors = {"Intercept": nl.Normal(0, 15), "fixed": nl.Normal(0, 15)}
    fit = nl.fit("y ~ f", data, family="binomial", priors=priors)
    assert fit.diagnostics.method == "importance"
    # Given the first level's predictor, the others' are independent.
    a, b = np.linspace(-80, 5, 1200), np.linspace(-110, 5, 4001)
    prior = stats.norm.pdf(b, a[:, None], 15) * (b[1] - b[0])
    none = prior * np.exp(size * special.log_expit(-b))
    some = 0.4 * special.log_expit(b) + 0.6 * special.log_expit(-b)
    first = stats.norm.pdf(a, 0, 15) * np.exp(size * special.log_expit(-a)) * none.sum(1)
    weights = (first * (prior @ np.exp(size * (some - some.max()))))[:, None] * none
    evidence = np.log(weights.sum() * (a[1] - a[0])) + size * some.max()
    assert fit.log_evidence.value == approx(evidence, abs=0.02)
    assert_quantiles(fit.summary().loc["f[T.b]", COLUMNS], b - a[:, None], weights)
    level = fit.contrast({"Intercept": 1, "f[T.b]": 1}).ppf(SHARES)
    drawn = np.quantile(
        fit.posterior_predictive(10_000, 1, new_data={"f": ["b"]}, scale="link"), SHARES
    )
    mean = special.logit(fit.predict({"f": ["b"]}, scale="response")[COLUMNS].iloc[0])
    for found in level, drawn, mean, fit.predict()[COLUMNS].iloc[size]:
        assert_quantiles(found, b, weights.sum(0), 0.12)


@cache
def grouped(term="(1 | g)"):
    rng = np.random.default_rng(8)
    data = pd.DataFrame({"g": np.arange(42) % 6 + 10, "x": rng.normal(3, 1, 42)})
    data["y"] = data["x"] + rng.normal(size=16)[data["g"]] + rng.standard_t(2, 42)
    return nl.fit(f"y ~ x + {term}", data, family="student_t")


@pytest.mark.parametrize("term", ["(1 | g)", "rw1(g)"])
def test_a_robust_mixed_model_agrees_with_mcmc(term):
    fit = grouped(term)
    assert fit.diagnostics.method == "importance"
    truth = fit.model.sample(draws=3000, seed=2)
    drawn, table = truth.draws(), pd.concat([fit.summary(), fit.latent("g")])
    for name in table.index:
        assert_quantiles(table.loc[name, COLUMNS], drawn[name], np.ones(len(drawn)), 0.3)
    assert fit.log_evidence.value == approx(truth.log_evidence.value, abs=0.05)


@pytest.mark.parametrize("term", ["(1 | g)", "ar1(g)"])
def test_a_new_group_follows_its_prior_given_the_others(term):
    fit, rng = grouped(term), np.random.default_rng(0)
    d = fit.draws(100_000, seed=1)
    rho = d.get("g.rho", 0.0)
    new = rho * d["g[15]"] + d["g.sd"] * np.sqrt(1 - rho**2) * rng.normal(size=len(d))
    found = fit.predict({"x": [3, 3], "g": [16, 12]})[COLUMNS]
    for row, effect in enumerate([new, d["g[12]"]]):
        assert_quantiles(
            found.iloc[row], d["Intercept"] + 3 * d["x"] + effect, np.ones(len(d)), 0.12
        )


def test_the_fit_is_the_same_again_and_from_a_file(tmp_path):
    fit, new = grouped(), {"x": [1.0], "g": [99]}
    fit.save(tmp_path / "fit.nestlap")
    assert (tmp_path / "fit.nestlap").stat().st_size < 2_000_000
    for other in (
        fit.model.fit(),
        pickle.loads(pickle.dumps(fit)),
        nl.load(tmp_path / "fit.nestlap"),
    ):
        pd.testing.assert_frame_equal(other.summary(), fit.summary())
        pd.testing.assert_frame_equal(other.predict(new), fit.predict(new))


def test_prior_sensitivity_is_that_of_a_stronger_prior():
    data = {"y": np.random.default_rng(1).standard_t(4, 12) + 2}
    fits = [
        nl.fit(
            "y ~ 1",
            data,
            family="student_t",
            priors={
                "Intercept": nl.Normal(0, power**-0.5),
                "sigma": nl.Exponential(power),
                "df": nl.Gamma(1 + power, 0.1 * power),
            },
        )
        for power in (0.8, 1.0, 1.2)
    ]
    low, centre, high = (fit.summary().loc["Intercept"] for fit in fits)
    moves = (high["mean"] - low["mean"]) / centre["sd"], 2 * np.log(high["sd"] / low["sd"])
    found = fits[1].diagnostics.prior_sensitivity["Intercept"]
    assert found == approx(np.hypot(*moves) / 0.4, rel=0.1)


def test_a_run_with_too_few_points_is_doubted(monkeypatch):
    model = grouped().model
    monkeypatch.setattr(plan, "SAMPLING_BUDGET", (4000, 10**9))
    with pytest.warns(nl.DoubtWarning):
        model.fit()


@pytest.mark.parametrize(
    ("formula", "family", "y", "priors"),
    [
        (
            "y ~ x",
            "student_t",
            [4.0] * 16 + [1, 2, 3, 7],
            {"df": nl.Gamma(2, 0.1), "sigma": nl.Exponential(1)},
        ),
        ("y ~ (1 | g)", "student_t", np.sin(np.arange(20.0)), {"g.sd": nl.LogFlat()}),
        (
            "y ~ C(g)",
            "binomial",
            [0, 0, 1, 0, 0, 0, 0, 1] * 2 + [0] * 4,
            {"Intercept": nl.Flat(), "fixed": nl.Flat()},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The posterior is improper")
def test_an_improper_posterior_is_refused(formula, family, y, priors):
    data = {"y": y, "x": np.arange(20) % 2, "g": np.arange(20) % 4}
    with pytest.raises(nl.ModelError, match="improper"):
        nl.fit(formula, data, family=family, priors=priors)


def test_ordinary_small_models_are_not_sampled():
    herds = nl.datasets.cbpp()
    for family, options in ("binomial", {"trials": "size"}), ("negative_binomial", {}):
        model = nl.Model("incidence ~ C(period) + (1 | herd)", herds, family=family, **options)
        assert importance.can_sample(model.joint) and not importance.needs_sampling(model.joint)


def long_table(seed, groups=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=160), "g": np.arange(160) % max(groups, 1)})
    data["y"] = data["x"] + rng.normal(size=16)[data["g"]] + 0.5 * rng.standard_t(4, 160)
    return data


@pytest.mark.parametrize(("groups", "unit"), [(0, 1e-4), (6, 1e4)])
def test_a_long_robust_fit_with_one_mode_needs_no_sampling(groups, unit, monkeypatch):
    formula = f"I(y * {unit}) ~ x" + " + (1 | g)" * bool(groups)
    model = nl.Model(formula, long_table(groups, groups), family="student_t")
    fit = model.fit()
    monkeypatch.setattr(plan, "PLENTY_OF_ROWS", (1000, 0))
    sampled = model.fit()
    assert sampled.diagnostics.method == "importance" != fit.diagnostics.method
    assert fit.log_evidence.value == approx(sampled.log_evidence.value, abs=0.02)
    apart = (fit.summary() - sampled.summary())[COLUMNS].div(fit.summary()["sd"], axis=0)
    assert apart.abs().max().max() < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rival", ["cluster", "line", "leverage", "small group"])
def test_a_long_robust_fit_with_a_rival_mode_is_sampled(rival, seed):
    data = long_table(seed, 6 * (rival == "small group"))
    if rival == "cluster":
        data.loc[:65, "y"] += 30
    elif rival == "line":
        data.loc[:75, "y"] -= 9 * data["x"]
    elif rival == "leverage":
        data.loc[:11, "x"] += 15
    else:
        data.loc[:1, ["g", "x", "y"]] = [[9, 0, -3], [9, 0, 3]]
    formula = "y ~ x" + " + (1 | g)" * (rival == "small group")
    with np.errstate(all="ignore"):
        assert importance.needs_sampling(nl.Model(formula, data, family="student_t").joint)


@pytest.mark.parametrize("size", [1, 7, 30])
def test_factors_of_sums_agree_with_lapack(size):
    rng = np.random.default_rng(size)
    halves, coefficients = rng.normal(size=(3, size + 1, size + 1)), rng.random((3, 20))
    matrices, values = np.moveaxis(halves @ halves.mT, 0, -1)[:size], rng.normal(size=(size, 20))
    roots = upper_roots(matrices, coefficients)
    found = back_substituted(roots, values + roots[:, -1])
    for k, whole in enumerate(np.moveaxis(matrices @ coefficients, -1, 0)):
        root = np.linalg.cholesky(whole[:, :-1], upper=True)
        mean = np.linalg.solve(whole[:, :-1], whole[:, -1])
        assert found[:, k] == approx(mean + np.linalg.solve(root, values[:, k]))


@pytest.mark.parametrize("thinness", [1, 1e-3, 1e-9])
def test_a_rough_proposal_density_is_close_however_thin_its_kernels(thinness):
    rng = np.random.default_rng(0)
    root = np.tril(rng.normal(size=(6, 6)), -1) + np.diag([1, 1, 1, 1, 1, thinness])
    kernels = [Kernel(1e6 + rng.normal(size=6), root, rng.normal(0, 0.3, (4, 2))) for _ in "ab"]
    points = (proposal := Proposal(kernels, np.array([0.7, 0.3]))).points(1024, 0)
    assert proposal.log_density(points, rough=True) == approx(
        proposal.log_density(points), abs=5e-3
    )


def test_noise_that_may_vanish_is_followed_into_its_tail():
    """With an effect for each row the field can replace the noise, and df = 1000 is Gaussian."""
    data = {"t": np.arange(12), "y": np.sin(np.arange(12) / 2) + np.tile([0.1, -0.1, 0.2], 4)}
    priors = {"Intercept": nl.Normal(0, 2), "sigma": nl.Exponential(2), "t.sd": nl.Exponential(1)}
    exact = nl.fit("y ~ rw1(t)", data, priors=priors)
    fit = nl.fit("y ~ rw1(t)", data, family="student_t", priors=priors | {"df": nl.Fixed(1000)})
    assert fit.diagnostics.method == "importance"
    assert fit.log_evidence.value == approx(exact.log_evidence.value, abs=0.01)
    found, want = (f.summary().loc["sigma", COLUMNS].tolist() for f in (fit, exact))
    assert found == approx(want, rel=0.07)


def test_rounding_near_a_unit_root_raises_no_false_mass():
    data = {"t": np.arange(20), "y": np.arange(20) % 7 == 0}
    field = SmallField(nl.Model("y ~ ar(t, 2)", data, family="poisson").joint)
    rng = np.random.default_rng(0)
    theta = np.column_stack([rng.uniform(-12, 0, 500), rng.uniform(15, 30, (500, 2))])
    x = np.outer(rng.normal(size=500), np.ones(21))
    with np.errstate(all="ignore"):
        setting = field.joint.parameters.at(theta)
        assert not (field.log_density(setting, x) > setting.log_constant + 0.1).any()


@pytest.mark.parametrize("draw", ["standard_normal", "gumbel", "logistic", "lognormal"])
def test_a_sample_gets_no_false_peaks_and_keeps_true_ones(draw):
    values = getattr(np.random.default_rng(0), draw)(size=(12_000, 5))
    values[:4000, 0] += 40
    sample = SampleMixture(np.full(12_000, 1 / 12_000), values)
    for target in range(5):
        marginal = sample.take(np.array([target])).marginal()
        assert marginal.cdf(np.quantile(values[:, target], SHARES)) == approx(SHARES, abs=1e-3)
        density = marginal.pdf(np.linspace(*marginal.ppf([0.02, 0.98]), 200))
        if target:
            assert (np.diff(np.sign(np.diff(density))) < 0).sum() <= 1
        else:
            assert marginal.cdf(25) == approx(2 / 3, abs=0.01)
