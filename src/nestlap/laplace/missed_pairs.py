"""The sum over pairs of lines, Σ tₗ·tₘ·Cov(ηₗ, ηₘ)³ / 12 for third derivatives t, from draws.

It is the mean of vᵀΣv / 12 with v = Aᵀ(t·η·η′), over pairs of independent draws η and η′. Their
noise is the same at every θ. Only its covariance matters, so it can be made of random signs,
which leave no error at all in a group that has one effect.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestlap.arrays import Bools, Floats, Ints, cube
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Sites
from nestlap.laplace.clusters import Layer
from nestlap.linalg import Factor

#: Numbers in one block of draws.
_BLOCK = 200_000
#: From this many pairs, and lines times pairs, a compiled pass saves more than loading Numba takes.
_COMPILED = 16, 100_000
#: Pairs that take a run of a tall design together, while it is in the cache.
_FEW = 4


class PairSums(NamedTuple):
    #: One estimate from each pair of draws: (batch, pairs).
    each: Floats
    #: If it was asked for, half the covariance of Σv on the pattern. The pairs add it to Σ.
    widening: Floats


@lru_cache(maxsize=1)
def _coins(lines: int, count: int) -> NDArray[np.uint8]:
    """A fair bit for each line and draw, packed along the draws."""
    rng, out = np.random.default_rng(1), np.zeros((-(-count // 8), lines), np.uint8)
    for draw in range(count):
        out[draw // 8] |= (rng.random(lines) < 0.5) * np.uint8(128 >> draw % 8)
    return np.ascontiguousarray(out.T)


def _flips(lines: int, count: int, start: int, stop: int) -> Bools:
    bits = np.unpackbits(_coins(lines, count)[:, start // 8 : (stop + 7) // 8], axis=1)
    return np.ascontiguousarray(bits.view(bool)[:, start % 8 :][:, : stop - start])


def _scores(third: Floats, x: Floats, flips: Bools, sets: Ints, block: JointDensity) -> Floats:
    """v for each pair of draws, and then any v with the signs of some sets flipped."""
    design, third, sets = block.design, third[:, block.rows], sets[block.rows]
    products = design.times(x[0])
    products *= design.times(x[1])
    products *= third[:, None]
    signs = [1 - 2 * flips.T.take(sets, axis=1).view(np.int8)] if len(sets) else []
    return np.stack([design.transposed(p) for p in [products, *(products * s for s in signs)]])


def _compiled_scores(
    third: Floats, x: Floats, flips: Bools, sets: Ints, block: JointDensity
) -> Floats:
    from nestlap.laplace.paired_draws import add_scores

    design, third, sets = block.design, third[:, block.rows].copy(), sets[block.rows]
    rows = design.indptr, design.columns, design.values, design.dense
    by_element, flat = np.ascontiguousarray(x.transpose(1, 3, 0, 2)), (x.shape[-1], -1)
    out = np.zeros_like(by_element[:, :, : 1 + bool(len(sets))])
    for own, drawn, result in zip(third, by_element, out, strict=True):
        add_scores(*rows, own, drawn.reshape(flat), flips, sets, result.reshape(flat))
    return np.ascontiguousarray(out.transpose(2, 0, 3, 1))


def pair_sums(
    joint: JointDensity,
    factor: Factor,
    third: Floats,
    count: int,
    sets: Ints | None = None,
    *,
    widening: bool = False,
    normal: bool = False,
) -> PairSums:
    """Over all pairs, or over those in different `sets`, from signs or from `normal` noise.

    With a random sign for each set, only the pairs within the sets are left, and are taken off.
    """
    design, rng, each = joint.design, np.random.default_rng(0), []
    compiled = count >= _COMPILED[0] and design.count * count >= _COMPILED[1]
    scored = _compiled_scores if compiled else _scores
    numbers = joint.layout.size + design.count // (64 if compiled or joint.tall else 1)
    step = max(1, _BLOCK // (numbers * len(third)))
    step = min(step, _FEW) if joint.tall and not compiled else step
    sets, flips = np.zeros(0, np.intp) if sets is None else sets, np.zeros((0, 0), bool)
    extra = np.zeros((len(third), joint.pattern.length * widening))
    for start in range(0, count, step):
        stop = min(start + step, count)
        x = factor.common_draws(rng, 2 * (stop - start), normal)
        if len(sets):
            flips = _flips(len(sets), count, start, stop)
        pairs = np.stack([x[:, ::2], x[:, 1::2]])
        scores = joint.sum_blocks(partial(scored, third, pairs, flips, sets))
        each.append(np.zeros(scores.shape[1:3]))
        for sign, score in zip((1, -1), scores, strict=False):
            solved = factor.solve(score)
            each[-1] += sign / 12 * np.vecdot(score, solved)
            if widening:
                extra += sign / (2 * count) * joint.pattern.outer(solved)
    return PairSums(np.concatenate(each, axis=1), extra)


def pairs_between(sites: Sites, third: Floats, sets: Ints, count: int) -> Floats:
    """Estimates of the sum over rows in different `sets`: (batch, count)."""
    return pair_sums(sites.joint, sites.factor, third, count, sets).each


def missed_pairs(sites: Sites, skew: Floats, layers: Sequence[Layer], count: int) -> Floats:
    """Estimates of the sum over different rows, less what the layers count of it."""
    missed = pairs_between(sites, skew / cube(sites.sd), np.arange(skew.shape[1]), count)
    for layer in layers:
        cubes = skew * cube(layer.loadings(sites))
        totals = layer.clusters.sum(cubes)
        further = np.vecdot(totals, layer.from_neighbours(sites, totals)) / 12
        missed -= (layer.pair_sum(cubes) / 6 + further)[:, None]
    return missed
