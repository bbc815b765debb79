"""A mixture of Student's t distributions, fitted to weighted points by EM (Cappé and others, 2008).

Points are columns. Their first entries are scale parameters: within a kernel, the spread of each
other entry grows exponentially with them, so that one kernel can follow a funnel. The two parts
have a t distribution each, since a scale may be far out in its tail while nothing else is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import linalg, special

from nestlap.arrays import Floats, log_sum_exp

#: Each kernel is itself a mixture, by share, degrees of freedom and scale. The second part is the
#: defence: it bounds the weights wherever the target's tails are lighter than a wide t's.
_RADIAL = (0.92, 12.0, 1.0), (0.08, 3.0, 1.5)
#: A kernel's spread stops growing about this many sds from its centre.
_REACH = 3.0
#: Up to this condition number of a root, single precision leaves a log density two decimals.
_WELL_CONDITIONED = 1e4
#: Points that are drawn at once, so that they stay in cache.
_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class Kernel:
    centre: Floats
    #: Lower triangular.
    root: Floats
    #: The slopes of the log spreads: (other entries, scale parameters).
    growth: Floats

    @cached_property
    def _inverse(self) -> Floats:
        return linalg.solve_triangular(self.root, np.eye(len(self.root)), lower=True)

    @cached_property
    def _single(self) -> tuple[Floats, Floats]:
        """`_inverse` and `growth`, in single precision if that is safe."""
        safe = (np.abs(self._inverse) @ np.abs(self.root)).sum(axis=1).max() < _WELL_CONDITIONED
        kind = np.float32 if safe else np.float64
        return self._inverse.astype(kind), self.growth.astype(kind)

    def points(self, standard: Floats) -> Floats:
        white, scales = standard.copy(), self.growth.shape[1]
        white[scales:] *= np.exp(self.growth @ levelled(white[:scales]))
        return self.centre[:, None] + self.root @ white

    def at(self, points: Floats, rough: bool) -> tuple[Floats, Floats, Floats]:
        """The squared standardised distances of both parts, and the log of the volume there."""
        inverse, growth = self._single if rough else (self._inverse, self.growth)
        apart = np.subtract(points, self.centre[:, None], out=np.empty(points.shape, inverse.dtype))
        white = inverse @ apart
        upper, rest = white[: growth.shape[1]], white[growth.shape[1] :]
        shrinkage = np.matmul(-growth, level := levelled(upper), out=apart[len(upper) :])
        rest *= np.exp(shrinkage, out=shrinkage)
        log_volume = np.log(self.root.diagonal()).sum() + growth.sum(axis=0) @ level
        return np.einsum("ij,ij->j", upper, upper), np.einsum("ij,ij->j", rest, rest), log_volume

    def refitted(self, points: Floats, weights: Floats, distance: Floats) -> "Kernel":
        """One M step. The kernel as it stands counts for a few points, which keeps it regular."""
        size, scales, df = len(points), self.growth.shape[1], _RADIAL[0][1]
        weights = weights / weights.sum()
        effective = 1 / (weights @ weights)
        own = self.points(math.sqrt(size) * np.hstack([np.eye(size), -np.eye(size)]))
        points = np.hstack([points, own])
        trust = (df + np.array([[scales], [size - scales]])) / (df + distance)
        both = np.hstack([weights * effective * trust, np.ones((2, 2 * size))])
        upper_weights, weights = both / (effective + 2 * size)
        # In the old kernel's own frame, every matrix is well conditioned.
        upper, rest = np.split(self._inverse @ (points - self.centre[:, None]), [scales])
        middle = upper @ upper_weights / upper_weights.sum()
        upper_root = _root(upper - middle[:, None], upper_weights)
        upper = np.linalg.inv(upper_root) @ (upper - middle[:, None])
        level, shared = levelled(upper), self.growth.mean(axis=0)
        precise = weights * np.exp(-2 * shared @ level)
        basis = np.vstack([np.ones(len(weights)), upper])
        slopes = np.linalg.solve(basis * precise @ basis.T, basis * precise @ rest.T).T
        rest = rest - slopes @ basis
        rest_root = _root(rest, precise, effective + 2 * size)
        squares = (np.linalg.inv(rest_root) @ rest) ** 2
        scores = (squares * precise - weights) @ level.T / 2
        growth = np.clip(shared + scores * effective / (effective + 10 * size), -0.8, 0.8)
        rest_root *= np.sqrt((squares * np.exp(-2 * growth @ level)) @ weights)
        root = np.block([[upper_root, np.zeros((scales, len(rest)))], [slopes[:, 1:], rest_root]])
        centre = self.centre + self.root @ np.append(middle, slopes[:, 0])
        return Kernel(centre, self.root @ root, growth)


def levelled(white: Floats) -> Floats:
    return white / np.sqrt(1 + (white / _REACH) ** 2)


def _root(apart: Floats, weights: Floats, effective: float = math.inf) -> Floats:
    """Of the covariance. Its correlations lose the share that is noise in so many points."""
    covariance = apart * weights @ apart.T
    size, variances = len(covariance), covariance.diagonal()
    squares = np.tril(covariance**2 / variances / variances[:, None], -1).sum()
    noise = min(size * (size - 1) / 2 / effective / (squares + 1e-300), 1)
    return np.linalg.cholesky((1 - noise) * covariance + (noise + 1e-10) * np.diag(variances))


def _log_radial(distance: Floats, size: int) -> Floats:
    parts = []
    for share, df, scale in _RADIAL:
        width = df * scale**2
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) + math.log(share)
        constant -= size / 2 * math.log(math.pi * width)
        parts.append(constant - (df + size) / 2 * np.log(1 + distance / width))
    return parts[1] + np.log(1 + np.exp(parts[0] - parts[1]))


@cache
def _stretches() -> tuple[Floats, Floats]:
    """The normal scores and the logs of the factor that makes a normal point a kernel's."""
    logs = np.linspace(-2, 8, 8001)
    above = sum(s * special.chdtr(df, df * (w * np.exp(-logs)) ** 2) for s, df, w in _RADIAL)
    scores = -special.ndtri(above)
    return scores[np.abs(scores) < 7], logs[np.abs(scores) < 7]


