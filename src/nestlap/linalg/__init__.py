"""Factors of sparse precision matrices: solves, determinants, selected inverses and draws."""

from nestlap.linalg.cholesky import SparseCholesky

__all__ = ["SparseCholesky"]
