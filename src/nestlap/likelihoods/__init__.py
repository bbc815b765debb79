"""Observation models: the density of a response given its linear predictor."""

from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood
from nestlap.likelihoods.binomial import Binomial
from nestlap.likelihoods.continuous import Gamma, LogNormal, StudentT
from nestlap.likelihoods.counts import NegativeBinomial, Poisson, ZeroInflated
from nestlap.likelihoods.gaussian import Gaussian
from nestlap.likelihoods.hurdles import Hurdle, ZeroTruncated
from nestlap.likelihoods.multinomial import Multinomial
from nestlap.likelihoods.ordinal import Ordinal
from nestlap.likelihoods.proportions import Beta, BetaBinomial
from nestlap.likelihoods.survival import (
    Exponential,
    IntervalExponential,
    PiecewiseExponential,
    Weibull,
)

__all__ = [
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Derivatives",
    "Exponential",
    "Gamma",
    "Gaussian",
    "GaussianSite",
    "Hurdle",
    "IntervalExponential",
    "Likelihood",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "PiecewiseExponential",
    "Poisson",
    "StudentT",
    "Weibull",
    "ZeroInflated",
    "ZeroTruncated",
]
