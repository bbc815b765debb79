"""Cholesky factors of Σ cₖSₖ, for a few small matrices Sₖ and thousands of vectors c.

The batch is the last axis, so each step is one long loop. LAPACK's calls would cost more than
their arithmetic.
"""

import numpy as np

from nestlap.arrays import Floats


def upper_roots(matrices: Floats, coefficients: Floats) -> Floats:
    """U, where UᵀU = `matrices @ coefficients`: (rows, columns, batch); NaN where there is none.

    Below the diagonal nothing is filled in. A further column b of the sum becomes U⁻ᵀb.
    """
    out = np.empty((*matrices.shape[:2], coefficients.shape[1]))
    for j in range(len(out)):
        row = np.matmul(matrices[j, j:], coefficients, out=out[j, j:])
        row -= np.einsum("kib,kb->ib", out[:j, j:], out[:j, j])
        row *= 1 / np.sqrt(row[0])
    return out


def back_substituted(roots: Floats, values: Floats) -> Floats:
    """U⁻¹ times each column of `values`. A batch of one root serves them all."""
    out, size = values.copy(), len(values)
    for j in reversed(range(size)):
        out[j] -= np.einsum("kb,kb->b", roots[j, j + 1 : size], out[j + 1 :])
        out[j] /= roots[j, j]
    return out
