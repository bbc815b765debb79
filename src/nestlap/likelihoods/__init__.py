"""Observation models: the density of a response given its linear predictor."""

from nestlap.likelihoods.accelerated import LogLogistic, LogNormalTimes
from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood
from nestlap.likelihoods.binomial import Binomial
from nestlap.likelihoods.continuous import Gamma, LogNormal, StudentT
from nestlap.likelihoods.counts import NegativeBinomial, Poisson, ZeroInflated
from nestlap.likelihoods.gaussian import Gaussian
from nestlap.likelihoods.hurdles import Hurdle, ZeroTruncated
from nestlap.likelihoods.multinomial import Multinomial
from nestlap.likelihoods.ordered_beta import OrderedBeta
from nestlap.likelihoods.ordinal import Ordinal
from nestlap.likelihoods.proportions import Beta, BetaBinomial
from nestlap.likelihoods.relinked import Relinked
from nestlap.likelihoods.survival import (
    Exponential,
    IntervalExponential,
    PiecewiseExponential,
    Weibull,
)
from nestlap.likelihoods.tweedie import Tweedie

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
    "LogLogistic",
    "LogNormal",
    "LogNormalTimes",
    "Multinomial",
    "NegativeBinomial",
    "OrderedBeta",
    "Ordinal",
    "PiecewiseExponential",
    "Poisson",
    "Relinked",
    "StudentT",
    "Tweedie",
    "Weibull",
    "ZeroInflated",
    "ZeroTruncated",
]
