import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import grouped, quiet_fit
from scipy import special

import nestlap as nl


def without(family, left_out):
    data = cases.table(family)
    data["y"] = data["y"].mask(left_out)
    return quiet_fit("y ~ x + (1 | g)", data, **cases.options(family))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "negative_binomial"])
def test_leave_one_out_matches_refits(family):
    fit, data = grouped(family), cases.table(family)
    scores = fit.criteria().pointwise
    for row in [100, scores["log_cpo"].idxmin()]:
        refit = without(family, data.index == row)
        log_cpo = fit.log_evidence.value - refit.log_evidence.value
        pit = 1 - refit.exceedance(data.y[row], data.loc[[row]], scale="observation")[row]
        assert scores.log_cpo[row] == pytest.approx(log_cpo, abs=0.06)
        assert scores.pit[row] == pytest.approx(pit, abs=0.005)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("by", ["own", "across"])
def test_leave_group_out_matches_refits(family, by):
    fit, data = grouped(family), cases.table(family)
    labels = data.g if by == "own" else pd.Series(np.arange(120) // 7, data.index)
    criteria, left_out = fit.criteria("g" if by == "own" else labels), labels == labels[103]
    refit = without(family, left_out).log_evidence.value
    assert criteria.groups.elpd[labels[103]] == pytest.approx(
        fit.log_evidence.value - refit, abs=0.06
    )
    one_back = without(family, left_out & (data.index != 103)).log_evidence.value
    assert criteria.pointwise.log_lgo[103] == pytest.approx(one_back - refit, abs=0.03)
    assert criteria.elpd_lgo == pytest.approx(criteria.pointwise.log_lgo.sum())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_large_folds_take_another_route_to_the_same_scores(family, monkeypatch):
    folds = np.arange(120) % 5
    expected = grouped(family).criteria(folds)
    monkeypatch.setattr("nestlap.posterior.group_scores._FEW_CELLS", 0)
    found = grouped(family).criteria(folds)
    pd.testing.assert_frame_equal(found.groups, expected.groups)
    pd.testing.assert_frame_equal(found.pointwise, expected.pointwise)


def test_groups_of_one_row_are_leave_one_out():
    criteria = grouped().criteria(np.arange(120))
    np.testing.assert_allclose(criteria.groups.elpd, criteria.log_cpo, atol=1e-6)
    np.testing.assert_allclose(criteria.pointwise.log_lgo, criteria.log_cpo, atol=1e-6)


def test_blocks_of_a_series_match_a_refit():
    data = nl.datasets.nile().assign(flow=lambda d: d.flow / 100 - 9)
    priors = {"Intercept": nl.Normal(0, 5), "sigma": nl.Exponential(1), "t.sd": nl.Exponential(1)}
    fit = quiet_fit("flow ~ rw1(t)", data, priors=priors)
    gap = data.assign(flow=data.flow.mask(data.t // 10 == 6))
    expected = (
        fit.log_evidence.value - quiet_fit("flow ~ rw1(t)", gap, priors=priors).log_evidence.value
    )
    assert fit.criteria(data.t // 10).groups.elpd[6] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "lognormal", "beta", "cox"])
def test_waic_and_dic_match_draws(family):
    criteria = grouped(family).criteria()
    log_density = grouped(family).to_arviz(2000, 0).log_likelihood["y"].to_numpy().reshape(2000, -1)
    within = (special.logsumexp(log_density, axis=0) - np.log(2000)).sum()
    assert criteria.p_waic == pytest.approx(log_density.var(axis=0).sum(), rel=0.08)
    assert criteria.waic / -2 + criteria.p_waic == pytest.approx(within, abs=0.4)
    assert criteria.dic - criteria.p_dic == pytest.approx(-2 * log_density.sum(1).mean(), abs=0.8)


def test_dic_counts_the_parameters_of_a_regression():
    assert quiet_fit("y ~ x + n", cases.table(rows=600)).criteria().p_dic == pytest.approx(
        4, abs=0.05
    )


def test_rows_without_a_response_have_no_score():
    criteria = without("poisson", np.arange(120) < 5).criteria("g")
    assert criteria.pointwise.index.tolist() == list(range(105, 220))
    assert criteria.groups.rows.sum() == 115


def test_rows_that_decide_the_fit_are_flagged():
    data = cases.table()
    assert grouped().criteria().pointwise.reliable.all()
    data.loc[107, "y"] += 15
    criteria = quiet_fit("y ~ x + (1 | g)", data).criteria()
    assert criteria.pointwise.query("not reliable").index.tolist() == [107]
    assert "107" in repr(criteria)
    alone = cases.table().assign(x=np.arange(120) == 0)
    assert (
        not quiet_fit("y ~ x", alone, priors={"fixed": nl.Flat()})
        .criteria()
        .pointwise.reliable[100]
    )


def test_compare_shows_the_criteria(monkeypatch):
    fits = {"groups": grouped(), "plain": quiet_fit("y ~ x", cases.table())}
    table = nl.compare(fits)
    assert table.waic["plain"] == fits["plain"].criteria().waic
    assert table.elpd_diff["plain"] == pytest.approx(np.diff(table.elpd_loo).item())
    assert table.elpd_diff_se["plain"] > 0 == table.elpd_diff["groups"]
    assert "waic" not in nl.compare(fits, criteria=False)
    monkeypatch.setattr("nestlap.results.comparison.QUICK_CRITERIA", 0)
    assert "waic" not in nl.compare(fits) and "waic" in nl.compare(fits, criteria=True)


@pytest.mark.parametrize(
    ("groups", "message"), [("h", "does not read"), ([1, 2], "120"), ([1] * 120, "two groups")]
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(nl.NestlapError, match=message):
        grouped().criteria(groups)


def test_a_cox_model_leaves_out_whole_subjects():
    data = cases.table("cox", rows=48)
    priors = cases.COEFFICIENTS | {"baseline.slope": nl.Normal(0, 1)}
    options = {"family": "cox", "event": "event", "priors": priors}
    # A censored row does not move the baseline's intervals.
    row = data.query("event == 0 and y < y.max()").y.idxmax()
    fit, refit = (quiet_fit("y ~ x", rows, **options) for rows in (data, data.drop(row)))
    expected = fit.log_evidence.value - refit.log_evidence.value
    assert fit.criteria().log_cpo[row] == pytest.approx(expected, abs=0.06)
