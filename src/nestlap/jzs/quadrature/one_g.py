"""Models with a single g, many at once: t-tests and regressions."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from nestlap.arrays import Floats, log_sum_exp
from nestlap.jzs.quadrature.rules import (
    LEAST_RESIDUAL,
    ROUNDING,
    Estimate,
    exact_fit,
    g_nodes,
    qr_root,
)

_DIGITS = 12
_BATCH = 2048
_LAGUERRE = np.polynomial.laguerre.laggauss(16)


def t_test(t: Floats, size: Floats, df: Floats, scale: Floats, one_sided: bool) -> Estimate:
    """log ∫ v^-½ [(df + t²)/(df + t²/v)]^((df+1)/2) dP(g), with v = 1 + size·g.

    The one-sided test is of a positive effect. All arrays are flat and of one length.
    """
    log_bf = np.empty(len(t))
    for start in range(0, len(t), _BATCH):
        part = slice(start, start + _BATCH)
        spread = size[part] * scale[part] ** 2
        g, log_weight = g_nodes(1, 1, np.max((1 + t[part] ** 2) / spread), _DIGITS)
        log_b = _log_b_of_t(t[part, None], df[part, None], spread[:, None] * g, one_sided)
        log_bf[part] = log_sum_exp(log_b + log_weight)
    return Estimate(log_bf, 1e-10 + 1e-14 * np.abs(log_bf))


def _log_b_of_t(t: Floats, df: Floats, signal: Floats, one_sided: bool) -> Floats:
    shape = (df + 1) / 2
    odds = t**2 * signal / (df * (1 + signal) + t**2)
    gain = shape * np.log1p(odds)
    if one_sided:
        # Twice Student's tail probability is I_z(shape, ½), with z = 1 / (1 + odds).
        tail = np.where(
            odds < 1,
            special.betaincc(0.5, shape, odds / (1 + odds)),
            special.betainc(shape, 0.5, 1 / (1 + odds)),
        )
        far = (t < 0) & (gain > 30)
        shapes = np.broadcast_to(shape, gain.shape)[far]
        gain += np.log(np.where(far, 1, np.where(t < 0, tail, 2 - tail)))
        gain[far] = _log_scaled_tail(shapes, odds[far])
    return gain - 0.5 * np.log1p(signal)


def _log_scaled_tail(shape: Floats, odds: Floats) -> Floats:
    """log[I_z(a, ½) / z^a] = log ∫ exp(-as) (1 - z exp(-s))^-½ ds / B(a, ½), free of underflow."""
    nodes, weights = _LAGUERRE
    integral = (-np.expm1(-nodes / shape[:, None] - np.log1p(odds)[:, None])) ** -0.5 @ weights
    return np.log(integral * special.poch(shape, 0.5) / (shape * math.sqrt(math.pi)))


class Regressions:
    """Regressions of one response on subsets of some columns."""

    def __init__(self, response: Floats, covariates: Floats, scale: float) -> None:
        self.rows, self.scale = len(response), scale
        table = np.column_stack([covariates, response])
        table -= table.mean(axis=0)
        table /= np.abs(table).max(axis=0)
        # Residuals come from a second QR, not from XᵀX, which would square the condition number.
        self._root = qr_root(table / np.linalg.norm(table, axis=0)).T

    def bayes_factors(self, subsets: Sequence[Sequence[int]]) -> Estimate:
        """log ∫ (1 + Ng)^-p/2 [1 - R² + R²/(1 + Ng)]^-(N-1)/2 dP(g) for each subset."""
        rows, sizes = self.rows, np.array([len(subset) for subset in subsets])
        log_bf, error = np.zeros((2, len(subsets)))
        for size in np.unique(sizes[sizes > 0]):
            batch = np.flatnonzero(sizes == size).tolist()
            columns = self._root[[[*subsets[index], -1] for index in batch]].transpose(0, 2, 1)
            residual = qr_root(columns)[:, -1, -1] ** 2
            if residual.min() < LEAST_RESIDUAL:
                raise exact_fit()
            g, log_weight = g_nodes(self.scale, size, 1 / residual.min(), _DIGITS)
            left = residual[:, None] + (1 - residual[:, None]) / (1 + rows * g)
            log_b = -size / 2 * np.log1p(rows * g) - (rows - 1) / 2 * np.log(left)
            log_bf[batch] = log_sum_exp(log_b + log_weight)
            error[batch] = 1e-10 + rows * ROUNDING / np.sqrt(residual)
        return Estimate(log_bf, error)
