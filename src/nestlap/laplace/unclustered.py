"""The expansion without clusters of rows, for a field that is sure to be nearly Gaussian.

Under precisions w ≥ 0, the rows' shares wᵢ·Cov(ηᵢ, z)² of any standardised z add up to at most 1.
So no z has more skewness or kurtosis than some row has for each unit of its leverage wᵢ·vᵢ, and the
sum over all pairs of rows lies between 0 and Σ tᵢ²·vᵢ² / 12wᵢ. Where the first bound is small, a
few draws give that sum, or else its own bound shows that it is next to nothing.
"""

from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.laplace.corrections import NUDGE, Expansion, drift_of
from nestlap.laplace.missed_pairs import pair_sums
from nestlap.laplace.mode import AtMode

#: The pairs of draws that show their own noise. More would take longer than clusters do.
_MOST_PAIRS = 4
#: A sum over pairs that is sure to be less than this is not worth drawing.
_NEGLIGIBLE = 0.02


class Draws(NamedTuple):
    """How many pairs each point takes. With none, the sum is put at half of its bound."""

    pairs: int = 0
    #: The error of the sum, as a share of its bound.
    noise: float = 0.5


class Unclustered:
    def __init__(self, mode: AtMode) -> None:
        self._mode, (parts, self._thirds) = mode, zip(*mode.each_block(_bounds), strict=True)
        own, bound, leverage, skew, kurtosis = np.stack(parts, axis=1)
        self._own, self._bound = own.sum(axis=0), bound.sum(axis=0)
        self._shifted = 0.5 * np.vecdot(mode.shift, mode.skew_score)
        #: A bound on that of any combination of the field. It is infinite unless all w ≥ 0.
        self.non_gaussianity = skew.max(axis=0) + kurtosis.max(axis=0) / 2
        #: An sd in θ past which nothing is added to how far the term can move it. A scale that is
        #: less certain than this governs fewer of the directions over which the term is spread.
        self.widest = 1.5 * np.sqrt(2 * mode.joint.dimension) / leverage.sum(axis=0)
        # As large as the error that the clusters' expansion allows for its next terms.
        self._later = self.non_gaussianity * (np.abs(self._own) + self._shifted + self._bound) / 4

    def _drawn(self, count: int) -> Floats:
        mode, third = self._mode, np.concatenate(self._thirds, axis=1)
        return pair_sums(mode.joint, mode.whole_factor(), third, count).each

    def within(self, tolerance: float) -> tuple[Draws, Expansion] | None:
        """At one point: the draws that keep the term so accurate, if a few do."""
        if not self._later[0] < tolerance:
            return None
        if self._bound[0] < min(tolerance / 4, _NEGLIGIBLE):
            return Draws(), self.expansion(Draws())
        each = self._drawn(_MOST_PAIRS)
        # So few draws can understate their noise several times over.
        spread = each.std(ddof=1)
        if not (needed := (8 * spread / tolerance) ** 2) < _MOST_PAIRS:
            return None
        count = int(needed) + 1
        draws = Draws(count, float(spread / self._bound[0]) / count**0.5)
        return draws, self._with(each.mean(axis=1), draws.noise)

    def expansion(self, draws: Draws) -> Expansion:
        pairs = self._drawn(draws.pairs).mean(axis=1) if draws.pairs else self._bound / 2
        return self._with(pairs, draws.noise)

    def _with(self, pairs: Floats, noise: float) -> Expansion:
        term = self._own + self._shifted + pairs
        size = np.max(np.abs([term, self._own, self._shifted]), axis=0) + 2 * self._later
        error = noise * self._bound + self._later + 1e-3
        return Expansion(term, error, self.non_gaussianity, drift_of(self._mode, size))


def _bounds(part: AtMode) -> tuple[Floats, Floats]:
    """The term from fourth derivatives, the bounds and the leverage; and the third derivatives."""
    joint, variance, third = part.joint, part.variance, part.third
    # A forward difference is out by far less than the terms that are left out.
    moved = joint.likelihood.derivatives(joint.y, part.eta + NUDGE * part.sd, *part.setting.family)
    fourth = (moved.third - third) * part.sd  # times the variance and the nudge
    inverse = 1 / np.maximum(part.precision, 1e-100)
    skew = np.square(third) * inverse * variance  # its square, over the leverage and variance
    figures = (
        np.vecdot(fourth, variance) / (8 * NUDGE),
        np.vecdot(skew, variance) / 12,
        np.vecdot(part.precision, variance),
        np.where(part.precision.min(-1) < 0, np.inf, (skew * inverse).max(-1)),
        np.abs(fourth * inverse).max(-1) / NUDGE,
    )
    return np.array(figures), third
