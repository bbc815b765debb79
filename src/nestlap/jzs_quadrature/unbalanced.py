"""The sum of any model's integrand over its lattice: in full if that is cheap, or else by
quasi-Monte Carlo with a fixed sequence."""

import math
from functools import lru_cache

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.jzs_quadrature.conditional import DIGITS, Integrand
from nestlap.jzs_quadrature.rules import Estimate, log_sum_exp, rounding_error
from nestlap.jzs_quadrature.surrogate import NEGLIGIBLE, Surrogate, climb, widen

_REPLICATES = 8
_FIRST_POINTS, _MOST_POINTS = 2**8, 2**16
_MOST_SURROGATES = 8
#: Rough floating-point operations: below the first, sum in full; at the second, stop refining.
_CHEAP_WORK, _MOST_WORK = 2e8, 3e11


def lattice_sum(integrand: Integrand, tolerance: float) -> Estimate:
    """The log Bayes factor, refined until its error is under `tolerance` or the work is spent."""
    surrogate = Surrogate(integrand, climb(integrand, np.zeros(len(integrand.steps), dtype=int)))
    sizes = (surrogate.high - surrogate.low + 1).astype(float)
    random_work = sizes[: integrand.random_axes].prod() * integrand.random.work
    # The random g's of a full sum serve the whole table, and sampling would visit most of few.
    if sizes.prod() * integrand.work < _CHEAP_WORK and (
        random_work < _CHEAP_WORK or integrand.random_axes <= 1
    ):
        log_bf, error = _full_sum(integrand, surrogate.low, surrogate.high)
    else:
        log_bf, error = _sampled_sum(integrand, surrogate, tolerance)
    return Estimate(float(log_bf), float(error + len(sizes) * 10.0 ** (1 - DIGITS)))


def _full_sum(integrand: Integrand, low: Ints, high: Ints) -> Estimate:
    while True:
        sizes = high - low + 1
        values, residual = integrand(low + np.indices(sizes).reshape(len(sizes), -1).T)
        total = log_sum_exp(values)
        weights = np.exp(values - total)
        rounding = rounding_error(integrand.rows, residual, weights)
        box = weights.reshape(sizes)
        faces = np.array([[box.take(end, k).sum() for end in (0, -1)] for k in range(box.ndim)])
        if faces.max() < 10 * NEGLIGIBLE:
            return Estimate(total, 5 * faces.sum() + rounding)
        low, high = widen(low, high, faces >= 10 * NEGLIGIBLE)


class _Mixture:
    """Surrogates with a share of the points each, weighted as one mixture."""

    def __init__(self, integrand: Integrand, surrogates: list[Surrogate], shares: Floats) -> None:
        self.integrand, self.surrogates, self.shares = integrand, surrogates, shares

    def log_parts(self, points: Ints) -> Floats:
        """Each surrogate's share of the log probability of each point."""
        parts = np.array([surrogate.log_probability(points) for surrogate in self.surrogates])
        return parts + np.log(self.shares)[:, None]

    def draw(self, start: int, stop: int) -> tuple[Ints, Floats, Floats]:
        """Points `start` to `stop` of every replicate: the points, their log weights and Q."""
        uniforms = _uniforms(len(self.integrand.steps) + 1, start, stop)
        edges = np.append(0, np.cumsum(self.shares))
        owner = np.searchsorted(edges[1:-1], uniforms[:, 0])
        uniforms[:, 0] = (uniforms[:, 0] - edges[owner]) / self.shares[owner]
        points = np.empty((len(uniforms), uniforms.shape[1] - 1), dtype=int)
        for index, surrogate in enumerate(self.surrogates):
            points[owner == index] = surrogate.sample(uniforms[owner == index])
        values, residual = self.integrand(points)
        return points, values - log_sum_exp(self.log_parts(points), axis=0), residual


def _sampled_sum(integrand: Integrand, surrogate: Surrogate, tolerance: float) -> Estimate:
    mixture, (points, log_weights, residual) = _adapt(integrand, surrogate)
    reference = log_sum_exp(log_weights)
    rounding = rounding_error(integrand.rows, residual, np.exp(log_weights - reference))
    sums = np.exp(log_weights - reference).reshape(_REPLICATES, -1).sum(axis=1)
    count, earlier = _FIRST_POINTS, math.inf
    # Random g's recur, so with few of them their cost stops growing.
    fresh = min(1.0, 5.0**integrand.random_axes / (_REPLICATES * _MOST_POINTS) * 30)
    work = _REPLICATES * (integrand.work + fresh * integrand.random.work)
    while True:
        spread = 4 * sums.std(ddof=1) / sums.mean() / math.sqrt(_REPLICATES)
        # Eight replicates can agree by luck, and doubling seldom does more than halve the error.
        error = spread if earlier == math.inf else max(spread, earlier / 2)
        if error < tolerance or count >= _MOST_POINTS or 2 * count * work > _MOST_WORK:
            return Estimate(reference + math.log(sums.mean() / count), error + rounding)
        for start in range(count, 2 * count, 8 * _FIRST_POINTS):
            log_weights = mixture.draw(start, min(start + 8 * _FIRST_POINTS, 2 * count))[1]
            sums += np.exp(log_weights - reference).reshape(_REPLICATES, -1).sum(axis=1)
        count, earlier = 2 * count, spread


def _adapt(integrand: Integrand, first: Surrogate) -> tuple[_Mixture, tuple[Ints, Floats, Floats]]:
    """Add surrogates where the posterior has mass that those so far would seldom reach."""
    mixture = _Mixture(integrand, [first], np.ones(1))
    probes = _handovers(integrand, first.base)
    probe_values = integrand(probes)[0]
    while True:
        points, log_weights, _ = sample = mixture.draw(0, _FIRST_POINTS)
        total = log_sum_exp(log_weights) - math.log(len(points))
        parts = mixture.log_parts(points)
        candidates = np.vstack([points, probes])
        reach = np.logaddexp.reduce(mixture.log_parts(candidates), axis=0)
        mass = np.append(log_weights + reach[: len(points)], probe_values) - total
        # A point's contribution to the variance, with a floor for those out of reach.
        excess = np.minimum(mass - reach, 20)
        relevant = (excess > math.log(8)) & (mass + excess > reach.max() - 7)
        relevant[: len(points)] = excess[: len(points)] > math.log(8)
        if not relevant.any() or len(mixture.surrogates) == _MOST_SURROGATES:
            return mixture, sample
        base = candidates[np.argmax(np.where(relevant, mass + excess, -np.inf))]
        owned = np.exp(parts - log_sum_exp(parts, axis=0) + log_weights - total).mean(axis=1)
        shares = np.append(owned + 0.1, 0.3)
        surrogates = [*mixture.surrogates, Surrogate(integrand, base)]
        mixture = _Mixture(integrand, surrogates, shares / shares.sum())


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


@lru_cache(maxsize=4)
def _sobol(dimension: int, count: int) -> Floats:
    from scipy.stats import qmc  # slow to import, and balanced designs never need it

    seeds = range(_REPLICATES)
    return np.array([qmc.Sobol(dimension, rng=seed).random(count) for seed in seeds])


def _uniforms(dimension: int, start: int, stop: int) -> Floats:
    """Points `start` to `stop` of each scrambled Sobol sequence, one sequence after another."""
    points = _sobol(16 * math.ceil(dimension / 16), max(2048, 2 ** math.ceil(math.log2(stop))))
    return points[:, start:stop, :dimension].reshape(-1, dimension) + 2.0**-31
