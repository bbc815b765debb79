"""A Matérn field as independent waves, all of which the data see equally well (Whittle, 1954).

Weyl's law says how many waves of each length fit into the region that the data cover. So no
eigenvector is needed, and the size of the mesh does not matter.
"""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.latent import LatentModel
from nestlap.latent.kronecker import Kronecker
from nestlap.latent.matern import Matern

#: Waves of like length are taken together, in so many classes over space, and over time.
_IN_SPACE, _IN_TIME = 12, 4
#: The rows' precision is averaged over so many rings of vertices, to fill the gaps between sites.
_RINGS = 2


class Waves(NamedTuple):
    counts: Floats
    #: Each structure's value at each class.
    structures: Floats
    #: The precision that the data add to any wave.
    information: float


def has_waves(latent: LatentModel) -> bool:
    return has_waves(latent.main) if isinstance(latent, Kronecker) else isinstance(latent, Matern)


def waves_of(latent: LatentModel, totals: Floats, diagonal: Floats) -> Waves:
    """From the row sums and the diagonal of AᵀWA."""
    if isinstance(latent, Kronecker):
        means = (each.reshape(-1, latent.over.size).mean(axis=1) for each in (totals, diagonal))
        main, (counts, values) = waves_of(latent.main, *means), _cosines(latent.over)
        counts, values = np.kron(main.counts, counts), np.kron(main.structures, values)
        return Waves(counts, values, main.information)
    assert isinstance(latent, Matern)
    neighbours, near = abs(latent.stiffness).sign(), np.column_stack([totals, latent.mass])
    for _ in range(_RINGS):
        near = neighbours @ near
    information = totals @ (near[:, 0] / near[:, 1]) / totals.sum()
    # So many waves give the data the variance that they see where the range is short.
    count = diagonal @ (1 / latent.mass) / information
    edges = np.geomspace(1, count + 2, _IN_SPACE + 1)  # the intercept takes the constant wave
    densities = np.sqrt(edges[1:] * edges[:-1]) * information / totals.sum()
    structures = latent.at_waves(densities)
    counts = np.repeat(np.diff(edges), structures.shape[-1]) / structures.shape[-1]
    return Waves(counts, structures.reshape(len(structures), -1), float(information))


def _cosines(series: LatentModel) -> tuple[Floats, Floats]:
    """How many each class has, and each structure's value at its middle one."""
    first = series.null_space().shape[1]  # a walk has no level or trend
    edges = np.unique(np.geomspace(first + 1, series.size + 1, _IN_TIME + 1).round()) - 1
    places = (np.arange(series.size) + 0.5) / series.size
    waves = np.cos(np.pi * np.outer(places, (edges[1:] + edges[:-1]) // 2))
    waves /= np.linalg.norm(waves, axis=0)
    values = [(waves * (each @ waves)).sum(axis=0) for each in series.structures()]
    return np.diff(edges), np.array(values)
