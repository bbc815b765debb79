"""The work at batches of points θ: its division into tasks, and the tasks themselves."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.components import Components
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode, laplace_for
from nestlap.laplace.clusters import Layer, Partition, correlated_rows, row_correlations
from nestlap.laplace.corrections import Expansion, expand, refine
from nestlap.laplace.layers import term_layers
from nestlap.laplace.propagation import propagate
from nestlap.runtime.executors import Workers
from nestlap.runtime.progress import Progress
from nestlap.runtime.threads import turns

_recent_lock = threading.Lock()


class Corrected(NamedTuple):
    """The result at some points, with what is known of its accuracy at each."""

    components: Components
    laplace: Floats
    #: To add to the Laplace log density.
    correction: Floats
    error: Floats
    alarm: Floats
    residual: Floats


class _Engine:
    """What a worker holds."""

    def __init__(self, joint: JointDensity, costs: Costs) -> None:
        self.joint, self.laplace = joint, laplace_for(joint, inexact=not costs.cheap)
        self._capacity = costs.recent
        self._recent: dict[bytes, Approximation] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recent": {}}

    @cached_property
    def layers(self) -> list[Layer]:
        return term_layers(self.joint)

    def at(self, theta: Floats) -> Approximation:
        return self._recent.get(theta.tobytes()) or self.laplace.at(theta)

    def log_density(self, theta: Floats) -> Floats:
        kept = self._recent.get(theta.tobytes())
        return kept.log_density if kept else self.laplace.log_density(theta)

    def with_gradient(self, theta: Floats, follow: bool = False) -> tuple[Floats, Floats]:
        """The result is kept for a while, because a small design is visited again."""
        found = self.laplace.at(theta) if follow else self.at(theta)
        gradient = found.gradient()
        if follow:
            self.laplace.follow(found)
        with _recent_lock:
            recent = [item for item in self._recent.items() if item[0] != theta.tobytes()]
            self._recent = dict([*recent, (theta.tobytes(), found.lightened())][-self._capacity :])
        return found.log_density, gradient

    def expansion(self, theta: Floats) -> Expansion:
        mode = self.at(theta)
        assert isinstance(mode, AtMode)
        return expand(mode, self.layers)

    def corrected(self, theta: Floats, method: str, clusters: Partition | None) -> Corrected:
        found = self.at(theta)
        zero: Floats = np.zeros(len(theta))
        if not isinstance(found, AtMode):
            return Corrected(Components.exact(found), found.log_density, zero, zero, zero, zero)
        if method == "ep":
            refined = refine(found.with_rows(), clusters or self.layers)
            correction = refined.sites.log_density - found.log_density
            figures = correction, refined.error, zero, refined.residual
            return Corrected(Components.refined(refined), found.log_density, *figures)
        components = Components.at_mode(found, skewed=method != "gaussian")
        term = error = alarm = zero
        if method == "expansion":
            term, error, alarm, _ = expand(found, self.layers)
        # The term diverges where the alarm is loud; such points have little weight, or none.
        term = term / np.hypot(1, alarm**2)
        return Corrected(components, found.log_density, term, error, alarm, zero)

    def refined_density(self, theta: Floats, clusters: Partition | None) -> Floats:
        mode = self.at(theta)
        assert isinstance(mode, AtMode)
        return refine(mode.with_rows(), clusters or self.layers).sites.log_density


def _run(engine: _Engine, task: tuple[Any, ...]) -> Any:
    method, *arguments = task
    with turns.task(), np.errstate(all="ignore"):  # far points overflow, and are marked by NaN
        return method(engine, *arguments)


class Evaluator:
    """Evaluates any number of points, here or on an executor, with the same results."""

    def __init__(self, joint: JointDensity, executor: Executor | None, progress: Progress) -> None:
        self.joint, self.costs, self.progress = joint, Costs(joint), progress
        self._engine = _Engine(joint, self.costs)
        # The engine is pickled at the first task, when the search for modes has left it warm.
        self._workers = Workers(executor, self._engine, self.costs.threads)
        self._local = Workers(None, self._engine, self.costs.threads)
        self.evaluations = 0
        self._followed = joint.parameters.start[None]

    def _chunks(self, theta: Floats, refined: bool = False) -> list[Floats]:
        self.evaluations += len(theta)
        size = self.costs.batch(refined)
        return [theta[start : start + size] for start in range(0, len(theta), size)]

    def _map(self, method: Callable[..., Any], chunks: list[Floats], *arguments: Any) -> list[Any]:
        tasks = [(method, chunk, *arguments) for chunk in chunks]
        return self._workers.map(
            _run, tasks, lambda index: self.progress.advance(len(chunks[index]))
        )

    def searching(self, theta: Floats) -> tuple[Floats, Floats]:
        """Values and gradients in this process, which starts later points from the first."""
        others, results = self._chunks(theta), []
        if len(others) == 1 or not self.costs.exact:  # a Gaussian response needs no start
            self._followed = others.pop(0)
            results.append(self._engine.with_gradient(self._followed, follow=True))
        results += self._local.map(_run, [(_Engine.with_gradient, chunk) for chunk in others])
        self.progress.advance(len(theta))
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        return values, gradients

    def settle(self, theta: Floats) -> None:
        """Start all later evaluations from these points."""
        theta = theta[: self.costs.batch()]
        if not self.costs.exact and not np.array_equal(theta, self._followed[: len(theta)]):
            self.searching(theta)

    def rebalanced(self, theta: Floats) -> Floats:
        """A better start than this one, for the price of one evaluation."""
        found = self._engine.laplace.at(theta[None])
        self._engine.laplace.follow(found)
        self.evaluations += 1
        return found.rebalanced()[0]

    def log_density(self, theta: Floats) -> Floats:
        return np.concatenate(self._map(_Engine.log_density, self._chunks(theta)))

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        results = self._map(_Engine.with_gradient, self._chunks(theta))
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        return values, gradients

    def expansion(self, theta: Floats) -> Expansion:
        results = self._map(_Engine.expansion, self._chunks(theta))
        return Expansion(*map(np.concatenate, zip(*results, strict=True)))

    def refined_density(self, theta: Floats, clusters: Partition | None) -> Floats:
        """The log density with the thorough correction."""
        chunks = self._chunks(theta, refined=True)
        return np.concatenate(self._map(_Engine.refined_density, chunks, clusters))

    def clusters_at(self, theta: Floats) -> Partition | None:
        """In a small model, the clusters of rows that one point shows."""
        if not self.costs.all_pairs:
            return None
        mode = self._engine.laplace.at(theta[None])
        assert isinstance(mode, AtMode)
        sites, tilted, _ = propagate(mode.with_rows())
        return correlated_rows(np.nan_to_num(row_correlations(sites)[0]), tilted.skew[0])

    def corrected(self, theta: Floats, method: str, clusters: Partition | None = None) -> Corrected:
        results = self._map(
            _Engine.corrected, self._chunks(theta, method == "ep"), method, clusters
        )
        components, *figures = zip(*results, strict=True)
        return Corrected(Components.joined(components), *map(np.concatenate, figures))
