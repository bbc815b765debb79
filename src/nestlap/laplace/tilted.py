"""One-dimensional integrals of each row's ratio ε = likelihood / site under a Gaussian."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from nestlap.arrays import Floats, Ints, cube
from nestlap.laplace.approximation import Sites
from nestlap.laplace.coupled_rows import CoupledRows, RowMoments
from nestlap.runtime.executors import in_threads

#: Node spacing, in standard deviations, that suits a nearly Gaussian row.
COARSE_STEP = 0.75
_FINEST_LEVEL = 5
#: Among so many rows, each first tries the level −1, which is Gauss's rule with half the nodes. It
#: stays there while the two highest Hermite coefficients that the rule sees of ε are this small.
_MANY_ROWS, _GAUSS_NODES, _SMOOTH = 2000, 9, 5e-4
#: The level of a line that is integrated together with the others of its row.
_COUPLED = -2
#: Numbers in one block of likelihood evaluations. Its temporaries stay in the outer cache, and each
#: call is long enough for another thread to gain from it.
_BLOCK = 120_000


class Tilted(NamedTuple):
    """The distribution q(η)·ε(η) of each row, in the standard units of q."""

    log_mass: Floats
    mean: Floats
    variance: Floats
    skew: Floats
    kurtosis: Floats
    #: The level of each row's rule, at which the next `tilt` can start.
    rule: Ints
    #: For blocks with several predictors, whose lines have no distribution of their own.
    coupled: tuple[RowMoments, ...] = ()

    @property
    def level(self) -> Ints:
        """For each row, how many times the node spacing had to be halved."""
        return np.maximum(self.rule, 0)


def blocks(items: Ints, numbers_each: int) -> list[Ints]:
    size = max(min(32, 1 + 4 * _BLOCK // numbers_each), _BLOCK // numbers_each)
    return [items[start : start + size] for start in range(0, len(items), size)]


@cache
def _rule(level: int) -> tuple[Floats, Floats, Floats]:
    """Nodes, log weights, and what turns their masses into raw moments and checks of the rule."""
    if level < 0:
        nodes, weights = hermegauss(_GAUSS_NODES)
        log_weights, highest = np.log(weights / weights.sum()), hermevander(nodes, len(nodes) - 1)
        highest = highest[:, -2:].T / np.sqrt(np.exp(log_weights) @ highest[:, -2:] ** 2)[:, None]
        return nodes, log_weights, np.stack([*(nodes**k for k in range(5)), *highest, 0 * nodes])
    step = COARSE_STEP / 2**level
    reach = round((6 if level == 0 else 9) / step)
    index = np.arange(-reach, reach + 1)
    nodes, sign = index * step, (-1.0) ** index
    ends = np.abs(index) == reach
    features = np.stack([*(nodes**k for k in range(5)), sign, sign * nodes / 3, ends])
    return nodes, np.log(step / np.sqrt(2 * np.pi)) - nodes**2 / 2, features


def tilt(sites: Sites, levels: Ints | None = None) -> Tilted:
    """By the trapezoid rule, halving the spacing of a row until every other node agrees."""
    batch, count = sites.eta.shape
    coarsest = -int(count >= _MANY_ROWS)
    levels = np.full(count, coarsest) if levels is None else levels.copy()
    log_mass, raw = np.empty((batch, count)), np.empty((4, batch, count))
    coupled = tuple(block.moments(levels.clip(0)) for block in CoupledRows.all_of(sites))
    for block in coupled:
        levels[block.lines] = _COUPLED
    single = np.flatnonzero(levels != _COUPLED) if coupled else slice(None)
    for level in range(coarsest, _FINEST_LEVEL + 1):
        nodes, log_weights, features = _rule(level)
        for rows in blocks(np.flatnonzero(levels == level), batch * len(nodes)):
            terms = sites.log_ratio(nodes[:, None, None], rows)
            terms += log_weights[:, None, None]
            top = terms.max(axis=0)
            terms -= top
            sums = np.tensordot(features, np.exp(terms, out=terms), 1)
            log_mass[:, rows] = top + np.log(sums[0])
            sums /= sums[0]
            raw[:, :, rows] = sums[1:5]
            if level < _FINEST_LEVEL:
                rough = sums[5] ** 2 + sums[6] ** 2 > (_SMOOTH if level < 0 else 0.012) ** 2
                levels[rows] += (rough | (sums[7] > 3e-5) if level == 0 else rough).any(axis=0)
    m1, m2, m3, m4 = raw[..., single]
    square = m1 * m1
    spread = np.maximum(m2 - square, 1e-4)
    third = m3 - m1 * (3 * m2 - 2 * square)
    fourth = m4 - 4 * m1 * m3 + square * (6 * m2 - 3 * square)
    (mean, skew, kurtosis), variance = np.zeros((3, batch, count)), np.ones((batch, count))
    mean[:, single], variance[:, single] = m1, spread
    skew[:, single], kurtosis[:, single] = (
        third / (spread * np.sqrt(spread)),
        fourth / spread**2 - 3,
    )
    for block in coupled:
        log_mass[:, block.lines], levels[block.lines] = block.log_mass, block.level
        skew[:, block.lines] = block.third * cube(sites.sd[:, block.lines])
    return Tilted(log_mass, mean, variance, skew, kurtosis, levels, coupled)


@cache
def _inner_rule(grade: int) -> tuple[Floats, Floats]:
    if grade < 3:
        nodes, weights = hermegauss((3, 5, 9)[grade])
    else:
        nodes = np.linspace(-5.5, 5.5, 11 * 2 ** (grade - 2) + 1)
        weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def conditional_log_ratio(
    sites: Sites, levels: Ints, rows: Ints, correlation: Floats, scores: Floats
) -> tuple[Floats, Floats]:
    """log E[ε | z] for listed rows, each with its correlation to a standard normal variable z.

    `correlation` has shape (batch, listed), and `scores`, the values of z, (nodes, batch, listed).
    Also gives the derivative in the row's own standardised predictor, by Stein's identity.
    """
    spread = np.sqrt(np.maximum(1 - correlation**2, 1e-8))
    need = np.nan_to_num(spread).max(axis=0) * 2.0 ** levels[rows] / COARSE_STEP
    grades = np.searchsorted([0.2, 1.34, 1.5, 3, 6, 12], need)
    scores = np.broadcast_to(scores, (len(scores), *correlation.shape))
    out, slopes = np.empty(scores.shape), np.empty(scores.shape)

    def fill(task: tuple[int, Ints]) -> None:
        (nodes, weights), part = _inner_rule(task[0]), task[1]
        centre = scores[..., part] * correlation[:, part]
        noise = nodes[:, None, None, None] * spread[:, part]
        terms = sites.log_ratio(centre + noise, rows[part])
        top = np.maximum(terms.max(axis=0), -1e30)
        terms -= top
        # Single precision is vectorised on every processor, and far finer than the rule.
        ratios = np.exp(terms, dtype=np.float32, casting="same_kind")
        mass, first = np.tensordot([weights, weights * nodes], ratios, 1)
        mass += 1e-300
        out[..., part], slopes[..., part] = top + np.log(mass), first / (mass * spread[:, part])

    tasks = [
        (grade, part)
        for grade in np.unique(grades).tolist()
        for part in blocks(
            np.flatnonzero(grades == grade), len(_inner_rule(grade)[0]) * out[..., 0].size
        )
    ]
    list((in_threads if len(tasks) > 6 else map)(fill, tasks))
    return out, slopes
