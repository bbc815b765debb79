"""The compiled pass of `missed_pairs`, which keeps no array over the lines and the draws."""

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.runtime.kernels import kernel


@kernel
def add_scores(
    indptr: Ints,
    columns: Ints,
    values: Floats,
    dense: Floats,
    third: Floats,
    x: Floats,
    flips: Bools,
    sets: Ints,
    out: Floats,
) -> None:
    """Add Aᵀ(third·η·η′), and beside it, if there are `sets`, the same with some signs flipped.

    `x` has a row for each element, with the first draw of each pair and then the second.
    """
    width, inner = x.shape[1], len(x) - len(dense)
    half, eta = width // 2, np.empty(width)
    one, other = eta[:half], eta[half:]
    used, loadings = np.empty(len(x), np.uint64), np.empty(len(x))
    for line in range(len(third)):
        count = 0
        for entry in range(indptr[line], indptr[line + 1]):
            used[count], loadings[count] = columns[entry], values[entry]
            count += 1
        for j in range(len(dense)):
            used[count], loadings[count] = inner + j, dense[j, line]
            count += dense[j, line] != 0  # most lines lack the other predictors' coefficients
        eta[:] = 0.0
        for k in range(count):
            element, loading = used[k], loadings[k]
            for d in range(width):
                eta[d] += loading * x[element, d]
        weight = third[line]
        for d in range(half):
            one[d] *= weight * other[d]
        if len(sets):
            own = np.uint64(sets[line])
            for d in range(half):
                other[d] = -one[d] if flips[own, d] else one[d]
        for k in range(count):
            element, loading = used[k], loadings[k]
            for d in range(out.shape[1]):
                out[element, d] += loading * eta[d]
