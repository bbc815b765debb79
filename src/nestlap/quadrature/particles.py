"""From a large importance sample: its errors, fewer points that stand for it, and its peaks."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints
from nestlap.quadrature.adaptive import Sampled, emphasis, thinned
from nestlap.quadrature.check import Errors
from nestlap.quadrature.marginal import QUANTILES
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.samples import quantiles_at

#: The normal scores at which fewer points are given the whole sample's marginal probabilities.
_MATCHED = np.sort(np.append(special.ndtri(QUANTILES), np.arange(-2.875, 3, 0.25)))
#: The sd of the kernel that smooths a sample before its peaks are counted, in the sample's sds.
_BANDWIDTH = 0.45
#: A peak with less of the mass may be noise.
_LEAST_MASS = 0.03


def sampling_errors(sampled: Sampled, values: Floats) -> Errors:
    """Standard errors from the replicates, for quantities of shape (points, quantities)."""
    weights, scores = sampled.rule.weights, special.ndtri(np.array(QUANTILES))
    starts = np.flatnonzero(np.diff(sampled.replicate, prepend=-1))
    labels = sampled.replicate[starts, None] == np.unique(sampled.replicate[starts])

    def by_replicate(terms: Floats) -> Floats:
        return np.add.reduceat(terms, starts) @ labels

    totals = by_replicate(weights)

    def error(parts: Floats) -> float:
        """Of the sum of the replicates' parts."""
        return float(parts.std(ddof=1) * math.sqrt(len(parts)))

    def error_of_mean(values: Floats) -> float:
        parts = by_replicate(weights * values)
        return error(parts - totals * parts.sum())

    kept, few = thinned(weights, 8192)
    wanted = np.concatenate([scores - 0.2, scores, scores + 0.2])
    before, quantiles, after = np.split(quantiles_at(wanted, values[kept], few), 3)
    below, above = np.diff(quantiles, axis=0) / scores[-1]
    slopes = (after - before) / 0.4 / [below, (below + above) / 2, above]
    shares, sds = np.empty_like(slopes.T), []
    for own, limits, row in zip(np.ascontiguousarray(values.T), quantiles.T, shares, strict=True):
        row[:] = [error_of_mean(own <= limit) for limit in limits]
        squares = (own - weights @ own) ** 2
        sds.append(error_of_mean(squares) / (2 * weights @ squares))
    densities = np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
    errors = np.nan_to_num(shares * slopes.T / densities)
    return Errors(error(totals), errors, errors.max(), float(np.nan_to_num(sds).max()))


def representatives(weights: Floats, values: Floats, count: int) -> tuple[Ints, Floats]:
    """At most `count` points, with weights raked to the whole sample's marginals of `values`."""
    kept, few = thinned(weights, count, emphasis(values, weights))
    margins = []
    for own, edges in zip(values.T, quantiles_at(_MATCHED, values[kept], few).T, strict=True):
        bins = (own > edges[:, None]).sum(axis=0, dtype=np.uint8)  # quicker than a search
        margins.append((bins[kept], np.bincount(bins, weights, len(edges) + 1)))
    for _ in range(4):
        for bins, mass in margins:
            few *= mass[bins] / np.bincount(bins, few)[bins]
    return kept, few / few.sum()


def sample_peaks(rule: Rule) -> list[Peak]:
    """The peaks of a kernel estimate, by mean shift, each with the spread and mass of its basin."""
    if not rule.points.shape[1]:
        return [Peak(rule.mean, rule.log_mass, np.zeros((0, 0)))]
    root = np.linalg.cholesky(rule.covariance + 1e-12 * np.eye(len(rule.mean)))
    white = np.linalg.solve(root, (rule.points - rule.mean).T).T / _BANDWIDTH
    kept, weights = thinned(rule.weights, 1500)
    starts = white[thinned(rule.weights, 48)[0]]
    ends, cloud = starts, white[kept]
    for _ in range(60):
        near = special.softmax(ends @ cloud.T + np.log(weights) - np.vecdot(cloud, cloud) / 2, -1)
        ends = near @ cloud
    # Climbers that end within two bandwidths of each other have the same peak.
    first = (np.linalg.norm(ends[:, None] - ends, axis=-1) < 2).argmax(axis=1)
    for _ in range(3):
        first = first[first]
    basin = first[(np.vecdot(starts, starts) - 2 * white @ starts.T).argmin(axis=1)]
    masses = np.bincount(basin, rule.weights)
    basin[masses[basin] < _LEAST_MASS] = masses.argmax()
    peaks = []
    for label in np.unique(basin):
        own = Rule(rule.points[basin == label], rule.log_weights[basin == label])
        curvature = np.linalg.inv(own.covariance + 1e-6 * root @ root.T)
        peak = Peak(rule.mean + _BANDWIDTH * root @ ends[label], 0.0, curvature)
        peaks.append(replace(peak, log_density=own.log_mass - peak.log_mass))
    return sorted(peaks, key=lambda peak: -peak.log_mass)
