"""The checks that read a fit's marginals, and so come after it."""

from dataclasses import replace

import numpy as np

from nestlap.inla import Posterior
from nestlap.inla.field_check import points_along
from nestlap.posterior.marginal_check import check_marginals
from nestlap.posterior.other_modes import other_mode
from nestlap.runtime.threads import one_blas_thread


def checked(posterior: Posterior) -> Posterior:
    """With what they find in its `accuracy`. Exact fields and particles need none."""
    joint, components, accuracy = posterior.joint, posterior.components, posterior.accuracy
    if joint.exact or components.sampled:
        return posterior
    with one_blas_thread(), np.errstate(all="ignore"):
        if components.propagated:
            # The tails of a marginal come mostly from the points with the larger variances.
            (point,), _ = points_along(joint, components, posterior.weights, (0.3,))
            accuracy = replace(accuracy, marginals=check_marginals(posterior, point))
        if (other := other_mode(posterior)).sought:
            accuracy = replace(accuracy, other_mode=other)
    return posterior if accuracy is posterior.accuracy else replace(posterior, accuracy=accuracy)
