"""Third cumulants of combinations t of the dense elements: Σᵢ thirdᵢ·(t·cᵢ)³ over the rows.

cᵢ is the covariance of the dense elements with row i. Summing as written would take rows × targets.
"""

from functools import cached_property

import numpy as np

from nestlap.arrays import Floats, cube
from nestlap.inla.components import Components
from nestlap.joint import JointDensity
from nestlap.linalg import Products
from nestlap.linalg.dense import inverse_root

#: Up to this many dense elements, the sum over rows is taken once, as a tensor of third order.
_NARROW = 24
#: With more of them, and many targets, so many rows for each dense element stand for all.
_ROWS_EACH = 60
#: Numbers in one block of work.
_BLOCK = 200_000


class DenseSkew:
    def __init__(self, joint: JointDensity, part: Components) -> None:
        self._joint, self._part = joint, part

    def cumulants(self, targets: Floats) -> Floats:
        """Of shape (components, targets), for targets of shape (dense elements, targets)."""
        width, count = targets.shape
        if width <= _NARROW and count > width**2:
            runs = (targets[:, run] for run in _runs(count, len(self._part) * width**2))
            parts = [(self._tensor @ _squares(run) * run).sum(axis=-2) for run in runs]
            return np.concatenate(parts, axis=-1)
        if min(count, self._joint.design.count) > _ROWS_EACH * width:
            return _summed(targets, *self._sample)
        return self._joint.sum_blocks(lambda block: _summed(targets, *self._rows(block)))

    def _rows(self, block: JointDensity) -> tuple[Floats, Floats]:
        return block.products.with_border(self._part.covariance), self._part.third_under(block)

    @cached_property
    def _tensor(self) -> Floats:
        """(components, width, width²)."""

        def under(block: JointDensity) -> Floats:
            c, third = self._rows(block)
            out = np.zeros((*c.shape[:2], c.shape[1] ** 2))
            for run in _runs(c.shape[-1], len(c) * c.shape[1] ** 2):
                out += (c[..., run] * third[:, None, run]) @ _squares(c[..., run]).mT
            return out

        return self._joint.sum_blocks(under)

    @cached_property
    def _sample(self) -> tuple[Floats, Floats]:
        """Rows at even steps through their summed skewness, which keeps every row that has much."""
        joint, part = self._joint, self._part
        third = part.third_under(joint)
        sd = np.sqrt(joint.variances(part.covariance)) + 1e-100
        sizes = (np.abs(third) * cube(sd)).mean(axis=0)
        # Along any one direction, like rows lie together, and so each kind gets its share.
        root = inverse_root(joint.pattern.split(part.covariance)[2][0])[0]
        direction = np.linalg.solve(root, np.sin(np.arange(1.0, len(root) + 1) ** 2))
        order = np.argsort(direction @ joint.design.dense / sd[0])
        count = _ROWS_EACH * len(root)
        step, ends = (sizes.sum() + 1e-300) / count, np.cumsum(sizes[order])
        picked = np.searchsorted(ends[:-1], (np.arange(count) + 0.5) * step)
        rows, times = np.unique(order[picked], return_counts=True)
        covariances = Products(joint.design.take(rows), joint.pattern).with_border(part.covariance)
        return covariances, third[:, rows] * times * step / (sizes[rows] + 1e-300)


def _runs(count: int, numbers_each: int) -> list[slice]:
    size = max(64, _BLOCK // numbers_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def _squares(columns: Floats) -> Floats:
    """Each column's outer product with itself, as a column."""
    products = columns[..., None, :, :] * columns[..., None, :]
    return products.reshape(*columns.shape[:-2], -1, columns.shape[-1])


def _summed(targets: Floats, covariances: Floats, third: Floats) -> Floats:
    out = np.zeros((len(third), targets.shape[1]))
    for rows in _runs(third.shape[1], out.size):
        for run in _runs(targets.shape[1], third[:, rows].size):
            cubes = cube(targets[:, run].T @ covariances[..., rows])
            out[:, run] += np.vecdot(cubes, third[:, None, rows])
    return out
