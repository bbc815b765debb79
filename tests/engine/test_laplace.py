"""The approximation at one θ, against dense algebra, differences and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import nestlap as nl
from nestlap.laplace import laplace_for, tilted
from nestlap.laplace.clusters import correlated_rows, row_correlations
from nestlap.laplace.corrections import expand, refine
from nestlap.laplace.layers import term_layers


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.normal(size=rows), "g": np.arange(rows) % 7, "t": np.arange(rows) // 3}
    )
    eta = 0.4 * data["x"] + np.sin(data["g"]) + np.cos(data["t"] / 3)
    return data.assign(
        real=rng.normal(eta + 3),
        count=rng.poisson(np.exp(eta)),
        binary=rng.random(rows) < special.expit(eta),
    )


MODELS = [
    ("real ~ x + (1 + x | g) + ar1(t)", "gaussian", None),
    ("real ~ x + rw2(t)", "gaussian", "r-inla"),
    ("real ~ x + (1 | g)", "gaussian", "jzs"),
    ("count ~ x + (1 | g) + rw1(t)", "poisson", "r-inla"),
    ("binary ~ x + (1 + x | g)", "binomial", None),
    ("count ~ x + (1 | g)", "negative_binomial", None),
    ("count ~ x + (1 | g)", "hurdle_negative_binomial", None),
    ("real ~ x + ar1(t)", "student_t", None),
]


@pytest.mark.parametrize("inexact", [False, True])
@pytest.mark.parametrize(("formula", "family", "priors"), MODELS)
def test_gradient_against_differences(formula, family, priors, inexact):
    joint = nl.Model(formula, table(), family=family, priors=priors).joint
    theta, d = joint.parameters.start[None] + 0.1, joint.parameters.count
    up, down = (laplace_for(joint).at(theta + h * np.eye(d)).log_density for h in (1e-3, -1e-3))
    laplace = laplace_for(joint, inexact)
    laplace.follow(laplace.at(theta - 0.3))
    found = laplace.at(theta)
    assert found.log_density[0] == pytest.approx((up + down).mean() / 2, abs=1e-3)
    tolerance = 0.03 if inexact else 1e-3
    np.testing.assert_allclose(found.gradient()[0], (up - down) / 2e-3, atol=tolerance, rtol=1e-5)


def test_an_updated_old_factor_leads_to_the_mode(monkeypatch):
    """Far from the last point in the trend's sd, where the old factor alone would not serve."""
    rng, (t, g) = np.random.default_rng(0), np.divmod(np.arange(600), 24)
    data = {"y": rng.poisson(np.exp(1 + np.sin(t / 4) + rng.normal(0, 0.4, 600))), "t": t, "g": g}
    joint = nl.Model("y ~ rw2(t) + rw1(g, over=ar1(t))", data, family="poisson").joint
    start, factor, factorings = joint.parameters.start[None], joint.factor, []
    points = start + np.array([[[-1.0, 0, 0]], [[1.0, -0.3, 0.5]], [[-0.5, 0.3, -0.5]]])
    wanted = [laplace_for(joint).at(point) for point in points]
    for patience in 0, 20:
        laplace = laplace_for(joint, inexact=True)
        laplace._patience, laplace._refactors, calls = patience, False, []
        laplace.follow(laplace.at(start))
        with monkeypatch.context() as patch:
            patch.setattr(joint, "factor", lambda *a, calls=calls: calls.append(1) or factor(*a))
            for point, mode in zip(points, wanted, strict=True):
                found = laplace.at(point)
                assert found.log_density == pytest.approx(mode.log_density, abs=1e-3)
                np.testing.assert_allclose(found.x + found.last_step, mode.x, atol=1e-4)
        factorings.append(len(calls))
    assert factorings[1] < 1.5 * len(points) < factorings[0]


