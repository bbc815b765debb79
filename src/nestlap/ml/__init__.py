"""Maximum likelihood and REML."""

from nestlap.ml.maximum import Maximum, maximise

__all__ = ["Maximum", "maximise"]
