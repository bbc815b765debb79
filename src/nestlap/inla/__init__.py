"""The INLA route: Laplace approximations of the latent field, integrated over θ."""

from nestlap.inla.explore import explore
from nestlap.inla.guide import guide_for
from nestlap.inla.posterior import Posterior

__all__ = ["Posterior", "explore", "guide_for"]
