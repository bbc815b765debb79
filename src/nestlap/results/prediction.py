"""Summaries and tail probabilities of rows, on any scale."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Ints
from nestlap.errors import DataError, ModelError, listing
from nestlap.posterior import LatentMarginals
from nestlap.posterior.observations import NewObservations
from nestlap.posterior.responses import ExpectedResponse, link_exceedance, link_summary
from nestlap.posterior.targets import Targets
from nestlap.quadrature import SUMMARY_COLUMNS
from nestlap.results.result import summary_frame
from nestlap.results.rows import Rows, check_scale
from nestlap.runtime.threads import one_blas_thread
from nestlap.tables import by_index
from nestlap.tables.labels import label_names


@contextmanager
def engine() -> Iterator[None]:
    """The settings of array work, in which far quadrature nodes may overflow harmlessly."""
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def summarise(rows: Rows, fitted: LatentMarginals, scale: str) -> pd.DataFrame:
    """The columns of a summary, for each row."""
    check_scale(scale)
    index = rows.index
    # Each row sorts all the particles, so equal rows are worth finding.
    rows, which = rows.distinct() if fitted.posterior.components.sampled else (rows, slice(None))
    with engine():
        targets = rows.targets(fitted)
        if scale == "link" and rows.design is rows.joint.all_rows:
            figures = targets.marginals.summary(rows.design, rows.offset)
        elif scale == "link":
            figures = link_summary(targets)
        else:
            figures = np.empty((len(SUMMARY_COLUMNS), rows.design.count))
            for chosen, responses in _by_family(rows, targets, scale):
                figures[:, chosen] = responses.summary()
    figures = figures[:, which]
    figures[1, np.isinf(figures[0])] = np.inf
    if (lost := np.isnan(figures).any(axis=0)).any():
        raise DataError(
            f"The predictions for the rows {listing(index[lost].tolist())} are too large to "
            f"compute on the {scale} scale. Check the units of their covariates and offsets."
        )
    return summary_frame(figures, index)


def _by_family(
    rows: Rows, targets: Targets, scale: str
) -> Iterator[tuple[Ints | slice, ExpectedResponse | NewObservations]]:
    """The positions of each family's rows, and their responses on this scale."""
    for family, chosen, y in rows.joint.family.split(rows.y):
        own, count = targets, targets.design.count
        if not y.size:
            continue
        if y.shape[-1] < count:
            design = targets.design.take(np.arange(count)[chosen])
            own = Targets(targets.marginals, design, np.broadcast_to(targets.offset, count)[chosen])
        expected = scale == "response"
        yield chosen, ExpectedResponse(own, family) if expected else NewObservations(own, family, y)


def as_elements(values: Any, term: str, elements: pd.Index) -> Any:
    """A Series that is indexed by a term's labels, such as areas, under its elements' names."""
    if not isinstance(values, pd.Series) or values.index.isin(elements).any():
        return values
    parts = (values.index.get_level_values(k).to_numpy() for k in range(values.index.nlevels))
    names = [",".join(cell) for cell in zip(*map(label_names, parts), strict=True)]
    named = values.set_axis([f"{term}[{name}]" for name in names])
    return named if named.index.isin(elements).any() else values


def exceedance(rows: Rows, fitted: LatentMarginals, threshold: Any, scale: str) -> pd.Series:
    """The probability that each row is above its threshold."""
    check_scale(scale)
    threshold = by_index(threshold, rows.index, "The threshold")
    try:
        limits = np.broadcast_to(np.asarray(threshold, dtype=float), len(rows.index))
    except (TypeError, ValueError):
        limits = np.array(np.nan)
    if not np.isfinite(limits).all():
        raise ModelError(
            f"The threshold must be one finite number, or one for each of the {len(rows.index):,} "
            "rows."
        )
    with engine():
        targets = rows.targets(fitted)
        if scale == "link":
            above = link_exceedance(targets, limits)
        else:
            above = np.empty(len(limits))
            for chosen, responses in _by_family(rows, targets, scale):
                above[chosen] = responses.exceedance(limits[chosen])
    return pd.Series(above, rows.index, name="exceedance")
