import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nestlap.errors import DataError, ModelError
from nestlap.tables import Labels, cross, read_column, read_table


def random_columns(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(20, 60))
    columns = {
        "number": rng.normal(size=rows).tolist(),
        "whole": rng.integers(-3, 10 ** rng.integers(1, 12), rows).tolist(),
        "flag": (rng.random(rows) < 0.5).tolist(),
        "text": rng.choice(["b", "a", "é", "c d"], rows).tolist(),
        "day": [datetime.date(2020, 1, int(day)) for day in rng.integers(1, 29, rows)],
    }
    for values in columns.values():
        for row in rng.choice(rows, rng.integers(3)):
            values[row] = None
    return columns


FORMS = {
    "dict": lambda columns: columns,
    "arrays": lambda columns: {name: np.array(values) for name, values in columns.items()},
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "round trip": lambda columns: read_table(columns, columns, missing="drop").to_pandas(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(4))
def test_every_library_gives_the_same_columns(form, seed):
    columns = random_columns(seed)
    table = read_table(FORMS[form](columns), columns, missing="drop")
    kept = [i for i, row in enumerate(zip(*columns.values(), strict=True)) if None not in row]
    assert table.index.tolist() == kept
    for name in ("number", "whole", "flag"):
        assert table[name].numbers().tolist() == [columns[name][i] for i in kept]
    for name in ("whole", "flag", "text", "day"):
        labels, values = table[name].labels(), [columns[name][i] for i in kept]
        assert labels.names == [str(level) for level in sorted(set(values))]
        assert [labels.names[code] for code in labels.codes] == list(map(str, values))


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["low", "high", "low"], categories=["none", "low", "high"]),
        pl.Series(["low", "high", "low"], dtype=pl.Enum(["none", "low", "high"])),
        pa.DictionaryArray.from_arrays([1, 2, 1], ["none", "low", "high"]),
    ],
)
def test_a_categorical_keeps_its_order_and_loses_unused_levels(values):
    labels = read_column("dose", values).variable()
    assert (labels.names, labels.codes.tolist()) == (["low", "high"], [0, 1, 0])


def test_the_table_is_copied_and_left_alone():
    data = {"x": np.arange(3.0), "n": np.arange(3), "f": pd.Categorical(["a", "b", "a"])}
    frame = pd.DataFrame(data, copy=False)
    before = frame.copy()
    tables = [read_table(source, data) for source in (data, frame)]
    pd.testing.assert_frame_equal(frame, before)
    data["x"][0], data["n"][0], data["f"][0] = 9, 9, "b"
    for table in tables:
        assert [table[name].values[0] for name in data] == [0, 0, 0]


def test_long_identifiers_stay_distinct_beside_a_missing_value():
    identifiers = [2**60, 2**60 + 1, None]
    for values in (pd.array(identifiers), pl.Series(identifiers), pa.array(identifiers)):
        table = read_table({"id": values, "x": [1, 2, 3]}, ["id", "x"], missing="drop")
        assert table["id"].labels().names == [str(2**60), str(2**60 + 1)]


def test_decimals_are_numbers_and_single_values_are_repeated():
    table = read_table({"x": [decimal.Decimal("1.5"), decimal.Decimal(2)], "g": "a"}, "xg")
    assert table["x"].numbers().tolist() == [1.5, 2]
    assert table["g"].labels().codes.tolist() == [0, 0]


def test_bytes_are_text():
    assert read_column("g", np.array([b"b", "é".encode()])).labels().names == ["b", "é"]


