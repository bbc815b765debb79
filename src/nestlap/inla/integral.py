"""A rule over the hyperparameters, with what later steps need to know of it."""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.evaluator import Corrected
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule


class Integral(NamedTuple):
    rule: Rule
    peaks: list[Peak]
    #: Points already evaluated that are enough to average the latent field over, if there are.
    design: Floats | None
    description: str
    #: With a design: its largest standardised third or fourth derivative.
    departure: float = 0.0

    def is_design(self, found: Corrected) -> bool:
        """Whether these are the points of the design, all of them."""
        return self.design is not None and np.array_equal(self.design, found.components.theta)
