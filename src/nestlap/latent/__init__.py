"""Latent Gaussian models: the priors of coefficients, group effects and fields."""

from nestlap.latent.base import LatentModel
from nestlap.latent.iid import IID

__all__ = ["IID", "LatentModel"]
