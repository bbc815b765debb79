"""The shortcuts to the skewness of fixed-effect predictions, against the plain double sum."""

import numpy as np
import pytest

import nestlap as nl
from nestlap.inla import explore
from nestlap.posterior import dense_skew, shapes


@pytest.mark.parametrize(("levels", "tolerance"), [(4, 1e-10), (26, 0.05)])
def test_against_every_pair_of_a_row_and_a_target(levels, tolerance):
    rng = np.random.default_rng(0)
    f, x = (levels * rng.random(4000) ** 2).astype(int), rng.normal(size=4000)
    data = {"y": rng.poisson(np.exp(0.3 * x)), "f": f, "x": x}
    posterior = explore(nl.Model("y ~ x + C(f)", data, family="poisson").joint, "laplace")
    joint, part = posterior.joint, posterior.components
    rows = joint.design.dense
    between = rows.T @ joint.pattern.split(part.covariance)[2][0] @ rows
    wanted = between**3 @ part.third[0]
    found = dense_skew.DenseSkew(joint, part).cumulants(rows)[0]
    assert (np.abs(found - wanted) / between.diagonal() ** 1.5).max() < tolerance


def test_many_predictions_after_propagation_against_their_tables(monkeypatch):
    rng = np.random.default_rng(1)
    x = rng.normal(size=150)
    data = {"y": rng.random(150) < 1 / (1 + np.exp(2 - x)), "x": x}
    fit = nl.fit("y ~ x", data, family="binomial", strategy="ep")
    wanted, coefficients = fit.predict(), fit.latent("fixed")
    monkeypatch.setattr(shapes, "_ALL_PAIRS", 1)
    assert (fit.predict() - wanted).abs().div(wanted["sd"], axis=0).max().max() < 0.05
    np.testing.assert_allclose(fit.latent("fixed"), coefficients)
