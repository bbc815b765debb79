"""Directions of the coefficients that the data do not limit."""

import numpy as np
from scipy import linalg

from nestlap.arrays import Bools, Floats

#: Columns are collinear when a combination of them keeps less than this share of its variance.
COLLINEAR = 1e-11
#: Rows that are tried first. If they stop every direction, so do all the rows.
FEW_ROWS = 2000


def null_directions(gram: Floats) -> Floats:
    """Combinations of the standard columns that vanish."""
    lengths = np.sqrt(np.maximum(np.diag(gram), COLLINEAR))
    unit = gram / lengths / lengths[:, None]
    if linalg.lapack.dpstrf(unit, tol=COLLINEAR)[2] == len(gram):
        return np.zeros((len(gram), 0))
    sizes, directions = np.linalg.eigh(unit)
    directions = directions[:, sizes < COLLINEAR]
    return np.where(np.abs(directions) > 1e-6, directions, 0) / lengths[:, None]


def escapes(design: Floats, vanishes: Bools) -> Floats:
    """Some directions, as columns, along which no row's likelihood vanishes, if there are any.

    `vanishes` says whether each row's does so as its predictor falls, and as it rises.
    """
    for stride in dict.fromkeys([1 + len(design) // FEW_ROWS, 1]):
        rows, (below, above) = design[::stride], vanishes[:, ::stride]
        if not (found := _in_cone(np.concatenate([rows[below], -rows[above]]))).size:
            break
    return found


def _in_cone(limits: Floats) -> Floats:
    """Some d ≠ 0 with limits @ d ≥ 0.

    By Stiemke's lemma, a matrix of full rank has none just when positive weights make its rows
    sum to zero. Otherwise the shortest sum with weights of at least 1 is such a d.
    """
    if (lost := null_directions(limits.T @ limits)).size:
        return lost
    if limits.shape[1] == 1:
        return np.ones((1, int(limits.min() > -1e-9 or limits.max() < 1e-9)))
    from scipy.optimize import nnls  # slow to import, and a flat intercept does without it

    total = limits.sum(axis=0)
    shortest = total + nnls(limits.T, -total)[0] @ limits
    return shortest[:, None] if np.abs(shortest).max() > 1e-6 else lost
