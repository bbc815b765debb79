"""Log tail probabilities that stay right where the probabilities themselves underflow.

So far out, the continued fractions of the incomplete gamma and beta functions (DLMF 8.9 and
8.17.22) converge within a few terms.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from nestlap.arrays import Floats

_SMALLEST, _TERMS = 1e-280, 30
#: Past this, a logit's first four cumulants give a beta's distribution within 1e-6.
_LARGE_SHAPE = 1000
#: What negating a variable does to them.
_NEGATED = np.array([[-1], [1], [-1], [1]])


def log_gamma_tail(a: Floats, x: Floats, upper: bool) -> Floats:
    """log P(a, x), or log Q(a, x) if `upper`."""
    below = special.gammainc(a, x)
    if not upper:
        return _log(below, _far_below, a, x)
    above, small = np.array(1 - below), below > 0.99  # Q itself takes several times as long
    above[small] = special.gammaincc(*(np.broadcast_to(v, small.shape)[small] for v in (a, x)))
    return _log(above, _far_above, a, x)


def beta_cdf(a: Floats, b: Floats, x: Floats) -> Floats:
    """I(x; a, b). SciPy is slow at large shapes, where the logit is nearly normal."""
    a, b, x = np.broadcast_arrays(a, b, x)
    large = np.minimum(a, b) > _LARGE_SHAPE
    out = np.array(special.betainc(np.where(large, 1, a), np.where(large, 1, b), x))
    out[large] = _nearly_normal(special.logit(x[large]), _logit_cumulants(a[large], b[large]))
    return out


def _logit_cumulants(a: Floats, b: Floats) -> Floats:
    """The first four of a beta variable's logit, for large shapes."""
    above, below = (
        np.array([-np.log(u) - u / 2 - u**2 / 12, u + u**2 / 2, -(u**2) - u**3, 2 * u**3])
        for u in (1 / a, 1 / b)
    )
    return above + _NEGATED * below


def _nearly_normal(x: Floats, cumulants: Floats) -> Floats:
    """A distribution function by Cornish and Fisher's series."""
    mean, variance, third, fourth = cumulants
    z, skew = ((x - mean) / np.sqrt(variance)).clip(-12, 12), third / variance**1.5
    later = skew**2 * (4 * z**2 - 7) / 36 - fourth / variance**2 * (z**2 - 3) / 24
    return special.ndtr(z - skew * (z**2 - 1) / 6 + z * later)


def log_beta_tail(a: Floats, b: Floats, x: Floats) -> Floats:
    """log I(x; a, b)."""
    return _log(special.betainc(a, b, x), _far_beta, a, b, x)


def log_student_tail(df: Floats, t: Floats) -> Floats:
    """log P(T ≤ t)."""

    def far(df: Floats, t: Floats) -> Floats:
        return _far_beta(df / 2, np.array(0.5), df / (df + t**2)) - np.log(2)

    return _log(special.stdtr(df, t), far, df, t)


def _log(tail: Floats, far: Callable[..., Floats], *arguments: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        out = np.array(np.log(tail))
        if (lost := tail < _SMALLEST).any():
            found = far(*(np.broadcast_to(a, out.shape)[lost] for a in arguments))
            out[lost] = np.where(np.isnan(found), -np.inf, found)
    return out


def _far_above(a: Floats, x: Floats) -> Floats:
    rest = np.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        rest = k * (a - k) / (x + 2 * k + 1 - a + rest)
    return a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a + rest)


def _far_below(a: Floats, x: Floats) -> Floats:
    rest = np.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        rest = -(a + k - 1) * x / (a + 2 * k - 1 + k * x / (a + 2 * k + rest))
    return a * np.log(x) - x - special.gammaln(a) - np.log(a + rest)


def _far_beta(a: Floats, b: Floats, x: Floats) -> Floats:
    rest = np.zeros_like(x)
    for m in range(_TERMS, -1, -1):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        rest = (
            -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / (1 + even / (1 + rest))
        )
    return a * np.log(x) + b * np.log1p(-x) - special.betaln(a, b) - np.log(a * (1 + rest))


def beta_below(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> Floats:
    """P(X < Y) for independent beta variables with these shapes.

    The one that is narrower in its logit is integrated over, so that the other's cdf is smooth.
    """
    spread, other = (1 / a + 1 / b + (1 / a**2 + 1 / b**2) / 2 for a, b in (first, second))
    swapped, ratio = spread < other, np.minimum(spread / other, other / spread)
    out = np.empty(swapped.shape)
    a, b, c, d = (np.broadcast_to(shape, out.shape) for shape in (*first, *second))
    # Most often the second is far narrower, and its few nodes serve a whole batch.
    nodes = [special.betaincinv(*second, share) for share in special.ndtr([-1, 1])]
    out[...] = sum(beta_cdf(*first, x) for x in nodes) / 2
    large = np.minimum.reduce([a, b, c, d]) > _LARGE_SHAPE
    of_first, of_second = _logit_cumulants(a[large], b[large]), _logit_cumulants(c[large], d[large])
    out[large] = _nearly_normal(np.zeros(1), of_first + _NEGATED * of_second)
    scores, weights = special.roots_hermitenorm(16)
    shares, weights = special.ndtr(scores)[:, None], weights / weights.sum()
    at = ~large & ~swapped & ((ratio > 2e-3) | (other > 0.05))
    if at.any():
        nodes = [np.broadcast_to(special.betaincinv(*second, p), at.shape)[at] for p in shares]
        out[at] = weights @ beta_cdf(a[at], b[at], np.array(nodes))
    at = ~large & swapped
    out[at] = weights @ beta_cdf(d[at], c[at], special.betaincinv(b[at], a[at], shares))
    return out
