"""Slow Bayes factors from N × N covariance matrices, with none of nestlap's coding or rules."""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats


def same(data, name):
    codes = pd.factorize(data[name])[0]
    return np.equal.outer(codes, codes).astype(float)


def kernel(data, term, random=()):
    """XXᵀ of a product of factors: a fixed one's is [same level] - 1/k, a random one's [same]."""
    parts = [same(data, f) - (f not in random) / data[f].nunique() for f in term.split(":")]
    return np.prod(parts, axis=0)


def covariate_kernel(columns):
    x = np.asarray(columns, float).reshape(len(columns), -1)
    x = x - x.mean(axis=0)
    return len(x) * x @ np.linalg.pinv(x)


def kernels(data, fixed=(), random=(), covariates=None):
    """(XXᵀ, default scale) of each term."""
    subjects = {term.split(":")[0] for term in random}
    terms = [(kernel(data, term), 0.5) for term in fixed]
    terms += [(kernel(data, term, subjects), 1.0) for term in random]
    return terms + ([] if covariates is None else [(covariate_kernel(covariates), 2**0.5 / 4)])


def log_integrand(y, terms):
    """The function from rows of log g to log[B(g) × the prior density of log g]."""
    y, n = np.asarray(y, float), len(y)
    y = (y - y.mean()) / (y.std() * n**0.5)
    centring = np.eye(n) - 1 / n
    centred = [centring @ k @ centring for k, _ in terms]
    values, vectors = np.linalg.eigh(sum(centred))
    span = vectors[:, values > 1e-9]
    stack, inside = np.array([span.T @ k @ span for k in centred]), span.T @ y
    outside = np.sum((y - span @ inside) ** 2)
    scales = np.array([scale for _, scale in terms])

    def batch(log_g):
        covariance = np.eye(len(inside)) + np.tensordot(np.exp(log_g), stack, 1)
        left = outside + np.linalg.solve(covariance, inside) @ inside
        prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=scales**2 / 2) + log_g
        return prior.sum(axis=1) - (np.linalg.slogdet(covariance)[1] + (n - 1) * np.log(left)) / 2

    def function(log_g):
        parts = np.array_split(log_g, 1 + len(log_g) * len(inside) ** 2 // 1_000_000)
        return np.concatenate([batch(part) for part in parts if len(part)])

    return function


def by_grid(y, terms, step=0.5, high=14):
    """The log Bayes factor against the intercept, on a full grid: for up to three terms."""
    axes = [np.arange(2 * np.log(scale) - 4.1, high, step) for _, scale in terms]
    values = log_integrand(y, terms)(np.array(list(itertools.product(*axes))))
    return special.logsumexp(values) + len(terms) * np.log(step)


def by_sampling(y, terms, points=2**15):
    """The same and its standard error, by importance sampling from a fitted Student proposal."""
    function, size, student = log_integrand(y, terms), len(terms), stats.t(5)
    centre, root = np.zeros(size), 2 * np.eye(size)
    edges = np.linspace(-14, 14, 4001)

    def draw(count, seed):
        # A histogram of Student's density, whose quantiles are quick and whose density is exact.
        uniforms = stats.qmc.Sobol(size, rng=seed).random(count) + 2.0**-31
        cumulative = student.cdf(edges)
        cumulative = (cumulative - cumulative[0]) / np.ptp(cumulative)
        z = np.interp(uniforms, cumulative, edges)
        heights = (np.diff(cumulative) / np.diff(edges))[np.searchsorted(edges, z) - 1]
        log_g = centre + z @ root.T
        values = np.where(log_g.max(axis=1) < 25, function(np.clip(log_g, -25, 25)), -np.inf)
        return log_g, values - np.log(heights).sum(axis=1) + np.log(np.diag(root)).sum()

    for seed, power in enumerate([0.1, 0.2, 0.4, 0.7, 1, 1, 1]):
        log_g, log_weights = draw(1024, 100 + seed)
        weights = special.softmax(power * log_weights)
        centre = weights @ log_g
        covariance = (weights * (log_g - centre).T) @ (log_g - centre)
        root = np.linalg.cholesky(0.7 * covariance + 0.1 * np.diag(np.diag(root @ root.T)))
    means = np.array([special.logsumexp(draw(points // 8, seed)[1]) for seed in range(8)])
    return special.logsumexp(means) - np.log(points), means.std(ddof=1) / 8**0.5


def crossed(seed, keep=1.0, **levels):
    """A full crossing of factors, with a share of its rows, and noise as the response y."""
    rng = np.random.default_rng(seed)
    labels = [[f"{name}_{k}" for k in range(count)] for name, count in levels.items()]
    data = pd.DataFrame(itertools.product(*labels), columns=list(levels))
    return data.assign(y=rng.normal(size=len(data))).sample(frac=keep, random_state=seed)


def with_effects(data, seed=0, **sds):
    """The data with normal effects added to y. The name ID_a stands for the cells of ID and a."""
    rng, y = np.random.default_rng(seed), data["y"].to_numpy()
    for term, sd in sds.items():
        cells = data.groupby(term.split("_")).ngroup().to_numpy()
        y = y + sd * rng.normal(size=cells.max() + 1)[cells]
    return data.assign(y=y)
