"""Where importance sampling starts: modes of a small field at many θ, and coordinates to suit."""

import numpy as np
from scipy import linalg, special

from nestlap.arrays import Floats
from nestlap.joint import Setting
from nestlap.laplace.small import Modes, SmallField, regular
from nestlap.linalg.dense import inverse_root
from nestlap.quadrature.proposal import Kernel, Proposal

#: Fresh starts, and the spread of their θ round the data's scale.
_STARTS, _SPREAD = 192, 2.0
#: The best modes are followed by steps in θ of these lengths.
_STRIDES = 1.2, 0.8, 0.5, 0.3
_FOLLOWED = 64
#: Modes further than this many log units below the best are dropped.
_DEPTH = 20.0
_KERNELS = 8
_SHELF_ROUNDS, _SHELF_KERNELS = 4, 6


def search(field: SmallField) -> Modes:
    """Modes from fits to random subsets of the rows, which find those that ignore the outliers.

    The smallest subsets are elemental: they have one row for each coefficient.
    """
    rng, start = np.random.default_rng(0), field.joint.parameters.start
    theta = start + _SPREAD * rng.standard_normal((_STARTS, len(start)))
    # Outliers inflate the data's scale, so the likelihood's parameters mostly start below it.
    theta[:, field.joint.parameters.family] -= _SPREAD / 2
    rows = len(field.counts)
    sizes = np.minimum(field.joint.layout.size - field.joint.layout.inner + 1, rows)
    sizes = (sizes - 1) * (rows / sizes) ** (rng.random((_STARTS, 1)) ** 3) + 1
    turns = (rng.standard_exponential((_STARTS, rows)) / field.counts).argsort().argsort()
    weights = np.where(turns < sizes, field.counts.sum() / sizes / field.counts, 1e-9)
    found = field.modes(theta, field.least_squares(theta, weights), 12)
    for stride in _STRIDES if len(start) else ():
        parents = found.take(np.resize(_distinct(found, _FOLLOWED // 3, 1.0), _FOLLOWED))
        theta = parents.theta + stride * rng.standard_normal(parents.theta.shape)
        followed = field.modes(theta, parents.x, 8)
        found = Modes(*map(np.concatenate, zip(found, followed, strict=True)))
    return found


def _shelves(field: SmallField, best: Modes) -> Modes:
    """The best fields at some far but likely values of the further predictors' coefficients.

    As a family's parameter nears a limit, such as no zero inflation, the likelihood levels off.
    That shelf is low and wide, and has no mode to lead a proposal there.
    """
    held, rng, found, chosen = field.further, np.random.default_rng(0), best, np.zeros(1, np.intp)
    root = np.linalg.cholesky(regular(np.linalg.inv(regular(best.precision[0]))[held][:, held]))
    for _ in range(_SHELF_ROUNDS):
        theta, x = found.take(np.resize(chosen, _FOLLOWED))[:2]
        normal = rng.standard_normal((len(x), len(root)))
        normal *= rng.uniform(1, 6, (len(x), 1)) / np.linalg.norm(normal, axis=1)[:, None]
        x[:, held] += normal @ root.T
        theta += _STRIDES[-1] / 2 * rng.standard_normal(theta.shape)
        found = Modes(*map(np.concatenate, zip(found, field.modes(theta, x, 4, held), strict=True)))
        white = np.linalg.solve(root, found.x[:, held].T).T
        chosen, drop = chosen[:1], best.log_mass - found.log_mass
        for _ in range(_SHELF_KERNELS):
            gaps = ((white[:, None] - white[chosen]) ** 2).sum(axis=2).min(axis=1)
            if (appeal := np.where(gaps > 4, np.log(gaps) - drop / 2, -np.inf)).max() > -_DEPTH / 2:
                chosen = np.append(chosen, appeal.argmax())
    return found.take(chosen[1:])


def _distinct(found: Modes, count: int, widths: Floats | float) -> list[int]:
    """Modes that are high, and far from those before them."""
    chosen, gaps = [int(found.log_mass.argmax())], np.full(len(found.x), np.inf)
    drop = found.log_mass[chosen[0]] - found.log_mass
    while len(chosen) < count:
        apart = found.x - found.x[chosen[-1]]
        gap = np.vecdot(apart @ found.precision[chosen[-1]], apart) / apart.shape[1]
        gap += (((found.theta - found.theta[chosen[-1]]) / widths) ** 2).sum(axis=1)
        gaps = np.fmin(gaps, gap)
        appeal = np.where(
            (drop < _DEPTH) & (gaps > 0.1), np.log(np.minimum(gaps, 100)) - drop / 3, -np.inf
        )
        if not appeal.max() > -np.inf:
            break
        chosen.append(int(appeal.argmax()))
    return chosen


class Standardised:
    """Points (θ, z), where z is the field's standard score under a Gaussian that follows θ.

    That is the prior times the sites of the best mode. So the field is non-centred where its prior
    decides, as when an sd nears 0 or a correlation 1, and centred where the data do.
    """

    def __init__(self, field: SmallField, found: Modes) -> None:
        self._field, self._parameters = field, field.joint.parameters
        best = found.take(found.log_mass.argmax(0, keepdims=True))
        slope, weights = field.sites(self._parameters.at(best.theta), best.x)
        self._gram = regular(field.gram(weights)[0])
        self._natural = self._gram @ best.x[0] + (slope[0] * field.counts) @ field.design
        self._varies = any(term.latent.hyperparameters for term in field.joint.terms)

    def _frame(self, setting: Setting) -> tuple[Floats, Floats]:
        """The inverse root of the precision, and its log determinant."""
        setting = setting if self._varies else setting.take(np.zeros(1, np.intp))
        return inverse_root(self._field.prior_precision(setting) + self._gram)

    def _field_at(self, points: Floats) -> tuple[Setting, Floats, Floats]:
        theta, z = np.split(points, [self._parameters.count], axis=1)
        root, log_det = self._frame(setting := self._parameters.at(theta))
        return setting, ((z + root @ self._natural)[:, None] @ root)[:, 0], log_det

    def log_density(self, points: Floats) -> Floats:
        setting, x, log_det = self._field_at(points)
        return self._field.log_density(setting, x) - log_det / 2

    def natural(self, points: Floats) -> tuple[Floats, Floats]:
        """θ, and the field as the model lays it out."""
        blocks = np.array_split(points, 1 + len(points) // 2048)
        x = np.concatenate([self._field_at(block)[1] for block in blocks])
        return points[:, : self._parameters.count], x @ self._field.basis.T

    def proposal(self, found: Modes) -> Proposal:
        """A kernel for the Laplace approximation at each of a few distinct modes."""
        weights = special.softmax(found.log_mass)
        widths = np.clip(np.sqrt(weights @ (found.theta - weights @ found.theta) ** 2), 0.25, 1)
        found = found.take(np.array(_distinct(found, _KERNELS, widths)))
        if self._field.further.any():
            shelves = _shelves(self._field, found.take(np.zeros(1, np.intp)))
            found = Modes(*map(np.concatenate, zip(found, shelves, strict=True)))
        frames = np.nan_to_num(self._frame(self._parameters.at(found.theta))[0])
        centres = (np.linalg.pinv(frames.mT) @ found.x[..., None])[..., 0] - frames @ self._natural
        precisions = regular(frames @ found.precision @ frames.mT)
        kernels = []
        for theta, centre, precision in zip(found.theta, centres, precisions, strict=True):
            values, vectors = np.linalg.eigh(precision)
            upper = np.linalg.qr((vectors / np.sqrt(np.maximum(values, 1e-12))).T).R
            root = linalg.block_diag(np.diag(widths), 1.2 * upper.T * np.sign(upper.diagonal()))
            growth = np.zeros((len(centre), len(theta)))
            kernels.append(Kernel(np.append(theta, centre), root, growth))
        return Proposal(kernels, special.softmax(found.log_mass / 4))
