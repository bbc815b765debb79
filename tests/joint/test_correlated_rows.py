"""Gaussian rows with correlated residuals, against dense algebra and MCMC."""

from dataclasses import dataclass

import numpy as np
import pytest
from joint import blocks
from joint.blocks import block, coefficients, indicators, model_of, quiet_fit, scale
from scipy import linalg, optimize, sparse, stats

import nestlap as nl
from nestlap import likelihoods as lk
from nestlap.joint import CorrelatedGaussian, Effect, Loading
from nestlap.laplace import Conjugate, laplace_for
from nestlap.laplace.corrections import expand, refine
from nestlap.laplace.layers import term_layers

RHO = nl.Hyperparameter("rho", nl.Uniform(-1, 1), (-1, 1), 0.0)
SUBJECTS, VISITS = 12, 5


@dataclass(frozen=True)
class Visits(nl.LatentModel):
    """An autoregression within each subject, which leaves `log_det` to the default."""

    size = SUBJECTS * VISITS
    hyperparameters = (scale("sigma"), RHO)

    def structures(self):
        inner = np.diag(np.r_[0, np.ones(VISITS - 2), 0])
        parts = np.eye(VISITS), inner, np.eye(VISITS, k=1) + np.eye(VISITS, k=-1)
        return [sparse.kron(sparse.eye_array(SUBJECTS), part) for part in parts]

    def coefficients(self, sigma, rho):
        return [c / (sigma**2 * (1 - rho**2)) for c in (1, rho**2, -rho)]


def residual(sigma, rho):
    return np.kron(np.eye(SUBJECTS), sigma**2 * linalg.toeplitz(rho ** np.arange(VISITS)))


RNG, G = np.random.default_rng(0), np.repeat(np.arange(SUBJECTS), VISITS) // 2
X, Z = np.column_stack([np.ones(60), np.repeat(RNG.normal(size=30), 2)]), indicators(G, 6)
U = RNG.normal(size=6)
Y = RNG.multivariate_normal(X @ [1, 0.5] + U[G], residual(0.7, 0.6))
COUNTS, OTHER = RNG.poisson(np.exp(U[G[::3]] / 2)), RNG.normal(U[G[::3]])
EFFECTS = [coefficients("beta", 2), Effect("u", nl.latent.IID(6, scale("sd")))]
ROWS = block("a", CorrelatedGaussian(Visits()), Y, Loading("beta", X), Loading("u", Z))
PRIOR = np.diag([0.64] * 6 + [4] * 2)
DESIGN = np.hstack([Z.toarray(), X])


def beside(family, y, times=1):
    return model_of(EFFECTS, [ROWS, block("b", family, y, Loading("u", times * Z[::3]))])


def point(rho):
    """θ at sd 0.8 and sigma 0.5, and its log prior."""
    theta = np.r_[np.log([0.8, 0.5]), RHO.theta(np.array(rho))]
    return theta[None], blocks.log_prior_of_scales(np.array([0.8, 0.5])) + RHO.log_prior(theta[2:])[
        0
    ]


@pytest.mark.parametrize("rho", [-0.9, 0.0, 0.6, 0.9999])
def test_against_the_dense_covariance(rho):
    # Rows without a response stand between the others, and are predicted.
    at, (theta, log_prior) = [0, 7, 60], point(rho)
    design = np.insert(DESIGN, at, DESIGN[[20, 30, 40]], axis=0)
    loadings = Loading("beta", design[:, 6:]), Loading("u", sparse.csr_array(design[:, :6]))
    rows = block("a", ROWS.likelihood, np.insert(Y, at, np.nan) + 2, *loadings, offset=2)
    joint = model_of(EFFECTS, [rows]).joint
    laplace, whole = laplace_for(joint), DESIGN @ PRIOR @ DESIGN.T + residual(0.5, rho)
    found, gain = laplace.at(theta), linalg.solve(whole, DESIGN @ PRIOR).T
    assert isinstance(laplace, Conjugate)
    wanted = stats.multivariate_normal.logpdf(Y, cov=whole) + log_prior
    assert found.log_density[0] == pytest.approx(wanted, rel=1e-9)
    np.testing.assert_allclose(joint.all_rows.times(found.x)[0], design @ gain @ Y, atol=1e-7)
    variances = (PRIOR - gain @ DESIGN @ PRIOR).diagonal()
    np.testing.assert_allclose(joint.pattern.diagonal(found.factor.covariance)[0], variances, 1e-6)


