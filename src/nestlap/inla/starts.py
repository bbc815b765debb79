"""Where importance sampling starts: modes of a small field at many θ, and coordinates to suit."""

import numpy as np
from scipy import linalg, special

from nestlap.arrays import Floats
from nestlap.joint import Setting
from nestlap.laplace.small import Modes, SmallField, regular
from nestlap.linalg.sums import back_substituted, upper_roots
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
#: Starts that look for a rival mode, and the steps in the likelihood's parameters that each takes.
_RIVALS, _CLIMB = 32, (2.0, 1.0, 0.6, 0.3, 0.15, 0.08)
#: Two modes are the same if no row's predictor differs by more sds, which θ alone can explain.
_SAME = 1.5
#: The sites follow the likelihood if its curvature varies this much over modes of this depth.
#: Kernels can follow less by themselves, and keep the modes that outliers make in place.
_SHARPENING, _SHALLOW = 100.0, 6.0


def search(field: SmallField) -> Modes:
    """Modes from random starts, of which the best are followed in θ."""
    found = field.modes(*_starts(field, _STARTS, rng := np.random.default_rng(0)), 12)
    for stride in _STRIDES if field.joint.parameters.count else ():
        parents = found.take(np.resize(_distinct(found, _FOLLOWED // 3, 1.0), _FOLLOWED))
        theta = parents.theta + stride * rng.standard_normal(parents.theta.shape)
        followed = field.modes(theta, parents.x, 8)
        found = Modes(*map(np.concatenate, zip(found, followed, strict=True)))
    return found


def only_mode(field: SmallField) -> Modes | None:
    """The one to which random starts climb, in x and the likelihood's parameters. None if several.

    The terms' sds stay well above the data's scale, which leaves the effects free to have modes.
    """
    parameters, rng = field.joint.parameters, np.random.default_rng(0)
    theta, x = _starts(field, _RIVALS, rng)
    free = np.isin(np.arange(parameters.count), parameters.family)
    wide = parameters.start + [h.bounds[1] == np.inf for h in parameters.all]
    found = field.modes(np.where(free, theta, wide), x, 2)
    for stride in _CLIMB:
        steps = stride * free * rng.standard_normal((24, 1, len(free)))
        steps[0] = 0
        trials = found.theta + steps
        setting = parameters.at(np.concatenate(trials))
        heights = field.log_density(setting, np.tile(found.x, (len(steps), 1)))
        best = np.nan_to_num(heights, nan=-np.inf).reshape(len(steps), -1).argmax(axis=0)
        found = field.modes(trials[best, np.arange(_RIVALS)], found.x, 6)
    top = found.take(found.log_mass.argmax(0, keepdims=True))
    covariance = np.linalg.inv(regular(top.precision[0]))
    variances = np.vecdot(pulls := field.design @ covariance, field.design)
    # Random subsets seldom hold a given row, so the outliers of most leverage each get a start.
    eta, family = field.predictor(top.x), parameters.family_values(top.theta)
    convex = field.joint.likelihood.derivatives(field.y, eta, *family).second[0] > 0
    rows = np.argsort(-variances * convex)[:_RIVALS]
    x = top.x + pulls[rows] * ((field.rough - eta[0]) / variances)[rows, None]
    local = field.modes(np.tile(top.theta, (len(x), 1)), x, 12)
    # A random start counts however low it ends, since a climb from all the rows might end there.
    ends = np.vstack([found.x, local.x[local.log_mass > top.log_mass - _DEPTH]])
    return top if (((ends - top.x) @ field.design.T) ** 2 < _SAME**2 * variances).all() else None


def _starts(field: SmallField, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """θ, and fits to random subsets of the rows, which lead to the modes that ignore outliers.

    The smallest subsets are elemental: they have one row for each coefficient.
    """
    start = field.joint.parameters.start
    theta = start + _SPREAD * rng.standard_normal((count, len(start)))
    # Outliers inflate the data's scale, so the likelihood's parameters mostly start below it.
    theta[:, field.joint.parameters.family] -= _SPREAD / 2
    rows = len(field.counts)
    sizes = np.minimum(field.joint.layout.size - field.joint.layout.inner + 1, rows)
    sizes = (sizes - 1) * (rows / sizes) ** (rng.random((count, 1)) ** 3) + 1
    turns = (rng.standard_exponential((count, rows)) / field.counts).argsort().argsort()
    weights = np.where(turns < sizes, field.counts.sum() / sizes / field.counts, 1e-9)
    return theta, field.least_squares(theta, weights)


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

    That is the prior times the sites of the best mode, which may sharpen as the likelihood does. So
    the field is non-centred where its prior decides, as when an sd nears 0 or a correlation 1,
    and centred where the data do, as when the noise nears 0.
    """

    def __init__(self, field: SmallField, found: Modes) -> None:
        self._field, self._parameters = field, field.joint.parameters
        best = found.take(found.log_mass.argmax(0, keepdims=True))
        slope, weights = field.sites(self._parameters.at(best.theta), best.x)
        gram = regular(field.gram(weights)[0])
        natural = gram @ best.x[0] + (slope[0] * field.counts) @ field.design
        priors = np.pad(field.structures, ((0, 0), (0, 0), (0, 1)))
        self._matrices = np.stack([*priors, np.column_stack([gram, natural])], axis=-1)
        self._varies = any(term.latent.hyperparameters for term in field.joint.terms)
        self._row, self._follows = weights.argmax(axis=1), False
        if self._varies and self._parameters.family and not field.joint.stack.lines:
            self._usual = self._sharpness(self._parameters.at(best.theta))
            high = found.theta[found.log_mass > best.log_mass - _SHALLOW]
            seen = self._sharpness(self._parameters.at(high))
            self._follows = 0 < _SHARPENING * seen.min() < seen.max()

    def _sharpness(self, setting: Setting) -> Floats:
        """The peak curvature of the row with the most precise site."""
        y, eta = self._field.y[..., self._row], self._field.rough[None, self._row]
        second = self._field.joint.likelihood.derivatives(y, eta, *setting.family).second
        return np.abs(second[:, 0])

    def _frames(self, setting: Setting) -> Floats:
        """The upper root of each precision, and in a last column the mean's standard score."""
        setting = setting if self._varies else setting.take(np.zeros(1, np.intp))
        ratio = self._sharpness(setting) / self._usual if self._follows else 1.0
        return upper_roots(
            self._matrices, np.array(np.broadcast_arrays(*setting.coefficients.T, ratio))
        )

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density at each column, and rows of θ and the field as the model lays it out."""
        theta, z = np.split(points, [self._parameters.count])
        frames = self._frames(setting := self._parameters.at(theta.T))
        x = back_substituted(frames, z + frames[:, -1]).T
        log_density = self._field.log_density(setting, x) - np.log(frames.diagonal()).sum(-1)
        return log_density, np.hstack([theta.T, x @ self._field.basis.T])

    def proposal(self, found: Modes) -> Proposal:
        """A kernel for the Laplace approximation at each of a few distinct modes."""
        weights = special.softmax(found.log_mass)
        widths = np.clip(np.sqrt(weights @ (found.theta - weights @ found.theta) ** 2), 0.25, 1)
        found = found.take(np.array(_distinct(found, _KERNELS, widths)))
        if self._field.further.any():
            shelves = _shelves(self._field, found.take(np.zeros(1, np.intp)))
            found = Modes(*map(np.concatenate, zip(found, shelves, strict=True)))
        frames = np.moveaxis(self._frames(self._parameters.at(found.theta)), -1, 0)
        frames = np.nan_to_num(np.triu(frames))
        centres = np.vecdot(frames[..., :-1], found.x[:, None]) - frames[..., -1]
        inverses = np.linalg.pinv(frames[..., :-1])
        precisions = regular(inverses.mT @ found.precision @ inverses)
        kernels = []
        for theta, centre, precision in zip(found.theta, centres, precisions, strict=True):
            values, vectors = np.linalg.eigh(precision)
            upper = np.linalg.qr((vectors / np.sqrt(np.maximum(values, 1e-12))).T).R
            root = linalg.block_diag(np.diag(widths), 1.2 * upper.T * np.sign(upper.diagonal()))
            growth = np.zeros((len(centre), len(theta)))
            kernels.append(Kernel(np.append(theta, centre), root, growth))
        return Proposal(kernels, special.softmax(found.log_mass / 4))
