"""`shared('part.term')`: a term of another predictor, on these rows and times a scale."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nestlap.arrays import Matrix
from nestlap.compiler.compiled import Part
from nestlap.compiler.parts import Block, TermInputs
from nestlap.errors import DataError, FormulaError, ModelError, listing
from nestlap.formula import Expression, Formula, Scope
from nestlap.joint.term import Term
from nestlap.priors import REAL
from nestlap.tables import suggestion

SHARED = "shared"


@dataclass(frozen=True, eq=False)
class SharedBlock(Block):
    """Rows are encoded as new rows of the `source` would be, so labels decide, and never order."""

    term: Term
    source: Block
    fitted: Scope

    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        term, design = self.source.encode(self.fitted.on(scope.table))
        return self.term if term is self.source.term else term, design


class Source(NamedTuple):
    """A term, and what it was built from."""

    part: Part
    inputs: TermInputs


@dataclass(frozen=True)
class Sources:
    """The terms that have been bound so far, by name, and the names of the model's parts."""

    owners: Sequence[str] = ()
    terms: dict[str, Source] = field(default_factory=dict)

    def add(self, parts: Iterable[Part], inputs: TermInputs) -> None:
        self.terms.update({part.block.term.name: Source(part, inputs) for part in parts})

    def reads(self, formulas: Iterable[Formula]) -> list[Expression]:
        """What the terms that these formulas share read of a table."""
        found = (self.terms.get(name) for name in shared_names(formulas))
        return [e for source in found if source for e in source.part.reads]


def shared_names(formulas: Iterable[Formula]) -> list[str]:
    """The terms that these formulas share."""
    return [_arguments(c)[0] for formula in formulas for c in formula.calls if c.function == SHARED]


def shared_part(call: Expression, inputs: TermInputs, sources: Sources) -> Part:
    """The source's term on these rows, with its scale."""
    name, label = _arguments(call)
    if name not in sources.terms:
        known = [key for key, source in sources.terms.items() if not source.part.block.term.fixed]
        raise ModelError(
            f"{call.text} names no term of another part or an earlier formula."
            f"{suggestion(name, known)} The terms to share are {listing(known, 20) or 'none'}."
        )
    part, origin = sources.terms[name]
    own = part.block.term
    term, design = part.block.encode(origin.scope.on(inputs.scope.table))
    if term is not own:
        known_labels = set(own.labels or ())
        unknown = [each for each in term.labels or () if each not in known_labels]
        raise DataError(
            f"{call.text} needs {listing(unknown)}, which {name!r} does not have. Correct the "
            "labels, or add a row for each to the table of that term, with a missing response."
        )
    owner = next((each for each in sources.owners if name.startswith(f"{each}.")), None)
    label = label or (name.removeprefix(f"{owner}.") if owner else name)
    ratio = inputs.spread / origin.spread
    scale = inputs.priors.hyperparameter(
        f"{label}.scale", "shared.scale", ratio, domain=REAL, start=0.1 * ratio
    )
    block = SharedBlock(replace(own, design=design), part.block, origin.scope)
    return Part(block, part.reads, scale=replace(scale, unit=ratio))


def _arguments(call: Expression) -> tuple[str, str | None]:
    """The term's name, and the label of the scale if one is given."""
    given = [*call.arguments, *call.keywords.values()]
    texts = [e.tree.value for e in given if isinstance(e.tree, ast.Constant)]
    texts = [text for text in texts if isinstance(text, str)]
    if len(call.arguments) != 1 or set(call.keywords) - {"name"} or len(texts) < len(given):
        raise FormulaError(
            f"{call.text!r} should name one term in quotes, as in shared('marker.id'). Its only "
            "option is name='label', for the scale."
        )
    return str(texts[0]), str(texts[1]) if len(texts) > 1 else None
