"""The rule over θ, checked at fresh points of the true density and refined until it holds."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.inla import plan
from nestlap.inla.axes import Axes
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.fresh import fresh_points, is_inflated
from nestlap.inla.integral import Integral
from nestlap.inla.kept import weighted
from nestlap.inla.ridges import arms, ledges
from nestlap.inla.rules import Rules
from nestlap.inla.surrogate import Surrogate
from nestlap.inla.tails import check_not_runaway, check_proper
from nestlap.inla.tried import Tried
from nestlap.quadrature.check import Errors, pareto_k
from nestlap.quadrature.peaks import Peak, climb, distinct
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart, fewest_for_tails


class _Round(NamedTuple):
    #: With the round's points taken in.
    rule: Rule
    #: What they showed of the rule before. Unless that is good enough, the part of it that came
    #: from interpolating the likelihood, and the part that is still there.
    errors: Errors
    of_likelihood: Errors
    left: Errors


class Integrator:
    """Each round works out the field at points that the rule has not been told about.

    What they change in the rule is its error, and the last round's is the one that is reported.
    """

    def __init__(
        self, evaluator: Evaluator, method: Method, axes: Axes, budget: plan.Plan, peaks: list[Peak]
    ) -> None:
        self._evaluator, self._method, self._axes, self._plan = evaluator, method, axes, budget
        self._peaks = self._first_peaks = peaks
        self._spike, by_design = method.spike, budget.by_design(method.near_laplace)
        by_design |= method.spike > 0
        self._surrogate = Surrogate(evaluator, axes.coordinates, peaks[0], by_design)
        self._rules = Rules(
            self._surrogate,
            axes,
            budget,
            evaluator.joint.parameters.start,
            partial(arms, evaluator, peaks[0]),
        )
        #: Whether a design has looked for ledges, and what it may lose of a ridge to one.
        self._searched, self._ridge = False, axes.check.none
        self._tried = Tried(len(axes.growth))
        #: So many of the last points are kept from the surrogate, to check it in the first round.
        self._held_back = 0

    def integrate(self, design: Floats, pilot: Corrected | None) -> Integral:
        """`pilot` is the field at the points of `design`, if that is known already."""
        surrogate = self._surrogate
        if pilot is None and (surrogate.by_design or self._method.varies or not design.size):
            pilot = self._evaluator.corrected(design, self._method, surrogate.by_design)
        if pilot is None:
            return self._refined()
        halved = surrogate.by_design and self._plan.halves_design
        if halved and pilot.succeeded(plan.MOST_RESIDUAL).all():
            self._held_back = design.shape[1]
        self._absorb(pilot)
        if not design.size:
            rule, none = Rule(design, pilot.laplace + pilot.correction), self._axes.check.none
            peaks = [replace(self._peaks[0], log_density=rule.log_mass)]
            return Integral(rule, peaks, none, self._tried.kept, np.ones(1), "no hyperparameters")
        if not self._plan.narrow:
            self._found_ledges()
        self._lift(surrogate.parts(self._tops)[1])
        # The design spans four sds.
        if surrogate.by_design or np.ptp(self._tried.kept.correction) > 4 * plan.MOST_REWEIGHTING:
            self._climb()
        return self._refined()

    def _refined(self) -> Integral:
        surrogate, budget, name = self._surrogate, self._plan, self._method.name
        rule, own, fine = self._rule(
            budget.narrow or not (surrogate.by_design or self._method.varies)
        )
        budget.note_widths(sds := np.sqrt(rule.covariance.diagonal()))
        # A wide design's first surrogate is crude, so it gets only half of the points.
        crude, halved = surrogate.by_design and not budget.narrow, bool(self._held_back)
        wanted = budget.kept_points(name, sds)
        if halved and budget.narrow and self._is_centred(rule):
            wanted = 0
        count = (wanted - len(self._tried)) // (1 + crude)
        sound, tail_only, rounds = rule, False, self._tried.rounds
        while True:
            done = self._round(rule, count, tail_only)
            sound = rule if self._tried.failed_share(1) < 1 - plan.HOPELESS_SHARE else sound
            if len(rounds) > 1 and self._tried.failed_share(2) > plan.HOPELESS_SHARE:
                # Later rules have gone where nothing is known, and as much mass may lie there.
                return self._integral(sound, done.errors.plus(self._axes.check.of_lost_mass(0)))
            first = (crude or halved) and len(rounds) == 1  # which is expected to find much
            if given_up := self._given_up(done, fine, first):
                return given_up
            if is_inflated(done.rule):
                wanted = max(wanted, fewest_for_tails(len(sds)))
            tried, stale = len(self._tried), self._is_stale(rule, done, first)
            settled = budget.passes(done.errors, done.left, len(rounds), tried, name)
            passed = settled and (tried >= wanted or not rounds[-1])
            rule, spare = done.rule, budget.most_points(name, surrogate.by_design) - tried
            if self._spike:  # more points could not remove the doubt
                self._ridge, spare = self._axes.check.of_lost_mass(self._spike), 0
            elif self._left_design(rule, done.of_likelihood if spare <= 0 else None):
                stale, spare = True, tried
            if stale or not fine:
                # A design's new rule has yet to be checked. The others only gain points.
                passed &= not (stale or surrogate.by_design)
                self._climb()
                rule, own, fine = self._rule(budget.narrow or not stale or spare <= 0)
            if passed or spare <= 0:
                errors = own.plus(done.errors).plus(self._strays(rule)).plus(self._ridge)
                uneven = done.errors.worst > plan.PROMISED_QUANTILE > done.of_likelihood.worst
                integral = self._integral(rule, errors)._replace(uneven=uneven)
                missed = integral.limit_miss > plan.AIM * plan.PROMISED_QUANTILE
                if spare <= 0 or not (missed and rounds[-1]):
                    return integral
            bulk_passed = is_inflated(rule) and plan.good_enough(done.errors._replace(sd=0.0))
            # Rounds in the tail begin small, and then grow as the others do.
            more = 3 * rounds[-1] // 2 * tail_only if bulk_passed else tried // 2
            gently, tail_only = settled or budget.gains(len(rounds) + 1), bulk_passed
            count = max(wanted - len(self._tried), 0 if gently else more)
            if 1.5 * count > spare:  # a last round of few points might pass by luck
                count = spare

    def _is_centred(self, rule: Rule) -> bool:
        """Whether the first design still surrounds the posterior, which a correction may move."""
        apart = self._tried.theta[0] - rule.mean
        return bool(apart @ np.linalg.solve(rule.covariance, apart) < plan.MOST_OFF_CENTRE**2)

    def _given_up(self, done: _Round, fine: bool, first: bool) -> Integral | None:
        """What there is so far, if another method for the field would do better."""
        if not (self._surrogate.by_design or self._evaluator.costs.exact):
            top = done.rule.points[[done.rule.weights.argmax()]]
            if self._on_spike(top, self._evaluator.log_density(top)).any():
                parts = done.rule, self._first_peaks, done.errors, self._tried.kept, np.zeros(0)
                return Integral(*parts, "given up", spike=self._spike)
        # An expansion that has begun to fail is not worth another rule.
        again = not (first or (fine and plan.is_near(done.errors)))
        if (
            again
            and self._method.name == "expansion"
            and not (so_far := self._integral(done.rule, done.errors)).suits_expansion
        ):
            return so_far
        if self._is_far_from_laplace():
            return self._integral(done.rule, done.errors)._replace(far_from_laplace=True)
        return None

    def _is_stale(self, before: Rule, done: _Round, first: bool) -> bool:
        """Whether reweighting was not enough, so that the rule must be made again."""
        near = plan.is_near(done.errors)
        searches = not ((near or first) and self._plan.gains(len(self._tried.rounds)))
        return (searches and self._found_ledges()) or not near or _outgrown(before, done.rule)

    @property
    def _correction_is_large(self) -> bool:
        return bool(np.ptp(self._tried.kept.correction) > plan.MOST_CORRECTION_RANGE)

    def _is_far_from_laplace(self) -> bool:
        """Whether a design, which follows expectation propagation itself, would do better."""
        method, rules_out = self._method, self._searched or not self._plan.by_design(False)
        return bool(
            self._correction_is_large
            and method.name == "ep"
            and method.near_laplace
            and not (rules_out or self._surrogate.by_design)
        )

    def _strays(self, rule: Rule) -> Errors:
        """What the rule lacks, if the search for modes passed a high point beyond its reach."""
        trail, own = np.concatenate(self._evaluator.trail), self._axes.coordinates
        high = trail[trail[:, -1] > np.nanmax(trail[:, -1]) - plan.MINOR_MODE]
        heavy = rule.points.T.compress(rule.weights > 1e-5 * rule.weights.max(), axis=1)
        u, (low, top) = own(high[:, :-1]), own(np.array([heavy.min(axis=1), heavy.max(axis=1)]))
        strays = high[(np.abs(2 * u - low - top) > 1.1 * (top - low)).any(axis=1)]
        if not len(strays):
            return self._axes.check.none
        found = self._evaluator.corrected(
            strays[strays[:, -1].argmax(), None, :-1], self._method, False
        )
        rise = found.laplace + found.correction - max(peak.log_density for peak in self._peaks)
        rise = rise[found.succeeded(plan.MOST_RESIDUAL)].max(initial=-np.inf)
        return self._axes.check.of_lost_mass(float(rise))

    def _found_ledges(self) -> bool:
        """A design looks for them once."""
        if self._searched or not self._surrogate.by_design:
            return False
        self._searched = True
        points, thin = ledges(self._evaluator, self._peaks[0], self._axes.coordinates)
        self._ridge = self._axes.check.of_lost_mass(thin)
        if not len(points):
            return False
        found = self._evaluator.corrected(points, self._method, True)
        self._absorb(found.take(np.flatnonzero(~self._on_spike(found.theta, found.laplace))))
        return True

    def _on_spike(self, points: Floats, laplace: Floats) -> Bools:
        """Which lie on one, where a likelihood is not concave. The highest is remembered."""
        rise = laplace - max(peak.log_density for peak in self._first_peaks)
        spikes = (rise > plan.DEPTH) & (not self._evaluator.costs.exact)
        spikes[spikes] = [not self._evaluator.mode_with_rows(p).concave for p in points[spikes]]
        self._spike = float(rise[spikes].max(initial=self._spike))
        return spikes

    def _left_design(self, rule: Rule, of_likelihood: Errors | None) -> bool:
        """For a rule on the true density, if a ridge or these errors are worth one."""
        errors = self._ridge.plus(of_likelihood) if of_likelihood else self._ridge
        size, near = len(rule.points), self._method.near_laplace
        may_leave = self._surrogate.by_design and not self._correction_is_large
        if not (may_leave and self._plan.leaves_design(size, errors, near)):
            return False
        self._surrogate.by_design, self._ridge = False, self._axes.check.none
        self._tried.drop_gradients()
        self._surrogate.fit(self._tried.kept)
        return True

    @property
    def _tops(self) -> Floats:
        return np.array([peak.point for peak in self._peaks])

    def _absorb(self, found: Corrected) -> None:
        self._tried.add(found)
        self._plan.note_points(self._tried.kept.components.level, self._tried.kept.error)
        if self._tried.theta.size:
            self._surrogate.fit(self._tried.kept.take(slice(-self._held_back or None)))

    def _round(self, rule: Rule, count: int, tail_only: bool) -> _Round:
        surrogate, check, known = self._surrogate, self._axes.check, self._tried.succeeded
        held, self._held_back = self._held_back, 0
        count = 0 if held else max(count, rule.points.shape[1] + 1)
        fresh = fresh_points(
            rule, count, self._tried.theta, known, surrogate, self._axes, tail_only
        )
        self._tried.rounds.append(held + len(fresh))
        if not self._tried.rounds[-1]:  # every point of the rule has been worked out
            return _Round(rule, *[check.none] * 3)
        self._evaluator.progress.stage("Checking")
        points = np.concatenate([self._tops, rule.points])
        before = surrogate.parts(points)
        if len(fresh):
            self._absorb(self._evaluator.corrected(fresh, self._method, surrogate.by_design))
        else:
            surrogate.fit(self._tried.kept)
        after = surrogate.parts(points)
        lifts, changes = np.split((after - before)[:2], [len(self._peaks)], axis=1)
        self._lift(lifts.sum(axis=0))
        updated = rule.reweighted(changes.sum(axis=0)) if changes.any() else rule
        if surrogate.by_design:
            updated = replace(updated, inflation=np.exp(surrogate.log_inflation(rule.points)))
        if surrogate.exact:
            return _Round(updated, *[check.none] * 3)
        # What the surrogate cannot follow even now counts for all the points nearby, and mass that
        # its ceiling holds down may be real.
        cell = Chart.of(rule).nearest(self._tried.kept.theta)
        left = surrogate.misses(self._tried.kept)[:, cell]
        left[0] += np.minimum(after[2, len(self._peaks) :], 1)
        errors = check.of_change(rule, (changes + left).sum(axis=0), cell)
        if plan.good_enough(errors):
            return _Round(updated, errors, check.none, check.none)
        parts = changes[0] + left[0], left.sum(axis=0)
        return _Round(updated, errors, *(check.of_change(rule, part, cell) for part in parts))

    def _lift(self, lifts: Floats) -> None:
        pairs = zip(self._peaks, lifts, strict=True)
        self._peaks = [replace(peak, log_density=peak.log_density + v) for peak, v in pairs]

    def _climb(self) -> None:
        """To the modes of the corrected density. A design has one, by its highest point."""
        surrogate, kept = self._surrogate, self._tried.kept
        heights, cheap = kept.laplace + kept.correction, self._evaluator.costs.cheap
        if not surrogate.by_design:
            found = climb(surrogate.with_gradient, self._tops, cheap)
            if converged := [peak for peak in found if peak.converged]:
                self._peaks = distinct(converged, plan.DEPTH)
            return
        best, frame = kept.theta[heights.argmax()], surrogate.frame
        slopes = self._axes.coordinates.slope(best)
        curvature = np.linalg.inv(frame.covariance) * np.outer(slopes, slopes)
        found = climb(surrogate.with_gradient, best[None], cheap=True, tolerance=1e-3)
        sound = [p for p in found if p.converged and not surrogate.parts(p.point[None])[2, 0]]
        self._peaks = sound or [Peak(best, heights.max(), curvature)]

    def _rule(self, fine: bool) -> tuple[Rule, Errors, bool]:
        """With whether it is fine, as a rough rule on the true density may turn out to be."""
        self._evaluator.progress.stage("Integrating")
        rule, errors = self._rules.rule(self._peaks, fine)
        check_proper(self._evaluator.joint, rule, self._peaks[0])
        above = rule.log_mass > self._peaks[0].log_mass + plan.DEPTH
        if above and self._method.near_laplace and not self._surrogate.by_design:
            # The rule has found a way that the search did not take.
            check_not_runaway(self._evaluator.joint, rule.mean)
        return rule, errors, fine or (not self._surrogate.by_design and plan.good_enough(errors))

    def _integral(self, rule: Rule, errors: Errors) -> Integral:
        found, failed_mass, shape = self._tried.kept, self._tried.failed_mass(rule), math.nan
        # An early round may have strayed to where the field's variances are huge.
        inflated = is_inflated(rule)
        inflation = self._surrogate.log_inflation(found.theta) if inflated else 0 * found.laplace
        heights = found.laplace + found.correction + np.maximum(inflation, 0)
        heights = heights - np.log(self._axes.coordinates.slope(found.theta)).sum(-1)
        if (deep := heights < heights.max() - plan.DEPTH - rule.points.shape[1]).any():
            found, inflation = found.take(np.flatnonzero(~deep)), inflation[~deep]
        description = f"{len(rule.points):,} {'Sobol' if rule.widths is None else 'lattice'} points"
        if self._surrogate.by_design:
            description = f"a design of {len(self._tried):,} points"
        elif rule.widths is None:
            shape = pareto_k(rule.log_weights)
        joint, rises = self._evaluator.joint, np.exp(inflation) if inflated else None
        weights, sd_miss, limit_miss = weighted(
            joint, found.components, rule, self._axes.growth, rises
        )
        checks = description, tuple(filter(None, self._tried.rounds)), failed_mass, shape
        parts = rule, self._peaks, errors, found, weights, *checks
        return Integral(*parts, sd_miss=sd_miss, limit_miss=limit_miss)


def _outgrown(before: Rule, after: Rule) -> bool:
    """Whether reweighting has lifted outer points into play, so that more may lie past them."""
    risen = after.weights > math.exp(plan.MOST_RISE) * before.weights
    return bool(after.weights @ risen > 1 - plan.FAR_END[1])
