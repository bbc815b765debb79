"""A structure matrix that the user supplies."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Matrix, Sparse
from nestlap.errors import DataError, listing
from nestlap.latent.structure import Structure, check_null_space, pseudo_inverse_summary
from nestlap.linalg import SparseCholesky
from nestlap.linalg.pencil import DENSE_SIZE

#: With the diagonal scaled to 1, an eigenvalue smaller than this is zero.
ZERO = 1e-12


def generic(precision: Matrix, labels: Sequence[object] | None = None) -> Structure:
    """A symmetric positive semi-definite matrix, unscaled. `labels` name its rows in errors.

    The vector is constrained to be orthogonal to the null space, so its covariance is the
    pseudo-inverse.
    """
    matrix = sparse.csr_array(precision, dtype=float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise DataError(f"The precision matrix must be square, not of shape {matrix.shape}.")
    names = np.array(range(matrix.shape[0]) if labels is None else labels, dtype=object)
    entries = matrix.tocoo()
    if len(bad := np.unique(entries.row[~np.isfinite(entries.data)])):
        raise DataError(
            f"The precision matrix has missing or infinite entries in rows "
            f"{listing(list(names[bad]))}. Give every entry a finite value."
        )
    diagonal = np.abs(matrix.diagonal())
    if not diagonal.any():
        raise DataError("The precision matrix has only zeros on its diagonal. Is it an adjacency?")
    to_unit = sparse.diags_array(np.where(diagonal > 0, diagonal, diagonal.max()) ** -0.5)
    unit = to_unit @ matrix @ to_unit
    rows, columns = sparse.triu(abs(unit - unit.T) > 1e-8).nonzero()
    if len(rows):
        pairs = list(zip(names[rows], names[columns], strict=True))
        raise DataError(
            f"The precision matrix is not symmetric at {listing(pairs)}. Give both triangles."
        )
    values, vectors = _lowest_eigenpairs((unit + unit.T) / 2)
    if values[0] < -ZERO:
        weight = np.abs(vectors[:, 0])
        worst = np.argsort(-weight)[: np.count_nonzero(weight > weight.max() / 2)]
        raise DataError(
            "The precision matrix is not positive semi-definite: a direction that lies mostly "
            f"along rows {listing(list(names[worst]))} has the negative precision {values[0]:.3g} "
            "(relative to the diagonal). Check the signs and the rounding of those rows."
        )
    null = np.linalg.qr(to_unit @ vectors[:, values < ZERO]).Q
    matrix = sparse.csr_array((matrix + matrix.T) / 2)
    log_det, variances = pseudo_inverse_summary(matrix, null)
    rank, constraints = len(names) - null.shape[1], sparse.csr_array(null.T)
    return Structure(matrix, rank, log_det, null, constraints, total_variance=variances.sum())


def _lowest_eigenpairs(unit: Sparse) -> tuple[Floats, Floats]:
    """Rising eigenvalues and their vectors: a negative one if there is any, else every zero."""
    size = unit.shape[0]
    if size <= DENSE_SIZE:
        return np.linalg.eigh(unit.toarray())
    analysis, identity = SparseCholesky(unit), sparse.eye_array(size)
    shift = ZERO
    while np.isnan(
        (factor := analysis.factor(analysis.values_of(unit + shift * identity))).log_det
    ):
        shift *= 4
    # Inverse iteration on a block, which is widened until it holds more than the null space.
    rng, width = np.random.default_rng(0), 4
    while True:
        block = rng.standard_normal((size, width))
        for _ in range(4 if shift == ZERO else 50):
            block = np.linalg.qr(factor.solve(block)).Q
        values, rotation = np.linalg.eigh(block.T @ (unit @ block))
        if values[0] < -ZERO or values[-1] >= ZERO:
            return values, block @ rotation
        check_null_space(size, width, "Give a precision matrix of higher rank.")
        width = min(2 * width, size)
