"""The evidence for a linear model whose effects must be in an order.

It is the model's Bayes factor times the posterior probability of the order. Data that contradict
the order make that tiny, and move the g's and σ that matter far from the model's own posterior. So
Q is first raised to what the best fit within the order leaves, and the lattice is sampled for that.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, distinct_rows
from nestlap.jzs.quadrature.conditional import Factors, Integrand
from nestlap.jzs.quadrature.order import Order
from nestlap.jzs.quadrature.proposal import fit_proposal
from nestlap.jzs.quadrature.rules import Estimate, qr_root
from nestlap.jzs.quadrature.sample import FIRST_POINTS, Sample, refine, sobol_points
from nestlap.jzs.quadrature.unbalanced import at_mode, sampled_sum


class _BestFit(Integrand):
    """B(g) with the Q of the best coefficients whose `rows` obey the order."""

    def __init__(self, free: Integrand, rows: Floats, order: Order) -> None:
        vars(self).update(vars(free))
        self._free, self._order, self._rows = free, order, order.differences @ rows

    def normals(self, points: Ints) -> Iterator[tuple[Factors, Floats, Floats, Floats, Floats]]:
        """Batches, with the differences' mean and root, their multipliers, and the rise in Q."""
        for batch in self._free.factorise(points):
            mean, spread = batch.linear(self._rows)
            root = _lower_root(spread)
            yield batch, mean, root, *self._order.multipliers(mean, root)

    def factorise(self, points: Ints) -> Iterator[Factors]:
        for batch, *_, rise in self.normals(points):
            yield batch._replace(residual=batch.residual + rise)

    def parts(self, points: Ints) -> tuple[Floats, Floats]:
        first, which = distinct_rows(points)
        log_det, residual = super().parts(points[first])
        return log_det[which], residual[which]


def ordered_sum(free: Integrand, rows: Floats, order: Order, tolerance: float) -> Estimate:
    """log ∫ B(g) P(order | g, y) dP(g), for the values that `rows` makes of the coefficients."""
    best, count = _BestFit(free, rows, order), len(order.differences)
    proposal, _ = fit_proposal(best, at_mode(best), tolerance)
    shape = (free.rows - 1) / 2

    def draw(stop: int, start: int) -> Sample:
        uniforms = sobol_points(count + len(free.steps) + 2, start, stop)
        points, log_weights, residual = proposal.weigh(best, uniforms[:, count + 1 :])
        first, which = distinct_rows(points)
        means, tilts = np.empty((2, len(first), count))
        roots, rises = np.empty((len(first), count, count)), np.empty(len(first))
        for batch, mean, root, multipliers, rise in best.normals(points[first]):
            at, typical = batch.positions, np.sqrt(2 * shape / (batch.residual + rise))[:, None]
            means[at], roots[at], rises[at] = mean, root, rise
            tilts[at] = order.tilts(typical * mean, root, typical * multipliers)
        # The precision is drawn as under the best fit, and the weight takes the rise back out.
        tau = 2 * special.gammaincinv(shape, uniforms[:, 0]) / residual
        scaled = np.sqrt(tau)[:, None] * means[which]
        log_weights += order.log_weights(scaled, roots[which], tilts[which], uniforms[:, 1:])
        return Sample(points, log_weights + tau * rises[which] / 2, residual)

    return sampled_sum(best, draw, draw(FIRST_POINTS, 0), tolerance)


def prior_probability(parts: Sequence[Floats], order: Order, tolerance: float) -> Estimate:
    """log P(order) for the values Σ partⱼθⱼ, where each θⱼ is standard multivariate Cauchy."""
    count, widths = len(order.differences), [part.shape[1] for part in parts]
    rows = order.differences @ np.hstack(parts)

    def draw(stop: int, start: int) -> Sample:
        uniforms = sobol_points(len(parts) + count, start, stop)
        sds = -1 / special.ndtri(uniforms[:, : len(parts)] / 2)
        root = _lower_root(rows * np.repeat(sds, widths, axis=1)[:, None])
        mean = np.zeros((len(root), count))
        tilts = order.tilts(mean, root, np.zeros((len(root), len(order.pairs))))
        log_weights = order.log_weights(mean, root, tilts, uniforms[:, len(parts) :])
        return Sample(np.empty((len(root), 0), dtype=int), log_weights, np.ones(len(root)))

    return refine(draw, draw(FIRST_POINTS, 0), tolerance, math.inf)


def _lower_root(spread: Floats) -> Floats:
    """The Cholesky root of WWᵀ, without forming it."""
    root = qr_root(spread.swapaxes(1, 2)).swapaxes(1, 2)
    return root * np.sign(np.diagonal(root, axis1=1, axis2=2))[:, None]
