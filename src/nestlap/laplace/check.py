"""The true p(y, θ) against an approximation's, by importance sampling of the field.

Exactly, p(y, θ) is the Gaussian integral times the mean of Π εᵢ under q, where εᵢ is a row's ratio
of likelihood to site. With many groups no draw suits them all, so the product is cut into runs of
whole groups, each with a usable mean, and the runs are taken as independent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, log_sum_exp
from nestlap.laplace.approximation import Sites, log_volume
from nestlap.laplace.clusters import Partition
from nestlap.quadrature.check import pareto_k

#: The variance of the log weights in one run. Their mean's variance grows as its exponential.
_RUN_VARIANCE = 1.0
#: The most draws from which the runs are chosen.
_PILOT = 64
#: Numbers in one block of draws, and in the part of it that the rows take at once.
_BLOCK, _CACHED = 500_000, 40_000


class Sampled(NamedTuple):
    """At each of a batch of points θ, from the same random numbers."""

    log_density: Floats
    #: Each draw's share of the estimate's error: (points, draws). Its mean is zero.
    influence: Floats
    #: Of the runs' weights, the median.
    pareto_k: float
    runs: Partition


def sample_density(points: Sequence[Sites], clusters: Sequence[Partition], draws: int) -> Sampled:
    """Each of `points` is one θ. `clusters` are the ways to group the rows, finest first."""
    pilot = _log_ratios(points[-1], min(draws, _PILOT), None)
    runs = _runs(pilot, points[-1], clusters)
    last = runs.sum(pilot) if draws <= _PILOT else _log_ratios(points[-1], draws, runs)
    sums = np.array([*(_log_ratios(sites, draws, runs) for sites in points[:-1]), last])
    log_means = log_sum_exp(sums, 1) - np.log(draws)
    shares = np.exp(sums - log_means[:, None]) - 1
    # The log of a mean is biased downwards by half of its variance.
    log_density = (log_means + np.square(shares).mean(axis=1) / (2 * draws)).sum(-1)
    for k, sites in enumerate(points):
        joint, setting = sites.joint, sites.setting
        gaussian = joint.log_prior(setting, sites.x) + log_volume(joint, sites.factor)
        log_density[k] += (gaussian + joint.likelihood_constant(setting.family)).item()
    shapes = [pareto_k(run) for run in sums[-1].T[:: 1 + runs.count // 16]]
    return Sampled(log_density, shares.sum(-1), float(np.median(shapes)), runs)


def _log_ratios(sites: Sites, draws: int, runs: Partition | None) -> Floats:
    """log ε for each draw and row, or summed over each run. Draws come in opposite pairs."""
    rng, design = np.random.default_rng(draws), sites.joint.design
    size, parts = max(1, _BLOCK // (design.count + sites.joint.layout.size)), []
    step = max(1, _CACHED // design.count)
    for start in range(0, draws // 2, size):
        fields = sites.factor.draw(rng, min(size, draws // 2 - start))[0]
        for x in np.split(fields, range(step, len(fields), step)):
            scores = design.times(x) / sites.sd
            ratios = sites.log_ratio(np.stack([scores, -scores], 1)[:, :, None], slice(None))
            ratios = np.fmax(ratios.reshape(-1, design.count), -1e30)
            parts.append(ratios if runs is None else runs.sum(ratios))
    return np.concatenate(parts)


def _runs(ratios: Floats, sites: Sites, clusters: Sequence[Partition]) -> Partition:
    """Of the ways to cut the rows, the one that keeps the most dependence within its runs."""
    whole = Partition(np.zeros(ratios.shape[1], np.intp))
    if whole.sum(ratios).var() < _RUN_VARIANCE:
        return whole
    # A draw far below the rest has no weight, however far that is.
    ratios = np.maximum(ratios - np.median(ratios, axis=0), -2)
    candidates = [whole]
    for partition in clusters:
        variances = partition.sum(ratios).var(axis=0)
        if (count := round(variances.sum() / _RUN_VARIANCE)) > 1:
            order = _neighbourly(sites, partition)
            run = np.empty(partition.count, np.intp)
            run[order] = count * (np.cumsum(variances[order]) / variances.sum() - 1e-9)
            candidates.append(Partition(run[partition.labels]))
    return max(candidates[1:] or candidates, key=lambda runs: runs.sum(ratios).var(axis=0).sum())


def _neighbourly(sites: Sites, clusters: Partition) -> Ints:
    """An order in which clusters that share effects, or have neighbouring ones, lie together."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pattern, design = sites.joint.pattern, sites.joint.design
    if not len(design.values):
        return np.arange(clusters.count)
    links = sparse.csr_array((np.ones(pattern.entries), (pattern.rows, pattern.columns)))
    rank = np.argsort(reverse_cuthill_mckee(links))
    return np.argsort(clusters.sum(design.sum_by_row(1.0 * rank[design.columns])) / clusters.sizes)
