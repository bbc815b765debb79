"""Stacks of dense positive definite matrices, of which only the lower triangles are read."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_lapack, lapack

from nestlap.arrays import Floats, total

#: Up to this size a call is too short for other threads to gain from it.
_SMALL = 200
#: Up to this size, a line at a time across a stack is quicker than a call for each matrix.
_BY_LINES = 32


def inverse_root(stack: Floats, overwrite: bool = False) -> tuple[Floats, Floats]:
    """L⁻¹ and log|A| for each A = L Lᵀ; NaN where A is not positive definite."""
    size = stack.shape[-1]
    if size == 1:
        pivots = np.where(stack > 0, stack, np.nan)
        return 1 / np.sqrt(pivots), np.log(pivots[..., 0, 0])
    if size <= 2 or (size <= 4 and stack.size > 200 * size**2):
        root = _by_entries(stack)
    elif size <= 12:
        try:
            root = np.linalg.inv(np.linalg.cholesky(stack)) * np.tri(size)
        except np.linalg.LinAlgError:  # one bad matrix fails the whole stacked call
            root = _one_by_one(stack)
    else:
        root = _one_by_one(stack, overwrite)
    return root, -2 * np.log(root.diagonal(0, -2, -1)).sum(-1)


def cholesky(stack: Floats) -> Floats:
    """L for each A = L Lᵀ in a stack with one leading axis; NaN where there is none."""
    try:
        return np.linalg.cholesky(stack)
    except np.linalg.LinAlgError:  # one bad matrix fails the whole stacked call
        if len(stack) == 1:
            return np.full(stack.shape, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(stack, 2)])


def triangular_inverse(lower: Floats) -> Floats:
    """L⁻¹ by forward substitution, for a stack that has the last axes. A zero pivot gives inf."""
    inverse = np.zeros_like(lower)
    if len(lower) > _BY_LINES:
        for at in np.ndindex(lower.shape[2:]):
            found, singular = lapack.dtrtri(lower[..., *at], lower=True)
            inverse[..., *at] = np.inf if singular else found
        return inverse
    for i in range(len(lower)):
        inverse[i, i] = scale = 1 / lower[i, i]
        if i:
            inverse[i, :i] = -scale * np.einsum("k...,kj...->j...", lower[i, :i], inverse[:i, :i])
    return inverse


def inverse_from_root(root: Floats) -> Floats:
    """A⁻¹ = L⁻ᵀ L⁻¹; only its lower triangle is certain to be filled."""
    if root.shape[-1] <= 64:
        return root.mT @ root
    inverse = root.copy()
    for matrix in inverse:
        _in_place("dlauum", matrix, b"U")
    return inverse


def upper_root(matrix: Floats) -> float:
    """Overwrite the upper triangle of A with Lᵀ. Gives log|A|, or NaN if there is no such L."""
    if matrix.size and _in_place("dpotrf", matrix, b"L"):
        return np.nan
    return float(2 * np.log(matrix.diagonal()).sum())


def _by_entries(stack: Floats) -> Floats:
    """The bordering method, one entry at a time across the whole stack."""
    # Each entry is contiguous over the stack, since NumPy is slow along short axes.
    root = np.zeros((*stack.shape[-2:], *stack.shape[:-2])).transpose(*range(2, stack.ndim), 0, 1)
    for i in range(stack.shape[-1]):
        row = [total([root[..., j, k] * stack[..., i, k] for k in range(j + 1)]) for j in range(i)]
        pivot = stack[..., i, i]
        for entry in row:
            pivot = pivot - entry**2
        root[..., i, i] = scale = 1 / np.sqrt(np.where(pivot > 0, pivot, np.nan))
        for k in range(i):
            root[..., i, k] = -scale * total([row[j] * root[..., j, k] for j in range(k, i)])
    return root


def _one_by_one(stack: Floats, overwrite: bool = False) -> Floats:
    root = np.array(stack, order="C", copy=None if overwrite else True)
    for matrix in root.reshape(-1, *root.shape[-2:]):
        if len(matrix) <= _SMALL:
            failed = lapack.dpotrf(matrix.T, overwrite_a=True)[1]
            lapack.dtrtri(matrix.T, overwrite_c=True)
        else:
            failed = _in_place("dpotrf", matrix, b"U") or _in_place("dtrtri", matrix, b"U", b"N")
            for row in range(len(matrix) - 1):
                matrix[row, row + 1 :] = 0
        if failed:
            matrix[:] = np.nan
    return root


def _in_place(routine: str, matrix: Floats, *flags: bytes) -> int:
    """Run LAPACK on a matrix in C order, whose lower triangle is its upper one."""
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int(0)
    unlocked(routine, 4 + len(flags))(*flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    return status.value


@cache
def unlocked(routine: str, arguments: int) -> Callable[..., None]:
    """SciPy's wrappers hold the interpreter lock, but its C entry points let other threads run."""
    capsule, api = cython_lapack.__pyx_capi__[routine], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", api))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
