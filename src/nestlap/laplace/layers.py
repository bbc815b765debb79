"""Clusters of rows from a model's terms, for models with too many rows to compare every pair."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse, cube
from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Sites
from nestlap.laplace.clusters import Layer, Partition
from nestlap.linalg import Design, LinearMap, Products
from nestlap.linalg.design import MOST_KEPT_ROWS
from nestlap.linalg.maps import entry_rows, row_starts

_Kept = TypeVar("_Kept")


def term_layers(joint: JointDensity) -> list[Layer]:
    """For each sparse term, the rows that lead with the same element; finest first."""
    design, pattern, layers = joint.design, joint.pattern, []
    unjoined: list[tuple[Layer, slice]] = []
    for term in joint.terms:
        if joint.layout.is_dense(term.name):
            continue
        span = joint.layout.spans[term.name]
        keys = np.concatenate(joint.each_block(partial(_leading, span)))
        for lines in _gaussian_blocks(joint):  # they add nothing, and would blur the common factor
            keys[lines] = -1
        if joint.coupled:  # whole rows; `row_pairs` needs no factor
            units = joint.units
            np.maximum.at(keys, units, keys)
            keys = np.where(keys[units] < 0, pattern.inner + units, keys[units])
            layers.append(Layer(Partition(keys), _no_loadings))
            continue
        outside = np.flatnonzero(keys < 0)
        keys[outside] = pattern.inner + outside  # a row outside the term stands alone
        clusters = Partition(keys)
        cluster_of = np.full(pattern.inner, -1)
        leaders = clusters.keys[clusters.keys < pattern.inner]
        cluster_of[leaders] = np.arange(len(leaders))
        joined = (cluster_of[pattern.rows] >= 0) & (cluster_of[pattern.columns] >= 0)
        entries = pattern.inner + np.flatnonzero(joined[pattern.inner :])
        shared = _SharedPart(joint, clusters)
        layers.append(Layer(clusters, shared.loadings))
        if len(entries):
            layers[-1].neighbours = _Neighbours(shared.means, span, entries, cluster_of).pull
        elif clusters.count < design.count and _has_slopes(design, span):
            shared.has_slopes = True
        elif clusters.count < design.count and not (
            len(outside) or term.latent.constraints().shape[0]
        ):
            unjoined.append((layers[-1], span))
    for layer, span in unjoined if any(layer.neighbours for layer in layers) else ():
        if _is_plain(joint, span):
            layer.loadings = partial(_beside_a_field, layer.loadings, layer.clusters, span)
            layer.roughness = 0.5
    layers.sort(key=lambda layer: -layer.clusters.count)
    for index, layer in enumerate(layers):
        keys = layer.clusters.labels * design.count
        finer = [other.clusters for other in layers[:index] if other.clusters.count < design.count]
        cells = [Partition(keys + other.labels) for other in finer]
        layer.overlap = min(cells, key=lambda partition: partition.count, default=None)
    return layers


def _has_slopes(design: Design, span: slice) -> bool:
    """Whether rows have several elements of a term."""
    inside = (design.columns >= span.start) & (design.columns < span.stop)
    return bool(inside.sum() > design.count)


def _gaussian_blocks(joint: JointDensity) -> list[slice]:
    blocks = zip(joint.stack.blocks, starmap(slice, pairwise(joint.stack.starts)), strict=True)
    return [lines for block, lines in blocks if block.likelihood.defines("gaussian_site")]


def _no_loadings(sites: Sites) -> Floats:
    return np.zeros_like(sites.eta)


class _Neighbours:
    """Clusters whose leading elements the prior joins, at these `entries` of the pattern."""

    def __init__(self, means: Products, span: slice, entries: Ints, cluster_of: Ints) -> None:
        pattern, design = means.pattern, means.design
        self._means, self._entries = means, entries
        self._elements = np.stack([pattern.rows[entries], pattern.columns[entries]])
        ends = cluster_of[self._elements]
        self._onward = 0.9 * (2 * len(entries) < cluster_of.max() * (cluster_of.max() + 1))
        self._others = ends[::-1].ravel()
        self._gather = LinearMap.summing(ends.ravel(), design.count).transposed
        self._own: Products | None = None
        if not (inside := (design.columns >= span.start) & (design.columns < span.stop)).all():
            values = design.values * inside
            own = Design(design.indptr, design.columns, values, design.dense, design.inner)
            self._own = Products(own, pattern)

    def _shares(self, covariance: Floats) -> Floats | float:
        """Each cluster's correlation with the part that this term gives it."""
        if self._own is None:
            return 1.0
        own = self._own.design
        together = own.sum_by_row(self._means.with_own_columns(covariance) * own.values)
        product = self._means.variances(covariance) * self._own.variances(covariance)
        return np.clip(together / np.sqrt(product + 1e-200), 0, 1)

    def pull(self, sites: Sites, totals: Floats) -> Floats:
        # A field's level can trade off with the intercept, which joins its elements but not rows.
        covariance = sites.joint.pattern.given_border(sites.factor.covariance)
        first, second = (covariance.take(side, axis=1) for side in self._elements)
        correlation = covariance.take(self._entries, axis=1) / np.sqrt(first * second)
        cubes = cube(np.clip(np.nan_to_num(correlation), -1, 1))
        shares = self._shares(covariance) ** 3
        # The geometric series stands for the clusters further along, as in a Markov chain. There
        # are none where all are neighbours.
        weights = np.tile(cubes / (1 - self._onward * np.abs(cubes)), 2)
        return shares * self._gather(weights * (shares * totals).take(self._others, axis=1))


