"""Survival curves, S(t) = exp(−exp(η)·H₀(t)), under the proportional-hazards families."""

from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.compiler.cox import Baseline
from nestlap.errors import ModelError
from nestlap.posterior import LatentMarginals
from nestlap.posterior.draws import Sampler
from nestlap.quadrature import SUMMARY_COLUMNS
from nestlap.quadrature.marginal import QUANTILES
from nestlap.results.prediction import engine
from nestlap.results.rows import Rows
from nestlap.results.simulation import empty_table, predictors
from nestlap.results.specification import Specification

#: The curves are summaries of this many draws, with a fixed seed.
DRAWS = 4000


def survival(model: Specification, rows: Rows, fitted: LatentMarginals, times: Any) -> pd.DataFrame:
    """The probability of lasting past each time, for each row."""
    joint = rows.joint
    if not joint.likelihood.defines("cumulative_hazard"):
        raise ModelError("survival needs the family 'cox', 'weibull' or 'exponential'.")
    blocks = [part.block for part in model.compiled.parts] if model.compiled else []
    baseline = next((block for block in blocks if isinstance(block, Baseline)), None)
    times = _checked(times, np.inf if baseline is None else baseline.edges[-1])
    risk = empty_table(DRAWS, len(rows.index), "fewer rows")
    hazard = empty_table(DRAWS, len(times), "fewer times")
    out = np.empty((len(rows.index), len(times), 2 + len(QUANTILES)))
    with engine():
        draws = Sampler(rows.marginals(fitted)).blocks(DRAWS, np.random.default_rng(0))
        if baseline is not None:
            at_risk = np.clip(
                times - baseline.edges[:-1, None], 0, np.diff(baseline.edges)[:, None]
            )
            levels = joint.elements(baseline.term)
        for positions, theta, x, eta in predictors(rows, draws):
            risk[positions], shape = np.exp(eta), joint.parameters.family_values(theta)
            if baseline is None:
                hazard[positions] = joint.family.cumulative_hazard(times, np.zeros(1), *shape)
            else:
                hazard[positions] = np.exp(levels.times(x)) @ at_risk
        ranks = np.round(np.array(QUANTILES) * (DRAWS - 1)).astype(int)
        hazard = np.ascontiguousarray(hazard.T)
        for row, values in enumerate(risk.T):
            curves = np.sort(np.exp(-hazard * values), axis=1)
            out[row] = np.column_stack([curves.mean(axis=1), curves.std(axis=1), curves[:, ranks]])
    labels = rows.index.to_flat_index()
    index = pd.MultiIndex.from_product([labels, times], names=[labels.name or "row", "time"])
    return pd.DataFrame(out.reshape(len(index), -1), index, list(SUMMARY_COLUMNS[:-1]))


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
