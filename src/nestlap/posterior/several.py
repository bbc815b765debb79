"""Responses of rows with several predictors, from an evenly spread sample of each row's own.

In each component the predictors have their corrected means, sds and skewness, and the Gaussian's
correlations. A posterior that is a sample already gives its particles.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np
from scipy import sparse, special

from nestlap.arrays import Floats, Ints
from nestlap.likelihoods import Derivatives, Likelihood
from nestlap.linalg import Design
from nestlap.posterior.nodes import skewed
from nestlap.posterior.observations import _Predictive
from nestlap.posterior.targets import Targets
from nestlap.priors import Hyperparameter
from nestlap.quadrature.samples import SampleMixture

#: Points for an expected response, and for a new one, whose noise smooths them.
_POINTS, _FEWER = 8192, 1024
#: Points times rows that are held at once.
_CELLS = 200_000


@dataclass(frozen=True)
class Quantity(Likelihood):
    """A function of a row's predictors, as the `mean` of a family that has nothing else."""

    function: Callable[..., Floats]
    count: int = 1
    reads: tuple[Hyperparameter, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(predictors=tuple(map(str, range(self.count))))

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.reads

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return self.function(eta, *values)

    def for_new_rows(self, y: Floats) -> Floats:
        """It reads none of the data of the family that it stands for."""
        return np.ones(y.shape[-1])

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        raise self._lacks("log_kernel")

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        raise self._lacks("derivatives")


class _RowSample:
    """The `targets` are all the rows' first predictor, then all their second, and so on."""

    def __init__(self, targets: Targets, likelihood: Likelihood) -> None:
        self._targets, self._likelihood = targets, likelihood
        self._size = len(likelihood.predictors)
        self._count = targets.design.count // self._size

    def _shapes(self, design: Design, offset: Floats | float = 0.0) -> Floats:
        """The mean, sd and skewness in each component."""
        out = np.empty((3, len(self._targets.posterior.weights), design.count))
        for chosen, part in Targets(self._targets.marginals, design, offset).mixtures(pooled=False):
            out[:, :, chosen] = part.mean, part.sd, part.skew
        return out.reshape(*out.shape[:2], -1, self._count)

    @cached_property
    def _components(self) -> tuple[Floats, Floats]:
        """The `_shapes`, and a root of the correlations: (components, rows, size, size)."""
        targets, size, count = self._targets, self._size, self._count
        shapes = self._shapes(targets.design, targets.offset)
        # In units of their sds, no sum of two predictors loses digits.
        units = targets.posterior.weights @ shapes[1].swapaxes(0, 1)
        first, second = np.transpose(list(combinations(range(size), 2)))
        sums = sparse.kron(np.eye(size)[first] + np.eye(size)[second], sparse.eye_array(count))
        together = self._shapes(
            targets.design.combined(sums @ sparse.diags_array(1 / units.ravel()))
        )
        a, b = (shapes[1][:, each] / units[each] for each in (first, second))
        found = np.nan_to_num((together[1] ** 2 - a**2 - b**2) / (2 * a * b)).clip(-1, 1)
        matrices = np.tile(np.eye(size), (len(a), count, 1, 1))
        matrices[..., first, second] = matrices[..., second, first] = found.swapaxes(1, 2)
        sizes, vectors = np.linalg.eigh(matrices)
        return shapes, (vectors * np.sqrt(sizes.clip(0))[..., None, :]) @ vectors.mT

    def _runs(self, points: int) -> Iterator[tuple[Ints, Floats, Floats, tuple[Floats, ...]]]:
        """Runs of rows, with weights, predictors (size, points, rows) and the family's values."""
        targets, count, posterior = self._targets, self._count, self._targets.posterior
        joint, weights, uniform = (
            posterior.joint,
            posterior.weights,
            even_points(self._size + 1, points),
        )
        if posterior.components.sampled and points == _POINTS:
            kept = np.arange(len(weights))
        else:
            kept = np.searchsorted(np.cumsum(weights)[:-1], uniform[:, 0] * weights.sum())
            weights = np.full(points, 1 / points)
        theta = posterior.components.theta[kept]
        family = joint.parameters.family_values(theta, self._likelihood)
        if posterior.components.sampled:
            x = joint.with_mean(theta, posterior.components.mean[kept])
        offset, scores = np.broadcast_to(targets.offset, self._size * count), uniform[:, 1:]
        scores = special.ndtri(scores)
        for rows in np.array_split(np.arange(count), min(count, 1 + count * len(kept) // _CELLS)):
            if posterior.components.sampled:
                lines = np.add.outer(count * np.arange(self._size), rows)
                eta = np.array([targets.design.take(own).times(x) + offset[own] for own in lines])
            else:
                shapes, roots = self._components
                mean, sd, skew = shapes[..., rows][:, kept].swapaxes(1, 2)
                z = np.einsum("nrab,nb->anr", roots[:, rows][kept], scores)
                eta = mean + sd * skewed(z, skew)
            yield rows, weights, eta, family


class SeveralExpected(_RowSample):
    """The expected responses."""

    def _samples(self) -> Iterator[tuple[Ints, SampleMixture]]:
        for rows, weights, eta, family in self._runs(_POINTS):
            yield rows, SampleMixture(weights, self._likelihood.mean(eta, *family))

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, rows)."""
        return np.hstack([sample.summary() for _, sample in self._samples()])

    def exceedance(self, threshold: Floats) -> Floats:
        """The probability that each is above its threshold."""
        below = [sample.at(threshold[rows])[0] for rows, sample in self._samples()]
        return np.clip(1 - np.concatenate(below), 0, 1)


class SeveralObservations(_RowSample):
    """New responses. Of `y`, only the further lines, such as the trials, are read."""

    def __init__(self, targets: Targets, likelihood: Likelihood, y: Floats) -> None:
        super().__init__(targets, likelihood)
        self._y = y

    def _predictives(self) -> Iterator[tuple[Ints, _Predictive, Floats, Floats]]:
        """Runs of rows, with their distributions, means and sds."""
        moments = np.empty((2, self._count))
        for rows, weights, eta, family in self._runs(_POINTS):
            means, variances = self._likelihood.moments(self._y[..., rows], eta, *family)
            mean = weights @ means
            variance = np.nan_to_num(
                weights @ (variances + (means - mean) ** 2), True, np.inf, np.inf
            )
            moments[:, rows] = mean, np.sqrt(variance)
        for rows, weights, eta, family in self._runs(_FEWER):
            found = _Predictive(self._likelihood, self._y[..., rows], eta, weights, family)
            yield rows, found, moments[0, rows], moments[1, rows]

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, rows)."""
        runs = self._predictives()
        return np.hstack([np.vstack([m, sd, found.figures(m, sd)]) for _, found, m, sd in runs])

    def exceedance(self, threshold: Floats) -> Floats:
        """The probability that each is above its threshold."""
        threshold = np.floor(threshold) if self._likelihood.discrete else threshold
        below = [
            found.cdf(threshold[rows], np.arange(len(rows)), mean)
            for rows, found, mean, _ in self._predictives()
        ]
        return np.clip(1 - np.concatenate(below), 0, 1)


@cache
def even_points(dimension: int, count: int) -> Floats:
    """Sobol's points in the unit cube, each in the middle of its cell."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimension, rng=np.random.default_rng(0)).random(count)
    return (np.floor(points * count) + 0.5) / count
