"""The skewness that rows and effects have from the sparse elements, against sums over all rows."""

import numpy as np
import pandas as pd
import pytest

import nestlap as nl
from nestlap.linalg import Products, design
from nestlap.posterior import draws
from nestlap.posterior.shapes import Shapes
from nestlap.posterior.sparse_skew import SkewedRows, SparseSkew

pytestmark = pytest.mark.filterwarnings("ignore::nestlap.DoubtWarning")  # of the forced strategy


def counts(seed, rows=360):
    rng = np.random.default_rng(seed)
    g = rng.integers(rows // 6, size=rows)
    data = pd.DataFrame({"g": g, "h": g // 3, "k": g // 12, "x": rng.normal(size=rows)})
    data = data.assign(b=rng.integers(2, size=rows), other=rng.integers(9, size=rows))
    u, v, w = rng.normal(size=(3, rows))
    return data.assign(y=rng.poisson(np.exp(u[g] + 0.7 * v[data.h] + 0.6 * w[g] * data.x - 0.5)))


def first_order(joint, part, targets):
    inner, units = joint.layout.inner, np.eye(joint.layout.size)[None]
    covariance = np.linalg.inv(np.linalg.inv(part.factor(joint).solve(units)[0])[:inner, :inner])
    together = targets.toarray()[:, :inner] @ covariance @ joint.design.toarray()[:, :inner].T
    return together**3 @ part.third[0]


@pytest.mark.parametrize(
    "terms",
    [
        "(1 | g)",
        "(1 + x | g)",
        "(1 + x || g)",
        "(1 + x + b | g)",
        "(1 | h/g)",
        "(1 | g) + (1 | k) + (1 | h)",
        "(1 + x | h) + (1 + b | g)",
    ],
)
def test_slopes_and_nested_groups_are_exact_to_first_order(terms):
    fit = nl.fit(f"y ~ x + {terms}", counts(0), family="poisson", strategy="laplace")
    joint, part = fit.posterior.joint, fit.posterior.components[:1]
    skew = SparseSkew(SkewedRows(joint), part)
    effects = [joint.elements(term) for term in joint.terms if not term.fixed]
    for targets in [joint.design, *(effects if len(effects) == 1 else [])]:
        found = skew.cumulants(Products(targets, joint.pattern))[0]
        np.testing.assert_allclose(found, first_order(joint, part, targets), rtol=1e-6, atol=1e-12)


def test_blocks_of_rows_add_up_to_the_same(monkeypatch):
    tables = []
    for rows in design.BLOCK_ROWS, 500:
        monkeypatch.setattr(design, "BLOCK_ROWS", rows)
        data = counts(1, 600).iloc[np.arange(6000) % 600]
        fit = nl.fit("y ~ (1 + x | g) + (1 | h)", data, family="poisson", strategy="laplace")
        tables.append(fit.predict())
    assert fit.posterior.joint.tall
    np.testing.assert_allclose(*tables, atol=5e-3)


@pytest.mark.parametrize(
    ("terms", "widths"),
    [
        ("(1 | g) + (1 | other)", []),
        ("s(x) + (1 | g)", []),
        ("(1 | other) + (1 + x | g)", [2]),
        ("(1 | g) + rw1(h)", [2]),
        ("(1 | g) + (1 + x | h)", [2, 3]),
    ],
)
def test_only_elements_that_all_of_a_groups_rows_share_go_together(terms, widths):
    joint = nl.Model(f"y ~ {terms}", counts(2), family="poisson").joint
    assert [each.elements.shape[1] for each in SkewedRows(joint).groupings] == widths


@pytest.mark.parametrize("terms", ["(1 + x | g)", "(1 | h/g)"])
def test_many_rows_have_the_limits_that_tables_of_all_rows_give(terms):
    data = counts(3, 1500)
    fit = nl.fit(f"y ~ x + {terms}", data, family="poisson")
    assert not Shapes(fit.posterior).reads_all_rows(fit.posterior.joint.design)
    found, wanted = fit.predict()[:60], fit.predict(data[:60])
    misses = (found - wanted)[["q0.025", "q0.975"]].div(wanted["sd"], axis=0).abs()
    assert misses.quantile(0.9).max() < 0.1


def test_draws_of_many_nested_rows_have_the_same_limits(monkeypatch):
    monkeypatch.setattr(draws, "MOST_CORRECTED_ROWS", 0)
    data = counts(3, 1500)
    fit = nl.fit("y ~ x + (1 | h/g)", data, family="poisson")
    wanted = fit.predict(data[:60])
    drawn = fit.posterior_predictive(20_000, 1, new_data=data[:60], scale="link")
    misses = (drawn.quantile(0.025).to_numpy() - wanted["q0.025"]) / wanted["sd"]
    assert misses.abs().quantile(0.9) < 0.12
