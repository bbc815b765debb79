"""Which columns each term of a formula adds, by Formulaic's rules for a design of full rank."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from nestlap.formula.variables import FactorVariable, Variable

#: Variables whose factors all lack one level. The spans of different atoms do not overlap.
Atom: TypeAlias = tuple[Variable, ...]


class Coded(NamedTuple):
    """A variable in a product. A `reduced` factor lacks its reference level."""

    variable: Variable
    reduced: bool


def new_atoms(term: Sequence[Variable], seen: set[frozenset[Variable]]) -> Iterator[Atom]:
    """The atoms that a term spans and that are not yet `seen`, to which they are added.

    A factor's indicators span the constant too, so each factor may be present or absent.
    """
    choices = [(v, None) if isinstance(v, FactorVariable) else (v,) for v in term]
    for choice in product(*choices):
        atom = tuple(variable for variable in choice if variable is not None)
        if frozenset(atom) not in seen:
            seen.add(frozenset(atom))
            yield atom


def reported_products(atoms: Sequence[Atom]) -> list[tuple[Coded, ...]]:
    """The fewest products that span a term's atoms: p and p:(reduced f) become p:(full f)."""
    return _merge([tuple(Coded(v, isinstance(v, FactorVariable)) for v in atom) for atom in atoms])


def _merge(products: list[tuple[Coded, ...]]) -> list[tuple[Coded, ...]]:
    kept: list[tuple[Coded, ...]] = []
    for larger in sorted(products, key=len):
        for smaller in kept:
            extra = set(larger) - set(smaller)
            if len(larger) == len(smaller) + 1 and len(extra) == 1 and min(extra).reduced:
                kept.remove(smaller)
                full = tuple(Coded(c.variable, c.reduced and c not in extra) for c in larger)
                kept = _merge([*kept, full])
                break
        else:
            kept.append(larger)
    return kept
