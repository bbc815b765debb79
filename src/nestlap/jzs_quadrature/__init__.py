"""JZS Bayes factors by deterministic quadrature, on arrays."""

from nestlap.jzs_quadrature.design import Design
from nestlap.jzs_quadrature.effect_size import Correlation, EffectSize, Region, StandardisedMean
from nestlap.jzs_quadrature.gram import Block
from nestlap.jzs_quadrature.one_g import Regressions, t_test
from nestlap.jzs_quadrature.rules import Estimate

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
