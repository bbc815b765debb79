"""The predictive distribution of new observations, by quadrature over their predictors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats, Ints
from nestlap.likelihoods import Likelihood
from nestlap.posterior.nodes import normal_rules, sharpness, skewed
from nestlap.posterior.targets import Targets
from nestlap.quadrature.adaptive import thinned
from nestlap.quadrature.marginal import QUANTILES
from nestlap.quadrature.mixture import Mixture, SkewMixture, highest
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import spread_points, weights_for
from nestlap.runtime.executors import in_threads

#: Components times rows, past which fewer components stand for all.
_MOST_CELLS = 3_000
#: The same for particles, each of which is one node.
_MOST_PARTICLES = 30_000
#: The quantiles of smaller counts come from adding up probabilities.
_MOST_COUNTED = 60
#: Past ten times so many nodes, so many show where to look: this far either side, in normal scores.
_FEW_NODES, _BRACKETS = 2000, (-0.025, 0.025, -0.2, 0.2)
#: A bracket that is open after so many halvings spans orders of magnitude, which are halved next.
_HALVINGS = 12
_LARGEST = 1e300


@dataclass(frozen=True, eq=False)
class _Predictive:
    """Σ mass·p(y | eta, family) over the first two axes of `eta`: nodes, components, rows."""

    likelihood: Likelihood
    y: Floats
    eta: Floats
    mass: Floats
    family: tuple[Floats, ...]

    def _average(self, values: Floats) -> Floats:
        return self.mass.ravel() @ values.reshape(self.mass.size, -1)

    def _response(self, values: Floats, rows: Ints) -> Floats:
        return np.vstack([values, self.y[1:, rows]]) if self.y.ndim == 2 else values

    def _family_of(self, rows: Ints | Bools) -> tuple[Floats, ...]:
        return tuple(v if v.shape[-1] == 1 else v[..., rows] for v in self.family)

    def _arguments(self, values: Floats, rows: Ints) -> tuple[Floats, ...]:
        return self._response(values, rows), self.eta.take(rows, axis=-1), *self._family_of(rows)

    def cdf(self, values: Floats, rows: Ints, centre: Floats) -> Floats:
        """Outside the support, where a family's cdf is undefined, the side of `centre` decides."""
        below = self._average(self.likelihood.cdf(*self._arguments(values, rows)))
        return np.where(np.isnan(below), values > centre, below)

    def density(self, values: Floats, rows: Ints) -> Floats:
        valid = self.likelihood.in_support(self._response(values, rows))
        out = np.zeros(len(values))
        if valid.any():
            log_density = self.likelihood.log_density(*self._arguments(values[valid], rows[valid]))
            out[valid] = self._average(np.exp(log_density))
        return np.nan_to_num(out)

    def figures(self, mean: Floats, sd: Floats) -> Floats:
        """The quantiles, and then the mode."""
        out, rest = np.empty((len(QUANTILES) + 1, len(mean))), np.ones(len(mean), bool)
        negative = self._response(-np.ones(1), np.zeros(1, np.intp))
        if self.likelihood.discrete and not self.likelihood.in_support(negative)[0]:
            rest = self._count_up(np.flatnonzero(mean + 2 * sd < _MOST_COUNTED), out)
        if rest.any():
            part = replace(
                self, y=self.y[..., rest], eta=self.eta[..., rest], family=self._family_of(rest)
            )
            atoms = part.atoms()
            out[:-1, rest] = quantiles = part.quantiles(mean[rest], sd[rest], atoms[:-1])
            mode = part.mode(quantiles[0], quantiles[-1]) if np.isnan(atoms[-1]).any() else np.nan
            out[-1, rest] = np.where(np.isnan(atoms[-1]), mode, atoms[-1])
        return out

    def _count_up(self, rows: Ints, out: Floats) -> Bools:
        """Add up the probabilities of 0, 1, 2, ..., which cost far less than a cdf.

        It fills in `figures` for these rows as far as it gets, and says which rows are left.
        """
        rest = np.ones(out.shape[1], bool)
        below, best = np.zeros((2, len(rows)))
        for value in range(2 * _MOST_COUNTED):
            if not len(rows):
                break
            mass = self.density(np.full(len(rows), float(value)), rows)
            for line, share in zip(out, QUANTILES, strict=False):
                line[rows[below < share]] = value
            below = below + mass
            higher = (mass > best) & (below >= QUANTILES[0])
            out[-1, rows[higher]], best = value, np.where(higher, mass, best)
            rest[rows] = going = below < QUANTILES[-1]
            rows, below, best = rows[going], below[going], best[going]
        return rest

    def atoms(self) -> Floats:
        """Those `figures` that are atoms of a continuous response, and NaN for the others.

        The mode is the heaviest atom within the central interval.
        """
        rows, shares = np.arange(self.y.shape[-1]), np.array(QUANTILES)[:, None]
        out, best = np.full((len(shares) + 1, len(rows)), np.nan), np.zeros(len(rows))
        for atom in self.likelihood.atoms:
            values = np.full(len(rows), atom)
            mass, at_most = self.density(values, rows), self.cdf(values, rows, values)
            out[:-1][(at_most - mass < shares) & (shares <= at_most)] = atom
            higher = (mass > best) & (at_most >= shares[0]) & (at_most - mass < shares[-1])
            out[-1, higher], best = atom, np.where(higher, mass, best)
        return out

    def _thinned(self) -> "_Predictive":
        kept, mass = thinned(self.mass.ravel(), _FEW_NODES)
        eta = self.eta.reshape(-1, self.mass.size, self.eta.shape[-1])[:, kept]
        family = tuple(values[kept % len(values)] for values in self.family)
        return replace(self, eta=eta, mass=mass, family=family)

    def quantiles(self, mean: Floats, sd: Floats, known: Floats, shift: float = 0.0) -> Floats:
        """By bisection from Cantelli's bounds, and last by interpolation of normal scores.

        Those of the quantiles are moved by `shift`.
        """
        discrete, count, guesses = self.likelihood.discrete, len(mean), []
        if self.mass.size > 10 * _FEW_NODES:
            few = self._thinned()
            guesses = [few.quantiles(mean, sd, known, each).ravel() for each in _BRACKETS]
        rows, goal = np.tile(np.arange(count), len(QUANTILES)), np.repeat(QUANTILES, count)
        share = special.ndtr(goal := special.ndtri(goal) + shift)
        mean = np.nan_to_num(mean, posinf=1e100)[rows]
        sd, odds = 1.05 * np.fmin(sd[rows], _LARGEST), np.sqrt(share / (1 - share))
        ends = np.stack([mean - sd / odds, mean + sd * odds])
        least = 1 if discrete else 1 / _LARGEST
        if discrete:
            ends = np.stack([np.ceil(ends[0]) - 1, np.floor(ends[1])])
        ends = np.where(np.isnan(known.ravel()), ends, known.ravel())
        scores = np.full(ends.shape, np.nan)
        for step in range(100):
            gap = ends[1] - ends[0]
            done = (gap < 2 * least) | (not discrete and scores[1] - scores[0] < 0.06)
            open_ = np.flatnonzero(~done & (gap > 1e-13 * np.abs(ends).max(axis=0)))
            if not len(open_):
                break
            low, high = ends[:, open_]
            middle = (low + high) / 2 if step < _HALVINGS else _geometric_middle(low, high, least)
            if guesses:
                guess = guesses.pop(0)[open_]
                middle = np.where((low < guess) & (guess < high), guess, middle)
            middle = np.round(middle) if discrete else middle
            score = special.ndtri(np.clip(self.cdf(middle, rows[open_], mean[open_]), 0, 1))
            side = (score >= goal[open_]).astype(np.intp)
            ends[side, open_], scores[side, open_] = middle, score
        ends[np.abs(ends) < 2 / _LARGEST] = 0
        way = 1 if discrete else np.nan_to_num((goal - scores[0]) / (scores[1] - scores[0]), nan=1)
        return (ends[0] + way * (ends[1] - ends[0])).reshape(-1, count)

    def mode(self, low: Floats, high: Floats) -> Floats:
        """The most probable value in the central interval, on grids that close in on it."""
        rows, steps = np.arange(len(low)), np.linspace(0, 1, 7)[:, None]
        for zoom in range(1, 30):
            grid = low + steps * (high - low)
            grid = np.round(grid) if self.likelihood.discrete else grid
            heights = np.stack([self.density(values, rows) for values in grid])
            best = heights.argmax(axis=0)
            if self.likelihood.discrete and (high - low <= 6).all():
                break
            if not self.likelihood.discrete and zoom == 3:
                return highest(grid, heights)
            low, high = (grid[np.clip(best + k, 0, 6), rows] for k in (-1, 1))
        return grid[best, rows]