def test_missing_values():
    data = pd.DataFrame(
        {"y": [1, None, None, 4, 5], "x": [1, 2, None, np.inf, 5], "note": ["", "", " ", "", "z"]},
        index=list("abcde"),
    )
    with pytest.raises(DataError, match=r"'x' is infinite in row 'd'.*missing='drop'"):
        read_table(data, ["x"], response=["y"])
    table = read_table(data, ["x"], response=["y"], missing="drop")
    assert table.index.tolist() == ["a", "b", "e"]
    assert table.observed.tolist() == [True, False, True]
    assert table.notes[0].startswith("Dropped 1 row with")
    assert table.notes[1].startswith("1 row with a missing response")
    with pytest.raises(DataError, match="missing or infinite in rows 'c', 'd'"):
        read_table(data.assign(note="z"), ["x"], response=["y"])
    with pytest.raises(ModelError, match="'error' or 'drop'"):
        read_table(data, ["x"], missing="omit")


def test_trials_are_needed_only_with_a_response():
    data = {"y": [1, None], "n": [2, None], "x": [1, 2]}
    assert len(read_table(data, ["x"], response=["y"], with_response=["n"])) == 2
    with pytest.raises(DataError, match="'n' is missing in row 1"):
        read_table(data | {"y": [1, 1]}, ["x"], response=["y"], with_response=["n"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3"], "decimal=','"),
        (["12 kg", "15 kg", "900 g"], "Remove the units"),
        (["12kg", "15kg"], "Remove the units"),
        (["$1.50", "$2"], "Remove the units"),
        (["5%", "7%"], "Remove the units"),
        (["<0.5", "1.2", "3.4"], "'<0.5'"),
        ([1.5, 2.5, "n/a"], r"na_values=\['n/a'\]"),
        (["0", "1", "0", "1", "?"], r"na_values=\['\?'\]"),
        (["1", "2", "3"], "to_numeric"),
        (["1", "2", "x"], "header is repeated"),
        (["2020-01-01", "2020-02-01"], "dates as text"),
        (["Male", "male", "female"], "'Male' and 'male'"),
        (["male", "male.", "female"], "stray mark"),
        (["male", "male\u200b", "female"], "stray mark"),
        (["a", "a ", "b"], "'a' and 'a '"),
        (["New York", "New\xa0York"], "case or spaces"),
    ],
)
def test_accidents_are_errors_unless_the_column_is_categorical(values, message):
    with pytest.raises(DataError, match=message):
        read_column("x", values).variable()
    assert read_column("x", pd.Categorical(values)).variable().count == len(set(values))


@pytest.mark.parametrize(
    "values",
    [["p1", "p2"], ["1st", "2nd", "3rd"], ["0", "1", "2+"], ["18-25", "26-40"], ["1a", "1b", "2a"]],
)
def test_ordinary_labels_are_not_accidents(values):
    assert read_column("x", values).variable().names == values


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"wieght": [1], "age": [2]}, "Did you mean 'wieght'"),
        ({"Weight ": [1]}, "Did you mean 'Weight '"),
        (pd.DataFrame({"a": [1]}, index=pd.Index([2], name="weight")), "reset_index"),
        (pd.DataFrame([[1, 2]], columns=["weight", "weight"]), "2 columns named"),
        ({"weight": [1, 2], "age": [1]}, "equally long"),
        ({"weight": pd.Series([1, 2]), "age": pd.Series([1, 2], [1, 2])}, "different indexes"),
        ({"weight": np.ones((2, 2))}, "one dimension"),
        ({"weight": [[1], [2, 3]]}, "lists"),
        ({"weight": {1, 2}}, "is a set"),
        ({"weight": [1j]}, "complex"),
        ({"weight": []}, "no usable rows"),
        ("data.csv", "read_csv"),
        (pl.DataFrame({"weight": [1]}).lazy(), "collect"),
    ],
)
def test_unusable_tables(data, message):
    with pytest.raises(DataError, match=message):
        read_table(data, ["weight"])


def test_crossed_labels_are_distinct():
    first = Labels(np.array([0, 1, 1]), np.array(["a", "a:b"], dtype=object))
    second = Labels(np.array([0, 1, 1]), np.array(["b:c", "c"], dtype=object))
    crossed = cross([first, second])
    assert crossed.codes.tolist() == [0, 1, 1]
    assert len(set(crossed.names)) == 2
