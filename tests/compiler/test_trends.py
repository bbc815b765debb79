"""Trends that only the priors separate are named, and no others."""

import re

import numpy as np
import pandas as pd
import pytest

import nestlap as nl


def table(count):
    rng = np.random.default_rng(0)
    t, age = np.arange(count) % 48, rng.integers(20, 40, count)
    data = pd.DataFrame({"t": t, "age": age, "born": t - age, "month": t % 12})
    data = data.assign(
        x=rng.random(count), y=rng.normal(size=count), g=rng.choice(list("abc"), count)
    )
    return data.assign(year=(2000 + t / 12).round(3))


@pytest.mark.parametrize("count", [240, 9600])
@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("x + t + rw2(t)", "'t', 't'"),
        ("t + rw2(x, bins=8) + poly(x, 2)", "'x', 'poly(x, 2)[1]'"),
        (
            "x + rw2(age) + rw2(t) + rw2(born) + rw2(x, name='other', weights=age)",
            "'age', 't', 'born'",
        ),
        ("seasonal(t, 12) + seasonal(t, 4, name='quarter')", "'t', 'quarter'"),
        ("seasonal(t, 12) + sin(2 * np.pi * t / 12)", "'t', 'sin(2 * np.pi * t / 12)'"),
        ("t:g + rw2(t, replicate=g, name='own')", "'own', 't:g[a]', 't:g[b]', 't:g[c]'"),
        ("rw2(t) + rw2(t, replicate=g, name='own')", "'t', 'own'"),
        ("year + rw2(year, name='smooth')", "'smooth', 'year'"),
    ],
)
def test_shared_trends_are_named(terms, named, count):
    with pytest.warns(nl.NestlapWarning, match="cannot separate") as caught:
        nl.Model(f"y ~ {terms}", table(count))
    found = re.findall(r"'.*?'", str(caught[0].message))
    assert ", ".join(name for name in found if name != "'Intercept'") == named


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [240, 9600])
@pytest.mark.parametrize(
    "terms",
    [
        "t + rw1(t)",
        "t + rw2(t, cyclic=True)",
        "x + rw2(t) + seasonal(t, 12, name='season')",
        "rw2(age) + rw2(t) + rw1(born)",
        "I(t**2) + rw2(t) + rw2(t, weights=x, name='varying')",
        "rw2(t) + rw2(t, over=rw1(age), name='both')",
    ],
)
def test_separate_trends_pass(terms, count):
    assert nl.Model(f"y ~ {terms}", table(count)).observations == count


def test_only_observed_rows_can_separate_trends():
    data = table(240)
    data.loc[:9, ["born", "y"]] = 0, np.nan
    with pytest.warns(nl.NestlapWarning, match="'born'"):
        nl.Model("y ~ age + t + rw2(born)", data)
