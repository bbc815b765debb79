"""A column of labels, as integer codes into its levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Ints


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i has the label `levels[codes[i]]`. Every level occurs."""

    codes: Ints
    levels: np.ndarray

    @property
    def count(self) -> int:
        """The number of levels."""
        return len(self.levels)

    @cached_property
    def names(self) -> list[str]:
        """The levels as text. Labels are matched by name, so 3, 3.0 and "3" are one label."""
        return label_names(self.levels)

    def codes_in(self, known: Sequence[str]) -> tuple[Ints, list[str]]:
        """Each row's position in `known` followed by the unseen names, and those names."""
        position = {name: i for i, name in enumerate(known)}
        lookup = [position.setdefault(name, len(position)) for name in self.names]
        return np.array(lookup, dtype=np.intp)[self.codes], list(position)[len(known) :]


def label_names(levels: np.ndarray) -> list[str]:
    """Labels as users write them."""
    if levels.dtype.kind in "mM":
        return list(pd.Index(levels).astype(str))
    if levels.dtype.kind == "f" and ((levels == np.trunc(levels)) & (abs(levels) < 2**53)).all():
        levels = levels.astype(np.int64)
    if levels.dtype.kind in "iu":
        return list(map(str, levels.tolist()))
    return [
        str(int(level) if isinstance(level, float) and level.is_integer() else level)
        for level in levels.tolist()
    ]


def factorize(values: np.ndarray) -> Labels:
    """Labels with sorted levels, from numbers or times of which none is missing."""
    if values.dtype.kind == "i" and values.size:
        low = values.min()
        if int(values.max()) - int(low) < 4 * values.size:
            shifted = values - low if low else values
            occurs = np.bincount(shifted) > 0
            codes = shifted if occurs.all() else (np.cumsum(occurs) - 1)[shifted]
            return Labels(codes, np.flatnonzero(occurs) + low)
    return Labels(*pd.factorize(values, sort=True))


def cross(factors: Sequence[Labels]) -> Labels:
    """The combinations that occur, named "a:b", with the last factor varying fastest."""
    crossed, *others = factors
    for other in others:
        pairs = factorize(crossed.codes.astype(np.int64) * other.count + other.codes)
        left, right = (part.tolist() for part in np.divmod(pairs.levels, other.count))
        first, second = _quoted(crossed.names, crossed is factors[0]), _quoted(other.names, True)
        names = [f"{first[i]}:{second[j]}" for i, j in zip(left, right, strict=True)]
        crossed = Labels(pairs.codes, np.array(names, dtype=object))
    return crossed


def _quoted(names: list[str], single: bool) -> list[str]:
    # Without quotes, ("a:b", "c") and ("a", "b:c") would share a name.
    return [f"'{name}'" if single and ":" in name else name for name in names]
