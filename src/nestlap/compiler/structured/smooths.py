"""Binding `s` and `te`: their knots, penalties and priors."""

import math
from collections.abc import Mapping
from functools import reduce
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats
from nestlap.compiler.structured.block import Axis
from nestlap.compiler.structured.call import Call, weak_sd
from nestlap.compiler.structured.grid import Clock
from nestlap.compiler.structured.spline import Margin, Spline, on_margins
from nestlap.errors import DataError, FormulaError, LimitError, listing
from nestlap.formula import Expression
from nestlap.latent.splines import CubicBasis, Penalised, Penalty
from nestlap.priors import Hyperparameter

OPTIONS = ("k", "bs", "by", "cyclic", "period")
#: mgcv's bases that are cubic splines under this penalty, or stand in for them.
OPEN, CYCLIC = ("tp", "cr", "ps", "bs"), ("cc", "cp")
OTHER_BASES = {
    "re": "For a random effect, write (1 | g).",
    "fs": "For a curve in each group, with one sd, write s(x, replicate=g).",
    "mrf": "For areas, write besag(area, graph=W).",
    "gp": "For a Gaussian process, write matern(x, y).",
}
#: Basis functions for each covariate, by the number of covariates.
DEFAULT_K = {1: 20, 2: 7}
MOST_FUNCTIONS, MOST_ALONG_ONE = 900, 200
#: Knots lie at the quantiles, moved by this share toward even spacing. That bounds how uneven they
#: are, and so the rounding in the penalty.
_EVEN_SHARE = 0.2


def label(arguments: Mapping[str, Expression]) -> str:
    """The covariates and then `by`, as in x:f."""
    return ":".join(arguments[name].text for name in ("x", "y", "by") if name in arguments)


def bind_smooth(separate: bool, call: Call) -> Axis:
    """`s(x)` and `s(x, y)`; or `te(x, y)`, which has a `separate` sd for each covariate."""
    scope, by = call.inputs.scope, call.arguments.get("by")
    covariates = [call.arguments[name] for name in "xy" if name in call.arguments]
    choices = _sizes(call, len(covariates), separate), *_shapes(call, len(covariates))
    margins = tuple(_margin(call, *own) for own in zip(covariates, *choices, strict=True))
    # On a unit box, the penalty does not depend on the covariates' units.
    bases = [CubicBasis((m.knots - m.knots[0]) / np.ptp(m.knots), m.cyclic) for m in margins]
    pairs = zip(bases, margins, strict=True)
    at_points = (
        sparse.csr_array(b.at((m.points - m.knots[0]) / np.ptp(m.knots))) for b, m in pairs
    )
    curve = sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="csr"), at_points))
    rows = on_margins(margins, scope).matrix(curve.shape[0])[scope.table.counted] @ curve
    gram = (rows.T @ rows).toarray() / rows.shape[0]
    matrices, null = _penalties(bases, separate)
    null = _orthonormal(call, null, gram)

    levels, reference, size = _by(call)
    # A smooth that multiplies a covariate keeps its level, which is that covariate's coefficient.
    trends = null if by is not None and not levels else null[:, 1:]
    directions = [c.text for c in covariates] if len(matrices) == 2 else []
    sds = _sds(call, call.spread / size, levels, directions)
    trend_sd = None
    if trends.size:
        priors, name = call.inputs.priors, call.name("trend")
        trend_sd = weak_sd(priors, name, call.spread / size)
    model = Penalised(Penalty.of(matrices, null, gram), sds, trends.shape[1], trend_sd)
    _describe(call, margins, reference)
    curve = sparse.hstack([curve, sparse.csr_array(curve @ trends)], format="csr")
    return Spline(margins, by, levels, reference, model, curve, trends.shape[1])


def _each(call: Call, name: str, count: int, kind: Any, what: str) -> list[Any]:
    """An option's value for each covariate, from one value or a list; None if it is absent."""
    if (given := call.arguments.get(name)) is None:
        return [None] * count
    constant = call.inputs.scope.constant
    found = list(map(constant, given.arguments)) if given.function == "c" else constant(given)
    values = list(found) if isinstance(found, list | tuple) else [found] * count
    if len(values) != count or not all(
        v is None or (isinstance(v, kind) and isinstance(v, bool) == (kind is bool)) for v in values
    ):
        several = ", or a list with one for each covariate" * (count > 1)
        raise FormulaError(f"In {call.text!r}, {name} must be {what}{several}, not {found!r}.")
    return values


def _sizes(call: Call, count: int, separate: bool) -> list[int]:
    """As in mgcv, k is for each covariate in `te`, and for all together in `s`."""
    if separate:
        given = _each(call, "k", count, Integral, "a whole number")
    else:
        given = _each(call, "k", 1, Integral, "a whole number") * count
    if any(k is not None and k < 3 for k in given):
        raise FormulaError(
            f"In {call.text!r}, k must be 3 or more, not {min(filter(None, given))}."
        )
    root = 1 if separate else 1 / count
    sizes = [DEFAULT_K[count] if k is None else max(math.ceil(k**root), 4) for k in given]
    if max(sizes) > MOST_ALONG_ONE or math.prod(sizes) > MOST_FUNCTIONS:
        raise LimitError(
            f"{call.text!r} would have {math.prod(sizes):,} basis functions. The limits are "
            f"{MOST_ALONG_ONE} along one covariate and {MOST_FUNCTIONS} in all. Lower k, or use "
            "rw2 or matern."
        )
    return sizes


