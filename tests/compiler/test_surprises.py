"""Input that could give another model, or a meaningless number, without a word."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import nestlap as nl

FLAT = {"fixed": nl.Flat(), "Intercept": nl.Flat()}
rng, rows = np.random.default_rng(0), np.arange(36)
DATA = pd.DataFrame({"x": rng.normal(size=36), "t": rows // 3, "g": np.take(list("abc"), rows % 3)})
DATA["y"] = DATA.x + np.sin(DATA.t / 2) + rng.normal(0, 0.5, 36)
DATA["count"] = 1 + rng.poisson(3, 36)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ rw2(y)", "both sides"),
        ("y ~ x + (y | g)", "both sides"),
        ("y ~ x^3", r"poly\(x, 3\)"),
        ("y ~ x - offset(t)", "sign inside"),
        ("y ~ . - cuont", "Did you mean 'count'"),
        ("y ~ rw1(t, replicate='g')", "without quotes"),
        ("y ~ rw1(t, by=g)", "replicate= for a factor"),
        ("y ~ ar(t, order=2)", r"ar\(t, 2\)"),
        ("y ~ x:rw1(t)", "weights=x"),
        ("y ~ f(t, model='rw1')", r"rw1\(t\) for"),
    ],
)
def test_a_formula_that_means_something_else_gets_the_right_spelling(formula, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(formula, DATA)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {}}, "Did you mean 'priors'"),
        ({"offset": "t"}, "in the formula"),
        ({"family": "nbinomial"}, "Did you mean 'negative_binomial'"),
    ],
)
def test_options_of_other_packages(options, message):
    with pytest.raises(nl.ModelError, match=message):
        nl.fit("count ~ x", DATA, **options)


@pytest.mark.parametrize(
    ("family", "response"),
    [
        ("poisson", DATA["count"] * (DATA.g != "b")),
        ("zero_inflated_poisson", DATA["count"] * (DATA.g != "b")),
        ("binomial", (DATA.g == "b") | (DATA.t % 2 == 0)),
        ("ordinal", np.where(DATA.g == "b", 2, DATA.t % 3)),
        ("weibull", DATA["count"]),
        ("cox", DATA["count"]),
    ],
)
def test_a_flat_prior_on_a_perfectly_predicted_group_is_improper(family, response):
    data = DATA.assign(y=response, died=DATA.g != "b")
    event = "died" if family in ("weibull", "cox") else None
    with pytest.raises(nl.ModelError, match=r"improper: with flat priors, 'g\[T.b\]' can"):
        nl.Model("y ~ x + g", data, family=family, event=event, priors=FLAT)
    proper = FLAT | {"g[T.b]": nl.Normal(0, 2)}
    model = nl.Model("y ~ x + g", data, family=family, event=event, priors=proper)
    assert "g[T.b]" not in model.improper


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separated_data_have_no_maximum_likelihood(link):
    for level in True, False:
        data = DATA.assign(y=np.where(DATA.g == "b", level, DATA.t % 2 == 0))
        with pytest.raises(nl.ModelError, match="no maximum"):
            nl.Model("y ~ g", data, family="binomial", link=link).fit_ml()


def test_one_row_among_many_decides_separation():
    x = np.linspace(-1, 1, 5001)
    data = pd.DataFrame({"x": x, "y": x > 0.2})
    with pytest.raises(nl.ModelError, match="improper"):
        nl.Model("y ~ x", data, family="binomial", priors=FLAT)
    data.loc[1, "y"] = True
    assert "x" in nl.Model("y ~ x", data, family="binomial", priors=FLAT).improper


def test_a_misspelt_label_in_new_rows_does_not_just_compare_unequal():
    with pytest.raises(nl.DataError, match="differ only in case"):
        nl.fit("y ~ I(g == 'a')", DATA).predict({"g": ["A"]})


def test_separation_agrees_with_a_linear_programme():
    rng, verdicts = np.random.default_rng(1), []
    for width in [1, 2, 3] * 25:
        x = rng.normal(size=(12, width))
        y = x.sum(axis=1) + rng.normal(0, 0.7, 12) > 0
        signed = np.where(y, 1, -1)[:, None] * x
        best = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(12), bounds=(-1, 1))
        verdicts.append(best.fun < -1e-7)
        data = pd.DataFrame(x).add_prefix("x").assign(y=y)
        options = {"family": "binomial", "priors": {"fixed": nl.Flat()}}
        if verdicts[-1]:
            with pytest.raises(nl.ModelError, match="improper"):
                nl.Model("y ~ 0 + .", data, **options)
        else:
            nl.Model("y ~ 0 + .", data, **options)
    assert 15 < sum(verdicts) < 60


@pytest.mark.parametrize(
    ("start", "step"), [("2020", "MS"), ("2020-03-24", "D"), ("2020-10-24 20:00", "h")]
)
def test_summer_time_leaves_a_series_evenly_spaced(start, step, tmp_path):
    times = pd.date_range(start, periods=14, freq=step, tz="Europe/Paris")
    plain = nl.fit("y ~ ar1(t)", DATA)
    nl.fit("y ~ ar1(t)", DATA.assign(t=times[DATA.t])).save(tmp_path / "fit")
    dated = nl.load(tmp_path / "fit")
    assert dated.log_evidence.value == pytest.approx(plain.log_evidence.value, abs=1e-6)
    for new in times[13:], times[13:].tz_convert("Asia/Tokyo"), list(times[13:].to_pydatetime()):
        np.testing.assert_allclose(dated.predict({"t": new}), plain.predict({"t": [13]}), atol=1e-5)
    with pytest.raises(nl.DataError, match="time zone in only one"):
        dated.predict({"t": times[13:].tz_localize(None)})


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_tables_keep_their_time_zone(library):
    module = pytest.importorskip(library)
    times = pd.date_range("2020", periods=12, freq="MS", tz="Europe/Paris")
    data = DATA.assign(t=times[DATA.t])
    table = module.from_pandas(data) if library == "polars" else module.table(data)
    assert nl.fit("y ~ rw1(t)", table).latent("t").index[6] == "t[2020-07-01]"


def test_tiny_shares_are_gamma_distributed():
    data = DATA.assign(y=1e-8 * np.exp(DATA.y / 2))
    beta, gamma = (nl.fit("y ~ x", data, family=name).summary() for name in ("beta", "gamma"))
    np.testing.assert_allclose(beta["mean"].iloc[:2], gamma["mean"].iloc[:2], atol=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_response_out_of_range_is_refused_as_such(unit):
    with pytest.raises(nl.DataError, match="too small"):
        nl.Model("y ~ x", DATA.assign(y=DATA.y * unit))


def test_predictions_never_hold_nan():
    fit = nl.fit("count ~ x + (1 | g)", DATA, family="poisson")
    with pytest.raises(nl.DataError, match="rows 1 are too large"):
        fit.predict({"x": [0, 1e300], "g": "a"})
    assert fit.predict({"x": [3000], "g": "a"}, scale="response").notna().all(axis=None)
    with pytest.raises(nl.DataError, match="exclude='g'"):
        fit.predict({"x": [0]})


@pytest.mark.parametrize(("prior", "start"), [(nl.Uniform(-1, 1), -0.5), (nl.Normal(0, 1), 0)])
def test_a_start_outside_the_default_domain_is_refused(prior, start):
    with pytest.raises(nl.ModelError, match="domain="):
        nl.Hyperparameter("b", prior, start=start)
    assert nl.Hyperparameter("b", prior, (-1, 1), start).bounds == (-1, 1)


def test_a_start_that_only_the_prior_excludes_is_moved():
    parameter = nl.Hyperparameter("s", nl.Uniform(2, 4))
    assert parameter.natural(parameter.start_theta) == 3
