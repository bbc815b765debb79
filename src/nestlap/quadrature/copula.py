"""A proposal with margins of any shape, joined by correlated t variables."""

from functools import lru_cache
from math import lgamma, log, pi

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.quadrature.marginal import refine_table
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.proposal import levelled
from nestlap.quadrature.rule import Integrand

_DF = 12
_KNOTS = np.array([-2.6, -1.9, -1.2, -0.5, 0.5, 1.2, 1.9, 2.6])
#: A slice has so many points on each side, out to so many sds or so far in θ.
_SLICE_POINTS, _SLICE_SDS, _SLICE_LENGTH = 7, 20.0, 8.0
#: Numbers in one block of work, so that its temporaries stay in cache.
_CACHED = 20_000
#: A fitted slope counts once it is this many standard errors.
_SIGNIFICANT = 2.5


@lru_cache(maxsize=32)
def _student_points(d: int, wide: bool, count: int, seed: int) -> Floats:
    """Points in columns, of which every replicate is itself evenly spread."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(d + wide, rng=np.random.default_rng([d, seed])).random(count) + 2.0**-31
    normal, scores = special.ndtri(uniform.T, order="C"), np.linspace(-6.5, 6.5, 521)
    # SciPy inverts these distributions slowly, so they are tabulated.
    if not wide:
        return np.interp(normal, scores, special.stdtrit(_own_df(d), special.ndtr(scores)))
    radii = np.sqrt(_DF / special.chdtri(_DF, special.ndtr(scores)))
    return normal[:d] * np.interp(normal[d], scores, radii)


def _own_df(d: int) -> int:
    """Heavy tails waste some points on every axis, so many axes get lighter ones."""
    return max(_DF, 3 * d)


def _log_student(squares: Floats, df: int, d: int) -> Floats:
    constant = lgamma((df + d) / 2) - lgamma(df / 2) - d / 2 * log(df * pi)
    return constant - (df + d) / 2 * np.log(1 + squares / df)


class Copula:
    """Correlated t variables z with each axis bent: θⱼ is piecewise linear in zⱼ.

    Whitened, they are independent, so that Sobol points stratify each one's tails. Those of a
    `wide` copula share a radius instead, which reaches further where several are far out at once.
    Row j of `growth` has the slopes of the jth whitened entry's log spread in the earlier entries.
    That follows a funnel, as when a correlation is free while its sd is small.
    """

    def __init__(
        self,
        quantiles: Floats,
        covariance: Floats,
        growth: Floats | None = None,
        wide: bool = False,
    ) -> None:
        slopes = (quantiles[1:] - quantiles[:-1]) / (_KNOTS[1:] - _KNOTS[:-1])[:, None]
        self._z = np.concatenate([[-1e3], _KNOTS, [1e3]])
        far = 1.2 * (1e3 - _KNOTS[-1])
        ends = quantiles[:1] - far * slopes[:1], quantiles[-1:] + far * slopes[-1:]
        self._theta = np.concatenate([ends[0], quantiles, ends[1]]).T
        slopes = (self._z[1:] - self._z[:-1]) / (self._theta[:, 1:] - self._theta[:, :-1])
        anchors = np.maximum(np.arange(len(_KNOTS) + 1), 1)
        #: For each piece of each axis in turn, z = level + slope·θ.
        self._levels = (self._z[anchors] - slopes * self._theta[:, anchors]).ravel()
        self._slopes, self._log_slopes = slopes.ravel(), np.log(slopes).ravel()
        self._root, self._growth, self._wide = _correlation_root(covariance), growth, wide
        self._whitening = np.linalg.inv(self._root)

    @classmethod
    def around(cls, peak: Peak, widening: Floats | float) -> "Copula":
        quantiles = peak.point + widening * _KNOTS[:, None] * np.minimum(peak.sd, 3)
        return cls(quantiles, peak.covariance, wide=True)

    @classmethod
    def sliced(cls, peak: Peak, integrand: Integrand) -> "Copula":
        """Each margin has the shape of the density along its axis, at the peak's marginal scale.

        A normal misses the cliff and the plateau of each log sd, and many such misses multiply.
        """
        sd, d = np.minimum(peak.sd, 3), len(peak.point)
        reach = np.arcsinh(np.minimum(_SLICE_SDS, _SLICE_LENGTH / sd))[:, None]
        grid: Floats = np.linspace(-1, 1, 2 * _SLICE_POINTS + 1)
        axes = np.diag(np.minimum(peak.curvature.diagonal() ** -0.5, sd))
        points = peak.point + axes[:, None] * np.sinh(reach * grid)[..., None]
        heights = integrand(points.reshape(-1, d))[0].reshape(d, -1)
        heights = np.fmin(np.fmax(heights - heights[:, _SLICE_POINTS, None], -30), 3)
        grid, heights = refine_table(grid, heights, 8)
        masses = np.exp(heights) * np.cosh(reach * grid)
        # From exactly 0 to 1, or else knots would coincide at a heavy end.
        below = masses.cumsum(axis=1) - (masses + masses[:, :1]) / 2
        below /= below[:, -1:]
        # The 95% limits gain from a wider proposal, as far as the dimension can afford one.
        shares = special.ndtr((1 + 1 / max(d, 4)) * _KNOTS)
        found = np.array([np.interp(shares, row, grid) for row in below])
        return cls(peak.point + sd * np.sinh(reach * found).T, peak.covariance)

    @classmethod
    def fitted(cls, points: Floats, weights: Floats) -> "Copula":
        d = points.shape[1]
        quantiles, scores = np.empty((len(_KNOTS), d)), np.empty(points.T.shape)
        for axis, values in enumerate(np.ascontiguousarray(points.T)):
            order = np.argsort(values)
            masses = weights.take(order)
            below = masses.cumsum() - masses / 2
            quantiles[:, axis] = np.interp(special.ndtr(_KNOTS), below, values.take(order))
            scores[axis, order] = special.ndtri(np.clip(below, 1e-4, 1 - 1e-4))
        widths = quantiles[-2] - quantiles[1] + 1e-9
        quantiles += 0.04 / max(d, 4) ** 0.5 * _KNOTS[:, None] * widths
        covariance = (scores * weights) @ scores.T
        covariance += (1e-3 + d * weights @ weights) * np.eye(d)
        growth = _growth(np.linalg.inv(_correlation_root(covariance)) @ scores, weights)
        return cls(quantiles, covariance, growth)

    def draw(self, count: int, seed: int) -> Floats:
        white = _student_points(len(self._root), self._wide, count, seed)
        if self._growth is not None:
            white, level = white.copy(), np.empty(white.shape)
            for axis, slopes in enumerate(self._growth):
                white[axis] *= np.exp(slopes[:axis] @ level[:axis])
                level[axis] = levelled(white[axis])
        pairs = zip(self._root @ white, self._theta, strict=True)
        return np.array([np.interp(z, self._z, knots) for z, knots in pairs]).T

    def log_density(self, points: Floats) -> Floats:
        size = _CACHED // points.shape[1]
        blocks = (points[start : start + size].T for start in range(0, len(points), size))
        return np.concatenate(list(map(self._log_density, blocks)))

    def _log_density(self, theta: Floats) -> Floats:
        d, knots = len(theta), self._theta.T[1:-1, :, None]
        # So few knots are counted sooner than they are searched.
        pieces = (theta > knots).sum(axis=0, dtype=np.uint8)
        pieces = pieces + (len(knots) + 1) * np.arange(d)[:, None]
        white = self._whitening @ (self._levels.take(pieces) + self._slopes.take(pieces) * theta)
        out = self._log_slopes.take(pieces).sum(axis=0) - np.log(self._root.diagonal()).sum()
        if self._growth is not None:
            shrinking = -self._growth @ levelled(white)
            white *= np.exp(shrinking)
            out += shrinking.sum(axis=0)
        if self._wide:
            return out + _log_student(np.einsum("ij,ij->j", white, white), _DF, d)
        return out + _log_student(white**2, _own_df(d), 1).sum(axis=0)


def _growth(white: Floats, weights: Floats) -> Floats:
    """One scoring step from zero, with the slopes that chance could give shrunk away."""
    level, squares = levelled(white), white**2
    excess = (squares / (squares @ weights + 1e-300)[:, None] - 1) / 2 * weights
    scores, noise = excess @ level.T, excess**2 @ (level**2).T
    scores *= 1 - _SIGNIFICANT**2 * noise / np.maximum(scores**2, _SIGNIFICANT**2 * noise + 1e-300)
    return np.tril(scores / (level**2 @ weights + 1e-300), -1).clip(-0.5, 0.5)


def _correlation_root(covariance: Floats) -> Floats:
    return np.linalg.cholesky(covariance) / np.sqrt(covariance.diagonal())[:, None]