def test_independent_residuals_are_the_gaussian_family():
    terms = [nl.Term("beta", X, EFFECTS[0].latent, fixed=True)]
    one, other = (
        nl.ArrayModel(Y, terms, family).fit()
        for family in (
            CorrelatedGaussian(nl.latent.IID(60, scale("sigma"))),
            lk.Gaussian(scale("sigma")),
        )
    )
    np.testing.assert_allclose(one.summary(), other.summary(), rtol=1e-6)
    np.testing.assert_allclose(one.predict(scale="response"), other.predict(), rtol=1e-6)
    np.testing.assert_allclose(
        one.criteria().pointwise.iloc[:, :4], other.criteria().pointwise.iloc[:, :4], 1e-5
    )
    for call in one.posterior_predictive, lambda: one.predict(scale="observation"):
        with pytest.raises(nl.ModelError, match="independent"):
            call()


@pytest.mark.parametrize("inexact", [False, True])
def test_gradient_against_differences(inexact):
    for model in (
        model_of(EFFECTS, [ROWS]),
        beside(lk.Gaussian(scale("sigma")), OTHER),
        beside(lk.Poisson(), COUNTS),
    ):
        blocks.check_gradient(model.joint, inexact)


def test_corrections_beside_counts_against_importance_sampling():
    joint, (theta, log_prior) = beside(lk.Poisson(), 0 * COUNTS, 3).joint, point(0.9)
    whole = DESIGN @ PRIOR @ DESIGN.T + residual(0.5, 0.9)
    gain = linalg.solve(whole, DESIGN @ PRIOR).T
    given = stats.qmc.MultivariateNormalQMC(
        (gain @ Y)[:6], (PRIOR - gain @ DESIGN @ PRIOR)[:6, :6], seed=0
    )
    counts = stats.poisson.logpmf(0, np.exp(3 * given.random(2**18)[:, G[::3]])).sum(1)
    exact = (
        stats.multivariate_normal.logpdf(Y, cov=whole) + log_prior + np.log(np.exp(counts).mean())
    )
    mode, layers = laplace_for(joint).at(theta), term_layers(joint)
    for found in (
        mode.log_density + expand(mode, layers).term,
        refine(mode, layers).sites.log_density,
    ):
        assert abs(found[0] - exact) < 0.2 * abs(mode.log_density[0] - exact)


def test_the_fit_against_mcmc():
    blocks.check_sampler_gradient(beside(lk.Poisson(), COUNTS))
    model = model_of(
        EFFECTS[:1], [block("a", ROWS.likelihood, Y, ROWS.predictors["mean"].loadings[0])]
    )
    blocks.check_against_mcmc(model, quiet_fit(model), [])


def test_maximum_likelihood_against_a_dense_search():
    def deviance(p):
        whole = np.exp(2 * p[2]) * (G[:, None] == G) + residual(np.exp(p[3]), np.tanh(p[4]))
        return -stats.multivariate_normal.logpdf(Y, X @ p[:2], whole)

    best = optimize.minimize(deviance, np.zeros(5))
    assert model_of(EFFECTS, [ROWS]).fit_ml().log_likelihood == pytest.approx(-best.fun, abs=1e-5)


def test_residuals_that_do_not_suit_are_refused():
    with pytest.raises(nl.DataError, match="size 60, but 50 rows have a response"):
        model_of(EFFECTS, [block("a", ROWS.likelihood, np.where(G, Y, np.nan))])
    with pytest.raises(nl.ModelError, match="cannot describe residuals"):
        CorrelatedGaussian(nl.latent.Coefficients([nl.Flat()]))


def test_a_fit_is_saved(tmp_path):
    family = CorrelatedGaussian(nl.latent.AR1(np.arange(60), scale("sigma"), RHO))
    model = model_of(EFFECTS[:1], [block("a", family, Y, Loading("beta", X))])
    blocks.check_saving(quiet_fit(model), tmp_path)
