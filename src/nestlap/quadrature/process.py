"""A smooth function from its values, and perhaps its gradients, at scattered points."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nestlap.arrays import Floats

#: Past this sd, a log density has walls and plateaus, at which a very smooth kernel would ring.
_WIDE = 0.7
#: Below this sd it is nearly a cubic, which few points show better than a kernel does. The cubic
#: levels off at so many sds, so that it never outgrows the quadratic.
_CUBIC, _CUBIC_REACH = 0.25, 7.0
#: Relative to the kernel's variance; it keeps the equations well conditioned.
_JITTER = 1e-10
#: Points that are predicted at a time, so that their distances stay in cache.
_BLOCK = 60_000


class Frame(NamedTuple):
    """The place and shape of the region in which the function matters."""

    centre: Floats
    covariance: Floats

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def axes(self) -> Floats:
        """Rows of unit length in the region's metric, each as near to its own axis as it can be."""
        values, vectors = np.linalg.eigh(self.covariance / np.outer(self.sd, self.sd))
        return (vectors * np.sqrt(np.maximum(values, 1e-12))) @ vectors.T * self.sd


class Process:
    """Gaussian-process regression about a fitted trend.

    With gradients the trend is a concave quadratic, with cubic terms in a narrow region. Without
    them it is linear. `noise` holds the sd of each value and then of each derivative, the latter
    for a step of one sd.
    """

    def __init__(
        self,
        frame: Frame,
        points: Floats,
        values: Floats,
        gradients: Floats | None,
        noise: Floats,
        grade: int = 2,
    ) -> None:
        self._centre, self._whitening = frame.centre, np.linalg.inv(frame.axes)
        z = self.standard(points)
        slopes = np.zeros((len(z), 0)) if gradients is None else gradients @ frame.axes.T
        basis, self._cubic = _trend_basis(z, gradients is not None), None
        if gradients is not None and frame.sd.max() < _CUBIC:
            # Along the principal axes, a ridge's own skewness is a single term.
            self._turn, sds, _ = np.linalg.svd(frame.axes)
            turned = z @ self._turn, values, slopes @ self._turn
            self._cubic, fitted = _cubic_part(*turned, noise, sds)
            values, slopes = values - fitted[:, 0], slopes - fitted[:, 1:] @ self._turn.T
        self._fit_trend(z, values, slopes, noise[:, 0])
        if gradients is not None:
            slopes = slopes - self._slope - z @ self._hessian
        residuals = np.column_stack([values - self._trend(z), slopes])
        # The departure from a quadratic grows with the sd, and a kernel's with 1/length³.
        stretch = np.clip((0.5 / frame.sd) ** (1 / 3), 1, 4)
        kernels = _KERNELS[bool(frame.sd.max() > _WIDE)]
        fit = cache(
            lambda k: _fit(kernels[k][0], z, kernels[k][1] * stretch, residuals, noise, basis)
        )
        # The likelihood has one peak along the list, which more points seldom move far.
        grade = min(grade, len(kernels) - 1)
        for step in -1, 1:
            while 0 <= grade + step < len(kernels) and fit(grade + step)[0] < fit(grade)[0]:
                grade += step
        #: Which of the kernels was chosen.
        self.grade, self._kernel = grade, kernels[grade][0]
        _, self._lengths, self._coefficients = fit(grade)
        self._nodes = z / self._lengths

    def standard(self, points: Floats) -> Floats:
        return (points - self._centre) @ self._whitening

    def _fit_trend(self, z: Floats, values: Floats, slopes: Floats, noise: Floats) -> None:
        d, weights = z.shape[1], 1 / ((1 + np.vecdot(z, z) / z.shape[1]) * np.hypot(1, noise))
        linear = np.column_stack([np.ones(len(z)), z]) * weights[:, None]
        self._hessian = np.zeros((d, d))
        if slopes.size:
            fitted = np.linalg.lstsq(linear, slopes * weights[:, None])[0][1:]
            bends, axes = np.linalg.eigh((fitted + fitted.T) / 2)
            self._hessian = axes * np.minimum(bends, 0) @ axes.T
        rest = values - 0.5 * np.vecdot(z @ self._hessian, z)
        top = rest[weights.argmax()]
        coefficients = np.linalg.lstsq(linear, (rest - top) * weights)[0]
        self._level, self._slope = top + coefficients[0], coefficients[1:]

    def _trend(self, z: Floats) -> Floats:
        return self._level + z @ self._slope + 0.5 * np.vecdot(z @ self._hessian, z)

    def __call__(self, points: Floats) -> Floats:
        z, nodes = self.standard(points), self._nodes
        out, scaled = self._trend(z), z / self._lengths
        if self._cubic is not None:
            near = _drawn_in(z @ self._turn)
            out += np.einsum("ij,ij->i", near**2 @ self._cubic, near)
        own, slopes = self._coefficients[:, 0], self._coefficients[:, 1:]
        table = np.column_stack([np.vecdot(slopes, nodes), slopes]) if slopes.size else slopes
        for start in range(0, len(z), size := max(1, _BLOCK // len(nodes))):
            x = scaled[start : start + size]
            value, first, _ = self._kernel(_half_squares(x, nodes))
            out[start : start + size] += value @ own
            if slopes.size:
                sums = first @ table
                out[start : start + size] += np.vecdot(sums[:, 1:], x) - sums[:, 0]
        return out


def _half_squares(a: Floats, b: Floats) -> Floats:
    """Minus half of the squared distances."""
    out = a @ b.T
    out -= 0.5 * np.vecdot(b, b)
    out -= 0.5 * np.vecdot(a, a)[:, None]
    return out


def _smooth(s: Floats) -> tuple[Floats, Floats, Floats]:
    """The squared exponential and its first two derivatives in s, which is `_half_squares`."""
    np.exp(s, out=s)
    return s, s, s


def _rough(s: Floats) -> tuple[Floats, Floats, Floats]:
    """Likewise, Matérn's kernel of smoothness 5/2."""
    r = np.sqrt(2 * np.abs(s))
    second = np.exp(-r) / 3
    first = second * (1 + r)
    return 3 * first - 2 * s * second, first, second


#: Those that are tried, by whether the region is wide. Lengths are in sds of 1/2.
_KERNELS = {
    False: [(_rough, 3.5), (_smooth, 2.5), (_smooth, 4.0), (_smooth, 6.5)],
    True: [(_rough, 1.0), (_rough, 2.0), (_rough, 4.0)],
}


def _trend_basis(z: Floats, with_gradients: bool) -> Floats:
    """The trend's terms: (points, the value and any derivatives, terms)."""
    linear = np.column_stack([np.ones(len(z)), z])
    if not with_gradients:
        return linear[:, None]
    (i, j), slopes = np.triu_indices(z.shape[1] + 1), np.eye(z.shape[1] + 1)[1:]
    derivatives = slopes[:, i] * linear[:, None, j] + slopes[:, j] * linear[:, None, i]
    return np.concatenate([linear[:, None, i] * linear[:, None, j], derivatives], axis=1)


def _drawn_in(z: Floats) -> Floats:
    return _CUBIC_REACH * np.tanh(z / _CUBIC_REACH)


def _cubic_part(
    z: Floats, values: Floats, slopes: Floats, noise: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """The coefficients of zᵢ²·zⱼ beside any quadratic, and their values and slopes at the points.

    A log density bends on a scale of about 1, so they are of about the size of the sds.
    """
    near, unit = _drawn_in(z), np.eye(z.shape[1])
    i, j = np.indices(unit.shape).reshape(2, -1)
    first, second = near[:, None, i], near[:, None, j]
    bends = first * (2 * second * unit[:, i] + first * unit[:, j])
    bends *= 1 - (near[..., None] / _CUBIC_REACH) ** 2
    cubes = np.concatenate([first**2 * second, bends], axis=1)
    observed = np.column_stack([values - values[0], slopes])[..., None]
    quartic = np.vecdot(z * sd, z * sd) * np.vecdot(z, z) / 12
    table = np.concatenate([cubes, _trend_basis(z, True), observed], axis=-1)
    table /= np.hypot(noise, quartic[:, None])[..., None]
    prior = (
        np.eye(len(i), table.shape[-1]) / (np.maximum(sd[i], sd[j]) / (2 + 2 * (i != j)))[:, None]
    )
    table = np.vstack([*table, prior])
    coefficients = np.linalg.lstsq(table[:, :-1], table[:, -1])[0][: len(i)]
    return coefficients.reshape(unit.shape), cubes @ coefficients


def _fit(
    kernel: Callable[[Floats], tuple[Floats, Floats, Floats]],
    z: Floats,
    lengths: Floats,
    residuals: Floats,
    noise: Floats,
    basis: Floats,
) -> tuple[float, Floats, Floats]:
    """−2 log likelihood at the best amplitude, the lengths, and a coefficient for each residual.

    The likelihood is the restricted one. The plain one would favour short lengths, since long ones
    put their variance into the very terms that the trend has taken out.
    """
    (count, width), nodes = residuals.shape, z / lengths
    units = np.append(1, lengths)[:width]
    apart = (nodes[:, None] - nodes)[..., : width - 1]
    value, first, second = (part[..., None] for part in kernel(_half_squares(nodes, nodes)))
    covariance: Floats = np.empty((count, count, width, width))
    covariance[..., 0, :1], covariance[..., 0, 1:] = value, first * apart
    covariance[..., 1:, 0] = -covariance[..., 0, 1:]
    covariance[..., 1:, 1:] = first[..., None] * np.eye(width - 1)
    covariance[..., 1:, 1:] -= (second * apart)[..., None] * apart[..., None, :]
    covariance = covariance.transpose(0, 2, 1, 3).reshape(count * width, -1)
    observed, variances = (residuals * units).ravel(), np.square(noise[:, :width] * units).ravel()
    # The first guess at the amplitude only weighs the noise, so one refinement is enough.
    amplitude = np.mean(observed**2 / (1 + variances)) * lengths.min() ** 2 + variances.min()
    columns = np.column_stack([(basis * units[:, None]).reshape(len(observed), -1), observed])
    free = max(len(observed) - basis.shape[-1], 1)
    for _ in range(2):
        ridged = covariance + np.diag(variances / amplitude + _JITTER * count)
        root = lapack.dpotrf(ridged.T, lower=True, overwrite_a=True)[0]
        white = lapack.dtrtrs(root, columns, lower=True)[0]
        sizes = np.abs(lapack.dgeqrf(white)[0].diagonal()) + 1e-300
        best = sizes[-1] ** 2 / free + variances.min()
        if 0.1 < best / amplitude < 10:
            break
        amplitude = best
    log_det = 2 * np.log(np.r_[root.diagonal(), sizes[:-1]]).sum() - 2 * count * np.log(units).sum()
    solved = lapack.dtrtrs(root, white[:, -1], lower=True, trans=1)[0]
    return free * np.log(best) + log_det, lengths, solved.reshape(count, width)
