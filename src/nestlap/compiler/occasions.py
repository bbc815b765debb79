"""The subject and the visit of each row, for residuals that are correlated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.compiler.structured.grid import Clock
from nestlap.formula import Expression, Scope


@dataclass(frozen=True, eq=False)
class Occasions:
    """Reads each row's subject, and its visit: a time on the `clock`, or one of the `levels`."""

    subject: Expression | None
    visit: Expression | None
    subjects: list[str]
    levels: list[str]
    clock: Clock | None

    @property
    def expressions(self) -> list[Expression]:
        return [e for e in (self.subject, self.visit) if e]

    def read(self, scope: Scope) -> Floats:
        """Two lines. Without its column, a new row is a new subject, or its visit is NaN."""

        def given(expression: Expression) -> bool:
            known = (scope.fitted or scope).table
            return all(c in scope.table for c in expression.columns(known, scope.context))

        rows = np.arange(len(scope.table))
        subjects: Any = len(self.subjects) + rows if self.subject else 0 * rows
        if self.subject and given(self.subject):
            subjects = scope.labels(self.subject).codes_in(self.subjects)[0]
        visits: Any = np.full(len(rows), np.nan)
        if self.visit is None:  # every row is a visit of its own
            visits = -1.0 - rows if scope.fitted else rows
        elif given(self.visit) and self.clock:
            visits = self.clock.read(scope)
        elif given(self.visit):
            visits = scope.labels(self.visit).codes_in(self.levels)[0]
        return np.array([subjects, visits], dtype=float)
