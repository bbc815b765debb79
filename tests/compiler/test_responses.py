"""Ordered responses with empty levels, and the forms of `trials=` and `event=`."""

import numpy as np
import pandas as pd
import pytest

import nestlap as nl

GAMES = pd.DataFrame({"wins": [3, 5, 0, 8, 4, 6], "losses": [5, 3, 8, 0, 4, 2], "x": range(6)})
GAMES["all games"] = 8


@pytest.mark.parametrize("chosen", [[1, 2, 3, 4, 5], [0, 1, 2, 3], [0, 3, 5], [2, 3]])
def test_levels_that_nobody_chose_keep_their_place(chosen):
    codes = np.repeat(chosen, 40)
    y = pd.Categorical.from_codes(np.r_[codes, -1], list("uvwxyz"), ordered=True)
    fit = nl.fit("y ~ 1", {"y": y}, family="ordinal")
    assert [name for name in fit.summary().index if "gap" in name] == [f"gap[{k}]" for k in "vwxy"]
    assert fit.predict(scale="response")["mean"].iloc[0] == pytest.approx(codes.mean(), abs=0.06)
    drawn = fit.posterior_predictive(200, 0).to_numpy()
    assert 0 < (~np.isin(drawn, chosen)).mean() < 0.1


@pytest.mark.parametrize(("values", "noted"), [([1, 2, 4, 5], True), ([0, 10, 20], False)])
def test_a_jump_in_whole_numbers_is_pointed_out(values, noted):
    model = nl.Model("y ~ 1", {"y": values * 5}, family="ordinal")
    assert any("jump after '2'" in note for note in model.notes) == noted


@pytest.mark.parametrize("trials", [8, np.int64(8), "8", "2 * k", "wins + losses", "`all games`"])
def test_trials_may_be_a_constant_or_an_expression(trials):
    found, named = (
        nl.fit("wins ~ x", GAMES, family="binomial", trials=given, context={"k": 4})
        for given in (trials, "all games")
    )
    pd.testing.assert_frame_equal(*(f.predict(GAMES, scale="observation") for f in (found, named)))


def test_new_rows_take_constant_trials_and_need_all_of_an_expression_or_none():
    def most(fit, **columns):
        return fit.posterior_predictive(300, 0, new_data={"x": [5], **columns}).max().item()

    constant, summed = (
        nl.fit("wins ~ x", GAMES, family="binomial", trials=t) for t in (8, "wins + losses")
    )
    assert (most(constant), most(summed), most(summed, wins=[1], losses=[2])) == (8, 1, 3)
    with pytest.raises(nl.DataError, match="no column 'losses'"):
        most(summed, wins=[1])


def test_an_event_expression_is_needed_only_where_there_is_a_time():
    data = pd.DataFrame({"t": [1, 2, 3, np.nan, 5], "fate": ["dead", "lost", "dead", None, "dead"]})
    options = {"family": "exponential", "event": "fate == 'dead'"}
    assert "3 events and 1 censored times." in nl.Model("t ~ 1", data, **options).notes
    data.loc[1, "fate"] = None
    with pytest.raises(nl.DataError, match="'fate' is missing in row 1"):
        nl.Model("t ~ 1", data, **options)
    assert nl.Model("t ~ 1", data, missing="drop", **options).observations == 3


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        (7, r"it is 8.0 in row 3 \(with '7' 7.0\)"),
        (0, "whole number from 0 to the number of trials"),
        ("wins + loses", "no column 'loses'.*'losses'"),
        ("al games", "neither a column of the data nor an expression"),
        ([8] * 6, "not list. Add the values to the data"),
    ],
)
def test_bad_trials_are_explained(trials, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model("wins ~ x", GAMES, family="binomial", trials=trials)
