"""Every predictor of every block, one below another, as the rows of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Matrix, Sparse
from nestlap.errors import ModelError, listing
from nestlap.joint.layout import widened
from nestlap.joint.observations import Effect, Loading, Observations, Predictor
from nestlap.joint.term import Term
from nestlap.likelihoods import Likelihood
from nestlap.likelihoods.coupled import Coupled
from nestlap.likelihoods.stacked import Stacked, stacked_data
from nestlap.priors import Hyperparameter


class Copy(NamedTuple):
    """An effect times a scale. It takes a place in the field, so that the design is fixed."""

    term: Term
    source: str
    scale: Hyperparameter


def copy_name(effect: str, scale: Hyperparameter | None) -> str:
    """What a loading's part of the field is called."""
    return f"{scale.name} × {effect}" if scale else effect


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
        self.copies = [copy for effect in effects for copy in self._copies(effect)]
        self.terms = tuple(map(self._term, effects))
        #: The blocks that have several predictors, by position.
        self.coupled = {
            k: Coupled(block.likelihood, _observed(block))
            for k, block in enumerate(blocks)
            if len(block.predictors) > 1
        }
        parts = self._parts = {
            b.name: self.coupled.get(k, b.likelihood) for k, b in enumerate(blocks)
        }
        self.likelihood = _as_one(parts)
        self.response = _joined([_for_each_predictor(block, block.y) for block in blocks])
        lines = [
            part.lines(_observed(block)) for block, part in zip(blocks, parts.values(), strict=True)
        ]
        counts = [
            b.observed.sum() if own is None else own[0].shape[0]
            for b, own in zip(blocks, lines, strict=True)
        ]
        #: The first of each block's lines, and then the count of them all. A line is what the
        #: likelihood takes as a row; in most blocks it is an observed row.
        self.starts = np.cumsum([0, *counts])
        #: If some lines are combinations of rows: the matrix of all of them, and their `y`.
        self.lines = self._combined(lines) if any(lines) else None

    def _combined(self, lines: list[tuple[Sparse, Floats] | None]) -> tuple[Sparse, Floats]:
        matrices, data = [], []
        for block, own in zip(self.blocks, lines, strict=True):
            observed = _for_each_predictor(block, block.observed)
            chosen = sparse.eye_array(len(observed), format="csr")[np.flatnonzero(observed)]
            matrices.append(chosen if own is None else own[0] @ chosen)
            data.append(_observed(block) if own is None else own[1])
        return sparse.csr_array(sparse.block_diag(matrices)), _joined(data)

    @cached_property
    def units(self) -> Ints:
        """For each line, the first line of the same row."""
        units = np.arange(self.starts[-1])
        for number, likelihood in self.coupled.items():
            by_direction = likelihood.by_direction(units[slice(*self.starts[number : number + 2])])
            by_direction[1:] = by_direction[0]
        return units

    @property
    def observed(self) -> Ints:
        """The rows that have a response, in the first predictor of each block."""
        firsts = (self.spans[b.name, b.likelihood.predictors[0]].start for b in self.blocks)
        return np.concatenate(
            [
                first + np.flatnonzero(b.observed)
                for first, b in zip(firsts, self.blocks, strict=True)
            ]
        )

    @property
    def offset(self) -> Floats:
        offsets = [(np.asarray(p.offset, dtype=float), count) for p, count in self._predictors]
        if len(offsets) == 1:
            return offsets[0][0]
        return np.concatenate([np.broadcast_to(*offset) for offset in offsets])

    def _term(self, effect: Effect | Term) -> Term:
        """The effect with its design on all the rows, apart from the loadings with a scale."""
        design = self._design(effect, None)
        if any(copy.source == effect.name for copy in self.copies):
            design = sparse.csr_array(design)
        if isinstance(effect, Term) and effect.design is design:
            return effect
        return Term(effect.name, design, effect.latent, effect.labels, effect.report, effect.fixed)

    def _copies(self, effect: Effect | Term) -> Iterator[Copy]:
        loadings = (each for predictor, _ in self._predictors for each in predictor.loadings)
        scales = [each.scale for each in loadings if each.scale and each.effect == effect.name]
        if scales and (effect.latent.mean().any() or effect.latent.mean_slopes()):
            raise ModelError(
                f"{effect.name!r} is scaled by {scales[0].name!r}, so its prior mean must be zero. "
                "Leave the mean to an intercept."
            )
        for k, scale in enumerate(scales):
            if scale not in scales[:k]:
                design = sparse.csr_array(self._design(effect, scale))
                term = Term(copy_name(effect.name, scale), design, effect.latent)
                yield Copy(term, effect.name, scale)

    def _design(self, effect: Effect | Term, scale: Hyperparameter | None) -> Matrix:
        """The sum of the effect's loadings with this scale."""
        size, wanted = effect.latent.size, (effect.name, scale)
        designs = [
            [each.design for each in predictor.loadings if (each.effect, each.scale) == wanted]
            for predictor, _ in self._predictors
        ]
        if len(designs) == len(designs[0]) == 1:
            return designs[0][0]
        given = [design for own in designs for design in own]
        shapes = zip(designs, ((count, size) for _, count in self._predictors), strict=True)
        if given and not any(map(sparse.issparse, given)):
            return np.vstack([reduce(add, own, np.zeros(shape)) for own, shape in shapes])
        parts = [sum(map(sparse.csr_array, own), sparse.csr_array(shape)) for own, shape in shapes]
        return sparse.vstack(parts, format="csr")

    def with_mean_slopes(self) -> Likelihood:
        """`likelihood`, with the part of each prior mean that moves with θ added to its rows."""
        parts = dict(self._parts)
        for term in self.terms:
            for name, slope in term.latent.mean_slopes().items():
                moved = term.design @ slope
                for (block, _), span in self.spans.items():
                    rows, own = moved[span], [h.name for h in parts[block].hyperparameters]
                    if moved.any() and not rows.any():
                        continue
                    if name not in own or not np.allclose(rows, rows[0], 1e-12, 0):
                        raise ModelError(
                            f"The prior mean of {term.name!r} moves with {name!r}, which must be a "
                            f"parameter of the likelihood of {block!r} and move every row alike."
                        )
                    parts[block] = parts[block].shifted(name, float(rows[0]))
        return _as_one(parts)

    def under(self, terms: Sequence[Term]) -> list[Observations]:
        """The same blocks with the loadings of other terms, whose designs are on all the rows.

        Those of the terms that have loadings with a scale keep them.
        """
        sizes = {term.name: term.latent.size for term in terms}

        def predictor(block: Observations, name: str) -> Predictor:
            rows = self.spans[block.name, name]
            loadings = [
                Loading(term.name, term.design if len(self.spans) == 1 else term.design[rows])
                for term in terms
            ]
            old = block.predictors[name]
            scaled = [
                replace(each, design=widened(each.design, sizes[each.effect]))
                for each in old.loadings
                if each.scale and each.effect in sizes
            ]
            return replace(old, loadings=loadings + scaled)

        return [
            replace(
                block, data=block.y, predictors={n: predictor(block, n) for n in block.predictors}
            )
            for block in self.blocks
        ]


def _observed(block: Observations) -> Floats:
    return block.y if block.observed.all() else block.y[..., block.observed]


def _for_each_predictor(block: Observations, values: Any) -> Any:
    return np.tile(values, len(block.predictors)) if len(block.predictors) > 1 else values


def _joined(data: list[Floats]) -> Floats:
    return stacked_data(data) if len(data) > 1 else data[0]


def _as_one(parts: dict[str, Likelihood]) -> Likelihood:
    return Stacked(parts) if len(parts) > 1 else next(iter(parts.values()))
