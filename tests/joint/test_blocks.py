"""Several blocks of observations that share effects and hyperparameters."""

import pickle

import numpy as np
import pytest
from joint.blocks import (
    KnownNoise,
    block,
    check_against_mcmc,
    check_gradient,
    check_sampler_gradient,
    check_saving,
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
from nestlap.joint import Effect, Loading, Observations, Predictor
from nestlap.laplace import Conjugate, laplace_for
from nestlap.laplace.corrections import expand, refine
from nestlap.laplace.layers import term_layers
from nestlap.linalg import design

RNG, GROUPS = np.random.default_rng(0), 12
U = RNG.normal(0, 0.8, GROUPS)
G = [np.arange(count) % GROUPS for count in (48, 36, 24)]
X = [np.column_stack([np.ones(len(g)), RNG.normal(size=len(g))]) for g in G]
Z = [indicators(g, GROUPS) for g in G]
ETA = [x @ [0.5, 0.4] + U[g] for x, g in zip(X, G, strict=True)]
SE = RNG.uniform(0.2, 1, 24)
REAL = [RNG.normal(eta, sd) for eta, sd in zip(ETA, (0.5, 1.2, SE), strict=True)]
COUNTS = RNG.poisson(np.exp(ETA[1] + RNG.normal(0, 0.5, 36)))
SUCCESSES = RNG.binomial(3, special.expit(ETA[2]))
EFFECTS = [coefficients("beta", 2), Effect("u", nl.latent.IID(GROUPS, scale("u.sd")))]


def shared(k):
    return Loading("beta", X[k]), Loading("u", Z[k])


def gaussian_blocks(second="b.sigma"):
    return model_of(
        EFFECTS,
        [
            block("a", lk.Gaussian(scale("a.sigma")), {"y": REAL[0]}, *shared(0)),
            block("b", lk.LogNormal(scale(second)), {"y": np.exp(REAL[1])}, *shared(1)),
            block("c", KnownNoise(), {"se": SE, "y": REAL[2] + 3}, *shared(2), offset=3),
        ],
    )


def mixed_blocks():
    counts = np.where(np.arange(36) == 5, np.nan, COUNTS)
    return model_of(
        [*EFFECTS, coefficients("level", 1)],
        [
            block("a", lk.Gaussian(scale("sigma")), {"y": REAL[0]}, *shared(0)),
            block("b", lk.NegativeBinomial(scale("shape")), counts, *shared(1)),
            block(
                "c",
                lk.Binomial(),
                {"y": SUCCESSES, "trials": np.full(24, 3)},
                Loading("level", X[2][:, :1]),
                Loading("u", Z[2]),
            ),
        ],
    )


def covariance(sd, first, second):
    g, noise = np.concatenate(G), np.r_[np.full(48, first), np.full(36, second), SE]
    return sd**2 * (g[:, None] == g) + np.diag(noise**2)


@pytest.mark.parametrize("second", ["b.sigma", "a.sigma"])
def test_gaussian_blocks_against_the_dense_covariance(second):
    joint, x, y = gaussian_blocks(second).joint, np.vstack(X), np.concatenate(REAL)
    sds = np.array([0.7, 0.4, 1.5][: joint.parameters.count])
    laplace, whole = laplace_for(joint), covariance(*sds[[0, 1, -1]]) + 4 * x @ x.T
    found = laplace.at(np.log(sds)[None])
    wanted = stats.multivariate_normal.logpdf(y, cov=whole) - REAL[1].sum()
    assert isinstance(laplace, Conjugate)
    assert found.log_density[0] == pytest.approx(wanted + log_prior_of_scales(sds), abs=1e-9)
    np.testing.assert_allclose(found.x[0, -2:], 4 * x.T @ linalg.solve(whole, y))


def test_known_noise_without_hyperparameters_is_weighted_least_squares():
    model = model_of(EFFECTS[:1], [block("c", KnownNoise(), [REAL[2], SE], shared(2)[0])])
    variance = np.linalg.inv(X[2].T / SE**2 @ X[2] + np.eye(2) / 4)
    fit, whole = model.fit(), np.diag(SE**2) + 4 * X[2] @ X[2].T
    np.testing.assert_allclose(fit.summary()["mean"], variance @ X[2].T @ (REAL[2] / SE**2))
    np.testing.assert_allclose(fit.summary()["sd"], np.sqrt(variance.diagonal()))
    precision = np.linalg.inv(whole)
    sd = precision.diagonal() ** -0.5
    wanted = stats.norm.logpdf(precision @ REAL[2] * sd**2, 0, sd)
    np.testing.assert_allclose(np.log(fit.criteria().cpo), wanted)


@pytest.mark.parametrize("inexact", [False, True])
@pytest.mark.parametrize(
    "make", [gaussian_blocks, lambda: gaussian_blocks("a.sigma"), mixed_blocks]
)
def test_gradient_against_differences(make, inexact):
    check_gradient(make().joint, inexact)


@pytest.mark.parametrize(("size", "sd", "thorough"), [(20, 0.6, False), (2, 2.5, True)])
def test_corrections_against_quadrature(size, sd, thorough):
    rng, g = np.random.default_rng(size), np.repeat(np.arange(40), size)
    eta, u = rng.normal(0, sd, 40)[g], np.linspace(-8 * sd, 8 * sd, 1601)[:, None]
    counts, binary = rng.poisson(np.exp(eta - 1)), rng.binomial(1, special.expit(eta))
    loading = Loading("u", indicators(g, 40))
    joint = model_of(
        [Effect("u", nl.latent.IID(40, scale("sd")))],
        [
            block("a", lk.Poisson(), counts, loading, offset=-1),
            block("b", lk.Binomial(), [binary, np.ones(len(g))], loading),
        ],
    ).joint
    terms = stats.poisson.logpmf(counts, np.exp(u - 1)) + binary * u - np.logaddexp(0, u)
    terms = terms.reshape(-1, 40, size).sum(-1) + stats.norm.logpdf(u, 0, sd) + np.log(sd / 100)
    exact = special.logsumexp(terms, 0).sum() + log_prior_of_scales(sd)
    mode, layers = laplace_for(joint).at(np.log([[sd]])), term_layers(joint)
    found = (
        refine(mode, layers).sites.log_density
        if thorough
        else mode.log_density + expand(mode, layers).term
    )
    assert abs(found[0] - exact) < 0.1 * abs(mode.log_density[0] - exact)


@pytest.mark.parametrize("make", [gaussian_blocks, mixed_blocks])
def test_the_fit_against_mcmc(make):
    model = make()
    check_sampler_gradient(model)
    check_against_mcmc(model, pickle.loads(pickle.dumps(quiet_fit(model))), ["u"])


def test_maximum_likelihood_against_a_dense_search():
    x, y = np.vstack(X), np.concatenate(REAL)
    best = optimize.minimize(
        lambda p: -stats.multivariate_normal.logpdf(y, x @ p[:2], covariance(*np.exp(p[2:]))),
        np.zeros(5),
    )
    found = gaussian_blocks().fit_ml()
    assert found.log_likelihood == pytest.approx(-best.fun - REAL[1].sum(), abs=1e-5)


def test_rows_split_into_blocks_give_the_same_answers(monkeypatch):
    family, terms = (
        lk.NegativeBinomial(scale("shape")),
        list(zip(EFFECTS, (X[1], Z[1]), strict=True)),
    )
    whole = nl.ArrayModel(
        COUNTS, [nl.Term(e.name, d, e.latent, fixed=e.fixed) for e, d in terms], family
    )
    blocks = [
        block(name, family, COUNTS[rows], *(Loading(e.name, d[rows]) for e, d in terms))
        for name, rows in {"a": slice(15), "b": slice(15, None)}.items()
    ]
    one, two = (quiet_fit(model) for model in (whole, model_of(EFFECTS, blocks)))
    for answer in (
        lambda fit: fit.summary(),
        lambda fit: fit.predict(),
        lambda fit: fit.criteria().pointwise.astype(float),
        lambda fit: fit.model.fit_ml().log_likelihood,
        lambda fit: fit.prior_predictive(5, seed=0, scale="link"),
    ):
        np.testing.assert_allclose(answer(two), answer(one), rtol=1e-5, atol=1e-6)
    theta = whole.joint.parameters.start[None]
    wanted = laplace_for(whole.joint).at(theta).gradient()
    monkeypatch.setattr(design, "BLOCK_ROWS", 4)
    monkeypatch.setattr("nestlap.joint.density.block_rows", lambda _: 4)
    np.testing.assert_allclose(
        laplace_for(model_of(EFFECTS, blocks).joint).at(theta).gradient(), wanted
    )


def test_new_observations_come_from_each_blocks_family():
    fit = quiet_fit(mixed_blocks(), strategy="laplace")
    drawn, spans = fit.posterior_predictive(200, seed=0).to_numpy(), fit.model.joint.stack.spans
    assert (drawn[:, spans["a", "mean"]] % 1 != 0).all()
    assert set(np.unique(drawn[:, spans["c", "mean"]])) == {0, 1, 2, 3}
    assert drawn[:, spans["b", "mean"]].mean() == pytest.approx(COUNTS.mean(), rel=0.3)


@pytest.mark.parametrize("name", ["response", "observation"])
def test_predictions_follow_each_blocks_family(name):
    fit = quiet_fit(mixed_blocks())
    table, drawn = fit.predict(scale=name), fit.posterior_predictive(6000, seed=0, scale=name)
    assert (abs(drawn.mean() - table["mean"]) < 0.07 * table["sd"]).all()
    np.testing.assert_allclose(drawn.std(), table["sd"], rtol=0.15)
    above = fit.exceedance(table["mean"], scale=name)
    np.testing.assert_allclose(above, (drawn > table["mean"]).mean(), atol=0.03)
    link, times = fit.predict()["q0.5"], 1 if name == "response" else 3
    np.testing.assert_allclose(table["mean"][84:] / times, special.expit(link[84:]), atol=0.03)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "one or more blocks"),
        ([block("a", lk.Poisson(), COUNTS)] * 2, "a name of its own, but has 'a'"),
        ([block("a", lk.Binomial(), {"y": COUNTS})], "reads the columns 'y'.*'trials'"),
        ([block("a", lk.Binomial(), {"y": COUNTS, "trials": 9})], "one number for every row"),
        ([block("a", lk.Poisson(), COUNTS, Loading("v", Z[1]))], "'a' loads on 'v'"),
        ([block("a", lk.Poisson(), COUNTS, Loading("u", Z[0]))], "36 rows in 'a'"),
        ([block("a", lk.Poisson(), REAL[1])], "whole number.* of 'a'"),
        ([Observations("a", lk.Poisson(), COUNTS, {"sd": Predictor([])})], "predictors 'mean'"),
        (
            [block(n, lk.Gaussian(scale("sigma", s)), REAL[0]) for n, s in (("a", 1), ("b", 2))],
            "Two different hyperparameters are named 'sigma'",
        ),
    ],
)
def test_a_model_that_does_not_fit_together_is_refused(blocks, message):
    with pytest.raises((nl.ModelError, nl.DataError), match=message):
        model_of(EFFECTS, blocks)


def test_blocks_that_share_nothing_are_their_own_models():
    """The default prior of a Weibull intercept moves with the shape, in its own block alone."""
    kidney = nl.Model("time ~ sex", nl.datasets.kidney(), family="weibull", event="status").joint
    counts = model_of(EFFECTS, [block("counts", lk.Poisson(), COUNTS, *shared(1))]).joint
    both = model_of([*counts.terms, *kidney.terms], [*counts.stack.blocks, *kidney.stack.blocks])
    theta = np.array([[-0.3, 0.2]])
    apart = [
        laplace_for(joint).log_density(theta[:, [k]]) for k, joint in enumerate((counts, kidney))
    ]
    np.testing.assert_allclose(laplace_for(both.joint).log_density(theta), sum(apart))
    alone = quiet_fit(model_of(kidney.terms, kidney.stack.blocks), strategy="ep").summary()
    together = quiet_fit(both, strategy="ep").summary().loc[alone.index]
    np.testing.assert_allclose((together - alone).div(alone["sd"], axis=0), 0, atol=0.05)


def test_a_fit_is_saved(tmp_path):
    check_saving(quiet_fit(mixed_blocks()), tmp_path)
