"""The work at batches of points θ, divided into tasks for this process or an executor."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from nestlap.arrays import Bools, Floats, squared_distances
from nestlap.inla import plan
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.costs import Costs
from nestlap.inla.worker import Worker, run_task
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode
from nestlap.laplace.clusters import Partition, correlated_rows, row_correlations
from nestlap.laplace.corrections import Expansion
from nestlap.laplace.information import rough_curvature
from nestlap.laplace.propagation import HeadStart, propagate
from nestlap.laplace.row_pairs import misses, second_order
from nestlap.laplace.termwise import Termwise
from nestlap.laplace.unclustered import Unclustered
from nestlap.quadrature.peaks import LAST_STEP
from nestlap.runtime.executors import Workers
from nestlap.runtime.progress import Progress


def _beside(first: Floats, second: Floats) -> bool:
    return first.shape == second.shape and np.abs(first - second).max(initial=0) < LAST_STEP


class Evaluator:
    """Evaluates any number of points, here or on an executor, with the same results."""

    def __init__(
        self,
        joint: JointDensity,
        executor: Executor | None,
        progress: Progress,
        whole: Costs | None = None,
    ) -> None:
        self.joint, self.costs, self.progress = joint, Costs(joint, whole), progress
        self._worker = Worker(joint, self.costs)
        self._workers = Workers(executor, self._worker, self.costs.threads)
        self.evaluations = 0
        #: The points that the search for modes has passed, each followed by its log density.
        self.trail = [np.zeros((0, len(joint.parameters.start) + 1))]
        self._followed = joint.parameters.start[None]
        #: During the search, the approximation there with all of its factor, and its gradient.
        self._last: tuple[Approximation, Floats] | None = None
        self._rows, self._outlines = dict[bytes, int](), np.zeros((0, 1 + joint.pattern.border))

    def _chunks(self, theta: Floats, size: int | None = None) -> list[Floats]:
        self.evaluations += len(theta)
        size = size or self.costs.batch()
        return [theta[start : start + size] for start in range(0, len(theta), size)]

    def _map(
        self,
        method: Callable[..., Any],
        chunks: list[Floats],
        *arguments: Any,
        refined: bool = False,
    ) -> list[Any]:
        tasks = [(method, chunk, *arguments) for chunk in chunks]
        seconds = sum(map(len, chunks)) * (self.costs.refined if refined else self.costs.laplace)
        return self._workers.map(
            run_task, tasks, lambda index: self.progress.advance(len(chunks[index])), seconds
        )

    def _moved_start(self) -> None:
        if not self.costs.exact:
            self._workers.outdate()

    def searching(self, theta: Floats, follow: bool = True) -> tuple[Floats, Floats]:
        """Values and gradients. To `follow` is to start later points from the first of these."""
        others, results, self._last = self._chunks(theta), [], None
        if follow and (len(others) == 1 or not self.costs.exact):  # exact points need no start
            self._followed = others.pop(0)
            self._last = self._worker.follow(self._followed)
            results.append((self._last[0].log_density, self._last[1]))
            self.progress.advance(len(self._followed))
            self._moved_start()
        results += self._map(Worker.with_gradient, others)
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        self.trail.append(np.column_stack([theta, values]))
        return values, gradients

    def rough_curvature(self) -> Floats:
        """At the one point that `searching` was last given; see `average_information`."""
        assert self._last
        return rough_curvature(*self._last)[None]

    def settle(self, theta: Floats) -> None:
        """Start all later evaluations from these points."""
        theta = theta[: self.costs.batch()]
        if not self.costs.exact and not _beside(theta, self._followed[: len(theta)]):
            self.searching(theta)
        self._last = None

    def border_variances(self, theta: Floats) -> Floats:
        """Of the dense elements at one point, which costs nothing if the search ended there."""
        for found in self._worker.latest.values():
            if _beside(found.theta[0], theta):
                return self.joint.pattern.split(found.factor.covariance)[2][0].diagonal()
        return self.outline(theta[None])[0, 1:]

    def termwise(self, theta: Floats, wanted: Bools) -> Termwise:
        def at(solves: bool) -> Approximation:
            return (self._worker.factored_at if solves else self._worker.at)(theta[None])

        return Termwise(self.joint, wanted, at)

    def at(self, theta: Floats) -> Approximation:
        """Laplace's approximation at one batch. Of its factor, only the covariance may be left."""
        self.evaluations += len(theta) * (theta.tobytes() not in self._worker.latest)
        return self._worker.at(theta)

    def rebalanced(self, theta: Floats) -> Floats:
        """A better start than this one, for the price of one evaluation."""
        found = self._worker.laplace.at(theta[None])
        self._worker.laplace.follow(found)
        self._moved_start()
        self.evaluations += 1
        return found.rebalanced()[0]

    def log_density(self, theta: Floats) -> Floats:
        return self.outline(theta)[:, 0]

    def outline(self, theta: Floats) -> Floats:
        """Laplace's log density, and then the dense elements' variances. No point is done twice."""
        keys = (
            np.ascontiguousarray(theta).view(f"V{theta[0].nbytes}").ravel().tolist()
            if theta.size
            else [b""]
        )
        known = len(self._rows)
        # A new point gets the next free row, since the length is read as each key comes.
        rows = np.fromiter(map(self._rows.setdefault, keys, iter(self._rows.__len__, -1)), np.intp)
        if len(new := np.flatnonzero(np.diff(np.maximum.accumulate(np.append(known - 1, rows))))):
            if marginal := self.costs.marginal_for(len(new)):
                found = self._map(Worker.quick_outline, self._chunks(theta[new], marginal.batch))
            else:
                self._start_among(theta[new])
                found = self._map(Worker.outline, self._chunks(theta[new]))
            self._outlines = np.concatenate([self._outlines, *found])
        return self._outlines.take(rows, axis=0)

    def _start_among(self, theta: Floats) -> None:
        """Follow the most scattered points, since from the mode a far one takes dozens of steps."""
        fewest, most = plan.STARTS
        count = min(len(theta) // plan.POINTS_A_START, self.costs.batch(), most)
        if self.costs.exact or count < fewest:
            return
        starts, gaps = [*self._followed], squared_distances(theta, self._followed).min(axis=1)
        for _ in range(count):
            starts.append(theta[gaps.argmax()])
            np.minimum(gaps, squared_distances(theta, starts[-1][None])[:, 0], out=gaps)
        self._worker.laplace.follow(self._worker.laplace.at(np.array(starts)))
        self._moved_start()

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        results = self._map(Worker.with_gradient, self._chunks(theta))
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        return values, gradients

    def expansion(self, theta: Floats) -> Expansion:
        results = self._map(Worker.expansion, self._chunks(theta))
        return Expansion(*map(np.concatenate, zip(*results, strict=True)))

    @property
    def clusters(self) -> list[Partition]:
        """The rows that share an effect, for each sparse term; finest first."""
        return [layer.clusters for layer in self._worker.layers]

    def unclustered_at(self, theta: Floats) -> Unclustered | None:
        """If its bound is small. Where points are cheap, so are their clusters."""
        if self.costs.cheap:
            return None
        mode = self._worker.at(theta[None])
        assert isinstance(mode, AtMode)
        found = Unclustered(mode)
        return found if found.non_gaussianity[0] < plan.MOST_BOUND[0] else None

    def confirms_expansion(self, theta: Floats, tolerance: float) -> bool:
        """For rows with several predictors: whether EP agrees with it at one point."""
        mode = self._worker.at(theta[None])
        assert isinstance(mode, AtMode)
        if not (found := second_order(mode)).non_gaussianity[0] <= plan.MOST_NON_GAUSSIANITY:
            return False
        evidence, mean = misses(mode, found)
        return bool(evidence[0] < tolerance and mean[0] < plan.AIM * plan.PROMISED_QUANTILE)

    def missed_at(self, theta: Floats, count: int) -> Floats | None:
        """Estimates of what the layers miss at one point. None for one set of intercepts alone."""
        layers, design = self._worker.layers, self.joint.design
        alone = len(layers) < 2 and not any(layer.neighbours for layer in layers)
        intercepts = len(design.values) <= design.count and (design.values == 1).all()
        if self.joint.coupled or (alone and intercepts):
            return None
        return self._worker.missed(self._worker.at(theta[None]), count)[0]

    def mode_with_rows(self, theta: Floats) -> AtMode:
        """At one point."""
        mode = self._worker.laplace.at(theta[None])
        assert isinstance(mode, AtMode)
        return mode.with_rows()

    def propagation(self, theta: Floats) -> Method:
        """Expectation propagation, with what one point shows of the rows."""
        mode, clusters = self.mode_with_rows(theta), None
        concave = mode.concave
        hastened = concave and not self.joint.coupled and len(theta) > 0
        if not (hastened or self.costs.all_pairs):
            return Method("ep", near_laplace=concave)
        sites, tilted, _ = propagate(mode)
        if self.costs.all_pairs:
            clusters = correlated_rows(np.nan_to_num(row_correlations(sites)[0]), tilted.skew[0])
        head_start = HeadStart.between(mode, sites) if hastened else None
        return Method("ep", clusters=clusters, near_laplace=concave, head_start=head_start)

    def corrected(self, theta: Floats, method: Method, with_gradient: bool) -> Corrected:
        refined = method.name == "ep"
        if refined and len(theta) > self.costs.batch(refined) >= self.costs.LARGEST_REFINED:
            # The hardest point of a batch sets the effort for all, so like ones go together.
            theta = theta[np.argsort(self.expansion(theta)[2], kind="stable")]
        chunks = self._chunks(theta, self.costs.batch(refined))
        found = self._map(Worker.corrected, chunks, method, with_gradient, refined=refined)
        return Corrected.joined(found)
