import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from nestlap import datasets
from nestlap.compiler import compile_model
from nestlap.errors import DataError, LimitError, ModelError, NestlapWarning
from nestlap.latent.correlated import Correlated
from nestlap.priors import (
    CORRELATION,
    LKJ,
    Exponential,
    Flat,
    HalfT,
    Hyperparameter,
    InverseGamma,
    LogFlat,
    Normal,
)

rng = np.random.default_rng(1)
ROWS = 90
DATA = pd.DataFrame(
    {
        "y": rng.normal(5, 2, ROWS),
        "x": rng.normal(3, 2, ROWS),
        "z": rng.normal(-1, 0.5, ROWS),
        "a": rng.choice(["u", "v", "w"], ROWS),
        "b": rng.choice(["lo", "hi"], ROWS),
        "g": rng.integers(6, size=ROWS),
    }
)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def values_at(latent, step=0.3):
    """Hyperparameters some way from their starts, each by another amount."""
    parameters = enumerate(latent.hyperparameters, 1)
    return [h.natural(np.array(h.start_theta + step / k)) for k, h in parameters]


def precision(latent, values):
    parts = zip(latent.coefficients(*values), latent.structures(), strict=True)
    return sum(c * dense(s) for c, s in parts)


def log_density(latent, x):
    deviation, rank = x - latent.mean(), latent.size - latent.flat_directions
    quadratic = deviation @ precision(latent, []) @ deviation
    return (latent.log_det() - rank * np.log(2 * np.pi) - quadratic) / 2


def predictor_prior(terms, designs):
    """The prior mean and covariance of the predictor."""
    mean, covariance = 0, 0
    for term, design in zip(terms, map(dense, designs), strict=True):
        mean = mean + design @ term.latent.mean()
        q = precision(term.latent, values_at(term.latent))
        covariance = covariance + design @ np.linalg.solve(q, design.T)
    return mean, covariance


def fingerprint(model):
    """The log density of the data and of θ, away from the starts."""
    mean, covariance = predictor_prior(model.terms, [term.design for term in model.terms])
    covariance += model.likelihood.sigma.start**2 * np.eye(len(mean))
    parameters = [h for term in model.terms for h in term.latent.hyperparameters]
    prior = sum(h.log_prior(np.array(h.start_theta + 0.3)) for h in parameters)
    return prior + stats.multivariate_normal(mean, covariance).logpdf(model.y)


CHANGES = {
    "large x": lambda d: d.assign(x=d.x * 1e6),
    "small x": lambda d: d.assign(x=d.x * 1e-6),
    "shuffled": lambda d: d.sample(frac=1, random_state=0).reset_index(drop=True),
    "renamed": lambda d: d.replace({"u": "zz", "lo": "a"}).assign(g=-d.g),
    "shifted": lambda d: d.assign(x=d.x + 1e6, z=d.z - 1e6),
    "shifted y": lambda d: d.assign(y=d.y + 1e6),
}
HIERARCHICAL = [
    "y ~ a * x * z + (1 | g/b)",
    "y ~ 0 + a + a:x + (1 + x | g)",
    "y ~ poly(x, 2) + (x * b + a | g)",
]
OTHERS = ["y ~ 0 + x + (x || g)", "y ~ x:z + a:b:x + (0 + x | g)"]


