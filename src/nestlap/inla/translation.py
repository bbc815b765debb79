"""Moving a very narrow posterior to where its correction puts it, with no new evaluations.

The correction grows with the rows as the sd of θ shrinks, so in a huge model it moves θ by several
sds, yet by very little. Over that distance the correction is linear and the density is Gaussian,
and their product is the same Gaussian in another place.
"""

from dataclasses import replace

import numpy as np

from nestlap.inla.evaluator import Corrected
from nestlap.inla.integral import Integral

#: The longest move in θ over which the latent field counts as linear.
_LONGEST = 0.03
#: The share of the move by which the curvature that is left out may misplace θ. The correction
#: itself is less accurate than that.
_TOLERANCE = 0.02


def translated(integral: Integral, found: Corrected) -> tuple[Integral, Corrected] | None:
    """Both with the correction taken in; None unless the design shows that this is accurate."""
    design, peak = integral.design, integral.peaks[0]
    if design is None or not integral.is_design(found) or found.components.propagated:
        return None
    apart = design - design[0]
    to_slope = np.linalg.pinv(apart)  # the design is symmetric, so this ignores a constant
    slope = to_slope @ found.correction
    shift = peak.covariance @ slope
    moved = float(np.sqrt(slope @ shift))
    # The other points lie two sds or more out, where a curvature c leaves a residual of 2c.
    curvature = np.abs(found.correction - found.correction[0] - apart @ slope).max() / 2
    error = float(curvature) + integral.departure * moved / 2
    if not (error < _TOLERANCE and np.abs(shift).max() < _LONGEST):
        return None
    lift = found.correction[0] + slope @ (peak.point - design[0]) + moved**2 / 2
    rule = replace(integral.rule, points=integral.rule.points + shift)
    peak = replace(peak, point=peak.point + shift, log_density=peak.log_density + lift)
    return (
        integral._replace(rule=rule.reweighted(lift), peaks=[peak]),
        found._replace(
            components=found.components.moved(shift @ to_slope),
            correction=found.correction + slope @ shift,
            error=found.error + error * moved**2,
        ),
    )