def _is_plain(joint: JointDensity, span: slice) -> bool:
    """Of a term that every row has: whether its effects are independent, and one to a row."""
    rows, columns, design = joint.precision.rows, joint.precision.columns, joint.design
    joined = (rows >= span.start) & (rows < span.stop) & (rows != columns)
    values = design.values[(design.columns >= span.start) & (design.columns < span.stop)]
    return bool(len(values) == design.count and (values == 1).all() and not joined.any())


def _beside_a_field(
    shared: Callable[[Sites], Floats], clusters: Partition, span: slice, sites: Sites
) -> Floats:
    """Loadings of groups whose effects u trade off with a field, so that they say little of η.

    The line of H Σ = I for u gives Σₖ wₖ·Cov(ηₖ, η) = 1 − τ·Cov(u, η) over the group's rows, for a
    prior precision τ. That is each row's mean covariance with the others. As far as the prior
    holds u, the field's own neighbours have counted it.
    """
    joint, design = sites.joint, sites.joint.design
    inside = np.zeros(joint.layout.size)
    inside[span] = 1
    elements = clusters.keys[clusters.labels[joint.rows]]
    prior = joint.precision.times(sites.setting.coefficients, inside).take(elements, axis=1)
    whole = sites.factor.diagonal.take(elements, axis=1)
    entries = np.flatnonzero((design.columns >= span.start) & (design.columns < span.stop))
    with_effect = sites.with_own_columns.take(entries, axis=1)
    others = 1 - prior * with_effect - sites.precision * sites.variance
    squares = others / (np.maximum(whole - prior - sites.precision, 1e-9 * whole) * sites.variance)
    share = np.clip(prior / whole, 0, 1)
    return np.sqrt(share * shared(sites) ** 2 + (1 - share) * np.clip(squares, 0, 1))


def _sources(block: JointDensity) -> Ints:
    """The column of each sparse entry, with a copy counted as the element that it follows."""
    return block.copies.source[block.design.columns] if block.copies else block.design.columns


def _leading(span: slice, block: JointDensity) -> Ints:
    """Each row's first element within the span, or −1."""
    design = block.design
    columns = _sources(block)
    own = np.flatnonzero((columns >= span.start) & (columns < span.stop))
    rows, leaders = entry_rows(design.indptr)[own], np.full(design.count, -1)
    first = np.diff(rows, prepend=-1) > 0
    leaders[rows[first]] = columns[own[first]]
    return leaders