def _shapes(call: Call, count: int) -> tuple[list[bool], list[float | None]]:
    """Whether each covariate is cyclic, and its period if that is given."""
    periods, cyclic = _each(call, "period", count, Real, "a positive number"), []
    bases = _each(call, "bs", count, str, "a string such as 'cr'")
    flags = _each(call, "cyclic", count, bool, "True or False")
    for basis, flag, period in zip(bases, flags, periods, strict=True):
        if basis not in (None, *OPEN, *CYCLIC):
            raise FormulaError(
                f"{call.text!r} has no basis {basis!r}. "
                + OTHER_BASES.get(basis, f"The bases are {listing(OPEN + CYCLIC, 6)}.")
            )
        if period is not None and not 0 < period < math.inf:
            raise FormulaError(f"In {call.text!r}, period must be positive, not {period}.")
        said = {flag, basis and basis in CYCLIC, period and True} - {None}
        if len(said) > 1:
            raise FormulaError(
                f"In {call.text!r}, bs, cyclic and period disagree on whether a covariate is "
                "cyclic. With two covariates give lists, as in bs=['cc', 'cr'], period=[24, None]."
            )
        cyclic.append(True in said)
    return cyclic, periods


def _margin(call: Call, x: Expression, size: int, cyclic: bool, period: float | None) -> Margin:
    scope = call.inputs.scope
    clock = Clock.of(x, scope)
    seen = np.unique(clock.read(scope)[scope.table.observed])
    if len(seen) < 3:
        raise DataError(
            f"{call.text!r} needs at least 3 different values of {x.text!r}, but has {len(seen)}. "
            "Use a fixed effect instead."
        )
    if cyclic:
        # The last value is one gap short of the first, as December is of January.
        period = period or float(np.ptp(seen)) * len(seen) / (len(seen) - 1)
        return Margin(clock, seen[0] + np.linspace(0, period, size + 1), True)
    even = np.linspace(seen[0], seen[-1], size - 2)
    quantiles = np.quantile(seen, np.linspace(0, 1, size - 2))
    return Margin(clock, quantiles + _EVEN_SHARE * (even - quantiles), False)


def _penalties(bases: list[CubicBasis], separate: bool) -> tuple[list[Floats], Floats]:
    """∫ f″²; or ∫ fₓₓ² and ∫ fᵧᵧ²; or their sum with 2∫ fₓᵧ². And what these leave alone."""
    if len(bases) == 1:
        return [bases[0].products(2)], bases[0].lines
    x, y = bases
    along_x, mixed, along_y = (np.kron(x.products(2 - d), y.products(d)) for d in range(3))
    null = np.kron(x.lines, y.lines)
    return (
        ([along_x, along_y], null) if separate else ([along_x + 2 * mixed + along_y], null[:, :3])
    )


def _orthonormal(call: Call, null: Floats, gram: Floats) -> Floats:
    """The same directions, the constant still first, made orthonormal over the rows."""
    products = null.T @ gram @ null
    sizes = np.sqrt(products.diagonal())
    if not sizes.all() or np.linalg.eigvalsh(products / np.outer(sizes, sizes))[0] < 1e-10:
        raise DataError(
            f"The points of {call.text!r} lie along lines, which do not determine a surface. "
            "Give each covariate a smooth of its own, or leave one out."
        )
    return linalg.solve_triangular(np.linalg.cholesky(products), null.T, lower=True).T


def _by(call: Call) -> tuple[list[str], list[str], float]:
    """A factor's levels with a curve and without; or else the size of a covariate."""
    scope, by = call.inputs.scope, call.arguments.get("by")
    if by is None:
        return [], [], 1.0
    if isinstance(values := scope.variable(by), np.ndarray):
        if not (size := float(np.sqrt(np.mean(values[scope.table.counted] ** 2)))):
            raise DataError(f"In {call.text!r}, {by.text!r} is always zero. Remove the term.")
        return [], [], size
    names = scope.labels(by).names
    skipped = int(scope.column(by).ordered and len(names) > 1)
    return names[skipped:], names[:skipped], 1.0


def _sds(
    call: Call, spread: float, levels: list[str], directions: list[str]
) -> tuple[Hyperparameter, ...]:
    common = call.name("sd")
    cells = product(*filter(None, [levels, directions]))
    names = [f"{common}[{','.join(cell)}]" if cell else common for cell in cells]
    return tuple(call.inputs.priors.sd(n, spread, "smooth.sd", also=(common,)) for n in names)


def _describe(call: Call, margins: tuple[Margin, ...], reference: list[str]) -> None:
    counts = (len(margin.knots) + (-1 if margin.cyclic else 2) for margin in margins)
    parts = [f"{' × '.join(map(str, counts))} cubic B-splines"]
    parts += [
        f"{m.clock.expression.text} has the period {np.ptp(m.knots):g}{m.clock.unit}"
        for m in margins
        if m.cyclic
    ]
    parts += [f"none for the first level, {level}" for level in reference]
    call.note("; ".join(parts))
