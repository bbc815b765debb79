"""Negative Hessians of a log density, in stacks, and how a climb keeps them up to date."""

import numpy as np

from nestlap.arrays import Floats

#: A model whose sds are out by more than this factor is wrong, perhaps where no step has shown it.
_MOST_RATIO = 1.3
#: A log density bends on a scale of about 1, so past this sd its curvature says little.
_PLATEAU_SD = 0.35


def positive_definite(matrices: Floats) -> Floats:
    """Symmetrised, with each eigenvalue made positive by more than the largest one's rounding."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices + matrices.mT) / 2)
    least = np.maximum(1e-14 * np.abs(values).max(-1, keepdims=True, initial=0), 1e-9)
    return (vectors * np.maximum(np.abs(values), least)[..., None, :]) @ vectors.mT


def bfgs_update(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """Powell's damped update, which keeps the matrix positive definite."""
    pushed = (curvature @ step[..., None])[..., 0]
    expected, seen = np.vecdot(step, pushed), np.vecdot(step, change)
    share = np.where(seen < 0.2 * expected, 0.8 * expected / (expected - seen), 1)[:, None]
    change = share * change + (1 - share) * pushed
    gained = change[..., None] * change[:, None] / np.vecdot(step, change)[:, None, None]
    return curvature + gained - pushed[..., None] * pushed[:, None] / expected[:, None, None]


def change_between(before: Floats, after: Floats) -> Floats:
    """At one point, T with T·before·Tᵀ = after. Where either is NaN, it is the identity."""
    known = np.flatnonzero(np.isfinite((before + after).diagonal(0, 1, 2)).all(axis=0))
    cells, change = np.s_[:, known[:, None], known], np.eye(before.shape[1])[None]
    old, new = (np.linalg.cholesky(positive_definite(each[cells])) for each in (before, after))
    change[cells] = new @ np.linalg.inv(old)
    return change


def agree(curvature: Floats, modelled: Floats) -> bool:
    """Whether no direction's sd differs by much. On a plateau, no Hessian would say more."""
    change, plateau = (
        change_between(curvature, modelled),
        np.eye(curvature.shape[1]) / _PLATEAU_SD**2,
    )
    other = change @ curvature @ change.mT
    ratios = np.linalg.eigvals(np.linalg.solve(curvature + plateau, other + plateau)).real
    return bool(((ratios < _MOST_RATIO**2) & (ratios > _MOST_RATIO**-2)).all())
