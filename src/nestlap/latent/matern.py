"""The Matérn field as the solution of a stochastic PDE on a mesh."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse, special

from nestlap.arrays import Floats, Sparse
from nestlap.latent.areal import components
from nestlap.latent.base import LatentModel
from nestlap.linalg.determinant import Determinant
from nestlap.linalg.pencil import Pencil
from nestlap.priors import Hyperparameter

#: The tensors whose weights are the two components of a stretch.
STRETCHES = np.array([[[1.0, 0], [0, -1]], [[0, 1], [1, 0]]])
#: Terms of the Legendre series that are summed before an integral takes over.
_DEGREES = 40
#: Of the waves that stand for an anisotropic field.
_DIRECTIONS = 8


@dataclass(frozen=True, eq=False)
class Matern(LatentModel):
    """Precision τ²·K N⁻¹ K, with K = κ²C + G (Lindgren, Rue and Lindström, 2011, with α = 2).

    C is the diagonal `mass` and G the `stiffness` of linear elements. The smoothness is
    ν = 2 − dimension/2, the range is √(8ν)/κ, and τ gives the marginal `sd` far from the boundary,
    or on a sphere of this `radius`. The variance N of the `noise` is C, unless a barrier has
    weighted both it and G by the square of the local range's share (Bakka and others, 2019).
    """

    mass: Floats
    stiffness: Sparse
    dimension: int
    sd: Hyperparameter
    range: Hyperparameter
    noise: Floats | None = None
    radius: float | None = None

    @property
    def size(self) -> int:
        return len(self.mass)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.range

    @property
    def noise_variances(self) -> Floats:
        return self.mass if self.noise is None else self.noise

    @property
    def _operators(self) -> list[Sparse]:
        """The matrices of which K is a weighted sum."""
        return [sparse.diags_array(self.mass, format="csr"), self.stiffness]

    def _weights(self, kappa2: Floats, *stretch: Floats) -> list[Floats | float]:
        return [kappa2, 1.0]

    def _operator_log_det(self, kappa2: Floats, *stretch: Floats) -> Floats:
        return self._pencil.log_det(kappa2)

    @cached_property
    def _pencil(self) -> Pencil:
        kappa2, _ = self.squared_scales(np.ones(()), np.array(self.range.start))
        nullity = int(components(self.stiffness).max()) + 1
        return Pencil(self.stiffness, self.mass, nullity, float(kappa2))

    def squared_scales(self, sd: Floats, length: Floats) -> tuple[Floats, Floats]:
        """κ² and τ²."""
        smoothness = 2 - self.dimension / 2
        kappa2 = 8 * smoothness / length**2
        constant = math.gamma(smoothness) / (4 * math.pi) ** (self.dimension / 2)
        if self.radius is not None:
            constant = constant * _sphere_over_plane(kappa2 * self.radius**2)
        # At so long a range the field is one constant, whose precision τ²κ⁴ is kept exactly.
        held = np.maximum(kappa2, self.least_kappa2)
        return held, constant / (kappa2**smoothness * sd**2) * (kappa2 / held) ** 2

    def structures(self) -> list[Sparse]:
        inverse = sparse.diags_array(1 / self.noise_variances)
        pairs = combinations_with_replacement(self._operators, 2)
        products = ((a @ inverse @ b, a is b) for a, b in pairs)
        return [sparse.csr_array(each if same else each + each.T) for each, same in products]

    def at_waves(self, densities: Floats) -> Floats:
        """Each structure's value at waves of unit mass: (structures, densities, directions).

        A wave's density is the number of longer ones, for each unit of length or area.
        """
        squares = (np.pi * densities) ** 2 if self.dimension == 1 else 4 * np.pi * densities
        pairs = combinations_with_replacement(self._symbols(squares[:, None]), 2)
        return np.array([a * b * (1 if a is b else 2) for a, b in pairs])

    def _symbols(self, squares: Floats) -> list[Floats]:
        """The operators' values at waves of these squared frequencies."""
        return [np.ones_like(squares), squares]

    def coefficients(self, sd: Floats, length: Floats, *stretch: Floats) -> list[Floats]:
        kappa2, tau2 = self.squared_scales(sd, length)
        pairs = combinations_with_replacement(self._weights(kappa2, *stretch), 2)
        return [tau2 * a * b for a, b in pairs]

    def log_det(self, sd: Floats, length: Floats, *stretch: Floats) -> Floats:
        kappa2, tau2 = self.squared_scales(sd, length)
        operator = self._operator_log_det(kappa2, *stretch)
        return self.size * np.log(tau2) + 2 * operator - np.log(self.noise_variances).sum()

    @cached_property
    def least_kappa2(self) -> float:
        """Below this, the κ⁴ part of the precision is lost in the rounding of the rest."""
        rest = np.sum(self.stiffness.diagonal() ** 2 / self.noise_variances)
        return 1e-7 * math.sqrt(rest / np.sum(self.mass**2 / self.noise_variances))


