"""Rules that integrate a black-box log density, and tables of one-dimensional distributions."""

from nestlap.quadrature.marginal import QUANTILES, SUMMARY_COLUMNS, Marginal

__all__ = ["QUANTILES", "SUMMARY_COLUMNS", "Marginal"]
