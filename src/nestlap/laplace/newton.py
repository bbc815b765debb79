"""The search for the mode of the latent field."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestlap.arrays import Bools, Floats, squared_distances, total
from nestlap.joint import JointDensity, Setting
from nestlap.laplace.approximation import Approximation, log_volume
from nestlap.laplace.coupled_rows import coupled_blocks
from nestlap.laplace.mode import AtMode, Rows, sites_at
from nestlap.linalg import Factor
from nestlap.linalg.design import MOST_KEPT_ROWS
from nestlap.runtime.threads import unlocked_property

_MOST_STEPS = 100
#: Squared lengths, in sds, of a last step: for derivatives, for an outline, and in inexact Newton.
_EXACT, _OUTLINE, _INEXACT = 1e-10, 1e-6, 1e-3


class _Point(NamedTuple):
    x: Floats
    #: The log density of x and y, less all that x does not enter, and its gradient.
    value: Floats
    score: Floats
    #: The predictor and the likelihood's derivatives there. A tall model keeps none.
    eta: Floats
    first: Floats
    second: Floats
    third: Floats
    #: Instead a point by itself has here those of each run of rows, by where it starts.
    runs: NDArray[Any]

    @property
    def known(self) -> dict[int, Rows]:
        return (len(self.runs) == 1 and self.runs[0]) or {}


class _Start(NamedTuple):
    point: _Point
    #: An old one, from which inexact Newton takes its first steps.
    factor: Factor | None


class _Step(NamedTuple):
    point: _Point
    factor: Factor
    gram: Floats
    floor: Floats
    step: Floats


class _Found(NamedTuple):
    x: Floats
    log_density: Floats
    border_variances: Floats
    #: None if the points of the batch parted ways.
    final: _Step | None


class Newton:
    """Damped Newton steps, from the nearest mode that `follow` was given, moved along dx/dθ.

    In `inexact` Newton, old factors serve for as long as they make fast progress, and the search
    stops early and accounts for its last step to first order. That suits large models.
    """

    def __init__(self, joint: JointDensity, inexact: bool) -> None:
        self.joint, self._inexact = joint, inexact
        #: The squared distance from the mode, in sds, at which the search ends.
        self.tolerance = _INEXACT if inexact else _EXACT
        # Where factoring is most of a step, each factor of a batch serves for three.
        self._chords = 2 * (
            not inexact and joint.pattern.solver.seconds > 3e-7 * joint.design.count
        )
        # Where the rows are most of a step, only their part of an old Hessian is reused.
        self._refactors = 2e-4 + joint.pattern.solver.seconds < 1e-8 * (
            len(joint.design.values) + joint.design.count
        )
        # Where factoring is dear, an old factor gets about as much time as a new one would take.
        seconds = joint.pattern.solver.seconds
        self._patience = int(0.7 * seconds / (seconds / 20 + 2e-4 + 5e-8 * joint.design.count))
        self._known: tuple[Floats, Floats, Floats] | None = None
        self._old_mode: tuple[Setting, Floats, Floats] | None = None
        self._old_factor: Factor | None = None
        self._old_gram: Floats | None = None
        #: The rows' score where that gram was taken, if it was at the one known mode.
        self._old_score: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_old_factor": None}

    def follow(self, mode: Approximation) -> None:
        """Start later searches from these modes."""
        assert isinstance(mode, AtMode)
        good = np.isfinite(mode.log_density)
        if good.any() and self.joint.parameters.count:
            self._known = mode.theta[good], mode.x[good], mode.velocity()[good]
            self._old_score = None
            if self._inexact and len(good) == 1 and self._refactors:
                self._old_gram = mode.gram
                self._old_score = self.joint.precision.times(mode.setting.coefficients, mode.x)
            elif self._inexact and len(good) == 1:
                self._old_mode, self._old_factor = (mode.setting, mode.x, mode.floor), mode.factor

    def holds(self, factor: Factor) -> bool:
        """Whether later searches start from this factor, so that dropping it would free nothing."""
        return factor is self._old_factor

    def _stale_factor(self, setting: Setting) -> Factor | None:
        if self._old_gram is not None:
            return self.joint.factor(setting.coefficients, self._old_gram)
        if len(setting.coefficients) > 1:
            return None
        if self._old_factor is None and self._old_mode is not None:  # after pickling
            old, x, floor = self._old_mode
            self._old_factor = self._floored(old, self._point(old, x), floor)[0]
        return self._old_factor

    def _point(self, setting: Setting, x: Floats) -> _Point:
        joint, likelihood = self.joint, self.joint.likelihood
        x = joint.placed(x, setting.coefficients)

        runs, known = np.empty(len(x), object), dict[int, Rows]()
        if joint.tall and len(x) == 1 and joint.design.count <= MOST_KEPT_ROWS:
            runs[0] = known

        def under(block: JointDensity) -> _Point:
            eta = block.predictor(x, setting.offset)
            kernel, slopes = likelihood.summed(block.y, eta, *setting.family)
            if runs[0] is known:
                known[block.rows.start] = eta, slopes
            rows = [np.zeros((len(x), 0))] * 4 if joint.tall else [eta, *slopes]
            return _Point._make([x, kernel, block.design.transposed(slopes.first), *rows, runs])

        parts, pull = joint.each_block(under), joint.precision.times(setting.coefficients, x)
        value = total(part.value for part in parts) - 0.5 * np.vecdot(pull, x)
        return _Point(x, value, total(part.score for part in parts) - pull, *parts[0][3:])

    def _moved(self, setting: Setting, point: _Point, step: Floats) -> _Point:
        point.known.clear()  # so that the new rows take the memory of the old
        return self._point(setting, point.x + step)

    def _weights(self, setting: Setting, point: _Point, floor: Floats, of: JointDensity) -> Floats:
        if self.joint.tall:
            return sites_at(of, point.x, setting, floor, point.known.get(of.rows.start))[1]
        return self.joint.floored(-point.second, floor)

    def _floored(self, setting: Setting, point: _Point, floor: Floats) -> tuple[Factor, Floats]:
        weights = partial(self._weights, setting, point, floor)
        gram = self.joint.sum_blocks(lambda block: block.products.gram(weights(block)))
        return self.joint.factor(setting.coefficients, gram), gram

    def _factor(self, setting: Setting, point: _Point) -> tuple[Factor, Floats, Floats]:
        """With AᵀWA, and the floor of the rows' curvature: 0 where the true one spoils it."""
        floor = np.full((len(point.x), 1), -np.inf)
        factor, gram = self._floored(setting, point, floor)
        failed, weights = np.isnan(factor.log_det), partial(self._weights, setting, point, floor)
        if failed.any() and any(self.joint.each_block(lambda b: (weights(b)[failed] < 0).any())):
            floor[failed] = 0
            factor, gram = self._floored(setting, point, floor)
        return factor, gram, floor

    def _cold_start(self, count: int, setting: Setting) -> _Start:
        """One step of weighted least squares from each row's own rough predictor."""
        joint, rough = self.joint, self.joint.likelihood.start(self.joint.y)
        zero = np.zeros((count, joint.layout.size))

        def equations(block: JointDensity) -> tuple[Floats, Floats]:
            eta = np.tile(rough[block.rows], (count, 1))
            first, second, _ = joint.likelihood.derivatives(block.y, eta, *setting.family)
            weights = np.abs(second)
            # At a perfect fit a scale has no curvature, so such rows only aim at their start.
            for lines, _, _ in coupled_blocks(joint, setting.family):
                first[:, lines], weights[:, lines] = 0, 1
            rest = eta - block.offset
            if setting.offset is not None:
                rest -= setting.offset[:, block.rows]
            score = block.design.transposed(weights * rest + first)
            return block.products.gram(weights), score

        gram, score = map(total, zip(*joint.each_block(equations), strict=True))
        factor = joint.factor(setting.coefficients, gram)
        x = np.nan_to_num(factor.solve(score))
        # That step can overshoot badly, so it must do better than the prior mean.
        point = self._advance(setting, self._point(setting, zero), x)[0]
        return _Start(point, factor if self._patience else None)

    def _start(self, theta: Floats, setting: Setting) -> _Start:
        if self._known is None:
            return self._cold_start(len(theta), setting)
        thetas, modes, velocities = self._known
        nearest = squared_distances(theta, thetas).argmin(-1)
        apart, known, joint = theta - thetas[nearest], modes[nearest], self.joint
        factor, change = self._stale_factor(setting), np.zeros_like(known)
        if factor and self._old_score is not None and not joint.copies:
            # With the old rows as Gaussians, a new prior's mode needs no pass over them.
            change = factor.solve(
                self._old_score - joint.precision.times(setting.coefficients, known)
            )
            apart = apart * np.isin(np.arange(apart.shape[1]), joint.parameters.of_rows)
        # The path flattens as a variance vanishes, so a straight line would overshoot.
        apart = apart / np.sqrt(1 + apart**2)
        point = self._point(setting, known + change + (apart[:, None] @ velocities[nearest])[:, 0])
        if not (usable := np.isfinite(point.value)).all():
            point = self._point(setting, np.where(usable[:, None], point.x, known))
        return _Start(point, factor)

    def _advance(self, setting: Setting, point: _Point, step: Floats) -> tuple[_Point, Bools]:
        """Shorten each step until it does not lose; also says which never got there."""
        # Under a nearly singular prior, rounding in the value can hide what a short step gains.
        short = np.abs(np.vecdot(point.score, step)) < _INEXACT
        floor = point.value - 1e-11 * np.abs(point.value) - np.where(short, _INEXACT, 1e-6)
        trial = self._moved(setting, point, step)
        worse = ~(trial.value >= floor) & np.isfinite(point.value)
        for attempt in range(1, 20):
            if not len(again := np.flatnonzero(worse)):
                break
            shorter = self._point(setting.take(again), point.x[again] + 0.3**attempt * step[again])
            for whole, part in zip(trial, shorter, strict=True):
                whole[again] = part
            worse[again] = ~(shorter.value >= floor[again])
        return trial, worse

    def at(
        self, theta: Floats, offset: Floats | None = None, start: Floats | None = None
    ) -> AtMode:
        setting = self.joint.parameters.at(theta)._replace(offset=offset)
        if start is None:
            found = self._modes(theta, setting, self.tolerance)
        else:
            first = _Start(self._point(setting, start.copy()), None)
            found = self._search(setting, first, self.tolerance, _MOST_STEPS)
        point, factor, gram, floor, step = found.final or self._step(
            setting, self._point(setting, found.x)
        )
        rows = point.eta, self.joint.floored(-point.second, floor), point.first, point.third
        mode = AtMode(
            self.joint, theta, setting, point.x, factor, found.log_density, *rows, step, floor, gram
        )
        mode.known = point.known
        if self._inexact:
            mode.log_density += np.vecdot(mode.skew_score, mode.last_step)
        return mode

    def log_density(self, theta: Floats) -> Floats:
        """That of `at`, which a batch gives for less if nothing else is wanted."""
        if self._inexact:
            return self.at(theta).log_density
        return self._modes(theta, self.joint.parameters.at(theta), self.tolerance).log_density

    def outline(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log density to about three decimals, and the variances of the dense elements."""
        return self._modes(theta, self.joint.parameters.at(theta), _OUTLINE)[1:3]

    def _modes(self, theta: Floats, setting: Setting, tolerance: float) -> _Found:
        """The way from a known mode can end on a wall of the likelihood, and then starts afresh."""
        found = self._search(setting, self._start(theta, setting), tolerance, _MOST_STEPS)
        if self._known is None or not len(failed := np.flatnonzero(np.isnan(found.log_density))):
            return found
        apart = setting.take(failed)
        again = self._search(apart, self._cold_start(len(failed), apart), tolerance, _MOST_STEPS)
        for whole, part in zip(found[:3], again[:3], strict=True):
            whole[failed] = part
        return again if len(failed) == len(theta) else found._replace(final=None)

    def _step(self, setting: Setting, point: _Point) -> _Step:
        factor, gram, floor = self._factor(setting, point)
        return _Step(point, factor, gram, floor, factor.solve(point.score))

    def _chord(self, setting: Setting, point: _Point, factor: Factor) -> _Point:
        """One more step from the same factor, wherever that gains."""
        trial = self._moved(setting, point, factor.solve(point.score))
        if len(worse := np.flatnonzero(~(trial.value > point.value))):
            for whole, part in zip(trial, point, strict=True):
                whole[worse] = part[worse]
        return trial

    def _quasi_newton(
        self, setting: Setting, point: _Point, factor: Factor, tolerance: float, last: Floats
    ) -> tuple[_Point, Floats]:
        """Steps from an old factor, with BFGS updates where patience allows; and the last gain."""
        secants: list[tuple[Floats, Floats]] = []
        # An old factor may understate the distance that is left.
        tolerance /= 3 if self._patience else 1
        while True:
            step, patient = (
                _updated_solve(factor, secants, point.score),
                len(secants) < self._patience,
            )
            gain = np.vecdot(point.score, step)
            if not ((gain > tolerance).any() and (patient or (gain < last / 10).all())):
                return point, last
            trial = self._moved(setting, point, step)
            change = point.score - trial.score
            if patient := patient and bool((np.vecdot(step, change) > 0).all()):
                secants.append((step, change))
            if (trial.value > point.value).all():
                point, last = trial, gain
            elif not patient:  # the factor is too old
                return point, last

    def _search(self, setting: Setting, start: _Start, tolerance: float, steps: int) -> _Found:
        joint, count, (point, factor) = self.joint, len(start.point.x), start
        failed, last = ~np.isfinite(point.value), np.full(count, np.inf)
        done = np.zeros(count, bool)
        for left in reversed(range(steps)):
            if self._inexact and factor is not None and left:
                point, last = self._quasi_newton(setting, point, factor, tolerance, last)
            _, factor, _, _, step = final = self._step(setting, point)
            gain = np.vecdot(point.score, step)
            failed |= np.isnan(gain)
            # Rounding puts a floor under the gain of an ill-conditioned model.
            arrived = (gain < tolerance) | ((gain < 1e-5) & (gain > last / 2))
            if arrived.any() and any(term.latent.flat_directions for term in joint.terms):
                # Towards a mode at infinity the gains vanish, but the steps do not.
                arrived &= np.abs(joint.design.times(step)).max(-1) < 0.1 * self._eta_scale
            done |= arrived
            rest = np.flatnonzero(~(done | failed))
            # Stragglers go on by themselves, once that saves more than the calls that it adds.
            if not (left and len(rest)) or count - len(rest) > max(6, count / 3):
                break
            # On an exponential wall each step lowers η by only 1, and the gain by a factor of e.
            crawling = (gain > 100 * joint.design.count) & (gain > last / 3.2)
            stride = np.where(failed[:, None], 0, step * (1 + 4 * crawling[:, None]))
            point, stuck = self._advance(setting, point, stride)
            failed, last = failed | (stuck & ~done), gain
            for _ in range(self._chords):
                point = self._chord(setting, point, factor)
        log_density = point.value + 0.5 * gain + setting.log_constant
        log_density += log_volume(joint, final.factor) + joint.likelihood_constant(setting.family)
        log_density[~done], variances = np.nan, final.factor.border_variances
        if not (left and len(rest)):
            return _Found(point.x, log_density, variances, final)
        apart = setting.take(rest)
        moved, _ = self._advance(apart, _Point(*(part[rest] for part in point)), step[rest])
        point.x[rest], log_density[rest], variances[rest], _ = self._search(
            apart, _Start(moved, None), tolerance, left
        )
        return _Found(point.x, log_density, variances, None)

    @unlocked_property
    def _eta_scale(self) -> float:
        """A length on the scale of η: 1, unless the response itself is on that scale."""
        return max(1.0, float(np.ptp(self.joint.likelihood.start(self.joint.y))) / 30)


def _updated_solve(factor: Factor, secants: list[tuple[Floats, Floats]], right: Floats) -> Floats:
    """By the factor after a BFGS update for each step and its change in the score."""
    if not secants:
        return factor.solve(right)
    *earlier, (step, change) = secants
    scaled = step / np.vecdot(step, change)[:, None]
    along = np.vecdot(scaled, right)[:, None]
    solved = _updated_solve(factor, earlier, right - along * change)
    return solved + along * step - np.vecdot(change, solved)[:, None] * scaled
