"""How a Cox model divides time."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import DataError

INTERVALS = 20


def edges(events: Floats, last: float) -> Floats:
    """Intervals with about equally many events, from 0 to the last time."""
    distinct = np.unique(events)
    if len(distinct) < 3:
        raise DataError(
            f"A Cox model needs events at three or more different times, but there are "
            f"{len(distinct)}. Use family='exponential'."
        )
    shares = np.arange(1, INTERVALS) / INTERVALS
    inner = np.unique(np.quantile(events, shares, method="lower"))
    if len(inner := inner[inner < distinct[-1]]) < 2:
        inner = np.unique(np.quantile(distinct, shares, method="lower"))
    return np.concatenate([[0], inner, [last]])