def _sphere_over_plane(kappa2: Floats) -> Floats:
    """The ratio of the variances: κ² Σ (2l + 1)/(κ² + l(l + 1))², on the unit sphere."""
    degree = np.arange(_DEGREES)
    head = np.sum((2 * degree + 1) / (kappa2[..., None] + degree * (degree + 1)) ** 2, axis=-1)
    rest = 1 / (kappa2 + _DEGREES**2 - 0.25)
    return kappa2 * (head + rest + rest**2 * (1 - 4 * _DEGREES**2 * rest) / 12)


@dataclass(frozen=True, eq=False, kw_only=True)
class AnisotropicMatern(Matern):
    """G has the tensor exp([[a, b], [b, −a]]) between its gradients, for the `stretch` (a, b).

    The range is then the geometric mean of the longest and the shortest. Their ratio is
    exp √(a² + b²), and the longest is at half the angle of (a, b). `skews` are the stiffnesses
    under the two `STRETCHES`. The angle is reported within 90 degrees of that of the start.
    """

    skews: tuple[Sparse, ...]
    stretch: tuple[Hyperparameter, ...]
    #: The names of the ratio and the angle.
    names: tuple[str, ...] = ("ratio", "angle")

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.range, *self.stretch

    @property
    def _operators(self) -> list[Sparse]:
        return [*super()._operators, *self.skews]

    def _weights(self, kappa2: Floats, *stretch: Floats) -> list[Floats | float]:
        size = np.hypot(*stretch)
        sinh_over_size = (special.exprel(size) + special.exprel(-size)) / 2
        return [kappa2, np.cosh(size), *(sinh_over_size * part for part in stretch)]

    def _symbols(self, squares: Floats) -> list[Floats]:
        doubled = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
        plain = super()._symbols(squares.repeat(_DIRECTIONS, axis=1))
        return [*plain, squares * np.cos(doubled), squares * np.sin(doubled)]

    @cached_property
    def _operator(self) -> Determinant:
        return Determinant(self._operators, np.zeros((0, self.size)), self.null_space())

    def _operator_log_det(self, kappa2: Floats, *stretch: Floats) -> Floats:
        weights = np.broadcast_arrays(*self._weights(kappa2, *stretch))
        return self._operator.log_det(np.stack(weights, axis=-1, dtype=float))

    def derived(self, sd: Floats, length: Floats, a: Floats, b: Floats) -> dict[str, Floats]:
        start = np.angle(complex(*(part.start for part in self.stretch)))
        doubled = start + np.angle((a + 1j * b) * np.exp(-1j * start))
        return {self.names[0]: np.exp(np.hypot(a, b)), self.names[1]: np.degrees(doubled) / 2}


def unstretching(a: float, b: float) -> Floats:
    """The map of the plane, which keeps areas, after which a stretched field is isotropic."""
    values, vectors = np.linalg.eigh(a * STRETCHES[0] + b * STRETCHES[1])
    return vectors * np.exp(-values / 2) @ vectors.T
