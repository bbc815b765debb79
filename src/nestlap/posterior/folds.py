"""Leaving out a few large groups, by factoring the precision again without each one's sites."""

from concurrent.futures import Executor
from itertools import product
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.inla.posterior import Posterior
from nestlap.joint import JointDensity
from nestlap.linalg import Products
from nestlap.posterior.scores import RowSites
from nestlap.runtime.executors import MOST_THREADS, Workers


class Cavities(NamedTuple):
    """In each component: four figures of each group, and each row's cavity.

    For the product s of a group's sites, the figures are Var log s, log E[s], log E[1/s], and the
    share of precision that is left without it.
    """

    figures: Floats
    shift: Floats
    variance: Floats


class _Folds:
    """What a worker holds. The components travel with the tasks, a few at a time."""

    def __init__(self, joint: JointDensity, labels: Ints) -> None:
        self.joint = joint
        self.members = [np.flatnonzero(labels == group) for group in range(labels.max() + 1)]
        self.rows = [Products(joint.design.take(own), joint.pattern) for own in self.members]

    def without(self, task: tuple[int | None, Floats, Floats, Floats]) -> tuple[Floats, ...]:
        """2 log E[1/s] less the whole log determinant, and the cavities of the group's rows.

        With no group, it gives that log determinant alone.
        """
        joint, (group, coefficients, precision, slope) = self.joint, task
        with np.errstate(all="ignore"):
            if group is None:
                return (joint.factor(coefficients, joint.gram(precision)).log_det,)
            inside, rows, others = self.members[group], self.rows[group], precision.copy()
            others[:, inside] = 0
            rest = joint.factor(coefficients, joint.gram(others))
            pulled = rest.solve(slope := rows.design.transposed(slope[:, inside]))
            variance = rows.variances(rest.covariance) + 1e-100
            return np.vecdot(slope, pulled) - rest.log_det, -rows.design.times(pulled), variance


def refactored(
    posterior: Posterior, sites: RowSites, labels: Ints, executor: Executor | None
) -> Cavities:
    """Only the figures of a group's absence are given. Each group at each θ is one task."""
    joint, components = posterior.joint, posterior.full_components
    folds, coefficients = _Folds(joint, labels), joint.parameters.at(components.theta).coefficients
    precision = np.hstack([sites.precision, components.precision[:, len(labels) :]])
    count, batches = len(folds.members), posterior.batches(4 * joint.design.count)
    pairs = list(product(batches, [None, *range(count)]))
    tasks = [(group, coefficients[k], precision[k], sites.slope[k]) for k, group in pairs]
    seconds = len(components) * count * posterior.costs.laplace
    results = Workers(executor, folds, MOST_THREADS).map(_Folds.without, tasks, seconds=seconds)

    figures, whole = np.full((4, len(components), count), np.nan), np.empty(len(components))
    shift, variance = np.empty((2, *sites.mean.shape))
    for (batch, group), result in zip(pairs, results, strict=True):
        if group is None:
            (whole[batch],) = result
            continue
        at = batch, folds.members[group]
        rest, shift[at], variance[at] = result
        figures[2, batch, group] = (whole[batch] + rest) / 2
        figures[3, batch, group] = (sites.variance[at] / variance[at]).min(axis=1)
    return Cavities(figures, shift, variance)
