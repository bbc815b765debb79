"""A Series is matched by its index, wherever one is accepted."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nestlap as nl
from nestlap import posteriors
from nestlap.tables import by_index

RNG = np.random.default_rng(5)
DATA = pd.DataFrame(
    {"g": np.arange(30) % 5 + 1, "x": RNG.normal(size=30), "y": RNG.normal(size=30)},
    index=RNG.permutation(30),
)
DATA["y"] += DATA["g"]
MIXED = DATA.sort_values("x")


@pytest.fixture(scope="module")
def fit():
    return nl.fit("y ~ x + (1 | g)", DATA)


@pytest.mark.parametrize(
    ("labels", "rows", "expected"),
    [
        ("cab", "abc", [1, 2, 0]),
        ("cab", "bc", [2, 0]),
        ("ab", "abba", [0, 1, 1, 0]),
        ("aab", "aab", [0, 1, 2]),
        (range(3), "cab", [0, 1, 2]),
        (range(3), [2, 0, 1], [2, 0, 1]),
        ([(1, "a"), (0, "b")], [(0, "b"), (1, "a")], [1, 0]),
        ("aab", "aba", "repeated"),
        (range(4), [0, 1, 0, 1], "repeated"),
        (range(3), [0, 2, 5], "lacks 5"),
        ("xyz", "abc", "lacks 'a'"),
        (range(2), "abc", "lacks 'a'"),
    ],
)
def test_matching(labels, rows, expected):
    values, rows = pd.Series(range(len(labels)), pd.Index(list(labels))), pd.Index(list(rows))
    if isinstance(expected, str):
        with pytest.raises(nl.DataError, match=expected):
            by_index(values, rows, "It")
    else:
        assert by_index(values, rows, "It").tolist() == expected


@pytest.mark.parametrize("scale", ["link", "response", "observation"])
def test_thresholds_of_rows(fit, scale):
    new = DATA.iloc[3:12]
    expected = fit.exceedance(new["y"].to_numpy(), new, scale=scale)
    assert fit.exceedance(MIXED["y"], new, scale=scale).equals(expected)


def test_thresholds_of_elements(fit):
    limits = pd.Series([-2.0, -1, 0.5, 1, 2], range(1, 6))
    expected = fit.exceedance(limits.to_numpy(), term="g")
    for given in (limits, limits.set_axis(expected.index)):
        assert fit.exceedance(given[::-1], term="g").equals(expected)
    with pytest.raises(nl.DataError, match=r"lacks 'g\[5\]'"):
        fit.exceedance(limits.reset_index(drop=True), term="g")


def test_groups_and_weights(fit):
    assert fit.criteria(MIXED["g"]).elpd_lgo == fit.criteria("g").elpd_lgo
    with pytest.raises(nl.DataError, match="index"):
        fit.criteria(DATA["g"].set_axis(DATA.index + 1))
    with pytest.raises(nl.ModelError, match="more than once"):
        fit.contrast(pd.Series([1, 2], ["x", "x"]))


def test_columns_of_a_dict_and_of_the_context(fit):
    columns = {"y": DATA["y"], "x": MIXED["x"], "g": MIXED["g"]}
    assert nl.fit("y ~ x + (1 | g)", columns).predict().equals(fit.predict())
    with pytest.raises(nl.DataError, match="'g' has no index"):
        nl.Model("y ~ x + (1 | g)", columns | {"g": DATA["g"].to_numpy()})
    context = {"times": lambda g, by: g * by, "w": MIXED["x"]}
    given = nl.fit("y ~ times(g, by=w)", DATA, context=context)
    assert given.log_evidence.value == approx(nl.fit("y ~ I(g * x)", DATA).log_evidence.value)


def test_pairs_and_statistics():
    for test in (nl.jzs.correlation, lambda x, y: nl.jzs.ttest(x, y, paired=True)):
        assert test(DATA["y"], MIXED["x"]).log_bf == test(DATA["y"], DATA["x"].array).log_bf
    found = nl.jzs.ttest_from_t(DATA["x"], MIXED["g"] * 9).log_bf
    assert found == approx(nl.jzs.ttest_from_t(DATA["x"].array, DATA["g"].array * 9).log_bf)


def test_arrays():
    term = nl.Term("mean", np.ones((30, 1)), nl.latent.Coefficients([nl.Normal(0, 9)]), fixed=True)
    noise = nl.likelihoods.Gaussian(nl.Hyperparameter("sigma", nl.Exponential(1)))
    plain = nl.ArrayModel(DATA["y"].to_numpy(), [term], noise, DATA["x"].to_numpy()).fit()
    labelled = nl.ArrayModel(DATA["y"], [term], noise, MIXED["x"]).fit()
    assert labelled.exceedance(MIXED["y"]).tolist() == plain.exceedance(DATA["y"].array).tolist()
    first, second = (posteriors.linear(one["y"], DATA[["x"]]) for one in (DATA, MIXED))
    assert first.log_density(np.ones(2)) == second.log_density(np.ones(2))


def test_new_labels_for_a_labelled_matrix():
    matrix = pd.DataFrame([[0, 1, 0], [1, 0, 0], [0, 0, 0]], list("abc"), list("abc"))
    names = pd.Series({"c": "island", "a": "north", "b": "south"})
    assert nl.Graph(matrix, names).nodes.tolist() == ["north", "south", "island"]
