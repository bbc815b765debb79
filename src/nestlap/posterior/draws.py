"""Joint draws of θ and the latent field from a posterior."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, weighted_covariance
from nestlap.inla.components import Components
from nestlap.laplace import Sites, laplace_for
from nestlap.linalg import Factor
from nestlap.posterior.hamiltonian import Hamiltonian
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.sparse_skew import SkewedRows
from nestlap.posterior.transport import Transport
from nestlap.quadrature.rule import Rule
from nestlap.runtime.executors import each_in_threads

#: Up to this many rows, each draw is corrected through the rows; past it, element by element.
MOST_CORRECTED_ROWS = 5_000
#: After EP, slopes and nested groups are still skewed through the rows, up to this many.
_MOST_GROUPED_ROWS = 100_000
#: Modelled seconds that may go on factoring at every drawn θ.
_AFFORDABLE = 0.3
#: Numbers in one block of draws.
_BLOCK = 250_000
#: In sds from a component's mean.
_VALUES = np.linspace(-10, 10, 801)
#: Positions among the draws, with θ and the field (prior mean included) at each.
_Block = tuple[Ints, Floats, Floats]


class _Source(NamedTuple):
    """One component, ready to be drawn from."""

    position: int
    part: Components
    sites: Sites | None
    factor: Factor
    transport: Transport | None


class Sampler:
    """Draws θ from the rule, and the field from the nearest component, carried to that θ."""

    def __init__(self, marginals: LatentMarginals, trajectories: int | None = None) -> None:
        """`trajectories` are Hamiltonian, for each draw; by default as many as a pilot shows."""
        self._marginals, self._posterior = marginals, marginals.posterior
        self._joint, self._stated = self._posterior.joint, trajectories

    def blocks(self, count: int, rng: np.random.Generator) -> Iterator[_Block]:
        posterior, joint = self._posterior, self._joint
        if posterior.components.sampled:
            yield from self._particles(count, rng)
            return
        theta = draw_theta(posterior.rule, count, rng)
        if posterior.costs.exact and count * posterior.costs.laplace < _AFFORDABLE:
            laplace, size = laplace_for(joint), posterior.costs.batch()
            for block in np.array_split(np.arange(count), -(-count // size)):
                exact = laplace.at(theta[block])
                x: Floats = exact.x + exact.factor.draw(rng, 1)[:, 0]
                if (failed := ~np.isfinite(x).all(axis=1)).any():  # at the rule's far edge
                    source = rng.choice(np.flatnonzero(~failed), failed.sum())
                    x[failed], theta[block[failed]] = x[source], theta[block[source]]
                yield block, theta[block], joint.with_mean(theta[block], x)
            return
        slow = self._stated or count * joint.layout.size > 4 * _BLOCK
        yield from (each_in_threads if slow else map)(operator.call, self._tasks(theta, rng))

    def _tasks(self, theta: Floats, rng: np.random.Generator) -> Iterator[Callable[[], _Block]]:
        """Each has a generator of its own, so that threads change no draw."""
        posterior, joint = self._posterior, self._joint
        if tied := posterior.follows_rule:
            chosen = _nearest(posterior.rule, posterior.components.theta, theta)
        else:
            chosen = rng.choice(len(posterior.weights), len(theta), p=posterior.weights)
        by_rows = tied and posterior.components.skewed and self._corrects_rows
        size = max(4, _BLOCK // max(joint.layout.size, joint.design.count * by_rows))
        for k in np.unique(chosen).tolist():
            part, positions = posterior.full_components[k : k + 1], np.flatnonzero(chosen == k)
            sites = part.sites(joint) if by_rows else None
            factor = sites.factor if sites else part.factor(joint)
            transport = Transport(joint, part, factor) if tied and theta.shape[1] else None
            source = _Source(k, part, sites, factor, transport)
            for block in np.array_split(positions, -(-len(positions) // size)):
                own = np.random.default_rng(rng.integers(2**63))
                yield partial(self._drawn, source, block, theta[block], own)

    @cached_property
    def _corrects_rows(self) -> bool:
        """Otherwise draws are corrected by element, which loses what a group's effects share."""
        rows = self._joint.design.count
        if (
            MOST_CORRECTED_ROWS < rows <= _MOST_GROUPED_ROWS
            and self._posterior.components.propagated
        ):
            return bool(SkewedRows(self._joint).groupings)
        return rows <= MOST_CORRECTED_ROWS

    def _drawn(
        self, source: _Source, block: Ints, theta: Floats, rng: np.random.Generator
    ) -> _Block:
        k, part, sites, factor, transport = source
        x = factor.draw(rng, len(block))[0]
        if sites:
            x = _skewed_by_rows(x, sites, part.third)
            if part.propagated and self._trajectories:
                x = Hamiltonian(sites).move(x, self._trajectories, rng)
        elif part.third.size:
            self._shape_elements(x, k)
            if part.propagated and not self._joint.coupled:
                self._shape_directions(x, k, factor)
        x = transport(x, theta) if transport else x + part.mean
        return block, theta, self._joint.with_mean(theta, x)

    @cached_property
    def _trajectories(self) -> int:
        """The pilot is at a component that is further from Gaussian than nine tenths of them."""
        if self._stated is not None:
            return self._stated
        if self._joint.design.count > MOST_CORRECTED_ROWS:
            return 0
        components, weights = self._posterior.components, self._posterior.weights
        order = np.argsort(np.abs(components.kurtosis).sum(axis=1))
        chosen = order[np.searchsorted(np.cumsum(weights[order]), [0.9])]
        return Hamiltonian(components[chosen].sites(self._joint)).needed_trajectories()

    def _particles(self, count: int, rng: np.random.Generator) -> Iterator[_Block]:
        """Systematic resampling in a random order, which repeats as few of them as it can."""
        particles, order = self._posterior.components, rng.permutation(len(self._posterior.weights))
        ends = np.cumsum(self._posterior.weights[order])
        steps = (rng.permutation(count) + rng.random()) / count
        chosen = order[np.searchsorted(ends[:-1], steps * ends[-1])]
        for block in np.array_split(
            np.arange(count), min(count, 1 + count * particles.mean.shape[1] // _BLOCK)
        ):
            own = particles[chosen[block]]
            yield block, own.theta, self._joint.with_mean(own.theta, own.mean)

    @cached_property
    def _element_shapes(self) -> Floats:
        """In each component, the quadratic that takes a sparse element to its corrected marginal.

        It gives a Gaussian departure the right mean and sd, and the skewness as `skewed` does.
        """
        layout, components = self._joint.layout, self._posterior.components
        elements = layout.unit_rows(slice(0, layout.inner))
        out = np.empty((3, len(self._posterior.weights), layout.inner))
        offset = -self._joint.prior_mean[: layout.inner]
        for chosen, mixture in self._marginals.mixtures(elements, offset, pooled=False):
            out[:, :, chosen] = mixture.mean, mixture.sd, mixture.skew
        mean, sd, skew = out
        variance = np.maximum(components.covariance[:, : layout.inner], 1e-200)
        scale = sd / np.sqrt(1 + skew**2 / 18)
        bend, shift = scale * skew / 6, mean - components.mean[:, : layout.inner]
        return np.stack([shift - bend, scale / np.sqrt(variance), bend / variance])

    def _shape_elements(self, x: Floats, k: int) -> None:
        """Give each sparse element its corrected marginal, and then restore the constraints."""
        if not (inner := self._joint.layout.inner):
            return
        (constant, linear, square), own = self._element_shapes[:, k], x[:, :inner]
        own *= square * own + linear
        own += constant
        if len(rows := self._joint.constraints.rows):
            own -= own @ rows.T @ rows

    @cached_property
    def _direction_shapes(self) -> list[tuple[Floats, Floats]]:
        """Each skewed direction, with its normal scores in each component at the `_VALUES`."""
        return [
            (
                vector,
                special.ndtri(
                    np.clip(shape.components_at(_VALUES[:, None, None])[0][..., 0], 1e-9, 1 - 1e-9)
                ),
            )
            for vector, shape in self._marginals.shapes.skewed_directions
        ]

    def _shape_directions(self, x: Floats, k: int, factor: Factor) -> None:
        """Give each its real tails, as a separated level needs. The rest follows by regression."""
        for vector, scores in self._direction_shapes:
            covariance = factor.solve(vector[None])[0]
            z = x @ vector / (sd := np.sqrt(covariance @ vector))
            x += np.outer(np.interp(z, scores[:, k], _VALUES) - z, covariance / sd)


def _skewed_by_rows(x: Floats, sites: Sites, third: Floats) -> Floats:
    """x + Σ Aᵀ[third·((Ax)² − variance)] / 6 gives every combination its third cumulant."""
    design = sites.joint.design
    squares = np.minimum(design.times(x) ** 2, 16 * sites.variance) - sites.variance
    return x + sites.factor.solve(design.transposed(squares * (third / 6))[None])[0]


def draw_theta(rule: Rule, count: int, rng: np.random.Generator) -> Floats:
    picked = rng.choice(len(rule.weights), count, p=rule.weights / rule.weights.sum())
    return rule.spread(picked, rng.standard_normal((count, len(rule.mean))))


def _normal_scores(rule: Rule, theta: Floats) -> Floats:
    """Each entry's place in its marginal."""
    out = np.empty_like(theta)
    for axis, values in enumerate(rule.points.T):
        grid, position = np.unique(values, return_inverse=True)
        mass = np.bincount(position, rule.weights)
        scores = special.ndtri(np.clip(np.cumsum(mass) - mass / 2, 1e-9, 1 - 1e-9))
        out[:, axis] = np.interp(theta[:, axis], grid, scores)
    return out


def _covariance(points: Floats, weights: Floats) -> Floats:
    return weighted_covariance(points, weights) + 1e-12 * np.eye(points.shape[1])


def _nearest(rule: Rule, kept: Floats, theta: Floats) -> Ints:
    """For each θ, the kept point that is nearest both in value and in rank.

    Ranks discount a long tail, in which little changes, and values keep two modes apart.
    """
    every = np.concatenate([rule.points, kept, theta])
    charts = []
    for values in (every, _normal_scores(rule, every)):
        own, others = np.split(values, [len(rule.points)])
        root = np.linalg.cholesky(_covariance(own, rule.weights))
        charts.append(np.linalg.solve(root, (others - rule.weights @ own).T).T)
    centres, points = np.split(np.hstack(charts), [len(kept)])
    return (np.vecdot(centres, centres) - 2 * points @ centres.T).argmin(axis=1)
