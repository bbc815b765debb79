"""The cross-products of a design, which hold all that the data say about any of its models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix

_MOST_DENSE_WORK = 2e7


@dataclass(frozen=True, eq=False)
class Block:
    """Columns that share one g ~ InverseGamma(1/2, scale²/2).

    A random term has a copy of the columns of `values` for each of its `groups` (0, 1, ... for
    each row), which is zero outside the group's rows.
    """

    values: Floats
    scale: float
    groups: Ints | None = None

    @cached_property
    def levels(self) -> int:
        """The number of copies of the columns."""
        return 1 if self.groups is None else int(self.groups.max()) + 1

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return self.levels * self.values.shape[1]


class Gram:
    """[X 1 y]ᵀ[X 1 y], with y centred and of unit length. Sparse unless the design is small."""

    def __init__(self, response: Floats, blocks: Sequence[Block]) -> None:
        self.rows = len(response)
        self.scales = np.array([block.scale for block in blocks])
        self.widths = np.array([block.width for block in blocks], dtype=int)
        self.starts = np.append(0, np.cumsum(self.widths))
        self.levels = [block.levels for block in blocks]
        self.factors = _factors(blocks)
        y = response - response.mean()
        unit = np.abs(y).max()
        y = (y - y.mean()) / unit  # the first pass leaves rounding error of the size of the mean
        length = np.linalg.norm(y)
        #: The root of the response's total sum of squares.
        self.length = float(unit * length)
        last = Block(np.column_stack([np.ones(self.rows), y / length]), 0)
        self.matrix = _cross_products([*blocks, last])

    def columns(self, block: int) -> Ints:
        """The positions of a block's columns, group by group."""
        return np.arange(self.starts[block], self.starts[block + 1])

    def by_block(self, values: Floats) -> Floats:
        """Sum the leading axis, which runs over the columns of X, within each block."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def margins(self) -> tuple[Floats, Floats]:
        """Xᵀ1 and Xᵀy."""
        sums, products = dense(self.matrix[-2:])[:, :-2]
        return sums, products


def dense(matrix: Matrix) -> Floats:
    """The matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _factors(blocks: Sequence[Block]) -> list[int | None]:
    """For each random block, the first block with the same groups; None for a fixed one."""
    first: dict[bytes, int] = {}
    return [
        None if block.groups is None else first.setdefault(block.groups.tobytes(), index)
        for index, block in enumerate(blocks)
    ]


def _cross_products(blocks: Sequence[Block]) -> Matrix:
    rows, widths = len(blocks[0].values), [block.width for block in blocks]
    is_random = np.repeat([block.groups is not None for block in blocks], widths)
    if not is_random.any() or rows * float(len(is_random)) ** 2 <= _MOST_DENSE_WORK:
        design = np.hstack([_dense_columns(block) for block in blocks])
        return design.T @ design
    fixed = np.hstack([block.values for block in blocks if block.groups is None])
    random = sparse.hstack([_sparse_columns(b) for b in blocks if b.groups is not None], "csr")
    mixed = sparse.csr_array(random.T @ fixed)
    parts = [[sparse.csr_array(fixed.T @ fixed), mixed.T], [mixed, random.T @ random]]
    position = np.argsort(np.argsort(is_random, kind="stable"))
    return sparse.block_array(parts, format="csr")[position][:, position]


def _dense_columns(block: Block) -> Floats:
    if block.groups is None:
        return block.values
    rows = len(block.values)
    columns = np.zeros((rows, block.levels, block.values.shape[1]))
    columns[np.arange(rows), block.groups] = block.values
    return columns.reshape(rows, -1)


def _sparse_columns(block: Block) -> Matrix:
    rows = len(block.values)
    layout = block.values[:, None, :], block.groups, np.arange(rows + 1)
    return sparse.bsr_array(layout, shape=(rows, block.width)).tocsr()
