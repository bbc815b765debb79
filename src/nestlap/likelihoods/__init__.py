"""Observation models: the density of a response given its linear predictor."""

from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.gaussian import Gaussian

__all__ = ["Derivatives", "Gaussian", "Likelihood"]
