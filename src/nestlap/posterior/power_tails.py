"""Coefficients whose posterior keeps the tail of a t prior, because the data do not bound them."""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.joint import JointDensity, Term

#: Changes in the predictor, between which a likelihood that bounds a coefficient still falls.
_FAR = np.array([[1e2, 1e3], [-1e2, -1e3]])


def element_tail_indices(joint: JointDensity, term: Term) -> Floats:
    """For each element that users see, the order from which its moments are infinite.

    This looks along each coefficient with a t prior, with those of all other priors held.
    """
    elements = joint.elements(term)
    indices = np.full(elements.count, math.inf)
    family = joint.parameters.family_values(joint.parameters.start[None])
    for _, direction, prior in term.latent.heavy_tails():
        x = np.zeros((1, joint.layout.size))
        x[0, joint.layout.spans[term.name]] = direction
        change = joint.design.times(x)[0, joint.data_lines]
        change = np.where(np.abs(change) > 1e-9 * np.abs(change).max(), change, 0)
        least = np.abs(change[change != 0]).min(initial=math.inf)
        eta = joint.offset[joint.data_lines] + _FAR.reshape(-1, 1) * (change / least)
        with np.errstate(all="ignore"):
            near, far = joint.family.log_kernel(joint.data, eta, *family).sum(-1).reshape(2, 2).T
            if (far - near > -0.1).any():
                moved = np.abs(elements.times(x)[0])
                indices = np.where(moved > 1e-9 * moved.max(), np.fmin(indices, prior.df), indices)
    return indices
