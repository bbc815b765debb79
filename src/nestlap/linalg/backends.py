"""One face for the sparse Cholesky libraries: scikit-sparse 0.4 and 0.5, and SuperLU."""

import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.errors import LimitError, MissingExtraError, ModelError
from nestlap.runtime.threads import limit_new_pools, serial_cholmod, turns

#: Entries of a Cholesky factor; a fit holds a few copies of 8 bytes each.
MOST_FACTOR_ENTRIES = 200_000_000
#: The form of the factor and the ordering, by whether the factor is thin.
_CHOLMOD_MODES = {True: ("simplicial", "amd"), False: ("supernodal", "default")}
_SYMMETRIC = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


class Numeric(NamedTuple):
    """A factored matrix: A[order][:, order] = L Lᵀ."""

    log_det: float
    solve: Callable[[Floats], Floats]
    lower: Callable[[], Sparse]


class Backend(Protocol):
    """The analysis of a pattern. Matrices are lower triangles in compressed columns."""

    order: Ints

    def factor(self, lower: Sparse) -> Numeric | None:
        """None if the matrix is not positive definite."""


def permuted(lower: Sparse, order: Ints) -> Sparse:
    """The upper triangle in elimination order. Each value is its entry's number in `lower`."""
    rank = np.argsort(order)
    a, b = rank[lower.indices], np.repeat(rank, np.diff(lower.indptr))
    entries = (np.arange(len(a)), (np.minimum(a, b), np.maximum(a, b)))
    return sparse.csc_array(entries, shape=lower.shape)


class Cholmod4:
    def __init__(self, lower: Sparse, thin: bool) -> None:
        from sksparse import cholmod

        self._symbolic = cholmod.analyze(sparse.csc_matrix(lower), *_CHOLMOD_MODES[thin])
        self.order = self._symbolic.P()

    def factor(self, lower: Sparse) -> Numeric | None:
        from sksparse import cholmod

        turns.take()
        try:
            with serial_cholmod():
                factor = self._symbolic.cholesky(sparse.csc_matrix(lower))
        except cholmod.CholmodNotPositiveDefiniteError:
            return None
        pivots = factor.D()
        # The simplicial form is L D Lᵀ, which goes through on some indefinite matrices.
        if not (pivots > 0).all():
            return None
        return Numeric(np.log(pivots).sum(), factor.solve_A, factor.L)


class Cholmod5:
    def __init__(self, lower: Sparse, thin: bool) -> None:
        from sksparse import cholmod

        mode, order = _CHOLMOD_MODES[thin]
        self._symbolic = cholmod.CholeskyFactor(
            lower, lower=True, order=order, supernodal_mode=mode
        )
        self.order = self._symbolic.get_perm()

    def factor(self, lower: Sparse) -> Numeric | None:
        from sksparse import cholmod

        factor = self._symbolic.copy()
        try:
            with serial_cholmod():
                factor.factorize(lower, ldl=False)
        except cholmod.CholmodNotPositiveDefiniteError:
            return None
        return Numeric(factor.logdet(), factor.solve, lambda: factor.get_factor("LL", lower=True))


