"""Prior distributions, and the hyperparameters that carry them."""

from nestlap.priors.base import Prior
from nestlap.priors.complexity import PCCorrelation, PCPersistence, PCPhi, PCRange, PCSd
from nestlap.priors.family_complexity import PCDegrees, PCDispersion, PCWeibull
from nestlap.priors.fixed import Fixed
from nestlap.priors.hyperparameter import CORRELATION, POSITIVE, REAL, UNIT, Hyperparameter
from nestlap.priors.standard import (
    LKJ,
    Beta,
    Cauchy,
    Exponential,
    FisherNormal,
    Flat,
    Gamma,
    GammaPrecision,
    HalfNormal,
    HalfT,
    InverseGamma,
    LogFlat,
    LogitNormal,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)

__all__ = [
    "CORRELATION",
    "LKJ",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Beta",
    "Cauchy",
    "Exponential",
    "FisherNormal",
    "Fixed",
    "Flat",
    "Gamma",
    "GammaPrecision",
    "HalfNormal",
    "HalfT",
    "Hyperparameter",
    "InverseGamma",
    "LogFlat",
    "LogNormal",
    "LogitNormal",
    "Normal",
    "PCCorrelation",
    "PCDegrees",
    "PCDispersion",
    "PCPersistence",
    "PCPhi",
    "PCRange",
    "PCSd",
    "PCWeibull",
    "Prior",
    "StudentT",
    "Uniform",
]
