"""A model as its results see it: the density, and the user's words for its parts."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, Ints
from nestlap.compiler import Compiled, Joined
from nestlap.compiler.patterns.nodes import Pattern
from nestlap.compiler.response_key import ResponseKey
from nestlap.errors import ModelError, listing
from nestlap.joint import JointDensity, Term
from nestlap.tables import suggestion


def keyed_index(indexes: Mapping[str, pd.Index], kind: str) -> pd.MultiIndex:
    """Labels of rows, one set below another, under their keys."""
    first, *others = (index.to_flat_index() for index in indexes.values())
    keys = np.repeat(list(indexes), [len(index) for index in indexes.values()])
    labels = first.append(others)
    # In their own order the keys count as sorted, so pandas can look them up without a warning.
    keys = pd.Categorical(keys, list(indexes))
    return pd.MultiIndex.from_arrays([keys, labels], names=[kind, labels.name or "row"])


def _element_names(term: Term) -> list[str]:
    count = term.latent.size if term.report is None else term.report.shape[0]
    return list((f"{term.name}[{i}]" for i in range(count)) if term.labels is None else term.labels)


class Specification:
    """`source` is None for a model that was given as arrays, whose rows may have an `index`."""

    def __init__(
        self, joint: JointDensity, source: Compiled | Joined | None, index: pd.Index | None = None
    ) -> None:
        self._joint, self._source, self._index = joint, source, index

    @property
    def joint(self) -> JointDensity:
        """The model as one density on arrays."""
        return self._joint

    @property
    def source(self) -> Compiled | Joined | None:
        """The formulas and tables."""
        return self._source

    @property
    def compiled(self) -> Compiled | None:
        """The `source` of a model that has one response."""
        return self.source if isinstance(self.source, Compiled) else None

    @property
    def parts(self) -> dict[str, Compiled]:
        """Each response's formula and table. That of a model with only one has the name ""."""
        if isinstance(self.source, Joined):
            return self.source.parts
        return {"": self.source} if self.source else {}

    def part(self, name: str | None, purpose: str) -> Compiled:
        """The formula and table that a request is about."""
        if not self.parts:
            raise ModelError(
                f"{purpose} needs a model with a formula, and this one was given as arrays. To "
                "predict rows of an ArrayModel, include them with a response of NaN."
            )
        if (name or "") in self.parts:
            return self.parts[name or ""]
        if self.compiled:
            raise ModelError(f"part={name!r} is for a JointModel, and this model has one response.")
        if name is None:
            raise ModelError(
                f"{purpose} belongs to one part of a joint model. Name it with part=, from "
                f"{listing(list(self.parts), 20)}."
            )
        raise ModelError(
            f"The model has no part {name!r}.{suggestion(str(name), self.parts)} Its parts are "
            f"{listing(list(self.parts), 20)}."
        )

    def _by_part(self, describe: Callable[[Compiled], Iterable[str]]) -> list[str]:
        named = ((f"{name}: " * bool(name), part) for name, part in self.parts.items())
        return [name + text for name, part in named for text in describe(part)]

    @property
    def title(self) -> str:
        formulas = self._by_part(lambda part: [part.formula])
        return "; ".join(formulas) or " + ".join(term.name for term in self.joint.terms)

    @property
    def description(self) -> str:
        """The family and the number of observations."""
        if not self.parts:
            return f"{type(self.joint.family).__name__}, {self.observations:,} observations"
        return "; ".join(
            self._by_part(
                lambda p: [f"{p.family} ({p.link} link), {p.response_key.count:,} observations"]
            )
        )

    @property
    def observations(self) -> int:
        return self.response_key.count

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._by_part(lambda part: part.notes))

    @property
    def index(self) -> pd.Index:
        """The labels of the fitted rows."""
        if self.compiled is not None:
            return self.compiled.index
        if self.parts:
            return keyed_index({name: part.index for name, part in self.parts.items()}, "part")
        return pd.RangeIndex(self.joint.all_rows.count) if self._index is None else self._index

    @property
    def units(self) -> pd.Index:
        """The labels of what is scored: the fitted rows, or of a point pattern its cells."""
        if len(self.parts) > 1:
            return keyed_index({name: p.units.index for name, p in self.parts.items()}, "part")
        return self.compiled.units.index if self.compiled else self.index

    @property
    def patterns(self) -> list[Pattern]:
        """Of the parts that are point processes."""
        return [part.pattern for part in self.parts.values() if part.pattern]

    @property
    def expanded(self) -> bool:
        """Whether some of the user's rows are several of the likelihood's, as in a Cox model."""
        return any(part.rows is not None for part in self.parts.values())

    @cached_property
    def origins(self) -> Ints:
        """For each observed row of the likelihood, the position of its row among the `units`."""
        found, start = [], 0
        for part, block in zip(self.parts.values(), self.joint.stack.blocks, strict=False):
            observed = np.flatnonzero(block.observed)
            found.append(start + (observed if part.rows is None else part.rows[observed]))
            start += len(part.units)
        return np.concatenate(found) if found else self.joint.observed

    @property
    def priors(self) -> dict[str, str]:
        """Each prior in use, in words."""
        if self.source is not None:
            return dict(self.source.priors)
        parameters = self.joint.parameters
        return {h.name: repr(h.prior) for h in parameters.all + parameters.fixed}

    @property
    def improper(self) -> dict[str, str]:
        """Two models share an improper prior when their entries are equal."""
        if self.source is not None:
            return self.source.improper
        joint = self.joint
        flat = {
            t.name: f"flat in {n} directions"
            for t in joint.terms
            if (n := t.latent.improper_directions)
        }
        return flat | {h.name: repr(h.prior) for h in joint.parameters.all if not h.prior.proper}

    @cached_property
    def response_key(self) -> ResponseKey:
        if self.compiled is not None:
            return self.compiled.response_key
        if keys := {name: part.response_key for name, part in self.parts.items()}:
            index = keyed_index({name: key.index for name, key in keys.items()}, "part")
            return ResponseKey.joined(list(keys.values()), index)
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
            self._labels[term.name] = pd.Index(_element_names(term))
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
        fixed = [label for term in self.fixed_terms for label in _element_names(term)]
        return fixed + self.hyperparameter_names

    def element(self, name: str) -> tuple[Term, int]:
        """The term that has an element of this name, and its position there."""
        name = str(name)
        for parameter in self.joint.parameters.fixed:
            if parameter.name == name:
                raise ModelError(f"{name!r} is {parameter.prior!r}, so it has no posterior.")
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
