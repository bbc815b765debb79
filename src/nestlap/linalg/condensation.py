"""A large field, seen only through a few linear combinations of its elements."""

import math

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.linalg.cholesky import SparseCholesky
from nestlap.linalg.dense import inverse_root

#: Rows that are this close to a combination of others would cost the precision its digits at long
#: ranges, and rows that are this close are such a combination.
_NEARLY, _EXACTLY = 0.15, 1e-11
#: The step in log s of the table, and how many of its entries are read for one value. Together
#: they miss the variance by 0.2% in the worst direction, and the log determinant by about 0.001.
_STEP, _STENCIL = 2 / 3, 8
#: The powers of s that are interpolated exactly. The whole field's precision has 0, 1 and 2.
_POWERS = np.arange(-1, _STENCIL - 1) / 3


def distinct_sites(design: Sparse) -> tuple[Ints, Ints]:
    """One of each set of equal rows, in an order that is not the rows' own, and each row's set."""
    probes = np.random.default_rng(0).random((2, design.shape[1]))
    keys = design @ probes[0] + 1j * (design @ probes[1])
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def independent_rows(rows: Sparse) -> tuple[Sparse, Sparse]:
    """T and a well-conditioned B with `rows` = T B. Most rows of B are among the `rows`."""
    used = np.unique(rows.indices)
    dense = rows[:, used].toarray()
    q, r, order = linalg.qr(dense.T, mode="economic", pivoting=True)
    own, rank = (np.abs(r.diagonal() / r[0, 0])[:, None] > [_NEARLY, _EXACTLY]).sum(axis=0)
    basis = np.zeros((rank, rows.shape[1]))
    basis[:, used] = np.vstack([dense[order[:own]], r[0, 0] * q[:, own:rank].T])
    weights = np.vstack([linalg.solve_triangular(r[:own, :own], r[:own]), r[own:rank] / r[0, 0]])
    weights[:, :own] = np.eye(rank, own)
    weights[np.abs(weights) < _EXACTLY] = 0
    return sparse.csr_array(weights.T[np.argsort(order)]), sparse.csr_array(basis)


class Condensed:
    """The precision of B x, where x has the precision K N⁻¹ K, with K = t·C + G, for t ≥ `least`.

    The `mass` C and the `noise` N are diagonal, and G is positive semi-definite. With b at or above
    the eigenvalues of C⁻¹G, K is t + b times s·C + (1 − s)·G/b, for s = t/(t + b). That is positive
    definite at any s > 0, so a table that is even in log s can reach past t = ∞.
    """

    def __init__(
        self, stiffness: Sparse, mass: Floats, noise: Floats, basis: Sparse, least: float
    ) -> None:
        self._bound = bound = float((abs(stiffness).sum(axis=1) / mass).max())
        self._first = math.floor(math.log(least / (least + bound)) / _STEP)
        nodes = np.exp(_STEP * np.arange(self._first, _STENCIL // 2))
        analysis, root = SparseCholesky(stiffness), np.eye(basis.shape[0])
        self.precisions = np.empty((len(nodes), *root.shape))
        self._log_dets, values = np.empty(len(nodes)), analysis.values_of(stiffness) / bound
        for k, s in reversed(list(enumerate(nodes))):
            operator = (1 - s) * values
            operator[analysis.diagonal] += s * mass
            # Whitened by the last root, so that squaring loses no digits.
            solved = analysis.factor(operator).solve(basis.T @ root) * np.sqrt(noise)[:, None]
            root = root @ inverse_root(solved.T @ solved)[0].T
            self.precisions[k], self._log_dets[k] = root @ root.T, 2 * np.log(root.diagonal()).sum()

    def _stencil(self, t: Floats) -> tuple[Ints, Floats]:
        """The entries of the table about each t, and how far each is from it in log s."""
        position = -np.log1p(self._bound / t)[..., None] / _STEP - self._first
        first = np.floor(np.nan_to_num(position)) - (_STENCIL // 2 - 1)
        entries = np.clip(first, 0, len(self._log_dets) - _STENCIL) + np.arange(_STENCIL)
        return entries.astype(np.intp), _STEP * (entries - position)

    def weights(self, t: Floats) -> Floats:
        """Of the `precisions`, along a last axis."""
        entries, apart = self._stencil(t)
        own = _lagrange(np.expm1(apart * (_POWERS[1] - _POWERS[0]))) * np.exp(-_POWERS[0] * apart)
        out = np.zeros((*np.shape(t), len(self._log_dets)))
        np.put_along_axis(out, entries, own * (t + self._bound)[..., None] ** 2, axis=-1)
        return out

    def log_det(self, t: Floats) -> Floats:
        entries, apart = self._stencil(t)
        scale = 2 * self.precisions.shape[1] * np.log(t + self._bound)
        return scale + np.vecdot(_lagrange(apart), self._log_dets[entries])


def _lagrange(nodes: Floats) -> Floats:
    """The weights that give a polynomial's value at zero from those at the nodes."""
    same = np.eye(nodes.shape[-1], dtype=bool)
    others = nodes[..., None, :]
    return np.where(same, 1, others / (others - nodes[..., None] + same)).prod(axis=-1)
