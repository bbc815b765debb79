"""What follows from a fitted posterior, on arrays: marginals, draws, predictions and scores."""

from nestlap.posterior.marginals import LatentMarginals

__all__ = ["LatentMarginals"]
