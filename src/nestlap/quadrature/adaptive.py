"""Adaptive importance sampling of a density that may have several modes, walls and funnels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.quadrature.proposal import Proposal
from nestlap.quadrature.rule import Rule

#: Points as columns to their log densities, and to the rows that the sample is to hold of them.
Density = Callable[[Floats], tuple[Floats, Floats]]

_REPLICATES = 8
#: The fewest and most points in a round that only guides the proposal.
_ADAPTING = 4096, 8192
#: In a last round. Fewer would often miss a light tail that holds much of a variance.
_FEWEST = 2**16
#: Points in one block of work, so that its temporaries stay in cache.
_BLOCK = 1024
#: A kernel with less of the mass than this is given up.
_LEAST_SHARE = 1e-7
_MOST_KERNELS = 16
_MOST_ROUNDS = 16
#: Of EM, after each round.
_STEPS = 2
#: Proposals are fitted to the density to this power, whose tails reach a little further.
_FLATTENING = 0.9


class Sampled(NamedTuple):
    """The last rounds. No point had a part in fitting its own proposal."""

    rule: Rule
    #: Numbers each point by one of several equally large, equally good parts.
    replicate: Ints
    #: Of these rounds, and of those before them.
    drawn: int
    spent: int = 0

    @property
    def effective(self) -> float:
        """How many independent draws the weights are worth."""
        return effective_size(self.rule.weights)

    def joined(self, later: "Sampled") -> "Sampled":
        """Each counts by its number of points, since its weights alone may flatter it."""
        both, drawn = (self, later), self.drawn + later.drawn
        points = np.concatenate([each.rule.points for each in both])
        log_weights = np.concatenate([s.rule.log_weights + np.log(s.drawn / drawn) for s in both])
        replicate = np.append(self.replicate, later.replicate)
        return Sampled(Rule(points, log_weights), replicate, drawn, self.spent)


class _Guide(NamedTuple):
    """What a round leaves for fitting later proposals. The weights add up to their worth."""

    points: Floats
    weights: Floats


def _fitted_points(size: int, worth: float) -> int:
    """More would hardly improve a proposal."""
    return int(max(4000, min(30 * size**2, 4 * worth)))


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def adaptive_sample(
    density: Density, proposal: Proposal, shortfall: Callable[[Sampled], float], budget: int
) -> Sampled | None:
    """Refine until the sample's `shortfall`, its error over the error allowed, is at most 1.

    About `budget` points are evaluated at most. None if the density is nowhere finite.
    """
    size = len(proposal.kernels[0].centre)
    count = power_of_two(min(np.clip(600 * size, *_ADAPTING), budget / 12))
    spent, best, guides = 0, 0.0, list[_Guide]()
    for seed in range(_MOST_ROUNDS):
        if (sampled := _round(density, proposal, count, seed, guides)) is None:
            return None
        spent, proposal = spent + count, _adapted(proposal, guides)
        efficiency = sampled.effective / count
        settled = seed > 1 + size / 5 and 0.1 < efficiency < 1.15 * best
        best = max(best, efficiency)
        if settled or spent > budget / 3:
            break
    count = power_of_two(min(max(_FEWEST, _FEWEST / 2 / best), (budget - spent) / 3))
    if (sampled := _round(density, proposal, count, spent, guides)) is None:
        return None
    sampled = sampled._replace(spent=spent)
    while (short := shortfall(sampled)) > 1:
        # A round of fewer points than the sample has would change little.
        if not (times := int(min(2 * short**2 - 1, 3, (budget - spent) / sampled.drawn - 1))):
            break
        proposal, count = _adapted(proposal, guides), times * sampled.drawn
        if (later := _round(density, proposal, count, spent + sampled.drawn, guides)) is None:
            return None
        sampled = sampled.joined(later)
    return sampled


def power_of_two(most: float) -> int:
    return 2 ** int(np.log2(most))


def _round(
    density: Density, proposal: Proposal, count: int, seed: int, guides: list[_Guide]
) -> Sampled | None:
    """It adds to the `guides`."""
    points = proposal.points(count, seed)

    def weighed(block: Floats) -> tuple[Floats, Floats, Floats]:
        block = np.ascontiguousarray(block)
        return *density(block), proposal.log_density(block, rough=True)

    blocks = np.array_split(points, -(-count // _BLOCK), axis=1)
    heights, values, proposed = map(np.concatenate, zip(*map(weighed, blocks), strict=True))
    # The density overflows only where it is negligible.
    if len(good := np.flatnonzero(np.isfinite(heights - proposed))) < count / 4:
        return None
    log_weights = (heights - proposed)[good]
    weights = tempered(log_weights - (1 - _FLATTENING) * heights[good], len(good) / 25)
    worth = effective_size(weights)
    kept, weights = thinned(weights, _fitted_points(len(points), 2 * worth))
    guides.append(_Guide(points.T[good[kept]], weights * (worth / weights.sum())))
    rule = Rule(values[good], log_weights - np.log(count))
    return Sampled(rule, good * _REPLICATES // count, count)


def _adapted(proposal: Proposal, guides: list[_Guide]) -> Proposal:
    """Fitted to the last rounds."""
    points, weights = map(np.concatenate, zip(*guides[-3:], strict=True))
    weights *= emphasis(points, weights)
    if len(guides) > 1:  # the broad kernel is made afresh
        proposal = Proposal(proposal.kernels[:-1], proposal.shares[:-1])
    # A heavy point marks a place that the proposal reaches too seldom.
    last = weights[-len(guides[-1].weights) :]
    if len(proposal.kernels) < _MOST_KERNELS and last.max() > 10 * last.mean():
        proposal = proposal.with_kernel_at(guides[-1].points[last.argmax()], 0.02)
    kept, weights = thinned(weights, _fitted_points(points.shape[1], effective_size(weights)))
    columns = np.ascontiguousarray(points[kept].T)
    for _ in range(_STEPS):
        proposal = proposal.refitted(columns, weights, _LEAST_SHARE, rough=True)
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
