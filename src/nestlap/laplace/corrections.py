"""Two corrections of the Laplace approximation at one θ: a cheap one, and a thorough one.

Exactly, p(y, θ) is the Gaussian integral times E[Π εᵢ], the mean under q of every row's ratio
of likelihood to site. Both corrections estimate that mean.
"""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats, cube, log_sum_exp, total
from nestlap.laplace.approximation import Sites
from nestlap.laplace.clusters import Layer, Partition, fitted_loadings, row_correlations
from nestlap.laplace.mode import AtMode
from nestlap.laplace.propagation import Propagated, propagate, with_sites
from nestlap.laplace.row_pairs import SecondOrder, between_rows, second_order
from nestlap.laplace.tilted import Tilted, conditional_log_ratio

#: The step, in sds, of the differences that give higher derivatives.
NUDGE = 0.01


class Expansion(NamedTuple):
    """Laplace's second-order term (Shun and McCullagh, 1995), and part of the next."""

    term: Floats
    #: What the term may have missed.
    error: Floats
    #: The largest skewness² + |kurtosis|/2 of a row, cluster or coefficient, which bounds the
    #: relative error of a variance. The expansion holds while this is small.
    non_gaussianity: Floats
    #: A rough bound on the term's derivative in θ.
    drift: Floats


class _Sums(NamedTuple):
    """What some of the rows add to the expansion."""

    term: Floats
    error: Floats
    #: For each coefficient: its third cumulant, and how averaging over q changes its variance.
    third: Floats
    widening: Floats
    #: For each layer, `Layer.sums` of the rows' skewness and then each cluster's kurtosis. The
    #: first layer adds the next two derivatives.
    layers: list[Floats]
    #: Not a sum: the non-Gaussianity of the worst row.
    non_gaussianity: Floats


def _standardised(part: AtMode) -> list[Floats]:
    """Each row's derivatives of orders 3 to 6, in its own sds, by differences of the third."""
    y, family, step = part.joint.y, part.setting.family, NUDGE * part.sd
    below, above, far = (
        part.joint.likelihood.derivatives(y, part.eta + k * step, *family).third - part.third
        for k in (-1, 1, 2)
    )
    volume = part.variance * part.sd
    sixth = far - 3 * above - below
    differences = part.third, (above - below) / 2 - sixth / 6, above + below, sixth
    return [difference * (volume / NUDGE**k) for k, difference in enumerate(differences)]


def _next_order(third: Floats, fourth: Floats, fifth: Floats, sixth: Floats) -> Floats:
    """The next term of the series, over clusters with these standardised derivatives.

    It is tiny for each, but thousands of small binary groups add it up to more than the first.
    """
    square = third**2
    terms = sixth + 7 * third * fifth + 4 * fourth**2 + square * (25 * fourth + 15 * square)
    # The series diverges in a cluster that is far from Gaussian.
    return (terms / (48 + 500 * (square + np.abs(fourth) / 2) ** 2)).sum(-1)


def _sum_rows(part: AtMode, layers: Sequence[Layer], shift: Floats) -> _Sums:
    block, (skew, kurtosis, fifth, sixth) = part.joint, _standardised(part)
    term, size = kurtosis.sum(-1) / 8 + np.vecdot(skew, skew) / 12, skew**2 + np.abs(kurtosis) / 2
    sums: list[Floats] = []
    for layer in layers:
        loadings = layer.loadings(part)
        squares, by_cluster = loadings**2, partial(layer.clusters.sum, rows=block.rows)
        cubes = squares * loadings
        sums += *layer.sums(skew * cubes, block.rows), by_cluster(kurtosis * squares**2)
        if layer is layers[0]:
            sums += by_cluster(fifth * cubes * squares), by_cluster(sixth * cubes**2)
    softening = part.third * block.design.times(shift) + kurtosis / (2 * part.variance)
    third, widening = np.empty((2, len(term), block.pattern.border))
    for k in range(block.pattern.border):
        squares = np.square(part.with_border[:, k])
        third[:, k] = np.vecdot(squares * part.with_border[:, k], part.third)
        widening[:, k] = np.vecdot(squares, softening)
    return _Sums(term, np.vecdot(size, size) / 16, third, widening, sums, size.max(-1))


def coupled_expansion(found: SecondOrder) -> Expansion:
    (term, noise), size = found.term, found.non_gaussianity
    return Expansion(
        term, noise + size * (np.abs(term) + size) + 1e-3, size, 2 * (np.abs(term) + size)
    )


def expand(mode: AtMode, layers: Sequence[Layer]) -> Expansion:
    if mode.joint.coupled:
        return coupled_expansion(second_order(mode))
    joint, parts = mode.joint, mode.each_block(partial(_sum_rows, layers=layers, shift=mode.shift))
    term, error, third, widening = map(total, zip(*(part[:4] for part in parts), strict=True))
    sums = map(total, zip(*(part.layers for part in parts), strict=True))
    # The two first parts can cancel at one θ, which says nothing of their slopes.
    shifted, later = 0.5 * np.vecdot(mode.shift, mode.skew_score), np.zeros_like(term)
    term, size = term + shifted, np.maximum(np.abs(term), shifted)
    sizes = [np.column_stack([part.non_gaussianity for part in parts])]
    for layer in layers:
        totals, counted, flatness = islice(sums, 3)
        if layer is layers[0]:
            later = _next_order(totals, flatness, *islice(sums, 2))
        nearby = layer.from_neighbours(mode, totals)
        pairs, further = layer.pairs_from(totals, counted) / 6, np.vecdot(totals, nearby) / 12
        term += pairs + further
        sizes.append((totals + nearby) ** 2 + np.abs(flatness) / 2)
        error += layer.roughness * np.abs(pairs) + 0.4 * np.abs(further)
        error += np.vecdot(sizes[-1], sizes[-1]) / 16
    own = joint.pattern.diagonal(mode.factor.covariance)[:, joint.pattern.inner :]
    # Pairs of rows that only the coefficients join are not in the term.
    error += (third**2 / cube(own)).sum(-1) / 3 + 1e-3
    sizes.append(third**2 / cube(own) + 2 * np.abs(widening / own))
    non_gaussianity = np.max([size.max(-1, initial=0) for size in sizes], axis=0)
    drift = drift_of(mode, np.maximum(np.abs(term), size) + 2 * np.abs(later))
    return Expansion(term + later, error + 0.2 * np.abs(later), non_gaussianity, drift)


