"""Reading the arguments of a term such as `rw2(t, cyclic=True)`, and naming its parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from nestlap.compiler.parts import TermInputs
from nestlap.compiler.prior_table import PriorTable
from nestlap.errors import FormulaError, ModelError, listing
from nestlap.formula import Expression
from nestlap.priors import Flat, Hyperparameter, Normal
from nestlap.tables import suggestion

#: For the names that R-INLA and mgcv give these options.
HINTS = {
    "by": " Use replicate= for a factor, or weights= for a covariate.",
    "group": " Use over=, as in over=ar1(t).",
    "order": " The order is in the name, as in rw2(t), or comes second, as in ar(t, 2).",
    "knots": " Give the length of a cycle with period=, and the number of knots with k=.",
    "sp": " To hold the smoothness, give the sd the prior nl.Fixed(value).",
    "id": " For curves that share one sd, use replicate= in place of by=.",
    "hyper": " Priors go in priors={...}, by the parameter's name.",
}


def read_arguments(
    call: Expression, positional: tuple[str, ...], keywords: tuple[str, ...]
) -> dict[str, Expression]:
    """A call's arguments by name. The first of `positional` is required."""
    arguments, known = dict(zip(positional, call.arguments, strict=False)), positional + keywords
    if not 0 < len(call.arguments) <= len(positional):
        raise FormulaError(
            f"{call.text!r} should have the form {call.function}({', '.join(positional)}), with "
            "any other options given by name."
        )
    for name, value in call.keywords.items():
        if name in arguments:
            raise FormulaError(f"{call.text!r} gives {name!r} twice.")
        if name not in known:
            hint = HINTS.get(name) or suggestion(name, known)
            raise FormulaError(
                f"{call.text!r} has no option {name!r}.{hint} "
                f"Its options are {listing(known[1:], 12)}."
            )
        arguments[name] = value
    return arguments


@dataclass(frozen=True, eq=False)
class Call:
    """One call, with the `label`, `sd` and `spread` of the term that it belongs to.

    A nested call and its term share the `roles` that their parameters have taken.
    """

    text: str
    arguments: dict[str, Expression]
    inputs: TermInputs
    label: str
    spread: float
    make_sd: Callable[[], Hyperparameter]
    roles: set[str] = field(default_factory=set)

    def option(self, name: str, kind: Any, what: str, default: Any = None) -> Any:
        """The constant under `name`, which must be of `kind`."""
        if name not in self.arguments:
            return default
        value = self.inputs.scope.constant(self.arguments[name])
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            shown = repr(value) if isinstance(value, Real | str) else f"a {type(value).__name__}"
            raise FormulaError(f"In {self.text!r}, {name} must be {what}, not {shown}.")
        return value

    def required(self, name: str, example: str) -> None:
        """Refuse a call that lacks an option."""
        if name not in self.arguments:
            raise FormulaError(f"{self.text!r} needs {name}, as in {name}={example}.")

    def count(self, name: str, least: int, most: int) -> int | None:
        """A whole-number option."""
        what = f"a whole number from {least} to {most:,}"
        value = self.option(name, Integral, what)
        if value is not None and not least <= value <= most:
            raise FormulaError(f"In {self.text!r}, {name} must be {what}, not {value}.")
        return value

    def length(self, name: str) -> float | None:
        """A positive option."""
        value = self.option(name, Real, "a positive number")
        if value is not None and not 0 < value < math.inf:
            raise FormulaError(f"In {self.text!r}, {name} must be positive, not {value}.")
        return value

    def name(self, role: str) -> str:
        """`label.role`, or `label.over.role` if the main term has that role too."""
        taken = role in self.roles
        self.roles.add(role)
        return f"{self.label}.over.{role}" if taken else f"{self.label}.{role}"

    def parameter(self, role: str, default: str, *facts: object, **options: Any) -> Hyperparameter:
        """A hyperparameter of the term, whose role in the table of defaults is `default`."""
        return self.inputs.priors.hyperparameter(self.name(role), default, *facts, **options)

    def weak_sd(self, role: str, unit: float = 1.0) -> float | None:
        """See `weak_sd`."""
        return weak_sd(self.inputs.priors, self.name(role), self.spread, unit)

    def note(self, text: str) -> None:
        """Add a line to the summary."""
        self.inputs.notes.append(f"{self.label}: {text}.")


def weak_sd(priors: PriorTable, name: str, spread: float, unit: float = 1.0) -> float | None:
    """The prior sd of directions that a structure leaves flat, or None to keep them flat.

    The user states the prior for a quantity that is smaller by the factor `unit`.
    """
    prior = priors.given(name) or priors.default(name, "trend", spread / unit)
    priors.used[name] = repr(prior)
    if type(prior) is Flat:
        priors.improper[name] = f"Flat() on directions of scale {unit:.8g}"
        return None
    if not isinstance(prior, Normal) or prior.mean:
        raise ModelError(f"The prior for {name!r} must be Normal(0, sd) or Flat(), not {prior!r}.")
    return prior.sd * unit
