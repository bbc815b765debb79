"""The mean and variance of a new observation, given its predictor."""

import numpy as np
from scipy import special

from nestlap import likelihoods as families
from nestlap.arrays import Floats

_SIMULATIONS = 2000


def conditional_moments(
    likelihood: families.Likelihood, y: Floats, eta: Floats, values: tuple[Floats, ...]
) -> tuple[Floats, Floats]:
    """In closed form for the built-in families, and from a fixed set of draws for others."""
    kind, mean = type(likelihood), likelihood.mean(eta, *values)
    match likelihood:
        case _ if not kind.__module__.startswith(families.__name__):
            pass
        case families.Poisson():
            return mean, mean
        case families.NegativeBinomial():
            return mean, mean + mean**2 / values[0]
        case families.ZeroInflated():
            own, variance = conditional_moments(likelihood.counts, y, eta, values[1:])
            return mean, (1 - values[0]) * (variance + values[0] * own**2)
        case families.Binomial():
            return y[1] * mean, y[1] * mean * (1 - mean)
        case families.BetaBinomial():
            return y[1] * mean, y[1] * mean * (1 - mean) * (values[0] + y[1]) / (values[0] + 1)
        case families.Beta():
            return mean, mean * (1 - mean) / (1 + values[0])
        case families.Gamma():
            return mean, mean**2 / values[0]
        case families.LogNormal():
            return mean, mean**2 * np.expm1(values[0] ** 2)
        case families.StudentT():
            sigma, df = values
            return mean, np.where(df > 2, sigma**2 * df / (df - 2), np.inf) + np.zeros_like(mean)
        case families.Exponential():
            inverse = 1 / values[0] if values else 1.0
            log_ratio = special.gammaln(1 + 2 * inverse) - 2 * special.gammaln(1 + inverse)
            return mean, mean**2 * np.expm1(log_ratio)
        case families.Ordinal():
            squares = np.square(likelihood.scores or np.arange(len(likelihood.levels)))
            above = [special.expit(eta - cut) for cut in likelihood.cutpoints(*values)]
            return mean, squares[0] + np.tensordot(np.diff(squares), above, 1) - mean**2
    rng, first, second = np.random.default_rng(0), np.zeros_like(mean), np.zeros_like(mean)
    mean = mean * y[1] if y.ndim == 2 and likelihood.discrete else mean
    for _ in range(_SIMULATIONS):
        apart = likelihood.draw(rng, y, eta, *values) - mean
        first, second = first + apart / _SIMULATIONS, second + apart**2 / _SIMULATIONS
    return mean, second - first**2