def drift_of(mode: AtMode, size: Floats) -> Floats:
    """Of a term whose parts have this size."""
    if (joint := mode.joint).parameters.family:
        return 2 * size
    # With a prior share near 0 the data fix the effects, and θ hardly enters the term.
    traces = joint.traces(mode.factor.covariance)
    prior_share = np.vecdot(mode.setting.coefficients, traces) / joint.dimension
    return 2 * size * np.minimum(4 * prior_share, 1)


class Refined(NamedTuple):
    sites: Sites
    #: Before the dependence between rows was added.
    propagated: Propagated


def refine(mode: Sites, structure: Sequence[Layer] | Partition) -> Refined:
    """Expectation propagation, and then the dependence between rows that it leaves out.

    Clusters that are far from Gaussian are integrated by quadrature, and other pairs of rows
    by the leading terms of their Hermite series. Given a `Partition`, all pairs are covered.
    """
    sites, tilted, _ = propagated = propagate(mode)
    moved: Sites = copy.copy(sites)
    if mode.joint.coupled:
        (pairs, _), wider = between_rows(mode.joint, sites.factor, tilted.skew / cube(sites.sd))
        moved.log_density, moved.factor = sites.log_density + pairs, copy.copy(sites.factor)
        moved.factor.covariance = sites.factor.covariance + wider
        return Refined(moved, propagated)
    extra, pull = np.zeros(len(sites.x)), np.zeros_like(sites.eta)
    correlation = None
    if isinstance(structure, Partition):
        correlation = row_correlations(sites)
        fitted = fitted_loadings(correlation, structure)
        structure = [Layer(structure, lambda _: fitted)]
    for layer in structure:
        loadings, clusters = layer.loadings(sites), layer.clusters
        third, fourth = tilted.skew * cube(loadings), tilted.kurtosis * np.square(loadings**2)
        size = clusters.sum(np.abs(third) + np.abs(fourth) / 2)
        strong = ((size > 0.2).any(axis=0) & (clusters.sizes > 1))[clusters.labels]
        if strong.any():
            exact, gradient = _integrate_clusters(sites, tilted, layer, loadings, strong)
            extra += exact
            pull[:, strong] += gradient
        if correlation is None:
            totals = clusters.sum(third)
            further = np.vecdot(totals, layer.from_neighbours(sites, totals)) / 12
            pairs = layer.pair_sum(third * ~strong) / 6 + layer.pair_sum(fourth * ~strong) / 24
            pairs += further
        else:
            covered = (clusters.labels[:, None] == clusters.labels) & strong
            correlation *= ~covered & ~np.eye(len(strong), dtype=bool)
            cubes = cube(correlation)
            pairs = (
                _form(tilted.skew, cubes) / 12 + _form(tilted.kurtosis, cubes * correlation) / 48
            )
        extra += pairs
    if pull.any():
        moved = with_sites(sites, sites.precision, sites.slope + pull, sites.factor)
    moved.log_density = sites.log_density + extra
    return Refined(moved, propagated)


def _form(vectors: Floats, matrices: Floats) -> Floats:
    return np.vecdot(vectors, (matrices @ vectors[..., None])[..., 0])


def _integrate_clusters(
    sites: Sites, tilted: Tilted, layer: Layer, loadings: Floats, chosen: Bools
) -> tuple[Floats, Floats]:
    """log E[Π ε] over the chosen rows' clusters, and the mean of ∂ log ε/∂η for each row.

    By Stein's identity, the second moves the mean of q to that of the corrected distribution.
    """
    rows = np.flatnonzero(chosen)
    loadings = loadings[:, rows]
    # A row's own noise smooths its cliffs, so z need not resolve more than is left of them.
    widths = np.hypot(
        0.9 / 2.0 ** tilted.level[rows], 0.8 * np.sqrt(1 - np.nanmax(loadings**2, axis=0))
    )
    width = float(np.quantile(widths, 0.1))
    step = min(width, max(0.5, 0.7 * width))
    z = np.linspace(-7, 7, 2 * round(7 / step) + 1)[:, None, None]
    log_weights = -(z**2) / 2 - log_sum_exp(-(z**2) / 2, 0)
    table, slopes = conditional_log_ratio(sites, tilted.level, rows, loadings, z)
    table -= log_sum_exp(table + log_weights, 0)  # so that each row's quadrature error cancels

    def over(partition: Partition) -> tuple[Floats, Floats]:
        part = Partition(partition.labels[rows])
        terms = part.sum(table) + log_weights
        log_mass = log_sum_exp(terms, 0)
        weights = np.exp(terms - log_mass)
        pulls = (part.spread(weights) * slopes).sum(axis=0)
        return log_mass.sum(-1), pulls / sites.sd[:, rows]

    log_mean, pulls = over(layer.clusters)
    if layer.overlap is not None:
        repeated, repeated_pulls = over(layer.overlap)
        log_mean, pulls = log_mean - repeated, pulls - repeated_pulls
    return log_mean, pulls
