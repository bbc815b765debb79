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
from nestlap.priors import UNIT, Exponential, Hyperparameter, Normal

H = Hyperparameter("h", Exponential(1))
P = Hyperparameter("p", Exponential(1), UNIT, 0.5)
POWER = Hyperparameter("power", Exponential(1), (1, 2), 1.5)
REAL = Hyperparameter("real", Normal(0, 1), (-np.inf, np.inf))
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


class PoissonGamma(NamedTuple):
    """By the plain sum over the number of gamma variables."""

    eta: np.ndarray
    dispersion: float
    power: float

    def terms(self, count=400):
        n, mean, p = np.arange(1, count)[:, None], np.exp(self.eta), self.power
        rate = mean ** (2 - p) / (self.dispersion * (2 - p))
        gamma = stats.gamma(n * (2 - p) / (p - 1), 0, self.dispersion * (p - 1) * mean ** (p - 1))
        return rate, stats.poisson.logpmf(n, rate), gamma

    def logpdf(self, y, count=400):
        rate, weights, gamma = self.terms(count)
        return np.where(y == 0, -rate, special.logsumexp(weights + gamma.logpdf(y), axis=0))

    def cdf(self, y, count=400):
        rate, weights, gamma = self.terms(count)
        return np.exp(-rate) + (np.exp(weights) * gamma.cdf(y)).sum(axis=0)

    def sf(self, y, count=400):
        _, weights, gamma = self.terms(count)
        return (np.exp(weights) * gamma.sf(y)).sum(axis=0)

    def mean(self):
        return np.exp(self.eta)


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
    "tweedie": Case(lk.Tweedie(H, POWER), AMOUNTS, (0.8, 1.4), lambda e: PoissonGamma(e, 0.8, 1.4)),
    "tweedie-in-a-unit": Case(
        lk.Tweedie(H, POWER, 3.0), AMOUNTS, (0.3, 1.6), lambda e: PoissonGamma(e, 0.3 * 3**0.4, 1.6)
    ),
    "ordered_beta": Case(
        lk.OrderedBeta(lk.Beta(H), REAL, H),
        EDGED,
        (9, 0.5, 3),
        lambda e: WithAtoms(beta(e, 9), special.expit(-1 - e), special.expit(e - 2)),
    ),
    "lognormal_times": Case(
        lk.LogNormalTimes(H), TIMES, (0.5,), lambda e: stats.lognorm(0.5, 0, np.exp(e))
    ),
    "loglogistic": Case(lk.LogLogistic(H), TIMES, (0.2,), lambda e: stats.fisk(5, 0, np.exp(e))),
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
    centre = law.median() if isinstance(family, lk.LogLogistic) else law.mean()
    np.testing.assert_allclose(trials * family.mean(ETA, *values), centre)
    np.testing.assert_allclose(family.moments(y, ETA, *values)[0], law.mean())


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
    total, derivatives = family.summed(y, eta, *batch)
    np.testing.assert_allclose(total, family.log_kernel(y, eta, *batch).sum(-1))
    np.testing.assert_array_equal(derivatives, family.derivatives(y, eta, *batch))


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
            # Where SciPy underflows, the tests of censored rows integrate the density instead.
            found = np.where((wanted == -np.inf) & (found < -745), -np.inf, found)
            np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-8)


def test_a_gaussian_site_is_the_kernel(case):
    family, y, values, _ = case
    site = family.gaussian_site(y)
    only_some_rows = family.atoms or "event" in family.columns
    assert (site is None) == bool(only_some_rows or family.derivatives(y, ETA, *values).third.any())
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
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        # A prior may have a family's name.
        imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and "priors" in n.module]
        priors = {alias.name for node in imports for alias in node.names}
        for node in nodes:
            match node:
                case (
                    ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, tested])
                    | ast.Compare(left=ast.Call(func=ast.Name("type")), comparators=[tested])
                    | ast.MatchClass(cls=tested)
                ):
                    names = {getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(tested)}
                    asking += [f"{path.name}:{node.lineno}"] * bool(names & families - priors)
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


@pytest.mark.parametrize("name", ["weibull", "lognormal_times", "loglogistic"])
def test_censored_rows_contribute_their_survival(name):
    family, _, values, witness = CASES[name]
    y, law, value = np.array([POSITIVE, np.zeros(6)]), witness(ETA), np.array(values)
    np.testing.assert_allclose(family.log_density(y, ETA, value), law.logsf(POSITIVE), atol=1e-12)
    np.testing.assert_allclose(family.cdf(y, ETA, value), 1 - law.sf(POSITIVE) / 2)
    y[1, ::3] = 1
    test_derivatives_match_differences(Case(family, y, (value,), witness), 0)


@pytest.mark.parametrize("power", [1.01, 1.2, 1.5, 1.9, 1.99])
@pytest.mark.parametrize("dispersion", [0.02, 0.3, 5, 1e3])
def test_the_tweedie_series_hold_for_any_number_of_terms(dispersion, power):
    family, values = lk.Tweedie(H, POWER), np.array([[dispersion], [power]])
    law, eta = PoissonGamma(ETA / 3, dispersion, power), ETA / 3
    count = int(3 * 7 ** (2 - power) / (dispersion * (2 - power))) + 60
    found = family.log_density(POSITIVE, eta, *values)
    np.testing.assert_allclose(found, law.logpdf(POSITIVE, count), rtol=1e-11, atol=1e-10)
    for upper, tail in (False, law.cdf), (True, law.sf):
        with np.errstate(divide="ignore"):
            found = np.exp(family.log_cdf(POSITIVE, eta, *values, upper=upper))
        np.testing.assert_allclose(found, tail(POSITIVE, count), rtol=1e-8, atol=1e-290)


