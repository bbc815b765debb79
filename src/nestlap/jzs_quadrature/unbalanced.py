"""The sum of any model's integrand over its lattice.

It is taken in full if that is cheap, or else by importance sampling at fixed Sobol points.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.jzs_quadrature.conditional import DIGITS, Integrand
from nestlap.jzs_quadrature.rules import Estimate, log_sum_exp, rounding_error
from nestlap.jzs_quadrature.surrogate import (
    NEGLIGIBLE,
    Mixture,
    Surrogate,
    along_ridge,
    climb,
    widen,
)

_REPLICATES = 8
#: Points of each replicate: in the first round, in one batch, and in all.
_FIRST_POINTS, _BATCH_POINTS, _MOST_POINTS = 2**8, 2**11, 2**16
_MOST_ARMS = 6
#: In rough floating-point operations: a sum in full, and the point at which refining stops.
_CHEAP_WORK, _MOST_WORK = 2e8, 5e11


def lattice_sum(integrand: Integrand, tolerance: float) -> Estimate:
    """The log Bayes factor, refined until its error is under `tolerance` or the work is spent."""
    axes = len(integrand.steps)
    surrogate = Surrogate(integrand, climb(integrand, np.zeros(axes, dtype=int)))
    log_bf, error = _full_sum(integrand, surrogate.low, surrogate.high) or _sampled_sum(
        integrand, surrogate, tolerance
    )
    return Estimate(float(log_bf), float(error + axes * 10.0 ** (1 - DIGITS)))


def _full_sum(integrand: Integrand, low: Ints, high: Ints) -> Estimate | None:
    """Grow a box until its faces are empty. None if it grows too dear."""
    budget = _CHEAP_WORK
    while True:
        sizes = high - low + 1
        work = sizes.prod(dtype=float) * integrand.work
        if integrand.random_axes > 1:  # along one axis, the slices have done this work already
            work += sizes[: integrand.random_axes].prod(dtype=float) * integrand.random.work
        if work > budget and len(sizes) > 1:
            return None
        values, residual = integrand(low + np.indices(sizes).reshape(len(sizes), -1).T)
        total = log_sum_exp(values)
        weights = np.exp(values - total)
        rounding = rounding_error(integrand.rows, residual, weights)
        box = weights.reshape(sizes)
        faces = np.array([[box.take(end, k).sum() for end in (0, -1)] for k in range(box.ndim)])
        if faces.max() < 10 * NEGLIGIBLE:
            return Estimate(total, 5 * faces.sum() + rounding)
        low, high = widen(low, high, faces >= 10 * NEGLIGIBLE)
        budget = 5 * _CHEAP_WORK


@dataclass(frozen=True)
class _Sample:
    """Points of each replicate in turn, their log importance weights, and their Q."""

    points: Ints
    log_weights: Floats
    residual: Floats

    @classmethod
    def draw(
        cls, integrand: Integrand, proposal: Mixture, start: int = 0, stop: int = _FIRST_POINTS
    ) -> "_Sample":
        points = proposal.sample(_uniforms(len(integrand.steps) + 1, start, stop))
        values, residual = integrand(points)
        return cls(points, values - proposal.log_probability(points), residual)

    @property
    def log_mean(self) -> float:
        return float(log_sum_exp(self.log_weights)) - math.log(len(self.points))

    def sums(self, log_unit: float) -> Floats:
        return np.exp(self.log_weights - log_unit).reshape(_REPLICATES, -1).sum(axis=1)


def _spread(sums: Floats) -> float:
    """Four standard errors of the log of the replicates' mean."""
    return float(4 * sums.std(ddof=1) / sums.mean() / math.sqrt(_REPLICATES))


