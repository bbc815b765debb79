"""What makes a design quick, against the slow ways to the same answers."""

import numpy as np
import pytest
from scipy import special

import nestlap as nl
from nestlap.inla import plan
from nestlap.inla.worker import Worker
from nestlap.laplace import laplace_for, propagation
from nestlap.laplace.termwise import Termwise
from nestlap.quadrature.peaks import Peak, climb


@pytest.mark.parametrize(
    "formula", ["y ~ 0 + (1 | g)", "y ~ 0 + (1 + w | g)", "y ~ w + s(u)", "y ~ 1 + rw1(g)"]
)
def test_the_termwise_likelihood_is_exact_for_one_term_under_known_noise(formula):
    rng = np.random.default_rng(0)
    g, u = np.arange(120) // 6, rng.random(120)
    data = {"g": g, "u": u, "w": np.arange(120) % 3 - 1.0}
    data["y"] = np.sin(g) + np.sin(6 * u) + data["w"] * np.cos(g) + rng.normal(size=120)
    joint = nl.Model(formula, data, priors={"sigma": nl.Fixed(1.0)}).joint
    exact, start = laplace_for(joint), joint.parameters.start
    rough = Termwise(joint, np.ones(len(start), bool), lambda _: exact.at(start[None]))
    theta = start + 1.5 * rng.normal(size=(8, len(start)))
    prior = sum(h.log_prior(x) for h, x in zip(joint.parameters.all, theta.T, strict=True))
    likelihood = exact.log_density(theta) - prior
    assert np.ptp(likelihood) > 3
    assert np.ptp(likelihood - rough(theta)[0]) < 1e-4  # a smooth's trend has a second structure


def test_convex_rows_do_not_raise_the_termwise_likelihood_without_limit():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(3, 60) * (rng.random(60) > 0.15), "t": np.arange(60)}
    joint = nl.Model("y ~ ar1(t)", data, family="zero_inflated_poisson").joint
    point = np.array([-1.0, 0, -1.5])
    rough = Termwise(joint, np.ones(3, bool), lambda _: laplace_for(joint).at(point[None]))
    near, far = rough(point + np.array([[0, 0, 0], [7, 0, 0]]))[0]
    assert far < near


@pytest.mark.parametrize(
    "term",
    [
        "matern(a)",
        "matern(a, b, mesh=M)",
        "matern(a, b, mesh=M, anisotropic=True)",
        "matern(a, b, mesh=M, over=ar1(t))",
        "matern(a, b, mesh=M, over=rw1(t))",
        "matern(a, b, mesh=M, replicate=t)",
    ],
)
def test_waves_follow_the_likelihood_of_a_field(term):
    rng = np.random.default_rng(0)
    turn = np.pi / 2 if "rw1" in term else 0.5  # a walk sums to zero over time
    a, b, t = *rng.random((2, 1200)), np.arange(1200) % 4
    data = {
        "a": a,
        "b": b,
        "t": t,
        "y": np.sin(9 * a + t * turn) * (1 + np.cos(4 * b)) + rng.normal(size=1200),
    }
    context = {"M": nl.Mesh.around(np.column_stack([a, b]), max_edge=0.12)}
    model = nl.Model(f"y ~ {term}", data, priors={"sigma": nl.Fixed(1.0)}, context=context)
    joint, exact = model.joint, laplace_for(model.joint)

    def with_gradient(theta):
        return (found := exact.at(theta)).log_density, found.gradient()

    mode = climb(with_gradient, joint.parameters.start[None], cheap=False)[0].point
    rough = Termwise(joint, np.ones(len(mode), bool), lambda _: exact.at(mode[None]))
    theta = mode + rng.uniform(-2, 2, (30, len(mode)))
    prior = sum(h.log_prior(x) for h, x in zip(joint.parameters.all, theta.T, strict=True))
    likelihood = exact.log_density(theta) - prior
    assert likelihood.std() > 5
    (waves,) = rough(theta)
    share = np.clip(np.polyfit(waves, likelihood, 1)[0], 0, 1.5)  # as a design takes it
    assert (likelihood - share * waves).var() < likelihood.var() / 4


