"""Tied times in a Cox model, and tied responses under Student's t."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestlap as nl

COX = {"family": "cox", "event": "died"}
VISITS = np.array([0.25, 1, 2, 3.5, 4])
RECORDS = {
    "quarters": lambda t, rng: np.ceil(4 * t) / 4,
    "years": lambda t, rng: np.ceil(t),
    "uneven visits": lambda t, rng: VISITS[np.searchsorted(VISITS, t)],
    "exact at first": lambda t, rng: np.where(t < 1, t, np.ceil(t)),
    "exact at last": lambda t, rng: np.where(t > 2, t, np.ceil(t)),
    "half exact": lambda t, rng: np.where(rng.random(len(t)) < 0.5, t, np.ceil(t)),
    "inexact floats": lambda t, rng: np.ceil(t) * (1 + 2e-16 * rng.integers(3, size=len(t))),
}


def cohort(count=1500):
    """S(t) = exp(−(t/2)^1.3·exp(x)), with censoring at the end of years 2 and 4."""
    rng = np.random.default_rng(8)
    x, limit = rng.normal(size=count), rng.choice([2, 4], count, p=[0.3, 0.7])
    t = 2 * (rng.exponential(size=count) / np.exp(x)) ** (1 / 1.3)
    return pd.DataFrame({"t": np.minimum(t, limit), "died": t < limit, "x": x})


@pytest.fixture(scope="module")
def exact():
    return nl.fit("t ~ x", cohort(), **COX)


@pytest.mark.parametrize("record", RECORDS)
def test_coarse_times_give_the_answer_of_exact_ones(record, exact):
    data = cohort()
    fit = nl.fit("t ~ x", data.assign(t=RECORDS[record](data.t, np.random.default_rng(0))), **COX)
    found, expected = (f.summary().loc["x"] for f in (fit, exact))
    assert found["mean"] == pytest.approx(expected["mean"], abs=expected["sd"])
    curves = (f.survival([1, 2, 4], {"x": [0]})["mean"] for f in (fit, exact))
    np.testing.assert_allclose(*curves, atol=0.015)


def test_a_chance_tie_changes_next_to_nothing():
    data = cohort(200)
    first, second = data[data.died].nsmallest(40, "t").index[-2:]
    tied = data.assign(t=data.t.mask(data.index == first, data.t[second]))
    before, after = (nl.fit("t ~ x", one, **COX) for one in (data, tied))
    assert after.summary().loc["x", "mean"] == pytest.approx(
        before.summary().loc["x", "mean"], 2e-3
    )
    assert after.log_evidence.value == pytest.approx(before.log_evidence.value, abs=0.3)


def test_a_left_out_score_is_the_probability_of_its_interval():
    data = cohort(300).assign(t=lambda d: np.ceil(d.t))
    data.loc[0, "t"] = np.nan
    fit, rows = nl.fit("t ~ x", data, **COX), data.iloc[1:9]
    curves = fit.survival(range(5), rows)["mean"]
    expected = [
        curves[i, t - 1] - curves[i, t] if died else curves[i, t]
        for i, t, died in zip(rows.index, rows.t, rows.died, strict=True)
    ]
    np.testing.assert_allclose(fit.criteria().cpo[rows.index], expected, rtol=0.05)


def test_the_interval_likelihood_and_its_derivatives():
    family, y = nl.likelihoods.IntervalExponential(), np.array([[0.5, 2, 1e-9], [1, 0, 1]])
    eta = np.linspace(-6, 2, 9)[:, None] + np.zeros(3)
    times = stats.expon(scale=np.exp(-eta))
    expected = np.where(y[1], times.logcdf(y[0]) - np.log(y[0]), times.logsf(y[0]))
    np.testing.assert_allclose(family.log_density(y, eta), expected)
    up, down = (
        [family.log_kernel(y, e), *family.derivatives(y, e)] for e in (eta + 1e-5, eta - 1e-5)
    )
    slopes = (np.array(up) - down)[:3] / 2e-5
    np.testing.assert_allclose(family.derivatives(y, eta), slopes, atol=1e-7)


def ratings(share, count=80):
    others = np.resize([3, 5, 2, 3, 5], round(count * (1 - share)))
    return pd.DataFrame(
        {"y": np.r_[np.full(count - len(others), 4), others], "x": np.arange(count) % 2}
    )


@pytest.mark.parametrize("share", [0.4, 0.7, 0.95])
def test_student_t_stays_proper_at_any_share_of_ties_in_any_units(share):
    data = ratings(share)
    plain, scaled = (nl.fit(f"{y} ~ x", data, family="student_t") for y in ("y", "I(y / 100 - 3)"))
    assert data.y[data.x == 0].mean() - 0.1 < plain.summary().loc["Intercept", "q0.5"] < 4.1
    assert plain.summary().loc["sigma", "q0.025"] > 0.1
    assert scaled.log_evidence.value == pytest.approx(
        plain.log_evidence.value + 80 * np.log(100), abs=0.02
    )


@pytest.mark.parametrize(
    ("term", "rows", "levels", "times"), [("rw1", 90, 45, 3), ("iid", 60, 40, 2)]
)
def test_a_spike_on_repeated_rows_is_doubted_and_not_followed(term, rows, levels, times):
    rng, g = np.random.default_rng(rows), np.arange(rows) % levels
    data = pd.DataFrame({"g": g, "x": rng.normal(size=rows)})
    data["y"] = data["x"] + np.sin(g / 5) + 0.5 * rng.standard_t(4, rows)
    with pytest.warns(nl.DoubtWarning):
        fit = nl.fit(f"y ~ x + {term}(g)", pd.concat([data] * times), family="student_t")
    assert fit.log_evidence.error > 15
    assert 0.1 < fit.summary().loc["sigma", "q0.5"] < 0.5


@pytest.mark.parametrize("decimals", [1, 12])
def test_the_limit_on_sigma_leaves_ordinary_fits_alone(decimals):
    rng = np.random.default_rng(1)
    data = {"x": (x := rng.normal(size=150)), "y": (x + rng.standard_t(4, 150)).round(decimals)}
    fit = nl.fit("y ~ x", data, family="student_t")
    uncut = nl.fit(
        "y ~ x", data, family="student_t", priors={"sigma": fit.model.joint.family.sigma.prior}
    )
    assert ("above" in fit.model.priors["sigma"]) == (decimals == 1)
    moved = (fit.summary() - uncut.summary()).iloc[:, :5].div(uncut.summary()["sd"], axis=0)
    assert moved.abs().max().max() < 0.05


@pytest.mark.parametrize(
    ("share", "priors", "improper"),
    [
        (0.6, {"sigma": nl.HalfNormal(1)}, True),
        (0.6, {"sigma": nl.LogFlat()}, True),
        (0.9, {"sigma": nl.Gamma(2, 1), "df": nl.Uniform(3, 30)}, True),
        (0.6, {"sigma": nl.Gamma(2, 1), "df": nl.Uniform(3, 30)}, False),
        (0.6, {"sigma": nl.Uniform(0.3, 3)}, False),
        (0.6, {"sigma": nl.LogNormal(0, 5)}, False),
        (0.6, {"sigma": nl.GammaPrecision(1, 1)}, False),
    ],
)
def test_a_stated_prior_that_ties_make_improper_is_named(share, priors, improper, recwarn):
    nl.Model("y ~ x", ratings(share), family="student_t", priors=priors)
    named = [f"{priors['sigma']!r} lets 'sigma' fall" in str(w.message) for w in recwarn]
    assert named == [True] * improper
