"""The smoothest density whose quantiles agree with those of a weighted sample."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special
from scipy.linalg import lapack

from nestlap.arrays import Floats

_NODES = 100
_CELLS = np.r_[0.5, np.ones(_NODES - 2), 0.5]
_SHARES = np.array([0.025, 0.5, 0.975])
#: On the squared third differences of the log density, for a sample of mass 1; largest first.
_PENALTIES = 10.0 ** np.arange(7, -5, -1)
#: A cdf may miss the sample's by this in normal scores, or by this many of its standard errors.
_SCORE, _ERRORS = 0.01, 2.5


def smooth_density(
    values: Floats, weights: Floats
) -> tuple[Floats, Floats, Callable[[Floats], Floats]]:
    """A grid, the log density on it, and the map from the grid to the values.

    The sample is binned on a scale that evens out its tails, and the log density is fitted to the
    bins by penalised likelihood (Eilers and Marx, 1996). Bounds of the sample stay sharp.
    """
    order = np.argsort(values)
    x, weights = values[order], weights[order]
    shares = [1e-6, *_SHARES, 1 - 1e-6]
    first, low, median, high, last = np.interp(shares, np.cumsum(weights) - weights / 2, x)
    even, natural = _even_scale(low, median, high, first, last)
    start, stop = even(np.array([first, last]))
    grid = np.linspace(start, stop, _NODES)
    # Each value is shared between the two nearest nodes, so the end nodes have half a cell.
    place = np.clip((even(x) - grid[0]) / (grid[1] - grid[0]), 0, _NODES - 1 - 1e-9)
    node = place.astype(np.intp)
    mass: Floats = np.zeros(_NODES)
    mass += np.bincount(node, weights * (node + 1 - place), _NODES)
    mass += np.bincount(node + 1, weights * (place - node), _NODES)
    below = np.cumsum(mass)[:-1]
    judged = np.abs(below - 0.5) < 0.49
    height = np.exp(-(special.ndtri(below[judged]) ** 2) / 2) / np.sqrt(2 * np.pi)
    error = np.sqrt((below * (1 - below))[judged] * (weights @ weights))
    allowed = np.maximum(_SCORE * height, _ERRORS * error)
    apart = grid - mass @ grid
    log_density: Floats = -0.5 * apart**2 / (mass @ apart**2)
    log_density -= np.log(_CELLS @ np.exp(log_density))
    for penalty in _PENALTIES:
        log_density = _penalised(mass, penalty, log_density)
        if (np.abs(np.cumsum(_CELLS * np.exp(log_density))[:-1] - below)[judged] <= allowed).all():
            break
    limits = even(np.array([low, median, high]))
    return grid, log_density + _tilt(grid, np.exp(log_density), limits), natural


def _tilt(grid: Floats, density: Floats, limits: Floats) -> Floats:
    """A gentle cubic in the normal score, which takes the smoothing's bias out of `_SHARES`."""
    areas, moments = (density[1:] + density[:-1]) / 2, np.zeros((3, _NODES))
    below = np.concatenate([[0], areas.cumsum()])
    areas, below = areas / below[-1], below / below[-1]
    scores = special.ndtri(below.clip(1e-9, 1 - 1e-9))
    powers = np.vander(3 * np.tanh(scores / 3), 4, increasing=True).T[1:]
    np.cumsum((powers[:, 1:] + powers[:, :-1]) / 2 * areas, axis=1, out=moments[:, 1:])
    moved = np.array([np.interp(limits, grid, row) for row in moments - below * moments[:, -1:]])
    # Interpolating the normal score, unlike the share, is exact to second order in a tail.
    found = special.ndtr(np.interp(limits, grid, scores))
    return (np.linalg.lstsq(moved.T, _SHARES - found)[0] @ powers).clip(-0.5, 0.5)


def _even_scale(
    low: float, median: float, high: float, first: float, last: float
) -> tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]:
    """A shifted log that makes the 95% limits symmetric, if it can, and then draws in far tails."""
    below, above = median - low, high - median
    bend = (above - below) / (above * below + 1e-300)
    bend = min(max(bend, -0.9 / (last - median + 1e-300)), 0.9 / (median - first + 1e-300))
    bend = bend or 1e-9 / (last - first)
    knee = float((np.log1p(bend * above) - np.log1p(-bend * below)) / bend) or last - first
    return (
        lambda x: np.arcsinh(np.log1p(np.maximum(bend * (x - median), -0.99)) / (bend * knee)),
        lambda t: median + np.expm1(bend * knee * np.sinh(t)) / bend,
    )


@cache
def _differences() -> tuple[Floats, Floats]:
    """D, and DᵀD in LAPACK's banded form."""
    matrix = np.diff(np.eye(_NODES), 3, axis=0)
    gram = matrix.T @ matrix
    return matrix, np.array([np.pad(gram.diagonal(k), (0, k)) for k in range(4)])


def _penalised(mass: Floats, penalty: float, log_density: Floats) -> Floats:
    """Newton's method, with steps kept short where the density would grow."""
    matrix, bands = _differences()
    for _ in range(30):
        fitted = _CELLS * np.exp(log_density)
        hessian = penalty * bands
        hessian[0] += fitted + 1e-14 * penalty
        score = mass - fitted - penalty * (matrix @ log_density) @ matrix
        step = lapack.dpbsv(hessian, score, lower=True)[1]
        rise = (step / np.maximum(-0.5 * log_density, 2)).max()
        log_density = log_density + step / max(rise, 1)
        if step @ score < 1e-5:
            break
    return log_density - np.log(_CELLS @ np.exp(log_density))
