"""A formula for `zero_prob`, whose likelihood levels off as the inflation vanishes."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import nestlap as nl
from nestlap.inla.starts import Standardised, search
from nestlap.laplace.small import SmallField


def counts(seed, rows):
    rng, arm = np.random.default_rng(seed), np.arange(rows) % 2
    y = rng.poisson(rng.gamma(2, np.exp(0.8 - arm) / 2)) * (rng.random(rows) > 0.05 + 0.3 * arm)
    return pd.DataFrame({"y": y, "arm": arm})


def log_density(y, plain, odds):
    return np.log(special.expit(odds) * (y == 0) + special.expit(-odds) * plain.pmf(y))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_maximum_is_found_though_flat_priors_would_be_improper(seed):
    data = counts(seed, 400)
    model = nl.Model(["y ~ arm", "zero_prob ~ arm"], data, family="zero_inflated_negative_binomial")
    (y, arm), times = np.unique(data.to_numpy().T, axis=1, return_counts=True)

    def loss(p):
        plain = stats.nbinom(np.exp(p[4]), special.expit(p[4] - p[0] - p[1] * arm))
        return -times @ log_density(y, plain, p[2] + p[3] * arm)

    best = optimize.minimize(loss, [0.8, -1, -2, 1, 0.5])
    assert model.fit_ml().log_likelihood == pytest.approx(-best.fun, abs=0.01)


def test_the_tail_towards_no_inflation_matches_quadrature():
    rng = np.random.default_rng(1)
    y = rng.poisson(1.2, 400) * (rng.random(400) > 0.15)
    priors = {"Intercept": nl.Normal(0, 2), "zero_prob.Intercept": nl.Normal(0, 4)}
    fit = nl.fit(
        ["y ~ 1", "zero_prob ~ 1"], {"y": y}, family="zero_inflated_poisson", priors=priors
    )
    eta, odds = np.linspace(-0.5, 0.8, 131)[:, None], np.linspace(-20, 2, 441)
    joint = stats.norm.logpdf(eta, 0, 2) + stats.norm.logpdf(odds, 0, 4)
    for value, times in enumerate(np.bincount(y)):
        joint += times * log_density(value, stats.poisson(np.exp(eta)), odds)
    evidence = special.logsumexp(joint) + np.log(0.01 * 0.05)
    assert fit.log_evidence.value == pytest.approx(evidence, abs=0.02)
    limits = fit.summary().loc["zero_prob.Intercept", ["q0.025", "q0.5", "q0.975"]]
    below = np.interp(limits.to_numpy(), odds + 0.025, special.softmax(joint).sum(0).cumsum())
    np.testing.assert_allclose(special.ndtri(below), [-1.96, 0, 1.96], atol=0.1)


def test_the_first_proposal_reaches_where_the_likelihood_has_levelled_off():
    priors = {"zero_prob.Intercept": nl.Normal(0, 4), "zero_prob.arm": nl.Normal(0, 4)}
    options = {"family": "zero_inflated_poisson", "priors": priors}
    rng, arm = np.random.default_rng(4), np.arange(200) % 2
    data = {"arm": arm, "y": rng.poisson(1.5, 200) * (rng.random(200) > 0.25)}
    model = nl.Model(["y ~ arm", "zero_prob ~ arm"], data, **options)
    with np.errstate(all="ignore"):
        modes = search(field := SmallField(model.joint))
        density = Standardised(field, modes)
        centres = np.array([kernel.centre for kernel in density.proposal(modes).kernels])
    odds = model.joint.predictor(density(centres.T)[1][:, model.joint.parameters.count :])[
        :, 200:202
    ]
    # Only the second arm's counts are nearly as likely without inflation.
    assert odds[0, 1] > -2.5 and odds[:, 1].min() < -4
