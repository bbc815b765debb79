"""One contract for every family, against SciPy's distributions and finite differences."""

import ast
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from nestlap import likelihoods as lk
from nestlap.errors import ModelError
from nestlap.priors import UNIT, Exponential, Hyperparameter

H = Hyperparameter("h", Exponential(1))
P = Hyperparameter("p", Exponential(1), UNIT, 0.5)
COUNTS = np.array([0.0, 1, 0, 3, 12, 40])
POSITIVE = np.array([0.05, 0.6, 1, 2.5, 7, 1.3])
SHARES = np.array([0.01, 0.2, 0.5, 0.7, 0.9, 0.999])
AMOUNTS = np.array([0.05, 0, 1, 0, 7, 1.3])
EDGED = np.array([0.01, 0, 1, 0.7, 1, 0.999])
TRIALS = np.array([[0.0, 1, 0, 3, 12, 25], [1, 1, 7, 3, 20, 40]])
BINARY = np.array([[0.0, 1, 0, 1, 1, 0], np.ones(6)])
TIMES = np.array([POSITIVE, np.ones(6)])
ETA = np.array([-1.5, 0.3, 1.1, -0.2, 0.8, 1.4])
INVERSE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
}


class Inflated(NamedTuple):
    counts: object
    zero: float

    def logpmf(self, y):
        return np.log(self.zero * (y == 0) + (1 - self.zero) * self.counts.pmf(y))

    def cdf(self, y):
        return self.zero * (y >= 0) + (1 - self.zero) * self.counts.cdf(y)

    def mean(self):
        return (1 - self.zero) * self.counts.mean()


class Truncated(NamedTuple):
    counts: object

    def logpmf(self, y):
        return self.counts.logpmf(y) - self.counts.logsf(0)

    def cdf(self, y):
        return np.maximum(1 - self.counts.sf(y) / self.counts.sf(0), 0)

    def mean(self):
        return self.counts.mean() / self.counts.sf(0)


class WithAtoms(NamedTuple):
    rest: object
    zero: float
    one: float = 0

    def logpmf(self, y):
        inside = self.rest.logpmf if hasattr(self.rest, "logpmf") else self.rest.logpdf
        mass = np.where(y == 0, self.zero, (1 - self.zero - self.one) * np.exp(inside(y)))
        return np.log(np.where((y == 1) & (self.one > 0), self.one, mass))

    logpdf = logpmf

    def cdf(self, y):
        rest = (1 - self.zero - self.one) * self.rest.cdf(y)
        return self.zero * (y >= 0) + self.one * (y >= 1) + rest

    def mean(self):
        return self.one + (1 - self.zero - self.one) * self.rest.mean()


class Cumulative(NamedTuple):
    eta: np.ndarray
    edges: np.ndarray

    def cdf(self, y):
        return stats.logistic.cdf(self.edges[y.astype(int) + 1] - self.eta)

    def logpmf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))

    def mean(self):
        return sum(k * np.exp(self.logpmf(np.full(6, k))) for k in range(len(self.edges) - 1))


class Case(NamedTuple):
    family: lk.Likelihood
    y: np.ndarray
    values: tuple
    witness: Callable


def negative_binomial(eta, shape):
    return stats.nbinom(shape, shape / (shape + np.exp(eta)))


def beta(eta, precision):
    return stats.beta(precision * special.expit(eta), precision * special.expit(-eta))


def linked(link):
    p = INVERSE[link]
    yield "binomial", Case(lk.Binomial(link), TRIALS, (), lambda e: stats.binom(TRIALS[1], p(e)))
    yield "binary", Case(lk.Binomial(link), BINARY, (), lambda e: stats.bernoulli(p(e)))
    yield (
        "beta",
        Case(lk.Beta(H, link), SHARES, (23,), lambda e: stats.beta(23 * p(e), 23 - 23 * p(e))),
    )
    yield (
        "beta_binomial",
        Case(
            lk.BetaBinomial(H, link),
            TRIALS,
            (6,),
            lambda e: stats.betabinom(TRIALS[1], 6 * p(e), 6 - 6 * p(e)),
        ),
    )


