"""The expansion without clusters, against the correlations of every pair of rows."""

import numpy as np
import pytest
from scipy import special

import nestlap as nl
from nestlap.inla import costs, plan, worker
from nestlap.laplace import laplace_for
from nestlap.laplace.clusters import row_correlations
from nestlap.laplace.unclustered import Draws, Unclustered


def model_of(terms, family, rows=450):
    rng, i = np.random.default_rng(0), np.arange(rows)
    data = {"x": rng.normal(size=rows), "u": rng.random(rows), "g": i % 9, "t": i * 15 // rows}
    eta = 0.3 * data["x"] + np.sin(data["g"]) / 2 + np.sin(data["t"] / 3) / 2
    data["y"] = {
        "poisson": rng.poisson(np.exp(1 + eta)),
        "binomial": 1 * (rng.random(rows) < special.expit(eta - 1)),
        "gamma": rng.gamma(2, np.exp(eta)),
        "student_t": eta + rng.standard_t(3, rows),
    }[family]
    return nl.Model(f"y ~ {terms}", data, family=family)


def mode_of(terms, family):
    joint = model_of(terms, family).joint
    return laplace_for(joint).at(joint.parameters.start[None])


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
@pytest.mark.parametrize("terms", ["x + (1 | g)", "s(x) + s(u)", "rw2(t) + (1 + x | g)"])
def test_the_bounds_hold_and_the_draws_give_the_term(terms, family):
    mode = mode_of(terms, family)
    joint, correlation, sd = mode.joint, row_correlations(mode)[0], mode.sd[0]
    up, down = (
        joint.likelihood.derivatives(joint.y, mode.eta + step, *mode.setting.family).third[0]
        for step in (1e-4, -1e-4)
    )
    skew, kurtosis = mode.third[0] * sd**3, (up - down) / 2e-4 * sd**4
    wanted = kurtosis.sum() / 8 + skew @ (correlation / 8 + correlation**3 / 12) @ skew
    found = Unclustered(mode)
    sizes = (correlation**3 @ skew) ** 2 + np.abs(correlation**4 @ kurtosis) / 2
    assert sizes.max() < found.non_gaussianity[0]
    bounded, drawn = found.expansion(Draws()), found.expansion(Draws(500))
    assert abs(bounded.term[0] - wanted) < bounded.error[0]
    noise, pairs = found._drawn(500).std() / 500**0.5, skew @ correlation**3 @ skew / 12
    assert abs(drawn.term[0] - wanted) < 4 * noise + 1e-3 * pairs < pairs / 2


def test_rows_of_negative_curvature_have_no_bound():
    with np.errstate(all="ignore"):
        assert Unclustered(mode_of("x + (1 | g)", "student_t")).non_gaussianity[0] == np.inf


@pytest.mark.parametrize("terms", ["s(u)", "x + (1 | g) + rw1(t)"])
def test_a_fit_that_needs_no_clusters_builds_none(monkeypatch, terms):
    model = model_of(terms, "poisson", 1500)
    monkeypatch.setattr(costs, "_DEAR", 0)
    with monkeypatch.context() as patch:
        patch.setattr(worker, "term_layers", None)
        fit = model.fit()
    monkeypatch.setattr(plan, "MOST_BOUND", (0, 0))
    wanted = model.fit()
    assert fit.log_evidence.value == pytest.approx(wanted.log_evidence.value, abs=0.01)
    a, b = fit.summary(), wanted.summary()
    np.testing.assert_allclose(((a - b).T / b["sd"]).drop("mode"), 0, atol=0.02)
