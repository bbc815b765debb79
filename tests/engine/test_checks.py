"""A fit's checks of itself: they agree with quadrature, and they fail when the fit is spoiled."""

from importlib import import_module

import numpy as np
import pytest
from scipy import interpolate, ndimage, signal, spatial, special, stats

import nestlap as nl
from nestlap.inla import evaluator, plan, ridges, search
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.worker import Worker
from nestlap.laplace import laplace_for
from nestlap.laplace.check import sample_density
from nestlap.laplace.clusters import row_correlations
from nestlap.laplace.layers import term_layers
from nestlap.laplace.missed_pairs import missed_pairs
from nestlap.laplace.propagation import propagate
from nestlap.quadrature import copula, lattice
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import Peak
from nestlap.runtime.progress import Progress

explore = import_module("nestlap.inla.explore")


def binary_groups(groups, size, sd, seed=0):
    """Known offsets in place of coefficients, so that the groups are independent."""
    rng = np.random.default_rng(seed)
    g, offset = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    y = rng.random(len(g)) < special.expit(offset + sd * rng.normal(size=groups)[g])
    data = {"y": y, "o": offset, "g": g}
    model = nl.Model(
        "y ~ 0 + offset(o) + (1 | g)", data, family="binomial", priors={"g.sd": nl.Exponential(1)}
    )

    def log_density(theta):
        nodes, weights = special.roots_hermitenorm(120)
        rows = special.log_expit((2 * y - 1)[:, None] * (offset[:, None] + np.exp(theta) * nodes))
        each = np.exp(rows.reshape(groups, size, -1).sum(axis=1)) @ weights / weights.sum()
        return np.log(each).sum() + stats.expon.logpdf(np.exp(theta)) + theta

    return model, log_density


def propagated(joint, theta):
    return propagate(laplace_for(joint, inexact=False).at(np.array(theta)).with_rows()).sites


@pytest.mark.parametrize("groups", [6, 300])
def test_draws_of_the_field_find_the_true_density(groups):
    model, log_density = binary_groups(groups, 4, 2.0)
    clusters = [layer.clusters for layer in term_layers(model.joint)]
    sites = propagated(model.joint, [[0.9]])
    found = sample_density([sites], clusters, 4000)
    error = found.influence.std() / np.sqrt(4000 / 2)
    assert found.log_density[0] == pytest.approx(log_density(0.9), abs=4 * error)
    assert abs(sites.log_density[0] - log_density(0.9)) > 4 * error or groups == 6


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
def test_the_gradient_of_expectation_propagation(family):
    rng = np.random.default_rng(2)
    g, x = np.arange(120) % 30, rng.normal(size=120)
    y = rng.poisson(np.exp(rng.normal(size=30)[g] - 0.5 + 0.4 * rng.normal(size=120)))
    data = {"y": y > 0 if family == "binomial" else y, "g": g, "x": x}
    joint = nl.Model("y ~ x + (1 | g)", data, family=family).joint
    theta = joint.parameters.start[None] + 0.3
    steps = 0.05 * np.eye(theta.shape[1])
    above, below = (propagated(joint, theta + side * steps).log_density for side in (1, -1))
    assert propagated(joint, theta).gradient()[0] == pytest.approx((above - below) / 0.1, abs=0.05)


def test_the_stated_errors_cover_the_misses():
    model, log_density = binary_groups(150, 3, 1.5, seed=1)
    fit, grid = model.fit(), np.linspace(-5, 2, 701)
    heights = np.array([log_density(theta) for theta in grid])
    mass = special.softmax(heights)
    exact = np.exp(np.interp([0.025, 0.5, 0.975], np.cumsum(mass) - mass / 2, grid))
    found = fit.summary().loc["g.sd"]
    errors = fit.diagnostics.quantile_errors.loc["g.sd"]
    assert (np.abs(found[errors.index] - exact) / found["sd"] < 3 * errors).all()
    assert errors.max() < plan.PROMISED_QUANTILE
    miss = fit.log_evidence.value - special.logsumexp(heights) - np.log(0.01)
    assert abs(miss) < 3 * fit.log_evidence.error
    assert not fit.diagnostics.doubts
    assert "fresh points" in str(fit.diagnostics)


def spoil(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: change(original(*args)))


def test_a_missing_correction_is_doubted(monkeypatch):
    model = binary_groups(200, 4, 2.5)[0]
    assert not model.fit().diagnostics.doubts
    spoil(
        monkeypatch,
        Worker,
        "corrected",
        lambda found: found._replace(correction=0 * found.correction),
    )
    with pytest.warns(nl.DoubtWarning, match="Sampling the field moves"):
        model.fit()


