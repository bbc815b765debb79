"""log|A + t·B| at many values of t, for the price of a few factorisations."""

from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.linalg.cholesky import SparseCholesky
from nestlap.runtime.executors import in_threads

#: Up to this size, dense algebra costs less than loading the sparse engine.
DENSE_SIZE = 500
# Each eigenvalue's log(λ + t) is analytic within π of the real axis of log t, so on pieces of
# this width and degree its interpolation error is below 2e-8.
WIDTH, DEGREE = 3.0, 10
#: Beyond this many pieces on either side, one matrix is lost in the rounding of the other.
PIECES = 9
NODES = (1 + chebyshev.chebpts2(DEGREE + 1)) / 2


class Pencil:
    """A positive semi-definite A with `nullity` zero eigenvalues, and a positive diagonal B.

    A small pencil uses its eigenvalues. A large one interpolates in log t between sparse
    factorisations, on fixed pieces that are filled when first needed. So a value never depends
    on the calls before it. One piece is centred on `centre`, where a search is likely to start.
    """

    def __init__(self, matrix: Sparse, diagonal: Floats, nullity: int, centre: float = 1.0) -> None:
        root = sparse.diags_array(diagonal**-0.5)
        whitened = root @ matrix @ root
        self.size, self.nullity = len(diagonal), nullity
        typical = float(whitened.diagonal().mean()) or 1.0
        self._unit = centre * np.exp(WIDTH * (np.floor(np.log(typical / centre) / WIDTH) + 0.5))
        self._matrix = whitened / self._unit
        self._offset = np.log(diagonal).sum() + self.size * np.log(self._unit)
        self._known: dict[float, float] = {}

    def log_det(self, t: Floats) -> Floats:
        """log|A + t·B| for an array of positive t."""
        if self.size <= DENSE_SIZE:
            shifted = self._eigenvalues + np.asarray(t)[..., None] / self._unit
            return self._offset + np.log(shifted).sum(axis=-1)
        position = np.log(t / self._unit) / WIDTH
        inside = np.clip(np.nan_to_num(position), -PIECES, PIECES)
        pieces = np.minimum(np.floor(inside), PIECES - 1)
        out = np.zeros(np.shape(t))
        for piece in np.unique(pieces):
            values = self._exact(piece + NODES)
            series = chebyshev.chebfit(2 * NODES - 1, values, DEGREE)
            out = np.where(
                pieces == piece, chebyshev.chebval(2 * (inside - piece) - 1, series), out
            )
        slope = np.where(position < 0, self.nullity, self.size)
        return self._offset + out + slope * WIDTH * (position - inside)

    def exact_log_det(self, t: Floats) -> Floats:
        """log|A + t·B| from a factorisation for each t."""
        return self._offset + self._exact(np.log(t / self._unit) / WIDTH)

    def _exact(self, positions: Floats) -> Floats:
        analysis, values = self._analysis

        def factored(position: float) -> float:
            shifted = values.copy()
            shifted[analysis.diagonal] += np.exp(WIDTH * position)
            return analysis.factor(shifted).log_det

        new = [position for position in positions if position not in self._known]
        if new and not self._known:  # the first makes the analysis, which the others share
            self._known[new[0]] = factored(new[0])
            del new[0]
        self._known.update(zip(new, in_threads(factored, new), strict=True))
        return np.array([self._known[position] for position in positions])

    @cached_property
    def _analysis(self) -> tuple[SparseCholesky, Floats]:
        analysis = SparseCholesky(self._matrix)
        return analysis, analysis.values_of(self._matrix)

    @cached_property
    def _eigenvalues(self) -> Floats:
        values = np.linalg.eigvalsh(self._matrix.toarray())
        values[: self.nullity] = 0
        return np.maximum(values, 0)
