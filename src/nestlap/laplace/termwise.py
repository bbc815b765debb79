"""A rough log likelihood of θ that costs next to nothing, from the field at one point.

Dividing the Gaussian of a block of effects by its prior leaves a site exp(bᵀx − xᵀGx/2): what the
data and the other effects say of the block. With every site held fixed, a block of prior precision
P(θ) adds (log|P| − log|P + G| + bᵀ(P + G)⁻¹b)/2. That has the plateau and the wall of a variance,
which are hard to interpolate. It lacks how terms and a family's parameters act on each other.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Approximation
from nestlap.laplace.mode import AtMode
from nestlap.laplace.waves import has_waves, waves_of
from nestlap.latent import LatentModel
from nestlap.linalg.blocks import WIDEST_BLOCK
from nestlap.linalg.dense import inverse_root
from nestlap.linalg.exchangeable import Entries

#: Groups that are about equally well known share one site.
_CLASSES = 8
#: A term that is made of neither groups nor waves is diagonalised, up to this size.
_LARGEST = 300


class _Classes(NamedTuple):
    """Classes of like blocks in one term. Matrices have the shape (..., classes, width, width)."""

    counts: Floats
    structures: Floats
    #: Of a block's posterior, and the sum of its mean's outer squares over the class.
    precision: Floats
    scatter: Floats


class _Term:
    def __init__(self, latent: LatentModel, classes: _Classes, coefficients: Floats) -> None:
        self.latent, (self._counts, self._structures, precision, scatter) = latent, classes
        sizes, axes = np.linalg.eigh(precision - np.tensordot(coefficients, self._structures, 1))
        self._gram = axes * np.maximum(sizes, 0)[:, None] @ axes.mT
        # A site that slopes but does not bend would rise without limit as the prior widens.
        bent = axes * (sizes > 0)[:, None] @ axes.mT @ precision
        self._squares = bent @ scatter @ bent.mT

    def log_likelihood(self, values: list[Floats]) -> Floats:
        coefficients = np.column_stack(np.broadcast_arrays(*self.latent.coefficients(*values)))
        prior = np.tensordot(coefficients, self._structures, 1)
        if prior.shape[-1] == 1:  # with a third of the logs and roots
            prior, whole = prior[..., 0, 0], (prior + self._gram)[..., 0, 0]
            return (np.log(prior / whole) @ self._counts + (1 / whole) @ self._squares[:, 0, 0]) / 2
        root, log_det = inverse_root(prior + self._gram)
        out = (inverse_root(prior)[1] - log_det) @ self._counts
        # Entry by entry, since NumPy is slow at stacks of tiny products.
        for j, i, k in combinations_with_replacement(range(root.shape[-1]), 3):
            out += (root[..., k, i] * root[..., k, j]) @ (self._squares[:, i, j] * (1 + (i > j)))
        return out / 2


class Termwise:
    def __init__(
        self, joint: JointDensity, wanted: Bools, at: Callable[[bool], Approximation]
    ) -> None:
        """Of the terms that read a `wanted` entry of θ.

        `at` is called only if any can be had, and is told whether its factor must solve.
        """
        self._parameters, self._terms, at = joint.parameters, list[_Term](), cache(at)
        names = {h.name for h, chosen in zip(joint.parameters.all, wanted, strict=True) if chosen}
        for term, (own, span) in zip(joint.terms, joint.precision.terms, strict=True):
            latent, is_sparse = term.latent, not joint.layout.is_dense(term.name)
            if not any(h.name in names for h in latent.hyperparameters):
                continue
            by_waves = is_sparse and has_waves(latent)
            blocks = _common_block(latent) if is_sparse and not by_waves else None
            too_large = blocks is None and not by_waves and latent.size > _LARGEST
            if too_large or np.isnan((found := at(not by_waves)).log_density[0]):
                continue
            coefficients = found.setting.coefficients[0, own]
            if blocks is None:
                classes = (_waves if by_waves else _directions)(found, span, latent, coefficients)
            else:
                classes = _groups(found, span, blocks)
            self._terms.append(_Term(latent, classes, coefficients))

    def __call__(self, theta: Floats) -> Floats:
        """Each term's, up to a constant; zero where a precision has lost its digits at a bound."""
        if not self._terms:
            return np.zeros((0, len(theta)))
        values, index = self._parameters.values(theta), self._parameters.index
        parts = [
            term.log_likelihood([values[index[h.name]] for h in term.latent.hyperparameters])
            for term in self._terms
        ]
        return np.nan_to_num(parts)


