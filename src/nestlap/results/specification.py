"""A model as its results see it: the density, and the user's words for its parts."""

from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.compiler import Compiled
from nestlap.compiler.response_key import ResponseKey
from nestlap.errors import ModelError, listing
from nestlap.joint import JointDensity, Term
from nestlap.tables import suggestion


class Specification:
    """`compiled` is None for a model that was given as arrays, whose rows may have an `index`."""

    def __init__(
        self, joint: JointDensity, compiled: Compiled | None, index: pd.Index | None = None
    ) -> None:
        self._joint, self._compiled, self._index = joint, compiled, index

    @property
    def joint(self) -> JointDensity:
        """The model as one density on arrays."""
        return self._joint

    @property
    def compiled(self) -> Compiled | None:
        return self._compiled

    @property
    def title(self) -> str:
        if self.compiled is None:
            return " + ".join(term.name for term in self.joint.terms)
        return self.compiled.formula

    @property
    def description(self) -> str:
        """The family and the number of observations."""
        if (compiled := self.compiled) is None:
            return f"{type(self.joint.likelihood).__name__}, {self.observations:,} observations"
        return f"{compiled.family} ({compiled.link} link), {self.observations:,} observations"

    @property
    def observations(self) -> int:
        return self.response_key.count

    @property
    def notes(self) -> tuple[str, ...]:
        return () if self.compiled is None else self.compiled.notes

    @property
    def index(self) -> pd.Index:
        """The labels of the fitted rows."""
        if self.compiled is not None:
            return self.compiled.index
        return pd.RangeIndex(self.joint.all_rows.count) if self._index is None else self._index

    @property
    def priors(self) -> dict[str, str]:
        """Each prior in use, in words."""
        if self.compiled is not None:
            return dict(self.compiled.priors)
        return {parameter.name: repr(parameter.prior) for parameter in self.joint.parameters.all}

    @property
    def improper(self) -> dict[str, str]:
        """Two models share an improper prior when their entries are equal."""
        if self.compiled is not None:
            return self.compiled.improper
        joint = self.joint
        flat = {
            t.name: f"flat in {n} directions"
            for t in joint.terms
            if (n := t.latent.flat_directions)
        }
        return flat | {h.name: repr(h.prior) for h in joint.parameters.all if not h.prior.proper}

    @cached_property
    def response_key(self) -> ResponseKey:
        if self.compiled is not None:
            return self.compiled.response_key
        y = np.atleast_2d(self.joint.response)[:, self.joint.observed]
        return ResponseKey("y", np.stack([y[0], np.ones_like(y[0])]), pd.Index(self.joint.observed))

    @property
    def fixed_terms(self) -> list[Term]:
        return [term for term in self.joint.terms if term.fixed]

    def term(self, name: str) -> Term:
        for term in self.joint.terms:
            if term.name == name:
                return term
        known = [term.name for term in self.joint.terms]
        raise ModelError(
            f"The model has no term {name!r}.{suggestion(str(name), known)} "
            f"Its terms are {listing(known, 20)}."
        )

    @cached_property
    def _labels(self) -> dict[str, pd.Index]:
        return {}

    def labels(self, term: Term) -> pd.Index:
        """The names of a term's elements."""
        if term.name not in self._labels:
            count = term.latent.size if term.report is None else term.report.shape[0]
            labels = (
                (f"{term.name}[{i}]" for i in range(count)) if term.labels is None else term.labels
            )
            self._labels[term.name] = pd.Index(list(labels))
        return self._labels[term.name]

    @cached_property
    def hyperparameter_names(self) -> list[str]:
        return list(self.reported(self.joint.parameters.start[None]))

    def reported(self, theta: Floats) -> dict[str, Floats]:
        """The hyperparameters that users see, at a batch of points."""
        return self.joint.parameters.reported(theta)

    @property
    def summary_names(self) -> list[str]:
        """The fixed effects and then the hyperparameters."""
        fixed = [label for term in self.fixed_terms for label in self.labels(term)]
        return fixed + self.hyperparameter_names

    def element(self, name: str) -> tuple[Term, int]:
        """The term that has an element of this name, and its position there."""
        name = str(name)
        # Writing out the labels of a large term takes time, so the likely term goes first.
        terms = sorted(
            self.joint.terms, key=lambda t: not (t.fixed or name.startswith(f"{t.name}["))
        )
        for term in terms:
            if name in (labels := self.labels(term)):
                return term, int(labels.get_loc(name))
        known = self.summary_names
        examples = [self.labels(term)[0] for term in terms if not term.fixed]
        raise ModelError(
            f"The model has no parameter {name!r}.{suggestion(name, known + examples)} Its "
            f"parameters are {listing(known, 20)}"
            + (f", and elements such as {listing(examples)}." if examples else ".")
        )
