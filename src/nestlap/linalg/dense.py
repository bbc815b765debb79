"""Stacks of dense positive definite matrices, of which only the lower triangles are read."""

import ctypes
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack, lapack

from nestlap.arrays import Floats, total
from nestlap.runtime.executors import in_threads

#: Up to this size a call is too short for other threads to gain from it.
_SMALL = 200
#: From this size, the halves of an inverse repay threads of their own.
_SHARED = 700
#: Up to this size, a line at a time across a stack is quicker than a call for each matrix.
_BY_LINES = 32


def inverse_root(stack: Floats) -> tuple[Floats, Floats]:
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
        root = _one_by_one(stack)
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


class DenseFactor:
    """A = L Lᵀ, for a contiguous stack that it may overwrite. Large ones are inverted on demand."""

    def __init__(self, stack: Floats) -> None:
        self._large = stack.shape[-1] > _SMALL
        if not self._large:
            self._root, self.log_det = inverse_root(stack)
            return
        for matrix in stack:
            if _call("dpotrf", b"U", len(matrix), matrix):
                matrix[:] = np.nan
        self._root, self.log_det = stack, 2 * np.log(stack.diagonal(0, 1, 2)).sum(-1)

    def divided(self, vectors: Floats, transposed: bool = False) -> Floats:
        """L⁻¹ b or L⁻ᵀ b, for vectors of shape (batch, k, size)."""
        if not self._large:
            return vectors @ (self._root if transposed else self._root.mT)
        flags, (count, size) = (b"U", b"N" if transposed else b"T", b"N"), vectors.shape[1:]
        out = np.array(np.broadcast_to(vectors, (len(self._root), count, size)), float, order="C")
        for root, right in zip(self._root, out, strict=True):
            if count == 1:
                _call("dtrsv", *flags, size, root, right[0])
            elif count:
                _call("dtrsm", b"L", *flags, size, count, 1.0, root, right)
        return out

    def inverse(self) -> Floats:
        """Only its lower triangle is certain to be filled."""
        if not self._large and self._root.shape[-1] <= 64:
            return self._root.mT @ self._root
        inverse = self._root.copy()
        for matrix in inverse:
            if self._large:
                _invert_triangle(matrix)
            _square_triangle(matrix)
        return inverse


def _invert_triangle(lower: Floats) -> None:
    """In place. By halves, more of the work is in products than LAPACK's own routine has there."""
    size, half = len(lower), len(lower) // 32 * 16
    if size <= _SMALL // 2:
        _call("dtrtri", b"U", b"N", size, lower)
        return
    first, below, second = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    each, shares = (in_threads, 2) if size >= _SHARED else (map, 1)
    list(each(_invert_triangle, [first, second]))
    list(each(partial(_times_triangle, b"L", -1.0, first), np.array_split(below, shares)))
    list(each(partial(_times_triangle, b"R", 1.0, second), np.array_split(below, shares, axis=1)))


def _times_triangle(side: bytes, sign: float, lower: Floats, block: Floats) -> None:
    _call("dtrmm", side, b"U", b"N", b"N", *block.shape[::-1], sign, lower, block)


def _square_triangle(lower: Floats) -> None:
    """Overwrite L with the lower triangle of LᵀL. Two cores can each take half of a large one."""
    size, half = len(lower), len(lower) // 32 * 16
    if size < _SHARED:
        _call("dlauum", b"U", size, lower)
        return
    first, below, second = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    old = below.copy()

    def leading() -> None:
        _call("dlauum", b"U", half, first)
        _call("dsyrk", b"U", b"N", half, size - half, 1.0, old, 1.0, first)

    def trailing() -> None:
        _call("dtrmm", b"R", b"U", b"T", b"N", half, size - half, 1.0, second, below)
        _call("dlauum", b"U", size - half, second)

    in_threads(operator.call, [leading, trailing])


def upper_root(matrix: Floats) -> float:
    """Overwrite the upper triangle of A with Lᵀ. Gives log|A|, or NaN if there is no such L."""
    if matrix.size and _call("dpotrf", b"L", len(matrix), matrix):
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


def _one_by_one(stack: Floats) -> Floats:
    root = np.array(stack, order="C")
    for matrix in root.reshape(-1, *root.shape[-2:]):
        if (size := len(matrix)) <= _SMALL:
            failed = lapack.dpotrf(matrix.T, overwrite_a=True)[1]
            lapack.dtrtri(matrix.T, overwrite_c=True)
        else:
            failed = _call("dpotrf", b"U", size, matrix)
            _invert_triangle(matrix)
            _call("dlaset", b"L", size - 1, size - 1, 0.0, 0.0, matrix[:-1, 1:])
        if failed:
            matrix[:] = np.nan
    return root


def _call(routine: str, *arguments: bytes | float | Floats) -> int:
    """Run BLAS or LAPACK in place, and give any status. Each array brings its own stride.

    They read a matrix in C order as its transpose, whose upper triangle is our lower one.
    """
    status, passed = ctypes.c_int(0), list[Any]()
    for each in arguments:
        if isinstance(each, np.ndarray):
            stride = max(each.strides[0] // each.itemsize, each.shape[-1] if each.ndim > 1 else 1)
            passed += each.ctypes.data, ctypes.byref(ctypes.c_int(stride))
        elif isinstance(each, bytes):
            passed.append(each)
        else:
            number = ctypes.c_int(each) if isinstance(each, int) else ctypes.c_double(each)
            passed.append(ctypes.byref(number))
    if routine in ("dpotrf", "dtrtri", "dlauum"):
        passed.append(ctypes.byref(status))
    unlocked(routine, len(passed))(*passed)
    return status.value


@cache
def unlocked(routine: str, arguments: int) -> Callable[..., None]:
    """SciPy's wrappers hold the interpreter lock, but its C entry points let other threads run."""
    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[routine]
    api = ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", api))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
