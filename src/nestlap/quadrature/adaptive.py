"""Adaptive importance sampling of a density that may have several modes, walls and funnels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.quadrature.check import pareto_k
from nestlap.quadrature.peaks import LogDensity
from nestlap.quadrature.proposal import Proposal
from nestlap.quadrature.rule import Rule

_REPLICATES = 8
#: In a last round. Fewer would often miss a light tail that holds much of a variance.
_FEWEST = 2**16
#: Points in one block of work, so that its temporaries stay in cache.
_BLOCK = 2048
#: A kernel with less of the mass than this is given up.
_LEAST_SHARE = 1e-7
_MOST_KERNELS = 20
_MOST_ROUNDS = 16
#: Of EM, after each round.
_STEPS = 3


class Sampled(NamedTuple):
    """The last round, whose points had no part in fitting their proposal."""

    rule: Rule
    #: Numbers each point by one of several equally large, equally good parts.
    replicate: Ints
    pareto_k: float
    #: Of all the rounds.
    evaluations: int

    @property
    def effective(self) -> float:
        """How many independent draws the weights are worth."""
        return effective_size(self.rule.weights)


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def adaptive_sample(
    log_density: LogDensity, proposal: Proposal, shortfall: Callable[[Sampled], float], budget: int
) -> Sampled | None:
    """Refine until a round's `shortfall`, its error over the error allowed, is at most 1.

    About `budget` points are evaluated at most. None if the density is nowhere finite.
    """
    size = len(proposal.kernels[0].centre)
    count = power_of_two(min(max(4096, 24 * size**2), budget / 12))
    spent, best, rounds = 0, 0.0, []
    for seed in range(_MOST_ROUNDS):
        if (sampled := _round(log_density, proposal, count, seed, spent)) is None:
            return None
        rounds.append(sampled)
        spent, proposal = sampled.evaluations, _adapted(proposal, rounds)
        efficiency = sampled.effective / count
        settled = seed > 1 + size / 5 and 0.1 < efficiency < 1.15 * best
        best = max(best, efficiency)
        if settled or spent > budget / 3:
            break
    count = power_of_two(min(max(_FEWEST, _FEWEST / 2 / best), (budget - spent) / 2))
    while True:
        sampled = _round(log_density, proposal, count, spent, spent)
        if sampled is None or (short := shortfall(sampled)) <= 1:
            return sampled
        spent = sampled.evaluations
        if budget - spent < count:
            return sampled
        rounds.append(sampled)
        proposal = _adapted(proposal, rounds)
        count = power_of_two(min(count * np.clip(2 * short**2, 2, 4), budget - spent))


def power_of_two(most: float) -> int:
    return 2 ** int(np.log2(most))


def _round(
    log_density: LogDensity, proposal: Proposal, count: int, seed: int, spent: int
) -> Sampled | None:
    points = proposal.points(count, seed)
    blocks = np.array_split(points, -(-count // _BLOCK), axis=1)
    log_weights = np.concatenate([log_density(b.T) - proposal.log_density(b) for b in blocks])
    # The density overflows only where it is negligible.
    if len(good := np.flatnonzero(np.isfinite(log_weights))) < count / 4:
        return None
    rule = Rule(points.T[good], log_weights[good] - np.log(count))
    return Sampled(rule, good * _REPLICATES // count, pareto_k(rule.log_weights), spent + count)


def _adapted(proposal: Proposal, rounds: list[Sampled]) -> Proposal:
    """Fitted to the last rounds, each counting for its effective size."""
    recent = [sampled.rule for sampled in rounds[-3:]]
    parts = [tempered(rule.log_weights, len(rule.points) / 25) for rule in recent]
    points = np.concatenate([rule.points for rule in recent])
    weights = np.concatenate(
        [w * (s.effective / w.sum()) for w, s in zip(parts, rounds[-3:], strict=True)]
    )
    weights *= emphasis(points, weights)
    if len(rounds) > 1:  # the broad kernel is made afresh
        proposal = Proposal(proposal.kernels[:-1], proposal.shares[:-1])
    # A heavy point marks a place that the proposal reaches too seldom.
    last = weights[-len(parts[-1]) :]
    if len(proposal.kernels) < _MOST_KERNELS and last.max() > 10 * last.mean():
        proposal = proposal.with_kernel_at(recent[-1].points[last.argmax()], 0.02)
    kept, weights = thinned(weights, max(4000, 30 * points.shape[1] ** 2))
    columns = np.ascontiguousarray(points[kept].T)
    for _ in range(_STEPS):
        proposal = proposal.refitted(columns, weights, _LEAST_SHARE)
    return proposal.evened(0.7).with_broad_kernel(columns, weights, 0.05)


def tempered(log_weights: Floats, effective: float) -> Floats:
    """Weights worth that many points, so that no few heavy ones draw a proposal onto themselves."""
    log_weights = log_weights - log_weights.max()
    for power in 0.8 ** np.arange(60):
        if effective_size(weights := np.exp(power * log_weights)) > effective:
            break
    return weights


def emphasis(points: Floats, weights: Floats) -> Floats:
    """What a point's weight is worth: tail quantiles and sds rest on the points far out."""
    weights = weights / weights.sum()
    squares = (points - weights @ points) ** 2
    return 1 + (squares / (weights @ squares + 1e-300)).mean(axis=1) / 2


def thinned(weights: Floats, count: int, worth: Floats | float = 1.0) -> tuple[Ints, Floats]:
    """At most `count` points, at even steps through weight times `worth`, and their new weights."""
    sizes = weights * worth
    ends = np.cumsum(sizes)
    step = ends[-1] / count
    kept, times = np.unique(
        np.searchsorted(ends, (np.arange(count) + 0.5) * step), return_counts=True
    )
    return kept, times * step * weights[kept] / sizes[kept]
