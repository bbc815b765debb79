"""How much t priors on coefficients matter, which decides the method for the field."""

from nestlap.arrays import Floats
from nestlap.joint import JointDensity
from nestlap.laplace import Newton


def prior_influence(joint: JointDensity, theta: Floats) -> float:
    """The largest posterior variance of such a coefficient, times its prior's peak precision.

    If that is small, the log prior is nearly quadratic over the posterior, and adds no mode.
    Derivatives at the mode cannot show this, since the prior's peak may lie a few sds away.
    """
    if joint.heavy_tails is None:
        return 0.0
    _, scale, df = joint.heavy_tails.y
    factor = Newton(joint, inexact=False).at(theta[None]).factor
    lines = joint.heavy_tails.design.toarray()
    variances = (factor.solve(lines[None])[0] * lines).sum(axis=1)
    return float((variances * (df + 1) / (df * scale**2)).max())
