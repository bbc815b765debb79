"""Integrating and correcting in turn, until the correction leaves the rule where it is."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from nestlap.inla.correction import Corrector
from nestlap.inla.evaluator import Corrected, Evaluator
from nestlap.inla.integral import Integral
from nestlap.inla.integration import Integrator
from nestlap.inla.search import DEPTH, check_proper
from nestlap.inla.translation import translated
from nestlap.quadrature.peaks import Peak, climb, distinct
from nestlap.quadrature.rule import Rule, spread_of

#: A correction that moves the posterior of θ by more sds than this calls for a new rule.
_FAR = 0.8
#: With full rules, and with designs, whose few points allow more.
_MOST_ROUNDS, _MOST_DESIGNS = 4, 8


class Settled(NamedTuple):
    #: With the correction taken in.
    integral: Integral
    found: Corrected
    #: 0, or about how many sds the last round moved θ if the rounds ran out.
    unsettled: float = 0.0


def settle(
    evaluator: Evaluator, integrator: Integrator, corrector: Corrector, peaks: list[Peak]
) -> Settled:
    for attempt in count(1):
        evaluator.progress.stage("Integrating")
        integral = integrator.integrate(peaks)
        check_proper(evaluator.joint, integral.rule, integral.peaks[0])
        evaluator.progress.stage("Correcting")
        found = corrector.at_support(integral)
        if not found.correction.any():
            return Settled(integral, found)
        before, rule = integrator.correction(found.components.theta), integral.rule
        corrected = integrator.correction.absorb(found, integral)
        moved = spread_of(corrected.rule.log_weights - rule.log_weights, rule.weights)
        serves, full = moved < _FAR and _covers(rule, corrected.rule), integral.design is None
        if serves and full and moved > 0.15 and _beyond(corrected.rule, found) > 0.01:
            # The corrected tail lies where the spline only guesses, so it is measured too.
            found = corrector.at_support(corrected)
            corrected = integrator.correction.absorb(found, corrected)
            serves = _covers(rule, corrected.rule)
        runaway = full and _rises_at_edge(found)
        if serves and not runaway:
            return Settled(corrected, found)
        if runaway and (serves or attempt > 1) and integrator.can_correct_every_point:
            break
        if attempt == 1 and (shortcut := translated(integral, found)):
            return Settled(*shortcut)
        if integral.is_design(found) and attempt < _MOST_DESIGNS:
            peaks = [integrator.correction.step_towards(found, integral, before)]
        elif attempt >= _MOST_ROUNDS or not (peaks := _climbed(evaluator, integrator, corrected)):
            break
    if not integrator.can_correct_every_point:
        return Settled(corrected, found, max(moved, 1))
    best = found.components.theta[np.argmax(found.laplace + found.correction)]
    density = corrector.thorough_density(integral)
    peaks = [replace(integral.peaks[0], point=best), *integral.peaks[1:]]
    whole = integrator.with_every_point_corrected(density, peaks)
    return Settled(whole, corrector.at_support(whole))


def _climbed(evaluator: Evaluator, integrator: Integrator, corrected: Integral) -> list[Peak]:
    tops = np.array([peak.point for peak in corrected.peaks])
    peaks = climb(integrator.with_gradient, tops, evaluator.costs.cheap)
    converged = [peak for peak in peaks if peak.converged]
    return distinct(converged, DEPTH) if converged else []


def _covers(before: Rule, after: Rule) -> bool:
    """Whether a correction has left the rule's negligible points negligible."""
    return bool(after.weights[after.weights > 30 * before.weights].sum() < 5e-3)


def _rises_at_edge(found: Corrected) -> bool:
    """Whether the correction lifts an outermost point to near the top of the density.

    Then it nearly cancels the fall of the Laplace approximation, and cannot be extrapolated.
    """
    theta, total = found.components.theta, found.laplace + found.correction
    outermost = np.append(theta.argmax(axis=0), theta.argmin(axis=0))
    lifted = found.correction[outermost] > found.correction[found.laplace.argmax()] + 2
    return bool((lifted & (total[outermost] > total.max() - 2)).any())


def _beyond(rule: Rule, found: Corrected) -> float:
    """The most mass that lies past the last corrected point, along any axis."""
    theta = found.components.theta
    return float(
        (rule.weights @ ((rule.points > theta.max(0)) | (rule.points < theta.min(0)))).max()
    )
