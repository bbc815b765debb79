"""Loadings whose scale is a hyperparameter."""

import numpy as np
import pytest
from joint import blocks
from joint.blocks import (
    block,
    coefficients,
    indicators,
    log_prior_of_scales,
    model_of,
    quiet_fit,
    scale,
)
from scipy import linalg, optimize, special, stats

import nestlap as nl
from nestlap import likelihoods as lk
from nestlap.joint import Effect, Loading
from nestlap.laplace import laplace_for
from nestlap.laplace.corrections import expand, refine
from nestlap.laplace.layers import term_layers

RNG, SIZE = np.random.default_rng(1), 15
A = nl.Hyperparameter("a", nl.Normal(0, 2), (-np.inf, np.inf), 0.0)
G, H = np.arange(60) % SIZE, RNG.integers(SIZE, size=45)
Z, W, V = indicators(G, SIZE), indicators(H, SIZE), RNG.normal(size=(45, 1))
U = np.sin(np.arange(SIZE) / 2)
FIRST, SECOND = RNG.normal(1 + U[G], 0.5), RNG.normal(-0.8 * U[H], 0.7)
COUNTS = RNG.poisson(np.exp(1 - 0.8 * U[H]))
STEPS = np.diff(np.eye(SIZE), axis=0)
WALK = np.linalg.pinv(STEPS.T @ STEPS) / stats.gmean(np.linalg.pinv(STEPS.T @ STEPS).diagonal())


def sharing(kind, family=None):
    """`kind` "both" also gives the second block the effect as it is, times a covariate."""
    latent = nl.latent.IID(SIZE, scale("sd"))
    if kind == "walk":
        latent = (
            nl.Model("y ~ rw1(t)", {"y": FIRST, "t": G}, priors={"t.sd": nl.Exponential(1)})
            .joint.terms[1]
            .latent
        )
    loadings = [Loading("beta", np.tile([0.0, 1], (45, 1))), Loading("u", W, A)]
    loadings += [Loading("u", W * V)] * (kind == "both")
    first = Loading("beta", np.tile([1.0, 0], (60, 1))), Loading("u", Z)
    return model_of(
        [coefficients("beta", 2), Effect("u", latent)],
        [
            block("one", lk.Gaussian(scale("one.sigma")), FIRST, *first),
            block(
                "two",
                family or lk.Gaussian(scale("two.sigma")),
                COUNTS if family else SECOND,
                *loadings,
            ),
        ],
    )


def dense(kind, sd, a, first, second):
    """The design, and the covariances of the effect and of the rows given the coefficients."""
    design = np.vstack([Z.toarray(), W.toarray() * (a + V * (kind == "both"))])
    prior = sd**2 * (WALK if kind == "walk" else np.eye(SIZE))
    noise = np.diag(np.repeat([first, second], [60, 45]) ** 2)
    return design, prior, design @ prior @ design.T + noise


LEVELS, Y = np.repeat(np.eye(2), [60, 45], axis=0), np.r_[FIRST, SECOND]


@pytest.mark.parametrize("a", [-0.8, 0.0, 3.0])
@pytest.mark.parametrize("kind", ["plain", "walk", "both"])
def test_gaussian_blocks_against_the_dense_covariance(kind, a):
    joint, sds = sharing(kind).joint, np.array([0.9, 0.4, 0.6])
    theta = np.insert(np.log(sds), 1, a)[None]
    design, prior, rows = dense(kind, sds[0], a, *sds[1:])
    whole, laplace = rows + 4 * LEVELS @ LEVELS.T, laplace_for(joint)
    found = laplace.at(theta)
    wanted = stats.multivariate_normal.logpdf(Y, cov=whole) + stats.norm.logpdf(a, 0, 2)
    assert found.log_density[0] == pytest.approx(wanted + log_prior_of_scales(sds), abs=1e-8)
    signal = design @ prior @ design.T + 4 * LEVELS @ LEVELS.T
    gain = linalg.solve(whole, signal).T
    variances = (signal - gain @ signal).diagonal()
    np.testing.assert_allclose(joint.predictor(found.x)[0], gain @ Y, atol=1e-9)
    np.testing.assert_allclose(joint.variances(found.factor.covariance)[0], variances)
    drawn = joint.design.times(found.factor.draw(np.random.default_rng(0), 5000)[0])
    np.testing.assert_allclose(drawn.var(axis=0), variances, rtol=0.1)
    up, down = (laplace.at(theta + h * np.eye(4)).log_density for h in (1e-4, -1e-4))
    np.testing.assert_allclose(found.gradient()[0], (up - down) / 2e-4, atol=1e-4)


