"""The gamma functions and series behind the families, against SciPy's."""

import numpy as np
import pytest
from scipy import special

from nestlap.likelihoods.special import gamma_remainder, remainder_derivatives
from nestlap.likelihoods.tails import beta_below, beta_cdf
from nestlap.likelihoods.tweedie_series import log_series


def test_the_gamma_remainder_and_its_derivatives():
    x = np.geomspace(1e-80, 30, 2000)
    wanted = (
        special.gammaln(x) - x * np.log(x) + x,
        x * (special.digamma(x) - np.log(x)),
        x**2 * special.polygamma(1, x) - x,
        x**3 * special.polygamma(2, x) + x,
    )
    found = gamma_remainder(x), *remainder_derivatives(x)
    np.testing.assert_allclose(found, wanted, rtol=1e-14, atol=1e-13)
    huge = np.geomspace(1e8, 1e300, 50)
    limits = np.log(2 * np.pi / huge) / 2, -0.5, 0.5, -1
    slopes = np.outer([1, -1, 2, -6], 1 / (12 * huge))
    found = gamma_remainder(huge), *remainder_derivatives(huge)
    np.testing.assert_allclose(found, np.broadcast_arrays(*limits) + slopes, rtol=0, atol=1e-13)


@pytest.mark.parametrize("shared", [True, False])
def test_the_tweedie_series_against_all_of_its_terms(shared):
    """Runs of rows with one shape take another route than rows with their own."""
    rates = np.tile(np.geomspace(1e-12, 250, 300), 5)
    shapes = np.repeat([0.01, 0.4, 1.0, 19.5, 60.0], 300)
    shapes = shapes if shared else np.random.default_rng(0).permutation(shapes)
    n = np.arange(1.0, 500)[:, None]
    terms = n * np.log(rates) - special.gammaln(n + 1) - rates * (1 + shapes)
    terms += n * shapes * np.log(rates * shapes) - special.gammaln(n * shapes)
    wanted = special.logsumexp(terms, axis=0)
    allowed = 2e-14 * (1 + rates) * (1 + shapes) + 1e-14 * np.abs(wanted)
    assert (np.abs(log_series(rates, shapes) - wanted) < allowed).all()


@pytest.mark.parametrize(("a", "b"), [(3, 5), (900, 1e7), (1010, 1200), (1010, 1e8), (3e8, 1e6)])
def test_the_beta_cdf_at_large_shapes(a, b):
    shares = np.array([1e-9, 1e-3, 0.025, 0.3, 0.5, 0.9, 0.999])
    x = special.betaincinv(a, b, shares)
    assert np.abs(beta_cdf(np.array(a, float), np.array(b, float), x) - shares).max() < 1e-6


@pytest.mark.parametrize(
    "shapes", [(2e3, 3e3, 1100, 1700), (3e6, 1e7, 1200, 4e3), (3e6, 1e7, 90, 310)]
)
def test_one_large_beta_below_another(shapes):
    a, b, c, d = np.array(shapes)[:, None]
    shares = (np.arange(20_000) + 0.5) / 20_000
    wanted = special.betaincc(c, d, special.betaincinv(a, b, shares)).mean()
    assert beta_below((a, b), (c, d))[0] == pytest.approx(wanted, abs=1e-5)
