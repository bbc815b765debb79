"""One face for the sparse Cholesky libraries: scikit-sparse 0.4 and 0.5, and SuperLU."""

import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.errors import LimitError, MissingExtraError, ModelError
from nestlap.linalg.dense import upper_root
from nestlap.linalg.supernodes import Fill, Root, Supernodes, index_arrays
from nestlap.runtime.threads import limit_new_pools, serial_cholmod

_SYMMETRIC = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
#: A factor's multiplications for each entry of its matrix, from which METIS repays its own time.
_DISSECTED = 2000


class Numeric(NamedTuple):
    log_det: float
    root: Callable[[], Root]


class Backend(Protocol):
    """Factors matrices with one pattern."""

    def __init__(self, supernodes: Supernodes) -> None: ...

    @staticmethod
    def fill(lower: Sparse) -> Fill:
        """In the library's own fill-reducing order, for a lower triangle in compressed columns."""

    def factor(self, values: Floats) -> Numeric | None:
        """None if the matrix with these entries is not positive definite."""


def _filled(numbered: Sparse, *values: float | Floats) -> Sparse:
    """A pattern with each entry's number replaced by that one of the values."""
    data = np.hstack(values).take(numbered.data)
    return sparse.csc_matrix((data, *index_arrays(numbered)[::-1]), shape=numbered.shape)


class Cholmod4:
    """It is given each matrix in order, with stored zeros that lead it to our supernodes.

    Its own are narrower, and on a map their overhead is half of its time.
    """

    def __init__(self, supernodes: Supernodes) -> None:
        self._numbered = supernodes.lower if supernodes.thin else supernodes.padded()
        mode = "simplicial" if supernodes.thin else "supernodal"
        self._symbolic = self._analysed(self._numbered.astype(float), mode, "natural")[0]
        self._rank = np.arange(len(supernodes.order))

    @staticmethod
    def _analysed(lower: Sparse, mode: str, ordering: str) -> tuple[Any, Ints]:
        from sksparse import cholmod

        symbolic = cholmod.analyze(sparse.csc_matrix(lower), mode, ordering)
        return symbolic, symbolic.P()

    @classmethod
    def fill(cls, lower: Sparse) -> Fill:
        from sksparse import cholmod

        limit_new_pools()
        # Minimum degree is quick even on a hopeless pattern.
        fill = Fill.of(lower, cls._analysed(lower, "simplicial", "amd")[1])
        if fill.products > _DISSECTED * lower.nnz:
            # METIS is an optional part of CHOLMOD, and its order may be the worse one.
            with suppress(cholmod.CholmodNotInstalledError, LimitError):
                other = Fill.of(lower, cls._analysed(lower, "simplicial", "metis")[1])
                return min(fill, other, key=lambda each: each.products)
        return fill

    def factor(self, values: Floats) -> Numeric | None:
        from sksparse import cholmod

        try:
            with serial_cholmod():
                log_det, lower = self._factored(_filled(self._numbered, 0.0, values))
        except cholmod.CholmodNotPositiveDefiniteError:
            return None

        def root() -> Root:
            matrix = lower()
            return Root(self._rank, *index_arrays(matrix), matrix.data, np.zeros((0, 0)))

        return None if np.isnan(log_det) else Numeric(log_det, root)

    def _factored(self, matrix: Sparse) -> tuple[float, Callable[[], Sparse]]:
        factor = self._symbolic.cholesky(matrix)
        # The simplicial form is L D Lᵀ, which goes through on some indefinite matrices.
        return _log_product(factor.D()), factor.L


class Cholmod5(Cholmod4):
    @staticmethod
    def _analysed(lower: Sparse, mode: str, ordering: str) -> tuple[Any, Ints]:
        from sksparse import cholmod

        symbolic = cholmod.CholeskyFactor(
            sparse.csc_array(lower), lower=True, order=ordering, supernodal_mode=mode
        )
        return symbolic, symbolic.get_perm()

    def _factored(self, matrix: Sparse) -> tuple[float, Callable[[], Sparse]]:
        factor = self._symbolic.copy()
        factor.factorize(sparse.csc_array(matrix), ldl=False)
        return factor.logdet(), lambda: factor.get_factor("LL", lower=True)


class SuperLU:
    """LU without pivoting, which is slow on long columns. So those go to LAPACK.

    For [[A, Bᵀ], [B, C]], with the top of the elimination tree last, it factors [[A, 0], [B, I]].
    That gives the first columns of L, and what they leave of C is factored as a dense matrix.
    """

    def __init__(self, supernodes: Supernodes) -> None:
        top = supernodes.top()
        self._supernodes, self._lead = supernodes, len(top) - int(top.sum())
        self._rank = np.where(top, self._lead + np.cumsum(top), np.cumsum(~top)) - 1
        lower = supernodes.lower.tocoo()
        row, column, number = self._rank[lower.row], self._rank[lower.col], lower.data
        early, mirrored = column < self._lead, (row < self._lead) & (row > column)
        units = np.arange(self._lead, len(top))
        rows = np.concatenate([row[early], column[mirrored], units])
        columns = np.concatenate([column[early], row[mirrored], units])
        numbers = np.concatenate([number[early], number[mirrored], 0 * units])
        self._numbered = sparse.csc_array((numbers, (rows, columns)), shape=lower.shape)
        self._cells = column[~early] - self._lead, row[~early] - self._lead
        self._late = number[~early] - 1

    @staticmethod
    def fill(lower: Sparse) -> Fill:
        from scipy.sparse.linalg import spilu

        # An incomplete factor that drops everything is SciPy's only cheap way to an ordering.
        dominant = (lower != 0) * 1e-12 + sparse.eye_array(lower.shape[0], format="csc")
        rank = spilu(dominant, drop_tol=1, permc_spec="MMD_AT_PLUS_A", **_SYMMETRIC).perm_c
        return Fill.of(lower, np.argsort(rank))

    def factor(self, values: Floats) -> Numeric | None:
        from scipy.sparse.linalg import splu

        matrix = _filled(self._numbered, 1.0, values)
        try:
            lu = splu(matrix, permc_spec="NATURAL", relax=1, panel_size=4, **_SYMMETRIC)
        except RuntimeError:  # exactly singular
            return None
        pivots, unit = lu.U.diagonal(), lu.L
        if not (pivots > 0).all() or (lu.perm_r != lu.perm_c).any():
            return None
        del lu  # with its own copies of L and U
        unit.data *= np.repeat(np.sqrt(pivots), np.diff(unit.indptr))
        rest = np.zeros((len(pivots) - self._lead,) * 2)
        rest[self._cells] = values[self._late]
        root = Root(self._rank, *index_arrays(unit), unit.data, rest)
        self._supernodes.reduce_rest(root)
        log_det = _log_product(pivots) + upper_root(rest)
        return None if np.isnan(log_det) else Numeric(log_det, lambda: root)


def _log_product(pivots: Floats) -> float:
    return float(np.log(pivots).sum()) if (pivots > 0).all() else np.nan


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


def library() -> type[Backend]:
    if (cholmod := _cholmod()) is None:
        return SuperLU
    return Cholmod5 if hasattr(cholmod, "CholeskyFactor") else Cholmod4
