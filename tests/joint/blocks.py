"""Small models of several blocks, and the witnesses that they are held against."""

import warnings

import numpy as np
from scipy import sparse, stats

import nestlap as nl
from nestlap import likelihoods as lk
from nestlap.joint import Effect, JointDensity, Observations, Predictor
from nestlap.laplace import laplace_for
from nestlap.model import _Routes


class KnownNoise(lk.Likelihood):
    """Normal rows, each with a known sd."""

    columns = ("y", "se")

    def log_kernel(self, y, eta):
        return -0.5 * ((y[0] - eta) / y[1]) ** 2

    def log_constant(self, y):
        return stats.norm.logpdf(0, 0, y[1])

    def derivatives(self, y, eta):
        return nl.Derivatives((y[0] - eta) / y[1] ** 2, 0 * eta - y[1] ** -2, 0 * eta)

    def start(self, y):
        return y[0]

    def gaussian_site(self, y):
        return lk.GaussianSite(y[0], y[1:] ** -2)


def scale(name, start=1.0):
    return nl.Hyperparameter(name, nl.Exponential(1), start=start)


def log_prior_of_scales(sds):
    """Of the logs of scales that are each Exponential(1)."""
    return np.sum(np.log(sds) - sds)


def indicators(codes, size):
    return sparse.csr_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), size)
    )


def coefficients(name, count, sd=2.0):
    return Effect(name, nl.latent.Coefficients([nl.Normal(0, sd)] * count), fixed=True)


def block(name, likelihood, data, *loadings, offset=0.0):
    return Observations(name, likelihood, data, {"mean": Predictor(loadings, offset)})


def model_of(effects, observations):
    return _Routes(JointDensity(effects, observations), None)


def quiet_fit(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nl.DoubtWarning)
        return model.fit(**options)


def check_gradient(joint, inexact=False):
    """Of the Laplace log density, reached from the mode at another θ."""
    theta, d = joint.parameters.start[None] + 0.1, joint.parameters.count
    up, down = (laplace_for(joint).at(theta + h * np.eye(d)).log_density for h in (1e-3, -1e-3))
    laplace = laplace_for(joint, inexact)
    laplace.follow(laplace.at(theta - 0.3))
    found = laplace.at(theta)
    np.testing.assert_allclose(found.log_density, (up + down).mean() / 2, atol=1e-3)
    np.testing.assert_allclose(
        found.gradient()[0], (up - down) / 2e-3, atol=0.03 if inexact else 1e-3
    )


def check_sampler_gradient(model):
    density = model.log_posterior()
    point, steps = (
        np.random.default_rng(0).normal(0, 0.5, density.dimension),
        1e-5 * np.eye(density.dimension),
    )
    wanted = (density.log_density(point + steps) - density.log_density(point - steps)) / 2e-5
    np.testing.assert_allclose(density.gradient(point), wanted, atol=1e-4, rtol=1e-5)


def check_against_mcmc(model, fit, terms):
    """Summaries, elements, draws and evidence, within the error of a short run."""
    sample = model.sample(draws=1000, chains=4, warmup=250)
    drawn = fit.draws(4000, seed=0)
    for name in (None, *terms):
        found, wanted = (r.summary() if name is None else r.latent(name) for r in (fit, sample))
        for mean, sd in (
            (found["mean"], found["sd"]),
            (drawn[found.index].mean(), drawn[found.index].std()),
        ):
            assert (abs(mean - wanted["mean"]) < 0.12 * wanted["sd"]).all()
            np.testing.assert_allclose(sd, wanted["sd"], rtol=0.1)
    assert (
        abs(fit.log_evidence.value - sample.log_evidence.value)
        < 0.1 + 3 * sample.log_evidence.error
    )


def check_saving(fit, folder):
    fit.save(folder / "fit.nestlap")
    np.testing.assert_allclose(nl.load(folder / "fit.nestlap").predict(), fit.predict(), atol=1e-6)
