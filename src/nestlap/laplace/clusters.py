"""Clusters of rows whose predictors move together.

Row-by-row approximations miss what the rows of a cluster add up to. Within one, the
standardised predictors are modelled as loading·z plus independent noise, for one normal z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse, cube
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Sites
from nestlap.linalg import Design, LinearMap, Products
from nestlap.linalg.maps import entry_rows, row_starts

_ALL = slice(None)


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

    def sum(self, values: Floats, rows: slice = _ALL) -> Floats:
        """Over each cluster's rows, of those that the values are for."""
        if rows == _ALL:
            return self._summing.transposed(values)
        return LinearMap.summing(self.labels[rows], self.count).transposed(values)

    def spread(self, values: Floats, rows: slice = _ALL) -> Floats:
        """Each row's copy of its cluster's value."""
        return values.take(self.labels[rows], axis=-1)


@dataclass
class Layer:
    """One way to cluster the rows. A finer layer has already dealt with pairs in an `overlap`."""

    clusters: Partition
    loadings: Callable[[Sites], Floats]
    overlap: Partition | None = None
    #: For clusters that the prior joins: the two clusters, their elements and that entry.
    neighbours: tuple[Ints, Ints, Ints] | None = None

    def sums(self, values: Floats, rows: slice = _ALL) -> tuple[Floats, Floats]:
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
        if self.neighbours is None:
            return np.zeros_like(totals)
        ends, elements, entries = self.neighbours
        covariance = sites.factor.covariance
        scale = np.sqrt(covariance[:, elements[0]] * covariance[:, elements[1]])
        correlation = covariance[:, entries] / scale
        cubes = cube(correlation)
        # The geometric series stands for the clusters further along, as in a Markov chain.
        weights = np.tile(cubes / (1 - 0.9 * np.abs(cubes)), 2)
        return self._gather.transposed(weights * totals[:, ends[::-1].ravel()])

    @cached_property
    def _gather(self) -> LinearMap:
        assert self.neighbours is not None
        return LinearMap.summing(self.neighbours[0].ravel(), self.clusters.count)


def term_layers(joint: JointDensity) -> list[Layer]:
    """For each sparse term, the rows that lead with the same element; finest first."""
    design, pattern, layers = joint.design, joint.pattern, []
    for term in joint.terms:
        if joint.layout.is_dense(term.name):
            continue
        span = joint.layout.spans[term.name]
        keys = np.concatenate(joint.each_block(partial(_leading, span)))
        outside = np.flatnonzero(keys < 0)
        keys[outside] = pattern.inner + outside  # a row outside the term stands alone
        clusters = Partition(keys)
        cluster_of = np.full(pattern.inner, -1)
        leaders = clusters.keys[clusters.keys < pattern.inner]
        cluster_of[leaders] = np.arange(len(leaders))
        elements = np.stack([pattern.rows, pattern.columns])[:, pattern.inner :]
        joined = np.flatnonzero((cluster_of[elements] >= 0).all(axis=0))
        elements = elements[:, joined]
        neighbours = (cluster_of[elements], elements, pattern.inner + joined)
        loadings = _SharedPart(joint, clusters).loadings
        layers.append(Layer(clusters, loadings, None, neighbours if len(joined) else None))
    layers.sort(key=lambda layer: -layer.clusters.count)
    for index, layer in enumerate(layers):
        keys = layer.clusters.labels * design.count
        finer = [other.clusters for other in layers[:index] if other.clusters.count < design.count]
        cells = [Partition(keys + other.labels) for other in finer]
        layer.overlap = min(cells, key=lambda partition: partition.count, default=None)
    return layers


def _leading(span: slice, block: JointDensity) -> Ints:
    """Each row's first element within the span, or −1."""
    design = block.design
    own = np.flatnonzero((design.columns >= span.start) & (design.columns < span.stop))
    rows, leaders = entry_rows(design.indptr)[own], np.full(design.count, -1)
    first = np.diff(rows, prepend=-1) > 0
    leaders[rows[first]] = design.columns[own[first]]
    return leaders


class _SharedPart:
    """z is a cluster's mean row, on the columns that all of its rows have.

    Those covariances all lie in the pattern, so they cost no solve.
    """

    def __init__(self, joint: JointDensity, clusters: Partition) -> None:
        self._joint, self._clusters, design = joint, clusters, joint.design
        self._alone = clusters.count == design.count
        if self._alone:
            return
        shape = clusters.count, design.inner
        # The imaginary part counts the rows that have the column.
        sums: Sparse = joint.sum_blocks(
            lambda b: sparse.csr_array((b.design.values + 1j, self._cells(b)), shape=shape)
        )
        owner = entry_rows(sums.indptr)
        shared = sums.data.imag == clusters.sizes[owner]
        owner, columns = owner[shared], sums.indices[shared]
        means, indptr = sums.data.real[shared] / clusters.sizes[owner], row_starts(owner, shape[0])
        dense = joint.sum_blocks(lambda b: clusters.sum(b.design.dense, b.rows)) / clusters.sizes
        self._means = Products(Design(indptr, columns, means, dense, design.inner), joint.pattern)
        self._sparse = sparse.csr_array((means, columns, indptr), shape)

    def _cells(self, block: JointDensity) -> tuple[Ints, Ints]:
        """The cluster and the column of each sparse entry."""
        labels = self._clusters.labels[block.rows]
        return np.repeat(labels, block.design.lengths), block.design.columns

    @cached_property
    def _all_weights(self) -> Floats:
        return self._sparse[self._cells(self._joint)]

    def loadings(self, sites: Sites) -> Floats:
        if self._alone:
            return np.ones_like(sites.eta)
        clusters, design, rows = self._clusters, sites.joint.design, sites.joint.rows
        weights = self._all_weights if rows == _ALL else self._sparse[self._cells(sites.joint)]
        shared = design.sum_by_row(sites.with_own_columns * weights)
        for k, means in enumerate(self._means.design.dense):
            shared += sites.with_border[:, k] * clusters.spread(means, rows)
        scale = np.sqrt(np.maximum(self._means.variances(sites.factor.covariance), 1e-100))
        return np.clip(shared / (sites.sd * clusters.spread(scale, rows)), -1, 1)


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
