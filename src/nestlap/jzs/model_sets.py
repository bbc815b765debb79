"""Which models a table holds, and the inclusion Bayes factors over them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Bools, Floats, log_sum_exp
from nestlap.errors import LimitError, ModelError
from nestlap.jzs import options

MOST_MODELS = 50_000
KINDS = ("withmain", "all", "top", "bottom")


@dataclass(frozen=True, eq=False)
class ModelSet:
    """Models as rising positions in a list of terms. The last is the denominator of the others.

    `terms` gives each term's variables, lower orders first. The `kept` terms are in every model.
    """

    kind: str
    terms: Sequence[frozenset[str]]
    kept: tuple[int, ...]
    models: list[tuple[int, ...]]

    @classmethod
    def build(
        cls, kind: str, terms: Sequence[frozenset[str]], keep: Collection[frozenset[str]]
    ) -> "ModelSet":
        """The models of one of the `KINDS`, or a quick error if they are too many."""
        hierarchical = options.choice(kind, KINDS, "models") == "withmain"
        kept = tuple(
            i
            for i, term in enumerate(terms)
            if term in keep or (hierarchical and any(term < other for other in keep))
        )
        free = [i for i in range(len(terms)) if i not in kept]
        if not free:
            raise ModelError("There is no term to test: the formula has none outside `keep`.")
        if kind == "top":
            chosen = [*([i for i in free if i != left_out] for left_out in free), free]
        elif kind == "bottom":
            chosen = [*([i] for i in free), []]
        else:
            chosen = _subsets(terms, free, hierarchical)
        return cls(kind, terms, kept, [tuple(sorted([*kept, *model])) for model in chosen])

    @property
    def is_exhaustive(self) -> bool:
        """Whether averaging over the models means anything."""
        return self.kind in ("withmain", "all")

    def inclusion(self, log_bf: Floats) -> dict[int, tuple[float, float, float, float]]:
        """For each tested term: its log Bayes factors over all and over matched models, and its
        prior and posterior probabilities, when every model is equally probable beforehand."""
        has = np.zeros((len(self.models), len(self.terms)), dtype=bool)
        for row, model in enumerate(self.models):
            has[row, list(model)] = True

        def log_ratio(term: int, among: Bools | np.bool) -> float:
            sides = log_bf[among & has[:, term]], log_bf[among & ~has[:, term]]
            with_term, without = (log_sum_exp(side) - np.log(len(side)) for side in sides)
            return float(with_term - without)

        result, probability = {}, np.exp(log_bf - log_sum_exp(log_bf))
        for index, term in enumerate(self.terms):
            if index in self.kept:
                continue
            higher = [term < other and i not in self.kept for i, other in enumerate(self.terms)]
            lower = [other < term for other in self.terms]
            matched = ~has[:, higher].any(axis=1) & has[:, lower].all(axis=1)
            result[index] = (
                log_ratio(index, np.True_),
                log_ratio(index, matched),
                float(has[:, index].mean()),
                min(1.0, float(probability @ has[:, index])),
            )
        return result


def _subsets(
    terms: Sequence[frozenset[str]], free: list[int], hierarchical: bool
) -> list[list[int]]:
    """Every subset, the empty one last; if `hierarchical`, those that hold their lower orders."""
    masks = [0]
    for index in free:
        lower = sum(1 << i for i in free if hierarchical and terms[i] < terms[index])
        masks += [mask | 1 << index for mask in masks if mask & lower == lower]
        if len(masks) - 1 > MOST_MODELS:
            raise LimitError(
                f"These {len(free)} terms make more than the limit of {MOST_MODELS:,} models. Use "
                "models='top' or 'bottom', put terms in `keep`, use fewer terms or interactions, "
                "or test two models with nl.jzs.compare."
            )
    return [[i for i in free if mask >> i & 1] for mask in [*masks[1:], 0]]
