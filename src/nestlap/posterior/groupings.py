"""The terms whose elements come in groups that rows share whole: slopes, and nested effects."""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Ints
from nestlap.linalg import Design

#: So many rows show at little cost that most terms are neither.
_SAMPLE = 100
#: Elements that a group may have with those above it. Their triples grow as the cube.
_WIDEST = 12


class Grouping(NamedTuple):
    span: slice
    #: For each group, the elements of those that it is nested in, and then its own.
    elements: Ints
    #: How many are its own.
    width: int


def groupings(design: Design, spans: list[slice]) -> list[Grouping]:
    """Of the terms with these spans, wherever a group has more than one element."""
    sample = design.take(np.linspace(0, design.count - 1, _SAMPLE).astype(np.intp))
    spans = [span for span in spans if _groups(sample, span)]
    if len(spans) == 1 and sample.lengths.max() == 1:
        return []
    terms = [(span, *found) for span in spans if (found := _groups(design, span))]
    terms.sort(key=lambda term: np.count_nonzero(np.bincount(term[2] + 1)[1:]))
    done: list[tuple[Grouping, Ints]] = []
    for span, width, groups in terms:
        elements = np.r_[span].reshape(-1, width)
        for above, theirs in reversed(done):
            parents = np.zeros(len(elements) + 1, np.intp)
            parents[groups] = theirs
            nested = ((groups < 0) | ((parents[groups] == theirs) & (theirs >= 0))).all()
            if nested and above.elements.shape[1] + width <= _WIDEST:
                elements = np.hstack([above.elements[parents[:-1]], elements])
                break
        done.append((Grouping(span, elements, width), groups))
    return [each for each, _ in done if each.elements.shape[1] > 1]


def entries_in(design: Design, span: slice) -> Ints:
    return np.flatnonzero((design.columns >= span.start) & (design.columns < span.stop))


def _groups(design: Design, span: slice) -> tuple[int, Ints] | None:
    """Their width, and each row's or −1. None unless each row has one whole group, or nothing."""
    groups = np.full(design.count, -1)
    if not len(entries := entries_in(design, span)):
        return 1, groups
    rows = design.rows[entries]
    width = int(rows.searchsorted(rows[0], "right"))
    if len(entries) % width or (span.stop - span.start) % width:
        return None
    rows, places = rows.reshape(-1, width), design.columns[entries].reshape(-1, width) - span.start
    groups[rows[:, 0]] = own = places[:, 0] // width
    whole = (places == own[:, None] * width + np.arange(width)) & (rows == rows[:, :1])
    return (width, groups) if whole.all() and (np.diff(rows[:, 0]) > 0).all() else None