CASES = {f"{name}-{link}": case for link in INVERSE for name, case in linked(link)} | {
    "gaussian": Case(lk.Gaussian(H), POSITIVE, (2,), lambda e: stats.norm(e, 2)),
    "poisson": Case(lk.Poisson(), COUNTS, (), lambda e: stats.poisson(np.exp(e))),
    "negative_binomial": Case(
        lk.NegativeBinomial(H), COUNTS, (1.7,), lambda e: negative_binomial(e, 1.7)
    ),
    "zero_inflated_poisson": Case(
        lk.ZeroInflated(lk.Poisson(), P),
        COUNTS,
        (0.3,),
        lambda e: Inflated(stats.poisson(np.exp(e)), 0.3),
    ),
    "zero_inflated_negative_binomial": Case(
        lk.ZeroInflated(lk.NegativeBinomial(H), P),
        COUNTS,
        (0.3, 12),
        lambda e: Inflated(negative_binomial(e, 12), 0.3),
    ),
    "truncated_poisson": Case(
        lk.ZeroTruncated(lk.Poisson()),
        COUNTS + 1,
        (),
        lambda e: Truncated(stats.poisson(np.exp(e))),
    ),
    "truncated_negative_binomial": Case(
        lk.ZeroTruncated(lk.NegativeBinomial(H)),
        COUNTS + 1,
        (0.6,),
        lambda e: Truncated(negative_binomial(e, 0.6)),
    ),
    "hurdle_poisson": Case(
        lk.Hurdle(lk.ZeroTruncated(lk.Poisson()), P),
        COUNTS,
        (0.3,),
        lambda e: WithAtoms(Truncated(stats.poisson(np.exp(e))), 0.3),
    ),
    "hurdle_negative_binomial": Case(
        lk.Hurdle(lk.ZeroTruncated(lk.NegativeBinomial(H)), P),
        COUNTS,
        (0.3, 2),
        lambda e: WithAtoms(Truncated(negative_binomial(e, 2)), 0.3),
    ),
    "hurdle_gamma": Case(
        lk.Hurdle(lk.Gamma(H), P),
        AMOUNTS,
        (0.3, 3),
        lambda e: WithAtoms(stats.gamma(3, scale=np.exp(e) / 3), 0.3),
    ),
    "hurdle_lognormal": Case(
        lk.Hurdle(lk.LogNormal(H), P),
        AMOUNTS,
        (0.3, 0.5),
        lambda e: WithAtoms(stats.lognorm(0.5, 0, np.exp(e)), 0.3),
    ),
    "zero_one_inflated_beta": Case(
        lk.Hurdle(lk.Hurdle(lk.Beta(H), P, 1.0), P),
        EDGED,
        (0.3, 0.2, 9),
        lambda e: WithAtoms(beta(e, 9), 0.3, 0.14),
    ),
    "gamma": Case(lk.Gamma(H), POSITIVE, (3,), lambda e: stats.gamma(3, scale=np.exp(e) / 3)),
    "lognormal": Case(
        lk.LogNormal(H), POSITIVE, (0.7,), lambda e: stats.lognorm(0.7, 0, np.exp(e))
    ),
    "student_t": Case(lk.StudentT(H, H), POSITIVE, (0.8, 4), lambda e: stats.t(4, e, 0.8)),
    "exponential": Case(lk.Exponential(), TIMES, (), lambda e: stats.expon(scale=np.exp(-e))),
    "weibull": Case(
        lk.Weibull(H), TIMES, (1.6,), lambda e: stats.weibull_min(1.6, scale=np.exp(-e / 1.6))
    ),
    "ordinal": Case(
        lk.Ordinal(tuple("abcd"), (H, H)),
        np.array([0.0, 1, 2, 3, 0, 2]),
        (1, 2.5),
        lambda e: Cumulative(e, np.array([-np.inf, -1.5, -0.5, 2, np.inf])),
    ),
    "ordinal-two-levels": Case(
        lk.Ordinal(("a", "b"), ()), BINARY[0], (), lambda e: stats.bernoulli(special.expit(e))
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    family, y, values, witness = CASES[request.param]
    return Case(family, y, tuple(np.array([value], float) for value in values), witness)


def with_response(y, response):
    return response if y.ndim == 1 else np.stack([response, y[1]])


def test_density_distribution_and_mean_match_scipy(case):
    family, y, values, witness = case
    law, response = witness(ETA), np.atleast_2d(y)[0]
    expected = law.logpmf(response) if family.discrete else law.logpdf(response)
    np.testing.assert_allclose(family.log_density(y, ETA, *values), expected, atol=1e-10)
    for point in [response, response - 1] if family.discrete else [response]:
        got = family.cdf(with_response(y, point), ETA, *values)
        np.testing.assert_allclose(got, law.cdf(point), atol=1e-12)
    trials = y[1] if y.ndim == 2 and family.discrete else 1
    np.testing.assert_allclose(trials * family.mean(ETA, *values), law.mean())


@pytest.mark.parametrize("shift", [0, -9, 9, -40, 40])
def test_derivatives_match_differences(case, shift):
    family, y, values, _ = case

    def ladder(eta):
        return np.array([family.log_kernel(y, eta, *values), *family.derivatives(y, eta, *values)])

    eta, step = ETA + shift, 1e-4
    slopes = (ladder(eta + step) - ladder(eta - step))[:3] / (2 * step)
    exact = ladder(eta)
    rounding = 1e-9 * (1 + np.abs(exact[:3]))
    assert (np.abs(exact[1:] - slopes) <= 1e-6 * np.abs(slopes) + 10 * rounding).all()


def test_methods_broadcast_over_nodes_and_points(case):
    family, y, values, _ = case
    eta = ETA + np.linspace(-1, 1, 6).reshape(3, 2, 1)
    batch = [value * np.array([[1.0], [1.2]]) for value in values]
    last = [value[1] for value in batch]
    for method in family.log_density, family.cdf, family.derivatives:
        whole = np.array(method(y, eta, *batch))
        np.testing.assert_allclose(whole[..., 2, 1, :], method(y, eta[2, 1], *last))
    assert family.draw(np.random.default_rng(0), y, eta, *batch).shape == eta.shape


@pytest.mark.parametrize("size", [1e-8, 1, 1e8])
def test_nothing_is_nan_at_extremes(case, size):
    family, y, values, _ = case
    pairs = zip(family.hyperparameters, values, strict=True)
    values = [h.natural(h.theta(value) + np.log(size)) for h, value in pairs]
    eta = np.array([-600.0, -300, -40, 0, 40, 300, 600])[:, None] + ETA
    with np.errstate(over="ignore"):
        assert (family.log_density(y, eta, *values) < np.inf).all()
        assert not np.isnan(family.derivatives(y, eta, *values)).any()


def test_draws_follow_the_distribution(case):
    family, y, values, witness = case
    draws = family.draw(np.random.default_rng(1), y, np.tile(ETA, (20_000, 1)), *values)
    for point in np.quantile(draws, [0.2, 0.5], axis=0, method="lower"):
        np.testing.assert_allclose((draws <= point).mean(0), witness(ETA).cdf(point), atol=0.015)


def test_moments_match_those_of_the_draws(case):
    family, y, values, _ = case
    if isinstance(family, lk.StudentT):
        values = values[0], np.array([9.0])  # so that the sample variance has a variance
    draws = family.draw(np.random.default_rng(2), y, np.tile(ETA, (100_000, 1)), *values)
    mean, variance = family.moments(y, ETA, *values)
    assert family.defines("moments")
    for powers, wanted in (draws, mean), ((draws - mean) ** 2, variance):
        assert (np.abs(powers.mean(0) - wanted) <= 4.5 * stats.sem(powers) + 1e-9).all()


def test_both_tails_match_the_distribution(case):
    family, y, values, witness = case
    response = np.atleast_2d(y)[0]
    for point in [response, response - 1] if family.discrete else [response]:
        with np.errstate(divide="ignore"):
            tails = [
                family.log_cdf(with_response(y, point), ETA, *values, upper=u)
                for u in (False, True)
            ]
        below = witness(ETA).cdf(point)
        np.testing.assert_allclose(np.exp(tails), [below, 1 - below], atol=1e-12)


@pytest.mark.parametrize("shift", [-15, 15])
@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "lognormal",
        "student_t",
        "gamma",
        "poisson",
        "weibull",
        "binomial-logit",
        "negative_binomial",
    ],
)
def test_far_tails_keep_their_digits(name, shift):
    family, y, values, witness = CASES[name]
    law, response, values = (
        witness(ETA + shift),
        np.atleast_2d(y)[0],
        np.array(values, float)[:, None],
    )
    with np.errstate(divide="ignore"):
        for upper, wanted in (False, law.logcdf(response)), (True, law.logsf(response)):
            found = family.log_cdf(y, ETA + shift, *values, upper=upper)
            np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-8)


