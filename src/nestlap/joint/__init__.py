"""Effects and blocks of observations as one exact, fully normalised density."""

from nestlap.joint.density import JointDensity
from nestlap.joint.observations import Effect, Loading, Observations, Predictor
from nestlap.joint.parameters import Setting
from nestlap.joint.residuals import CorrelatedGaussian
from nestlap.joint.term import Term

__all__ = [
    "CorrelatedGaussian",
    "Effect",
    "JointDensity",
    "Loading",
    "Observations",
    "Predictor",
    "Setting",
    "Term",
]
