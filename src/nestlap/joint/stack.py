"""Every predictor of every block, one below another, as the rows of one model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Matrix
from nestlap.errors import ModelError, listing
from nestlap.joint.observations import Effect, Loading, Observations, Predictor
from nestlap.joint.term import Term
from nestlap.likelihoods.stacked import Stacked, stacked_data


class Stack:
    """`spans[block, predictor]` is the slice of the rows that a predictor takes."""

    def __init__(self, effects: Sequence[Effect | Term], blocks: Sequence[Observations]) -> None:
        if not effects:
            raise ModelError("The model has no terms. Give it at least an intercept.")
        names = [block.name for block in blocks]
        if not names or len(set(names)) < len(names):
            raise ModelError(
                "A model needs one or more blocks of observations, each with a name of its own, "
                f"but has {listing(names) or 'none'}."
            )
        sizes: dict[str, int] = {}
        for effect in effects:
            if effect.name in sizes:
                raise ModelError(f"Two terms are named {effect.name!r}. Give one another name.")
            sizes[effect.name] = effect.latent.size
        self.blocks, self.count = tuple(blocks), 0
        self.spans: dict[tuple[str, str], slice] = {}
        self._predictors: list[tuple[Predictor, int]] = []
        for block in blocks:
            block.check(sizes)
            for name in block.likelihood.predictors:
                self.spans[block.name, name] = slice(self.count, self.count + block.count)
                self._predictors.append((block.predictors[name], block.count))
                self.count += block.count
        self.terms = tuple(map(self._term, effects))
        self.likelihood, self.response = blocks[0].likelihood, blocks[0].y
        if len(blocks) > 1:
            self.likelihood = Stacked({block.name: block.likelihood for block in blocks})
            self.response = stacked_data([block.y for block in blocks])

    @property
    def offset(self) -> Floats:
        offsets = [(np.asarray(p.offset, dtype=float), count) for p, count in self._predictors]
        if len(offsets) == 1:
            return offsets[0][0]
        return np.concatenate([np.broadcast_to(*offset) for offset in offsets])

    def _term(self, effect: Effect | Term) -> Term:
        """The effect with its design on all the rows."""
        designs = [
            [loading.design for loading in predictor.loadings if loading.effect == effect.name]
            for predictor, _ in self._predictors
        ]
        design = self._design(designs, effect.latent.size)
        if isinstance(effect, Term) and effect.design is design:
            return effect
        return Term(effect.name, design, effect.latent, effect.labels, effect.report, effect.fixed)

    def _design(self, designs: list[list[Matrix]], size: int) -> Matrix:
        """From the designs that each predictor adds up."""
        if len(designs) == len(designs[0]) == 1:
            return designs[0][0]
        given = [design for own in designs for design in own]
        shapes = zip(designs, ((count, size) for _, count in self._predictors), strict=True)
        if given and not any(map(sparse.issparse, given)):
            return np.vstack([reduce(add, own, np.zeros(shape)) for own, shape in shapes])
        parts = [sum(map(sparse.csr_array, own), sparse.csr_array(shape)) for own, shape in shapes]
        return sparse.vstack(parts, format="csr")

    def under(self, terms: Sequence[Term]) -> list[Observations]:
        """The same blocks with the loadings of other terms, whose designs are on all the rows."""

        def predictor(block: Observations, name: str) -> Predictor:
            rows = self.spans[block.name, name]
            loadings = [
                Loading(term.name, term.design if len(self.spans) == 1 else term.design[rows])
                for term in terms
            ]
            return replace(block.predictors[name], loadings=loadings)

        return [
            replace(
                block, data=block.y, predictors={n: predictor(block, n) for n in block.predictors}
            )
            for block in self.blocks
        ]
