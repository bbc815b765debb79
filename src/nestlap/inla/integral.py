"""The posterior of θ as a rule, with the field at some of its points and what was checked."""

import math
from typing import NamedTuple

from nestlap.arrays import Floats
from nestlap.inla import plan
from nestlap.inla.corrected import Corrected
from nestlap.quadrature.check import Errors
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule, spread_of


class Integral(NamedTuple):
    rule: Rule
    peaks: list[Peak]
    errors: Errors
    #: The latent field at some points, and the weights under which they stand for the rule.
    found: Corrected
    weights: Floats
    description: str
    #: How many each round of the check took.
    fresh_points: tuple[int, ...] = ()
    #: Of the rule's points that lie nearest to one where the field's method failed.
    failed_mass: float = 0.0
    pareto_k: float = math.nan
    #: Whether the interpolated correction alone would raise a doubt, as it does if it has spikes.
    uneven: bool = False
    #: Whether it was given up, since Laplace's density is no guide to the corrected one.
    far_from_laplace: bool = False
    #: The height of a spike on which it was given up; see `Method.spike`.
    spike: float = 0.0
    #: What the `weights` miss of the coefficients; see `Weighted`.
    sd_miss: float = 0.0
    limit_miss: float = 0.0

    @property
    def suits_expansion(self) -> bool:
        moved = spread_of(self.found.correction, self.weights)
        size = float(self.weights @ self.found.non_gaussianity)
        return plan.expansion_holds(size, moved) and not self.uneven