@dataclass(frozen=True, eq=False)
class Proposal:
    kernels: Sequence[Kernel]
    shares: Floats

    def points(self, count: int, seed: int) -> Floats:
        """From a scrambled Sobol sequence, of which every eighth part is itself evenly spread."""
        from scipy.stats import qmc

        size, scales = len(self.kernels[0].centre), self.kernels[0].growth.shape[1]
        sequence, out = (
            qmc.Sobol(size + 3, rng=np.random.default_rng(seed)),
            np.empty((count, size)),
        )
        for block in np.split(out, count // math.gcd(count, _BLOCK)):
            uniform = sequence.random(len(block)) + 2.0**-31
            chosen = np.searchsorted(np.cumsum(self.shares)[:-1], uniform[:, 0])
            normal = special.ndtri(uniform[:, 1:])
            stretches = np.exp(np.interp(normal[:, :2], *_stretches()))
            normal = normal[:, 2:] * np.repeat(stretches, [scales, size - scales], axis=1)
            for index, kernel in enumerate(self.kernels):
                own = np.flatnonzero(chosen == index)
                block[own] = kernel.points(normal[own].T).T
        return out.T

    def _terms(self, points: Floats, rough: bool = False) -> tuple[Floats, Floats]:
        """Each kernel's part of the density, as a log, and its distances."""
        found = np.array([kernel.at(points, rough) for kernel in self.kernels])
        scales = self.kernels[0].growth.shape[1]
        heights = _log_radial(found[:, 0], scales) + _log_radial(found[:, 1], len(points) - scales)
        return heights + np.log(self.shares)[:, None] - found[:, 2], found[:, :2]

    def log_density(self, points: Floats, rough: bool = False) -> Floats:
        """A `rough` one is quicker, and usually right to five decimals."""
        return log_sum_exp(self._terms(points, rough)[0], 0)

    def refitted(
        self, points: Floats, weights: Floats, least: float, rough: bool = False
    ) -> "Proposal":
        """One step of EM, without the kernels that have less than the `least` share."""
        terms, distance = self._terms(points, rough)
        belonging = np.exp(terms - log_sum_exp(terms, 0))
        shares = belonging @ weights / weights.sum()
        kernels = []
        for index in (kept := np.flatnonzero(shares > least).tolist()):
            mass = belonging[index] * weights
            own = np.flatnonzero(mass > 1e-3 * (mass @ mass) / mass.sum())
            kernel = self.kernels[index]
            kernels.append(kernel.refitted(points[:, own], mass[own], distance[index][:, own]))
        return Proposal(kernels, shares[kept] / shares[kept].sum())

    def with_kernel_at(self, point: Floats, share: float) -> "Proposal":
        """With one more kernel, of the shape that the nearest has there."""
        nearest = self.kernels[int(self._terms(point[:, None])[0].argmax())]
        added = replace(nearest, centre=point)
        return Proposal([*self.kernels, added], np.append(self.shares * (1 - share), share))

    def with_broad_kernel(self, points: Floats, weights: Floats, share: float) -> "Proposal":
        """With one that is wide in the scale parameters, and whose other entries ignore them.

        A fitted kernel's slopes lead it astray far out in a tail, where little changes any more.
        """
        growth, centre = np.zeros_like(self.kernels[0].growth), points @ weights / weights.sum()
        upper, rest = np.split(points - centre[:, None], [growth.shape[1]])
        roots = (_root(part, weights / weights.sum()) for part in (2 * upper, rest))
        broad = Kernel(centre, linalg.block_diag(*roots), growth)
        return Proposal([*self.kernels, broad], np.append(self.shares * (1 - share), share))

    def evened(self, power: float) -> "Proposal":
        """With shares raised to a power, so that light kernels get enough points."""
        return Proposal(self.kernels, self.shares**power / (self.shares**power).sum())
