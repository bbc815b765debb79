"""Rows that have many pairs of entries among few columns, as those of several smooths do.

A matrix over those columns is a dense square, so no pair has to be listed. Each row is a sum of
windows of four neighbouring columns, such as the B-splines of one covariate, and the compiled loops
take a window at a time.
"""

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.runtime.kernels import kernel
from nestlap.runtime.vectors import add_product, load, spread, store, summed

#: Columns that this share of the rows have are moved together, so that they share windows.
_COMMON = 0.9


class Windows:
    """Of [Z, X], for Z in compressed rows. Vectors and squares have the columns at `places`."""

    def __init__(
        self, indptr: Ints, columns: Ints, values: Floats, dense: Floats, inner: int
    ) -> None:
        count, self._inner = len(indptr) - 1, inner
        common = np.bincount(columns, minlength=inner) >= _COMMON * count
        self.places = np.argsort(np.argsort(np.append(common, np.ones(len(dense))), kind="stable"))
        #: With room for a window that starts at the last column.
        self.size = len(self.places) + 3
        self._ends, self._slots = np.zeros(count + 1, np.uint32), np.empty(len(values), np.uint32)
        starts, dense_slots = np.empty(len(values) + dense.size, np.uint32), np.empty(count, int)
        rare, indices = int((~common).sum()), (np.require(a, None, "C") for a in (indptr, columns))
        _cover(*indices, self.places, inner, rare, self._ends, starts, self._slots, dense_slots)
        self._starts, self._values = starts[: self._ends[-1]].copy(), np.zeros(4 * self._ends[-1])
        self._values[self._slots] = values
        for k, column in enumerate(dense):
            self._values[dense_slots + k] = column

    @property
    def _rows(self) -> tuple[Ints, Ints, Floats]:
        return self._ends, self._starts, self._values

    def times(self, x: Floats) -> Floats:
        placed, out = np.zeros(self.size), np.empty(len(self._ends) - 1)
        placed[self.places] = x
        _times(*self._rows, placed, out)
        return out

    def transposed(self, y: Floats) -> Floats:
        out = np.zeros(self.size)
        _add_transposed(*self._rows, np.require(y, float, ["C", "W"]), out)
        return out[self.places]

    def gram(self, weights: Floats, values: Floats | None = None) -> Floats:
        """Aᵀ W A is this flat square plus its transpose."""
        square, own = np.zeros(self.size**2), self._values if values is None else values
        _add_pairs(*self._rows[:2], own, np.require(weights, float, ["C", "W"]), square, self.size)
        return square

    def joined(self) -> Floats:
        """A square over the inner elements, which is positive where a row has both."""
        present, inner = np.zeros_like(self._values), self.places[: self._inner]
        present[self._slots] = 1
        square = self.gram(np.ones(len(self._ends) - 1), present).reshape(self.size, -1)
        return (square + square.T)[np.ix_(inner, inner)]

    def add_forms(self, square: Floats, out: Floats) -> None:
        """Add the diagonal of A·square·Aᵀ, for a flat symmetric `square`."""
        _add_forms(*self._rows, square, self.size, out)

    def own_products(self, square: Floats) -> Floats:
        """A·square, at the entries of Z."""
        out = np.empty_like(self._values)
        _own_products(*self._rows, square, self.size, out)
        return out.take(self._slots)


@kernel
def _cover(
    indptr: Ints,
    columns: Ints,
    places: Ints,
    inner: int,
    rare: int,
    ends: Ints,
    starts: Ints,
    slots: Ints,
    dense_slots: Ints,
) -> None:
    """Give each row windows, and each entry a slot in one. A row's X takes a run of slots."""
    count = 0
    for row in range(len(indptr) - 1):
        start = -4
        for common in (False, True):
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                place = places[np.uint64(columns[entry])]
                if (place >= rare) == common:
                    if not start <= place < start + 4:
                        start = starts[count] = place
                        count += 1
                    slots[entry] = 4 * (count - 1) + place - start
        for place in range(inner, len(places)):
            if not start <= place < start + 4:
                start = starts[count] = place
                count += 1
            if place == inner:
                dense_slots[row] = 4 * (count - 1) + place - start
        ends[row + 1] = count


@kernel
def _times(ends: Ints, starts: Ints, values: Floats, x: Floats, out: Floats) -> None:
    for row in range(len(out)):
        total = spread(0.0)
        for a in range(ends[row], ends[row + 1]):
            total = add_product(total, load(values, 4 * a), load(x, starts[a]))
        out[row] = summed(total)


@kernel
def _add_transposed(ends: Ints, starts: Ints, values: Floats, y: Floats, out: Floats) -> None:
    # A load that overlaps part of a recent store must wait, so each start has sums of its own.
    sums = np.zeros(4 * len(out))
    for row in range(len(y)):
        weight = spread(y[row])
        for a in range(ends[row], ends[row + 1]):
            at = 4 * starts[a]
            store(sums, at, add_product(load(sums, at), weight, load(values, 4 * a)))
    for start in range(len(out) - 3):
        store(out, start, add_product(load(out, start), spread(1.0), load(sums, 4 * start)))


@kernel
def _add_pairs(
    ends: Ints, starts: Ints, values: Floats, weights: Floats, square: Floats, size: int
) -> None:
    for row in range(len(weights)):
        first, weight = ends[row], weights[row]
        for a in range(first, ends[row + 1]):
            corner = starts[a] * size
            one, two = spread(weight * values[4 * a]), spread(weight * values[4 * a + 1])
            three, four = spread(weight * values[4 * a + 2]), spread(weight * values[4 * a + 3])
            for b in range(first, a + 1):
                at, other = corner + starts[b], load(values, 4 * b)
                if b == a:
                    other = add_product(spread(0.0), spread(0.5), other)
                for k, own in enumerate((one, two, three, four)):
                    store(
                        square, at + k * size, add_product(load(square, at + k * size), own, other)
                    )


@kernel
def _block_times(square: Floats, at: int, size: int, values: Floats, slot: int) -> object:
    """The four values from `slot`, times the 4 × 4 block of the square that starts `at`."""
    out = spread(0.0)
    for k in range(4):
        out = add_product(out, spread(values[np.uint64(slot + k)]), load(square, at + k * size))
    return out


@kernel
def _add_forms(
    ends: Ints, starts: Ints, values: Floats, square: Floats, size: int, out: Floats
) -> None:
    for row in range(len(out)):
        first, within, between = ends[row], spread(0.0), spread(0.0)
        for a in range(first, ends[row + 1]):
            corner = starts[a] * size
            own = _block_times(square, corner + starts[a], size, values, 4 * a)
            within = add_product(within, own, load(values, 4 * a))
            for b in range(first, a):
                own = _block_times(square, corner + starts[b], size, values, 4 * a)
                between = add_product(between, own, load(values, 4 * b))
        out[row] += summed(add_product(within, spread(2.0), between))


@kernel
def _own_products(
    ends: Ints, starts: Ints, values: Floats, square: Floats, size: int, out: Floats
) -> None:
    for row in range(len(ends) - 1):
        for a in range(ends[row], ends[row + 1]):
            total = spread(0.0)
            for b in range(ends[row], ends[row + 1]):
                own = _block_times(square, starts[b] * size + starts[a], size, values, 4 * b)
                total = add_product(total, spread(1.0), own)
            store(out, 4 * a, total)
