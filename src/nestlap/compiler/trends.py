"""Trends that several terms can each take up, so that only the priors divide them."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Ints, Matrix
from nestlap.compiler.directions import COLLINEAR, FEW_ROWS
from nestlap.compiler.fixed import FixedBlock, involved
from nestlap.compiler.parts import Block
from nestlap.compiler.structured import StructuredBlock
from nestlap.errors import NestlapWarning
from nestlap.formula import Scope

#: Terms share a trend when they reproduce all but this share of its variance. That allows for
#: times written to a few decimals.
_SHARED = 1e-6


def check_trends(blocks: Sequence[Block], scope: Scope) -> None:
    """Warn if the directions that terms do not smooth are collinear, the fixed effects included."""
    smooth = [b for b in blocks if isinstance(b, StructuredBlock) and b.trends is not None]
    fixed = [b for b in blocks if isinstance(b, FixedBlock)]
    if not smooth or len(smooth) + len(fixed) < 2:
        return
    observed = np.flatnonzero(scope.table.observed)
    # What a few rows can tell apart, all of them can.
    for stride in dict.fromkeys([1 + len(observed) // FEW_ROWS, 1]):
        rows: Ints = observed[::stride]
        some = scope if len(rows) == len(scope.table) else scope.on(scope.table.take(rows))
        columns = [b.trend_columns(some) for b in smooth] + [b.term.design[rows] for b in fixed]
        shared, whole = _shared(columns)
        if whole and not shared[0].size:
            break
    names = [f"the term {b.name!r}" for b, own in zip(smooth, shared, strict=False) if own.any()]
    names += [
        f"the coefficients {involved(shared[-1], b.coding)}" for b in fixed if shared[-1].any()
    ]
    if names:
        warnings.warn(
            f"The data cannot separate the trends of {' and '.join(names)}: each can take over a "
            "slope or a repeating pattern from the others, so only the priors divide it. Their sum "
            "is not affected. To interpret the terms, remove a redundant one, or use rw1 for one.",
            NestlapWarning,
            stacklevel=6,
        )


def _shared(columns: list[Matrix]) -> tuple[list[Floats], bool]:
    """Each term's part in the combinations that cancel, and whether each term has full rank."""
    # A few dense columns are quicker as arrays.
    columns = [_dense(own) if own.shape[1] <= 2 else own for own in columns]
    grams = [[_dense(a.T @ b) for b in columns] for a in columns]
    bases = [_orthonormal(grams[k][k]) for k in range(len(columns))]
    basis = linalg.block_diag(*bases)
    sizes, directions = np.linalg.eigh(basis.T @ np.block(grams) @ basis)
    lost = directions[:, sizes < _SHARED]
    parts = np.split(lost, np.cumsum([own.shape[1] for own in bases])[:-1])
    shared = [
        own @ part * (linalg.norm(part) > 0.01) for own, part in zip(bases, parts, strict=True)
    ]
    return shared, basis.shape[0] == basis.shape[1]


def _dense(matrix: Matrix) -> Floats:
    return sparse.csr_array(matrix).toarray() if sparse.issparse(matrix) else matrix


def _orthonormal(gram: Floats) -> Floats:
    """Combinations of a term's columns that are orthonormal, less those that vanish."""
    sizes, directions = np.linalg.eigh(gram)
    kept = sizes > COLLINEAR * sizes[-1]
    return directions[:, kept] / np.sqrt(sizes[kept])
