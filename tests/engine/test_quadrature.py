"""Rules, marginals and mixtures, on densities whose answers are known."""

import numpy as np
import pytest
from scipy import special, stats

import nestlap as nl
from nestlap.quadrature import Marginal
from nestlap.quadrature.lattice import lattice_rule
from nestlap.quadrature.mixture import SkewMixture, TableMixture
from nestlap.quadrature.peaks import Peak, climb, distinct
from nestlap.quadrature.slices import Slices
from nestlap.quadrature.sobol import sobol_rule
from nestlap.quadrature.thinning import Chart, Interpolant, spread_points, weights_for


class LogGammas:
    """Sheared logs of independent gamma variables: normalised, skewed and correlated."""

    def __init__(self, shapes):
        self.shapes = np.array(shapes, float)
        self.shear = np.eye(len(shapes)) + 0.5 * np.eye(len(shapes), k=1)
        self.mean = special.digamma(self.shapes) @ np.linalg.inv(self.shear)

    def __call__(self, theta):
        return self.objective(theta)[0]

    def objective(self, theta):
        t = theta @ self.shear
        value = (self.shapes * t - np.exp(t) - special.gammaln(self.shapes)).sum(-1)
        return value, (self.shapes - np.exp(t)) @ self.shear.T

    def peaks(self, cheap=True):
        return climb(self.objective, np.zeros((1, len(self.shapes))), cheap)


@pytest.mark.parametrize("cheap", [True, False])
def test_climb_finds_the_mode(cheap):
    density = LogGammas([300, 2, 40])
    (peak,) = density.peaks(cheap)
    mode = np.log(density.shapes) @ np.linalg.inv(density.shear)
    assert peak.converged
    assert peak.distance(mode) < (1e-6 if cheap else 1)


@pytest.mark.parametrize("shapes", [[1], [0.7, 30], [1, 5, 200]])
def test_lattice(shapes):
    density = LogGammas(shapes)
    rule = lattice_rule(density, density.peaks(), np.zeros(len(shapes)), 50_000)
    assert abs(rule.log_mass) < min(3 * rule.error, 1e-3)
    np.testing.assert_allclose(rule.weights @ rule.points, density.mean, atol=5e-3)
    marginal, exact = Marginal(*rule.axis_density(0), np.exp), stats.gamma(shapes[0])
    np.testing.assert_allclose(
        marginal.ppf([0.025, 0.5, 0.975]), exact.ppf([0.025, 0.5, 0.975]), 3e-3
    )
    assert marginal.std() == pytest.approx(exact.std(), rel=2e-3)


def test_lattice_covers_separate_modes():
    centres, masses = np.array([[0.0, 0.0], [-7.0, 1.0]]), np.array([0.9, 0.1])

    def objective(theta):
        apart = (theta[:, None] - centres) / 0.3
        parts = masses * np.exp(-np.vecdot(apart, apart) / 2) / (2 * np.pi * 0.09) + 1e-300
        return np.log(parts.sum(-1)), -(parts[..., None] * apart).sum(1) / 0.3 / parts.sum(-1)[
            :, None
        ]

    peaks = distinct(climb(objective, np.array([[0.5, 0.5], [-6, 0], [-0.5, 0]]), True), 15)
    rule = lattice_rule(lambda theta: objective(theta)[0], peaks, np.zeros(2), 5000)
    assert abs(rule.log_mass) < 1e-3
    np.testing.assert_allclose(rule.shares(peaks), masses, atol=1e-3)


@pytest.mark.parametrize("shapes", [[1, 2, 30, 4], [1, 1, 2, 2, 3, 3, 5, 5, 9, 9, 50, 50]])
def test_sobol_rule_and_its_thinning(shapes):
    density = LogGammas(shapes)
    rule = sobol_rule(density, density.peaks(), 16_384, adapt=True)
    assert abs(rule.log_mass) < min(3 * rule.error, 0.02)
    sd = np.sqrt(rule.weights @ (rule.points - density.mean) ** 2)
    assert np.abs((rule.weights @ rule.points - density.mean) / sd).max() < 0.02
    marginal = Marginal.from_samples(rule.points[:, 0], rule.weights).transform(np.exp)
    np.testing.assert_allclose(
        marginal.ppf([0.025, 0.5, 0.975]), stats.expon.ppf([0.025, 0.5, 0.975]), 0.06
    )
    points = rule.points[spread_points(rule, 20 + 12 * len(shapes))]
    weights = weights_for(points, rule, np.zeros(len(shapes)))
    assert np.abs((weights @ points - density.mean) / sd).max() < 0.05
    np.testing.assert_allclose(np.sqrt(weights @ (points - density.mean) ** 2), sd, rtol=0.06)


