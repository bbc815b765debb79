"""A method for the latent field, and what it gives at some points θ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.inla.components import Components
from nestlap.laplace.clusters import Partition
from nestlap.laplace.propagation import HeadStart
from nestlap.laplace.unclustered import Draws


@dataclass(frozen=True)
class Method:
    """How the latent field is approximated at every θ."""

    #: exact, gaussian, laplace, expansion or ep.
    name: str
    non_gaussianity: float = 0.0
    #: A correction that the pilot has shown to be the same at every θ, and an error likewise.
    constant: float | None = None
    error: float = 0.0
    #: A bound on the constant's derivative in θ.
    drift: float = 0.0
    clusters: Partition | None = None
    #: Whether Laplace's density over θ is a fair guide to the corrected one. Rows of negative
    #: curvature can put spikes into it, and a large correction can cancel its cliffs.
    near_laplace: bool = True
    #: How far that density rises above its modes where some rows are fitted exactly. The field has
    #: countless modes there, which no rule can follow, so a design counts that mass as lost.
    spike: float = 0.0
    head_start: HeadStart | None = None
    #: How many pairs of draws make up, at each θ, for what the layers of clusters miss.
    pairs: int = 0
    #: If the expansion does without clusters: what it takes instead.
    unclustered: Draws | None = None

    @property
    def varies(self) -> bool:
        """Whether it has a correction that depends on θ."""
        return self.name in ("expansion", "ep") and self.constant is None


class Corrected(NamedTuple):
    """The result at some points, with what is known of its accuracy at each."""

    components: Components
    laplace: Floats
    #: To add to the Laplace log density.
    correction: Floats
    #: The log density as far as its gradient is known: that of Laplace's method or of expectation
    #: propagation, whichever was used. The gradient has no columns unless it was asked for.
    leading: Floats
    gradient: Floats
    #: The size of what an expansion leaves out.
    error: Floats
    non_gaussianity: Floats
    #: How far expectation propagation was from its fixed point.
    residual: Floats

    @classmethod
    def joined(cls, parts: Sequence["Corrected"]) -> "Corrected":
        components, *figures = zip(*parts, strict=True)
        return cls(Components.joined(components), *map(np.concatenate, figures))

    @property
    def theta(self) -> Floats:
        return self.components.theta

    def take(self, points: Ints | slice) -> "Corrected":
        return Corrected(self.components[points], *(part[points] for part in self[1:]))

    def succeeded(self, most_residual: float) -> Bools:
        sums = self.laplace + self.correction + self.gradient.sum(-1) + self.components.mean.sum(-1)
        return np.isfinite(sums) & (self.residual <= most_residual)
