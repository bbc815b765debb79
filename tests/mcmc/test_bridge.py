"""Bridge sampling on densities whose integrals are known."""

import numpy as np
import pytest
from scipy import signal, stats

from nestlap.mcmc import bridge
from nestlap.mcmc.proposal import Proposal


def log_gamma_chains(rng, correlation, size, draws=500):
    """Four stationary chains of independent log Gamma(3) coordinates."""
    noise = rng.normal(size=(4, draws + 100, size)) * np.sqrt(1 - correlation**2)
    scores = signal.lfilter([1], [1, -correlation], noise, axis=1)[:, 100:]
    grid = np.linspace(-6, 6, 2001)
    return np.interp(scores, grid, stats.loggamma.ppf(stats.norm.cdf(grid), 3))


def unnormalised(points):
    """Its integral is Γ(3) = 2 for each coordinate."""
    return (3 * points - np.exp(points)).sum(-1)


@pytest.mark.parametrize(("correlation", "size"), [(0, 3), (0.9, 3), (0.5, 40)])
def test_the_stated_error_matches_the_real_one(correlation, size):
    rng = np.random.default_rng(0)
    runs = [bridge(unnormalised, log_gamma_chains(rng, correlation, size), rng) for _ in range(20)]
    values, errors = np.transpose(runs)
    scores = (values - size * np.log(2)) / errors
    assert abs(scores.mean()) < 0.6
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.3


def test_the_proposal_is_normalised_and_draws_from_itself():
    rng = np.random.default_rng(0)
    points = log_gamma_chains(rng, 0, 2).reshape(-1, 2) @ [[1, 0.6], [0, 0.8]]
    proposal, axis = Proposal(points), np.linspace(-6, 6, 401)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    mass = np.exp(proposal.log_density(grid)) * 0.03**2
    assert mass.sum() == pytest.approx(1, abs=1e-6)
    drawn = proposal.draw(rng, 100_000)
    np.testing.assert_allclose(drawn.mean(axis=0), mass @ grid, atol=0.01)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(grid.T, aweights=mass), atol=0.01)
