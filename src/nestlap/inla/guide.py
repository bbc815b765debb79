"""A posterior of θ that is just good enough to shape a sampler's coordinates."""

from contextlib import suppress

import numpy as np

from nestlap.errors import ConvergenceError
from nestlap.inla import plan
from nestlap.inla.explore import explore
from nestlap.inla.importance import needs_sampling
from nestlap.inla.posterior import Posterior
from nestlap.joint import JointDensity
from nestlap.runtime.threads import one_blas_thread


def guide_for(joint: JointDensity) -> Posterior:
    """Laplace's, unless a correction may move it far or it may have overlooked a mode."""
    if joint.exact or not joint.parameters.count:
        return explore(joint, "gaussian")
    with one_blas_thread(), np.errstate(all="ignore"):
        # Rows with several predictors are sampled for their skewness alone.
        may_split = not joint.coupled and needs_sampling(joint)
    if not may_split:
        with suppress(ConvergenceError):
            accuracy = (rough := explore(joint, "gaussian")).accuracy
            sound = accuracy.shortfall(joint.design.count) <= 1
            if sound and accuracy.approximation_error < plan.MOST_GUIDE_TERM:
                return rough
    return explore(joint)
