"""Tables of models, inclusion Bayes factors, the classical analysis, and how results are shown."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from jzs.witness import by_grid, crossed, kernels, with_effects
from scipy import stats

from nestlap import datasets, jzs
from nestlap.errors import LimitError, NestlapError

SLEEP, PUZZLES = datasets.sleep(), datasets.puzzles()


def log_bfs(table):
    return dict(zip(table.models["terms"], table.models["log_bf"], strict=True))


def covariates(count, rows=30):
    rng = np.random.default_rng(count)
    data = pd.DataFrame(rng.normal(size=(rows, count)), columns=[f"x{k}" for k in range(count)])
    return data.assign(y=data["x0"] + rng.normal(size=rows))


def test_the_puzzles_table_has_its_exact_values():
    table = jzs.anova("RT ~ shape * color + (1 | ID)", PUZZLES)
    want = {
        ("shape", "color"): 2.47553332013,
        ("shape", "color", "shape:color"): 1.48980052914,
        ("shape",): 1.05251274183,
        ("color",): 1.05251274183,
    }
    assert log_bfs(table) == pytest.approx(want, abs=1e-7)
    assert table.models["log_bf"].is_monotonic_decreasing
    inclusion = table.inclusion.loc[["shape", "shape:color"], ["log_bf_all", "log_bf_matched"]]
    exact = [[1.19695667188, 1.33951827949], [-0.04801929733, -0.98573279099]]
    np.testing.assert_allclose(inclusion, exact, atol=1e-7)
    total = 1 + np.exp(list(want.values())).sum()
    np.testing.assert_allclose(table.models["probability"], table.models["bf"] / total)


@pytest.mark.parametrize(
    ("formula", "options", "count"),
    [
        ("y ~ a", {}, 1),
        ("y ~ a + b", {}, 4),
        ("y ~ a * b * c", {}, 18),
        ("y ~ a * b * c * d", {}, 166),
        ("y ~ a * b * c", {"models": "all"}, 127),
        ("y ~ a * b * c", {"models": "top"}, 7),
        ("y ~ a * b * c", {"models": "bottom"}, 7),
        ("y ~ a * b * c", {"interactions": 2}, 17),
        ("y ~ a * b + c", {"interactions": "formula"}, 9),
        ("y ~ a * b * c", {"keep": "b:a"}, 5),
    ],
)
def test_each_set_has_its_number_of_models(formula, options, count):
    table = jzs.anova(formula, crossed(0, a=2, b=2, c=2, d=2, r=2), **options)
    assert len(log_bfs(table)) == count


def test_top_and_keep_change_the_denominator():
    full = log_bfs(jzs.anova("RT ~ shape * color", PUZZLES, models="all"))
    whole = "shape", "color", "shape:color"
    for options, null in (({"models": "top"}, whole), ({"keep": ["color"]}, ("color",))):
        table = jzs.anova("RT ~ shape * color", PUZZLES, **options)
        assert table.null == f"RT ~ {' + '.join(null)}"
        for terms, log_bf in log_bfs(table).items():
            assert log_bf == pytest.approx(full[terms] - full[null], abs=1e-8)
    assert list(table.inclusion.index) == ["shape", "shape:color"]


def test_subject_adds_the_slopes_of_within_terms_but_the_highest():
    table = jzs.anova("RT ~ shape * color", PUZZLES, subject="ID")
    assert table.null == "RT ~ 1 + (1 | ID) + (1 | ID:shape) + (1 | ID:color)"
    assert log_bfs(table)["shape", "color", "shape:color"] == pytest.approx(0.321252204, abs=1e-7)
    for formula in ("extra ~ group", "extra ~ group + ID", "extra ~ group + (1 | ID)"):
        assert jzs.anova(formula, SLEEP, subject="ID").models["bf"][0] == pytest.approx(11.6795142)


def test_between_factors_get_no_slope_and_repeated_cells_keep_the_highest():
    data = crossed(0, ID=6, a=2, r=3)
    data["g"] = data["ID"] < "ID_3"
    assert jzs.anova("y ~ a * g", data, subject="ID").null == "y ~ 1 + (1 | ID) + (1 | ID:a)"


def test_numbers_are_factors_unless_named_as_covariates():
    data = with_effects(crossed(0, 0.9, a=3, b=2, r=5), a=1)
    coded = data.assign(a=data["a"].str[-1].astype(int))
    assert log_bfs(jzs.anova("y ~ a * b", coded)) == log_bfs(jzs.anova("y ~ a * b", data))
    table = log_bfs(jzs.anova("y ~ b + a", coded, covariates=["a"]))
    assert table == log_bfs(jzs.anova("y ~ b", coded, covariates="a"))
    assert set(table) == {("a",), ("b",), ("b", "a")}
    assert table["b", "a"] == pytest.approx(jzs.compare("y ~ a + b", "y ~ 1", coded).log_bf)


def test_regression_matches_a_dense_grid_and_compare():
    data = covariates(3)
    table = jzs.regression("y ~ x0 + x1 + x2", data)
    assert len(table.models) == 7
    for terms, log_bf in log_bfs(table).items():
        want = by_grid(data["y"], kernels(data, covariates=data[list(terms)]), 0.3, 22)
        assert log_bf == pytest.approx(want, abs=1e-7)
    top = log_bfs(jzs.regression("y ~ .", data, models="top", scale="wide"))
    pair = jzs.compare("y ~ x0 + x1", "y ~ .", data, covariate_scale=0.5)
    assert top["x0", "x1"] == pytest.approx(pair.log_bf, abs=1e-7)


def test_the_classical_sleep_table_has_its_published_values():
    table = jzs.anova("extra ~ group + (1 | ID)", SLEEP).classical
    assert table["sum_sq"].to_dict() == pytest.approx(
        {"ID": 58.078, "group": 12.482, "ID:group": 6.808}
    )
    assert table.loc["group", "F"] == pytest.approx(16.500881)
    assert table.loc["group", "p"] == pytest.approx(0.002833, abs=5e-7)
    assert table.loc["group", "generalised_eta_sq"] == pytest.approx(0.1613329)
    between = jzs.anova("extra ~ group", SLEEP).classical
    assert between.loc["group", "F"] == pytest.approx(3.462626761)


def test_a_mixed_designs_f_tests_are_t_tests_on_subject_scores():
    data = with_effects(crossed(1, ID=8, a=2, r=3), ID=1, ID_a=1)
    data["g"] = data["ID"] < "ID_4"
    table = jzs.anova("y ~ a * g", data, subject="ID").classical
    cells = data.pivot_table("y", ["g", "ID"], "a")
    for term, score in (("g", cells.sum(axis=1)), ("a:g", cells["a_1"] - cells["a_0"])):
        test = stats.ttest_ind(*(group for _, group in score.groupby("g")))
        assert list(table.loc[term, ["F", "p"]]) == pytest.approx([test.statistic**2, test.pvalue])
    assert table.loc[["g", "a", "a:g"], "error_term"].tolist() == ["ID", "ID:a", "ID:a"]


def test_executors_give_the_same_tables():
    data = with_effects(crossed(0, 0.9, ID=10, a=2, b=2), ID=1, a=1)
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    for executor in (ThreadPoolExecutor(2), processes):
        with executor:
            for analysis, *arguments in (
                (jzs.anova, "y ~ a * b + (1 | ID)", data),
                (jzs.regression, "y ~ .", covariates(4)),
            ):
                shared = log_bfs(analysis(*arguments, executor=executor))
                assert shared == pytest.approx(log_bfs(analysis(*arguments)), abs=1e-10)


def test_other_tables_and_incomplete_rows_give_the_same_result():
    polars = pytest.importorskip("polars")
    formula = "RT ~ shape * color + (1 | ID)"
    want = log_bfs(jzs.anova(formula, PUZZLES))
    columns = {name: list(PUZZLES[name]) for name in PUZZLES}
    assert log_bfs(jzs.anova(formula, polars.DataFrame(columns))) == want
    extra = pd.DataFrame({"RT": [np.nan, 3], "shape": ["new", None], "color": "x", "ID": "y"})
    table = jzs.anova(formula, pd.concat([PUZZLES, extra]), missing="drop")
    assert log_bfs(table) == pytest.approx(want)
    assert "Dropped 1 row" in repr(table)


def test_results_print_escape_labels_and_pickle():
    data = SLEEP.rename(columns={"group": "<b>"})
    formula = "extra ~ `<b>` + (1 | ID)"
    for result in (jzs.anova(formula, data), jzs.compare(formula, "extra ~ (1 | ID)", data)):
        assert "11.6" in repr(result)
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "The best 20 of 32 models" in repr(jzs.regression("y ~ .", covariates(5)))


def test_figures_show_the_results_own_numbers():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    test = jzs.ttest_from_t(2.5, 20, alternative="greater")
    prior, posterior = (line.get_ydata()[0] for line in test.plot().axes[0].lines[2:])
    assert prior / posterior == pytest.approx(test.bf, rel=1e-2)
    comparison = jzs.compare("extra ~ group + (1 | ID)", "extra ~ (1 | ID)", SLEEP)
    for result, scale in (
        (test, 2**-0.5),
        (comparison, 0.5),
        (jzs.correlation_from_r(0.4, 30), 1 / 3),
    ):
        curve = result.plot_sensitivity().axes[0].lines[0]
        assert np.interp(scale, *curve.get_data()) == pytest.approx(result.bf)
    pyplot.close("all")


def test_too_many_models_are_refused():
    with pytest.raises(LimitError, match="50,000 models"):
        jzs.anova("y ~ a*b*c*d*e*f", crossed(0, a=2, b=2, c=2, d=2, e=2, f=2))
    with pytest.raises(LimitError, match="50,000 models"):
        jzs.regression("y ~ .", covariates(40, rows=100))


def test_crossed_factors_past_the_limit_are_refused():
    rng = np.random.default_rng(0)
    data = {
        name: rng.integers(levels, size=20_000)
        for name, levels in [("a", 2), ("ID", 3000), ("item", 3000)]
    }
    with pytest.raises(LimitError, match="limit of 2,500"):
        jzs.anova("y ~ a + (1 | ID) + (1 | item)", data | {"y": rng.normal(size=20_000)})


ADDITIVE = with_effects(crossed(0, ID=6, a=2).assign(y=0.0), ID=1, a=1)
MEASURED = SLEEP.assign(age=np.arange(20), one="k", twice=2 * np.arange(20))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jzs.anova("extra ~ group", SLEEP.assign(extra=0.1)), "'extra' is constant"),
        (lambda: jzs.anova("extra ~ group", SLEEP[:1]), "one observation"),
        (lambda: jzs.anova("extra ~ group", SLEEP.assign(extra=np.inf)), "infinite"),
        (lambda: jzs.anova("extra ~ one", MEASURED), "'one' has only one level"),
        (lambda: jzs.anova("extra ~ group + age", MEASURED), r"covariates=\['age'\]"),
        (lambda: jzs.anova("extra ~ group", SLEEP, covariates="group"), "not numbers"),
        (lambda: jzs.anova("extra ~ group", SLEEP, subject="id"), "Did you mean 'ID'"),
        (lambda: jzs.anova("extra ~ group", MEASURED, subject="age"), "one row"),
        (lambda: jzs.anova("extra ~ group + ID + (1 | ID)", SLEEP), "both a fixed and a random"),
        (lambda: jzs.anova("extra ~ (1 | ID)", SLEEP), "no term to test"),
        (lambda: jzs.anova("extra ~ 0 + group", SLEEP), "intercept"),
        (lambda: jzs.anova("extra ~ group + ar1(ID)", SLEEP), "cannot be used"),
        (lambda: jzs.anova("extra ~ group + (group | ID)", SLEEP), r"\(1 \| ID:a\)"),
        (lambda: jzs.anova("extra ~ group", SLEEP, keep="grup"), "Did you mean 'group'"),
        (lambda: jzs.anova("extra ~ group", SLEEP, models="top").inclusion, "already tests"),
        (lambda: jzs.anova("extra ~ group + (1 | ID)", SLEEP[1:]).classical, "balanced"),
        (lambda: jzs.anova("y ~ a + (1 | ID)", ADDITIVE), "exactly"),
        (lambda: jzs.anova("y ~ a + (1 | ID)", ADDITIVE[1:]), "exactly"),
        (lambda: jzs.compare("extra ~ group", "age ~ 1", MEASURED), "different responses"),
        (lambda: jzs.compare("extra ~ group * ID", "extra ~ ID * group", SLEEP), "same model"),
        (lambda: jzs.regression("extra ~ age + group", MEASURED), "'group' is a factor"),
        (
            lambda: jzs.regression("extra ~ age + twice", MEASURED),
            "'twice' is constant or collinear",
        ),
        (lambda: jzs.regression("twice ~ age", MEASURED), "exactly"),
        (lambda: jzs.regression("y ~ .", covariates(4, rows=5)), "at least 6 rows"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(NestlapError, match=message):
        call()
