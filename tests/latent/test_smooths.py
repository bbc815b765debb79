"""`s` and `te`, against dense algebra and SciPy's smoothing spline."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, linalg, stats

import nestlap as nl
from nestlap.laplace import laplace_for

RNG = np.random.default_rng(3)
D = pd.DataFrame({"x": RNG.lognormal(0, 0.6, 80), "z": RNG.random(80), "w": RNG.normal(2, 1, 80)})
D["f"], D["hour"] = RNG.choice(list("abc"), 80), RNG.permutation(80) % 24
D["rank"] = pd.Categorical(D["f"], list("bac"), ordered=True)
D["y"] = np.sin(2 * D["x"]) + D["z"] ** 2 + RNG.normal(0, 0.3, 80)
TERMS = [
    "s(x)",
    "s(x, k=3, bs='cr')",
    "f + s(x, by=f, k=6)",
    "s(x, by=rank, k=5)",
    "s(x, by=w, k=8)",
    "s(hour, bs='cc', k=8)",
    "s(x, z, k=25)",
    "te(x, z, k=c(4, 5))",
    "te(hour, z, bs=['cc', 'cr'], k=4, period=[24, None], by=f)",
    "s(hour, z, cyclic=[True, False])",
    "s(x, k=5, replicate=f)",
]


def covariance(term, values):
    """Of the term on the rows, from its precision on the constrained subspace."""
    latent, design = term.latent, term.design
    own = [values[h.name] for h in latent.hyperparameters]
    parts = zip(latent.coefficients(*own), latent.structures(), strict=True)
    precision = sum(np.ravel(c)[0] * matrix.toarray() for c, matrix in parts)
    free = linalg.null_space(np.vstack([latent.constraints().toarray(), np.zeros(latent.size)]))
    return design @ free @ linalg.solve(free.T @ precision @ free, (design @ free).T)


@pytest.mark.parametrize("terms", TERMS)
def test_the_density_is_that_of_the_dense_covariance(terms):
    joint = nl.Model(f"y ~ {terms}", D).joint
    parameters = joint.parameters
    theta = parameters.start[None] + np.sin(np.arange(parameters.count))
    values = dict(zip((h.name for h in parameters.all), parameters.natural(theta), strict=True))
    whole = sum(covariance(term, values) for term in joint.terms) + values["sigma"] ** 2 * np.eye(
        80
    )
    wanted = stats.multivariate_normal.logpdf(D["y"] - joint.offset, cov=whole)
    wanted += sum(h.log_prior(theta[:, i])[0] for i, h in enumerate(parameters.all))
    assert laplace_for(joint).at(theta).log_density[0] == pytest.approx(wanted, abs=1e-5)


def test_the_mean_is_the_classical_smoothing_spline():
    x = np.linspace(0, 1, 15)
    data = {"x": x, "y": np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.2, 15)}
    flat = {"Intercept": nl.Flat(), "x.trend": nl.Flat()}
    model = nl.Model("y ~ s(x, k=17)", data, priors=flat)
    mode = laplace_for(model.joint).at(np.log([[2.0, 0.2]])).x[0]
    # The function x² has ∫ f″² = 4, which gives the scale of the penalty.
    term = model.term("x")
    points = model.compiled.parts[1].block.axes[0].margins[0].points
    square = linalg.lstsq(term.report.toarray()[:, :17], points**2)[0]
    scale = square @ term.latent.structures()[0][:17, :17] @ square / 4
    wanted = interpolate.make_smoothing_spline(x, data["y"], lam=scale * (0.2 / 2) ** 2)
    np.testing.assert_allclose(model.joint.predictor(mode[None])[0], wanted(x), atol=1e-7)


def test_a_smooth_sums_to_zero_over_the_rows_and_goes_straight_on():
    fit = nl.fit("y ~ s(x)", D)
    effect = fit.predict()["mean"] - fit.predict(exclude="x")["mean"]
    assert abs(effect.sum()) < 1e-8 and np.corrcoef(effect, np.sin(2 * D["x"]))[0, 1] > 0.97
    assert list(fit.summary().index) == ["Intercept", "x.sd", "sigma"]
    end = D["x"].max()
    beyond = fit.predict({"x": [end - 1e-5, end, end + 1, end + 2]})["mean"].to_numpy()
    np.testing.assert_allclose(np.diff(beyond) / [1e-5, 1, 1], beyond[3] - beyond[2], rtol=1e-3)
    level = fit.summary().loc["Intercept", "mean"]
    assert fit.latent("x")["mean"].iloc[-1] == pytest.approx(beyond[1] - level)


@pytest.mark.parametrize("term", ["s(x, by=w, k=6)", "s(x, z, k=16)"])
def test_units_origins_and_rows_without_a_response_change_nothing(term):
    moved = D.assign(x=2000 + 1e3 * D["x"], z=-1e-4 * D["z"], w=50 * D["w"])
    moved = pd.concat([moved, moved[:2].assign(x=9e4, y=np.nan)])
    one, other = (nl.fit(f"y ~ {term}", data).log_evidence.value for data in (D, moved))
    assert one == pytest.approx(other, abs=1e-4)


def test_a_cycle_repeats_and_keeps_its_last_value_apart_from_its_first():
    fit = nl.fit("y ~ s(hour, bs='cc', k=6)", D.assign(y=D["y"] + 3 * np.sin(D["hour"] / 3.82)))
    means = fit.predict({"hour": [0, 24, -1, 23]})["mean"].to_numpy()
    np.testing.assert_allclose(means[::2], means[1::2])
    assert means[0] - means[3] > 0.4 and "period 24" in str(fit)


def test_each_level_has_its_own_sd_but_for_the_first_of_an_ordered_factor():
    model = nl.Model("y ~ s(x, by=f)", D, priors={"x:f.sd": nl.HalfNormal(2)})
    assert model.hyperparameter_names == ["x:f.sd[a]", "x:f.sd[b]", "x:f.sd[c]", "sigma"]
    assert model.priors["x:f.sd[c]"] == "HalfNormal(2)"
    with pytest.raises(nl.DataError, match="'d', for which no smooth was fitted"):
        model.compiled.encode({"x": [1.0], "f": ["d"]})
    ranked = nl.Model("y ~ s(x) + rank + s(x, by=rank)", D)
    assert ranked.hyperparameter_names == ["x.sd", "x:rank.sd[a]", "x:rank.sd[c]", "sigma"]
    assert not ranked.term("x:rank").design[(D["f"] == "b").to_numpy()].nnz


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(x, k=2)", "k must be 3 or more"),
        ("s(x, k=5.5)", "whole number"),
        ("s(x, k=500)", "Lower k"),
        ("s(f, bs='re')", r"write \(1 \| g\)"),
        ("s(x, bs='cr', period=3)", "disagree"),
        ("s(x, I(2 * x))", "lie along lines"),
        ("s(I(x > 1))", "at least 3 different values"),
        ("s(x, by=I(0 * w))", "always zero"),
        ("s(x):f", r"s\(x, by=f\)"),
    ],
)
def test_bad_smooths_are_refused(term, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(f"y ~ {term}", D)


def test_a_repeated_trend_is_reported_and_r_inla_has_no_default():
    with pytest.warns(nl.NestlapWarning, match="cannot separate the trends"):
        nl.Model("y ~ w + s(x, by=w)", D)
    with pytest.raises(nl.ModelError, match="R-INLA has no splines"):
        nl.Model("y ~ s(x)", D, priors="r-inla")