class SuperLU:
    """LU without pivoting, of a matrix that is permuted beforehand."""

    def __init__(self, lower: Sparse) -> None:
        from scipy.sparse.linalg import spilu

        from nestlap.linalg.elimination import postorder

        size = lower.shape[0]
        places = sparse.csc_array((np.arange(1.0, lower.nnz + 1), lower.indices, lower.indptr))
        places = (places + sparse.tril(places, -1).T).tocsc()
        # An incomplete factor that drops everything is SciPy's only cheap way to an ordering.
        dominant = (places != 0) * 1e-12 + sparse.eye_array(size, format="csc")
        rank = spilu(dominant, drop_tol=1, permc_spec="MMD_AT_PLUS_A", **_SYMMETRIC).perm_c
        order = np.argsort(rank)
        parent, _ = analyse_fill(sparse.triu(places[order][:, order], format="csc"))
        self.order: Ints = order[np.argsort(postorder(parent))]
        self._pattern = places[self.order][:, self.order].sorted_indices()
        self._source = self._pattern.data.astype(np.intp) - 1

    def factor(self, lower: Sparse) -> Numeric | None:
        from scipy.sparse.linalg import splu

        pattern = self._pattern
        matrix = sparse.csc_array((lower.data[self._source], pattern.indices, pattern.indptr))
        try:
            lu = splu(matrix, permc_spec="NATURAL", **_SYMMETRIC)
        except RuntimeError:  # exactly singular
            return None
        pivots = lu.U.diagonal()
        if not (pivots > 0).all() or (lu.perm_r != lu.perm_c).any():
            return None

        def solve(right: Floats) -> Floats:
            result = np.empty_like(right)
            result[self.order] = lu.solve(right[self.order])
            return result

        def root() -> Sparse:
            unit = lu.L
            data = unit.data * np.repeat(np.sqrt(pivots), np.diff(unit.indptr))
            return sparse.csc_array((data, unit.indices, unit.indptr), shape=unit.shape)

        return Numeric(np.log(pivots).sum(), solve, root)


def index_arrays(matrix: Sparse) -> tuple[Ints, Ints]:
    """`indptr` and `indices` in one integer type, so that each kernel is compiled once."""
    return matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)


def analyse_fill(upper: Sparse) -> tuple[Ints, Ints]:
    """The elimination tree and column counts of an ordered pattern whose factor will fit."""
    from nestlap.linalg.elimination import tree_and_counts

    parent, counts = tree_and_counts(*index_arrays(upper), MOST_FACTOR_ENTRIES)
    if counts.sum() > MOST_FACTOR_ENTRIES:
        raise LimitError(
            f"The Cholesky factor of this model's {len(counts):,} latent elements would hold "
            f"more than the limit of {MOST_FACTOR_ENTRIES:,} numbers. Use fewer levels in "
            "crossed terms, a coarser mesh, or fewer time points in a space-time term."
        )
    return parent, counts


class Analysis(NamedTuple):
    backend: Backend
    #: See `permuted`.
    ordered: Sparse
    parent: Ints
    counts: Ints


def _cholmod() -> ModuleType | None:
    """scikit-sparse's binding wherever it loads, unless NESTLAP_SPARSE names a library."""
    name = os.environ.get("NESTLAP_SPARSE")
    if name not in (None, "cholmod", "superlu"):
        raise ModelError(f"NESTLAP_SPARSE must be 'cholmod' or 'superlu', not {name!r}.")
    try:
        return None if name == "superlu" else importlib.import_module("sksparse.cholmod")
    except Exception as error:  # one that was built for another NumPy raises ValueError
        if name is None:
            return None
        raise MissingExtraError(
            f"NESTLAP_SPARSE asks for CHOLMOD, but scikit-sparse does not load: {error}. Unset it "
            'to use SuperLU, or in a clone of nestlap run: pip install ".[cholmod]"'
        ) from error


def uses_cholmod() -> bool:
    """Whether sparse matrices are factored by CHOLMOD, or else by SuperLU."""
    return _cholmod() is not None


def analyse(lower: Sparse) -> Analysis:
    if (cholmod := _cholmod()) is None:
        return _analysed(SuperLU(lower), lower)
    limit_new_pools()
    kind = Cholmod5 if hasattr(cholmod, "CholeskyFactor") else Cholmod4
    # The thin analysis is quick even on a hopeless pattern. CHOLMOD's own switch to supernodes
    # comes too early for a lattice, so it is made here.
    analysis = _analysed(kind(lower, thin=True), lower)
    if np.square(analysis.counts, dtype=float).sum() < 2200 * lower.shape[0]:
        return analysis
    return _analysed(kind(lower, thin=False), lower)


def _analysed(backend: Backend, lower: Sparse) -> Analysis:
    ordered = permuted(lower, backend.order)
    return Analysis(backend, ordered, *analyse_fill(ordered))