def _sampled_sum(integrand: Integrand, surrogate: Surrogate, tolerance: float) -> Estimate:
    proposal = Mixture([surrogate], np.ones(1))
    pilot = _Sample.draw(integrand, proposal)
    if _spread(pilot.sums(pilot.log_mean)) > 3 * tolerance:
        proposal = Mixture([along_ridge(integrand, surrogate)], np.ones(1))
        pilot = _Sample.draw(integrand, proposal)
    proposal, pilot = _add_arms(integrand, proposal, pilot, _handovers(integrand, surrogate.base))
    unit = pilot.log_mean
    weights = np.exp(pilot.log_weights - unit) / len(pilot.points)
    rounding = rounding_error(integrand.rows, pilot.residual, weights)
    sums, count = pilot.sums(unit), _FIRST_POINTS
    error = spread = _spread(sums)
    while error > tolerance and count < _MOST_POINTS:
        points = 2 * _REPLICATES * count
        # About ten nodes of a random term's axis are visited, and each combination is kept.
        distinct = min(points, 10.0**integrand.random_axes)
        if points * integrand.work + distinct * integrand.random.work > _MOST_WORK:
            break
        for start in range(count, 2 * count, _BATCH_POINTS):
            stop = min(start + _BATCH_POINTS, 2 * count)
            sums += _Sample.draw(integrand, proposal, start, stop).sums(unit)
        # Eight replicates can agree by luck, and doubling seldom more than halves the error.
        count, earlier, spread = 2 * count, spread, _spread(sums)
        error = max(spread, earlier / 2)
    return Estimate(unit + math.log(sums.mean() / count), error + rounding)


def _add_arms(
    integrand: Integrand, proposal: Mixture, pilot: _Sample, probes: Ints
) -> tuple[Mixture, _Sample]:
    """Add surrogates where the posterior has mass that the proposal would seldom reach."""
    probe_values = integrand(probes)[0]
    for _ in range(_MOST_ARMS):
        reach = proposal.log_probability(pilot.points)
        mass = np.append(pilot.log_weights + reach, probe_values) - pilot.log_mean
        excess = np.minimum(mass - np.append(reach, proposal.log_probability(probes)), 20)
        missed = excess > math.log(8)
        missed[len(reach) :] &= mass[len(reach) :] > reach.max() - 12
        if not missed.any():
            break
        base = np.vstack([pilot.points, probes])[np.where(missed, mass + excess, -np.inf).argmax()]
        parts = [*proposal.parts, Surrogate(integrand, base)]
        trial = Mixture(parts, np.append(proposal.shares, 0.4))
        proposal = _reshare(trial, _Sample.draw(integrand, trial))
        pilot = _Sample.draw(integrand, proposal)
    return proposal, pilot


def _reshare(mixture: Mixture, sample: _Sample) -> Mixture:
    """The shares that would have given the sample's weights the least variance, with a floor."""
    log_parts = mixture.log_parts(sample.points)
    owned = np.exp(log_parts - np.logaddexp.reduce(log_parts, axis=0))
    weights = np.exp(sample.log_weights - sample.log_weights.max())
    gain = np.ones(len(owned))
    for _ in range(20):
        gain *= np.sqrt(owned @ (weights / (gain @ owned)) ** 2 / mixture.shares)
        gain = np.maximum(gain / (gain @ mixture.shares), 0.01 / mixture.shares)
    return Mixture(mixture.parts, gain * mixture.shares)


def _handovers(integrand: Integrand, mode: Ints) -> Ints:
    """The mode, with one term's large g handed to another term.

    Terms that can explain the same effect (after empty cells, or with a covariate that follows a
    factor) give the posterior an arm for each, and slices through one arm do not show the others.
    """
    excess = mode * integrand.steps
    probes = [mode]
    for giver in np.flatnonzero(excess > 2):
        for taker in np.flatnonzero(excess < excess[giver] - 1):
            probe = mode.copy()
            probe[giver], probe[taker] = 0, round(excess[giver] / integrand.steps[taker])
            probes.append(probe)
    return np.array(probes)


@lru_cache(maxsize=8)
def _sobol(dimension: int, count: int) -> Floats:
    from scipy.stats import qmc  # slow to import, and balanced designs never need it

    sequences = [qmc.Sobol(dimension, bits=23, rng=seed) for seed in range(_REPLICATES)]
    # The centres of cells of 23 bits are exact in single precision, and are never 0 or 1.
    return np.array([sequence.random(count) + 2.0**-24 for sequence in sequences], dtype=np.float32)


def _uniforms(dimension: int, start: int, stop: int) -> Floats:
    """Points `start` to `stop` of each scrambled Sobol sequence, one sequence after another."""
    count = max(_BATCH_POINTS, 2 ** math.ceil(math.log2(stop)))
    points = _sobol(16 * math.ceil(dimension / 16), count)[:, start:stop, :dimension]
    return points.reshape(-1, dimension).astype(float)
