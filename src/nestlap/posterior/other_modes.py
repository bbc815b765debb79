"""Modes of the field that a fit has not followed, where the likelihood gives rows up as outliers.

An effect has a second mode where it could follow the rows that it gives up. The coefficients have
one where other rows are the outliers, and that may show only at a smaller scale of the noise.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.inla import Posterior, plan
from nestlap.inla.field_check import OtherMode
from nestlap.laplace import AtMode, Newton
from nestlap.laplace.clusters import Partition
from nestlap.laplace.layers import term_layers
from nestlap.laplace.profile import log_kernels
from nestlap.linalg import Products
from nestlap.posterior.marginal_check import reported_designs
from nestlap.posterior.marginals import LatentMarginals
from nestlap.quadrature.peaks import climb

#: Rows of each block that show whether its likelihood has heavy tails.
_EXAMPLES = 8


def other_mode(posterior: Posterior) -> OtherMode:
    """The one that holds the largest share of the posterior, beyond what the fit allows it."""
    if not (robust := _robust_lines(posterior)).any():
        return OtherMode()
    search = _Search(posterior, robust)
    if not np.isfinite(search.own.log_density[0]):
        return OtherMode()
    found = (search.judged(*each) for each in (*search.of_effects(), *search.of_coefficients()))
    return max(found, key=lambda mode: mode.share, default=OtherMode())._replace(sought=True)


def _robust_lines(posterior: Posterior) -> Bools:
    """Each row's first line, in the blocks whose log density falls ever more slowly both ways."""
    joint, kept = posterior.joint, posterior.components
    robust, units = np.zeros(joint.design.count, bool), joint.units if joint.coupled else None
    family = joint.parameters.family_values(posterior.peaks[0].point[None])
    for start, stop in pairwise(joint.stack.starts.tolist()):
        end = stop if units is None else units[start:stop].max() + 1
        lines = np.arange(start, end, 1 + (end - start) // _EXAMPLES)
        if units is None:
            centre = joint.likelihood.start(joint.y[..., lines])
        else:
            lines = np.flatnonzero(np.isin(units, lines))
            centre = joint.predictor(kept.mean[:1])[0, lines]
        far = 10 * max(1.0, float(np.ptp(centre))) * np.array([[-1], [1]]) * np.arange(1, 4)
        eta = centre + far[..., None, None] * (lines < end)
        near, further = -np.diff(log_kernels(joint, family, lines, eta).sum(axis=(2, 3))).T
        robust[start:end] = ((further > 0) & (further < 0.9 * near)).all()
    return robust


class _Search:
    """Each kind of search gives fields, with the log of their mass over that of the fit's `own`."""

    def __init__(self, posterior: Posterior, robust: Bools) -> None:
        self._posterior, self._joint, self._robust = posterior, posterior.joint, robust
        joint, peak, kept = posterior.joint, posterior.peaks[0], posterior.components
        self._newton = Newton(joint, inexact=not posterior.costs.cheap)
        self._count = plan.OTHER_STARTS[posterior.costs.cheap]
        self.own = self._modes(peak.point, kept.mean[peak.distance(kept.theta).argmin(), None])
        self.own = self.own.with_rows()
        self._residuals = np.where(robust, joint.likelihood.start(joint.y) - self.own.eta[0], 0)

    def _modes(self, theta: Floats, starts: Floats) -> AtMode:
        return self._newton.at(np.tile(theta, (len(starts), 1)), start=starts)

    def of_effects(self) -> Iterator[tuple[float, Floats]]:
        """Each start moves one row onto its response, and the rest of the field along."""
        own, layers = self.own, term_layers(self._joint)
        moves = [move for layer in layers for move in self._moves(layer.clusters)]
        if moves := sorted(moves, reverse=True)[: self._count]:
            rows = np.array([row for _, row in moves])
            along = own.factor.solve(self._joint.design.take(rows).toarray()[None])[0]
            steps = self._residuals[rows] / own.variance[0, rows]
            found = self._modes(own.theta[0], own.x + along * steps[:, None])
            yield from zip(found.log_density - own.log_density, found.x, strict=True)

    def _moves(self, clusters: Partition) -> Iterator[tuple[float, int]]:
        """Each cluster's middle outlier, with the gain if its effect fits that row, past a dip."""
        joint, own, residuals = self._joint, self.own, self._residuals
        size = np.abs(residuals)
        far = size > plan.OUTLIER * np.median(size[self._robust])
        rows = np.flatnonzero(far & (clusters.keys[clusters.labels] < joint.layout.inner))
        rows = rows[np.lexsort((residuals[rows], clusters.labels[rows]))]
        moved, first, counts = np.unique(clusters.labels[rows], True, False, True)
        rows, elements, step = rows[first + counts // 2], clusters.keys[moved], 0 * own.x
        step[:, elements] = 1
        steps = residuals[rows] / joint.design.times(step)[0, rows]
        step[:, elements] = np.where(np.isfinite(steps), steps, 0)
        apart = np.array([[0], [0.5], [1]]) * step
        eta = joint.predictor(own.x + apart)
        fits = clusters.sum(joint.likelihood.log_kernel(joint.y, eta, *own.setting.family))
        prior = apart * joint.precision.times(own.setting.coefficients, own.x + apart / 2)
        half, whole = (fits - fits[0])[1:, moved] - prior[1:, elements]
        # The mode lies short of the outlier and is higher, so both tests leave some room.
        good = (whole > half - 1) & (whole > -plan.MINOR_MODE - 2)
        return zip(whole[good], rows[good], strict=True)

    def of_coefficients(self) -> Iterator[tuple[float, Floats]]:
        """The best mode whose coefficients lie apart, after a climb in θ from there."""
        joint, own, theta = self._joint, self.own, self.own.theta[0].copy()
        if not joint.pattern.border:
            return
        family = joint.parameters.family
        theta[family] = np.minimum(theta, joint.parameters.start)[family] - plan.SMALLER_NOISE
        found = self._modes(theta, self._starts())
        heights = np.where(self._apart(found.x), found.log_density, np.nan)
        if not np.isfinite(heights).any():
            return
        x = found.x[np.nanargmax(heights), None]

        def followed(points: Floats) -> tuple[Floats, Floats]:
            modes = self._newton.at(points, start=x.repeat(len(points), axis=0))
            x[:] = modes.x[0] if np.isfinite(modes.log_density[0]) else x
            return modes.log_density, modes.gradient()

        for top in climb(followed, theta[None], cheap=False) if len(theta) else ():
            theta = top.point
        if self._apart((found := self._modes(theta, x)).x)[0]:
            yield (found.log_density - own.log_density)[0], found.x[0]  # as if equally wide in θ

    def _apart(self, x: Floats) -> Bools:
        distances = np.abs(x - self.own.x)[:, self._joint.layout.inner :]
        return (distances / np.sqrt(self.own.factor.border_variances)).max(axis=1) > plan.APART

    def _starts(self) -> Floats:
        """Least squares on the rows of least leverage, on the outliers, and on one side of the fit.

        The sides are also swapped along the covariate with the widest residuals at its ends, as
        where two lines cross.
        """
        joint, own, robust, residuals = self._joint, self.own, self._robust, self._residuals
        dense = (joint.design.dense - joint.design.dense[:, robust].mean(1)[:, None]) * robust
        leverage = (np.linalg.pinv(dense @ dense.T, hermitian=True) @ dense * dense).sum(axis=0)
        size = np.abs(residuals)
        parts = [leverage <= np.median(leverage[robust]), size >= np.quantile(size[robust], 0.75)]
        widest = (np.abs(dense) @ size / (np.abs(dense).sum(axis=1) + 1e-300)).argmax()
        for side in np.sign(dense[widest]), 1:
            parts += [residuals * side > 0, residuals * side < 0]
        safe = np.maximum(joint.likelihood.safe_precision(joint.y, own.precision), 0)
        shares = np.array(parts[: self._count]) + 1e-4
        weights = np.where(robust, safe[0, robust].mean() * shares, safe)
        score = joint.design.transposed(weights * residuals + own.slope * ~robust)
        score -= joint.precision.times(own.setting.coefficients, own.x)
        coefficients = own.setting.coefficients.repeat(len(weights), axis=0)
        return own.x + joint.factor(coefficients, joint.gram(weights)).solve(score)

    def judged(self, log_ratio: float, x: Floats) -> OtherMode:
        """By the element that lies furthest off, and what its marginal has past halfway there."""
        joint, own, furthest = self._joint, self.own, []
        if not (share := float(special.expit(log_ratio))) > plan.MOST_FAILED_MASS:
            return OtherMode()
        fields = joint.with_mean(own.theta.repeat(2, axis=0), np.vstack([own.x, x]))
        for name, elements in reported_designs(joint).items():
            variances = Products(elements, joint.pattern).variances(own.factor.covariance)[0]
            ends = elements.times(fields)
            squares = (ends[1] - ends[0]) ** 2 / (variances + 1e-300)
            k = int(squares.argmax())
            furthest.append((squares[k], name, k, elements, ends[0, k], ends[1, k]))
        square, name, k, elements, here, there = max(furthest, key=lambda each: each[0])
        if not square > plan.APART**2:
            return OtherMode()
        marginals = LatentMarginals(self._posterior, elements.count)
        ((_, mixture),) = marginals.mixtures(elements.take(np.array([k])), pooled=False)
        below = mixture.cdf(np.array([[(here + there) / 2]])).item()
        allowed = below if there < here else 1 - below
        if special.ndtri(share) < special.ndtri(allowed) + plan.MODE_SCORES:
            return OtherMode()
        return OtherMode(True, name, k, float(there), share - allowed)
