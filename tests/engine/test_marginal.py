"""The density of many points θ at once, against the normal density of the whole response."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestlap as nl
from nestlap.inla.evaluator import Evaluator
from nestlap.laplace.conjugate import Conjugate
from nestlap.laplace.marginal import Marginal
from nestlap.linalg.dense import triangular_inverse
from nestlap.runtime.progress import Progress

CROSSED = "y ~ a * b + (1 + a * b | g) + (1 + a + b | h)"


def experiment(lost=0, noise=1.0):
    rng = np.random.default_rng(lost)
    g, h = np.divmod(np.arange(20 * 16), 16)
    a, b = np.divmod((g + h) % 4, 2)
    x, w = rng.normal(size=320), rng.uniform(0.5, 2, 320)
    y = 1e4 + a + rng.normal(size=20)[g] + rng.normal(size=16)[h] + rng.normal(0, noise, 320)
    columns = {"y": y, "a": a - 0.5, "b": b - 0.5, "x": x, "w": w, "g": g, "h": h}
    data = pd.DataFrame(columns | {"child": g * 4 + h // 4, "year": h % 4})
    return data.drop(rng.choice(320, lost, replace=False))


def points(joint, count):
    return joint.parameters.start + np.random.default_rng(1).normal(
        0, 0.8, (count, joint.parameters.count)
    )


def dense_outline(joint, theta, weights):
    setting, size = joint.parameters.at(theta[None]), joint.layout.size
    prior = joint.precision.times(setting.coefficients, np.eye(size))
    design, noise = joint.design.times(np.eye(size)).T, setting.family[0].item() ** 2 / weights
    covariance = design @ np.linalg.solve(prior, design.T) + np.diag(noise)
    density = stats.multivariate_normal(joint.offset, covariance).logpdf(np.atleast_2d(joint.y)[0])
    density += sum(h.log_prior(t) for h, t in zip(joint.parameters.all, theta, strict=True))
    variances = np.linalg.inv(prior + design.T / noise @ design).diagonal()
    return density, variances[joint.layout.inner :]


@pytest.mark.parametrize(
    ("formula", "lost", "options"),
    [
        (CROSSED, 0, {}),
        (CROSSED, 2, {}),
        (CROSSED, 150, {}),
        (CROSSED, 0, {"precision_weights": "w"}),
        ("y ~ x + offset(w) + (1 + x | g) + (1 + a || h)", 1, {}),
        ("y ~ 0 + (1 | g) + (1 | h)", 0, {}),
        ("y ~ x + (1 + x | g)", 5, {}),
        ("y ~ year + (1 + year | child) + (1 + year | g)", 30, {}),
        ("y ~ x + (1 | child) + (1 | g) + (1 | h)", 3, {}),
        ("y ~ x + (1 | year) + (1 + x | g) + (1 + x | child)", 3, {}),
        ("y ~ a + (1 + a | g) + ar1(h)", 0, {}),
    ],
)
def test_outlines_are_those_of_the_whole_normal_density(formula, lost, options):
    data = experiment(lost)
    data["y"] -= 1e4 * ("0 +" in formula)
    joint = nl.Model(formula, data, **options).joint
    theta, weights = points(joint, 3), data["w"].to_numpy() if options else np.ones(len(data))
    for point, density, variances in zip(theta, *Marginal.of(joint).outline(theta), strict=True):
        expected = dense_outline(joint, point, weights)
        assert density == pytest.approx(expected[0], abs=1e-6)
        assert variances == pytest.approx(expected[1], rel=1e-7)


def test_a_nearly_balanced_design_costs_less_than_a_ragged_one():
    few, many = (Marginal.of(nl.Model(CROSSED, experiment(lost)).joint) for lost in (1, 100))
    assert few.seconds < 0.7 * many.seconds


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ rw1(h) + (1 | g)", "y ~ ar1(g)"])
def test_other_models_have_none(formula):
    assert Marginal.of(nl.Model(formula, experiment()).joint) is None


def test_points_that_would_lose_digits_are_solved_in_full():
    joint = nl.Model(CROSSED, experiment(noise=1e-5)).joint
    theta = points(joint, 120)
    theta[::2, -1] = np.log(1e-5)
    assert np.isnan(Marginal.of(joint).outline(theta)[0]).tolist() == [True, False] * 60
    with Progress() as progress:
        evaluator = Evaluator(joint, None, progress)
        assert evaluator.costs.marginal_for(len(theta))
        found = evaluator.log_density(theta)
    assert found == pytest.approx(Conjugate(joint).log_density(theta), abs=1e-2)


@pytest.mark.parametrize("size", [1, 5, 40])
def test_the_inverses_of_a_stack_of_triangles(size):
    squares = np.random.default_rng(size).normal(size=(3, size, 2 * size))
    lower = np.linalg.cholesky(squares @ squares.mT)
    found = triangular_inverse(lower.transpose(1, 2, 0))
    np.testing.assert_allclose(found.transpose(2, 0, 1), np.linalg.inv(lower), atol=1e-12)


def test_an_outline_is_worked_out_once_for_each_point():
    rng = np.random.default_rng(0)
    joint = nl.Model("y ~ (1 | g)", {"y": rng.normal(size=30), "g": np.arange(30) % 5}).joint
    own, theta = Evaluator(joint, None, Progress()), rng.normal(size=(6, 2))
    wanted = Conjugate(joint).log_density(theta)
    for chosen in [2, 0, 2, 1], [1, 0], [5, 1, 3, 5, 4]:
        np.testing.assert_allclose(own.log_density(theta[chosen]), wanted[chosen], 1e-12)
    assert own.evaluations == 6
