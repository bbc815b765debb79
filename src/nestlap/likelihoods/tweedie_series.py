"""The series for Tweedie's density, written so that no large terms cancel."""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.likelihoods.special import SERIES_FROM, STIRLING
from nestlap.runtime.kernels import kernel

#: Terms whose log is this far below the largest are left out.
_DEPTH = 34.0
#: The gamma functions of this many first terms are kept for as long as the shape stays the same.
_KEPT = 256
_MOST_TERMS = 400


@kernel
def _remainder(x: float) -> float:
    """log Γ(x) − x log x + x."""
    if x < SERIES_FROM:
        return math.lgamma(x) + x * (1 - math.log(x))
    series = 0.0
    for coefficient in STIRLING[::-1]:
        series = series / (x * x) + coefficient
    return 0.5 * math.log(2 * math.pi / x) + series / x


@kernel
def log_series(rates: Floats, shapes: Floats) -> Floats:
    """log(y·density) at a mean of y, from the Poisson rate λ there and the gamma shape α.

    With L the remainder above, the term for n gamma variables is
    exp(−(1 + α)(n log(n/λ) − n + λ) − log n − L(n) − L(nα)). The terms peak near n = λ, with a
    width of √(λ/(1 + α)). Far from n = 0, those at steps of 0.7 widths give the sum to 1e-16.
    """
    out, kept, kept_for = np.zeros(len(rates)), np.empty(_KEPT), np.full(_KEPT, np.nan)
    for i in range(len(rates)):
        rate, shape = rates[i], shapes[i]
        if rate == 0:
            out[i] = -np.inf
            continue
        width = math.sqrt(rate / (1 + shape))
        if not width < 1e5:  # the normal limit is then closer than rounding lets the series be
            out[i] = 0.5 * math.log(rate * shape / (1 + shape) / (2 * math.pi))
            continue
        stride = max(np.floor(0.7 * width), 1.0) if rate * (1 + shape) > 40 else 1.0
        top, total = -np.inf, 0.0
        for sign in (1.0, -1.0):
            n = max(np.floor(rate), 1.0) - (stride if sign < 0 else 0.0)
            for _ in range(_MOST_TERMS):
                if n < 1:
                    break
                slot = int(min(n, _KEPT)) % _KEPT
                if not slot or kept_for[slot] != shape:
                    kept[slot] = math.log(n) + _remainder(n) + _remainder(n * shape)
                    kept_for[slot] = shape
                apart = n - rate
                term = -(1 + shape) * (n * math.log1p(apart / rate) - apart) - kept[slot]
                if term > top:
                    top, total = term, total * math.exp(top - term) + 1
                elif term > top - _DEPTH:
                    total += math.exp(term - top)
                else:
                    break
                n += sign * stride
        out[i] = top + math.log(stride * total)
    return out
