"""The average information, against its definition on the dense covariance of the response."""

import numpy as np
import pytest
from scipy import linalg, signal

import nestlap as nl
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.search import find_peaks
from nestlap.laplace import laplace_for
from nestlap.laplace.information import average_information
from nestlap.quadrature.peaks import climb
from nestlap.runtime.progress import Progress


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    g, t, x = rng.integers(rows // 10, size=rows), np.arange(rows) // 4, rng.normal(size=rows)
    series = signal.lfilter([0.4], [1, -0.8], rng.normal(size=rows))
    eta = 0.4 * x + 0.6 * rng.normal(size=rows)[g] + series[t]
    counts = rng.poisson(rng.gamma(3, np.exp(1.5 + eta) / 3))
    return {"y": rng.normal(eta, 0.5), "count": counts, "x": x, "g": g, "t": t, "h": t % 7}


def response_covariance(joint, theta):
    setting, (k, rows, columns, values) = joint.parameters.at(theta[None]), joint.precision.entries
    precision = np.zeros((joint.layout.size,) * 2)
    np.add.at(precision, (rows, columns), setting.coefficients[0, k] * values)
    free = linalg.null_space(np.pad(joint.constraints.rows, [(0, 0), (0, joint.pattern.border)]))
    design = joint.design.toarray() @ free
    noise = setting.family[0].item() ** 2 * np.eye(len(design))
    return design @ np.linalg.solve(free.T @ precision @ free, design.T) + noise


@pytest.mark.parametrize(
    "terms",
    ["(1 | g) + (1 | h)", "(1 + x | g)", "ar1(t) + (1 | g)", "rw1(t)", "rw1(h, over=ar1(g))"],
)
def test_it_is_the_dense_formula(terms):
    joint = nl.Model(f"y ~ x + {terms}", table(120)).joint
    theta = joint.parameters.start + 0.2
    covariance, steps = response_covariance(joint, theta), 1e-4 * np.eye(len(theta))
    residual = np.linalg.solve(covariance, joint.y - joint.offset)
    up, down = ([response_covariance(joint, theta + s) for s in side] for side in (steps, -steps))
    variates = (np.array(up) - down) @ residual / 2e-4
    expected = variates @ np.linalg.solve(covariance, variates.T) / 2
    found = average_information(laplace_for(joint).at(theta[None]))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_at_the_mode_of_a_large_model_it_is_near_the_hessian():
    model = nl.Model("count ~ x + (1 | g) + ar1(t)", table(4000), family="negative_binomial")
    (peak,), laplace = model.fit().posterior.peaks, laplace_for(model.joint)
    gradients = laplace.at(peak.point + 1e-3 * np.eye(5, 4, -1)).gradient()
    hessian = (gradients[0] - gradients[1:])[:3, :3] / 1e-3
    found = average_information(laplace.at(peak.point[None]))
    assert np.isnan(found[3]).all() and np.isnan(found[:, 3]).all()
    assert np.abs(np.log(linalg.eigvals(found[:3, :3], hessian).real)).max() < 0.3


@pytest.mark.parametrize("period", [20, 60, 1200])
def test_a_climb_corrects_it_where_the_model_is_wrong(period):
    """A wave is no autoregression, and the average information is then far from the Hessian."""
    t, rng = np.arange(12_000) // 4, np.random.default_rng(period)
    data = {"t": t, "y": rng.poisson(np.exp(0.5 + np.sin(2 * np.pi * t / period)))}
    joint = nl.Model("y ~ ar1(t)", data, family="poisson").joint
    with Progress() as progress:
        evaluator = Evaluator(joint, None, progress)
        peak = find_peaks(evaluator)[0]
    assert not evaluator.costs.cheap and evaluator.evaluations < 25
    (exact,) = climb(Evaluator(joint, None, progress).with_gradient, peak.point[None], True, 1e-3)
    assert exact.distance(peak.point) < 2
