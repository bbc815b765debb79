"""Default (JZS) Bayes factors for t-tests, correlations, ANOVA and regression, by quadrature."""

from nestlap.jzs.comparison import Comparison, compare
from nestlap.jzs.effects import EffectTest
from nestlap.jzs.factor import Evidence
from nestlap.jzs.factorial import anova
from nestlap.jzs.model_table import AnovaTable, ModelTable
from nestlap.jzs.samples import correlation, correlation_from_r, ttest, ttest_from_t
from nestlap.jzs.subsets import regression

__all__ = [
    "AnovaTable",
    "Comparison",
    "EffectTest",
    "Evidence",
    "ModelTable",
    "anova",
    "compare",
    "correlation",
    "correlation_from_r",
    "regression",
    "ttest",
    "ttest_from_t",
]
