"""The rows that a request is about, as combinations of the latent field."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, Ints, Matrix, distinct_rows
from nestlap.compiler.compiled import Compiled, total_offset
from nestlap.errors import ModelError, listing
from nestlap.joint import JointDensity
from nestlap.linalg import Design
from nestlap.posterior import LatentMarginals
from nestlap.posterior.targets import Targets
from nestlap.results.specification import Specification
from nestlap.tables import suggestion

SCALES = ("link", "response", "observation")
Exclude = Iterable[str] | str | bool


def check_scale(scale: str, allowed: tuple[str, ...] = SCALES) -> None:
    """Refuse a scale that the request does not have."""
    if scale not in allowed:
        raise ModelError(
            f"`scale` must be one of {listing(allowed)}, not {scale!r}."
            f"{suggestion(str(scale), allowed)}"
        )


def compiled_for(model: Specification, purpose: str) -> Compiled:
    """The formula and table behind a model, for a request that needs them."""
    if model.compiled is None:
        raise ModelError(
            f"{purpose} needs a model with a formula, and this one was given as arrays. To "
            "predict rows of an ArrayModel, include them with a response of NaN."
        )
    return model.compiled


@dataclass(frozen=True, eq=False)
class Rows:
    """Predictors `offset + design @ x` on the field of `joint`, which new rows may have enlarged.

    `given` is the response, of which predictions read only a second row.
    """

    joint: JointDensity
    design: Design
    offset: Floats
    given: Floats
    index: pd.Index

    @classmethod
    def of(cls, model: Specification, new_data: Any = None, exclude: Exclude = ()) -> "Rows":
        """The rows of `new_data`, or else the fitted ones, less the terms in `exclude`."""
        joint, excluded = model.joint, _excluded(model, exclude)
        if new_data is not None:
            new = compiled_for(model, "New data").encode(new_data, exclude=excluded)
            if any(a is not b for a, b in zip(new.terms, joint.terms, strict=True)):
                joint = joint.with_terms(new.terms)
            designs = {term.name: d for term, d in zip(new.terms, new.designs, strict=True)}
            design = joint.layout.join(designs, len(new.index))
            return cls(joint, design, new.offset, new.y, new.index)
        compiled, offset, y = model.compiled, joint.given_offset, joint.response
        matrices: dict[str, Matrix] = {term.name: term.design for term in joint.terms}
        if compiled is not None and compiled.rows is not None:
            terms = [part.block.term for part in compiled.parts if not part.expanded]
            matrices = {term.name: term.design for term in terms}
            offset, y = total_offset(compiled.parsed, compiled.scope), compiled.response.y
        elif not excluded:
            return cls(joint, joint.all_rows, offset, y, model.index)
        kept = {name: matrix for name, matrix in matrices.items() if name not in excluded}
        kept |= {c.term.name: c.term.design for c in joint.stack.copies if c.source in kept}
        return cls(joint, joint.layout.join(kept, len(model.index)), offset, y, model.index)

    @classmethod
    def of_term(cls, model: Specification, name: str) -> "Rows":
        """The elements of a term."""
        term = model.term(name)
        design, labels = model.joint.elements(term), model.labels(term).copy()
        return cls(model.joint, design, np.zeros(len(labels)), np.ones(len(labels)), labels)

    @cached_property
    def y(self) -> Floats:
        """What a likelihood reads of new observations: their trials, and no censoring."""
        return self.joint.likelihood.for_new_rows(self.given)

    def with_design(self, design: Design, offset: Floats, index: pd.Index) -> "Rows":
        """Other combinations of the same field."""
        given = np.ones((*self.given.shape[:-1], design.count))
        return replace(self, design=design, offset=offset, given=given, index=index)

    def distinct(self) -> tuple["Rows", Ints]:
        """One of each set of rows that have the same predictions, and which of those each is."""
        probes = self.design.times(np.random.default_rng(0).random((2, self.joint.layout.size)))
        offset, second = np.broadcast_to(self.offset, len(self.index)), np.atleast_2d(self.y)[1:]
        first, which = distinct_rows(np.vstack([probes, offset, second]).T)
        parts = self.design.take(first), offset[first], self.given[..., first], self.index[first]
        return Rows(self.joint, *parts), which

    def marginals(self, fitted: LatentMarginals) -> LatentMarginals:
        """A fit's marginals, carried over to this field."""
        if self.joint is fitted.posterior.joint:
            return fitted
        return LatentMarginals(fitted.posterior.on(self.joint))

    def targets(self, fitted: LatentMarginals) -> Targets:
        """The predictors under a fit's posterior."""
        return Targets(self.marginals(fitted), self.design, self.offset)


def _excluded(model: Specification, exclude: Exclude) -> list[str]:
    if isinstance(exclude, bool) or exclude is None:
        return [term.name for term in model.joint.terms if exclude and not term.fixed]
    return [model.term(name).name for name in ([exclude] if isinstance(exclude, str) else exclude)]