def test_a_slice_that_leaves_a_ridge_raises_no_false_peak():
    def objective(points):
        """A normal, but for a narrow far ledge with steep sides."""
        x = points[:, :1]
        ledge = -4 - 40 * (x + 7) ** 2
        height = np.logaddexp(-(x**2) / 5, ledge)
        slope = -0.4 * x + np.exp(ledge - height) * (0.4 * x - 80 * (x + 7))
        return height[:, 0], slope

    slices = Slices(objective, Peak(np.zeros(1), 0.0, np.eye(1)))
    slices.extend()
    assert slices(np.linspace(-40, 40, 801)[:, None]).max() < 0.1


def test_slices_stand_in_for_a_nearly_gaussian_density():
    density = LogGammas([40, 100, 500])
    slices = Slices(density.objective, density.peaks(cheap=False)[0])
    rule = lattice_rule(slices, [slices.peak], np.zeros(3), 50_000)
    assert slices.departure < 0.3
    assert abs(rule.log_mass) < slices.error < 0.02
    assert np.abs((rule.weights @ rule.points - density.mean) / slices.peak.sd).max() < 0.01


def test_interpolant():
    density = LogGammas([3, 8])
    rule = lattice_rule(density, density.peaks(), np.zeros(2), 5000)
    points = rule.points[spread_points(rule, 30)]
    spline = Interpolant(Chart(rule), points, np.sin(points).prod(-1))
    assert rule.weights @ np.abs(spline(rule.points) - np.sin(rule.points).prod(-1)) < 0.01


def test_marginal_methods():
    grid, exact = np.linspace(-6, 6, 25), stats.lognorm(0.5)
    marginal = Marginal(grid / 2, -(grid**2) / 2).transform(np.exp)
    x = np.array([0.4, 1.0, 2.5])
    np.testing.assert_allclose(marginal.pdf(x), exact.pdf(x), rtol=1e-3)
    np.testing.assert_allclose(marginal.cdf(x), exact.cdf(x), atol=1e-4)
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [exact.mean(), exact.std()], 1e-4)
    assert marginal.mode() == pytest.approx(np.exp(-0.25), rel=1e-3)
    low, high = marginal.hdi(0.9)
    assert exact.cdf(high) - exact.cdf(low) == pytest.approx(0.9, abs=1e-3)
    assert exact.pdf(low) == pytest.approx(exact.pdf(high), rel=0.02)
    assert marginal.transform(np.reciprocal).ppf(0.1) == pytest.approx(1 / exact.ppf(0.9), rel=1e-3)
    with pytest.raises(nl.ModelError, match="monotone"):
        marginal.transform(np.cos)
    with pytest.raises(nl.ModelError, match="between 0 and 1"):
        marginal.ppf(95)


def test_moments_that_do_not_exist():
    t = np.linspace(-4, 25, 100)
    marginal = Marginal(t, -t - np.exp(-t), np.exp, tail_index=1)
    assert marginal.mean() == marginal.std() == np.inf
    assert marginal.transform(np.sqrt).mean() == pytest.approx(np.sqrt(np.pi), rel=1e-3)
    assert marginal.transform(np.sqrt).std() == np.inf


def test_mixture_summaries_against_scipy():
    rng = np.random.default_rng(0)
    weights, spread = rng.dirichlet(np.ones(12)), np.geomspace(0.01, 1.5, 30)
    mean, sd = 0.5 * spread * rng.normal(size=(12, 30)), np.exp(spread * rng.normal(size=(12, 30)))
    quantiles = SkewMixture(weights, mean, sd).summary()[2:5]
    scores = stats.norm.ppf(weights @ stats.norm.cdf(quantiles[:, None], mean, sd))
    assert np.abs(scores.T - stats.norm.ppf([0.025, 0.5, 0.975])).max() < 0.015


def test_skewed_and_tabulated_components():
    exact, one = stats.gamma(6), np.ones((1, 1))
    skewed = SkewMixture(np.ones(1), 6 * one, exact.std() * one, exact.stats("s") * one)
    table = TableMixture(
        np.ones(1), 0.2 * one, 30 * one, exact.logpdf(np.linspace(0.2, 30, 60))[None, None]
    )
    wanted = [6, exact.std(), *exact.ppf([0.025, 0.5, 0.975]), 5]
    for mixture in (skewed, table):
        np.testing.assert_allclose(mixture.summary()[:, 0], wanted, atol=0.04)
        np.testing.assert_allclose(mixture.marginal().summary(), wanted, atol=0.08)