def _geometric_middle(low: Floats, high: Floats, least: float) -> Floats:
    """Zero between ends of opposite sign. An end at zero counts as `least`."""
    roots = np.sqrt(np.maximum(np.abs([low, high]), least))
    return np.sign(np.sign(low) + np.sign(high)) * roots.prod(axis=0)


class NewObservations:
    """One for each target. Of `y`, only a second row, such as the trials, is read."""

    def __init__(self, targets: Targets, likelihood: Likelihood, y: Floats) -> None:
        posterior, self._targets, self._y = targets.posterior, targets, y
        self._likelihood, theta = likelihood, posterior.components.theta
        self._family = posterior.joint.parameters.family_values(theta, likelihood)
        self._normal = self._likelihood.normal
        self._kept: Ints = np.arange(len(theta))
        self._weights = posterior.weights
        count = max(4 * theta.shape[1] + 3, _MOST_CELLS // targets.design.count)
        if len(theta) > count and not posterior.components.sampled:
            rule = Rule(theta, np.log(posterior.weights + 1e-300))
            self._kept = spread_points(rule, count)
            self._weights = weights_for(theta[self._kept], rule, np.zeros(theta.shape[1]))

    def _noisy(self, mixture: Mixture) -> Mixture:
        noisy = SkewMixture(mixture.weights, mixture.mean, np.hypot(mixture.sd, self._family[0]))
        return noisy.with_infill(self._targets.posterior.infill)

    def _stratified(self, sample: Mixture, y: Floats) -> _Predictive:
        """For each row, particles at even steps through the order of its predictor."""
        count = int(np.clip(_MOST_PARTICLES // self._targets.design.count, 300, 3000))
        order, steps = np.argsort(sample.mean.T), (np.arange(count) + 0.5) / count
        kept = np.array([o[np.searchsorted(np.cumsum(sample.weights[o]), steps)] for o in order]).T
        eta, family = np.take_along_axis(sample.mean, kept, 0), [v[kept, 0] for v in self._family]
        return _Predictive(self._likelihood, y, eta[None], np.full(count, 1 / count), (*family,))

    def _blocks(self, mixture: Mixture, y: Floats) -> list[tuple[Ints, _Predictive]]:
        if self._targets.posterior.components.sampled:
            return [(np.arange(y.shape[-1]), self._stratified(mixture, y))]
        likelihood, kept = self._likelihood, self._kept if len(mixture.weights) > 1 else [0]
        weights = self._weights if len(mixture.weights) > 1 else mixture.weights
        mean, sd, skew = mixture.mean[kept], mixture.sd[kept], mixture.skew[kept]
        family = tuple(values[kept] for values in self._family)
        # The likelihood is sharpest around a value that the upper predictors would give.
        heaviest = tuple(values[weights.argmax()] for values in family)
        high = mean[weights.argmax()] + sd[weights.argmax()]
        typical = likelihood.draw(np.random.default_rng(0), y, np.tile(high, (4, 1)), *heaviest)
        sharp = np.zeros(len(high))
        for values in typical:
            response = np.vstack([values, y[1:]]) if y.ndim == 2 else values
            sharp = np.fmax(sharp, sharpness(likelihood, response, high[None], sd, heaviest))
        blocks = []
        for rows, nodes, mass in normal_rules(sharp, 3 * len(weights)):
            eta = mean[:, rows] + sd[:, rows] * skewed(nodes, skew[:, rows])
            mass = mass * weights[:, None]
            blocks.append((rows, _Predictive(likelihood, y[..., rows], eta, mass, family)))
        return blocks

    def _moments(self, mixture: Mixture, y: Floats) -> tuple[Floats, Floats]:
        eta, mass = mixture.atoms()
        means, variances = self._likelihood.moments(y, eta, *self._family)
        mean = mixture.weights @ (mass * means).sum(axis=0)
        variance = mixture.weights @ (mass * (variances + (means - mean) ** 2)).sum(axis=0)
        return mean, np.sqrt(np.nan_to_num(variance, nan=np.inf, posinf=np.inf))

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, targets)."""
        out = np.empty((6, self._targets.design.count))

        def fill(piece: tuple[Ints, Mixture]) -> None:
            positions, mixture = piece
            if self._normal:
                out[:, positions] = self._noisy(mixture).summary()
                return
            y = self._y[..., positions]
            out[:2, positions] = mean, sd = self._moments(mixture, y)
            for rows, predictive in self._blocks(mixture, y):
                out[2:, positions[rows]] = predictive.figures(mean[rows], sd[rows])

        in_threads(fill, self._targets.mixtures(pooled=not self._family))
        return out

    def exceedance(self, threshold: Floats) -> Floats:
        """The probability that each new observation is above its threshold."""
        below = np.empty(len(threshold))
        threshold = np.floor(threshold) if self._likelihood.discrete else threshold
        for positions, mixture in self._targets.mixtures(pooled=not self._family):
            limits, y = threshold[positions], self._y[..., positions]
            if self._normal:
                below[positions] = self._noisy(mixture).cdf(limits[None])[0]
                continue
            mean = self._moments(mixture, y)[0]
            for rows, predictive in self._blocks(mixture, y):
                each = np.arange(len(rows))
                below[positions[rows]] = predictive.cdf(limits[rows], each, mean[rows])
        return np.clip(1 - below, 0, 1)
