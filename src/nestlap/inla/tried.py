"""The points θ at which the field has been worked out so far."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError
from nestlap.inla import plan
from nestlap.inla.corrected import Corrected
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart


class Tried:
    def __init__(self, d: int) -> None:
        self.theta, self._failed = np.zeros((0, d)), np.zeros(0, bool)
        self._found: Corrected | None = None
        #: How many points each round of the check has taken.
        self.rounds: list[int] = []

    def __len__(self) -> int:
        return len(self.theta)

    def add(self, found: Corrected) -> None:
        good = found.succeeded(plan.MOST_RESIDUAL)
        self.theta = np.concatenate([self.theta, found.theta])
        self._failed = np.append(self._failed, ~good)
        found = found if good.all() else found.take(np.flatnonzero(good))
        self._found = found if self._found is None else Corrected.joined([self._found, found])

    @property
    def succeeded(self) -> Floats:
        return self.theta[~self._failed]

    @property
    def kept(self) -> Corrected:
        """The field at those that succeeded."""
        if self._found is None or not len(self._found.laplace):
            raise ConvergenceError(
                "The approximation of the latent field broke down all over the posterior. Use more "
                "informative priors, or simplify the model."
            )
        return self._found

    def drop_gradients(self) -> None:
        self._found = self.kept._replace(gradient=self.kept.gradient[:, :0])

    def failed_share(self, rounds: int) -> float:
        """Of the points of the last rounds."""
        count = sum(self.rounds[-rounds:])
        return float(self._failed[-count:].mean()) if count else 0.0

    def failed_mass(self, rule: Rule) -> float:
        """Of the rule's points that lie nearest to one that failed."""
        if not self._failed.any():
            return 0.0
        return float(rule.weights @ self._failed[Chart.of(rule).nearest(self.theta)])