@pytest.mark.parametrize(
    ("formula", "change"),
    [*product(HIERARCHICAL, CHANGES), *product(OTHERS, [c for c in CHANGES if "shift" not in c])],
)
def test_default_priors_ignore_units_origins_order_and_names(formula, change):
    changed = fingerprint(compile_model(formula, CHANGES[change](DATA)))
    assert changed == pytest.approx(fingerprint(compile_model(formula, DATA)), abs=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("formula", HIERARCHICAL + OTHERS)
def test_default_priors_follow_the_unit_of_the_response(formula, unit):
    scaled = fingerprint(compile_model(formula, DATA.assign(y=DATA.y * unit)))
    expected = fingerprint(compile_model(formula, DATA)) - ROWS * np.log(unit)
    assert scaled == pytest.approx(expected, abs=1e-6)


def test_a_default_prior_does_not_depend_on_other_terms():
    small = compile_model("y ~ x + a", DATA).coefficient_priors
    large = compile_model("y ~ z * b + a + x + (1 | g)", DATA).coefficient_priors
    for name in ("x", "a[T.v]"):
        assert small[name].sd == pytest.approx(large[name].sd)
    assert small["x"].sd == pytest.approx(2.5 * DATA.y.std() / DATA.x.std())


def test_rows_without_a_response_change_nothing():
    formula = "y ~ a * scale(x) + poly(z, 2) + (x | g)"
    gaps = DATA.assign(y=DATA.y.where(DATA.index >= 10))
    model, expected = compile_model(formula, gaps), compile_model(formula, gaps.dropna())
    assert np.isnan(model.y[:10]).all()
    assert model.priors == expected.priors
    assert model.response_key == expected.response_key
    for term, other in zip(model.terms, expected.terms, strict=True):
        np.testing.assert_allclose(dense(term.design)[10:], dense(other.design), atol=1e-12)


@pytest.mark.parametrize("shift", [0, 1e4])
def test_stated_priors_are_densities_on_the_reported_coefficients(shift):
    priors = {"Intercept": Flat(), "fixed": Normal(1, 3), "x": Normal(-2, 0.5), "a[T.v]": Flat()}
    term = compile_model("y ~ a * x", DATA.assign(x=DATA.x + shift), priors=priors).terms[0]
    beta = np.arange(6.0)
    expected = stats.norm([1, -2, 1, 1], [3, 0.5, 3, 3]).logpdf(beta[2:]).sum()
    got = log_density(term.latent, np.linalg.solve(term.report, beta))
    assert got - np.linalg.slogdet(term.report).logabsdet == pytest.approx(expected, abs=1e-5)
    moved = term.report @ term.latent.null_space()
    np.testing.assert_allclose(moved, np.eye(6)[:, :2], atol=1e-9)


def test_a_stated_prior_leaves_the_default_of_the_others():
    data = DATA.assign(x=DATA.x + 1e6)
    default = compile_model("y ~ a + x", data).coefficient_priors
    for name in ("Intercept", "a[T.v]"):
        model = compile_model("y ~ a + x", data, priors={name: Normal(1, 7)})
        term = model.terms[0]
        covariance = term.report @ np.linalg.inv(term.latent.precision) @ term.report.T
        sds = dict(zip(term.labels, np.sqrt(np.diag(covariance)), strict=True))
        assert sds[name] == pytest.approx(7, rel=1e-3)
        for other in ("x", "a[T.w]"):
            assert sds[other] == pytest.approx(default[other].sd, rel=1e-3)
            assert model.coefficient_priors[other].sd == pytest.approx(default[other].sd)


def test_improper_priors_are_shared_only_on_the_same_column():
    def improper(formula, data=DATA, priors=None):
        priors = priors or {"Intercept": Flat(), "x": Flat()}
        return compile_model(formula, data, priors=priors).improper

    assert improper("y ~ x") == improper("y ~ x + a", DATA[::-1])
    assert improper("y ~ x")["x"] != improper("y ~ x", DATA.assign(x=DATA.x * 2))["x"]
    assert improper("y ~ 1", priors="r-inla") == {"Intercept": improper("y ~ x")["Intercept"]}


def test_response_keys():
    def key(formula, data):
        return compile_model(formula, data, missing="drop").response_key

    data = DATA.assign(copy=DATA.y, mixed=DATA.y.to_numpy()[::-1])
    own = key("y ~ x", data)
    assert own == key("y ~ 1", CHANGES["shuffled"](data)) == key("y ~ 1", data)
    assert own == key("copy ~ 1", data[::-1])
    assert own != key("mixed ~ x", data)
    assert own != key("I(2 * y) ~ x", data)
    assert own != key("y ~ x", data.assign(x=data.x.where(data.index > 0)))


@pytest.mark.parametrize("priors", [None, {"g.cor": LKJ(3)}, "r-inla"])
@pytest.mark.parametrize("bar", ["x + z | g", "b | g", "0 + a | g", "x + z || g"])
def test_reported_group_parameters_describe_the_reported_effects(bar, priors):
    priors = None if "||" in bar and isinstance(priors, dict) else priors
    term = compile_model(f"y ~ ({bar})", DATA, priors=priors).terms[1]
    latent, values = term.latent, values_at(term.latent, 0.8)
    q, report = precision(latent, values), dense(term.report)
    assert latent.log_det(*values) == pytest.approx(np.linalg.slogdet(q).logabsdet)

    effects = [label[4:-1] for label in term.labels if label.startswith("g[0,")]
    covariance = (report @ np.linalg.inv(q) @ report.T)[: len(effects), : len(effects)]
    sds = np.sqrt(np.diag(covariance))
    expected = {f"g.sd[{effect}]": sd for effect, sd in zip(effects, sds, strict=True)}
    for i, j in zip(*np.triu_indices(len(effects) * ("||" not in bar), 1), strict=True):
        expected[f"g.cor[{effects[i]},{effects[j]}]"] = covariance[i, j] / sds[i] / sds[j]
    own = {h.name: v for h, v in zip(latent.hyperparameters, values, strict=True) if h.reported}
    assert own | latent.derived(*values) == pytest.approx(expected)

    fixed = compile_model(f"y ~ {bar.split('|')[0]}", DATA).terms[0]
    columns = (dense(term.design) @ np.linalg.inv(report)).reshape(ROWS, 6, -1)
    raw = fixed.design @ np.linalg.inv(fixed.report)
    np.testing.assert_allclose(columns[np.arange(ROWS), DATA.g], raw, atol=1e-10)


def test_partial_correlations_make_the_lkj_prior():
    latent = compile_model("y ~ (0 + a + x | g)", DATA, priors={"g.cor": LKJ(1.5)}).terms[1].latent
    draws = np.random.default_rng(0)
    partials = [2 * draws.beta(*[h.prior.eta] * 2, 20_000) - 1 for h in latent.partials.values()]
    last = latent.derived(*np.ones(4), *partials)["g.cor[a[w],x]"]
    # Under LKJ(eta) in k dimensions, every correlation is Beta(eta − 1 + k/2) on (−1, 1).
    assert stats.kstest(last, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 0.01


def test_correlated_effects_broadcast_over_a_batch():
    sd, cor = Hyperparameter("s", Exponential(1)), Hyperparameter("r", LKJ(1), CORRELATION)
    latent = Correlated(2, (sd, sd), {(0, 1): cor})
    batch = np.array([[1.0, 2.0], [0.5, 3.0], [-0.3, 0.9]])
    for point, got in zip(batch.T, np.transpose(latent.coefficients(*batch)), strict=True):
        covariance = np.outer(point[:2], point[:2]) * [[1, point[2]], [point[2], 1]]
        np.testing.assert_allclose(got, np.linalg.inv(covariance)[[0, 1, 0], [0, 1, 1]])


def test_bars_on_one_grouping_make_one_term():
    term = compile_model("y ~ (1 | g) + (0 + x | g)", DATA).terms[1]
    assert [h.name for h in term.latent.hyperparameters] == ["g.sd", "g.sd[x]"]
    assert term.labels[:2] == ["g[0,Intercept]", "g[0,x]"]


@pytest.mark.parametrize(
    ("formula", "priors"),
    [("y ~ a * x + (x | g) + (1 | g:b)", None), ("y ~ a * x + (1 | g) + (1 | g:a)", "jzs")],
)
def test_new_groups_are_as_if_they_had_been_rows_without_a_response(formula, priors):
    new = DATA.head(4).assign(g=[0, 77, 77, -5], y=np.nan).set_axis(list("pqrs"))
    model = pickle.loads(pickle.dumps(compile_model(formula, DATA, priors=priors)))
    assert all(a is b for a, b in zip(model.encode(DATA[:3]).terms, model.terms, strict=True))
    rows = model.encode(new.drop(columns="y"))
    assert rows.index.tolist() == list("pqrs")
    assert all(
        len(t.labels) == dense(t.report).shape[0] for t in rows.terms if t.report is not None
    )

    joined = compile_model(formula, pd.concat([DATA, new]), priors=priors)
    pairs = zip(rows.terms, rows.designs, strict=True)
    designs = [np.vstack([dense(term.design), dense(design)]) for term, design in pairs]
    proper = slice(priors == "jzs", None)
    got = predictor_prior(rows.terms[proper], designs[proper])
    expected = predictor_prior(joined.terms[proper], [t.design for t in joined.terms[proper]])
    np.testing.assert_allclose(got[1], expected[1], atol=1e-9)


def test_encoding_options_and_errors():
    formula = "incidence ~ period + offset(log(size)) + (1 | herd)"
    model = compile_model(formula, datasets.cbpp(), family="binomial", trials="size")
    rows = model.encode({"period": ["p2"], "size": [7]}, exclude=True)
    assert rows.designs[1].shape == (1, 15) and rows.designs[1].nnz == 0
    np.testing.assert_equal(rows.y, [[np.nan], [7]])
    assert rows.offset == pytest.approx(np.log(7))
    with pytest.raises(DataError, match=r"'period' is 'P2' in row 0.*Did you mean 'p2'"):
        model.encode({"period": ["P2"], "size": [7]}, exclude="herd")
    with pytest.raises(DataError, match="no column 'herd'"):
        model.encode({"period": ["p2"], "size": [7]})
    with pytest.raises(DataError, match="'h01' and 'H01'"):
        model.encode({"period": ["p2"], "size": [7], "herd": ["H01"]})
    with pytest.raises(ModelError, match="Did you mean 'herd'"):
        model.encode({"period": ["p2"], "size": [7]}, exclude=["herds"])


def test_the_jzs_preset_has_the_covariance_of_its_definition():
    priors = {"preset": "jzs", "g.g": InverseGamma(0.5, 2)}
    model = compile_model("y ~ a * b + x + z + (1 | g) + (1 | g:a)", DATA, priors=priors)

    def same(column):
        return np.equal.outer(*[DATA[column].to_numpy(object)] * 2).astype(float)

    a, b, x = same("a") - 1 / 3, same("b") - 1 / 2, DATA[["x", "z"]] - DATA[["x", "z"]].mean()
    expected = {"Intercept": 1, "a": a, "b": b, "a:b": a * b, "g": same("g"), "g:a": same("g") * a}
    expected["covariates"] = ROWS * x.to_numpy(float) @ np.linalg.pinv(x.to_numpy(float))
    assert {term.name for term in model.terms} == set(expected)
    for term in model.terms:
        design = dense(term.design)
        np.testing.assert_allclose(design @ design.T, expected[term.name], atol=1e-10)
    assert model.priors["g.g"] == "InverseGamma(0.5, 2)"
    assert model.priors["a:b.g"] == "InverseGamma(0.5, 0.125)"
    assert model.priors["covariates.g"] == "InverseGamma(0.5, 0.0625)"
    cells = model.terms[3]
    rows = [cells.labels.index(f"a[{i}]:b[{j}]") for i, j in zip(DATA.a, DATA.b, strict=True)]
    np.testing.assert_allclose(cells.report[rows], cells.design)


def test_arguments_compile_to_the_same_model():
    data = DATA.assign(a=pd.Categorical(DATA.a, list("wvu")), x=DATA.x.where(DATA.index > 2))
    model = compile_model("y ~ a + x + (1 | g)", data, missing="drop")
    again = compile_model(**model.arguments)
    assert again.index.equals(model.index)
    assert again.terms[0].labels == ["Intercept", "a[T.v]", "a[T.u]", "x"]
    assert fingerprint(again) == fingerprint(model)


def test_a_group_for_each_gaussian_row_is_pointed_out():
    with pytest.warns(NestlapWarning, match="'x' has only one row"):
        compile_model("y ~ (1 | x)", DATA)


def test_collinear_columns_are_named():
    data = DATA.assign(w=2 * DATA.x + 1e6, one=0.1)
    with pytest.warns(NestlapWarning, match="columns 'Intercept', 'x', 'w' are collinear"):
        compile_model("y ~ x + z + w", data)
    with pytest.warns(NestlapWarning, match="columns 'Intercept', 'one' are"):
        compile_model("y ~ x + one", data, priors="r-inla")
    with pytest.warns(NestlapWarning, match=r"'a\[T.w\]:b\[T.lo\]' are"):
        compile_model("y ~ a * b", data.query("a != 'w' or b != 'lo'"))
    with pytest.raises(ModelError, match=r"improper.*'x', 'w'"):
        compile_model("y ~ x + w", data, priors={"Intercept": Flat(), "fixed": Flat()})


@pytest.mark.parametrize(
    ("formula", "priors", "error", "message"),
    [
        ("y ~ (1 | g)", {"g.sdd": Exponential(1)}, ModelError, "Did you mean 'g.sd'"),
        ("y ~ x", {"x": HalfT(1, 1)}, ModelError, "'x' must be nl.Normal"),
        ("y ~ x", {"x": (0, 1)}, ModelError, "must be a nestlap prior"),
        ("y ~ x", "rinla", ModelError, "Did you mean 'r-inla'"),
        ("y ~ x", Normal(0, 1), ModelError, "or a dict"),
        ("y ~ (1 | g)", {"g.sd": LogFlat()}, ModelError, "improper"),
        ("y ~ (x + z | g)", {"g.cor[x,z]": LKJ(1)}, ModelError, "one prior"),
        ("y ~ (1 | b)", {"b.sd": Flat()}, ModelError, "two groups"),
        ("I(y * 1e120) ~ x", None, DataError, "Rescale"),
        ("y ~ I(x * 1e-120)", None, DataError, "Rescale"),
        ("y ~ sigma", None, ModelError, "both be called 'sigma'"),
        ("y ~ 0 + a + (1 | a)", None, ModelError, r"both be called 'a\["),
        ("y ~ (1 | g) + (x | g)", None, ModelError, "twice"),
        ("y ~ (1 | one)", None, DataError, "only one level"),
        ("y ~ one", None, DataError, "only one level"),
        ("y ~ (C(x) | g)", None, LimitError, "90 effects"),
        ("y ~ 0 + x", "jzs", ModelError, "intercept"),
        ("y ~ x + sigma", "jzs", DataError, "'sigma' is constant or collinear"),
    ],
)
def test_bad_models(formula, priors, error, message):
    with pytest.raises(error, match=message):
        compile_model(formula, DATA.assign(sigma=2 * DATA.x, one="k"), priors=priors)
