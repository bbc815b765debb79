"""Structures of random walks and of seasonal patterns."""

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints
from nestlap.latent.structure import Structure, projected_variances


def random_walk(
    knots: Floats, order: int, core: Ints | None = None, slope_sd: float | None = None
) -> Structure:
    """A walk of order 1 or 2 over rising knots that sums to zero, with typical variance 1.

    Order 1 has independent steps, with variance proportional to their length. Order 2 has
    independent changes of slope, with variance proportional to the mean of the two lengths
    beside them (Lindgren and Rue, 2008).

    Only the `core` knots (by default all) enter the constraints and the scaling, so knots added
    beyond them leave their prior as it was. For order 2, `slope_sd` replaces the flat linear
    direction by one more element, an N(0, slope_sd²) slope; see `slope_report`.
    """
    core = np.arange(len(knots)) if core is None else core
    times = (knots - knots[core].mean()) / np.ptp(knots[core])
    lengths, size = np.diff(times), len(times)
    changes = _difference(size)
    if order == 2:
        changes = _difference(size - 1) @ sparse.diags_array(1 / lengths) @ changes
    variances = _change_variances(times, order)
    matrix = sparse.csr_array(changes.T @ sparse.diags_array(1 / variances) @ changes)
    null = np.vander(times, order, increasing=True)
    # Given its first `order` values the path is a triangular map of the changes.
    log_det = np.linalg.slogdet(null.T @ null)[1] - np.log(variances).sum()
    log_det -= 2 * (order - 1) * np.log(lengths).sum()
    rows = np.zeros((1 if slope_sd is None else 2, size))
    rows[:, core] = null[core, : len(rows)].T
    walk = Structure(matrix, size - order, log_det, null, sparse.csr_array(rows))
    walk = walk.times(_typical_variance(times[core], order))
    return walk if slope_sd is None else _with_slope(walk, slope_sd)


def slope_report(knots: Floats, core: Ints) -> sparse.csr_array:
    """The map from a walk with a slope to its path. The slope is per sd of the core knots."""
    line = (knots - knots[core].mean()) / knots[core].std()
    return sparse.hstack([sparse.eye_array(len(knots)), line[:, None]], format="csr")


def cyclic_walk(size: int, order: int) -> Structure:
    """A walk around a circle of equally spaced knots that sums to zero, with variance 1."""
    steps = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    steps = sparse.csr_array(steps - sparse.eye_array(size))
    changes = steps if order == 1 else steps @ steps
    eigenvalues = (2 * np.sin(np.pi * np.arange(1, size) / size)) ** (2 * order)
    ones = np.ones((size, 1))
    log_det = np.log(eigenvalues).sum()
    walk = Structure(changes.T @ changes, size - 1, log_det, ones, sparse.csr_array(ones.T))
    return walk.times((1 / eigenvalues).sum() / size)


def seasonal(size: int, period: int, pattern_sd: float | None = None, first: int = 0) -> Structure:
    """Every sum of `period` values in a row is an independent N(0, 1).

    That leaves flat the patterns that repeat exactly. `pattern_sd` makes them proper: the period
    that starts at element `first` is then N(0, pattern_sd²) noise less its mean.
    """
    rank, free = size - period + 1, period - 1
    sums = sparse.diags_array([1.0] * period, offsets=range(period), shape=(rank, size)).tocsr()
    matrix, none = sums.T @ sums, sparse.csr_array((0, size))
    # Given period − 1 values in a row, the rest is a map of the sums with determinant 1.
    if pattern_sd is None:
        null = np.vstack([np.eye(free), -np.ones(free)])[np.arange(size) % period]
        return Structure(matrix, rank, np.linalg.slogdet(null.T @ null)[1], null, none)
    chosen = sparse.eye_array(free, size, k=first)
    anchor = chosen.T @ sparse.csr_array((np.eye(free) + 1) / pattern_sd**2) @ chosen
    log_det = np.log(period) - 2 * free * np.log(pattern_sd)
    return Structure(matrix, rank, log_det, np.zeros((size, 0)), none, sparse.csr_array(anchor))


def _difference(size: int) -> sparse.csr_array:
    return sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size), format="csr")


def _change_variances(times: Floats, order: int) -> Floats:
    lengths = np.diff(times)
    return lengths if order == 1 else (lengths[:-1] + lengths[1:]) / 2


def _typical_variance(times: Floats, order: int) -> float:
    """The geometric mean of the pseudo-inverse's diagonal.

    Running sums give it from the walk that starts at rest. Factoring the structure would lose
    digits as the fourth power of its length.
    """
    null = np.linalg.qr(np.vander(times, order, increasing=True)).Q
    lengths, changes = np.diff(times), _change_variances(times, order)

    def running(steps: Floats) -> Floats:
        return np.cumsum(np.insert(steps, 0, 0, axis=0), axis=0)

    def later(values: Floats) -> Floats:
        return np.cumsum(values[::-1], axis=0)[-2::-1]

    if order == 1:
        variances, times_null = running(changes), running(changes[:, None] * later(null))
    else:
        of_slope = running(changes)
        with_slope = running(lengths * of_slope)[:-1]
        variances = running(lengths * (2 * with_slope + lengths * of_slope))
        on_changes = changes[:, None] * later(lengths[:, None] * later(null))
        times_null = running(lengths[:, None] * running(on_changes))
    return float(np.exp(np.log(projected_variances(variances, times_null, null)).mean()))


def _with_slope(walk: Structure, slope_sd: float) -> Structure:
    size = walk.matrix.shape[0]
    widen = sparse.eye_array(size, size + 1, format="csr")
    return Structure(
        sparse.csr_array(widen.T @ walk.matrix @ widen),
        walk.rank,
        walk.log_pseudo_det - 2 * np.log(slope_sd),
        widen.T @ walk.null_space,
        walk.constraints @ widen,
        sparse.csr_array(([slope_sd**-2], ([size], [size])), shape=(size + 1, size + 1)),
    )
