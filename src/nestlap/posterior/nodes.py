"""Quadrature over each row's predictor, with as many nodes as its likelihood calls for."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from nestlap.arrays import Floats, Ints
from nestlap.likelihoods import Likelihood

#: The sharpness that each rule can follow: three of Gauss and Hermite, then trapezoids.
_REACH = (0.17, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
#: Numbers in one block of work, so that its temporaries stay in cache.
_BLOCK = 60_000


@cache
def _rule(grade: int) -> tuple[Floats, Floats]:
    if grade < 3:
        nodes, weights = hermegauss((3, 7, 13)[grade])
    else:
        nodes = np.linspace(-7, 7, 14 * 2 ** (grade - 2) + 1)
        weights = np.exp(-(nodes**2) / 2)
    return nodes[:, None, None], (weights / weights.sum())[:, None, None]


def normal_rules(sharpness: Floats, components: int) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Blocks of rows, with nodes and weights of shape (nodes, 1, 1) for a standard normal.

    A row's `sharpness` is the sd of its predictor over the width of the integrand's features.
    """
    grades = np.searchsorted(_REACH, np.nan_to_num(sharpness, nan=2.0))
    for grade in np.flatnonzero(np.bincount(grades)):
        nodes, weights = _rule(int(grade))
        rows, size = np.flatnonzero(grades == grade), max(1, _BLOCK // (len(nodes) * components))
        for start in range(0, len(rows), size):
            yield rows[start : start + size], nodes, weights


def sharpness(
    likelihood: Likelihood, y: Floats, mean: Floats, sd: Floats, family: tuple[Floats, ...]
) -> Floats:
    """Of each row's likelihood, for predictors of shape (components, rows)."""
    first, second, third = likelihood.derivatives(y, mean, *family)
    # In a tail the curvature is small, and the rate at which it changes sets the scale.
    rate = np.minimum(np.abs(third) / (np.abs(second) + 1e-300), 1)
    return (sd * np.sqrt(np.abs(second) + 0.1 * first**2 + 0.25 * rate**2)).max(axis=0)


def skewed(scores: Floats, skew: Floats) -> Floats:
    """Standard normal scores bent to a given skewness, with mean 0 and variance 1 still."""
    return (scores + skew / 6 * (scores**2 - 1)) / np.sqrt(1 + skew**2 / 18)
