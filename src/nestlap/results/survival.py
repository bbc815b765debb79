"""Survival curves. Under proportional hazards they are S(t) = exp(−exp(η)·H₀(t))."""

from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, Ints
from nestlap.compiler.cox import Baseline
from nestlap.errors import ModelError
from nestlap.formula import Scope
from nestlap.formula.variables import FactorVariable
from nestlap.likelihoods.censoring import is_for_times
from nestlap.posterior import LatentMarginals
from nestlap.posterior.draws import Sampler
from nestlap.quadrature import SUMMARY_COLUMNS
from nestlap.quadrature.marginal import QUANTILES
from nestlap.results.prediction import engine
from nestlap.results.rows import Rows
from nestlap.results.simulation import empty_table, predictors
from nestlap.results.specification import Specification
from nestlap.tables import read_table

#: The curves are summaries of this many draws, with a fixed seed.
DRAWS = 4000


def survival(
    model: Specification,
    rows: Rows,
    fitted: LatentMarginals,
    times: Any,
    new_data: Any = None,
    part: str | None = None,
) -> pd.DataFrame:
    """The probability of lasting from time 0 past each time, for each row."""
    joint, family = rows.joint, rows.family
    if not is_for_times(family, rows.y):
        raise ModelError(
            "survival needs a family of positive times, such as 'cox', 'weibull' or 'lognormal'."
        )
    compiled = model.part(part, "survival") if model.parts else None
    blocks = [each.block for each in compiled.parts] if compiled else []
    baseline = next((block for block in blocks if isinstance(block, Baseline)), None)
    times = _checked(times, np.inf if baseline is None else baseline.edges[-1])
    etas = empty_table(DRAWS, rows.design.count, "fewer rows")
    thetas, strata = np.empty((DRAWS, joint.parameters.count)), np.zeros(len(rows.index), int)
    levels = joint.elements(baseline.term) if baseline else None
    hazards = np.empty((DRAWS, levels.count if levels else 0))
    out = np.empty((len(rows.index), len(times), 2 + len(QUANTILES)))
    ranks = np.round(np.array(QUANTILES) * (DRAWS - 1)).astype(int)
    if compiled and baseline and baseline.strata:
        strata = _strata(baseline.strata, compiled.scope, new_data)
    empty_table(DRAWS, len(times), "fewer times")
    with engine():
        draws = Sampler(rows.marginals(fitted)).blocks(DRAWS, np.random.default_rng(0))
        for positions, theta, x, eta in predictors(rows, draws):
            etas[positions], thetas[positions] = eta, theta
            if levels:
                hazards[positions] = np.exp(levels.times(x))
        values, etas = joint.parameters.family_values(thetas, family), rows.by_predictor(etas)
        for stratum in np.unique(strata):
            hazard = None
            if baseline:
                edges = baseline.edges
                at_risk = np.clip(times[:, None] - edges[:-1], 0, np.diff(edges))
                hazard = at_risk @ hazards.reshape(DRAWS, len(edges) - 1, -1)[..., stratum].T
            elif family.defines("cumulative_hazard"):
                hazard = family.cumulative_hazard(times, np.zeros((DRAWS, 1)), *values).T.copy()
            for row in np.flatnonzero(strata == stratum).tolist():
                if hazard is None:
                    curves = _lasting(rows, row, times, etas[..., row, None], values)
                else:
                    curves = np.exp(-hazard * np.exp(etas[:, row]))
                curves = np.sort(curves, axis=1)
                out[row] = np.column_stack([curves.mean(1), curves.std(1), curves[:, ranks]])
    labels = rows.index.to_flat_index()
    index = pd.MultiIndex.from_product([labels, times], names=[labels.name or "row", "time"])
    return pd.DataFrame(out.reshape(len(index), -1), index, list(SUMMARY_COLUMNS[:-1]))


def _lasting(
    rows: Rows, row: int, times: Floats, eta: Floats, values: tuple[Floats, ...]
) -> Floats:
    """Where hazards are not proportional: (times, draws)."""
    y = rows.y[..., np.full(len(times), row)]
    np.atleast_2d(y)[0] = times
    return np.where(times > 0, 1 - rows.family.cdf(y, eta, *values), 1).T


def _strata(factor: FactorVariable, scope: Scope, new_data: Any) -> Ints:
    if new_data is not None:
        columns = factor.expression.columns(scope.table, scope.context)
        scope = scope.on(read_table(new_data, columns))
    return factor.codes(scope)


def _checked(times: Any, last: float) -> Floats:
    try:
        times = np.array(times, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        times = np.zeros(0)
    if times.ndim != 1 or not len(times) or not (np.isfinite(times) & (times >= 0)).all():
        raise ModelError("The times of a survival curve must be finite numbers, 0 or more.")
    if times.max() > last:
        raise ModelError(
            f"A Cox model says nothing beyond the last observed time, {last:g}, but the times "
            f"reach {times.max():g}. Use earlier times, or family='weibull' to extrapolate."
        )
    return times