@pytest.mark.parametrize("shift", [0, 1e9])
def test_gaussian_evidence_against_the_dense_covariance(shift):
    data = table()
    priors = {"Intercept": nl.Normal(1, 10 + shift), "x": nl.Normal(0.5, 2)}
    priors |= {"g.sd": nl.Exponential(1), "t.sd": nl.Exponential(1), "sigma": nl.Exponential(1)}
    model = nl.Model(
        "real ~ x + (1 | g) + rw1(t)", data.assign(real=data["real"] + shift), priors=priors
    )
    sds = np.array([0.8, 0.5, 1.2])
    found = laplace_for(model.joint).at(np.log(sds)[None]).log_density[0]
    steps = np.diff(np.eye(20), axis=0)
    walk = np.linalg.pinv(steps.T @ steps)
    walk /= stats.gmean(walk.diagonal())
    g, t, x = (data[name].to_numpy() for name in "gtx")
    covariance = sds[0] ** 2 * (g[:, None] == g) + sds[1] ** 2 * walk[np.ix_(t, t)]
    covariance += sds[2] ** 2 * np.eye(60) + 4 * np.outer(x, x)
    # The intercept is integrated by hand, since its variance would swamp the matrix.
    residual, ones = data["real"].to_numpy() - 0.5 * x, linalg.solve(covariance, np.ones(60))
    level, variance = ones @ residual / ones.sum(), 1 / ones.sum()
    wanted = stats.multivariate_normal.logpdf(residual - level, cov=covariance)
    wanted += stats.norm.logpdf(level + shift, 1, np.sqrt(variance + (10 + shift) ** 2))
    wanted += 0.5 * np.log(2 * np.pi * variance) + (np.log(sds) - sds).sum()
    assert found == pytest.approx(wanted, abs=1e-5)


def test_a_cold_start_far_up_an_exponential_wall():
    data = nl.datasets.kidney()
    data = data.assign(time=data["time"] * 1e6)
    joint = nl.Model("time ~ sex + (1 | patient)", data, family="weibull", event="status").joint
    theta = joint.parameters.start[None] + [0, 0.6]
    mode = laplace_for(joint).at(theta)
    assert np.isfinite(mode.log_density).all()
    nearby = mode.x + 1e-3 * np.random.default_rng(0).normal(size=(20, joint.layout.size))
    assert (
        joint.log_density(np.tile(theta, (20, 1)), nearby) < joint.log_density(theta, mode.x)
    ).all()


def one_way(groups, size, sd, family):
    """A model with no fixed effect, and its exact log p(y, θ) and effects' means."""
    rng = np.random.default_rng(size)
    g, offset = np.repeat(np.arange(groups), size), rng.normal(0, 0.5, groups * size)
    eta, u = offset + rng.normal(0, sd, groups)[g], np.linspace(-8 * sd, 8 * sd, 1601)[:, None]
    law = {
        "binomial": lambda e: stats.bernoulli(special.expit(e)),
        "poisson": lambda e: stats.poisson(np.exp(e)),
    }[family]
    y = law(eta).rvs(random_state=rng)
    data, priors = {"y": y, "g": g, "o": offset}, {"g.sd": nl.Exponential(1)}
    joint = nl.Model("y ~ 0 + offset(o) + (1 | g)", data, family=family, priors=priors).joint
    terms = law(offset + u).logpmf(y).reshape(-1, groups, size).sum(-1) + stats.norm.logpdf(
        u, 0, sd
    )
    exact = special.logsumexp(terms, 0).sum() + groups * np.log(sd / 100) + np.log(sd) - sd
    return joint, exact, (special.softmax(terms, 0) * u).sum(0)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_expansion_mends_a_small_error(family):
    joint, exact, means = one_way(40, 25, 0.7, family)
    mode = laplace_for(joint).at(np.log([[0.7]]))
    term, error, *_ = expand(mode, term_layers(joint))
    miss = abs(mode.log_density[0] + term[0] - exact)
    assert miss < min(error[0], 0.05 * abs(mode.log_density[0] - exact))
    assert np.abs(mode.x + mode.shift - means).max() < 0.1 * np.abs(mode.x - means).max()


