"""A response with unordered levels."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.likelihoods.base import Derivatives, Likelihood


def probabilities(eta: Floats) -> Floats:
    """Of every level, from predictors that are along the first axis."""
    if not np.max(eta, initial=0) < 600:  # only then can the odds overflow
        return special.softmax(np.concatenate([np.zeros_like(eta[:1]), eta]), axis=0)
    out = np.empty((1 + len(eta), *eta.shape[1:]))
    odds = np.exp(eta, out=out[1:])
    out[0] = 1 / (1 + odds.sum(axis=0))
    odds *= out[0]
    return out


def probability(eta: Floats, level: int, several: bool) -> Floats:
    """Of the level at this position. With `several`, the predictors are along the first axis."""
    return probabilities(eta if several else np.asarray(eta)[None])[level]


@dataclass(frozen=True)
class Multinomial(Likelihood):
    """P(level) ∝ exp(its predictor), which is 0 for the first. y is the level's position."""

    levels: tuple[str, ...]
    discrete = True
    support = "the position of a level, from 0"

    def __post_init__(self) -> None:
        vars(self).update(predictors=self.levels[1:], expense=len(self.levels))

    @property
    def _several(self) -> bool:
        return len(self.levels) > 2

    def _shares(self, eta: Floats) -> tuple[Floats, Floats]:
        """Each level's probability, and its position, along a first axis."""
        shares = probabilities(eta if self._several else np.asarray(eta)[None])
        return shares, np.arange(float(len(shares))).reshape(-1, *[1] * (shares.ndim - 1))

    def log_kernel(self, y: Floats, eta: Floats) -> Floats:
        eta = eta if self._several else np.asarray(eta)[None]
        top = np.maximum(eta.max(axis=0), 0)
        chosen, odds = -top, np.exp(-top)
        for level, own in enumerate(eta, 1):
            chosen, odds = chosen + (y == level) * own, odds + np.exp(own - top)
        return chosen - np.log(odds)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """After the first, minus the cumulants of the levels' indicators."""
        shares, positions = self._shares(eta)
        p, size = shares[1:], len(shares) - 1
        apart = np.eye(size).reshape(size, size, *[1] * (p.ndim - 1)) - p
        second = p[:, None] * apart
        third = second[:, :, None] * apart[:, None] - p[:, None, None] * second
        first = (y == positions[1:]) - p
        if self._several:
            return Derivatives(first, -second, -third)
        return Derivatives(first[0], -second[0, 0], -third[0, 0, 0])

    def in_support(self, y: Floats) -> Bools:
        return np.isin(y, np.arange(len(self.levels)))

    def start(self, y: Floats) -> Floats:
        """The log odds of each level against the first, with half a row added to each."""
        counts = np.log((y == np.arange(len(self.levels))[:, None]).sum(axis=1) + 0.5)
        start = np.outer(counts[1:] - counts[0], np.ones(len(y)))
        return start if self._several else start[0]

    def mean(self, eta: Floats) -> Floats:
        """Of the level's position."""
        shares, positions = self._shares(eta)
        return (shares * positions).sum(axis=0)

    def moments(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        (shares, positions), mean = self._shares(eta), self.mean(eta)
        return mean, (shares * (positions - mean) ** 2).sum(axis=0)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats) -> Floats:
        below = np.cumsum(self._shares(eta)[0], axis=0)[:-1]
        return (below < rng.random(below.shape[1:])).sum(axis=0).astype(float)

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        shares, positions = self._shares(eta)
        return (shares * (positions <= y)).sum(axis=0)
