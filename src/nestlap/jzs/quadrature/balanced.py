"""Balanced designs, whose integral splits into nested one-dimensional rules.

If each term's centred XXᵀ is c times a projector, and any two projectors are orthogonal or nested,
the response splits into strata of variance σ²(1 + Σ c·g), summed over the terms that span them.
Given the precision τ = 1/σ², orthogonal terms integrate separately. A term that contains others (a
random slope and its fixed effect; subjects and the factors between them) is a hub, given whose g
its leaves integrate separately too.
"""

import math
from collections.abc import Sequence

import numpy as np

from nestlap.arrays import Floats, log_sum_exp
from nestlap.jzs.quadrature.gram import Gram
from nestlap.jzs.quadrature.rules import (
    Estimate,
    g_nodes,
    rounding_error,
    trapezoid_step,
    walk,
)

_DIGITS = 9
_STRETCH = 32
_MOST_CELLS = 1_000_000


class Strata:
    """Which terms of a design are orthogonal or nested, and their sums of squares."""

    def __init__(self, gram: Gram) -> None:
        self.rows, self.scales = gram.rows, gram.scales
        cross = gram.matrix[:-2, :-2]
        sums, products = gram.margins()
        member = np.repeat(np.eye(len(gram.widths)), gram.widths, axis=0)
        #: c of each term, and the share of the constant vector that lies in its span.
        self.weights = np.maximum(gram.by_block(cross.diagonal()) / gram.widths, 1e-300)
        constant = gram.by_block(sums**2) / (self.weights * self.rows)
        self.ranks = gram.widths - np.rint(constant).astype(int)
        self.squares = gram.by_block(products**2) / self.weights
        raw = gram.by_block((cross * cross) @ member)
        mixed = gram.by_block(sums[:, None] * (cross @ (member * sums[:, None]))) / self.rows
        # tr(PⱼPₖ) for projectors: zero if they are orthogonal, the smaller rank if nested.
        overlap = (raw - 2 * mixed) / self.weights / self.weights[:, None]
        overlap += np.outer(constant, constant)
        nested = np.abs(overlap - self.ranks[:, None]) < 1e-11 * self.ranks[:, None]
        regular = nested.diagonal() & (np.abs(constant - np.rint(constant)) < 1e-13)
        self._compatible = (nested | nested.T | (np.abs(overlap) < 1e-13)) & regular
        #: Whether j lies in k. Of two terms with one span, the later is the hub.
        self._inside = nested & ~np.tril(nested.T)
        self._hubs: dict[tuple[int, tuple[int, ...], int], Floats] = {}
        self._step = trapezoid_step(self.rows - 2, _DIGITS)

    def hubs(self, model: Sequence[int]) -> dict[int, tuple[int, ...]] | None:
        """Each outermost term with those inside it, or None if the model has no such form."""
        terms = np.array(model)
        inside = self._inside[terms[:, None], terms]
        depth = inside.sum(axis=1)
        if depth.max() > 1 or not self._compatible[terms[:, None], terms].all():
            return None
        return {
            hub: tuple(terms[inside[:, k]].tolist()) for k, hub in enumerate(model) if not depth[k]
        }

    def residual(self, hubs: Sequence[int]) -> tuple[float, int]:
        """The share of the sum of squares, and the degrees of freedom, that no hub spans."""
        return 1 - self.squares[hubs].sum(), self.rows - 1 - self.ranks[hubs].sum()

    def bayes_factor(self, hubs: dict[int, tuple[int, ...]]) -> Estimate:
        """∫ τ^((N-1)/2) exp(-τ·SSE/2) Π hubs(τ) d log τ, over the same for the intercept alone."""
        residual, df = self.residual(list(hubs))
        residual, shape = max(residual, 1e-14), (self.rows - 1) / 2

        def log_density(stretch: int) -> Floats:
            t = self._log_precisions(stretch)
            total = shape * (t - np.expm1(t + math.log(residual)))
            for hub, leaves in hubs.items():
                if (hub, leaves, stretch) not in self._hubs:
                    tau = 2 * shape * np.exp(t)
                    self._hubs[hub, leaves, stretch] = self._log_hub(hub, leaves, tau)
                total += self._hubs[hub, leaves, stretch]
            return total

        guess = math.log(df / (2 * shape * residual)) if df else 0
        first, values = walk(log_density, round(guess / self._step / _STRETCH), 2.4 * _DIGITS)
        total = log_sum_exp(values)
        t = self._log_precisions(first)[0] + self._step * np.arange(len(values))
        rounding = rounding_error(self.rows, np.exp(-t), np.exp(values - total))
        log_null = math.lgamma(shape) - shape * math.log(shape) + shape
        terms = len(hubs) + sum(map(len, hubs.values()))
        return Estimate(
            float(total + math.log(self._step) - log_null),
            (terms + 1) * 10.0 ** (1 - _DIGITS) + 10 * rounding,
        )

    def _log_precisions(self, stretch: int) -> Floats:
        """Nodes of log[τ / (N - 1)]. All models share them, and so share their hubs' integrals."""
        return self._step * (np.arange(_STRETCH) + (stretch - 0.5) * _STRETCH)

    def _log_hub(self, hub: int, leaves: tuple[int, ...], tau: Floats) -> Floats:
        rank = self.ranks[hub] - sum(self.ranks[leaf] for leaf in leaves)
        squares = max(self.squares[hub] - sum(self.squares[leaf] for leaf in leaves), 0)
        extra, total = self._nodes(hub, tau[-1])
        variance = 1 + extra
        total = total + _log_stratum(rank, squares, variance, tau)
        for leaf in leaves:
            # A leaf's g has no effect until it rivals the hub's, so its prior's tail lasts longer.
            extra, log_weight = self._nodes(leaf, tau[-1], variance[-1])
            count = max(1, _MOST_CELLS // (len(tau) * len(extra)))
            for start in range(0, len(variance), count):
                both = variance[start : start + count, None] + extra
                stratum = _log_stratum(self.ranks[leaf], self.squares[leaf], both, tau)
                total[:, start : start + count] += log_sum_exp(stratum + log_weight)
        return log_sum_exp(total)

    def _nodes(self, term: int, tau: float, rival: float = 1) -> tuple[Floats, Floats]:
        """The term's contributions c·g to a stratum's variance, and their log weights."""
        weight, rank = self.weights[term], self.ranks[term]
        largest = (rival + tau * self.squares[term] / rank) / weight
        g, log_weight = g_nodes(self.scales[term], rank, largest, _DIGITS)
        return weight * g, log_weight


def _log_stratum(rank: int, squares: float, variance: Floats, tau: Floats) -> Floats:
    return np.multiply.outer(tau, -0.5 * squares / variance) - 0.5 * rank * np.log(variance)