def test_a_dropped_mode_is_doubted(monkeypatch):
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(30), 6)
    data = {"y": 1e8 * (1.2 * rng.normal(size=30)[g] + rng.normal(size=180)), "g": g}
    model = nl.Model("y ~ 1 + (1 | g)", data, priors={"g.sd": nl.GammaPrecision(1, 5e-5)})
    whole = model.fit()
    assert len(whole.modes) == 2
    assert not whole.diagnostics.doubts
    spoil(monkeypatch, explore, "find_peaks", lambda peaks: peaks[1:])
    with pytest.warns(nl.DoubtWarning, match="hard to integrate"):
        model.fit()


def test_a_lattice_without_its_tails_is_replaced_or_doubted(monkeypatch):
    model = nl.Model("extra ~ group + (1 | ID)", nl.datasets.sleep())
    whole = model.fit().summary()
    monkeypatch.setattr(lattice, "_DEPTH", 1.5)
    fit = model.fit()
    assert "Sobol" in fit.diagnostics.integration
    assert (fit.summary() - whole).iloc[:, :5].div(whole["sd"], axis=0).abs().max(axis=None) < 0.1
    monkeypatch.setattr(plan.Plan, "leaves_lattice", lambda *_: False)
    with pytest.warns(nl.DoubtWarning, match="hard to integrate"):
        model.fit()


def test_points_that_fail_are_counted(monkeypatch):
    def failing(found):
        return found._replace(residual=found.residual + (found.theta[:, 0] > 0.6))

    model = binary_groups(60, 4, 1.5)[0]
    share = 1 - model.fit().marginal("g.sd").cdf(np.exp(0.6))
    spoil(monkeypatch, Worker, "corrected", failing)
    with pytest.warns(nl.DoubtWarning, match="did not converge"):
        fit = model.fit(strategy="ep")
    assert fit.posterior.accuracy.failed_mass == pytest.approx(share, abs=0.1)


@pytest.mark.filterwarnings("ignore::nestlap.MeshWarning")
def test_a_faint_field_on_a_plateau_is_not_left_to_a_design(monkeypatch):
    rng = np.random.default_rng(1)
    axis = np.linspace(-0.3, 1.3, 9)
    vertices = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    s, t = rng.random((2, 60))
    context = {"M": nl.Mesh(vertices, spatial.Delaunay(vertices).simplices)}
    surface = ndimage.gaussian_filter(rng.normal(size=(30, 30)), 3)
    effect = ndimage.map_coordinates(surface / surface.std(), [29 * s, 29 * t])
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    rules = []
    for size in 0.3, 5:
        data = {"y": size * effect + rng.normal(size=60), "s": s, "t": t}
        priors = {"field.range": nl.PCRange(0.07, 0.05)}
        fit = nl.fit("y ~ matern(s, t, mesh=M)", data, context=context, priors=priors)
        rules.append(fit.diagnostics.integration)
    assert "lattice" in rules[0]
    assert "design" in rules[1]


@pytest.mark.parametrize("term", ["ar1(t)", "leroux(t, graph=W)"])
def test_the_intercepts_sd_beside_a_term_that_may_be_constant(term):
    """Much of its variance comes from correlations so near 1 that they have next to no mass."""
    rng, t = np.random.default_rng(4), np.arange(64)
    data = {"y": 0.6 * np.sin(t / 9) + rng.normal(size=64), "t": t}
    context = {"W": nl.Graph.from_edges(np.column_stack([t[:-1], t[1:]]))}
    model = nl.Model(f"y ~ 1 + {term}", data, priors={"sigma": nl.Fixed(1)}, context=context)
    theta = np.stack(np.meshgrid(np.arange(-9, 4, 0.2), np.arange(-9, 20, 0.25)), -1).reshape(-1, 2)
    exact = laplace_for(model.joint).at(theta)
    weights, means = special.softmax(exact.log_density), exact.x[:, -1]
    variance = weights @ (exact.factor.border_variances[:, 0] + (means - weights @ means) ** 2)
    assert model.fit().marginal("Intercept").std() == pytest.approx(variance**0.5, rel=0.03)