@pytest.mark.parametrize(
    ("terms", "theta"),
    [
        ("ar1(t)", [-0.7, 3]),
        ("ar1(t)", [1.5, 9]),  # the level of the field trades off with the intercept
        ("rw2(t) + (1 | g)", [-1, -1]),  # and a smooth field with the groups along it
        ("ar1(t) + (1 | g)", [-1, 6, -1]),
        ("ar1(t) + rw1(g)", [-1, 1, -0.5]),
        ("rw1(t) + (1 | h)", [-0.5, -1]),
    ],
)
def test_the_expansion_against_every_pair_of_rows(terms, theta):
    rng, i = np.random.default_rng(0), np.arange(900)
    data = {
        "y": rng.poisson(np.exp(1 + np.sin(i / 70) / 2)),
        "t": i // 3,
        "g": i // 12,
        "h": i % 31,
    }
    joint = nl.Model(f"y ~ {terms}", data, family="poisson").joint
    names = [parameter.name for parameter in joint.parameters.all]
    order = sorted(range(len(names)), key=lambda k: (not names[k].startswith("t."), k))
    mode = laplace_for(joint).at(np.array(theta, float)[None, np.argsort(order)])
    found, correlation = expand(mode, term_layers(joint)), row_correlations(mode)[0]
    skew, kurtosis = (mode.third[0] * mode.sd[0] ** power for power in (3, 4))
    wanted = kurtosis.sum() / 8 + skew @ (correlation / 8 + correlation**3 / 12) @ skew
    assert abs(found.term[0] - wanted) < min(0.04, 2 * found.error[0])
    assert found.non_gaussianity[0] < 0.1


@pytest.mark.parametrize(
    ("family", "size", "sd"), [("binomial", 8, 0.7), ("binomial", 2, 2.5), ("poisson", 3, 1.0)]
)
def test_gausss_rule_serves_only_the_rows_that_it_suits(monkeypatch, family, size, sd):
    mode = laplace_for(one_way(60, size, sd, family)[0]).at(np.log([[sd]]))
    wanted = tilted.tilt(mode, np.full(60 * size, 3))
    monkeypatch.setattr(tilted, "_MANY_ROWS", 0)
    found = tilted.tilt(mode)
    coarse = found.rule < 0
    assert coarse.all() if size == 8 else not coarse.all()
    for a, b, tolerance in zip(found, wanted, (1e-6, 1e-5, 1e-5, 1e-4, 3e-4), strict=False):
        np.testing.assert_allclose(a[:, coarse], b[:, coarse], rtol=0, atol=tolerance)


@pytest.mark.parametrize("all_pairs", [False, True])
@pytest.mark.parametrize(("family", "size", "sd"), [("binomial", 5, 4.0), ("poisson", 3, 2.0)])
def test_refinement_mends_a_large_error(family, size, sd, all_pairs):
    joint, exact, means = one_way(60, size, sd, family)
    mode = laplace_for(joint).at(np.log([[sd]]))
    layers = term_layers(joint)
    assert expand(mode, layers).non_gaussianity[0] > 0.3
    assert abs(mode.log_density[0] - exact) > 0.15
    clusters = correlated_rows(row_correlations(mode)[0], mode.third[0])
    sites = refine(mode, clusters if all_pairs else layers).sites
    assert sites.log_density[0] == pytest.approx(exact, abs=0.01)
    np.testing.assert_allclose(sites.x[0], means, atol=0.01)


def test_a_start_on_the_wall_of_the_likelihood_is_given_up_for_a_fresh_one():
    rng = np.random.default_rng(0)
    g = np.arange(200) % 20
    data = {"y": rng.poisson(np.exp(rng.normal(size=20)[g])), "g": g}
    joint = nl.Model("y ~ 1 + (1 | g)", data, family="poisson").joint
    newton, theta = laplace_for(joint), np.array([[0.0], [0.5]])
    wanted, astray = newton.at(theta).log_density, newton.at(theta)
    astray.x[1] += 200
    newton.follow(astray)
    assert newton.at(theta).log_density == pytest.approx(wanted)
    assert newton.outline(theta)[0] == pytest.approx(wanted, abs=1e-2)
