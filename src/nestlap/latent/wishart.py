"""Correlated effects whose precision matrix has a Wishart prior."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nestlap.arrays import Floats
from nestlap.latent.correlated import Correlated


@dataclass(frozen=True, eq=False)
class Bartlett(Correlated):
    """Some blocks have the precision MᵀM, before `units`, for a lower triangular M.

    There `sds` are the reciprocals of M's diagonal, and `partials[i, j]` is M[j, i] times
    `scales[i, j]`. A Wishart prior makes all of these independent (Bartlett's decomposition).
    """

    scales: Mapping[tuple[int, int], float] = field(default_factory=dict)

    def _correlations(self, partials: tuple[Floats, ...]) -> tuple[Floats, ...]:
        pairs = zip(self.partials, partials, strict=True)
        return tuple(value * (pair not in self.scales) for pair, value in pairs)

    def _cholesky(self, values: tuple[Floats, ...]) -> Floats:
        root, sds, units = super()._cholesky(values), values[: len(self.sds)], self._units
        entries = dict(zip(self.partials, values[len(sds) :], strict=True))
        for i, j in sorted(self.scales, key=lambda pair: pair[1]):  # forward substitution
            weight = entries[i, j] / self.scales[i, j] * sds[j] * units[j] / units[i]
            root[j] -= weight * root[i]
        return root
