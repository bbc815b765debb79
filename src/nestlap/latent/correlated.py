"""Several correlated effects for each level of a factor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.latent.base import LatentModel
from nestlap.linalg.dense import triangular_inverse
from nestlap.linalg.maps import row_starts
from nestlap.priors import Hyperparameter


@dataclass(frozen=True, eq=False)
class Correlated(LatentModel):
    """For each of `levels`, k adjacent effects with covariance D R D.

    D holds `sds` times `units`. R is built from canonical partial correlations: `partials[i, j]`,
    for i < j, is the correlation of effects i and j given those before i. Any values in (−1, 1)
    make R positive definite. The pairs must be all those within some blocks of effects; different
    blocks are independent.

    `summaries` names derived quantities of the effects `mapping @ x` of one level: (i, i) is a
    standard deviation and (i, j) a correlation.
    """

    levels: int
    sds: tuple[Hyperparameter, ...]
    partials: Mapping[tuple[int, int], Hyperparameter] = field(default_factory=dict)
    units: Floats | float = 1.0
    mapping: Floats | None = None
    summaries: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.levels * len(self.sds)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return *self.sds, *self.partials.values()

    @cached_property
    def _entries(self) -> list[tuple[int, int]]:
        return [*((i, i) for i in range(len(self.sds))), *self.partials]

    def structures(self) -> list[Sparse]:
        first, matrices = np.arange(0, self.size, len(self.sds)), []
        for i, j in self._entries:
            ends = np.array([i] if i == j else [i, j])
            rows, columns = (first[:, None] + ends).ravel(), (first[:, None] + ends[::-1]).ravel()
            entries = np.ones(len(rows)), columns, row_starts(rows, self.size)
            matrices.append(sparse.csr_array(entries, (self.size, self.size)))
        return matrices

    def coefficients(self, *values: Floats) -> list[Floats]:
        inverse = triangular_inverse(self._cholesky(values))
        precision = np.einsum("ki...,kj...->ij...", inverse, inverse)
        return [precision[i, j] for i, j in self._entries]

    def log_det(self, *values: Floats) -> Floats:
        k = len(self.sds)
        logs = [2 * np.log(sd * unit) for sd, unit in zip(values, self._units, strict=False)]
        logs += [np.log((1 - r) * (1 + r)) for r in self._correlations(values[k:])]
        return -self.levels * sum(logs[1:], logs[0])

    def _correlations(self, partials: tuple[Floats, ...]) -> tuple[Floats, ...]:
        """The partial correlations that these values of `partials` stand for."""
        return partials

    @cached_property
    def _units(self) -> list[float]:
        return (self.units * np.ones(len(self.sds))).tolist()

    def derived(self, *values: Floats) -> dict[str, Floats]:
        root = self._cholesky(values)
        root = root if self.mapping is None else np.einsum("ik,kj...->ij...", self.mapping, root)
        covariance = np.einsum("ik...,jk...->ij...", root, root)
        sds = np.sqrt(np.einsum("ii...->i...", covariance))
        return {
            name: sds[i] if i == j else np.clip(covariance[i, j] / (sds[i] * sds[j]), -1, 1)
            for name, (i, j) in self.summaries.items()
        }

    def covariance(self, *values: Floats) -> Floats:
        """Of one level's effects, over the batch."""
        root = self._cholesky(values)
        return np.einsum("ik...,jk...->...ij", root, root)

    def _cholesky(self, values: tuple[Floats, ...]) -> Floats:
        """The lower Cholesky factor of one level's covariance. The batch has the last axes."""
        k, shape = len(self.sds), np.broadcast_shapes(*{np.shape(value) for value in values})
        root = np.zeros((k, k, *shape), np.result_type(*values, float))
        for i, unit in enumerate(self._units):
            root[i, i] = values[i] * unit
        for (i, j), partial in sorted(
            zip(self.partials, self._correlations(values[k:]), strict=True)
        ):
            root[j, i] = root[j, j] * partial
            root[j, j] *= np.sqrt((1 - partial) * (1 + partial))
        return root
