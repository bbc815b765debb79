"""t-tests and correlations, against published figures and SciPy's quadrature."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from nestlap import datasets, jzs
from nestlap.errors import NestlapError

SLEEP = datasets.sleep()
FIRST, SECOND = (rows["extra"] for _, rows in SLEEP.groupby("group"))


def test_the_paired_sleep_test_has_its_published_value():
    result = jzs.ttest(FIRST, SECOND, paired=True)
    assert result.bf == pytest.approx(17.25888, abs=5e-6)
    assert result.log_bf == pytest.approx(jzs.ttest(FIRST.values - SECOND.values).log_bf)
    assert "t(9) = -4.0621" in repr(result)


def test_two_samples_pool_their_variance_and_mu_shifts_the_difference():
    t = stats.ttest_ind(FIRST + 1, SECOND[:7]).statistic
    result = jzs.ttest(FIRST, SECOND[:7], mu=-1, scale="wide", alternative="less")
    want = jzs.ttest_from_t(t, 10, 7, scale=1, alternative="less")
    assert result.log_bf == pytest.approx(want.log_bf, abs=1e-12)


@pytest.mark.parametrize(
    "interval", [(-np.inf, np.inf), (0, np.inf), (-0.2, 0.2), (0.5, 2), (-np.inf, 0.1)]
)
@pytest.mark.parametrize(("t", "n"), [(2.5, 20), (-1.2, 4), (0.0, 50)])
def test_any_range_of_effects_matches_the_noncentral_t(t, n, interval):
    prior = stats.cauchy(0, 2**-0.5)

    def joint(delta):
        return prior.pdf(delta) * stats.nct.pdf(t, n - 1, delta * n**0.5) / stats.t.pdf(t, n - 1)

    low, high = np.clip(interval, -30 / n**0.5 / 3, 30 / n**0.5 / 3)
    delta = np.linspace(low, high, 4001)
    density = joint(delta)
    total = integrate.simpson(density, x=delta)
    result = jzs.ttest_from_t(t, n, interval=interval)
    assert result.bf == pytest.approx(total / np.diff(prior.cdf(interval))[0], rel=1e-7)
    mean = integrate.simpson(delta * density, x=delta) / total
    sd = math.sqrt(integrate.simpson((delta - mean) ** 2 * density, x=delta) / total)
    assert result.posterior.mean() == pytest.approx(mean, abs=1e-4 * sd)
    assert result.posterior.std() == pytest.approx(sd, rel=1e-4)


@pytest.mark.parametrize("t", [0, 0.5, 7, 40, 1000, 1e6])
@pytest.mark.parametrize("n", [2, 5, 300, 1e5, 1e7])
def test_the_integrals_over_g_and_over_the_effect_agree_at_the_extremes(t, n):
    for scale in (1e-4, 0.7, 50):
        for side, interval in (("greater", (0, np.inf)), ("less", (-np.inf, 0))):
            over_g = jzs.ttest_from_t(t, n, scale=scale, alternative=side)
            over_effect = jzs.ttest_from_t(t, n, scale=scale, interval=interval)
            allowed = over_g.error + over_effect.error
            assert over_g.log_bf == pytest.approx(over_effect.log_bf, abs=allowed)
            assert allowed < 1e-8 * max(1, abs(over_g.log_bf))


def test_the_one_sided_factors_average_to_the_two_sided_one():
    t, n = np.array([[-1000], [-3], [0], [0.1], [12]]), np.array([2, 30, 1e7])
    both, more, less = (
        jzs.ttest_from_t(t, n, 40, alternative=side).log_bf
        for side in ("two-sided", "greater", "less")
    )
    assert both.shape == (5, 3)
    np.testing.assert_allclose(np.logaddexp(more, less) - np.log(2), both, rtol=1e-12, atol=1e-11)


def test_arrays_give_what_single_tests_give():
    t, scale = np.array([-2.0, 0.3, 8]), np.array([[0.1], [1.0]])
    for options in ({}, {"interval": (-0.1, 0.3)}):
        many = jzs.ttest_from_t(t, 25, scale=scale, **options)
        single = [[jzs.ttest_from_t(x, 25, scale=r, **options).bf for x in t] for r in scale[:, 0]]
        np.testing.assert_allclose(many.bf, single, rtol=1e-10)
    assert many.complement.log_bf.shape == (2, 3)
    assert "6 of 6 tests" in repr(many)
    assert jzs.ttest_from_t([], 25).log_bf.shape == (0,)


def test_an_interval_and_its_complement_make_up_the_whole_prior():
    result = jzs.ttest_from_t(2.1, 30, 25, interval=(-0.2, 0.3))
    inside = np.diff(stats.cauchy.cdf([-0.2, 0.3], scale=2**-0.5))[0]
    whole = inside * result.bf + (1 - inside) * result.complement.bf
    assert whole == pytest.approx(jzs.ttest_from_t(2.1, 30, 25).bf, rel=1e-10)
    assert result.against_complement.bf == pytest.approx(result.bf / result.complement.bf)


@pytest.mark.parametrize(("t", "n"), [(2.5, 20), (-3, 3), (3, 1e7)])
def test_the_posterior_at_zero_gives_the_savage_dickey_ratio(t, n):
    result = jzs.ttest_from_t(t, n)
    ratio = stats.cauchy.pdf(0, scale=2**-0.5) / result.posterior.pdf(0)
    assert ratio == pytest.approx(result.bf, rel=1e-3)


def test_a_huge_factor_prints_from_its_log():
    result = jzs.ttest_from_t(200, 1e7)
    assert result.bf == math.inf
    assert "BF10 = 1.29" in repr(result)
    assert "e+8665" in repr(result)


@pytest.mark.parametrize("scale", [1 / 3, 1, 0.01, 2])
@pytest.mark.parametrize(("r", "n"), [(0.3, 3), (-0.6, 12), (0.05, 900), (0.97, 40)])
def test_the_correlation_factor_matches_its_closed_form(r, n, scale):
    # Ly, Verhagen and Wagenmakers (2016).
    a = 1 / scale
    want = special.betaln(0.5, a + (n - 1) / 2) - special.betaln(0.5, a)
    k = np.arange(5000)  # the series of ₂F₁((n-1)/2, (n-1)/2; a + n/2; r²), which SciPy overflows
    ratios = ((n - 1) / 2 + k) ** 2 * r**2 / ((a + n / 2 + k) * (k + 1))
    want += special.logsumexp([0, *np.cumsum(np.log(ratios))])
    both, more, less = (
        jzs.correlation_from_r(r, n, scale=scale, alternative=side).log_bf
        for side in ("two-sided", "greater", "less")
    )
    assert both == pytest.approx(want, abs=1e-8)
    assert np.logaddexp(more, less) - np.log(2) == pytest.approx(both, abs=1e-9)


def test_a_range_of_correlations_matches_hotellings_density():
    r, n, rho = 0.45, 25, np.linspace(-0.1, 0.3, 2001)
    ratio = (1 - rho**2) ** ((n - 1) / 2) * (1 - rho * r) ** (1.5 - n)
    ratio *= special.hyp2f1(0.5, 0.5, n - 0.5, (1 + rho * r) / 2) / special.hyp2f1(
        0.5, 0.5, n - 0.5, 0.5
    )
    prior = (1 - rho**2) ** 2
    result = jzs.correlation_from_r(r, n, interval=(-0.1, 0.3))
    total = integrate.simpson(ratio * prior, x=rho)
    assert result.bf == pytest.approx(total / integrate.simpson(prior, x=rho), rel=1e-9)
    mean = integrate.simpson(rho * ratio * prior, x=rho) / total
    assert result.posterior.mean() == pytest.approx(mean, abs=1e-5)


def test_units_and_containers_do_not_matter():
    x, y = FIRST.to_numpy(), SECOND.to_numpy()
    for test in (jzs.ttest, jzs.correlation):
        want = test(x, y).log_bf
        for unit in (1e-200, 1e200):
            assert test(x * unit, y * unit).log_bf == pytest.approx(want, abs=1e-10)
        assert test(list(x), pd.Series(y, dtype="Float64")).log_bf == pytest.approx(want)
    from_r = jzs.correlation_from_r(stats.pearsonr(x, y).statistic, 10)
    assert from_r.log_bf == pytest.approx(want)


def test_missing_values_are_left_out_and_counted():
    x, y = [*FIRST, None, 1.0], [*SECOND, 2.0, np.nan]
    result = jzs.ttest(x, y, paired=True)
    assert result.bf == pytest.approx(17.25888, abs=5e-6)
    assert "Left out 2 pairs" in repr(result)
    assert jzs.ttest(x, y).bf == pytest.approx(jzs.ttest([*FIRST, 1], [*SECOND, 2]).bf)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jzs.ttest([0.1] * 7), "constant"),
        (lambda: jzs.ttest([1, 1], [2, 2]), "constant"),
        (lambda: jzs.ttest([1.1, 2.2, 3.3], [1.0, 2.1, 3.2], paired=True), "differences"),
        (lambda: jzs.ttest([1.0]), "one observation"),
        (lambda: jzs.ttest([]), "no usable rows"),
        (lambda: jzs.ttest([1, np.inf, 2]), "infinite in row 1"),
        (lambda: jzs.ttest(["1,5", "2,5"]), "decimal"),
        (lambda: jzs.ttest("extra ~ group", SLEEP), "column of numbers"),
        (lambda: jzs.ttest(SLEEP), "one dimension"),
        (lambda: jzs.ttest([1, 2, 4], [1, 2], paired=True), "equally long"),
        (lambda: jzs.ttest(FIRST, FIRST.rename(lambda i: i + 1), paired=True), "different indexes"),
        (lambda: jzs.ttest(FIRST, paired=True), "both x and y"),
        (lambda: jzs.ttest(FIRST, scale="wid"), "Did you mean 'wide'"),
        (lambda: jzs.ttest(FIRST, scale=0), "`scale` must lie"),
        (lambda: jzs.ttest(FIRST, alternative="two.sided"), "'two-sided'"),
        (lambda: jzs.ttest(FIRST, interval=(1, 0)), "low < high"),
        (lambda: jzs.ttest(FIRST, interval=(0, 1), alternative="less"), "either"),
        (lambda: jzs.ttest(FIRST).complement, "no complement"),
        (lambda: jzs.ttest_from_t([1, np.nan], 10), "position 1"),
        (lambda: jzs.ttest_from_t(1, 1), "`n1`"),
        (lambda: jzs.ttest_from_t(1, 1, 1), "one observation each"),
        (lambda: jzs.ttest_from_t([1, 2], [5, 6, 7]), "broadcast"),
        (lambda: jzs.ttest_from_t([1, 2], 5).posterior, "array"),
        (lambda: jzs.correlation([1, 2], [2, 1]), "at least 3"),
        (lambda: jzs.correlation([1, 2, 3], [5, 5, 5]), "y is constant"),
        (lambda: jzs.correlation([1, 2, 3], [2, 4, 6]), "on a line"),
        (lambda: jzs.correlation_from_r(1.2, 10), "between"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(NestlapError, match=message):
        call()
