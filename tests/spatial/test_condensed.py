"""A field that is condensed onto its sites gives what the whole mesh does."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu
from spatial.fields import PENINSULA, field_of, precision, survey

import nestlap as nl
from nestlap.inla import plan
from nestlap.inla.condensed import condensed
from nestlap.inla.costs import Costs
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.explore import explore
from nestlap.inla.method import choose_method
from nestlap.laplace import laplace_for
from nestlap.latent.condensed import CondensedMatern
from nestlap.linalg.condensation import distinct_sites, independent_rows
from nestlap.runtime.progress import Progress

TABLE = survey(24)
TABLE = TABLE.assign(count=np.round(np.exp(TABLE.y)), time=np.exp(TABLE.y), died=TABLE.t > 0)
CONTEXT = {
    "M": nl.Mesh.around(TABLE[["u", "v"]].to_numpy(), max_edge=0.1, margin=1),
    "L": nl.Mesh(np.linspace(-1, 2, 150)),
    "S": nl.Mesh.around(TABLE[["lon", "lat"]].to_numpy(), max_edge=400, sphere=True),
    "land": PENINSULA,
}
FIELDS = [
    "u, mesh=L",
    "u, v, mesh=M",
    "u, v, mesh=M, barrier=land",
    "lon, lat, sphere=True, mesh=S",
]


def is_condensed(joint):
    return any(isinstance(term.latent, CondensedMatern) for term in joint.terms)


@pytest.mark.parametrize("seed", range(5))
def test_rows_come_back_from_a_well_conditioned_basis(seed):
    rng = np.random.default_rng(seed)
    crowd, apart = 0.3 + 0.02 * rng.random((9, 2)), rng.uniform(0.2, 0.8, (12, 2))
    twins = apart[:6] + 10.0 ** -np.arange(2, 14, 2)[:, None]
    points = rng.permutation(np.vstack([crowd, apart, twins, apart[:3]]))
    scales = sparse.diags_array(np.append(0, np.ones(len(points) - 1)))
    design = sparse.csr_array(scales @ CONTEXT["M"].basis(points))
    first, sets = distinct_sites(design)
    weights, basis = independent_rows(design[first])
    assert len(first) == len(np.unique(design.toarray(), axis=0))
    assert (weights[sets] @ basis).toarray() == pytest.approx(design.toarray(), abs=1e-9)
    assert basis.shape[0] < len(first)
    assert np.linalg.cond(basis.toarray()) < 50


@pytest.mark.parametrize("arguments", FIELDS)
def test_the_table_has_the_mesh_s_covariance_at_any_range(arguments):
    model = nl.Model(f"y ~ matern({arguments})", TABLE, context=CONTEXT)
    field, basis = field_of(model).model, independent_rows(model.joint.terms[-1].design)[1]
    small = CondensedMatern(field, basis)
    for length in field.range.start * np.geomspace(1e-5, 30, 23):
        covariance = basis @ splu(precision(field, 1.7, length)).solve(basis.T.toarray())
        root = np.linalg.cholesky(covariance)
        ratios = np.linalg.eigvalsh(root.T @ precision(small, 1.7, length) @ root)
        assert ratios == pytest.approx(1, abs=3e-3)
        log_det = small.log_det(np.array(1.7), np.array(length))
        assert log_det == pytest.approx(-2 * np.log(root.diagonal()).sum(), abs=2e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ w + matern(u, v, mesh=M) + (1 | t)", {}),
        ("count ~ matern(u, v, mesh=M, weights=w) + matern(v, mesh=L, name='line')", "poisson"),
        ("time ~ w + matern(u, mesh=L)", {"family": "cox", "event": "died"}),
        (["count ~ matern(u, v, mesh=M)", "shape ~ w"], "negative_binomial"),
    ],
)
def test_the_density_of_theta_is_the_same(formula, options, monkeypatch):
    monkeypatch.setattr(plan, "condenses", lambda *_: True)
    options = {"family": options} if isinstance(options, str) else options
    table = TABLE.assign(y=TABLE.y.where(TABLE.index != 3))
    joint = nl.Model(formula, table, context=CONTEXT, **options).joint
    small, start = condensed(joint, Costs(joint)), joint.parameters.start
    theta = start + np.random.default_rng(0).normal(0, 0.7, (4, len(start)))
    with np.errstate(all="ignore"):
        found, expected = (laplace_for(each, inexact=False).at(theta) for each in (small, joint))
    assert is_condensed(small)
    assert found.log_density == pytest.approx(expected.log_density, abs=2e-3)
    assert found.gradient() == pytest.approx(expected.gradient(), abs=1e-2)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
@pytest.mark.parametrize("strategy", ["laplace", "ep"])
def test_the_kept_points_have_the_field_of_the_whole_mesh(response, family, strategy):
    formula = f"{response} ~ w + offset(v) + matern(u, v, mesh=M)"
    joint = nl.Model(formula, TABLE, family=family, context=CONTEXT).joint
    assert is_condensed(condensed(joint, Costs(joint)))
    posterior = explore(joint, strategy)
    found = posterior.components[np.argsort(-posterior.weights)[:3]]
    with np.errstate(all="ignore"), Progress() as progress:
        evaluator = Evaluator(joint, None, progress)
        method = choose_method(evaluator, strategy, posterior.peaks[0], found.theta, False)[0]
        for k in range(len(found)):
            expected = evaluator.corrected(found.theta[k : k + 1], method, False).components
            variances = joint.pattern.diagonal(expected.covariance)[0]
            assert np.abs((found.mean[k] - expected.mean[0]) / variances**0.5).max() < 0.02
            assert joint.pattern.diagonal(found.covariance)[k] == pytest.approx(variances, rel=0.01)


def test_only_few_sites_on_a_large_mesh_are_condensed():
    for rows, formula, expected in [
        (TABLE, "y ~ matern(u, v, mesh=M)", True),
        (TABLE.iloc[np.arange(2000) % 24], "y ~ matern(u, v, mesh=M)", True),
        (TABLE, "y ~ matern(u, v, mesh=M, replicate=g)", False),
        (survey(250), "y ~ matern(u, mesh=L)", False),
    ]:
        joint = nl.Model(formula, rows.reset_index(drop=True), context=CONTEXT).joint
        assert is_condensed(condensed(joint, Costs(joint))) == expected


@pytest.mark.parametrize("arguments", ["u, mesh=L", "u, v, mesh=M"])
def test_close_sites_lose_no_digits_at_long_ranges(arguments, monkeypatch):
    monkeypatch.setattr(plan, "condenses", lambda *_: True)
    table = survey(60).assign(count=np.arange(60) % 4 + 3)
    table.loc[:9, ["u", "v"]] = table[["u", "v"]][10:20].to_numpy()
    table.loc[:9, ["u", "v"]] += np.geomspace(3e-6, 3e-3, 10)[:, None]
    context = CONTEXT | {"L": nl.Mesh(np.linspace(-1, 2, 600))}
    model = nl.Model(f"count ~ 0 + matern({arguments})", table, family="poisson", context=context)
    joint, theta = model.joint, np.random.default_rng(0).uniform([0, 0], [2, 5], (60, 2))
    with np.errstate(all="ignore"):
        found, expected = (
            laplace_for(each, inexact=False).outline(theta)[0]
            for each in (condensed(joint, Costs(joint)), joint)
        )
    assert found == pytest.approx(expected, abs=0.02)