class _SharedPart:
    """z is a cluster's mean row, on the columns that all of its rows have.

    Those covariances all lie in the pattern, so they cost no solve.
    """

    def __init__(self, joint: JointDensity, clusters: Partition) -> None:
        self._joint, self._clusters, design = joint, clusters, joint.design
        self._alone, self.has_slopes = clusters.count == design.count, False
        if self._alone:
            rows = np.argsort(clusters.labels)
            in_order = (rows == np.arange(len(rows))).all()
            self.means = joint.products if in_order else Products(design.take(rows), joint.pattern)
            return
        shape = clusters.count, design.inner
        # The imaginary part counts the rows that have the column.
        sums: Sparse = joint.sum_blocks(
            lambda b: sparse.csr_array((b.design.values + 1j, self._cells(b)), shape=shape)
        )
        owner = entry_rows(sums.indptr)
        shared = sums.data.imag >= clusters.sizes[owner]
        owner, columns = owner[shared], sums.indices[shared]
        means, indptr = sums.data.real[shared] / clusters.sizes[owner], row_starts(owner, shape[0])
        dense = joint.sum_blocks(lambda b: clusters.sum(b.design.dense, b.rows)) / clusters.sizes
        self.means = Products(Design(indptr, columns, means, dense, design.inner), joint.pattern)
        self._sparse = sparse.csr_array((means, columns, indptr), shape)
        self._known: dict[tuple[str, int | None], Any] = {}

    def _cells(self, block: JointDensity) -> tuple[Ints, Ints]:
        """The cluster and the column of each sparse entry."""
        labels = self._clusters.labels[block.rows]
        return np.repeat(labels, block.design.lengths), _sources(block)

    def _kept(self, function: Callable[[JointDensity], _Kept], block: JointDensity) -> _Kept:
        if (found := self._known.get(key := (function.__name__, block.rows.start))) is None:
            found = function(block)
            if self._joint.design.count <= MOST_KEPT_ROWS:
                self._known[key] = found
        return found

    def _weights(self, block: JointDensity) -> LinearMap:
        """From the sparse entries to their rows, each times the cluster's mean of its column."""
        design, weights = block.design, self._sparse[self._cells(block)]
        if block.copies:  # a row may have an element both as it is and as a copy
            cells = design.rows * design.inner + _sources(block)
            _, cell, times = np.unique(cells, return_inverse=True, return_counts=True)
            weights = weights / times[cell]
        used = np.flatnonzero(weights)
        indptr = np.append(0, np.cumsum(weights != 0))[design.indptr]
        return LinearMap(indptr, used, weights[used], len(weights))

    def _departures(self, block: JointDensity) -> Floats:
        """Of each sparse entry from that mean, where there is one."""
        means = self._sparse[self._cells(block)]
        return (block.design.values - means) * (means != 0)

    def loadings(self, sites: Sites) -> Floats:
        if self._alone:
            return np.ones_like(sites.eta)
        clusters, design, rows = self._clusters, sites.joint.design, sites.joint.rows
        with_own = sites.with_own_columns
        if copies := sites.joint.copies:
            multipliers = copies.multipliers(sites.setting.coefficients)
            with_own = with_own / multipliers.take(design.columns, 1)
        shared = self._kept(self._weights, sites.joint).times(with_own)
        for k, means in enumerate(self.means.design.dense):
            shared += sites.with_border[:, k] * clusters.spread(means, rows)
        variance = np.maximum(self.means.variances(sites.factor.covariance), 1e-100)
        variance = clusters.spread(variance, rows)
        loadings = np.clip(shared / (sites.sd * np.sqrt(variance)), -1, 1)
        if not self.has_slopes:
            return loadings
        # A row is itself part of z, which would tie together even two rows that slopes set free.
        own = design.sum_by_row(with_own * self._kept(self._departures, sites.joint))
        others = clusters.spread(np.maximum(clusters.sizes - 1.0, 1), rows)
        variance -= (own - shared + variance) / others
        apart = (shared - own / others) / (sites.sd * np.sqrt(np.maximum(variance, 1e-100)))
        return np.clip(apart, -np.abs(loadings), np.abs(loadings)) * (variance > 0)
