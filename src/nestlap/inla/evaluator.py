"""The work at batches of points θ: its division into tasks, and the tasks themselves."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats, Ints, cube
from nestlap.inla import plan
from nestlap.inla.components import Components
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode, Newton, Sites, laplace_for
from nestlap.laplace.clusters import Layer, Partition, correlated_rows, row_correlations
from nestlap.laplace.corrections import Expansion, coupled_expansion, expand, refine
from nestlap.laplace.layers import term_layers
from nestlap.laplace.missed_pairs import missed_pairs
from nestlap.laplace.propagation import HeadStart, propagate
from nestlap.laplace.row_pairs import misses, second_order, shifted_sites
from nestlap.laplace.termwise import Termwise
from nestlap.laplace.unclustered import Draws, Unclustered
from nestlap.quadrature.peaks import LAST_STEP
from nestlap.runtime.executors import Workers
from nestlap.runtime.progress import Progress
from nestlap.runtime.threads import turns


@dataclass(frozen=True)
class Method:
    """How the latent field is approximated at every θ."""

    #: exact, gaussian, laplace, expansion or ep.
    name: str
    non_gaussianity: float = 0.0
    #: A correction that the pilot has shown to be the same at every θ, and an error likewise.
    constant: float | None = None
    error: float = 0.0
    #: A bound on the constant's derivative in θ.
    drift: float = 0.0
    clusters: Partition | None = None
    #: Whether Laplace's density over θ is a fair guide to the corrected one. Rows of negative
    #: curvature can put spikes into it, and a large correction can cancel its cliffs.
    near_laplace: bool = True
    #: How far that density rises above its modes where some rows are fitted exactly. The field has
    #: countless modes there, which no rule can follow, so a design counts that mass as lost.
    spike: float = 0.0
    head_start: HeadStart | None = None
    #: How many pairs of draws make up, at each θ, for what the layers of clusters miss.
    pairs: int = 0
    #: If the expansion does without clusters: what it takes instead.
    unclustered: Draws | None = None

    @property
    def varies(self) -> bool:
        """Whether it has a correction that depends on θ."""
        return self.name in ("expansion", "ep") and self.constant is None


class Corrected(NamedTuple):
    """The result at some points, with what is known of its accuracy at each."""

    components: Components
    laplace: Floats
    #: To add to the Laplace log density.
    correction: Floats
    #: The log density as far as its gradient is known: that of Laplace's method or of expectation
    #: propagation, whichever was used. The gradient has no columns unless it was asked for.
    leading: Floats
    gradient: Floats
    #: The size of what an expansion leaves out.
    error: Floats
    non_gaussianity: Floats
    #: How far expectation propagation was from its fixed point.
    residual: Floats

    @classmethod
    def joined(cls, parts: Sequence["Corrected"]) -> "Corrected":
        components, *figures = zip(*parts, strict=True)
        return cls(Components.joined(components), *map(np.concatenate, figures))

    @property
    def theta(self) -> Floats:
        return self.components.theta

    def take(self, points: Ints | slice) -> "Corrected":
        return Corrected(self.components[points], *(part[points] for part in self[1:]))

    def succeeded(self, most_residual: float) -> Bools:
        sums = self.laplace + self.correction + self.gradient.sum(-1) + self.components.mean.sum(-1)
        return np.isfinite(sums) & (self.residual <= most_residual)


class _Engine:
    """What a worker holds."""

    def __init__(self, joint: JointDensity, costs: Costs) -> None:
        self.joint, self.laplace = joint, laplace_for(joint, inexact=not costs.cheap)
        self._costs = costs
        #: The last points that were followed: the mode, at which the pilot and the design begin.
        self.latest: dict[bytes, Approximation] = {}
        self._expansions: dict[bytes, Expansion] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"latest": {}, "_expansions": {}}

    @cached_property
    def layers(self) -> list[Layer]:
        return term_layers(self.joint)

    def at(self, theta: Floats) -> Approximation:
        return self.latest.get(theta.tobytes()) or self.laplace.at(theta)

    def factored_at(self, theta: Floats) -> Approximation:
        """With all of its factor."""
        found = self.latest.get(theta.tobytes())
        held = found and isinstance(self.laplace, Newton) and self.laplace.holds(found.factor)
        return found if found and held else self.laplace.at(theta)

    def outline(self, theta: Floats) -> Floats:
        return np.column_stack(self.laplace.outline(theta))

    def quick_outline(self, theta: Floats) -> Floats:
        """By the `Marginal`, wherever that keeps its digits."""
        marginal, size = self._costs.marginal, self._costs.batch()
        assert marginal is not None
        out = np.column_stack(marginal.outline(theta))
        lost = np.flatnonzero(np.isnan(out[:, 0]))
        for start in range(0, len(lost), size):
            out[lost[start : start + size]] = self.outline(theta[lost[start : start + size]])
        return out

    def with_gradient(self, theta: Floats, follow: bool = False) -> tuple[Floats, Floats]:
        found = self.laplace.at(theta)
        gradient = found.gradient()
        if follow:
            self.laplace.follow(found)
            light = found.lightened()
            if isinstance(self.laplace, Newton) and self.laplace.holds(found.factor):
                light.factor = found.factor
            self.latest = {theta.tobytes(): light}
            self._expansions = {}
        return found.log_density, gradient

    def expansion(self, theta: Floats) -> Expansion:
        mode = self.at(theta)
        assert isinstance(mode, AtMode)
        found = expand(mode, self.layers)
        if theta.tobytes() in self.latest:  # the pilot begins there too
            self._expansions[theta.tobytes()] = found
        return found

    def _expanded(self, mode: AtMode, unclustered: Draws | None) -> Expansion:
        if unclustered is not None:
            found = Unclustered(mode)
            if (found.non_gaussianity < plan.MOST_BOUND[1]).all():
                return found.expansion(unclustered)
        return self._expansions.get(mode.theta.tobytes()) or expand(mode, self.layers)

    def missed(self, mode: Approximation, count: int) -> Floats:
        """See `missed_pairs`."""
        assert isinstance(mode, AtMode)
        rows = mode.with_rows()
        rows.factor = mode.whole_factor()
        return missed_pairs(rows, rows.third * cube(rows.sd), self.layers, count)

    def corrected(self, theta: Floats, method: Method, with_gradient: bool) -> Corrected:
        found = self.at(theta)
        zero: Floats = np.zeros(len(theta))

        def leading(of: Approximation) -> tuple[Floats, Floats]:
            return of.log_density, of.gradient() if with_gradient else theta[:, :0]

        laplace = found.log_density
        if not isinstance(found, AtMode):
            return Corrected(Components.exact(found), laplace, zero, *leading(found), *[zero] * 3)
        if method.name == "ep":
            start: Sites = shifted_sites(found) if self.joint.coupled else found.with_rows()
            if method.head_start:
                start = method.head_start.given_to(start)
            refined = refine(start, method.clusters or self.layers)
            (sites, tilted, residual), term, error = refined.propagated, zero, zero
            if method.pairs:
                term, error = _mean_and_error(
                    missed_pairs(sites, tilted.skew, self.layers, method.pairs)
                )
            term = term + refined.sites.log_density - laplace
            figures = term, *leading(sites), error, zero, residual
            return Corrected(Components.refined(refined), laplace, *figures)
        order = second_order(found) if method.varies and self.joint.coupled else None
        components = (
            Components.widened(found, order)
            if order
            else Components.at_mode(found, skewed=method.name != "gaussian")
        )
        term, error, loudness = zero + (method.constant or 0), zero + method.error, zero
        if method.varies:
            term, error, loudness, _ = (
                coupled_expansion(order) if order else self._expanded(found, method.unclustered)
            )
            if method.pairs:
                missed, noise = _mean_and_error(self.missed(found, method.pairs))
                term, error = term + missed, error + noise
            # The term diverges far from a Gaussian; such points have little weight, or none.
            term = term / np.hypot(1, loudness**2)
        return Corrected(components, laplace, term, *leading(found), error, loudness, zero)


def _beside(first: Floats, second: Floats) -> bool:
    return first.shape == second.shape and np.abs(first - second).max(initial=0) < LAST_STEP


def _mean_and_error(estimates: Floats) -> tuple[Floats, Floats]:
    return estimates.mean(axis=1), estimates.std(axis=1) / estimates.shape[1] ** 0.5


def _run(engine: _Engine, task: tuple[Any, ...]) -> Any:
    method, *arguments = task
    with turns.task(), np.errstate(all="ignore"):  # far points overflow, and are marked by NaN
        return method(engine, *arguments)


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
        self._engine = _Engine(joint, self.costs)
        self._workers = Workers(executor, self._engine, self.costs.threads)
        self.evaluations = 0
        #: The points that the search for modes has passed, each followed by its log density.
        self.trail = [np.zeros((0, len(joint.parameters.start) + 1))]
        self._followed = joint.parameters.start[None]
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
            _run, tasks, lambda index: self.progress.advance(len(chunks[index])), seconds
        )

    def _moved_start(self) -> None:
        if not self.costs.exact:
            self._workers.outdate()

    def searching(self, theta: Floats) -> tuple[Floats, Floats]:
        """Values and gradients. The first is done here, and later points start from it."""
        others, results = self._chunks(theta), []
        if len(others) == 1 or not self.costs.exact:  # a Gaussian response needs no start
            self._followed = others.pop(0)
            results.append(self._engine.with_gradient(self._followed, follow=True))
            self.progress.advance(len(self._followed))
            self._moved_start()
        results += self._map(_Engine.with_gradient, others)
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        self.trail.append(np.column_stack([theta, values]))
        return values, gradients

    def settle(self, theta: Floats) -> None:
        """Start all later evaluations from these points."""
        theta = theta[: self.costs.batch()]
        if not self.costs.exact and not _beside(theta, self._followed[: len(theta)]):
            self.searching(theta)

    def border_variances(self, theta: Floats) -> Floats:
        """Of the dense elements at one point, which costs nothing if the search ended there."""
        for found in self._engine.latest.values():
            if _beside(found.theta[0], theta):
                return self.joint.pattern.split(found.factor.covariance)[2][0].diagonal()
        return self.outline(theta[None])[0, 1:]

    def termwise(self, theta: Floats, wanted: Bools) -> Termwise:
        return Termwise(self.joint, wanted, lambda: self._engine.factored_at(theta[None]))

    def at(self, theta: Floats) -> Approximation:
        """Laplace's approximation at one batch. Of its factor, only the covariance may be left."""
        self.evaluations += len(theta) * (theta.tobytes() not in self._engine.latest)
        return self._engine.at(theta)

    def rebalanced(self, theta: Floats) -> Floats:
        """A better start than this one, for the price of one evaluation."""
        found = self._engine.laplace.at(theta[None])
        self._engine.laplace.follow(found)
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
                found = self._map(_Engine.quick_outline, self._chunks(theta[new], marginal.batch))
            else:
                found = self._map(_Engine.outline, self._chunks(theta[new]))
            self._outlines = np.concatenate([self._outlines, *found])
        return self._outlines.take(rows, axis=0)

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        results = self._map(_Engine.with_gradient, self._chunks(theta))
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        return values, gradients

    def expansion(self, theta: Floats) -> Expansion:
        results = self._map(_Engine.expansion, self._chunks(theta))
        return Expansion(*map(np.concatenate, zip(*results, strict=True)))

    @property
    def clusters(self) -> list[Partition]:
        """The rows that share an effect, for each sparse term; finest first."""
        return [layer.clusters for layer in self._engine.layers]

    def unclustered_at(self, theta: Floats) -> Unclustered | None:
        """If its bound is small. Where points are cheap, so are their clusters."""
        if self.costs.cheap:
            return None
        mode = self._engine.at(theta[None])
        assert isinstance(mode, AtMode)
        found = Unclustered(mode)
        return found if found.non_gaussianity[0] < plan.MOST_BOUND[0] else None

    def confirms_expansion(self, theta: Floats, tolerance: float) -> bool:
        """For rows with several predictors: whether EP agrees with it at one point."""
        mode = self._engine.at(theta[None])
        assert isinstance(mode, AtMode)
        if not (found := second_order(mode)).non_gaussianity[0] <= plan.MOST_NON_GAUSSIANITY:
            return False
        evidence, mean = misses(mode, found)
        return bool(evidence[0] < tolerance and mean[0] < plan.AIM * plan.PROMISED_QUANTILE)

    def missed_at(self, theta: Floats, count: int) -> Floats | None:
        """Estimates of what the layers miss at one point. None for one set of intercepts alone."""
        layers, design = self._engine.layers, self.joint.design
        alone = len(layers) < 2 and not any(layer.neighbours for layer in layers)
        intercepts = len(design.values) <= design.count and (design.values == 1).all()
        if self.joint.coupled or (alone and intercepts):
            return None
        return self._engine.missed(self._engine.at(theta[None]), count)[0]

    def propagation(self, theta: Floats) -> Method:
        """Expectation propagation, with what one point shows of the rows."""
        mode, clusters = self._engine.laplace.at(theta[None]), None
        assert isinstance(mode, AtMode)
        mode = mode.with_rows()
        concave = not (mode.floor == 0).any() and not (mode.precision < 0).any()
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
        found = self._map(_Engine.corrected, chunks, method, with_gradient, refined=refined)
        return Corrected.joined(found)
