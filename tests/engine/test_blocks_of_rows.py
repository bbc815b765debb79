"""A fit that takes its rows a block at a time, against the same fit on all rows at once."""

import numpy as np
import pandas as pd
import pytest

import nestlap as nl
from nestlap.laplace import laplace_for, layers, mode
from nestlap.laplace.corrections import expand
from nestlap.linalg import design

ROWS = 2500


def table():
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(12, size=ROWS), rng.integers(5, size=ROWS), rng.normal(size=ROWS)
    eta = 0.3 * x + np.sin(g) + np.cos(3 * h) / 2
    columns = {
        "real": eta + rng.standard_t(3, ROWS),
        "count": rng.poisson(np.exp(eta)),
        "spread": rng.negative_binomial(4, 4 / (4 + np.exp(eta))),
        "binary": (eta + rng.logistic(size=ROWS) > 0).astype(float),
    }
    columns["binary"][::50] = np.nan
    return pd.DataFrame(columns).assign(g=g, h=h, x=x)


def results(formula, family, strategy, path):
    model = nl.Model(formula, table(), family=family)
    fit = model.fit(strategy=strategy)
    fit.save(path)
    new = pd.DataFrame({"g": [0, 99], "h": [1, 2], "x": [0.5, -1]})
    return model.joint.tall, [
        fit.summary(),
        fit.log_evidence.value,
        fit.posterior.accuracy.non_gaussianity,
        fit.latent("g"),
        fit.predict(),
        fit.predict(new),
        fit.criteria().waic,
        fit.draws(20, seed=1),
        nl.load(path).latent("g"),
    ]


@pytest.mark.parametrize(
    ("formula", "family", "strategy"),
    [
        ("count ~ x + offset(x / 4) + (1 | g)", "poisson", "auto"),
        ("count ~ x + (1 | g)", "poisson", "ep"),
        ("count ~ x + (1 | g)", "poisson", "gaussian"),
        ("binary ~ x + (1 | g) + (1 | h)", "binomial", "auto"),
        ("spread ~ x + (1 | g)", "negative_binomial", "auto"),
        ("real ~ x + (1 | g)", "student_t", "auto"),
        ("real ~ x + (1 | g)", "gaussian", "auto"),
    ],
)
def test_blocks_change_no_result(monkeypatch, tmp_path, formula, family, strategy):
    tall, wanted = results(formula, family, strategy, tmp_path / "whole.nl")
    assert not tall
    monkeypatch.setattr(design, "BLOCK_ROWS", 1100)
    tall, found = results(formula, family, strategy, tmp_path / "blocks.nl")
    assert tall
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-6)


def test_blocks_change_no_maximum_likelihood(monkeypatch):
    def estimates():
        return nl.Model("count ~ x + (1 | g)", table(), family="poisson").fit_ml().summary()

    wanted = estimates()
    monkeypatch.setattr(design, "BLOCK_ROWS", 1100)
    np.testing.assert_allclose(estimates(), wanted, rtol=1e-5)


@pytest.mark.parametrize("most", [0, ROWS])
def test_blocks_are_kept_only_while_they_are_few_and_in_use(monkeypatch, most):
    def expanded():
        joint = nl.Model("count ~ x + (1 | g) + rw1(h)", table(), family="poisson").joint
        found = laplace_for(joint).at(joint.parameters.start[None])
        return found, expand(found, layers.term_layers(joint))

    wanted = expanded()[1]
    monkeypatch.setattr(design, "BLOCK_ROWS", 1100)
    for module in layers, mode:
        monkeypatch.setattr(module, "MOST_KEPT_ROWS", most)
    found, expansion = expanded()
    np.testing.assert_allclose(expansion, wanted, rtol=1e-6)
    assert (
        found.joint.each_block(lambda block: (block.design.count, block.tall))
        == [(1250, False)] * 2
    )
    assert len(found._parts) == 2 * bool(most) and not found.lightened()._parts


def test_old_curvature_of_the_rows_leads_to_the_same_modes(monkeypatch):
    """Far from the mode that was followed, the new prior and the old rows find the way."""
    data = table().assign(u=np.random.default_rng(1).random(ROWS))
    data = data.iloc[np.arange(2 * ROWS) % ROWS]
    joint = nl.Model("count ~ s(x) + s(u) + (1 | g)", data, family="poisson").joint
    start = joint.parameters.start[None]
    points = start + np.random.default_rng(2).normal(size=(6, 3))
    wanted = laplace_for(joint, False).at(points).log_density
    passes, gram = [], joint.products.gram
    for refactors in True, False:
        inexact = laplace_for(joint, True)
        assert inexact._refactors
        inexact._refactors = refactors
        inexact.follow(inexact.at(start))
        with monkeypatch.context() as patch:
            patch.setattr(
                joint.products, "gram", lambda w, r=refactors: passes.append(r) or gram(w)
            )
            found = [inexact.at(point[None]).log_density[0] for point in points]
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3)
    assert passes.count(True) < passes.count(False)
