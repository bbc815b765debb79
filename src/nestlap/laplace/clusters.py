"""Clusters of rows whose predictors move together.

Row-by-row approximations miss what the rows of a cluster add up to. Within one, the
standardised predictors are modelled as loading·z plus independent noise, for one normal z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.laplace.approximation import Sites
from nestlap.linalg import LinearMap

ALL_ROWS = slice(None)


class Partition:
    """Rows numbered by cluster, from 0 up."""

    def __init__(self, keys: Ints) -> None:
        if keys.max() < 4 * len(keys) + 1000:
            used = np.bincount(keys) > 0
            self.keys, self.labels = np.flatnonzero(used), (np.cumsum(used) - 1)[keys]
        else:
            self.keys, self.labels = np.unique(keys, return_inverse=True)
        self.count = len(self.keys)
        self.sizes = np.bincount(self.labels)

    @cached_property
    def _summing(self) -> LinearMap:
        return LinearMap.summing(self.labels, self.count)

    def sum(self, values: Floats, rows: slice = ALL_ROWS) -> Floats:
        """Over each cluster's rows, of those that the values are for."""
        if rows == ALL_ROWS:
            return self._summing.transposed(values)
        return LinearMap.summing(self.labels[rows], self.count).transposed(values)

    def spread(self, values: Floats, rows: slice = ALL_ROWS) -> Floats:
        """Each row's copy of its cluster's value."""
        return values.take(self.labels[rows], axis=-1)


@dataclass
class Layer:
    """One way to cluster the rows. A finer layer has already dealt with pairs in an `overlap`."""

    clusters: Partition
    loadings: Callable[[Sites], Floats]
    overlap: Partition | None = None
    #: Where the prior joins clusters, what works out `from_neighbours`.
    neighbours: Callable[[Sites, Floats], Floats] | None = None
    #: The share of `pair_sum` by which it may be off.
    roughness: float = 0.1

    def sums(self, values: Floats, rows: slice = ALL_ROWS) -> tuple[Floats, Floats]:
        """Each cluster's total, and what gives the products that are not new to this layer."""
        if self.overlap is None:
            return self.clusters.sum(values, rows), np.vecdot(values, values)
        return self.clusters.sum(values, rows), self.overlap.sum(values, rows)

    def pairs_from(self, totals: Floats, counted: Floats) -> Floats:
        """`pair_sum` from `sums`, which may have been added up over runs of rows."""
        known = counted if self.overlap is None else np.vecdot(counted, counted)
        return 0.5 * (np.vecdot(totals, totals) - known)

    def pair_sum(self, values: Floats) -> Floats:
        """Σ values[i]·values[k] over the pairs of rows that share a cluster, but no overlap."""
        return self.pairs_from(*self.sums(values))

    def from_neighbours(self, sites: Sites, totals: Floats) -> Floats:
        """Σ correlation³·total over each cluster's neighbours."""
        return self.neighbours(sites, totals) if self.neighbours else np.zeros_like(totals)


def row_correlations(sites: Sites) -> Floats:
    """Between all the rows' predictors: (batch, rows, rows). For small models only."""
    design = sites.joint.design
    rows = design.toarray() / sites.sd[..., None]
    return design.times(sites.factor.solve(rows)) / sites.sd[:, None]


def correlated_rows(correlation: Floats, skew: Floats) -> Partition:
    """Greedy clusters from one correlation matrix, around the rows where skewness gathers."""
    near = np.abs(correlation) > 0.5
    keys = np.full(len(skew), -1)
    for seed in np.argsort(-(np.abs(correlation**3) @ np.abs(skew)), kind="stable"):
        if keys[seed] < 0:
            keys[near[seed] & (keys < 0)] = keys[seed] = seed
    seeds = np.unique(keys)
    return Partition(seeds[np.abs(correlation[:, seeds]).argmax(axis=1)])


def fitted_loadings(correlation: Floats, clusters: Partition) -> Floats:
    """The one-factor fit to each cluster's correlations, by iterated principal axes."""
    together = clusters.labels[:, None] == clusters.labels
    within = correlation * (together & ~np.eye(len(together), dtype=bool))
    loadings = correlation[:, np.arange(len(together)), clusters.keys[clusters.labels]]
    for _ in range(6):
        others = clusters.spread(clusters.sum(loadings**2)) - loadings**2
        fitted = (within @ loadings[..., None])[..., 0] / np.maximum(others, 1e-12)
        loadings = np.clip((loadings + fitted) / 2, -1, 1)
    return loadings