def test_sampled_pairs_complete_the_layers():
    """With them, the sum over pairs of rows is the one that all the correlations give."""
    rng = np.random.default_rng(2)
    data = {"y": rng.poisson(0.6, 240), "t": np.arange(240) // 6, "week": np.arange(240) // 24}
    joint = nl.Model("y ~ rw2(t) + (1 | week)", data, family="poisson").joint
    mode, layers = laplace_for(joint).at(joint.parameters.start[None]), term_layers(joint)
    skew, correlations = mode.third * mode.sd**3, row_correlations(mode)[0] - np.eye(240)
    wanted = skew[0] @ correlations**3 @ skew[0] / 12
    whole = missed_pairs(mode, skew, [], 4000)[0]
    assert abs(whole.mean() - wanted) < 4 * whole.std() / 4000**0.5 < 0.15 * wanted
    layered = whole - missed_pairs(mode, skew, layers, 4000)[0]
    assert 0.3 * wanted < layered[0] < 1.5 * wanted


def test_the_evidence_of_a_frailty_model_counts_every_pair_of_rows():
    rng, g = np.random.default_rng(1), np.arange(120) % 24
    data = {"y": rng.exponential(size=120) / np.exp(rng.normal(size=24))[g], "g": g}
    priors = {"g.sd": nl.Fixed(1), "baseline.sd": nl.Fixed(0.2)}
    fit = nl.fit("y ~ (1 | g)", data, family="cox", priors=priors)
    sites = fit.posterior.components.sites(fit.model.joint)
    wanted = sample_density([sites], [], 8000).log_density[0]
    assert fit.log_evidence.value == pytest.approx(wanted, abs=0.05)


def test_a_contrast_of_two_separated_levels_is_doubted_where_it_is_not_sampled():
    rng, f = np.random.default_rng(0), np.repeat(list("abcd"), 25)
    data = {"y": rng.poisson(1, 100) * (f > "b"), "f": f, "x": rng.normal(size=100)}
    options = {
        "family": "poisson",
        "priors": {"fixed": nl.Normal(0, 30), "Intercept": nl.Normal(0, 30)},
    }
    with pytest.warns(nl.DoubtWarning, match=r"tails of 'f\[T\.b\]' rest on more than one"):
        nl.Model("y ~ x + f", data, **options).fit(strategy="ep")
    renamed = data | {"f": np.where(f == "d", "0", f)}
    assert not nl.Model("y ~ x + f", renamed, **options).fit(strategy="ep").diagnostics.doubts


def test_a_thin_ridge_is_not_left_to_a_design(monkeypatch):
    """White noise, which a series without correlation can replace."""
    data = {"y": np.random.default_rng(3).normal(size=400), "t": np.arange(400)}
    model = nl.Model("y ~ ar1(t)", data)
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    fit = model.fit()
    assert "design" not in fit.diagnostics.integration
    assert not fit.diagnostics.doubts
    monkeypatch.setattr(plan.Plan, "leaves_design", lambda *_: False)
    with pytest.warns(nl.DoubtWarning, match="hard to integrate"):
        model.fit()


def test_an_effect_for_each_binary_row_is_followed_on_the_corrected_density():
    """Laplace's density falls over a cliff in the sd, which the correction cancels."""
    rng = np.random.default_rng(5)
    data = {"y": rng.random(500) < special.expit(0.4 * rng.normal(size=500)), "t": np.arange(500)}
    model = nl.Model("y ~ ar1(t)", data, family="binomial", priors={"t.rho": nl.Fixed(0.1)})
    grid = np.linspace(-7, 3.5, 43)[:, None]
    found = evaluator.Evaluator(model.joint, None, Progress()).corrected(grid, Method("ep"), False)
    heights = (found.laplace + found.correction)[found.theta[:, 0].argsort()]
    fine = np.linspace(-7, 3.5, 4000)
    below = np.cumsum(special.softmax(interpolate.CubicSpline(grid[:, 0], heights)(fine)))
    wanted = np.exp(np.interp([0.5, 0.975], below, fine))
    assert model.fit().marginal("t.sd").ppf([0.5, 0.975]) == pytest.approx(wanted, rel=0.04)


def test_stations_lie_on_the_ridge_where_a_series_replaces_the_noise():
    """There the series has no correlation, and the two variances add up to the data's."""
    y = np.random.default_rng(3).normal(size=400)
    own = evaluator.Evaluator(
        nl.Model("y ~ ar1(t)", {"y": y, "t": np.arange(400)}).joint, None, Progress()
    )
    peak = search.find_peaks(own)[0]
    points = np.array([station.point for station in ridges.arms(own, peak)])
    assert points[-1, 2] < peak.point[2] - 2
    np.testing.assert_allclose(np.exp(2 * points[:, ::2]).sum(axis=1), y.var(), rtol=0.06)
    assert np.abs(points[1:, 1]).max() < 0.3


@pytest.mark.parametrize(("rho", "leads"), [(0.98, False), (0.0, True)])
def test_a_far_bound_of_heavy_tailed_noise_is_tried_only_if_a_ridge_leads_there(rho, leads):
    rng = np.random.default_rng(3)
    series = signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=300))
    data = {"y": 2 * series + rng.standard_t(30, 300), "t": np.arange(300)}
    priors = {"t.rho": nl.Fixed(rho), "df": nl.Fixed(30)}
    joint = nl.Model("y ~ ar1(t)", data, family="student_t", priors=priors).joint
    own, tried = evaluator.Evaluator(joint, None, Progress()), []
    with_gradient = own.with_gradient
    own.with_gradient = lambda theta: tried.append(theta[:, 1].min()) or with_gradient(theta)
    peak = Peak(np.array([0.6, 0]), own.log_density(np.array([[0.6, 0]]))[0], np.diag([9, 400]))
    with np.errstate(all="ignore"):
        ridges.ledges(own, peak, Coordinates(np.array([-np.inf, -3]), np.full(2, np.inf)))
    assert (min(tried) == -4) == leads


