"""A CSV, saved again as people and spreadsheets do, gives the same model or names the cause."""

import io

import numpy as np
import pandas as pd
import pytest

from nestlap import datasets
from nestlap.compiler import compile_model
from nestlap.errors import DataError

DATA = datasets.kidney().assign(patient=lambda d: d.patient.str[1:].astype(int))
TEXT = DATA.to_csv(index=False, lineterminator="\n")
HEADER, BODY = TEXT.split("\n", 1)


def with_cell(column, value):
    data = DATA.astype({column: object})
    data.loc[5, column] = value
    return data.to_csv(index=False)


def model(text):
    data = pd.read_csv(io.BytesIO(text.encode()))
    return compile_model("log(time) ~ age * sex + (1 | patient)", data)


SAME = {
    "windows lines": TEXT.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + TEXT,
    "all quoted": DATA.to_csv(index=False, quoting=1),
    "row numbers": DATA.to_csv(),
    "empty rows": f"{HEADER}\n,,,,\n{BODY},,,,\n\n,,,,\n",
    "empty columns": TEXT.replace("\n", ",,\n"),
    "reordered columns": DATA.iloc[:, ::-1].to_csv(index=False),
    "whole numbers as decimals": DATA.astype({"patient": float, "time": float}).to_csv(index=False),
    "exponents": DATA.to_csv(index=False, float_format="%.12E"),
}
REFUSED = {
    "semicolons": (DATA.to_csv(index=False, sep=";"), "sep=';'"),
    "tabs": (DATA.to_csv(index=False, sep="\t"), r"sep='\\t'"),
    "decimal commas": (DATA.to_csv(index=False, decimal=","), "'age'.*decimal=','"),
    "title": ("Kidney study\n" + TEXT, "title"),
    "padded title": ("Kidney study,,,,\n,,,,\n" + TEXT, "header=2"),
    "separator line": ("sep=,\n" + TEXT, "title"),
    "no header": (BODY, "no header"),
    "capitals": (f"{HEADER.upper()}\n{BODY}", "Did you mean 'TIME'"),
    "spaces after commas": (TEXT.replace(",", ", "), "Did you mean ' age'"),
    "two files joined": (TEXT + TEXT, "header is repeated"),
    "total row": (TEXT + "7724,58,,,\n", "'age' is missing in row 76"),
    "dash": (with_cell("age", "-"), r"'age'.*na_values=\['-'\]"),
    "spreadsheet error": (with_cell("age", "#DIV/0!"), "'age'.*#DIV/0!"),
    "not available": (with_cell("age", "n/a"), "'age' is missing in row 5"),
    "unit": (with_cell("time", "12 days"), "'time'.*'12 days'"),
    "capital level": (with_cell("sex", "Male"), "'Male' and 'male'"),
    "trailing space": (with_cell("sex", "male "), "'male' and 'male '"),
}


@pytest.mark.parametrize("name", SAME)
def test_harmless_changes_give_the_same_model(name):
    got, want = model(SAME[name]), model(TEXT)
    assert got.response_key == want.response_key
    assert (got.priors, got.notes) == (want.priors, want.notes)
    for term, expected in zip(got.terms, want.terms, strict=True):
        assert list(term.labels) == list(expected.labels)
        assert abs(term.design - expected.design).max() < 1e-10
    np.testing.assert_allclose(got.terms[0].report, want.terms[0].report, atol=1e-10)


@pytest.mark.parametrize("name", REFUSED)
def test_other_changes_name_their_cause(name):
    text, message = REFUSED[name]
    with pytest.raises(DataError, match=message):
        model(text)
