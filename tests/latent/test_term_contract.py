"""One contract for every term: determinants, constraints and enlargement against dense algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, stats

import nestlap as nl
from nestlap.compiler.compile import compile_model

RNG = np.random.default_rng(0)
ROWS = 140
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=ROWS),
        "t": RNG.choice([1, 2, 3, 4, 7, 8, 9], ROWS),
        "far": RNG.choice([0, 1, 2, 5, 6, 4000], ROWS),
        "u": RNG.choice([0.13, 0.9, 1.21, 2.777, 3.4, 5.05], ROWS),
        "x": RNG.random(ROWS),
        "z": RNG.random(ROWS),
        "a": RNG.choice(list("abcdeg"), ROWS),
        "g": RNG.choice(list("pq"), ROWS),
        "many": np.arange(ROWS) % 70,
        "day": pd.to_datetime(RNG.choice(["2020-01-31", "2020-02-29", "2020-05-31"], ROWS)),
    }
)
NEW = pd.DataFrame(
    {
        "t": [-1, 5, 12],
        "far": [3, -7, 4002],
        "u": [-0.4, 2.0, 6.3],
        "x": [-0.1, 0.5, 1.15],
        "z": [0.2, 0.5, 0.9],
        "a": list("afg"),
        "g": list("prq"),
        "many": [3, 70, 71],
        "day": pd.to_datetime(["2019-12-31", "2020-03-31", "2020-08-31"]),
    }
)
CORNERS = np.array([[-1, -1], [2, -1], [2, 2], [-1, 2], [0.4, 0.6]])
ROOT = RNG.normal(size=(7, 5))
CONTEXT = {
    "W": nl.Graph.from_edges(
        [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d"), ("e", "f")], nodes=list("abcdefg")
    ),
    "M": nl.Mesh(CORNERS, [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]),
    "K": nl.Mesh([-1, 0, 0.3, 0.5, 1.1, 2]),
    "Q": pd.DataFrame(ROOT @ ROOT.T, index=list("abcdefg"), columns=list("abcdefg")),
}
TERMS = [
    "rw1(t)",
    "rw1(u)",
    "rw1(day)",
    "rw1(x, bins=6)",
    "rw1(t, cyclic=True)",
    "rw2(t)",
    "rw2(u)",
    "rw2(x, bins=7, weights=z)",
    "rw2(t, cyclic=True)",
    "rw2(u, period=6, bins=8)",
    "ar1(t)",
    "ar1(u)",
    "ar1(far)",
    "ar1(day)",
    "ar(t, 3)",
    "seasonal(t, 4)",
    "iid(g, weights=x)",
    "besag(a, graph=W)",
    "bym2(a, graph=W)",
    "leroux(a, graph=W)",
    "matern(x, z, mesh=M)",
    "matern(x, mesh=K)",
    "generic(a, precision=Q)",
    "besag(a, graph=W, over=ar1(t))",
    "bym2(a, graph=W, over=rw1(t))",
    "matern(x, z, mesh=M, over=iid(g))",
    "ar1(u, over=ar1(t), replicate=g)",
    "rw2(t, replicate=g)",
    "rw2(t, replicate=many)",
    "iid(many, over=rw1(t))",
]


def compiled(term, priors=None, data=DATA):
    return compile_model(f"y ~ 0 + {term}", data, context=CONTEXT, priors=priors)


def values_of(latent, theta=0.4):
    return [h.natural(np.array([theta - 0.3 * k])) for k, h in enumerate(latent.hyperparameters)]


def precision(latent, values):
    pairs = zip(latent.coefficients(*values), latent.structures(), strict=True)
    return sum(np.ravel(c)[0] * matrix.toarray() for c, matrix in pairs)


def free_basis(latent):
    rows = latent.constraints().toarray()
    return linalg.null_space(rows) if len(rows) else np.eye(latent.size)


def covariance(latent, values):
    basis = free_basis(latent)
    return basis @ np.linalg.solve(basis.T @ precision(latent, values) @ basis, basis.T)


def reported_covariance(term, values):
    report = np.eye(term.latent.size) if term.report is None else term.report
    return report @ covariance(term.latent, [np.array([v], float) for v in values]) @ report.T


def check_against_dense_algebra(latent):
    values = values_of(latent)
    matrix, null, basis = precision(latent, values), latent.null_space(), free_basis(latent)
    scale = np.abs(matrix).max()
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12 * scale)
    np.testing.assert_allclose(matrix @ null, 0, atol=1e-10 * scale)
    assert null.shape[1] == latent.constraints().shape[0] + latent.flat_directions
    assert basis.shape[1] == latent.size - latent.constraints().shape[0]
    assert not null.size or np.linalg.matrix_rank(null) == null.shape[1]
    eigenvalues = np.linalg.eigvalsh(basis.T @ matrix @ basis)
    assert np.count_nonzero(eigenvalues < 1e-11 * scale) == latent.flat_directions
    expected = np.log(eigenvalues[latent.flat_directions :]).sum()
    np.testing.assert_allclose(latent.log_det(*values), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("text", TERMS)
def test_term_and_its_enlargement_match_dense_algebra(text):
    model = compiled(text)
    old, (new,) = model.terms[0], model.encode(NEW).terms
    check_against_dense_algebra(old.latent)
    check_against_dense_algebra(new.latent)
    assert not old.latent.flat_directions
    values, size = values_of(old.latent), old.latent.size
    before, after = covariance(old.latent, values), covariance(new.latent, values)
    np.testing.assert_allclose(after[:size, :size], before, atol=1e-7 * before.max())
    again = model.encode(pd.concat([DATA, NEW])).designs[0].toarray()
    np.testing.assert_allclose(again[:ROWS], new.design.toarray(), atol=1e-12)
    assert len(set(new.labels)) == (new.latent.size if new.report is None else new.report.shape[0])


@pytest.mark.parametrize("text", TERMS)
def test_term_batches_and_pickles(text):
    latent = pickle.loads(pickle.dumps(compiled(text))).terms[0].latent
    points = values_of(latent, 0.1), values_of(latent, 0.9)
    batch = [np.concatenate(pair) for pair in zip(*points, strict=True)]
    np.testing.assert_allclose(latent.log_det(*batch)[1:], latent.log_det(*points[1]))
    np.testing.assert_allclose(
        np.array(latent.coefficients(*batch))[:, 1:], latent.coefficients(*points[1])
    )


@pytest.mark.parametrize("text", ["rw2(u)", "seasonal(t, 4)", "rw2(t, over=rw1(u))"])
def test_the_r_inla_preset_leaves_directions_flat(text):
    model = compiled(text, "r-inla")
    assert model.terms[0].latent.flat_directions
    assert model.improper
    check_against_dense_algebra(model.terms[0].latent)
    check_against_dense_algebra(model.encode(NEW).terms[0].latent)


@pytest.mark.parametrize("text", ["rw1(u)", "rw2(u)", "rw2(t)", "rw2(t, cyclic=True)"])
def test_walks_have_typical_variance_one(text):
    matrix = compiled(text, "r-inla").terms[0].latent.structures()[0].toarray()
    assert np.log(np.linalg.pinv(matrix, 1e-10).diagonal()).mean() == pytest.approx(0, abs=1e-9)


def test_ar1_gaps_keep_their_length():
    times = np.unique(DATA["far"])
    expected = 4 * (-0.7) ** np.abs(times[:, None] - times)
    got = reported_covariance(compiled("ar1(far)").terms[0], [2, -0.7])
    np.testing.assert_allclose(got, expected, atol=1e-12)


def test_ar_obeys_the_yule_walker_equations():
    term = compiled("ar(t, 2)").terms[0]
    got = reported_covariance(term, [1, 0.6, -0.4])
    first, second = term.latent.derived(1, 0.6, -0.4).values()
    np.testing.assert_allclose(got, linalg.toeplitz(got[0]), atol=1e-12)
    np.testing.assert_allclose([*got[0, :2], second], [1, 0.6, -0.4])
    np.testing.assert_allclose(got[0, 2:], first * got[0, 1:-1] + second * got[0, :-2])


def test_bym2_mixes_noise_with_a_besag_field_scaled_by_component():
    adjacency, field = CONTEXT["W"].adjacency.toarray(), np.eye(7)
    for part in slice(0, 4), slice(4, 6):
        inverse = np.linalg.pinv((np.diag(adjacency.sum(1)) - adjacency)[part, part], 1e-10)
        field[part, part] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    got = reported_covariance(compiled("bym2(a, graph=W)").terms[0], [2, 0.3])
    np.testing.assert_allclose(got, 4 * (0.7 * np.eye(7) + 0.3 * field), atol=1e-10)


@pytest.mark.parametrize(("dimension", "edge"), [(1, 0.01), (2, 0.04)])
def test_matern_has_the_stated_sd_and_range(dimension, edge):
    points = np.array([[0, 0], [1, 1], [0, 1], [1, 0], [0.3, 0.5], [0.7, 0.5]])[:, :dimension]
    mesh, h = nl.Mesh.around(points, max_edge=edge), nl.Hyperparameter("h", nl.Exponential(1))
    field = nl.latent.Matern(mesh.mass, mesh.stiffness, dimension, h, h)
    matrix = sum(c * s for c, s in zip(field.coefficients(2, 0.4), field.structures(), strict=True))
    pair = mesh.basis(points[-2:]).toarray()
    got = pair @ sparse.linalg.spsolve(matrix.tocsc(), pair.T)
    np.testing.assert_allclose(got.diagonal(), 4, rtol=0.1)
    assert got[0, 1] / got[0, 0] == pytest.approx(0.14, abs=0.015)


@pytest.mark.parametrize("text", ["rw2(u)", "rw1(t)", "ar1(t)", "rw2(x)", "matern(x, z)"])
def test_units_and_row_order_change_no_default_prior(text):
    moved = DATA.assign(**{name: DATA[name] * 1e-6 + 1e-3 for name in "tuxz"})[::-1]
    found = []
    for data in DATA, moved:
        term = compiled(text, data=data).terms[0]
        start = [np.array([h.start]) for h in term.latent.hyperparameters]
        found.append(term.design @ (term.design @ covariance(term.latent, start)).T)
    np.testing.assert_allclose(found[1][::-1, ::-1], found[0], atol=1e-5 * found[0].max())


def test_monthly_dates_are_evenly_spaced():
    months = ["01-31", "02-29", "03-31", "04-30", "05-31"]
    assert list(compiled("rw1(day)").terms[0].labels) == [f"day[2020-{m}]" for m in months]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rw1()", r"form rw1\(t\)"),
        ("rw2(t, cyclc=True)", "no option 'cyclc'.*cyclic"),
        ("rw2(u, cyclic=True)", "length of the cycle"),
        ("rw2(x, bins=1)", "bins must be a whole number"),
        ("rw1(t * 0)", "one value only"),
        ("ar(t)", "needs p"),
        ("ar(u, 2)", "not whole steps"),
        ("seasonal(t, 12)", "at least 13"),
        ("besag(a)", "needs graph"),
        ("besag(a, graph=M)", "must be an nl.Graph"),
        ("bym2(g, graph=W)", "'p', 'q', which the graph lacks"),
        ("matern(t, z, mesh=M)", "outside the mesh.*in row"),
        ("matern(x, mesh=M)", "2 coordinates"),
        ("generic(a)", "either precision=Q or model=M"),
        ("ar1(t, over=g)", "over= must be a call"),
        ("rw1(t) + ar1(t)", "name="),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(nl.NestlapError, match=message):
        compiled(text)


def test_new_rows_between_steps_or_far_away_are_refused():
    with pytest.raises(nl.DataError, match="whole steps"):
        compiled("ar1(t)").encode({"t": [2.5]})
    with pytest.raises(nl.LimitError, match="limit of 20,000"):
        compiled("rw2(t)").encode({"t": [1e12]})


@pytest.mark.parametrize("text", [text for text in TERMS if "many" not in text])
def test_fit_and_prediction_match_gaussian_process_algebra(text):
    # Narrow priors hold every hyperparameter still, which leaves one multivariate normal.
    latent = compiled(text).terms[0].latent
    values = values_of(latent)
    held = {h.name: value[0] for h, value in zip(latent.hyperparameters, values, strict=True)}
    priors = {n: nl.Uniform(v - 1e-5, v + 1e-5) for n, v in (held | {"sigma": 1}).items()}
    fit = nl.fit(f"y ~ 0 + {text}", DATA, context=CONTEXT, priors=priors)
    rows = compiled(text).encode(NEW)
    old, new = rows.terms[0].design, rows.designs[0]
    prior = covariance(rows.terms[0].latent, values)
    marginal, cross = old @ prior @ old.T + np.eye(ROWS), new @ prior @ old.T
    expected = stats.multivariate_normal(cov=marginal).logpdf(DATA["y"])
    assert fit.log_evidence.value == pytest.approx(expected, abs=0.01)
    gain, got = np.linalg.solve(marginal, cross.T).T, fit.predict(NEW)
    np.testing.assert_allclose(got["mean"], gain @ DATA["y"], atol=1e-3)
    variances = (new @ prior @ new.T - gain @ cross.T).diagonal()
    np.testing.assert_allclose(got["sd"], np.sqrt(variances), rtol=2e-3)


def test_a_users_latent_model_fits_like_the_term_that_it_copies():
    own = nl.latent.IID(2, nl.Hyperparameter("width", nl.Exponential(1)))
    got = nl.fit("y ~ generic(g, model=M, labels=['p', 'q'])", DATA, context={"M": own})
    expected = nl.fit("y ~ (1 | g)", DATA, priors={"g.sd": nl.Exponential(1)})
    assert got.log_evidence.value == pytest.approx(expected.log_evidence.value, abs=5e-3)
