"""Marginals of any linear combinations of the field, whether the fit foresaw them or not."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats, Ints, cube
from nestlap.inla.posterior import Posterior
from nestlap.linalg import Design
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.wider import widened
from nestlap.quadrature.mixture import Mixture, SkewMixture

#: A combination of more sparse elements than this is solved for, as its pairs are too many.
_LONG = 60
#: New covariances times components that are held at once.
_MOST_ENTRIES = 12_000_000
#: Components times targets in one piece of work, and the fewest targets.
_PIECE, _FEWEST = 20_000, 48


@dataclass(frozen=True, eq=False)
class Targets:
    """The quantities `offset + design @ x`."""

    marginals: LatentMarginals
    design: Design
    offset: Floats | float = 0.0

    @property
    def posterior(self) -> Posterior:
        return self.marginals.posterior

    def mixtures(self, pooled: bool = True) -> Iterator[tuple[Ints, Mixture]]:
        """Small mixtures that cover each target once, with the positions of their targets."""
        for positions, mixture in self._mixtures(pooled):
            size = max(_FEWEST, _PIECE // len(mixture.weights))
            for start in range(0, len(positions), size):
                piece = slice(start, start + size)
                yield positions[piece], mixture if size >= len(positions) else mixture.take(piece)

    def _mixtures(self, pooled: bool) -> Iterator[tuple[Ints, Mixture]]:
        design, posterior = self.design, self.posterior
        joint, positions = posterior.joint, np.arange(design.count)
        offset = np.broadcast_to(self.offset, design.count)
        if posterior.components.sampled:
            for chosen, mixture in self.marginals.mixtures(design, offset):
                yield positions[chosen], mixture
            return
        if design.lengths.max() > _LONG:
            size = max(1, 2_000_000 // max(joint.layout.size, joint.design.count))
            for block in np.array_split(positions, -(-design.count // size)):
                yield block, _by_solves(self.marginals, design.take(block), offset[block])
            return
        rows, columns = design.needed_entries()
        far = int((joint.pattern.locate(rows, columns) < 0).sum())
        for block in np.array_split(positions, 1 + far * len(posterior.weights) // _MOST_ENTRIES):
            part = design if len(block) == design.count else design.take(block)
            marginals = self.marginals
            if far:
                marginals = LatentMarginals(posterior.on(widened(joint, *part.needed_entries())))
            for chosen, mixture in marginals.mixtures(part, offset[block], pooled):
                yield block[chosen], mixture


def _by_solves(marginals: LatentMarginals, design: Design, offset: Floats) -> Mixture:
    """From each target's covariance with the whole field, and so with every row."""
    posterior = marginals.posterior
    joint, vectors, parts = posterior.joint, design.toarray(), []
    for batch in posterior.batches(design.count * (joint.layout.size + joint.design.count)):
        part = posterior.full_components[batch]
        solved = part.factor(joint).solve(np.repeat(vectors[None], len(part), axis=0))
        variance = np.maximum(np.vecdot(solved, vectors), 1e-100)
        third = np.zeros_like(variance)
        if part.third.size:
            third = np.vecdot(cube(joint.design.times(solved)), part.third[:, None])
        mean = design.times(joint.with_mean(part.theta, part.mean)) + offset
        parts.append((mean, np.sqrt(variance), third / variance**1.5))
    mean, sd, skew = map(np.concatenate, zip(*parts, strict=True))
    if posterior.components.propagated:
        sd *= marginals.shapes.widths(vectors)
    return SkewMixture(posterior.weights, mean, sd, skew).with_infill(posterior.infill)
