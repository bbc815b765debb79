"""Ordered levels."""

import numpy as np
from scipy import special

from nestlap import likelihoods as lk
from nestlap.arrays import Floats
from nestlap.compiler.families.reading import observed_values
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, LimitError, listing
from nestlap.tables import Labels

MOST_LEVELS = 25


def bind_ordinal(request: Request, link: str) -> Response:
    labels, observed = _ordered_levels(request), request.scope.table.observed
    numeric = request.scope.column(request.response).kind == "number"
    scores = labels.levels.astype(float) if numeric else np.arange(float(labels.count))
    y = np.full(len(observed), np.nan)
    y[observed] = scores[labels.codes]
    counts = np.bincount(
        np.searchsorted(scores, observed_values(request, y)), minlength=labels.count
    )
    shares = np.cumsum(np.maximum(counts, 0.5))  # an empty level starts with half a row
    cutpoints = special.logit(shares[:-1] / shares[-1])
    gaps = tuple(
        request.priors.hyperparameter(
            f"gap[{name}]", "ordinal.gap", labels.count, start=float(gap), also=("gap",)
        )
        for name, gap in zip(labels.names[1:-1], np.diff(cutpoints), strict=True)
    )
    notes = (
        f"The levels are {' < '.join(labels.names)}{'' if numeric else ', scored from 0'}.",
        "The cutpoints average zero; the intercept gives their common position.",
        *_skipped_numbers(scores),
    )
    centre = float(-cutpoints.mean() - observed_values(request, request.offset).mean())
    likelihood = lk.Ordinal(tuple(labels.names), gaps, tuple(scores))
    vanishes = np.stack([y > scores[0], y < scores[-1]])
    return Response(y, likelihood, link, centre, 1, notes, vanishes=vanishes)


def _skipped_numbers(scores: Floats) -> list[str]:
    """Numbers alone cannot tell a level that nobody chose from a scale with uneven steps."""
    steps = np.diff(scores)
    skipped = scores[:-1][steps > steps.min()]
    note = (
        f"The numbers jump after {listing([f'{score:g}' for score in skipped])}. If a level there "
        "was never chosen, declare it with pd.Categorical(values, categories=[...])."
    )
    return [note] * bool(len(skipped))


def _ordered_levels(request: Request) -> Labels:
    column = request.scope.column(request.response)
    labels = column.take(request.scope.table.observed).labels()
    whole = (
        column.kind == "number"
        and np.isfinite(labels.levels).all()
        and not (labels.levels % 1).any()
    )
    if not (whole or column.kind in ("category", "boolean")) or labels.count < 2:
        raise DataError(
            f"The ordinal response {column.name!r} has the values {listing(labels.names)}. It "
            "needs two or more levels in a known order: whole numbers, or "
            "pd.Categorical(values, categories=[lowest, ..., highest])."
        )
    if column.levels is not None and request.priors.defaults.keeps_unused_levels:
        labels = Labels(column.values[request.scope.table.observed], column.levels)
    if labels.count > MOST_LEVELS:
        raise LimitError(
            f"The ordinal response {column.name!r} has {labels.count:,} levels, past the limit of "
            f"{MOST_LEVELS}. Merge levels, or use a family for counts or measurements."
        )
    return labels
