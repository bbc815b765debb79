"""Design, terms and likelihood as one exact, fully normalised density."""

from nestlap.joint.density import JointDensity
from nestlap.joint.parameters import Setting
from nestlap.joint.term import Term

__all__ = ["JointDensity", "Setting", "Term"]