def _mean(at: Approximation) -> Floats:
    return (at.x + at.shift if isinstance(at, AtMode) else at.x)[0]


def _common_block(latent: LatentModel) -> Floats | None:
    """One group's part of each structure, if the groups are independent and have one prior."""
    parts = [matrix.tocoo() for matrix in latent.structures()]
    width = 1 + max(int(np.abs(part.row - part.col).max(initial=0)) for part in parts)
    if width > min(WIDEST_BLOCK, latent.size / 2) or latent.size % width:
        return None
    if latent.constraints().shape[0] or latent.flat_directions:
        return None
    each = ((np.full(part.nnz, k), part.row, part.col, part.data) for k, part in enumerate(parts))
    entries = Entries(*map(np.concatenate, zip(*each, strict=True)))
    return entries.common_blocks(len(parts), latent.size, width)


def _groups(at: Approximation, span: slice, blocks: Floats) -> _Classes:
    pattern, elements = at.joint.pattern, np.r_[span].reshape(-1, blocks.shape[-1])
    rows, columns = np.broadcast_arrays(elements[:, :, None], elements[:, None])
    places = pattern.locate(rows.ravel(), columns.ravel()).reshape(rows.shape)
    # What the groups share through the coefficients would otherwise weaken every site.
    covariances = np.where(places < 0, 0, pattern.given_border(at.factor.covariance)[0, places])
    order, means = np.argsort(np.linalg.slogdet(covariances)[1]), _mean(at)[elements]
    classes = np.array_split(order, min(_CLASSES, len(order)))
    return _Classes(
        np.array([len(members) for members in classes], float),
        blocks,
        np.linalg.inv([covariances[members].mean(axis=0) for members in classes]),
        np.array([means[members].T @ means[members] for members in classes]),
    )


def _waves(at: Approximation, span: slice, latent: LatentModel, coefficients: Floats) -> _Classes:
    """Their means have the squares that the prior expects. What the real ones add is smooth."""
    design, level = at.joint.design, np.zeros_like(at.x)
    rows, level[0, span] = np.maximum(at.row_precision(), 1e-100), 1
    totals = design.transposed(rows * design.times(level))[0, span]
    counts, structures, information = waves_of(latent, totals, design.gram_diagonal(rows)[0, span])
    prior = coefficients @ structures
    scatter = counts * information / (prior * (prior + information))
    return _Classes(
        counts, *(a[..., None, None] for a in (structures, prior + information, scatter))
    )


def _directions(
    at: Approximation, span: slice, latent: LatentModel, coefficients: Floats
) -> _Classes:
    """Those that are independent in both prior and posterior, which is exact for one structure."""
    units = np.eye(latent.size, at.x.shape[1], span.start)
    variances, axes = np.linalg.eigh(at.factor.solve(units[None])[0, :, span])
    free = variances > 1e-12 * variances[-1]
    axes, sds = axes[:, free], np.sqrt(variances[free])
    structures = np.array(
        [(axes * sds).T @ each.toarray() @ (axes * sds) for each in latent.structures()]
    )
    shares, turn = np.linalg.eigh(np.tensordot(coefficients, structures, 1))
    turn = turn[:, shares > 1e-10]
    diagonals, ones = np.einsum("kij,ij->kj", structures @ turn, turn), np.ones((len(turn.T), 1, 1))
    scores = (_mean(at)[span] @ axes / sds) @ turn
    return _Classes(ones.ravel(), diagonals[..., None, None], ones, scores[:, None, None] ** 2)
