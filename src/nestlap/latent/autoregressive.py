"""Stationary autoregressions. In both, sd is the marginal standard deviation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.latent.base import LatentModel
from nestlap.priors import Hyperparameter


def _band(values: Floats, lag: int) -> Sparse:
    """The symmetric matrix with these values at this distance from the diagonal."""
    offsets = sorted({-lag, lag})
    return sparse.diags_array([values] * len(offsets), offsets=offsets, dtype=float, format="csr")


@dataclass(frozen=True, eq=False)
class AR1(LatentModel):
    """Values at rising `times`, with correlation rho^|s − t|.

    Gaps that are not whole numbers need a positive rho.
    """

    times: Floats
    sd: Hyperparameter
    rho: Hyperparameter

    @property
    def size(self) -> int:
        return len(self.times)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.rho

    @cached_property
    def gaps(self) -> tuple[Floats, Ints]:
        """The distinct gaps and their counts. Each adds two structures."""
        return np.unique(np.diff(self.times), return_counts=True)

    def structures(self) -> list[Sparse]:
        matrices, lengths = [_band(np.ones(self.size), 0)], np.diff(self.times)
        for gap in self.gaps[0]:
            links = (lengths == gap).astype(float)
            matrices += [_band(np.convolve(links, [1, 1]), 0), _band(links, 1)]
        return matrices

    def coefficients(self, sd: Floats, rho: Floats) -> list[Floats]:
        out = [sd**-2]
        for gap in self.gaps[0]:
            link = rho**gap
            weight = link / ((1 - link) * (1 + link) * sd**2)
            out += [link * weight, -weight]
        return out

    def log_det(self, sd: Floats, rho: Floats) -> Floats:
        links = np.asarray(rho)[..., None] ** self.gaps[0]
        return -2 * self.size * np.log(sd) - np.log((1 - links) * (1 + links)) @ self.gaps[1]


@dataclass(frozen=True, eq=False)
class AR(LatentModel):
    """`length` equally spaced values of the autoregression with these partial autocorrelations.

    Any partial autocorrelations in (−1, 1) are stationary. The usual coefficients are derived,
    under `coefficient_names`. The length must exceed the order.
    """

    length: int
    sd: Hyperparameter
    partials: tuple[Hyperparameter, ...]
    coefficient_names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.length

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, *self.partials

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return [(low, high) for high in range(len(self.partials) + 1) for low in range(high + 1)]

    def structures(self) -> list[Sparse]:
        # The Gohberg–Semencul formula: where each product of two filter weights enters Q.
        matrices = []
        for low, high in self._pairs:
            row = np.arange(self.length - (high - low))
            matrices.append(_band(1.0 * (row >= low) - (row >= self.length - high), high - low))
        return matrices

    def coefficients(self, sd: Floats, *partials: Floats) -> list[Floats]:
        weights = [np.ones_like(sd), *(-coefficient for coefficient in _durbin_levinson(partials))]
        innovation = sd**2 * np.prod([(1 - r) * (1 + r) for r in partials], axis=0)
        return [weights[low] * weights[high] / innovation for low, high in self._pairs]

    def log_det(self, sd: Floats, *partials: Floats) -> Floats:
        out = -2 * self.length * np.log(sd)
        for lag, r in enumerate(partials, start=1):
            out = out - (self.length - lag) * np.log((1 - r) * (1 + r))
        return out

    def derived(self, sd: Floats, *partials: Floats) -> dict[str, Floats]:
        return dict(zip(self.coefficient_names, _durbin_levinson(partials), strict=False))


def _durbin_levinson(partials: tuple[Floats, ...]) -> list[Floats]:
    """The coefficients of the lags, from the partial autocorrelations."""
    lags: list[Floats] = []
    for r in partials:
        lags = [*(a - r * b for a, b in zip(lags, reversed(lags), strict=True)), r]
    return lags
