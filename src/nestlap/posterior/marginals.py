"""Posterior marginals of linear combinations of the latent field."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, starmap
from typing import TypeAlias

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.inla.posterior import Posterior
from nestlap.linalg import Design, Products
from nestlap.linalg.design import block_rows
from nestlap.posterior.shapes import Shapes
from nestlap.quadrature import Marginal
from nestlap.quadrature.mixture import Mixture, SkewMixture
from nestlap.quadrature.samples import SampleMixture
from nestlap.runtime.executors import in_threads
from nestlap.runtime.threads import one_blas_thread

#: Components times targets in one mixture.
_MOST_CELLS = 4_000_000
_Mixtures: TypeAlias = Iterator[tuple[Ints | slice, Mixture]]


class LatentMarginals:
    """Targets are rows of a design, whose pairs of columns must lie in the model's pattern."""

    def __init__(self, posterior: Posterior, times: int = 1) -> None:
        """Methods are chosen as if there were so many `times` the targets."""
        self.posterior, self._joint, self._times = posterior, posterior.joint, times

    def summary(self, targets: Design, offset: Floats | float = 0.0) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, targets)."""
        out = np.empty((6, targets.count))

        def fill(mixtures: _Mixtures) -> None:
            for chosen, mixture in mixtures:
                out[:, chosen] = mixture.summary()

        with one_blas_thread(), np.errstate(all="ignore"):
            runs = self._runs(targets, offset, pooled=True)
            fill(next(runs))  # alone, since it works out what the runs share
            in_threads(fill, runs)
        return out

    def marginal(self, target: Design, offset: float = 0.0) -> Marginal:
        with one_blas_thread(), np.errstate(all="ignore"):
            *_, (_, mixture) = self.mixtures(target, offset, pooled=False)
            return mixture.marginal()

    def mixtures(
        self, targets: Design, offset: Floats | float = 0.0, pooled: bool = True
    ) -> _Mixtures:
        """Mixtures that together cover each target once, with the targets of each.

        Their components are the posterior's, unless `pooled` lets one Gaussian stand for all.
        """
        return chain.from_iterable(self._runs(targets, offset, pooled))

    def _runs(self, targets: Design, offset: Floats | float, pooled: bool) -> Iterator[_Mixtures]:
        """The mixtures of one run of the targets after another, each worked out when it is read."""
        pooled = pooled and targets.count > 1000 and self._pooled is not None
        size = max(1, _MOST_CELLS // len(self.posterior.weights))
        offsets = np.broadcast_to(offset, targets.count)

        def run(rows: slice, block: Design) -> _Mixtures:
            own = offsets[rows] + block.times(self._joint.prior_mean)
            for chosen, mixture in self._block(block, own, pooled):
                mixture = mixture.with_infill(self.posterior.infill)
                yield rows if isinstance(chosen, slice) else chosen + (rows.start or 0), mixture

        return starmap(run, targets.blocks(block_rows(self._joint.pattern) if pooled else size))

    def _block(self, targets: Design, offset: Floats, pooled: bool) -> _Mixtures:
        joint, posterior = self._joint, self.posterior
        if posterior.components.sampled:
            values = targets.times(self._means) + offset
            yield slice(None), SampleMixture(posterior.weights, values)
            return
        products = joint.products if targets is joint.design else Products(targets, joint.pattern)
        weights, components = posterior.weights, posterior.components
        x, covariance = self._means, components.covariance
        if pooled:
            assert self._pooled is not None
            weights, (x, covariance) = np.ones(1), self._pooled
        mean = targets.times(x) + offset
        size = max(1, 1_000_000 // (targets.count * (1 + joint.pattern.border)))
        first, *rest = np.split(covariance, range(size, len(x), size))
        parts = [products.variances(first), *in_threads(products.variances, rest)]
        sd = np.sqrt(np.maximum(np.concatenate(parts), 1e-200))
        if not components.skewed:
            yield slice(None), SkewMixture(weights, mean, sd)
        elif components.propagated and not joint.coupled:  # tables take a line at a time
            yield from self.shapes.refined(products, mean, sd)
        else:
            yield (
                slice(None),
                SkewMixture(weights, mean, sd, self.shapes.skewness(products, sd, pooled)),
            )

    @cached_property
    def _means(self) -> Floats:
        return self._joint.moved(self.posterior.components.theta, self.posterior.components.mean)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.posterior, self._times)

    @cached_property
    def _pooled(self) -> tuple[Floats, Floats] | None:
        """The mixture's own mean and covariance, if mixing leaves every element near Gaussian.

        That holds in most large models, and then the rows need one pass instead of one a point.
        """
        weights, components = self.posterior.weights, self.posterior.components
        if components.sampled:
            return None
        pattern = self._joint.pattern
        sd = np.sqrt(np.maximum(pattern.diagonal(components.covariance), 0))
        _, _, skew, kurtosis = SkewMixture(weights, self._means, sd).moments
        # The two terms of the Cornish–Fisher expansion at 2.5%, in sds.
        if components.propagated or (0.47 * np.abs(skew) + 0.07 * np.abs(kurtosis)).max() > 0.025:
            return None
        mean = weights @ self._means
        apart = np.sqrt(weights)[:, None] * (self._means - mean)
        return mean[None], weights @ components.covariance + pattern.outer(apart[None])
