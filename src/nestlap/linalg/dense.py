"""Stacks of dense positive definite matrices, of which only the lower triangles are read."""

import numpy as np
from scipy.linalg import lapack

from nestlap.arrays import Floats


def inverse_root(stack: Floats) -> tuple[Floats, Floats]:
    """L⁻¹ and log|A| for each A = L Lᵀ; NaN where A is not positive definite."""
    size = stack.shape[-1]
    if size <= 2 or (size <= 4 and stack.size > 200 * size**2):
        root = _by_entries(stack)
    elif size <= 12:
        try:
            root = np.linalg.inv(np.linalg.cholesky(stack)) * np.tri(size)
        except np.linalg.LinAlgError:  # one bad matrix fails the whole stacked call
            root = _one_by_one(stack)
    else:
        root = _one_by_one(stack)
    return root, -2 * np.log(root.diagonal(0, -2, -1)).sum(-1)


def inverse_from_root(root: Floats) -> Floats:
    """A⁻¹ = L⁻ᵀ L⁻¹; only its lower triangle is certain to be filled."""
    if root.shape[-1] <= 64:
        return root.mT @ root
    inverse = root.copy()
    for matrix in inverse:
        lapack.dlauum(matrix.T, overwrite_c=True)
    return inverse


def _by_entries(stack: Floats) -> Floats:
    """The bordering method, one entry at a time across the whole stack."""
    root = np.zeros(stack.shape)
    for i in range(stack.shape[-1]):
        row = [sum(root[..., j, k] * stack[..., i, k] for k in range(j + 1)) for j in range(i)]
        pivot = stack[..., i, i] - sum(entry**2 for entry in row)
        root[..., i, i] = scale = 1 / np.sqrt(np.where(pivot > 0, pivot, np.nan))
        for k in range(i):
            root[..., i, k] = -scale * sum(row[j] * root[..., j, k] for j in range(k, i))
    return root


def _one_by_one(stack: Floats) -> Floats:
    root = np.array(stack, order="C")
    # LAPACK reads the transpose in place, so its upper triangle is our lower one.
    for matrix in root.reshape(-1, *root.shape[-2:]):
        _, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed:
            matrix[:] = np.nan
        else:
            lapack.dtrtri(matrix.T, overwrite_c=True)
    return root
