"""How a Cox model divides time: the baseline's pieces, and the intervals that tied times mean."""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import DataError

PIECES = 20
#: A time with this many times the events of its neighbours is a heap of rounded times.
HEAP = 10


class Division(NamedTuple):
    """The pieces run between `edges`. Each event lies in an interval within one piece."""

    edges: Floats
    #: The start and end of each event's interval: (2, events). None if the times are exact.
    intervals: Floats | None = None


def divide(events: Floats, last: float) -> Division:
    """Pieces with about equally many events, from 0 to the last time."""
    times = np.unique(events)
    times = times[np.diff(times, append=np.inf) > 1e-12 * times]  # rounding must not break a tie
    if len(times) < 3:
        raise DataError(
            f"A Cox model needs events at three or more different times, but there are "
            f"{len(times)}. Use family='exponential'."
        )
    position = np.searchsorted(times, events)
    if len(times) == len(events):
        return Division(_edges(events, times, last))
    starts = _starts(times, np.bincount(position))
    # An edge may not cut the interval of a later time.
    uncut = times <= np.append(np.minimum.accumulate(starts[::-1])[-2::-1], np.inf)
    return Division(_edges(events, times[uncut], last), np.stack([starts, times])[:, position])


def _starts(times: Floats, counts: Ints) -> Floats:
    """Where the interval that ends at each distinct time begins.

    Tied events happened since the event time before. A lone event is as exact as the finest gap
    shows times to be. Heaps among exact times reach back as far as the heaps are apart.
    """
    before = np.append(0, times[:-1])
    starts = np.where(counts > 1, before, np.maximum(times - (times - before).min(), before))
    beside = np.maximum(np.append(1, counts[:-1]), np.append(counts[1:], 1))
    if len(heaps := np.flatnonzero(counts >= HEAP * beside)) >= 3:
        earlier = np.append(0, times[heaps[:-1]])
        reach = times[heaps] - np.diff(times[heaps], append=np.inf)
        starts[heaps] = np.minimum(starts[heaps], np.maximum(earlier, reach))
    return starts


def _edges(events: Floats, allowed: Floats, last: float) -> Floats:
    shares = np.arange(1, PIECES) / PIECES
    inner = np.unique(
        allowed[np.searchsorted(allowed, np.quantile(events, shares, method="lower"))]
    )
    if len(inner := inner[inner < allowed[-1]]) < 2:
        inner = np.unique(np.quantile(allowed, shares, method="lower"))
    return np.concatenate([[0], inner, [last]])
