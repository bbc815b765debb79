"""Whole fits: published figures, invariances, the large-model routes, and bad input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import nestlap as nl
from nestlap.inla import costs, plan
from nestlap.posterior import marginals, shapes

FULL, NULL = "extra ~ group + (1 | ID)", "extra ~ 1 + (1 | ID)"


def sleep_fits(priors):
    return [nl.fit(formula, nl.datasets.sleep(), priors=priors) for formula in (FULL, NULL)]


def test_both_modes_under_the_r_inla_priors():
    full, null = sleep_fits("r-inla")
    for fit, exact, modes in [
        (full, -55.09817, [-55.2035, -59.4208]),
        (null, -53.30088, [-53.3914, -60.3979]),
    ]:
        assert fit.log_evidence.integration == pytest.approx(exact, abs=2e-4)
        assert [m.log_evidence_gaussian for m in fit.modes] == pytest.approx(modes, abs=2e-3)
        assert fit.log_evidence.gaussian == pytest.approx(special.logsumexp(modes), abs=2e-3)
        assert "has 2 modes" in str(fit)
    assert nl.bayes_factor(full, null).bf == pytest.approx(0.16575, rel=1e-3)
    effect = full.marginal("group[T.drug2]")
    assert [effect.mean(), effect.std()] == pytest.approx([1.57888, 0.84379], rel=2e-3)
    assert full.marginal("ID[s07]").ppf(0.975) == pytest.approx(0.0542, abs=2e-3)  # by NUTS
    table = nl.compare({"full": full, "null": null})
    assert list(table.index) == ["null", "full"]
    assert table.loc["full", "probability"] == pytest.approx(0.16575 / 1.16575, rel=1e-3)


def test_vague_gamma_priors():
    vague = nl.GammaPrecision(1e-4, 1e-4)
    fits = sleep_fits({"preset": "r-inla", "ID.sd": vague, "sigma": vague})
    assert [f.log_evidence.value for f in fits] == pytest.approx([-57.17295, -57.33353], abs=2e-3)
    gaussian = [max(m.log_evidence_gaussian for m in f.modes) for f in fits]
    assert gaussian == pytest.approx([-57.3163, -57.9196], abs=2e-3)


def test_the_jzs_preset():
    full, null = sleep_fits("jzs")
    assert nl.bayes_factor(full, null).bf == pytest.approx(11.6795142, rel=1e-3)
    table = full.summary()
    assert table.loc["Intercept", "sd"] == pytest.approx(0.6034, rel=0.01)
    assert list(table.loc["sigma", ["mean", "sd"]]) == pytest.approx([1.0526, 0.2741], rel=0.01)
    assert table.loc["ID.g", "q0.5"] == pytest.approx(2.5563, rel=0.01)
    assert table.loc["group.g", "mean"] == np.inf
    assert "does not exist" in str(full)


def experiment(seed=1, groups=12, size=8):
    rng = np.random.default_rng(seed)
    g, rows = np.repeat(np.arange(groups), size), groups * size
    x, f = rng.normal(size=rows), rng.choice(list("abc"), rows)
    eta = 0.5 * x + 0.4 * (f == "a") + rng.normal(0, 0.7, groups)[g]
    columns = {
        "real": rng.normal(eta),
        "count": rng.poisson(np.exp(eta)),
        "binary": rng.random(rows) < special.expit(eta),
    }
    return pd.DataFrame({"x": x, "f": f, "g": g, "h": rng.integers(9, size=rows), **columns})


CHANGES = {
    "large x": lambda d: d.assign(x=d["x"] * 1e6),
    "small x": lambda d: d.assign(x=d["x"] * 1e-6),
    "moved x": lambda d: d.assign(x=d["x"] + 1e6),
    "large y": lambda d: d.assign(real=d["real"] * 1e6),
    "small y": lambda d: d.assign(real=d["real"] * 1e-6),
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "renamed": lambda d: d.assign(
        f=d["f"].map({"a": "z", "b": "y", "c": "x"}), g=(5 * d["g"]) % 12
    ),
}


@pytest.mark.parametrize(
    ("full", "family"),
    [
        ("real ~ x * f + (1 + x | g)", "gaussian"),
        ("count ~ x * f + (1 | g)", "poisson"),
        ("binary ~ x + f + (1 | g) + (1 | h)", "binomial"),
    ],
)
def test_default_priors_ignore_units_order_and_names(full, family):
    def figures(data):
        fit = nl.fit(full, data, family=family)
        null = nl.fit(f"{full.split()[0]} ~ 1 + (1 | g)", data, family=family)
        rows = fit.predict().sort_index()
        return [nl.bayes_factor(fit, null).log_bf, *(rows["q0.025"] / rows["sd"])]

    wanted = figures(experiment())
    assert figures(experiment()) == wanted
    for name, change in CHANGES.items():
        np.testing.assert_allclose(figures(change(experiment())), wanted, atol=1e-4, err_msg=name)


def assert_close(table, wanted, sds):
    columns = ["mean", "sd", "q0.025", "q0.5", "q0.975"]
    assert (table[columns] - wanted[columns]).abs().div(wanted["sd"], axis=0).max().max() < sds


@pytest.mark.parametrize(
    ("formula", "family", "groups", "size"),
    [
        ("real ~ x + (1 | g)", "gaussian", 300, 12),
        ("count ~ x + (1 | g)", "poisson", 150, 12),
        ("real ~ x + (1 | g)", "gaussian", 6, 100),  # skewed, on an axis of its own
        ("real ~ x + (1 | g)", "gaussian", 9, 12),  # a funnel
        ("real ~ x + (1 | g) + (1 | h)", "gaussian", 100, 12),
    ],
)
def test_a_design_against_the_full_lattice(monkeypatch, formula, family, groups, size):
    model = nl.Model(formula, experiment(groups=groups, size=size), family=family)
    with monkeypatch.context() as patch:
        patch.setattr(plan.Plan, "by_design", lambda *_: False)
        patch.setattr(marginals.LatentMarginals, "_pooled", None)
        wanted = model.fit()
        wanted_rows = wanted.predict()
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    monkeypatch.setattr(plan, "BEARABLE_SECONDS", 0)
    monkeypatch.setattr(costs, "_DEAR", 0)
    fit = model.fit()
    assert "design" in fit.diagnostics.integration
    assert "lattice" in wanted.diagnostics.integration
    assert abs(fit.log_evidence.value - wanted.log_evidence.value) < min(
        0.02, 3 * fit.log_evidence.error
    )
    assert_close(fit.summary(), wanted.summary(), 0.05)
    assert_close(fit.latent("g"), wanted.latent("g"), 0.03)
    assert_close(fit.predict(), wanted_rows, 0.03)


def test_local_shapes_against_all_pairs(monkeypatch):
    fit = nl.fit("outcome ~ time + (1 | patient)", nl.datasets.toenail()[:400], family="binomial")
    wanted = fit.latent("patient"), fit.predict()
    monkeypatch.setattr(shapes, "_ALL_PAIRS", 0)
    assert_close(fit.latent("patient"), wanted[0], 0.15)
    assert_close(fit.predict(), wanted[1], 0.15)


def test_separation_has_its_real_tail():
    x, y = np.repeat([0, 1], [20, 8]), np.r_[np.arange(20) % 2, np.ones(8)]
    priors = {"Intercept": nl.Normal(0, 10), "x": nl.Normal(0, 10)}
    model = nl.Model("y ~ x", {"x": x, "y": y}, family="binomial", priors=priors)
    a, b = np.linspace(-4, 4, 201)[:, None], np.linspace(-10, 55, 3251)
    log_joint = (
        10 * special.log_expit(a) + 10 * special.log_expit(-a) + 8 * special.log_expit(a + b)
    )
    density = np.exp(log_joint + stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, 0, 10)).sum(0)
    fit = model.fit()
    assert fit.log_evidence.value == pytest.approx(np.log(density.sum() * 0.04 * 0.02), abs=0.01)
    wanted = np.interp([0.025, 0.5, 0.975], np.cumsum(density) / density.sum(), b)
    np.testing.assert_allclose(fit.marginal("x").ppf([0.025, 0.5, 0.975]), wanted, atol=0.15)
    assert fit.diagnostics.leaning() == ["x"]
    for strategy in ("gaussian", "laplace"):
        with pytest.warns(nl.DoubtWarning, match="Leave `strategy` out"):
            forced = model.fit(strategy=strategy)
        assert "Doubt:" in str(forced)
        assert abs(forced.marginal("x").ppf(0.025) - wanted[0]) > 1


def test_arrays_give_the_same_fit_as_the_formula():
    data = experiment()
    priors = {"Intercept": nl.Normal(0, 5), "x": nl.Normal(1, 2), "g.sd": nl.HalfNormal(1)}
    wanted = nl.fit("count ~ x + (1 | g)", data, family="poisson", priors=priors)
    columns = np.column_stack([np.ones(len(data)), data["x"]])
    coefficients = nl.latent.Coefficients((priors["Intercept"], priors["x"]))
    effects = nl.latent.IID(12, nl.Hyperparameter("g.sd", priors["g.sd"]))
    groups = nl.Term("g", sparse.csr_array(np.eye(12)[data["g"]]), effects)
    for design in (columns, sparse.csc_matrix(columns)):
        fixed = nl.Term("beta", design, coefficients, ["Intercept", "x"], fixed=True)
        fit = nl.ArrayModel(data["count"], [fixed, groups], nl.likelihoods.Poisson()).fit()
        assert fit.log_evidence.value == pytest.approx(wanted.log_evidence.value, abs=0.01)
        assert_close(fit.summary(), wanted.summary(), 0.03)
        assert "Intercept" in str(fit)
    with pytest.raises(nl.DataError, match=r"whole number.*rows 0, 1"):
        nl.ArrayModel(data["real"], [groups], nl.likelihoods.Poisson())
    with pytest.raises(nl.ModelError, match="design of 'g' has shape"):
        nl.ArrayModel(data["count"][:5], [groups], nl.likelihoods.Poisson())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(x > 0) ~ 0 + x", {"family": "binomial", "priors": {"x": nl.Flat()}}, "improper"),
        ("I(0 * count) ~ 1 + (1 | g)", {"family": "poisson", "priors": "r-inla"}, "improper"),
        ("real ~ 1 + (1 | h)", {"priors": {"h.sd": nl.LogFlat()}}, "'h.sd'.*improper"),
        (
            "real ~ 1 + (1 | two)",
            {"priors": {"two.sd": nl.Flat(), "Intercept": nl.Flat()}},
            "'two'.*improper",
        ),
        ("I(2 * x) ~ x", {}, "improper.*'sigma'"),
    ],
)
def test_improper_posteriors(formula, options, message):
    data = experiment().assign(two=lambda d: d["g"] % 2)
    with pytest.raises(nl.ModelError, match=message):
        nl.fit(formula, data, **options)


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr("nestlap.laplace.newton._MOST_STEPS", 1)
    with pytest.raises(nl.ConvergenceError, match="did not converge"):
        nl.fit("count ~ x + (1 | g)", experiment(), family="poisson")


def test_bayes_factors_that_mean_nothing_are_refused():
    data = experiment()
    fit = nl.fit("real ~ x", data)
    for other in (nl.fit("count ~ x", data), nl.fit("real ~ x", data[1:])):
        with pytest.raises(nl.ModelError, match="same response"):
            nl.bayes_factor(fit, other)
    with pytest.raises(nl.ModelError, match="'x' has an improper prior"):
        nl.compare({"a": fit, "b": nl.fit("real ~ x", data, priors={"x": nl.Flat()})})
    with pytest.raises(nl.ModelError, match="not the result"):
        nl.bayes_factor(fit, fit.model)


def test_unknown_names_get_suggestions():
    fit = nl.fit(FULL, nl.datasets.sleep())
    with pytest.raises(nl.ModelError, match=r"Did you mean 'ID\.sd'"):
        fit.marginal("ID_sd")
    with pytest.raises(nl.ModelError, match="Did you mean 'ID'"):
        fit.latent("id")
    with pytest.raises(nl.ModelError, match="`strategy` must be"):
        fit.model.fit(strategy="fast")


def test_a_small_fit_loads_nothing_heavy():
    code = f"import sys, nestlap as nl; print(nl.fit({FULL!r}, nl.datasets.sleep()), *sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"numba", "sksparse", "matplotlib", "scipy.stats", "scipy.optimize", "arviz_stats"}
    assert "Log evidence" in output.stdout
    assert not heavy & set(output.stdout.split())


def test_a_correction_that_cancels_the_fall_of_laplace_is_followed():
    """With one binary row an effect, the Laplace approximation sees far too small an sd."""
    rng = np.random.default_rng(0)
    offset = rng.normal(size=1000)
    y = rng.random(1000) < special.expit(offset + rng.normal(0, 1.5, 1000))
    data, priors = {"y": y, "o": offset, "g": np.arange(1000)}, {"g.sd": nl.Exponential(1)}
    fit = nl.fit("y ~ 0 + offset(o) + (1 | g)", data, family="binomial", priors=priors)
    sds, (z, weights) = np.linspace(0.01, 8, 200), np.polynomial.hermite_e.hermegauss(80)
    sign, weights = np.where(y, 1, -1)[:, None], weights / weights.sum()
    log_joint = [
        np.log(special.expit(sign * offset[:, None] + sd * z) @ weights).sum() for sd in sds
    ] - sds
    mass = special.softmax(log_joint)
    wanted = special.logsumexp(log_joint) + np.log(sds[1] - sds[0])
    assert fit.log_evidence.value == pytest.approx(wanted, abs=0.02)
    sd = np.sqrt(mass @ (sds - mass @ sds) ** 2)
    assert fit.marginal("g.sd").mean() == pytest.approx(mass @ sds, abs=0.05 * sd)
    assert fit.marginal("g.sd").std() == pytest.approx(sd, rel=0.05)


@pytest.mark.filterwarnings("ignore::nestlap.DoubtWarning")
@pytest.mark.parametrize(("groups", "size", "sd"), [(6000, 2, 2.0), (10_000, 3, 0.6)])
def test_many_small_binary_groups_against_quadrature(groups, size, sd):
    """The correction moves θ by many of its sds, and takes away much of its curvature."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(groups), size)
    y = rng.random(len(g)) < special.expit(-1.5 + sd * rng.normal(size=groups)[g])
    data, priors = {"y": y, "o": np.full(len(g), -1.5), "g": g}, {"g.sd": nl.Exponential(1)}
    fit = nl.fit("y ~ 0 + offset(o) + (1 | g)", data, family="binomial", priors=priors)
    sds, (z, weights) = sd * np.linspace(0.5, 1.5, 400), np.polynomial.hermite_e.hermegauss(60)
    p, ones = special.expit(-1.5 + sds[:, None] * z), np.arange(size + 1)[:, None, None]
    patterns = np.log(p**ones * (1 - p) ** (size - ones) @ weights)
    mass = special.softmax(np.bincount(y.reshape(-1, size).sum(1)) @ patterns - sds)
    spread = np.sqrt(mass @ (sds - mass @ sds) ** 2)
    assert fit.marginal("g.sd").mean() == pytest.approx(mass @ sds, abs=0.05 * spread)
    assert fit.marginal("g.sd").std() == pytest.approx(spread, rel=0.05)


@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_repeated_rows_that_a_large_term_fits_exactly_are_refused(family):
    rng = np.random.default_rng(0)
    g = np.arange(150) % 50
    data = {"y": rng.beta(3, 3, 50)[g], "g": g}
    with pytest.raises(nl.ModelError, match="fits the response exactly"):
        nl.fit("y ~ 1 + (1 | g)", data, family=family)
