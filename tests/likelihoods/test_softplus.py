"""The compiled softplus, against NumPy."""

import numpy as np

from nestlap.likelihoods.links import softplus


def test_long_arrays_keep_their_digits_and_their_shape():
    x = np.random.default_rng(0).normal(size=(300, 200)).T * np.geomspace(1e-3, 150, 300)
    np.testing.assert_allclose(softplus(x), np.logaddexp(0, x), rtol=1e-13, atol=1e-300)


def test_long_arrays_keep_what_is_not_finite():
    x = np.tile([np.nan, np.inf, -np.inf, 1e300, -1e300, 0.0], 5000)
    expected = np.tile([np.nan, np.inf, 0, 1e300, 0, np.log(2)], 5000)
    np.testing.assert_allclose(softplus(x), expected, rtol=1e-15, atol=1e-300)
