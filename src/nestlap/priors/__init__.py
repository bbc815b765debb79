"""Prior distributions, and the hyperparameters that carry them."""

from nestlap.priors.base import Prior
from nestlap.priors.complexity import PCCorrelation, PCPersistence, PCPhi, PCRange, PCSd
from nestlap.priors.hyperparameter import CORRELATION, POSITIVE, REAL, UNIT, Hyperparameter
from nestlap.priors.standard import (
    LKJ,
    Beta,
    Exponential,
    Flat,
    Gamma,
    GammaPrecision,
    HalfNormal,
    HalfT,
    InverseGamma,
    LogFlat,
    LogNormal,
    Normal,
    Uniform,
)

__all__ = [
    "CORRELATION",
    "LKJ",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Beta",
    "Exponential",
    "Flat",
    "Gamma",
    "GammaPrecision",
    "HalfNormal",
    "HalfT",
    "Hyperparameter",
    "InverseGamma",
    "LogFlat",
    "LogNormal",
    "Normal",
    "PCCorrelation",
    "PCPersistence",
    "PCPhi",
    "PCRange",
    "PCSd",
    "Prior",
    "Uniform",
]