@pytest.mark.parametrize("inexact", [False, True])
@pytest.mark.parametrize("kind", ["plain", "walk", "both"])
def test_gradient_and_velocity_against_differences(kind, inexact):
    joint = sharing(kind, lk.Poisson()).joint
    blocks.check_gradient(joint, inexact)
    theta, laplace = np.array([[0.1, -0.5, -0.6]]), laplace_for(joint)
    up, down = (laplace.at(theta + h * np.eye(3)) for h in (1e-3, -1e-3))
    wanted = (up.x + up.last_step - down.x - down.last_step) / 2e-3
    np.testing.assert_allclose(laplace.at(theta).velocity()[0], wanted, atol=1e-4)


@pytest.mark.parametrize(("size", "sd", "thorough"), [(20, 0.6, False), (2, 2.5, True)])
def test_corrections_join_the_rows_of_an_effect_and_of_its_copy(size, sd, thorough):
    rng, g, a = np.random.default_rng(size), np.repeat(np.arange(40), size), -1.3
    eta, u = rng.normal(0, sd, 40)[g], np.linspace(-8 * sd, 8 * sd, 1601)[:, None]
    first, second, z = (
        rng.poisson(np.exp(eta - 1)),
        rng.poisson(np.exp(a * eta - 2)),
        indicators(g, 40),
    )
    joint = model_of(
        [Effect("u", nl.latent.IID(40, scale("sd")))],
        [
            block("one", lk.Poisson(), first, Loading("u", z), offset=-1),
            block("two", lk.Poisson(), second, Loading("u", z, A), offset=-2),
        ],
    ).joint
    terms = stats.poisson.logpmf(first, np.exp(u - 1)) + stats.poisson.logpmf(
        second, np.exp(a * u - 2)
    )
    terms = terms.reshape(-1, 40, size).sum(-1) + stats.norm.logpdf(u, 0, sd) + np.log(sd / 100)
    exact = special.logsumexp(terms, 0).sum() + log_prior_of_scales(sd) + stats.norm.logpdf(a, 0, 2)
    mode, layers = laplace_for(joint).at(np.array([[np.log(sd), a]])), term_layers(joint)
    found = (
        refine(mode, layers).sites.log_density
        if thorough
        else mode.log_density + expand(mode, layers).term
    )
    assert abs(found[0] - exact) < 0.1 * abs(mode.log_density[0] - exact)


def test_the_fit_against_mcmc():
    blocks.check_sampler_gradient(sharing("both"))
    model = sharing("walk", lk.Poisson())
    blocks.check_sampler_gradient(model)
    blocks.check_against_mcmc(model, quiet_fit(model), ["u"])


def test_maximum_likelihood_against_a_dense_search():
    def deviance(p):
        rows = dense("plain", np.exp(p[2]), p[3], *np.exp(p[4:]))[2]
        return -stats.multivariate_normal.logpdf(Y, LEVELS @ p[:2], rows)

    best = optimize.minimize(deviance, np.zeros(6))
    assert sharing("plain").fit_ml().log_likelihood == pytest.approx(-best.fun, abs=1e-5)


def test_predictions_carry_the_scale():
    fit = quiet_fit(sharing("plain"))
    table, drawn = fit.predict(), fit.draws(4000, seed=0)
    rows = (
        drawn[["beta[1]"]].to_numpy()
        + drawn[["a"]].to_numpy() * drawn.filter(like="u[").to_numpy()[:, H]
    )
    np.testing.assert_allclose(table["mean"][60:], rows.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(table["sd"][60:], rows.std(axis=0), rtol=0.07)
    parts = fit.predict(exclude="beta")["mean"] + fit.predict(exclude="u")["mean"]
    np.testing.assert_allclose(parts, table["mean"], atol=1e-8)
    apart = fit.contrast({"u[0]": 1, "u[9]": -1})
    assert apart.std() == pytest.approx((drawn["u[0]"] - drawn["u[9]"]).std(), rel=0.05)
    # Var(a·u) = 4 × 2 under the priors, against Var(u) = 2.
    prior = fit.prior_predictive(20_000, seed=0, scale="link", exclude="beta").to_numpy()
    assert prior[:, 60:].var() / prior[:, :60].var() == pytest.approx(4, rel=0.15)


def test_scaled_effects_that_cannot_work_are_refused():
    observations = [
        block("one", lk.Poisson(), COUNTS, Loading("beta", V), Loading("beta", V**2, A))
    ]
    with pytest.raises(nl.ModelError, match="prior mean must be zero"):
        model_of([Effect("beta", nl.latent.Coefficients([nl.Normal(1, 2)]))], observations)
    with pytest.raises(nl.ModelError, match="scale on the fixed effects 'beta'"):
        model_of([coefficients("beta", 1)], observations).fit_ml()
