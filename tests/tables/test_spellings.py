"""A fitted group is the same group however its label is spelt, or else the label is refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nestlap as nl
from nestlap.compiler import compile_model

HOURS = pd.date_range("2023-06-01", periods=4, freq="6h")
DAYS = pd.date_range("2023-06-01", periods=4)
OSLO = HOURS.tz_localize("Europe/Oslo")
TENTHS = np.array([0.1, 0.2, 0.3, 0.4])
TERMS = ["(1 | g)", "(1 + t | g)", "(1 | g:h)", "(1 | C(g))", "iid(g)", "ar1(t, replicate=g)"]
TERMS += ["ar1(t, over=iid(g))", "C(g)", "jzs"]
#: The fitted labels, and the first of them in another spelling.
SAME = {
    "midnight": (HOURS, HOURS[:1]),
    "unit": (HOURS.as_unit("ns"), HOURS[:1].as_unit("s")),
    "date": (HOURS, [datetime.date(2023, 6, 1)]),
    "polars date": (HOURS, pl.Series([datetime.date(2023, 6, 1)])),
    "date text": (HOURS, ["2023-06-01"]),
    "time text": (DAYS, ["2023-06-01T00:00:00"]),
    "fitted text": (HOURS.astype(str), HOURS[:1]),
    "zone": (OSLO, OSLO[:1].tz_convert("Asia/Tokyo")),
    "zone text": (OSLO, ["2023-06-01 00:00+02:00"]),
    "zoned categories": (pd.Categorical(OSLO), OSLO[:1]),
    "periods": (pd.Categorical(pd.period_range("2023-06", periods=4, freq="M")), DAYS[:1]),
    "duration": (HOURS - HOURS[0], [datetime.timedelta(0)]),
    "lost zeros": (["007", "008", "010", "x"], [7]),
    "added zeros": ([7, 8, 9, 10], ["0007"]),
    "decimal point": ([7, 8, 9, 10], ["7.0"]),
    "truth": ([False, True] * 2, [0]),
    "number": ([0, 1, 2, 3], [False]),
    "truth text": ([False, True] * 2, ["FALSE"]),
    "single": (TENTHS, TENTHS[:1].astype("f4")),
    "double": (TENTHS.astype("f4"), TENTHS[:1]),
    "long": (2**60 + 1 + 4096 * np.arange(4), [float(2**60)]),
}
UNCLEAR = {
    "case": (list("abcd"), ["A"]),
    "declared case": (pd.Categorical(list("abcd")), pd.Categorical(["a "])),
    "inner zeros": (["s01", "s02", "s03", "s04"], ["s1"]),
    "codes": (["1.1", "1.2", "1.3", "1.4"], ["1.10"]),
    "two candidates": (["1", "01", "2", "3"], [1]),
    "two spellings": ([1, 2, 3, 4], ["1", "01"]),
    "no zone": (OSLO, HOURS[:1]),
    "a zone": (HOURS, OSLO[:1]),
    "written date": (DAYS, ["01/06/2023"]),
    "fitted written date": (DAYS.strftime("%d %b %Y"), DAYS[:1]),
    "unpadded date": (DAYS.strftime("%d.%m.%Y"), ["1.6.2023"]),
    "date as a number": (DAYS, [20230601]),
    "cut digits": (
        HOURS + pd.Timedelta(1500, "us"),
        (HOURS[:1] + pd.Timedelta("1ms")).as_unit("ms"),
    ),
}
NEW = {
    "later": (HOURS, DAYS[1:2]),
    "word": (HOURS, ["another"]),
    "number": (["001", "002", "003", "004"], [10]),
    "near": (TENTHS, [0.100000002]),
    "long": (2**60 + np.arange(4), [2**60 + 5]),
    "declared": (list("abcd"), pd.Categorical(["A"], ["A", "a"])),
    "tens": (["s1", "s2", "s3", "s4"], ["s10"]),
}


def model(term, labels, **options):
    rows = np.arange(24)
    data = {"y": np.sin(rows), "g": pd.Series(labels).array[rows % 4], "t": rows // 4, "h": "u"}
    if term == "jzs":
        term, options = "(1 | g)", {"priors": "jzs"}
    return compile_model(f"y ~ {term}", data, **options)


def first_row(compiled, labels):
    design = compiled.encode({"g": labels, "t": 0, "h": "u"}).designs[-1]
    return dense(design)[0].tolist()


def dense(design):
    return design.toarray() if hasattr(design, "toarray") else design


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("case", SAME)
def test_another_spelling_is_the_fitted_group(term, case):
    fitted, new = SAME[case]
    compiled = model(term, fitted)
    assert first_row(compiled, new) == dense(compiled.terms[-1].design)[0].tolist()


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("case", UNCLEAR)
def test_a_label_that_may_be_a_fitted_one_is_refused(term, case):
    fitted, new = UNCLEAR[case]
    compiled = model(term, fitted)
    with pytest.raises(nl.DataError):
        first_row(compiled, new)


@pytest.mark.parametrize("case", NEW)
def test_other_labels_are_new_groups(case):
    fitted, new = NEW[case]
    assert first_row(model("(1 | g)", fitted), new) == [0, 0, 0, 0, 1]


def test_areas_are_matched_by_value():
    graph = nl.Graph.from_edges([("01", "02"), ("02", "03"), ("03", "04"), ("04", "05")])
    compiled = model("besag(g, graph=W)", [1, 2, 3, 4], context={"W": graph})
    assert first_row(compiled, [5]) == first_row(compiled, ["05"]) == [0, 0, 0, 0, 1]


def test_a_comparison_sees_the_fitted_spelling():
    compiled = model("I(g == '02')", ["01", "02", "03", "04"])
    assert first_row(compiled, [2]) == dense(compiled.terms[0].design)[1].tolist()


def test_marginal_means_of_times_with_a_zone():
    fit = nl.fit("y ~ C(g)", {"y": np.sin(np.arange(24)), "g": OSLO.repeat(6)})
    assert fit.marginal_means("g").index.tolist() == OSLO.tolist()
