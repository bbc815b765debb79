"""Linear combinations of coefficients and elements, and marginal means."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from nestlap.arrays import Floats
from nestlap.compiler import Compiled
from nestlap.errors import LimitError, ModelError, listing
from nestlap.joint.layout import compressed_rows
from nestlap.linalg import Design
from nestlap.posterior import LatentMarginals
from nestlap.posterior.targets import Targets
from nestlap.quadrature import Marginal
from nestlap.results.prediction import engine, summarise
from nestlap.results.rows import Rows, check_scale
from nestlap.results.selection import Selection
from nestlap.results.specification import Specification
from nestlap.tables import suggestion

MOST_CELLS = 200_000


def contrast(model: Specification, fitted: LatentMarginals, weights: Any) -> Marginal:
    """The marginal of Σ weight·parameter."""
    if isinstance(weights, pd.Series):
        if len(repeated := weights.index[weights.index.duplicated()]):
            raise ModelError(f"The contrast weights {listing(repeated.tolist())} more than once.")
        weights = weights.to_dict()
    if not isinstance(weights, Mapping) or not all(
        isinstance(weight, Real) and math.isfinite(weight) for weight in weights.values()
    ):
        raise ModelError("A contrast is a dict of finite weights, such as {'a': 1, 'b': -1}.")
    joint, by_term = model.joint, {}
    for name, weight in weights.items():
        if name in model.hyperparameter_names:
            raise ModelError(
                f"{name!r} is a hyperparameter, and a contrast combines coefficients and "
                "elements. Compute it from fit.draws()."
            )
        term, position = model.element(name)
        if term not in by_term:
            by_term[term] = np.zeros(len(model.labels(term)))
        by_term[term][position] += weight
    vector = np.zeros(joint.layout.size)
    for term, values in by_term.items():
        vector += joint.elements(term).transposed(values)
    if not vector.any():
        raise ModelError("A contrast needs at least one weight that is not zero.")
    with engine():
        targets = Targets(fitted, _design(vector[None], joint.layout.inner))
        return next(targets.mixtures(pooled=False))[1].marginal()


def _design(matrix: Floats, inner: int) -> Design:
    dense = np.ascontiguousarray(matrix[:, inner:].T)
    return Design(*compressed_rows(matrix[:, :inner]), dense, inner)


def marginal_means(
    model: Specification,
    fitted: LatentMarginals,
    by: str | Sequence[str],
    at: Mapping[str, Any],
    scale: str,
    pairwise: bool,
    part: str | None = None,
    parameter: str | None = None,
) -> pd.DataFrame:
    """Fixed effects on a reference grid, averaged with equal weights over all but `by`."""
    check_scale(scale, ("link",) if pairwise else ("link", "response"))
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    axes = _reference_grid(model.part(part, "marginal_means"), by, at)
    grid = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    chosen = Selection.of(model, grid.to_frame(index=False), scale, True, part, parameter)
    cells = pd.MultiIndex.from_product([axes[name] for name in by], names=by)
    return chosen.table(lambda rows: summarise(_averaged(rows, cells, pairwise), fitted, scale))


def _averaged(rows: Rows, cells: pd.MultiIndex, pairwise: bool) -> Rows:
    """`by` comes first in the grid, so each cell is one run of its rows, in each predictor."""
    run, design = len(rows.index) // len(cells), rows.design
    used, count = np.unique(design.columns), design.count // run
    matrix = np.zeros((count, len(used)))
    np.add.at(matrix, (design.rows // run, np.searchsorted(used, design.columns)), design.values)
    dense = design.dense.reshape(-1, count, run).mean(axis=2)
    table = np.column_stack([matrix / run, dense.T, rows.offset.reshape(-1, run).mean(axis=1)])
    index = cells if cells.nlevels > 1 else cells.get_level_values(0)
    if pairwise:
        table, index = _differences(table, cells)
    local = _design(table[:, :-1], len(used))
    design = Design(local.indptr, used[local.columns], local.values, local.dense, design.inner)
    return rows.with_design(design, table[:, -1], index)


def _differences(table: Floats, cells: pd.MultiIndex) -> tuple[Floats, pd.Index]:
    """Between the levels of the first column, within each cell of the others."""
    levels = cells.unique(0)
    pairs = list(combinations(range(len(levels)), 2))
    if not 0 < len(pairs) * len(cells) // len(levels) <= MOST_CELLS:
        raise ModelError(
            f"Pairwise differences need at least two values of {cells.names[0]!r}, and at most "
            f"{MOST_CELLS:,} pairs. Choose the values with at=."
        )
    first, second = np.transpose(pairs)
    table = table.reshape(len(levels), -1, table.shape[1])
    names = pd.Index([f"{levels[b]} - {levels[a]}" for a, b in pairs], name=cells.names[0])
    others = [cells.unique(level) for level in range(1, cells.nlevels)]
    index = pd.MultiIndex.from_product([names, *others]) if others else names
    return (table[second] - table[first]).reshape(-1, table.shape[2]), index


def _reference_grid(compiled: Compiled, by: list[str], at: Mapping[str, Any]) -> dict[str, Any]:
    """Every level of each factor, and the mean of each covariate, unless `at` gives values."""
    table, context = compiled.scope.table, compiled.scope.context
    reads = [e for part in compiled.parts if part.block.term.fixed for e in part.reads]
    reads += [e for formula in compiled.formulas for e in formula.offsets]
    names = list(dict.fromkeys(name for e in reads for name in e.columns(table, context)))
    factors = {n for e in reads if e.function in ("C", "factor") for n in e.columns(table, context)}
    if not by or not isinstance(at, Mapping):
        raise ModelError("marginal_means takes columns, and values for some: ('a', at={'x': 0}).")
    for name in (*by, *at):
        if name not in names:
            raise ModelError(
                f"{name!r} is not a column of the fixed effects, which read "
                f"{listing(names, 20) or 'none'}.{suggestion(str(name), names)}"
            )
    axes = {}
    for name in dict.fromkeys([*by, *names]):
        column = table[name].take(table.observed)
        if name in at:
            axes[name] = pd.Index(at[name] if is_list_like(at[name]) else [at[name]]).unique()
        elif column.kind == "number" and name not in factors and name not in by:
            axes[name] = pd.Index([column.numbers().mean()])
        else:
            axes[name] = pd.Index(column.labels().levels)
            if column.zone is not None:
                axes[name] = axes[name].tz_localize("UTC").tz_convert(column.zone)
        if column.kind == "category":
            axes[name] = pd.CategoricalIndex(axes[name], categories=axes[name])
    if not 0 < (count := math.prod(map(len, axes.values()))) <= MOST_CELLS:
        raise LimitError(
            f"The reference grid would have {count:,} cells, and needs 1 to {MOST_CELLS:,}. "
            "Choose the values of some columns with at=."
        )
    return axes
