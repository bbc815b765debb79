"""A Gaussian response under roots, from the cross-products of its rows alone.

With G = AᵀWA, the field has the precision ΛᵀGΛ + Q. That is worked out block by block on the
pattern, for a batch of Λ at once, so that no step of the search reads a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.laplace.approximation import log_volume
from nestlap.laplace.conjugate import Conjugate, Exact
from nestlap.ml.roots import Whitened


class _Blocks(NamedTuple):
    """Blocks of the pattern whose rows and columns these roots multiply; −1 stands for none."""

    left: int
    right: int
    #: Each block's places in the pattern, flattened.
    places: Ints
    #: 2 if the pattern leaves out their mirror images.
    copies: int


def _blocks(joint: Whitened) -> Iterator[_Blocks]:
    pattern, owner, first = joint.pattern, joint.owner, joint.first
    offsets = [np.arange(root.width) for root in joint.roots] + [np.zeros(1, int)]
    corners = (first[pattern.rows] == pattern.rows) & (first[pattern.columns] == pattern.columns)
    rows, columns = pattern.rows[corners], pattern.columns[corners]
    kinds = np.stack([owner[rows], owner[columns], rows != columns])
    keys = np.ravel_multi_index(tuple(kinds + 1), (len(offsets), len(offsets), 3))
    for example in np.unique(keys, return_index=True)[1]:
        (left, right, apart), own = kinds[:, example], keys == keys[example]
        if max(left, right) >= 0:
            down, across = np.broadcast_arrays(
                rows[own, None, None] + offsets[left][:, None],
                columns[own, None, None] + offsets[right],
            )
            places = pattern.locate(down.ravel(), across.ravel()).reshape(own.sum(), -1)
            # A level that no row has is only on the diagonal, and has no cross-products.
            yield _Blocks(left, right, places[(places >= 0).all(axis=1)], 1 + apart)
    lines = pattern.entries + pattern.inner * np.arange(pattern.border)[:, None, None]
    for number, elements in enumerate(joint.levels):
        yield _Blocks(-1, number, (lines + elements).reshape(-1, elements.shape[1]), 2)


@dataclass(eq=False)
class _Rooted(Exact):
    """`x` holds the effects themselves, but until `gradient` the covariance is that of u."""

    u: Floats
    #: G and AᵀW times the residuals with no effects; each root's Λ, and then 1.
    gram: Floats
    score: Floats
    matrices: list[Floats]
    blocks: list[tuple[_Blocks, Floats]] = field(repr=False)

    def gradient(self) -> Floats:
        """In θ, and then in the roots' entries."""
        joint, matrices, covariance = self.joint, self.matrices, self.factor.covariance
        assert isinstance(joint, Whitened)
        second = covariance + joint.pattern.outer(self.u[:, None])
        slopes = [self.score[:, own].mT @ self.u[:, own] for own in joint.levels]
        self.factor.covariance = covariance.copy()
        for (left, right, places, copies), product in self.blocks:
            sizes = matrices[left].shape[-1], matrices[right].shape[-1]
            pairs = self.gram[:, places].mT @ second[:, places]
            pairs = -0.5 * copies * pairs.reshape(-1, *sizes, *sizes)
            if left >= 0:
                slopes[left] += np.einsum("bijpq,bjq->bip", pairs, matrices[right])
            if right >= 0:
                slopes[right] += np.einsum("bijpq,bip->bjq", pairs, matrices[left])
            self.factor.covariance[:, places] = covariance[:, places] @ product.mT
        in_roots = [root.gradient(own) for root, own in zip(joint.roots, slopes, strict=True)]
        return np.hstack([super().gradient(), *in_roots])


class CrossProducts(Conjugate):
    """The points that it takes hold θ, and then the roots' entries."""

    joint: Whitened

    def __init__(self, joint: Whitened) -> None:
        super().__init__(joint)
        self._blocks = list(_blocks(joint))

    def _centre_on(self, x: Floats) -> None:
        """The squares are expanded about x. But u starts from zero, since Λ may not reach x."""
        bare = x.copy()
        bare[: self.joint.layout.inner][self.joint.owner >= 0] = 0
        super()._centre_on(bare)
        self._bare, self._bare_scores = self._centre, self._scores
        super()._centre_on(x)

    def _multiplied(self, x: Floats, matrices: list[Floats]) -> Floats:
        out = x.copy()
        for own, matrix in zip(self.joint.levels, matrices, strict=False):
            out[:, own] = x[:, own] @ matrix
        return out

    def _solve(self, theta: Floats) -> _Rooted:
        joint, noise, batch = self.joint, self._noise, len(theta)
        theta, entries = np.split(theta, [joint.parameters.count], axis=1)
        matrices = [root.matrix(entries[:, root.span]) for root in joint.roots]
        matrices.append(np.ones((batch, 1, 1)))
        setting = joint.parameters.at(theta)
        weights = noise.coefficients(setting.family) + np.zeros((batch, 1))
        gram, score = weights @ noise.grams, weights @ self._bare_scores
        whitened, blocks = gram.copy(), []
        for each in self._blocks:
            product = np.einsum("bip,bjq->bijpq", matrices[each.left], matrices[each.right])
            product = product.reshape(batch, each.places.shape[1], -1)
            whitened[:, each.places] = gram[:, each.places] @ product
            blocks.append((each, product))
        factor = joint.factor(setting.coefficients, whitened)
        pull = joint.precision.times(setting.coefficients, self._bare)
        step = factor.solve(self._multiplied(score, matrices) - pull)
        x = self._bare + self._multiplied(step, [matrix.mT for matrix in matrices])
        fit, squares = self._fit(setting, weights, x - self._centre)
        u = self._bare + step
        forms = joint.precision.forms(u, u)
        log_density = joint.log_prior(setting, u, forms) + fit + log_volume(joint, factor)
        exact = joint, theta, setting, x, factor, log_density, noise, weights, squares, forms
        return _Rooted(*exact, step, gram, score, matrices, blocks)
