"""The array types and arithmetic that every layer shares."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = sparse.sparray
Matrix: TypeAlias = Floats | Sparse


def total(parts: Iterable[Floats]) -> Floats:
    """Unlike `sum`, it adds in place, to the first part."""
    return reduce(operator.iadd, parts)


def log_sum_exp(values: Floats, axis: int = -1) -> Any:
    """log Σ exp(values), at a tenth of the overhead of SciPy's."""
    top = np.maximum(values.max(axis=axis, keepdims=True), -1e300)
    return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def cube(values: Floats) -> Floats:
    """NumPy sends `values**3` through the general power function, which is far slower."""
    return values * values * values


def weighted_covariance(points: Floats, weights: Floats) -> Floats:
    """Of the columns of `points`, under weights that sum to 1."""
    apart = points - weights @ points
    return (apart.T * weights) @ apart


def distinct_rows(table: Floats | Ints) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, and which of those each row is."""
    # Adding zero makes −0 into 0. Rows without entries are all equal.
    table = np.add(table, 0, order="C") if table.shape[1] else np.zeros((len(table), 1))
    keys = table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between each row of `a` and each row of `b`."""
    out = a @ (-2 * b.T)
    out += np.vecdot(b, b)
    out += np.vecdot(a, a)[:, None]
    return np.maximum(out, 0, out=out)
