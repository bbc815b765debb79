"""log(1 + eˣ) in one compiled pass, for the quadratures of logistic rows.

NumPy's exp and log of doubles vectorise only with AVX-512, and Numba's never do. Series do.
"""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.runtime.kernels import kernel

#: The series of eʳ for |r| ≤ log(2)/2, and of artanh(s)/s in s² for s ≤ 1/3; highest power first.
_EXP = np.array([1 / math.factorial(k) for k in range(12, -1, -1)])
_ARTANH = 1 / np.arange(31.0, 0, -2)
#: Past this, e⁻ˣ would no longer be a normal number.
_FARTHEST = 700.0


@kernel
def fill_softplus(x: Floats, out: Floats) -> None:
    """For flat arrays."""
    for i in range(len(x)):
        size = abs(x[i]) if abs(x[i]) < _FARTHEST else _FARTHEST
        halvings = np.int32(size / math.log(2) + 0.5)
        rest, small = halvings * math.log(2) - size, 0.0
        for k in range(13):
            small = small * rest + _EXP[k]
        small *= np.int64(np.int64(1023 - halvings) << 52).view(np.float64)
        ratio, series = small / (2 + small), 0.0
        for k in range(16):
            series = series * (ratio * ratio) + _ARTANH[k]
        out[i] = 2 * ratio * series + (0.0 if x[i] < 0 else x[i])
