"""The true marginal of one combination of the field at one θ, and what tables of it leave out.

Given the combination's standard score z, the true density is the Gaussian's times E[Π εᵢ | z].
Tables take the rows as independent there. Draws of the rest of the field need not.
"""

import copy
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints, cube, log_sum_exp
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Sites
from nestlap.laplace.coupled_rows import coupled_blocks

#: The rows that are read hold this much of what all rows can do to the marginal, and include
#: those with this squared correlation.
_COVERED, _STRONG = 0.95, 0.25
#: Parts of the draws, of which each is left out in turn to give errors.
PARTS = 8
#: Numbers in one block of likelihood evaluations.
_BLOCK = 40_000
#: Pairs of draws for `widths`, fewest and most, within so many numbers.
_WIDTH_PAIRS, _WIDTH_NUMBERS = (64, 768), 500_000


class Combinations(NamedTuple):
    """Standardised combinations of the field, under the Gaussian of one point."""

    #: The weights on the field, over the sd: (combinations, size).
    vectors: Floats
    #: With each line's predictor: (combinations, lines).
    covariances: Floats
    sd: Floats

    @classmethod
    def of(cls, sites: Sites, vectors: Floats) -> "Combinations":
        solved = sites.factor.solve(vectors[None])[0]
        sd = np.sqrt(np.maximum(np.vecdot(solved, vectors), 1e-200))[:, None]
        return cls(vectors / sd, sites.joint.design.times(solved / sd), sd[:, 0])


def profile(
    sites: Sites, third: Floats, vector: Floats, c: Floats, lines: Ints, z: Floats, x: Floats
) -> Floats:
    """The log density at `z`, up to a constant, without each of the `PARTS` of the draws `x`.

    `vector` and `c` are one line of `Combinations`. Rows outside `lines` only add their skewness.
    """
    rest = sites.joint.design.take(lines).times(x) - np.outer(x @ vector, c[lines])
    rest = np.stack([rest, -rest], axis=1).reshape(-1, 1, len(lines))
    step, ratios = max(1, _BLOCK // rest.size), []
    for part in np.split(z, range(step, len(z), step)):
        ratios.append(_log_ratio(sites, lines, rest + part[:, None, None, None] * c[lines]))
    parts = log_sum_exp(np.concatenate(ratios).reshape(len(z), PARTS, -1), 2)
    others = np.where(np.eye(PARTS, dtype=bool)[:, None], -np.inf, parts)
    weak, tame = np.delete(third * cube(c), lines).sum(), 3.5 * np.tanh(z / 3.5)
    return log_sum_exp(others, 2) + weak / 6 * tame * (tame**2 - 3) - z**2 / 2


def lines_near(sites: Sites, sizes: Floats, c: Floats, most: int) -> Ints:
    """The lines of the rows that matter most to a combination, given their non-Gaussian `sizes`."""
    units = sites.joint.units
    squares = np.bincount(units, np.minimum(c**2 / sites.variance[0], 1), len(units))
    # A row that is nearly Gaussian at the centre need not be so in the combination's tails.
    shares = squares * np.sqrt(np.bincount(units, sizes, len(units)))
    order = np.argsort(-shares, kind="stable")[:most]
    count = np.searchsorted(np.cumsum(shares[order]), _COVERED * shares.sum()) + 1
    chosen = (np.arange(len(order)) < count) | (squares[order] > _STRONG)
    return np.flatnonzero(np.isin(units, order[chosen]))


def _log_ratio(sites: Sites, lines: Ints, d: Floats) -> Floats:
    """Σ log(likelihood / site) over whole rows, at departures d of shape (..., 1, lines)."""
    out = log_kernels(sites.joint, sites.setting.family, lines, sites.eta[:, lines] + d).sum(-1)
    out += np.vecdot(d, d * (0.5 * sites.precision[:, lines]) - sites.slope[:, lines])
    return np.fmax(out[..., 0], -1e30)


def log_kernels(
    joint: JointDensity, family: tuple[Floats, ...], lines: Ints, eta: Floats
) -> Floats:
    """On some of the lines, in rising order. A row with several must have all of them there."""
    if not joint.coupled:
        return joint.likelihood.log_kernel(joint.y[..., lines], eta, *family)
    out, single = np.empty(eta.shape), np.ones(len(lines), bool)
    for span, whole, values in coupled_blocks(joint, family):
        if (own := (lines >= span.start) & (lines < span.stop)).any():
            part, single = copy.copy(whole), single & ~own
            part.y = whole.y[..., lines[own][: own.sum() // whole.directions.count] - span.start]
            out[..., own] = part.log_kernel(part.y, eta[..., own], *values)
    if single.any():
        y = joint.y[..., lines[single]]
        out[..., single] = joint.likelihood.log_kernel(y, eta[..., single], *family)
    return out


def widening(sites: Sites, third: Floats, targets: Combinations, x: Floats) -> Floats:
    """The relative variance that pairs of rows add to each combination, beyond what tables count.

    With c = Cov(η, z), K = Cov(η, η | z) and w = third·c, it is Σ wᵢ·wⱼ·Kᵢⱼ·(cᵢ·cⱼ + Kᵢⱼ/2) over
    lines of different rows. `x` are pairs of draws.
    """
    joint, c, w = sites.joint, targets.covariances, third * targets.covariances
    (one, other), (first, second) = (
        np.split(a, 2) for a in (joint.design.times(x), x @ targets.vectors.T)
    )

    def summed(signs: Floats | float) -> Floats:
        cubes = (signs * np.ones_like(one[:1])) @ (w * c * c).T
        linear = [
            (signs * eta) @ (w * c).T - z * cubes for eta, z in ((one, first), (other, second))
        ]
        products = (signs * one * other) @ w.T - first * linear[1] - second * linear[0]
        products -= first * second * cubes
        return (linear[0] ** 2 + linear[1] ** 2 + products**2).mean(axis=0) / 2

    if joint.coupled:  # a random sign for each row leaves only the pairs within it
        signs = np.random.default_rng(0).choice([-1.0, 1.0], one.shape)
        return summed(1.0) - summed(signs[:, joint.units])
    rest = sites.variance - c * c
    return summed(1.0) - np.vecdot(w * w * rest, c * c + rest / 2)


def widths(sites: Sites, third: Floats, vectors: Floats) -> Floats:
    """What the `widening` multiplies the sd of each of these combinations by."""
    targets, rng = Combinations.of(sites, vectors), np.random.default_rng(0)
    numbers = sites.joint.design.count + sites.joint.layout.size
    pairs, step = int(np.clip(_WIDTH_NUMBERS / numbers, *_WIDTH_PAIRS)), 1 + 5 * _BLOCK // numbers
    draws = (sites.factor.draw(rng, 2 * min(step, pairs))[0] for _ in range(0, pairs, step))
    extra = np.mean([widening(sites, third, targets, x) for x in draws], axis=0)
    # It goes to the variance or to the precision, whichever moves less. Large terms are no guide.
    return (1 + np.fmin(np.abs(extra), 0.6)) ** (np.sign(extra) / 2)
