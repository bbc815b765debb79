"""Levels and calendars do not depend on the library that holds them."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz

import nestlap as nl
from nestlap.compiler import compile_model
from nestlap.tables import read_column, read_table

WORDS = ["to", "be", "or", "to", "be"]
POLARS = pl.DataFrame({"f": pl.Series(WORDS, dtype=pl.Categorical)})
ENCODED = pa.table({"f": pa.array(WORDS).dictionary_encode()})
ENUM = pl.DataFrame({"f": pl.Series(WORDS, dtype=pl.Enum(["to", "be", "or", "not"]))})
PANDAS = pd.DataFrame({"f": pd.Categorical(WORDS, ["to", "be", "or", "not"])})


def backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize(
    "table",
    [
        *(POLARS, POLARS.to_arrow(), POLARS.to_arrow().take([2, 1, 0]), backed(POLARS.to_arrow())),
        *(ENCODED, ENCODED.to_batches()[0], backed(ENCODED), pa.table(backed(ENCODED))),
        {"f": pa.chunked_array([pa.array(w).dictionary_encode() for w in (WORDS[:1], WORDS[1:])])},
    ],
)
def test_levels_without_an_order_are_sorted(table):
    assert read_table(table, ["f"])["f"].labels().names == ["be", "or", "to"]


@pytest.mark.parametrize(
    ("table", "ordered"),
    [
        *((table, True) for table in (ENUM, ENUM.to_arrow(), backed(ENUM.to_arrow()))),
        *((table, False) for table in (PANDAS, pa.table(PANDAS))),
    ],
)
def test_declared_levels_are_kept(table, ordered):
    read = read_table(table, ["f"])
    for column in (read["f"], read_table(read.to_pandas(), ["f"])["f"]):
        assert (column.levels.tolist(), column.ordered) == (["to", "be", "or", "not"], ordered)


def test_durations_as_objects():
    lengths = [datetime.timedelta(days=day) for day in (10, 9)]
    for values in (pd.Series(lengths, dtype=object), pl.Series(lengths), pa.array(lengths)):
        assert read_column("d", values).labels().names == ["9 days", "10 days"]


class Summers(datetime.tzinfo):
    """A zone that has no name."""

    def utcoffset(self, time):
        return time and zoneinfo.ZoneInfo("America/Denver").utcoffset(time.replace(tzinfo=None))

    def dst(self, time):
        return self.utcoffset(time) + datetime.timedelta(hours=7)


def months(zone):
    return [datetime.datetime(2021 + i // 12, i % 12 + 1, 1, tzinfo=zone) for i in range(20)]


SYDNEY = zoneinfo.ZoneInfo("Australia/Sydney")
OFFSET = datetime.timezone(-datetime.timedelta(hours=3, minutes=30))
CALENDARS = {
    "offset": pd.Series(months(OFFSET)),
    "dateutil offset": pd.Series(months(tz.tzoffset("IST", 19800))),
    "dateutil": pd.Series(months(tz.gettz("Europe/Lisbon"))),
    "dateutil utc": pd.Series(months(tz.tzutc())),
    "zoneinfo objects": pd.Series(months(SYDNEY), dtype=object),
    "rule objects": pd.Series(months(tz.tzstr("EST5EDT")), dtype=object),
    "nameless objects": pd.Series(months(Summers()), dtype=object),
    "changing offsets": [datetime.datetime.fromisoformat(t.isoformat()) for t in months(SYDNEY)],
    "arrow": pa.array(months(OFFSET)),
    "polars": pl.Series(months(SYDNEY)),
}


@pytest.mark.parametrize("kind", CALENDARS)
def test_months_stay_months_in_any_zone(kind):
    model = compile_model("y ~ rw1(t)", {"t": CALENDARS[kind], "y": np.cos(np.arange(20))})
    expected = [f"t[{month.date()}]" for month in months(None)]
    assert list(model.terms[-1].labels) == expected
    assert list(compile_model(**model.arguments).terms[-1].labels) == expected


def test_a_zone_in_some_rows_is_refused():
    with pytest.raises(nl.DataError, match="only some rows"):
        read_column("t", pd.Series([months(None)[0], months(SYDNEY)[1]], dtype=object))


@pytest.mark.parametrize(
    "levels",
    [
        ["<18", ">=18"],
        ["1", "2", "≥3"],
        ["10mg", "20mg", "placebo"],
        ["00", "05", "10"],
        ["12m", "6m"],
    ],
)
def test_a_few_recurring_labels_are_a_factor(levels):
    assert read_column("f", levels * 3).variable().names == levels


@pytest.mark.parametrize(
    "values",
    [
        [f"{weight} kg" for weight in range(60, 70)] * 3,
        ["<0.5", "1.5", "2.5"] * 4,
        ["1,5", "2,5"] * 6,
        ["1", "2", "3"] * 4,
        ["1", "2", "?"] * 4,
        ["1", "2", "3"] * 4 + ["2 kg"],
    ],
)
def test_measurements_as_text_are_refused_even_if_they_recur(values):
    with pytest.raises(nl.DataError, match="would become a factor"):
        read_column("x", values).variable()
