"""Gamma functions with their large terms taken out, so that differences keep their digits."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from nestlap.arrays import Bools, Floats

# Stirling's series is Σ STIRLING·x^−POWERS, exact to rounding from SERIES_FROM on.
STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156])
POWERS = 2 * np.arange(len(STIRLING)) + 1
SERIES_FROM = 10

Triple = tuple[Floats, Floats, Floats]


def is_count(y: Floats) -> Bools:
    """Which values are whole numbers, zero or more."""
    return np.isfinite(y) & (y >= 0) & (y == np.floor(y))


def at_counts(function: Callable[[Floats], Floats], counts: Floats) -> Floats:
    """`function(counts)`, from a table where that takes fewer evaluations."""
    largest = counts.max(initial=0)
    if counts.ndim != 1 or 2 * largest >= counts.size:
        return function(counts)
    return function(np.arange(largest + 1.0)).take(counts.astype(np.intp), axis=-1)


def log_factorial(counts: Floats) -> Floats:
    """log n!"""
    return at_counts(lambda n: special.gammaln(n + 1), counts)


def log_choose(trials: Floats, successes: Floats) -> Floats:
    """The log binomial coefficient."""
    return log_factorial(trials) - log_factorial(successes) - log_factorial(trials - successes)


def gamma_remainder(x: Floats) -> Floats:
    """L(x) = log Γ(x) − x log x + x."""
    log_x, inverse = np.log(x), 1 / np.maximum(x, SERIES_FROM)
    series = 0.5 * (math.log(2 * math.pi) - log_x) + inverse * polyval(inverse**2, STIRLING)
    return np.where(x < SERIES_FROM, special.gammaln(x) + x * (1 - log_x), series)


def log_rising_ratio(x: Floats, n: Floats | float) -> Floats:
    """log Γ(x + n) − log Γ(x) − n log x, which tends to 0 as x grows."""
    return gamma_remainder(x + n) - gamma_remainder(x) + (x + n) * np.log1p(n / x) - n


def remainder_derivatives(x: Floats) -> Triple:
    """x L′, x² L″ and x³ L‴: Stirling's series at x + 10, brought down by Γ(x + 1) = x Γ(x)."""
    inverse = 1 / (x + SERIES_FROM)
    square, rising = inverse**2, STIRLING * POWERS
    above = (
        -0.5 - inverse * polyval(square, rising),
        0.5 + inverse * polyval(square, rising * (POWERS + 1)),
        -1.0 - inverse * polyval(square, rising * (POWERS + 1) * (POWERS + 2)),
    )
    first, second, third = _from_above(x, SERIES_FROM, above)
    for step in range(SERIES_FROM):
        share = x / (x + step)
        first -= share
        square = share * share
        second += square
        third -= 2 * square * share
    return first, second, third


def rising_derivatives(x: Floats, n: Floats) -> Triple:
    """x f′, x² f″ and x³ f‴ for f(x) = log Γ(x + n) − log Γ(x)."""
    upper, lower = _from_above(x, n, remainder_derivatives(x + n)), remainder_derivatives(x)
    return upper[0] - lower[0], upper[1] - lower[1], upper[2] - lower[2]


def _from_above(x: Floats, n: Floats | float, above: Triple) -> Triple:
    """The scaled derivatives of log Γ(x + n) − x log x + x, given those of L at x + n."""
    share = x / (x + n)
    return (
        share * above[0] + x * np.log1p(n / x),
        share * (share * above[1] - n),
        share * (share * share * above[2] + n * (1 + share)),
    )