def test_a_gaussian_site_is_the_kernel(case):
    family, y, values, _ = case
    site = family.gaussian_site(y)
    assert (site is None) == bool(family.atoms or np.any(family.derivatives(y, ETA, *values).third))
    if site is not None:
        squares = site.precision(family.noise_coefficients(*values)) * (site.centre - ETA) ** 2
        np.testing.assert_allclose(family.log_kernel(y, ETA, *values), -squares / 2)


def test_a_subclass_with_another_distribution_loses_the_closed_forms():
    class Wider(lk.Gaussian):
        def log_kernel(self, y, eta, sigma):
            return super().log_kernel(y, eta, 3 * sigma)

        def draw(self, rng, y, eta, sigma):
            return super().draw(rng, y, eta, 3 * sigma)

    assert Wider(H).gaussian_site(POSITIVE) is None
    assert not Wider(H).normal
    np.testing.assert_allclose(Wider(H).moments(POSITIVE, ETA, np.ones(1))[1], 9, rtol=0.15)


def test_new_rows_keep_their_trials_and_are_not_censored():
    y = np.array([[2.0, 1, 0], [5, 0, np.nan]])
    np.testing.assert_array_equal(lk.Binomial().for_new_rows(y)[1], [5, 0, 1])
    np.testing.assert_array_equal(lk.Weibull(H).for_new_rows(y)[1], [1, 1, 1])


