"""Which factors vary within subjects, and the random slopes that follow from that."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from nestlap.formula import Scope
from nestlap.formula.jzs_coding import Effects, RandomEffects
from nestlap.formula.variables import FactorVariable, Variable
from nestlap.tables import Labels, cross


def within_factors(subjects: Labels, fixed: Sequence[Effects], scope: Scope) -> list[Variable]:
    """The factors that have more than one level for some subject."""
    variables = {v.expression.text: v for term in fixed for v in term.variables}
    return [
        variable
        for variable in variables.values()
        if isinstance(variable, FactorVariable)
        and cross([subjects, scope.labels(variable.expression)]).count > subjects.count
    ]


def subject_terms(
    subject: RandomEffects, fixed: Sequence[Effects], scope: Scope, highest: bool = False
) -> list[RandomEffects]:
    """The subjects' intercept, and their slope on every product of within-subject factors.

    With one observation a cell, the product of them all is the residual, and is left out unless
    `highest` is set.
    """
    within = within_factors(subject.groups, fixed, scope)
    cells = cross([subject.groups, *(scope.labels(factor.expression) for factor in within)])
    has_repeats = cells.count < len(scope.table)
    orders = max(1, len(within) + (highest or has_repeats))
    label = ":".join(factor.text for factor in subject.factors)
    slopes = [Effects(chosen) for order in range(orders) for chosen in combinations(within, order)]
    return [
        replace(subject, name=f"{label}:{slope.name}" if slope.variables else label, within=slope)
        for slope in slopes
    ]
