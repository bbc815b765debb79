"""The latent field at one θ: its mode, a Gaussian approximation, and corrections of it."""

from nestlap.joint import JointDensity
from nestlap.laplace.approximation import Approximation, Sites
from nestlap.laplace.conjugate import Conjugate
from nestlap.laplace.mode import AtMode
from nestlap.laplace.newton import Newton

__all__ = ["Approximation", "AtMode", "Conjugate", "Newton", "Sites", "laplace_for"]


def laplace_for(joint: JointDensity, inexact: bool = False) -> Conjugate | Newton:
    """What gives the Laplace approximation of this model: `.at(theta)` for a batch of points."""
    return Conjugate(joint) if joint.exact else Newton(joint, inexact)