def test_no_code_asks_for_the_type_of_a_family():
    package, asking = Path(lk.__file__).parents[1], []
    families = {name for name in lk.__all__ if name != "Likelihood"}
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case (
                    ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, tested])
                    | ast.Compare(left=ast.Call(func=ast.Name("type")), comparators=[tested])
                    | ast.MatchClass(cls=tested)
                ):
                    names = {getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(tested)}
                    asking += [f"{path.name}:{node.lineno}"] * bool(names & families)
    assert not asking


def test_support_start_and_pickling(case):
    family, y, *_ = case
    assert family.in_support(y).all()
    assert np.isfinite(family.start(y)).all()
    bad = [np.nan, np.inf]
    if type(family) not in (lk.Gaussian, lk.StudentT):
        bad += [0.5] if family.discrete else {0.0} - set(family.atoms)
        bad.append(-1.0)
    for value in bad:
        assert not family.in_support(with_response(y, np.full(6, value))).any()
    assert pickle.loads(pickle.dumps(family)) == family


@pytest.mark.parametrize(
    ("family", "limit", "y", "shared"),
    [
        (lk.NegativeBinomial(H), lk.Poisson(), COUNTS, ()),
        (lk.BetaBinomial(H), lk.Binomial(), TRIALS, ()),
        (lk.StudentT(H, H), lk.Gaussian(H), POSITIVE, (np.ones(1),)),
    ],
)
def test_huge_hyperparameters_reach_the_limiting_family(family, limit, y, shared):
    huge = np.array([1e15])
    for method in "log_density", "derivatives":
        got = getattr(family, method)(y, ETA, *shared, huge)
        np.testing.assert_allclose(got, getattr(limit, method)(y, ETA, *shared), atol=1e-10)


@pytest.mark.parametrize("family", [lk.Gamma(H), lk.Beta(H)])
def test_a_sharp_density_is_smooth_in_its_hyperparameter(family):
    # At a perfect fit the log density grows as half the log of the shape or precision.
    y = SHARES[1:5]
    up, down = (
        family.log_density(y, family.start(y), np.array([1e8 * np.exp(step)]))
        for step in (1e-5, -1e-5)
    )
    np.testing.assert_allclose((up - down) / 2e-5, 0.5, atol=1e-6)


def test_tables_of_counts_match_direct_evaluation():
    y = np.random.default_rng(2).poisson(3, 500).astype(float)
    shape = np.array([[0.5], [30.0]])
    got = lk.NegativeBinomial(H).log_density(y, np.ones(500), shape)
    np.testing.assert_allclose(got, negative_binomial(1, shape).logpmf(y))


def test_censored_rows_contribute_their_survival():
    y, shape = np.array([POSITIVE, np.zeros(6)]), np.array([1.6])
    law = CASES["weibull"].witness(ETA)
    np.testing.assert_allclose(lk.Weibull(H).log_density(y, ETA, shape), law.logsf(POSITIVE))
    np.testing.assert_allclose(lk.Weibull(H).cdf(y, ETA, shape), 1 - law.sf(POSITIVE) / 2)


def test_probit_derivatives_keep_their_digits_in_the_far_tail():
    _, second, third = lk.Binomial("probit").derivatives(np.ones((2, 1)), np.array([-500.0]))
    np.testing.assert_allclose(1 + second, 500.0**-2, rtol=1e-4)
    np.testing.assert_allclose(third, 2 * 500.0**-3, rtol=1e-4)


def test_an_unknown_link_is_refused():
    with pytest.raises(ModelError, match=r"no link 'log'.*'cloglog'"):
        lk.Binomial("log")
