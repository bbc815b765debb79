"""The contrasts that `C(f, ...)` reports a factor in, as R, Patsy and Formulaic spell them."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import DataError, FormulaError, listing
from nestlap.formula.expression import CONTRASTS, Expression
from nestlap.formula.transforms import Fitted, poly
from nestlap.tables import suggestion
from nestlap.tables.labels import label_names

#: The options of each kind of contrast. The first may be given without its name.
OPTIONS = {
    "treatment": ("base", "reference"),
    "SAS": ("base", "reference"),
    "sum": ("omit",),
    "helmert": ("reverse", "scale"),
    "poly": ("scores",),
    "diff": ("backward",),
}


class Reporting(NamedTuple):
    """Treatment contrasts against `reference`, or else the named columns of a matrix by level."""

    reference: int = 0
    contrasts: Floats | None = None
    contrast_names: Sequence[str] = ()


def read_reporting(
    factor: Expression, levels: Sequence[str], constant: Callable[[Expression], Any]
) -> Reporting:
    """What a factor's expression asks for. `constant` evaluates an option."""
    if factor.function not in ("C", "factor"):
        return Reporting()
    keywords = {key: value for key, value in factor.keywords.items() if key != "levels"}
    given = list(factor.arguments[1:])
    given += [keywords.pop(key) for key in ("contrasts", "contr") if key in keywords]
    spelling = ""
    if len(given) == 1 and given[0].function in CONTRASTS:
        spelling, keywords = str(given[0].function), keywords | given[0].keywords
        given = list(given[0].arguments)
    kind = CONTRASTS.get(spelling, "treatment")
    if any(option.function for option in given) or set(keywords) - {"n", *OPTIONS[kind]}:
        raise _unreadable(factor)
    values, options = list(map(constant, given)), {k: constant(v) for k, v in keywords.items()}

    # R's functions take the number of levels first.
    counted = options.pop("n", None)
    if spelling.startswith("contr.") and values and isinstance(values[0], Integral):
        alone = "base" in OPTIONS[kind] and len(values) + len(options) == 1
        if not (alone and str(values[0]) in levels):
            counted = values.pop(0)
    if counted not in (None, len(levels)):
        raise FormulaError(
            f"{factor.text!r} is for {counted} levels, but the factor has {len(levels)}. "
            "Leave the number out, or choose a reference level with base=."
        )
    if len(values) + len(options) > (2 if kind == "helmert" else 1):
        raise _unreadable(factor)
    options |= zip(OPTIONS[kind], values, strict=False)

    if kind in ("treatment", "SAS", "sum"):
        at = 0 if kind == "treatment" else len(levels) - 1
        for key, value in options.items():
            from_r = key == "base" and (key in keywords or counted is not None)
            first = 1 if from_r else 0 if spelling in ("Treatment", "Sum") else None
            at = _position(factor, levels, value, first, by_name=counted is None)
        return _sum(levels, at) if kind == "sum" else Reporting(at)
    build: dict[str, Callable[..., Reporting]] = {"helmert": _helmert, "poly": _poly, "diff": _diff}
    try:
        return build[kind](levels, **options)
    except (TypeError, ValueError) as error:
        raise FormulaError(f"Cannot use {factor.text!r}: {error}.") from error


def _unreadable(factor: Expression) -> FormulaError:
    return FormulaError(
        f"Cannot use {factor.text!r}. Choose a reference level as in C(x, reference='b'), or one "
        "of contr.treatment, contr.SAS, contr.sum, contr.helmert, contr.poly and contr.diff."
    )


def _position(
    factor: Expression, levels: Sequence[str], value: Any, first: int | None, by_name: bool
) -> int:
    """Of the level with this name, or else with this number when counting from `first`."""
    name = label_names(np.fromiter([value], object))[0]
    numbered = first is not None and isinstance(value, Integral)
    if name in levels and (by_name or not numbered):
        return levels.index(name)
    # Patsy counts from 0, and backwards from the end; R counts from 1.
    if numbered and (1 <= value <= len(levels) if first else -len(levels) <= value < len(levels)):
        return int(value - first) % len(levels)
    raise DataError(
        f"The reference {name!r} is not a level of {factor.text!r}, which has "
        f"{listing(levels, 10)}.{suggestion(name, levels)}"
    )


def _sum(levels: Sequence[str], omit: int) -> Reporting:
    """Each level but one, less the mean of the levels."""
    matrix = np.insert(np.eye(len(levels) - 1), omit, -1, axis=0)
    return Reporting(0, matrix, [f"S.{level}" for i, level in enumerate(levels) if i != omit])


def _helmert(levels: Sequence[str], reverse: bool = True, scale: bool = False) -> Reporting:
    """Each level against those before it, or without `reverse` against those after it."""
    level, column = np.arange(len(levels))[:, None], np.arange(1, len(levels))
    matrix = ((level == column) * column - (level < column)) / (column + 1 if scale else 1)
    if reverse:
        return Reporting(0, matrix, [f"H.{name}" for name in levels[1:]])
    return Reporting(0, matrix[::-1, ::-1].copy(), [f"H.{name}" for name in levels[:-1]])


def _poly(levels: Sequence[str], scores: Any = None) -> Reporting:
    """Orthonormal polynomials in the levels' scores, which by default are evenly spaced."""
    count = len(levels)
    points = np.array(range(count) if scores is None else scores, dtype=float)
    if points.shape != (count,) or len(np.unique(points[np.isfinite(points)])) < count:
        raise ValueError(f"the scores must be {count} different numbers, one for each level")
    names = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count))]
    return Reporting(
        0, poly(points, Fitted(points, np.ones(count)), count - 1).values, names[: count - 1]
    )


def _diff(levels: Sequence[str], backward: bool = True) -> Reporting:
    """Each level less the one before it, or without `backward` less the one after it."""
    level, column = np.arange(len(levels))[:, None], np.arange(1, len(levels))
    matrix = column / len(levels) - (level < column)
    names = [f"D.{name}" for name in (levels[1:] if backward else levels[:-1])]
    return Reporting(0, matrix if backward else -matrix, names)