@pytest.mark.parametrize("seed", range(3))
def test_a_design_follows_the_ridge_of_a_smooth_field(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 3000))
    data = {"a": a, "b": b, "y": rng.poisson(np.exp(2 + 0.7 * np.sin(6 * a) * np.cos(3 * b)))}
    context = {"M": nl.Mesh.around(np.column_stack([a, b]), max_edge=0.15)}
    model = nl.Model("y ~ matern(a, b, mesh=M)", data, family="poisson", context=context)
    assert_designs_agree(model, monkeypatch)


@pytest.mark.parametrize("seed", [2, 9, 10])
def test_a_design_keeps_the_long_tail_of_the_intercept_under_a_field(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    places = rng.random((900, 2))
    waves = np.cos(places @ rng.standard_t(2, (2, 60)) * 5 + rng.uniform(0, 7, 60))
    data = {"a": places[:, 0], "b": places[:, 1], "y": rng.normal(waves.sum(axis=1) / 6, 0.5)}
    mesh = nl.Mesh.around(places, max_edge=0.1, margin=0.6)
    model = nl.Model("y ~ matern(a, b, mesh=M)", data, context={"M": mesh})
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    found = model.fit()
    monkeypatch.setattr(plan.Plan, "by_design", lambda *_: False)
    monkeypatch.setattr(plan.Plan, "kept_points", lambda *_: 120)
    wanted = model.fit()
    assert found.diagnostics.integration.startswith("a design")
    np.testing.assert_allclose(found.summary()["sd"], wanted.summary()["sd"], rtol=0.03)


def test_a_design_of_several_smooths_agrees_with_a_rule_on_the_true_density(monkeypatch):
    rng = np.random.default_rng(1)
    u = rng.random((3, 400))
    data = {"y": rng.poisson(np.exp(1 + 0.6 * np.sin(6 * u[0]) + 0.4 * u[1]))}
    model = nl.Model(
        "y ~ s(a, k=8) + s(b, k=8) + s(c, k=8)",
        data | dict(zip("abc", u, strict=True)),
        family="poisson",
    )
    assert_designs_agree(model, monkeypatch)


def assert_designs_agree(model, monkeypatch):
    fits = []
    for by_design in True, False:
        monkeypatch.setattr(plan.Plan, "by_design", lambda *_, answer=by_design: answer)
        fits.append(model.fit())
    assert [fit.diagnostics.integration.startswith("a design") for fit in fits] == [True, False]
    found, wanted = (fit.summary() for fit in fits)
    columns = ["q0.025", "q0.5", "q0.975"]
    assert (found - wanted)[columns].abs().div(wanted["sd"], axis=0).max(axis=None) < 0.06
    assert fits[0].log_evidence.value == pytest.approx(fits[1].log_evidence.value, abs=0.02)


def test_a_head_start_reaches_the_same_fixed_point_in_fewer_sweeps(monkeypatch):
    rng = np.random.default_rng(2)
    g, x = np.arange(300) % 60, rng.normal(size=300)
    y = rng.random(300) < special.expit(x - 1 + 1.5 * rng.normal(size=60)[g])
    newton = laplace_for(
        nl.Model("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family="binomial").joint
    )
    mode = newton.at(np.array([[0.4]])).with_rows()
    head_start = propagation.HeadStart.between(mode, propagation.propagate(mode).sites)
    others, tilt, sweeps = newton.at(np.array([[0.1], [0.6]])).with_rows(), propagation.tilt, []
    monkeypatch.setattr(propagation, "tilt", lambda *given: sweeps.append(1) or tilt(*given))
    cold, count = propagation.propagate(others).sites, len(sweeps)
    warm = propagation.propagate(head_start.given_to(others)).sites
    assert len(sweeps) - count < count
    assert warm.log_density == pytest.approx(cold.log_density, abs=1e-3)
    assert np.abs((warm.eta - cold.eta) / cold.sd).max() < 5e-3


@pytest.mark.parametrize("cheap", [True, False])
def test_a_climb_is_dropped_only_on_its_way_to_a_known_peak(cheap):
    def two_peaks(x):
        return -((x[:, 0] ** 2 - 4) ** 2), -4 * x * (x**2 - 4)

    known = [Peak(np.array([2.0]), 0.0, np.array([[32.0]]))]
    found = climb(two_peaks, np.array([[3.0], [-1.0]]), cheap, known=known)
    assert [peak.point[0] for peak in found] == pytest.approx([-2], abs=0.15)


def many_groups(seed):
    rng = np.random.default_rng(seed)
    g, h = np.arange(2400) % 300, rng.integers(120, size=2400)
    y = rng.normal(size=300)[g] + 0.7 * rng.normal(size=120)[h] + rng.normal(size=2400)
    return nl.Model("y ~ 1 + (1 | g) + (1 | h)", {"y": y, "g": g, "h": h})


@pytest.mark.parametrize("seed", [0, 1])
def test_a_narrow_design_that_checks_one_side_by_the_other_agrees_with_a_lattice(seed, monkeypatch):
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    few = many_groups(seed).fit()
    monkeypatch.setattr(plan, "QUICK_SECONDS", (np.inf, np.inf))
    wanted = many_groups(seed).fit()
    assert len(few.posterior.accuracy.fresh_points) == 1 and len(few.posterior.weights) < 10
    assert "lattice" in wanted.diagnostics.integration
    for table in (lambda fit: fit.summary()), (lambda fit: fit.latent("h")):
        gaps = (table(few) - table(wanted))[["sd", "q0.025", "q0.5", "q0.975"]]
        assert gaps.abs().div(table(wanted)["sd"], axis=0).max(axis=None) < 0.02
    assert abs(few.log_evidence.value - wanted.log_evidence.value) < few.log_evidence.error


def test_a_side_that_the_other_does_not_predict_takes_more_points(monkeypatch):
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    model, corrected = many_groups(0), Worker.corrected
    peak = model.fit().posterior.peaks[0]

    def with_a_cliff(self, theta, *rest):
        found, below = corrected(self, theta, *rest), (peak.point - theta)[:, 0] / peak.sd[0]
        return found._replace(correction=-0.1 * np.maximum(below, 0) ** 3)

    monkeypatch.setattr(Worker, "corrected", with_a_cliff)
    assert len(model.fit().posterior.accuracy.fresh_points) > 1


def test_a_design_that_a_correction_leaves_behind_gains_points_around_the_posterior(monkeypatch):
    monkeypatch.setattr(plan, "QUICK_SECONDS", (0, 0))
    model, corrected = many_groups(0), Worker.corrected
    peak = model.fit().posterior.peaks[0]

    def tilted(self, theta, *rest):
        correction = 3 * (theta - peak.point)[:, 0] / peak.sd[0]
        return corrected(self, theta, *rest)._replace(correction=correction)

    monkeypatch.setattr(Worker, "corrected", tilted)
    found = model.fit().posterior
    assert np.abs(found.weights @ found.components.theta - found.rule.mean)[0] < 0.25 * peak.sd[0]


def test_a_climb_from_a_guess_is_dropped_at_once_only_on_the_flank_of_a_known_peak():
    seen = []

    def two_peaks(x):
        seen.append(len(x))
        parts = np.array([-0.5 * x[:, 0] ** 2, -2 * (x[:, 0] - 8) ** 2 - 1])
        slopes = np.array([-x[:, 0], -4 * (x[:, 0] - 8)])
        return special.logsumexp(parts, 0), (special.softmax(parts, 0) * slopes).sum(0)[:, None]

    def from_guess(start):
        point, known = np.array([[start]]), [Peak(np.zeros(1), 0.0, np.eye(1))]
        return climb(two_peaks, point, False, 0, known, (*two_peaks(point), np.ones((1, 1, 1))))

    assert not from_guess(-6.0) and seen == [1]
    for start in 7.0, 9.0, 11.0:
        (found,) = from_guess(start)
        assert found.point[0] == pytest.approx(8, abs=0.4)


@pytest.mark.parametrize("start", [(-3.0, 9.0), (-2.0, 0.0), (4.0, -4.0)])
def test_a_climb_gives_up_only_on_a_floor_that_is_out_of_reach(start):
    seen = []

    def wall_and_ridge(points):
        seen.append(len(points))
        a, b = points.T
        wall, off = np.exp(-2 * a), b - a**2 / 4
        slopes = np.column_stack([10 * (wall - 1) + 10 * off * a, -20 * off])
        return 5 - 5 * wall - 10 * a - 10 * off**2, slopes

    (reached,) = climb(wall_and_ridge, np.array([start]), False, floor=-5)
    assert reached.log_density == pytest.approx(0, abs=1)
    spent = sum(seen)
    climb(wall_and_ridge, np.array([start]), False, floor=1000)
    assert sum(seen) - spent < 0.85 * spent
