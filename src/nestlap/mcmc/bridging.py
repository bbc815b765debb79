"""The evidence from posterior draws, by bridge sampling (Meng and Wong, 1996)."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.mcmc.convergence import effective_size
from nestlap.mcmc.proposal import Proposal


def bridge(
    log_density: Callable[[Floats], Floats], points: Floats, rng: np.random.Generator
) -> tuple[float, float]:
    """The log integral of a density, and its standard error, from draws (chains, draws, size).

    A proposal that was fitted to the draws it is compared with biases the answer. So each half
    of every chain fits the proposal for the other, and the two estimates are averaged.
    """
    half = points.shape[1] // 2
    halves = points[:, :half], points[:, half:]
    results = []
    for fitting, held in (halves, halves[::-1]):
        proposal = Proposal(fitting.reshape(-1, points.shape[2]))
        drawn = proposal.draw(rng, held.shape[0] * held.shape[1])
        ratios = (log_density(at) - proposal.log_density(at) for at in (held, drawn))
        results.append(_optimal_bridge(*ratios))
    values, errors = np.transpose(results)
    # Each half's noise enters both estimates, so they are not taken to be independent.
    return float(values.mean()), float(np.sqrt(np.mean(errors**2)))


def _optimal_bridge(posterior: Floats, proposed: Floats) -> tuple[float, float]:
    """From the log ratios of density to proposal, at the chains' draws and at the proposal's.

    The error is that of Frühwirth-Schnatter (2004), with the chains' effective size in place of
    their length.
    """
    odds = math.log(effective_size(posterior) / proposed.size)
    low, high = np.quantile(posterior, [0, 1]) + np.array([-700.0, 700.0])
    for _ in range(60):  # the balance of the two means is monotone in the answer
        value = (low + high) / 2
        at_posterior = special.expit(value - posterior - odds)
        at_proposed = special.expit(proposed - value + odds)
        too_low = at_proposed.mean() > math.exp(odds) * at_posterior.mean()
        low, high = (value, high) if too_low else (low, value)
    if not (at_proposed.mean() > 0 and at_posterior.mean() > 0):
        return value, math.inf
    at_proposed, at_posterior = at_proposed / at_proposed.mean(), at_posterior / at_posterior.mean()
    variance = at_proposed.var() / proposed.size + at_posterior.var() / effective_size(at_posterior)
    # With no overlap, one draw carries each mean, and the formula stalls near 1.
    gap = posterior.min() - proposed.max()
    return value, max(math.sqrt(variance), gap)
