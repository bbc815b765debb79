"""The third cumulants that targets have from the sparse elements, to first order.

Each element is skewed by its own rows, and a target inherits that by regression. The elements that
all of a group's rows share are regressed on together, since those rows skew directions that are
none of them. All is given the dense elements: an effect that trades off with the intercept would
otherwise seem to have little to do with its rows.
"""

from functools import cached_property
from itertools import combinations_with_replacement, permutations

import numpy as np

from nestlap.arrays import Bools, Floats, Ints, total
from nestlap.inla.components import Components
from nestlap.joint import JointDensity
from nestlap.linalg import LinearMap, Products
from nestlap.linalg.dense import inverse_root
from nestlap.posterior.groupings import Grouping, entries_in, groupings


class SkewedRows:
    """The rows through which the elements are skewed."""

    def __init__(self, joint: JointDensity) -> None:
        self.joint = joint

    @cached_property
    def _whole_rows(self) -> Products:
        """The lines, each with the columns of its whole row. The skewness of one comes from all."""
        return Products(self.joint.design.padded(self.joint.units), self.joint.pattern)

    def under(self, block: JointDensity) -> Products:
        return self._whole_rows if block.coupled else block.products

    def element_cumulants(self, covariance: Floats, part: Components) -> Floats:
        return self.joint.sum_blocks(
            lambda block: self.under(block).cubes_by_column(covariance, part.third_under(block))
        )

    @cached_property
    def groupings(self) -> list[Grouping]:
        layout = self.joint.layout
        spans = [span for name, span in layout.spans.items() if not layout.is_dense(name)]
        return groupings(self.under(self.joint).design, spans)


class SparseSkew:
    """At a batch of components."""

    def __init__(self, rows: SkewedRows, part: Components) -> None:
        self._covariance = covariance = rows.joint.pattern.given_border(part.covariance)
        self._elements = rows.element_cumulants(covariance, part)
        self._groups = [_Groups(each, rows, covariance, part) for each in rows.groupings]
        for each in rows.groupings:
            self._elements[:, each.span] = 0

    def cumulants(self, targets: Products) -> Floats:
        by_element = through_elements(targets, self._covariance, self._elements, 3)
        return total([by_element, *(groups.cumulants(targets) for groups in self._groups)])


class _Groups:
    """The third moments of each group of one term, in coordinates that whiten the group.

    Those of the groups above it come first, so the triples among them are what those groups count.
    """

    def __init__(
        self, grouping: Grouping, rows: SkewedRows, covariance: Floats, part: Components
    ) -> None:
        self._grouping, self._covariance, elements = grouping, covariance, grouping.elements
        pairs = np.broadcast_arrays(elements[:, :, None], elements[:, None])
        places = rows.joint.pattern.locate(*map(np.ravel, pairs)).reshape(pairs[0].shape)
        blocks = np.where(places < 0, 0, covariance[:, places])
        #: Of shape (width, width, batch, groups).
        self._blocks, self._roots = (
            np.ascontiguousarray(np.nan_to_num(each).transpose(2, 3, 0, 1))
            for each in (blocks, inverse_root(blocks)[0])
        )
        self._triples = list(combinations_with_replacement(range(elements.shape[1]), 3))

        def moments(block: JointDensity) -> Floats:
            owners, groups, _, white = self._whitened(rows.under(block))
            by_group = LinearMap.summing(groups, len(elements)).transposed
            weighted = white * part.third_under(block).take(owners, axis=1)
            return np.array(
                [by_group(weighted[i] * white[j] * white[k]) for i, j, k in self._triples]
            )

        self._moments = rows.joint.sum_blocks(moments)

    def _whitened(self, targets: Products) -> tuple[Ints, Ints, Bools, Floats]:
        """The targets and the groups that they touch, in pairs.

        Then, by element and pair, whether the target has it, and their whitened covariance.
        """
        design, (span, elements, width) = targets.design, self._grouping
        entries = entries_in(design, span)
        owners, groups = design.rows[entries], (design.columns[entries] - span.start) // width
        first = (np.diff(owners, prepend=-1) != 0) | (np.diff(groups, prepend=-1) != 0)
        owners, groups = owners[first], groups[first]
        keys, wanted = design.rows * design.inner + design.columns, elements[groups].T
        wanted = wanted + owners * design.inner
        entries = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        together = targets.with_own_columns(self._covariance)[:, entries].swapaxes(0, 1)
        if not (has := keys[entries] == wanted).all():  # the pattern may lack those covariances
            within = _times(self._blocks, groups, design.values[entries] * has)
            together = np.where(has[:, None], together, within)
        return owners, groups, has, _times(self._roots, groups, together)

    def cumulants(self, targets: Products) -> Floats:
        owners, groups, has, white = self._whitened(targets)
        above = len(has) - self._grouping.width
        out, uncounted = np.zeros(white.shape[1:]), ~has[:above].any(axis=0)
        for (i, j, k), moment in zip(self._triples, self._moments, strict=True):
            orders = len(set(permutations((i, j, k))))
            terms = (orders * moment).take(groups, axis=1) * white[i] * white[j] * white[k]
            out += terms * uncounted if k < above else terms
        return LinearMap.summing(owners, targets.design.count).transposed(out)


def through_elements(
    targets: Products, covariance: Floats, cumulants: Floats, order: int
) -> Floats:
    """Σ slope^order·cumulant over a target's sparse elements, by its regression on each."""
    design = targets.design
    slopes = targets.with_own_columns(covariance)
    slopes /= np.maximum(covariance[:, : design.inner], 1e-200).take(design.columns, 1)
    terms = cumulants.take(design.columns, 1)
    for _ in range(order):
        terms *= slopes
    return design.sum_by_row(terms)


def _times(matrices: Floats, groups: Ints, vectors: Floats) -> Floats:
    """Entry by entry, since a matrix for each vector would take many times the memory."""
    return np.array(
        [
            total(a.take(groups, axis=1) * b for a, b in zip(row, vectors, strict=True))
            for row in matrices
        ]
    )
