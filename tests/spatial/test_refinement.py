"""Automatic meshes against the exact Matérn field, and doubts about the user's."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats
from scipy.spatial.distance import cdist
from spatial.fields import PENINSULA, covariance, field_of, matern, quiet_fit, survey

import nestlap as nl
from nestlap.adaptation import refinement
from nestlap.adaptation.trial import Trial
from nestlap.geometry import sizing

DATA = survey(100)
POINTS = DATA[["u", "v"]]


def fixed(length, noise=0.3):
    return {"field.sd": nl.Fixed(1), "field.range": nl.Fixed(length), "sigma": nl.Fixed(noise)}


def on(mesh, formula="y ~ matern(u, v, mesh=M)", **context):
    return nl.Model(formula, DATA, context={"M": mesh, **context}, priors=fixed(0.4))


def kriged(data, new, length, noise):
    """The mean and sd at the rows and at new places, and the log evidence."""
    sites = data[["u", "v"]].to_numpy()
    across = matern(cdist(np.vstack([sites, new]), sites), length)
    whole = across[: len(data)] + noise**2 * np.eye(len(data))
    gain = np.linalg.solve(whole, across.T).T
    evidence = stats.multivariate_normal(cov=whole).logpdf(data.y)
    return gain @ data.y, np.sqrt(1 - np.vecdot(gain, across)), evidence


@pytest.mark.parametrize(
    ("length", "noise", "shrunk"), [(0.03, 0.3, 1), (0.3, 0.05, 0.2), (3, 0.1, 1)]
)
def test_the_default_mesh_gives_the_exact_fields_answers_and_knows_its_error(length, noise, shrunk):
    rng, data = np.random.default_rng(1), survey(100)
    data.loc[:79, ["u", "v"]] *= shrunk  # a cluster
    whole = matern(cdist(data[["u", "v"]], data[["u", "v"]]), length) + noise**2 * np.eye(100)
    data["y"] = np.linalg.cholesky(whole) @ rng.standard_normal(100)
    new = pd.DataFrame(rng.uniform(-0.2, 1.2, (100, 2)), columns=["u", "v"])
    fit = nl.fit("y ~ 0 + matern(u, v)", data, priors=fixed(length, noise))
    mean, sd, evidence = kriged(data, new, length, noise)
    found = fit.predict(pd.concat([data[["u", "v"]], new]))
    shifts, stated = np.abs(found["mean"] - mean) / sd, fit.diagnostics.mesh_errors
    assert shifts.mean() < 0.1 and shifts[:100].mean() < 3 * stated.predictions < 0.4
    assert np.abs(found["sd"] / sd - 1).mean() < 0.1
    assert abs(fit.log_evidence.value - evidence) < 3 * fit.log_evidence.error < 2.5
    assert not fit.diagnostics.doubts and "mesh" in repr(fit.diagnostics)


def test_the_mesh_follows_the_fitted_range_in_any_units_and_order():
    rough, smooth = (survey(150, length, 0.4) for length in (0.1, 1.5))
    model = nl.Model("y ~ matern(u, v)", smooth)
    mesh = field_of(model).mesh
    assert len(field_of(nl.Model("y ~ matern(u, v)", rough)).mesh) > 3 * len(mesh)
    moved = smooth.assign(u=5e5 + 1000 * smooth.u, v=1000 * smooth.v)[::-1]
    other = field_of(nl.Model("y ~ matern(u, v)", moved)).mesh
    np.testing.assert_allclose((other.vertices - [5e5, 0]) / 1000, mesh.vertices, atol=1e-6)
    assert np.isfinite(model.fit().summary().loc["field.range", ["mean", "sd"]]).all()


def test_the_coarse_margin_moves_nothing(monkeypatch):
    priors, readings = fixed(0.6, 0.1), []
    for growth in sizing.OUTWARD_GROWTH, 0:
        monkeypatch.setattr(sizing, "OUTWARD_GROWTH", growth)
        model = nl.Model("y ~ matern(u, v)", survey(40, 0.6, 0.1), priors=priors)
        readings.append((model.joint.layout.size, Trial(model.source).read(np.zeros(0))))
    (fewer, found), (more, expected) = readings
    assert fewer < 0.9 * more
    assert found.log_density == pytest.approx(expected.log_density, abs=0.02)
    assert np.abs((found.mean - expected.mean) / expected.sd).max() < 0.01


def test_an_uncertain_range_keeps_the_field_s_sd_in_its_upper_tail():
    sites = POINTS.to_numpy()[:30]
    scales = sizing.Scales(0.25, 0.9, sites, np.ones(30))
    mesh = sizing.Design(sizing.Domain("field", sites), scales).mesh(0.5**0.5)[0].mesh
    assert covariance(on(mesh), sites[:1], 1.0, 5.0).item() ** 0.5 < 1.3


def test_a_search_that_fails_is_not_repeated_on_finer_meshes(monkeypatch):
    peak, sizes = Trial.peak, []

    def only_at_first(trial, start):
        sizes.append(trial.joint.layout.size)
        return peak(trial, start) if len(sizes) == 1 else None

    monkeypatch.setattr(Trial, "peak", only_at_first)
    monkeypatch.setattr(refinement, "_has_moved", lambda *_: True)
    monkeypatch.setattr(refinement, "_WORTH_CLIMBING", -np.inf)
    nl.Model("y ~ matern(u, v)", DATA)
    assert len(sizes) == 3


def test_a_very_rough_field_is_not_taken_for_noise():
    rng = np.random.default_rng(3)
    sites = rng.random((75, 2)).repeat(2, axis=0) + rng.normal(0, 0.01, (150, 2))
    whole = matern(cdist(sites, sites), 0.03) + 0.3**2 * np.eye(150)
    data = pd.DataFrame(sites, columns=["u", "v"])
    data["y"] = np.linalg.cholesky(whole) @ rng.standard_normal(150)
    assert field_of(nl.Model("y ~ matern(u, v)", data)).model.range.start < 0.075


def test_a_remote_site_does_not_hide_the_field_among_the_others():
    data = DATA.assign(u=np.where(DATA.index == 0, 1000, DATA.u))
    assert 0.2 < field_of(nl.Model("y ~ matern(u, v)", data)).model.range.start < 2


def test_a_field_on_a_line_is_refined_too():
    rng = np.random.default_rng(3)
    t = np.sort(rng.random(300))
    scaled = np.abs(t[:, None] - t) * 12**0.5 / 0.02
    whole = (1 + scaled) * np.exp(-scaled) + 0.1**2 * np.eye(300)
    y = np.linalg.cholesky(whole) @ rng.standard_normal(300)
    fit = nl.fit("y ~ 0 + matern(t)", {"t": t, "y": y}, priors=fixed(0.02, 0.1))
    expected = stats.multivariate_normal(cov=whole).logpdf(y)
    assert fit.log_evidence.value == pytest.approx(expected, abs=1)
    assert fit.predict({"t": [1.8]})["sd"].item() == pytest.approx(1, abs=0.1)


def test_a_shared_field_is_meshed_where_any_part_reads_it():
    far = DATA[50:].assign(u=DATA.u + 8)
    parts = {
        "a": nl.Part("y ~ 0 + matern(u, v)", DATA[:50]),
        "b": nl.Part("y ~ 0 + shared('a.field')", far),
    }
    priors = {f"a.{name}": prior for name, prior in fixed(0.4).items()}
    priors |= {"b.sigma": nl.Fixed(0.3), "b.field.scale": nl.Fixed(1)}
    fit = nl.JointModel(parts, priors=priors).fit()
    expected = kriged(pd.concat([DATA[:50], far]), np.zeros((0, 2)), 0.4, 0.3)[2]
    assert fit.log_evidence.value == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("wide", [False, True])
def test_a_mesh_that_misses_its_aim_is_doubted_under_a_wide_posterior(wide):
    priors = fixed(0.4) | {"field.sd": nl.LogNormal(-3, 1) if wide else nl.LogNormal(0, 0.1)}
    model = nl.Model("y ~ matern(u, v)", DATA[:12].assign(y=DATA.y[:12] / 10), priors=priors)
    field_of(model).errors["hyperparameters"] = 0.25
    assert bool(quiet_fit(model).diagnostics.mesh_doubts) == wide


def test_a_mesh_that_meets_its_limit_says_so(monkeypatch):
    monkeypatch.setattr(sizing, "MOST_VERTICES", 500)
    with pytest.warns(nl.MeshWarning, match=r"stopped refining at \d{3} vertices.*max_edge="):
        nl.fit("y ~ matern(u, v)", survey(200, 0.1, 0.1), priors=fixed(0.1, 0.1))


def advised(model, doubt):
    with pytest.warns(nl.MeshWarning, match=doubt) as found:
        fit = model.fit()
    assert [str(each.message) for each in found] == list(fit.diagnostics.doubts)
    options = re.findall(r"(max_edge|margin)=([\d.]*\d)", " ".join(fit.diagnostics.doubts))
    return fit, {name: float(value) for name, value in options}


@pytest.mark.parametrize(
    ("options", "doubt"), [({"max_edge": 0.4}, "too coarse"), ({"max_edge": 0.06}, "too tight")]
)
def test_the_advice_about_a_poor_mesh_mends_it(options, doubt):
    square = shapely.box(0, 0, 1, 1)
    mesh = nl.Mesh.within(square, margin=0.6 if doubt == "too coarse" else None, **options)
    poor, advice = advised(on(mesh, "y ~ 0 + matern(u, v, mesh=M)"), doubt)
    good = on(nl.Mesh.around(POINTS, **advice), "y ~ 0 + matern(u, v, mesh=M)").fit()
    mean, sd, _ = kriged(DATA, np.zeros((0, 2)), 0.4, 0.3)
    misses = [np.mean(np.abs(fit.predict()["mean"] - mean) / sd) for fit in (poor, good)]
    assert not good.diagnostics.doubts and misses[1] < min(0.15, misses[0])
    if doubt == "too coarse":
        assert poor.diagnostics.mesh_errors.predictions == pytest.approx(misses[0], rel=0.6)


def test_a_mesh_that_steps_over_the_barrier_is_doubted():
    formula, thin = "y ~ matern(u, v, mesh=M, barrier=land)", shapely.box(0.49, -30, 0.51, 0.8)
    advised(on(nl.Mesh.around(POINTS, max_edge=0.08), formula, land=thin), "does not follow")
    mesh = nl.Mesh.within(shapely.box(0, 0, 1, 1) - PENINSULA, max_edge=0.08, margin=0.4)
    land = PENINSULA & shapely.box(0, 0, 1, 1)
    assert not on(mesh, formula, land=land).fit().diagnostics.doubts


def test_models_are_not_ranked_by_their_meshes():
    coarse, fine = (quiet_fit(on(nl.Mesh.around(POINTS, max_edge=edge))) for edge in (0.6, 0.06))
    with pytest.warns(nl.MeshWarning, match="different meshes"):
        factor = nl.bayes_factor(fine, coarse)
    assert 2 < abs(factor.log_bf) < 2 * factor.error
    with pytest.warns(nl.MeshWarning, match="'coarse' and 'fine'"):
        nl.compare({"coarse": coarse, "fine": fine}, criteria=False)
    formulas = "y ~ u + matern(u, v{})", "y ~ matern(u, v{})"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        own = nl.bayes_factor(*(on(None, formula.format("")).fit() for formula in formulas))
        mesh = field_of(fine.model).mesh
        common = nl.bayes_factor(*(on(mesh, f.format(", mesh=M")).fit() for f in formulas))
    assert own.log_bf == pytest.approx(common.log_bf, abs=0.3) and common.error < 0.01
