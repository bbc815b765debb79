"""A batch of Gaussian precisions under linear constraints."""

import numpy as np
from scipy import linalg

from nestlap.arrays import Floats, Ints
from nestlap.linalg.dense import inverse_root
from nestlap.linalg.pattern import Pattern
from nestlap.runtime.threads import unlocked_property


class Constraints:
    """Orthonormal rows C over the inner elements, with C x = 0, and the elements to pin.

    Raising the diagonal at the `pins` must make the inner part positive definite.
    """

    def __init__(self, rows: Floats, pins: Ints) -> None:
        self.count, self.pins = len(rows), pins
        self.rows = inverse_root(rows @ rows.T)[0] @ rows if len(rows) else rows


class Factor:
    """Solves, determinants, selected inverses and draws, on the subspace where C x = 0.

    Only the pinned inner part S is factored as a sparse matrix. Conditioning on the constraints
    and then eliminating a border gives the covariance exactly, as S⁻¹ − UᵀU + WᵀW. The border
    holds the dense elements and one more for each pin κ, whose elimination takes κ off again.
    A matrix that is not positive definite on the subspace gives NaN.
    """

    def __init__(
        self,
        pattern: Pattern,
        constraints: Constraints,
        values: Floats,
        coefficients: Floats | None = None,
    ) -> None:
        self._pattern = pattern
        entries, rows, square = pattern.split(values)
        batch, border, pins = len(values), pattern.border, constraints.pins
        log_det: Floats = np.zeros(batch)
        #: Of the precision, over the inner elements.
        self.diagonal = entries[:, : pattern.inner].copy()
        if len(pins):
            strength = np.abs(entries[:, pins]) + (entries[:, pins] == 0)
            entries = entries.copy()
            entries[:, pins] += strength
            extra = border + np.arange(len(pins))
            rows = np.concatenate([rows, np.zeros((batch, len(pins), pattern.inner))], axis=1)
            corner, square = square, np.zeros((batch, rows.shape[1], rows.shape[1]))
            square[:, :border, :border] = corner
            rows[:, extra, pins], square[:, extra, extra] = 1, 1 / strength
            log_det = np.log(strength).sum(-1)
        self._inner = pattern.factor_inner(entries, coefficients)
        self._u = self._constraint_rows = None
        if constraints.count:
            c = np.broadcast_to(constraints.rows, (batch, *constraints.rows.shape))
            solved = self._inner.solve(np.concatenate([c, rows], axis=1))
            root, constrained = inverse_root(c @ solved[:, : constraints.count].mT)
            self._u, self._constraint_rows = root @ solved[:, : constraints.count], (root, c)
            solved = solved[:, constraints.count :] - rows @ self._u.mT @ self._u
            log_det = log_det + constrained
        else:
            solved = self._inner.solve(rows)
        root, bordered = inverse_root(square - rows @ solved.mT)
        self._w = np.concatenate([-root @ solved, root[..., :border]], axis=-1)
        #: Of the precision on the subspace, in orthonormal coordinates.
        self.log_det = log_det + bordered + self._inner.log_det

    def solve(self, right: Floats) -> Floats:
        """The covariance times right-hand sides of shape (batch, size) or (batch, k, size)."""
        if right.ndim == 2:
            return self.solve(right[:, None])[:, 0]
        inner = right[..., : self._pattern.inner]
        out = right @ self._w.mT @ self._w
        out[..., : self._pattern.inner] += self._inner.solve(inner)
        if self._u is not None:
            out[..., : self._pattern.inner] -= inner @ self._u.mT @ self._u
        return out

    @unlocked_property
    def covariance(self) -> Floats:
        """The selected inverse: the covariance on the pattern."""
        pattern = self._pattern
        out = pattern.outer(self._w)
        out[:, : pattern.entries] += self._inner.selected_inverse()
        if self._u is not None:
            zeros = np.zeros((*self._u.shape[:2], pattern.border))
            out -= pattern.outer(np.concatenate([self._u, zeros], axis=-1))
        return out

    @property
    def border_variances(self) -> Floats:
        """Those of the dense elements, which need no selected inverse."""
        return np.square(self._w[..., self._pattern.inner :]).sum(axis=1)

    @property
    def solves(self) -> bool:
        """False of `covariance_only`."""
        return hasattr(self, "_w")

    def covariance_only(self) -> "Factor":
        """A light copy that answers for `covariance`, `diagonal` and `log_det`, and for no more."""
        light = Factor.of_covariance(self.covariance)
        light.log_det, light.diagonal = self.log_det, self.diagonal
        return light

    @staticmethod
    def of_covariance(covariance: Floats) -> "Factor":
        """One that answers for that alone."""
        light = object.__new__(Factor)
        light.covariance = covariance
        return light

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Draws with mean zero, of shape (batch, count, size)."""
        batch, extra, _ = self._w.shape
        inner = rng.standard_normal((batch, count, self._pattern.inner))
        return self._coloured(inner, rng.standard_normal((batch, count, extra)))

    def common_draws(self, rng: np.random.Generator, count: int, normal: bool) -> Floats:
        """As `draw`, from the same noise for the whole batch, however the draws are split up.

        Unless it is `normal`, the noise is ±1, which gives the same covariance.
        """
        batch, extra, _ = self._w.shape
        shape = 1, count, extra + self._pattern.inner
        noise = rng.standard_normal(shape) if normal else np.copysign(1.0, rng.random(shape) - 0.5)
        noise = noise.repeat(batch, axis=0)
        return self._coloured(noise[..., extra:], noise[..., :extra])

    def _coloured(self, noise: Floats, border_noise: Floats) -> Floats:
        inner = self._inner.colour(noise)
        if self._u is not None and self._constraint_rows is not None:
            root, c = self._constraint_rows
            inner -= inner @ c.mT @ root.mT @ self._u
        out = border_noise @ self._w
        out[..., : self._pattern.inner] += inner
        return out


def pivots(null_space: Floats) -> Ints:
    """Elements whose values settle a vector of the null space, chosen to do so stably."""
    if not null_space.shape[1]:
        return np.zeros(0, np.intp)
    order = linalg.lu(null_space, p_indices=True)[0]
    return np.flatnonzero(order < null_space.shape[1])