def test_points_that_are_narrower_than_their_proposal_are_doubted(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(120) % 12
    data = {"y": rng.normal(size=12)[g] + rng.normal(size=120), "x": rng.normal(size=120), "g": g}
    model = nl.Model("y ~ x + (1 + x | g)", data)
    assert not model.fit().diagnostics.doubts
    spoil(monkeypatch, copula, "_student_points", lambda standard: standard / 3)
    with pytest.warns(nl.DoubtWarning, match="hard to integrate"):
        model.fit()


def test_refining_stops_where_the_field_keeps_failing(monkeypatch):
    """The failures are planted: everywhere but at the first few points."""
    seen, real = [], Corrected.succeeded

    def succeeded(found, most_residual):
        seen.append(len(found.laplace))
        return real(found, most_residual) & ((len(seen) == 1) | (np.arange(seen[-1]) == 0))

    monkeypatch.setattr(Corrected, "succeeded", succeeded)
    monkeypatch.setattr(plan.Plan, "passes", lambda *_: False)
    model = nl.Model("incidence ~ (1 | herd)", nl.datasets.cbpp(), family="negative_binomial")
    with pytest.warns(nl.DoubtWarning):
        assert len(model.fit(strategy="ep").posterior.accuracy.fresh_points) == 2


@pytest.mark.parametrize("side", [-1, 1])
def test_a_sliced_proposal_has_a_density_where_a_slice_ends_high(side):
    def integrand(points):
        return -(np.maximum(side * points, 0) ** 2).sum(axis=1) / 2, np.zeros(len(points))

    proposal = copula.Copula.sliced(Peak(np.zeros(2), 0.0, 1e4 * np.eye(2)), integrand)
    assert np.isfinite(proposal.log_density(proposal.draw(1024, 0))).all()


@pytest.mark.parametrize(("size", "family"), [(2, "poisson"), (8, "binomial")])
def test_groups_with_slopes_get_the_density_that_quadrature_gives(size, family):
    rng = np.random.default_rng(size)
    g, x = np.arange(800) // size, rng.normal(size=800)
    eta = 1.5 * rng.normal(size=800)[g] + rng.normal(size=800)[g] * x
    y = (
        rng.poisson(np.exp(eta / 1.5))
        if family == "poisson"
        else rng.random(800) < special.expit(eta)
    )
    sds = np.array([1.5, 1.0]) / (1.5 if family == "poisson" else 1)
    priors = {"g.sd[Intercept]": nl.Fixed(sds[0]), "g.sd[x]": nl.Fixed(sds[1])}
    fit = nl.fit("y ~ 0 + (1 + x || g)", {"y": y, "x": x, "g": g}, family=family, priors=priors)
    z = np.linspace(-6, 6, 97)
    nodes = sds[0] * z[:, None, None] + sds[1] * z[:, None] * x
    rows = (
        stats.poisson.logpmf(y, np.exp(nodes))
        if size == 2
        else special.log_expit((2 * y - 1) * nodes)
    )
    weights = np.outer(*[stats.norm.pdf(z) * (z[1] - z[0])] * 2)
    wanted = np.log(np.tensordot(weights, np.exp(rows.reshape(97, 97, -1, size).sum(-1)), 2)).sum()
    assert fit.log_evidence.value == pytest.approx(wanted, abs=plan.promised_evidence(800))