def test_tweedie_tends_smoothly_to_the_normal():
    dispersion = np.geomspace(1e-16, 1e-7, 40)[:, None]
    found = lk.Tweedie(H, POWER).log_density(
        POSITIVE, np.log(POSITIVE), dispersion, np.array([1.3])
    )
    wanted = stats.norm.logpdf(0, 0, np.sqrt(dispersion * POSITIVE**1.3))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-7)


def test_a_truncated_count_is_1_when_the_mean_vanishes():
    family, eta = lk.ZeroTruncated(lk.Poisson()), np.array([-20.0, -100, -1000])
    np.testing.assert_allclose(family.log_density(np.ones(3), eta), 0, atol=1e-8)
    np.testing.assert_allclose(family.log_density(np.full(3, 2.0), eta), eta - np.log(2))
    np.testing.assert_allclose(family.moments(np.ones(3), eta), [[1] * 3, [0] * 3], atol=1e-8)
    assert (family.draw(np.random.default_rng(0), np.ones(3), eta) == 1).all()


RELINKED = [
    *(
        (name, "identity", link)
        for name in ("gaussian", "student_t")
        for link in ("log", "inverse")
    ),
    *(("gamma", "log", link) for link in ("identity", "inverse")),
    *(
        (name, "log", link)
        for name in ("poisson", "negative_binomial")
        for link in ("identity", "sqrt")
    ),
    *(("binomial-logit", "logit", link) for link in ("identity", "log")),
]


@pytest.mark.parametrize(("name", "own", "link"), RELINKED)
def test_another_link_gives_its_mean_and_is_smooth_past_its_range(name, own, link):
    plain, y, values, witness = CASES[name]
    links = {"identity": np.positive, "log": np.log, "inverse": np.reciprocal, "sqrt": np.sqrt}
    links["logit"], values = special.logit, np.array(values, float)[:, None]
    family, mean = lk.Relinked(plain, own, link, 0.002), special.expit(ETA)
    eta, law, response = links[link](mean), witness(links[own](mean)), np.atleast_2d(y)[0]
    wanted = law.logpmf(response) if plain.discrete else law.logpdf(response)
    np.testing.assert_allclose(family.log_density(y, eta, *values), wanted)
    np.testing.assert_allclose(family.cdf(y, eta, *values), law.cdf(response))
    np.testing.assert_allclose(family.moments(y, eta, *values)[0], law.mean())
    np.testing.assert_allclose(family.mean(eta, *values), mean)
    wide = lk.Relinked(plain, own, link, 0.7)
    for shift in (0, -9, 3, -40):
        test_derivatives_match_differences(Case(wide, y, values, None), shift)
    drawn = family.draw(np.random.default_rng(0), y, eta + np.array([[-50.0], [50]]), *values)
    assert np.isfinite(drawn).all()


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n].family.defines("with_first")])
def test_exact_derivatives_in_a_parameter_match_differences(name):
    family, y, values, _ = CASES[name]
    rest, eta = np.array(values[1:], float)[:, None], np.array([ETA, 2 * ETA[::-1]])

    def ladder(eta):
        link = special.expit if family.hyperparameters[0].domain[1] == 1 else np.exp
        given = y, eta[0], link(eta[1]), *rest
        if family.defines("score_with_first"):
            np.testing.assert_allclose(
                family.score_with_first(*given), family.with_first(*given)[0]
            )
        return family.log_density(*given), *family.with_first(*given)

    for axis, step in enumerate(1e-5 * np.eye(2)[..., None]):
        for exact, up, down in zip(
            ladder(eta)[1:], ladder(eta + step), ladder(eta - step), strict=False
        ):
            np.testing.assert_allclose(exact[axis], (up - down) / 2e-5, atol=1e-7)


def test_every_parameter_can_vary_by_row(case):
    family, y, values, _ = case
    for position, parameter in enumerate(family.hyperparameters):
        rows = parameter.natural(parameter.theta(values[position]) + ETA / 5)
        given = [rows if k == position else value for k, value in enumerate(values)]
        for method in family.log_density, family.derivatives, family.cdf, family.moments:
            whole = np.array(method(y, ETA, *given))
            for row in 1, 4:
                own = [value[[row % len(value)]] for value in given]
                alone = np.array(method(y[..., [row]], ETA[[row]], *own))
                np.testing.assert_allclose(whole[..., [row]], alone, atol=1e-13)


def test_probit_derivatives_keep_their_digits_in_the_far_tail():
    _, second, third = lk.Binomial("probit").derivatives(np.ones((2, 1)), np.array([-500.0]))
    np.testing.assert_allclose(1 + second, 500.0**-2, rtol=1e-4)
    np.testing.assert_allclose(third, 2 * 500.0**-3, rtol=1e-4)


def test_an_unknown_link_is_refused():
    with pytest.raises(ModelError, match=r"no link 'log'.*'cloglog'"):
        lk.Binomial("log")


@pytest.mark.parametrize("trials", [2500, 200_000])
@pytest.mark.parametrize("precision", [0.7, 30, 3000, 1e8])
def test_a_beta_binomial_of_many_trials_against_its_sum(trials, precision):
    successes = np.r_[0, 3, np.linspace(0.05, 0.95, 19) * trials, trials - 1, trials].round()
    family, y = lk.BetaBinomial(H), np.stack([successes, np.full_like(successes, trials)])
    for p in 0.02, 0.3:
        masses = stats.betabinom.pmf(
            np.arange(trials + 1), trials, precision * p, precision * (1 - p)
        )
        found = family.cdf(y, np.full(len(successes), special.logit(p)), np.array(precision))
        assert found == pytest.approx(masses.cumsum()[successes.astype(int)], abs=2e-5)
