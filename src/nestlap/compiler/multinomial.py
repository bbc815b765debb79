"""The multinomial family: labels, and a copy of the formula for each but the first."""

import numpy as np

from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, LimitError, ModelError, listing
from nestlap.likelihoods.multinomial import Multinomial

#: The work on each row grows as the cube of the number of levels.
MOST_LEVELS = 10


def bind_multinomial(request: Request, link: str) -> Response:
    """The levels are those that the rows have, in the order of a factor's."""
    scope, observed = request.scope, request.scope.table.observed
    column = scope.column(request.response)
    labels = column.take(observed).labels()
    if labels.count < 2:
        raise DataError(
            f"The multinomial response {column.name!r} needs two or more levels, but has only "
            f"{listing(labels.names)}."
        )
    if labels.count > MOST_LEVELS:
        raise LimitError(
            f"The multinomial response {column.name!r} has {labels.count:,} levels, past the limit "
            f"of {MOST_LEVELS}. Merge levels. For a table of counts, name them with weights=."
        )
    if request.offset.any():
        raise ModelError(
            "The multinomial family takes no offset: one that is added to every level cancels. "
            "Remove it, or use the column as a covariate."
        )
    y = np.full(len(observed), np.nan)
    y[observed], levels = labels.codes, tuple(labels.names)
    note = (
        f"Each level's log odds are against {levels[0]!r}. New observations are numbered from 0: "
        f"{', '.join(levels)}."
    )
    vanishes = np.stack([y == 1, y != 1])
    return Response(
        y, Multinomial(levels), link, 0.0, 1.0, (note,), vanishes=vanishes, levels=levels
    )
