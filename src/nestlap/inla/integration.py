"""Choosing and applying a rule over the hyperparameters, by what a point costs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.carried import Carried
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.integral import Integral
from nestlap.quadrature.lattice import lattice_rule
from nestlap.quadrature.peaks import LogDensity, Peak
from nestlap.quadrature.rule import Rule, spread_of
from nestlap.quadrature.slices import Slices
from nestlap.quadrature.sobol import sobol_rule
from nestlap.quadrature.thinning import Chart, Interpolant, spread_points

#: Modelled seconds for a full rule: not worth avoiding, its budget, and the most if all else fails.
_TRIVIAL, _AFFORDABLE, _BEARABLE = 0.05, 1.0, 30.0
#: A spline has settled once it predicts the log density at new points this closely.
_SETTLED = 0.12
#: Slices alone will do while no standardised third or fourth derivative is larger.
_NEARLY_GAUSSIAN = 0.5
#: The largest posterior sd of any θ at which slices alone are trusted, and longer slices are.
_NARROW, _MODERATE = 0.25, 0.4
#: Axes count as independent while no standardised derivative that joins them is larger.
_INDEPENDENT = 0.1


class Integrator:
    """Integrates the Laplace approximation of p(y, θ), plus an interpolated correction."""

    def __init__(self, evaluator: Evaluator, tail_powers: Floats) -> None:
        self._evaluator, self._tail_powers = evaluator, tail_powers
        self.correction = Carried()
        parameters = evaluator.joint.parameters
        self._d = parameters.count
        # A lattice gives smooth marginals only along its own axes.
        names = {parameter.name for parameter in parameters.all if parameter.reported}
        self._on_lattice = self._d <= 3 and names == set(
            parameters.reported(parameters.start[None])
        )

    def log_density(self, theta: Floats) -> Floats:
        return self._evaluator.log_density(theta) + self.correction(theta)

    def with_gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        values, gradients = self._evaluator.with_gradient(theta)
        return values + self.correction(theta), gradients + self.correction.gradient(theta)

    def integrate(self, peaks: list[Peak]) -> Integral:
        d, seconds = self._d, self._evaluator.costs.laplace
        if not d:
            rule = Rule(np.zeros((1, 0)), np.array([peaks[0].log_density]), 0.0)
            return Integral(rule, peaks, rule.points, "no hyperparameters")
        needed = self._needed(len(peaks))
        # A spline through few points is least to be trusted in many dimensions.
        affordable = needed * seconds < _AFFORDABLE * (1 if d < 4 else 2 if d < 5 else 4)
        if needed * seconds < _TRIVIAL:
            return self._directly(peaks)
        # Where the posterior is wide, slices can miss a curved ridge between them.
        narrow = len(peaks) == 1 and peaks[0].sd.max() < _NARROW
        if not narrow and affordable:
            return self._directly(peaks)
        slices = [self._slices(peak) for peak in peaks]
        if not self._evaluator.costs.cheap:
            peaks = [s.peak if s.departure < 1 else p for s, p in zip(slices, peaks, strict=True)]
        if len(peaks) == 1 and self._suffice(slices[0], affordable):
            rule = self._rule(slices[0], peaks, 4096, adapt=False)
            rule = rule.reweighted(np.zeros(1), slices[0].error)
            description = f"a near-Gaussian design of {2 * d + 1} points"
            return Integral(rule, peaks, slices[0].points, description, slices[0].departure)
        if affordable or (d == 1 and self._on_lattice):
            return self._directly(peaks)
        # A Sobol rule of the least size does little better than more rounds of the spline.
        bearable = needed * seconds < _BEARABLE / (1 if self._on_lattice else 6)
        integral, settled = self._through_stand_in(peaks, slices, 3 if bearable else 7)
        # A spline that is slow to settle is following a ridge, and misplaces the tails.
        return self._directly(peaks) if bearable and not settled else integral

    def _needed(self, modes: int) -> int:
        """About how many points a full rule takes."""
        return modes * (18, 150, 1000)[self._d - 1] if self._on_lattice else 2000

    @property
    def can_correct_every_point(self) -> bool:
        return self._needed(1) * self._evaluator.costs.refined <= _BEARABLE

    def with_every_point_corrected(self, density: LogDensity, peaks: list[Peak]) -> Integral:
        """A full rule on a density that needs no interpolated correction."""
        self.correction, rule = Carried(), self._rule(density, peaks, 512)
        heights = (
            rule.log_weights
            if rule.widths is None
            else rule.log_weights - np.log(rule.widths).sum(-1)
        )
        top = rule.mean if rule.widths is None else rule.points[heights.argmax()]
        if len(peaks) == 1:
            peaks = [Peak(top, 0.0, np.linalg.inv(rule.covariance))]
        values = density(np.array([peak.point for peak in peaks]))
        peaks = [replace(p, log_density=v) for p, v in zip(peaks, values, strict=True)]
        return Integral(rule, peaks, None, f"{_described(rule)}, each corrected")

    def _suffice(self, slices: Slices, affordable: bool) -> bool:
        """Whether the posterior is near Gaussian, or departs only along independent axes."""
        if not slices.well_scaled:
            return False
        if slices.peak.sd.max() < _NARROW and slices.departure < _NEARLY_GAUSSIAN:
            return True
        if affordable or not (
            slices.interaction < _INDEPENDENT
            and slices.departure < 2 * _NEARLY_GAUSSIAN
            and slices.peak.sd.max() < _MODERATE
        ):
            return False
        slices.extend(least=0.2)
        return slices.surprise < _INDEPENDENT

    def _slices(self, peak: Peak) -> Slices:
        slices = Slices(self.with_gradient, peak)
        if not slices.well_scaled and not self._evaluator.costs.cheap and slices.departure < 3:
            slices = Slices(self.with_gradient, slices.peak)
        return slices

    def _rule(
        self, log_density: LogDensity, peaks: Sequence[Peak], count: int, adapt: bool = True
    ) -> Rule:
        """Of about `count` points, where the choice is free."""
        rule, coarse = None, count < (0, 512, 4096)[min(self._d, 3) - 1]
        if self._on_lattice:
            rule = lattice_rule(log_density, peaks, self._tail_powers, max(4 * count, 2500), coarse)
        return rule or sobol_rule(
            log_density, peaks, max(count, 1024 if self._d < 5 else 2048), adapt
        )

    def _directly(self, peaks: list[Peak]) -> Integral:
        affordable = 0.2 * _AFFORDABLE / self._evaluator.costs.laplace
        count = 2 ** int(np.clip(np.log2(affordable), 0, 13 if self._d < 6 else 14))
        rule = self._rule(self.log_density, peaks, count)
        return Integral(rule, peaks, None, _described(rule))

    def _through_stand_in(
        self, peaks: list[Peak], slices: list[Slices], rounds: int
    ) -> tuple[Integral, bool]:
        """Integrate the slices, mended by a spline through their misses at well-spread points.

        Also says whether the spline came to predict new points within so many rounds.
        """
        for part in slices:
            part.extend()

        def stand_in(theta: Floats) -> Floats:
            return np.logaddexp.reduce([part(theta) for part in slices])

        d, rule = self._d, self._rule(stand_in, peaks, 8192)
        count = int(np.clip(_AFFORDABLE / 5 / self._evaluator.costs.laplace, 6 * d, 300))
        points, misses = np.zeros((0, d)), np.zeros(0)
        mended: LogDensity = stand_in
        for _ in range(rounds):
            new = rule.points[spread_points(rule, count)]
            values = self.log_density(new)
            new, values = new[np.isfinite(values)], values[np.isfinite(values)]
            # Judged before these points are used, and where the density is not negligible.
            weights = np.exp((np.maximum(values, mended(new)) - values.max()) / 2)
            surprise = spread_of(np.clip(values - mended(new), -3, 3), weights / weights.sum())
            points = np.concatenate([points, new])
            misses = np.append(misses, np.clip(values - stand_in(new), -6, 12))
            mended = _mended(stand_in, Interpolant(Chart(rule), points, misses, reach=0.1))
            rule = self._rule(mended, peaks, 8192)
            if settled := surprise < _SETTLED:
                break
        description = f"a spline through {len(points):,} points"
        return Integral(
            rule.reweighted(np.zeros(1), surprise / (4 if settled else 2)), peaks, None, description
        ), settled


def _described(rule: Rule) -> str:
    return f"{len(rule.points):,} {'Sobol' if rule.widths is None else 'lattice'} points"


def _mended(stand_in: LogDensity, spline: Interpolant) -> LogDensity:
    return lambda theta: stand_in(theta) + spline(theta)
