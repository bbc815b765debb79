"""The tasks that work out the latent field at a batch of points θ."""

from functools import cached_property
from typing import Any

import numpy as np

from nestlap.arrays import Floats, cube
from nestlap.inla import plan
from nestlap.inla.components import Components
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode, Newton, Sites, laplace_for
from nestlap.laplace.clusters import Layer
from nestlap.laplace.corrections import Expansion, coupled_expansion, expand, refine
from nestlap.laplace.layers import term_layers
from nestlap.laplace.missed_pairs import missed_pairs
from nestlap.laplace.row_pairs import second_order, shifted_sites
from nestlap.laplace.unclustered import Draws, Unclustered


class Worker:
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

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        found = self.laplace.at(theta)
        return found.log_density, found.gradient()

    def follow(self, theta: Floats) -> tuple[Approximation, Floats]:
        """The approximation, from which later ones start, and its gradient."""
        found = self.laplace.at(theta)
        gradient = found.gradient()
        self.laplace.follow(found)
        light = found.lightened()
        if isinstance(self.laplace, Newton) and self.laplace.holds(found.factor):
            light.factor = found.factor
        self.latest, self._expansions = {theta.tobytes(): light}, {}
        return found, gradient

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


def _mean_and_error(estimates: Floats) -> tuple[Floats, Floats]:
    return estimates.mean(axis=1), estimates.std(axis=1) / estimates.shape[1] ** 0.5


def run_task(worker: Worker, task: tuple[Any, ...]) -> Any:
    method, *arguments = task
    with np.errstate(all="ignore"):  # far points overflow, and are marked by NaN
        return method(worker, *arguments)
