"""JZS Bayes factors by deterministic quadrature, on arrays."""

from nestlap.jzs.quadrature.design import Design
from nestlap.jzs.quadrature.effect_size import Correlation, EffectSize, Region, StandardisedMean
from nestlap.jzs.quadrature.gram import Block
from nestlap.jzs.quadrature.one_g import Regressions, t_test
from nestlap.jzs.quadrature.rules import Estimate

__all__ = [
    "Block",
    "Correlation",
    "Design",
    "EffectSize",
    "Estimate",
    "Region",
    "Regressions",
    "StandardisedMean",
    "t_test",
]
