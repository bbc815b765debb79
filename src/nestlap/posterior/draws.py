"""Joint draws of θ and the latent field from a posterior."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints
from nestlap.inla.posterior import Posterior
from nestlap.laplace import Sites, laplace_for
from nestlap.posterior.hamiltonian import Hamiltonian
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.nodes import skewed
from nestlap.quadrature import Marginal
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart

#: Up to this many rows, each draw is corrected through the rows; past it, element by element.
MOST_CORRECTED_ROWS = 5_000
#: Modelled seconds that may go on factoring at every drawn θ.
_AFFORDABLE = 0.3
#: Numbers in one block of draws.
_BLOCK = 250_000


class Sampler:
    """Draws θ from the rule, and then the field from a component near that θ."""

    def __init__(self, marginals: LatentMarginals) -> None:
        self._marginals, self._posterior = marginals, marginals.posterior
        self._joint = self._posterior.joint

    def blocks(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Positions among the draws, with θ and the field (prior mean included) at each."""
        posterior, joint = self._posterior, self._joint
        theta = draw_theta(posterior.rule, count, rng)
        if posterior.costs.exact and count * posterior.costs.laplace < _AFFORDABLE:
            laplace, size = laplace_for(joint), posterior.costs.batch()
            for block in np.array_split(np.arange(count), -(-count // size)):
                exact = laplace.at(theta[block])
                x: Floats = exact.x + exact.factor.draw(rng, 1)[:, 0]
                if (failed := ~np.isfinite(x).all(axis=1)).any():  # at the rule's far edge
                    source = rng.choice(np.flatnonzero(~failed), failed.sum())
                    x[failed], theta[block[failed]] = x[source], theta[block[source]]
                yield block, theta[block], x + joint.prior_mean
            return
        chosen = _nearby_components(posterior, theta, rng)
        by_rows = posterior.components.skewed and joint.design.count <= MOST_CORRECTED_ROWS
        size = max(4, _BLOCK // max(joint.layout.size, joint.design.count * by_rows))
        for k in np.unique(chosen).tolist():
            part, positions = posterior.full_components[k : k + 1], np.flatnonzero(chosen == k)
            sites = part.sites(joint) if by_rows else None
            factor = sites.factor if sites else part.factor(joint)
            chain = Hamiltonian(sites) if sites and part.propagated else None
            for block in np.array_split(positions, -(-len(positions) // size)):
                x = factor.draw(rng, len(block))[0]
                if sites:
                    x = _skewed_by_rows(x, sites, part.third)
                    x = chain.move(x, rng) if chain else x
                elif part.third.size:
                    self._shape_elements(x, k)
                x += part.mean + joint.prior_mean
                if self._velocity is not None:
                    x += (theta[block] - part.theta) @ self._velocity
                yield block, theta[block], x

    @cached_property
    def _velocity(self) -> Floats | None:
        """d(mean)/dθ, which carries the field between the few points of a near-Gaussian design."""
        weights, components = self._posterior.weights, self._posterior.components
        if not 1 < len(weights) <= 2 * components.theta.shape[1] + 1:
            return None
        root = np.sqrt(weights)[:, None]
        apart = root * (components.theta - weights @ components.theta)
        return np.linalg.pinv(apart) @ (root * (components.mean - weights @ components.mean))

    @cached_property
    def _element_shapes(self) -> Floats:
        """The mean, sd and skewness of each sparse element in each component."""
        layout = self._joint.layout
        elements = layout.unit_rows(slice(0, layout.inner))
        out = np.empty((3, len(self._posterior.weights), layout.inner))
        offset = -self._joint.prior_mean[: layout.inner]
        for chosen, mixture in self._marginals.mixtures(elements, offset, pooled=False):
            out[:, :, chosen] = mixture.mean, mixture.sd, mixture.skew
        return out

    def _shape_elements(self, x: Floats, k: int) -> None:
        """Give each sparse element its corrected marginal, and then restore the constraints."""
        components, inner = self._posterior.components, self._joint.layout.inner
        if not inner:
            return
        mean, sd, skew = self._element_shapes[:, k]
        scores = x[:, :inner] / np.sqrt(np.maximum(components.covariance[k, :inner], 1e-200))
        x[:, :inner] = sd * skewed(scores, skew) + (mean - components.mean[k, :inner])
        if len(rows := self._joint.constraints.rows):
            x[:, :inner] -= x[:, :inner] @ rows.T @ rows


def _skewed_by_rows(x: Floats, sites: Sites, third: Floats) -> Floats:
    """x + Σ Aᵀ[third·((Ax)² − variance)] / 6 gives every combination its third cumulant."""
    design = sites.joint.design
    squares = np.minimum(design.times(x) ** 2, 16 * sites.variance) - sites.variance
    return x + sites.factor.solve(design.transposed(squares * (third / 6))[None])[0]


def draw_theta(rule: Rule, count: int, rng: np.random.Generator) -> Floats:
    """Points of the rule, spread out along each axis so that the marginals are continuous."""
    picked = rng.choice(len(rule.weights), count, p=rule.weights / rule.weights.sum())
    out = np.empty((count, rule.points.shape[1]))
    for axis, values in enumerate(rule.points.T):
        grid, position = np.unique(values, return_inverse=True)
        mass = np.bincount(position, rule.weights)
        below, cell = np.cumsum(mass), position[picked]
        share = np.clip(below[cell] - mass[cell] * rng.random(count), 1e-9, 1 - 1e-9)
        if rule.widths is not None:
            out[:, axis] = Marginal(*rule.axis_density(axis)).ppf(share)
        else:
            scores = 0.999 * special.ndtri(share) + 0.0447 * rng.standard_normal(count)
            out[:, axis] = np.interp(special.ndtr(scores), below - mass / 2, grid)
    return out


def _nearby_components(posterior: Posterior, theta: Floats, rng: np.random.Generator) -> Ints:
    """A component close to each θ, such that each is chosen as often as its weight says.

    This is an entropic optimal transport, whose potentials Sinkhorn's iteration finds.
    """
    rule, weights = posterior.rule, posterior.weights
    if len(weights) == 1:
        return np.zeros(len(theta), np.intp)
    chart = Chart(rule)
    centres = chart(posterior.components.theta)
    evenly = np.searchsorted(np.cumsum(rule.weights), (np.arange(1500) + 0.5) / 1500)
    points = chart(np.concatenate([rule.points[evenly], theta]))
    cost = np.vecdot(centres, centres) - 2 * points @ centres.T
    nearest = cost.min(axis=1)
    blur = 0.7 * (nearest + np.vecdot(points, points))[:1500].mean() + 0.03
    kernel = np.exp((nearest[:, None] - cost) / blur) + 1e-30
    pool, potential = kernel[:1500], np.ones(len(weights))
    for _ in range(300):
        shares = potential * (1 / (pool @ potential) @ pool) / 1500
        potential *= weights / np.maximum(shares, 1e-300)
        if np.abs(shares - weights).sum() < 2e-3:
            break
    below = np.cumsum(kernel[1500:] * potential, axis=1)
    return (below < below[:, -1:] * rng.random((len(theta), 1))).sum(axis=1)
