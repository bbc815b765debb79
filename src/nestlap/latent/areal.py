"""Fields over the areas of a map, from a symmetric 0/1 adjacency matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.latent.base import LatentModel
from nestlap.latent.structure import Structure, check_null_space, pseudo_inverse_summary
from nestlap.linalg.pencil import DENSE_SIZE, Pencil
from nestlap.priors import Hyperparameter
from nestlap.priors.complexity import log1p_remainder

#: The spacing, in log variance, of the nodes that stand in for a large spectrum.
SPECTRUM_STEP = 1.25


def components(adjacency: Sparse) -> Ints:
    """The number of each node's connected component."""
    from scipy.sparse import csgraph

    return csgraph.connected_components(adjacency, directed=False)[1]


def _laplacian(adjacency: Sparse) -> Sparse:
    return sparse.csr_array(sparse.diags_array(adjacency.sum(axis=1), dtype=float) - adjacency)


def besag(adjacency: Sparse) -> Structure:
    """Neighbours differ by independent normals; an island is N(0, 1).

    Each component sums to zero, and is scaled so that its variances have geometric mean 1.
    """
    component = components(adjacency)
    counts = np.bincount(component)
    joined = np.flatnonzero(counts > 1)
    check_null_space(len(component), len(joined), "Join the graph's components, or use leroux.")
    members = (component[:, None] == joined).astype(float)
    matrix = _laplacian(adjacency) + sparse.diags_array(1.0 * (counts[component] == 1))
    log_det, variances = pseudo_inverse_summary(matrix, members / np.sqrt(counts[joined]))
    log_scales = np.bincount(component, np.log(variances)) / counts
    return Structure(
        sparse.csr_array(sparse.diags_array(np.exp(log_scales)[component]) @ matrix),
        len(component) - len(joined),
        log_det + float(log_scales @ (counts - 1)),
        members,
        sparse.csr_array(members.T),
        total_variance=float(variances @ np.exp(-log_scales)[component]),
    )


def variance_spectrum(field: Structure) -> tuple[tuple[float, float], ...]:
    """A Besag field's variances γ along its eigenvectors, with multiplicities, for `PCPhi`.

    For a large graph, a dozen nodes stand in for them. Their weights reproduce the prior's
    squared distance at as many values of phi, each from one sparse determinant.
    """
    size, nullity = field.null_space.shape
    if size <= DENSE_SIZE:
        return tuple((1 / v, 1.0) for v in np.linalg.eigvalsh(field.matrix.toarray())[nullity:])
    low, high = -np.log(2 * field.matrix.diagonal().max()), np.log(field.total_variance)
    count = int((high - low) / SPECTRUM_STEP) + 3
    nodes = np.exp(np.linspace(low, high, count))
    odds = np.exp(-np.linspace(low - 1, high + 1, count - 1))
    pencil = Pencil(field.matrix, np.ones(size), nullity)
    # Σ log(1 − phi + phi·γ) = log|R + odds·I| − log|R| + rank·log(1 − phi), off the null space.
    logs = pencil.exact_log_det(odds) - nullity * np.log(odds)
    logs = np.append(logs - field.rank * np.log1p(odds), 0) - field.log_pseudo_det
    phi = np.append(odds / (1 + odds), 1)
    squared = phi * (field.total_variance - field.rank) - logs
    z = phi[:, None] * (nodes - 1)
    shares = z**2 * log1p_remainder(z) / squared[:, None]
    sizes = shares.max(axis=0)
    weights = np.linalg.lstsq(shares / sizes, np.ones(count), rcond=1e-9)[0] / sizes
    return tuple(zip(nodes, weights, strict=True))


@dataclass(frozen=True, eq=False)
class BYM2(LatentModel):
    """sd·(√(1 − phi)·v + √phi·u), for independent normals v and the Besag `field` u.

    The vector holds the total effects, then their spatial parts sd·√phi·u. On that scale the
    null space does not move with the hyperparameters.
    """

    field: Structure
    sd: Hyperparameter
    phi: Hyperparameter

    @property
    def size(self) -> int:
        return 2 * self.field.matrix.shape[0]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.phi

    def structures(self) -> list[Sparse]:
        areas = self.size // 2
        noise = sparse.kron([[1.0, -1], [-1, 1]], sparse.eye_array(areas), format="csr")
        empty = sparse.csr_array((areas, areas))
        return [noise, sparse.block_diag([empty, self.field.matrix], format="csr")]

    def coefficients(self, sd: Floats, phi: Floats) -> list[Floats]:
        return [1 / (sd**2 * (1 - phi)), 1 / (sd**2 * phi)]

    def log_det(self, sd: Floats, phi: Floats) -> Floats:
        noise, spatial = self.coefficients(sd, phi)
        return (
            self.size // 2 * np.log(noise) + self.field.rank * np.log(spatial) + self.field.log_det
        )

    def constraints(self) -> Sparse:
        sums = self.field.constraints
        return sparse.hstack([sparse.csr_array(sums.shape), sums], format="csr")

    def null_space(self) -> Floats:
        return np.vstack([self.field.null_space] * 2)


@dataclass(frozen=True, eq=False)
class Leroux(LatentModel):
    """Precision ((1 − phi)·I + phi·(D − W))/sd², for adjacency W with row sums D. It is proper."""

    adjacency: Sparse
    sd: Hyperparameter
    phi: Hyperparameter

    @property
    def size(self) -> int:
        return self.adjacency.shape[0]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.phi

    @cached_property
    def _pencil(self) -> Pencil:
        nullity = int(components(self.adjacency).max()) + 1
        return Pencil(_laplacian(self.adjacency), np.ones(self.size), nullity)

    def structures(self) -> list[Sparse]:
        return [sparse.eye_array(self.size, format="csr"), _laplacian(self.adjacency)]

    def coefficients(self, sd: Floats, phi: Floats) -> list[Floats]:
        return [(1 - phi) / sd**2, phi / sd**2]

    def log_det(self, sd: Floats, phi: Floats) -> Floats:
        return self.size * np.log(phi / sd**2) + self._pencil.log_det((1 - phi) / phi)
