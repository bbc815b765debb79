"""The regression log posteriors, against SciPy, and fixed-step HMC."""

import numpy as np
import pytest
from scipy import sparse, special, stats

import nestlap as nl

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(30), RNG.normal(size=(30, 2))])
#: An intercept and a slope for each of five subjects.
Z = (np.repeat(np.eye(5), 6, axis=0)[:, :, None] * X[:, None, :2]).reshape(30, 10)
Y = {
    "linear": RNG.normal(size=30),
    "logistic": RNG.integers(2, size=30),
    "poisson": RNG.poisson(2, 30),
}


def by_scipy(family, point, kinds):
    beta, rest = point[:3], point[3:]
    value, eta = stats.norm.logpdf(beta, 0, 1000**0.5).sum(), X @ beta
    if kinds:
        tau, scales, xi = rest[:10], rest[10:], rest[-kinds:]
        eta += Z @ (np.tile(np.exp(xi), 10 // kinds) * tau)
        value += stats.norm.logpdf(tau).sum()
        value += (stats.halfcauchy.logpdf(np.exp(scales), scale=25) + scales).sum()
        sigma = np.exp(scales[0])
    elif family == "linear":
        value += stats.invgamma.logpdf(np.exp(rest[0]), 1e-4, scale=1e-4) + rest[0]
        sigma = np.exp(rest[0] / 2)
    if family == "linear":
        return value + stats.norm.logpdf(Y[family], eta, sigma).sum()
    rows = (
        stats.poisson(np.exp(eta)) if family == "poisson" else stats.bernoulli(special.expit(eta))
    )
    return value + rows.logpmf(Y[family]).sum()


@pytest.mark.parametrize("kinds", [0, 1, 2])
@pytest.mark.parametrize("family", Y)
def test_values_and_gradients(family, kinds):
    if kinds:
        posterior = getattr(nl.posteriors, f"{family}_mixed")(Y[family], X, Z, kinds=kinds)
    else:
        posterior = getattr(nl.posteriors, family)(Y[family], X)
    size = 3 + (10 + kinds if kinds else 0) + (family == "linear")
    assert posterior.dimension == len(posterior.names) == size
    point = np.random.default_rng(1).normal(0, 0.5, size)
    assert posterior.log_density(point) == pytest.approx(by_scipy(family, point, kinds), abs=1e-9)
    slopes = [
        (by_scipy(family, point + step, kinds) - by_scipy(family, point - step, kinds)) / 2e-5
        for step in 1e-5 * np.eye(size)
    ]
    np.testing.assert_allclose(posterior.gradient(point), slopes, atol=1e-5)


def test_names_and_a_sparse_design():
    dense, lean = (
        nl.posteriors.linear_mixed(Y["linear"], X, z, kinds=2) for z in (Z, sparse.csr_array(Z))
    )
    assert dense.names[2:4] + dense.names[-3:] == [
        "beta[2]",
        "tau[0]",
        "log_sigma",
        "xi[0]",
        "xi[1]",
    ]
    assert dense.log_density(np.ones(16)) == lean.log_density(np.ones(16))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.linear(Y["linear"], X[:, 0]), "X must have shape"),
        (lambda p: p.linear(Y["linear"][1:], X), "there are 29 rows"),
        (lambda p: p.linear(["a"] * 30, X), "array of numbers"),
        (lambda p: p.logistic(Y["poisson"], X), "The response"),
        (lambda p: p.poisson(Y["poisson"], X, beta_variance=-1), "beta_variance"),
        (lambda p: p.poisson_mixed(Y["poisson"], X, Z, kinds=3), "no multiple"),
        (
            lambda p: p.poisson_mixed(Y["poisson"], X, Z, sd_prior=nl.Uniform(0, 2)),
            "every positive",
        ),
    ],
)
def test_bad_arrays_are_named(call, message):
    with pytest.raises(nl.NestlapError, match=message):
        call(nl.posteriors)


def log_gamma(point):
    return (2 * point - np.exp(point)).sum(-1)


def its_gradient(point):
    return 2 - np.exp(point)


def test_many_chains_of_hmc_reach_a_known_distribution():
    # Steps this long are often rejected, so a wrong acceptance rule would show.
    options = {"draws": 200, "warmup": 20, "step_size": [0.9, 0.5], "steps": 3, "jitter": 0.3}
    chain = nl.hmc(log_gamma, its_gradient, np.zeros((200, 2)), **options)
    assert chain.draws.shape == (200, 200, 2) and 0.5 < chain.acceptance.mean() < 0.9
    np.testing.assert_allclose(chain.draws.mean(axis=(0, 1)), special.digamma(2), atol=0.02)
    np.testing.assert_allclose(chain.draws.var(axis=(0, 1)), special.polygamma(1, 2), rtol=0.04)


def test_one_chain_is_seeded():
    a, b, c = (nl.hmc(log_gamma, its_gradient, [0.0], draws=20, seed=seed) for seed in (1, 1, 2))
    assert a.draws.shape == (20, 1) and a.acceptance == 1
    assert (a.draws == b.draws).all() and (a.draws != c.draws).all()


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        ([np.nan], {}, "not finite at `start`"),
        (0.0, {}, "`start` must have shape"),
        ([0.0], {"step_size": [0.1, 0.1]}, "step_size"),
        ([0.0], {"steps": 0}, "`steps`"),
        ([0.0], {"jitter": 1}, "`jitter`"),
    ],
)
def test_hmc_refuses_bad_settings(start, options, message):
    with pytest.raises(nl.ModelError, match=message):
        nl.hmc(log_gamma, its_gradient, start, **options)
