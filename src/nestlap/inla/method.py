"""The method for the latent field, chosen from a pilot."""

from dataclasses import replace

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla import plan
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.heavy_tails import prior_influence
from nestlap.inla.integral import Integral
from nestlap.quadrature.peaks import Peak


def choose_method(
    evaluator: Evaluator, strategy: str, peak: Peak, design: Floats, with_gradient: bool
) -> tuple[Method, Corrected | None]:
    """With the field at the points of `design`, if the choice needed it.

    `design` is the mode, a point on one side of it along each axis, and then the opposite ones.
    """
    if evaluator.costs.exact:
        return Method("exact"), None
    influence = prior_influence(evaluator.joint, design[0]) if strategy == "auto" else 0
    simple = strategy == "auto" and influence <= plan.MOST_PRIOR_INFLUENCE[0]
    if simple and evaluator.joint.coupled:
        holds = evaluator.confirms_expansion(design[0], _tolerance(evaluator, peak.sd) / 2)
        chosen = _piloted(evaluator, Method("expansion"), design, with_gradient) if holds else None
        return chosen or (_propagation(evaluator, design, 0), None)
    if simple and (chosen := _without_clusters(evaluator, peak, design, with_gradient)):
        return chosen
    pairs = needed_pairs(evaluator, design[0], peak.sd) if strategy in ("auto", "ep") else 0
    if strategy == "ep" or influence > plan.MOST_PRIOR_INFLUENCE[0]:
        return _propagation(evaluator, design, pairs), None
    if strategy != "auto" or not evaluator.costs.cheap:
        term, error, size, drift = map(float, np.ravel(evaluator.expansion(design[:1])))
        if strategy != "auto":
            return Method(strategy, size, error=abs(term) + error), None
        if not size <= plan.MOST_NON_GAUSSIANITY:
            return _propagation(evaluator, design, pairs), None
        if _is_constant(drift, peak) and not pairs:
            return Method("expansion", size, constant=term, error=error, drift=drift), None
    chosen = _piloted(evaluator, Method("expansion", pairs=pairs), design, with_gradient)
    return chosen or (_propagation(evaluator, design, pairs), None)


def _without_clusters(
    evaluator: Evaluator, peak: Peak, design: Floats, with_gradient: bool
) -> tuple[Method, Corrected | None] | None:
    """The expansion, if bounds alone show that it holds."""
    bounds = evaluator.unclustered_at(design[0])
    found = bounds and bounds.within(_tolerance(evaluator, np.minimum(peak.sd, bounds.widest)))
    if not found:
        return None
    term, error, size, drift = map(float, np.ravel(found[1]))
    method = Method("expansion", size, unclustered=found[0])
    if _is_constant(drift, peak):
        return replace(method, constant=term, error=error, drift=drift), None
    return _piloted(evaluator, method, design, with_gradient)


def _piloted(
    evaluator: Evaluator, method: Method, design: Floats, with_gradient: bool
) -> tuple[Method, Corrected | None] | None:
    """An expansion, if it holds at the points of the design."""
    pilot = evaluator.corrected(design, method, with_gradient)
    # With the points two sds out, these weights give the mean of any quadratic.
    size = float(pilot.non_gaussianity[0])
    size += max(float(np.sum(pilot.non_gaussianity[1:] - size)) / 8, 0)
    moved = np.linalg.norm(np.subtract(*np.split(pilot.correction[1:], 2))) / 4
    holds = plan.expansion_holds(size, float(moved))
    return (replace(method, non_gaussianity=size), pilot) if holds else None


def better_method(
    evaluator: Evaluator, method: Method, integral: Integral, design: Floats
) -> Method | None:
    """None if what the pilot saw of an expansion holds over the whole posterior too."""
    if integral.spike:
        return replace(method, spike=integral.spike)
    if method.name != "expansion":
        return replace(method, near_laplace=False) if integral.far_from_laplace else None
    if method.constant is not None:
        holds = _is_constant(method.drift, integral.peaks[0])
        return None if holds else replace(method, constant=None, error=0.0, drift=0.0)
    if integral.suits_expansion:
        return None
    if method.unclustered is not None:  # its bounds may have been too wide
        pairs = needed_pairs(evaluator, design[0], integral.peaks[0].sd)
        return replace(method, unclustered=None, pairs=pairs)
    return _propagation(evaluator, design, method.pairs)


def _tolerance(evaluator: Evaluator, sds: Floats) -> float:
    """Of a part of the expansion. It grows about as a variance does, so moves θ by twice itself."""
    by_evidence = 1 / plan.promised_evidence(evaluator.joint.design.count)
    by_quantile = 2 * min(np.median(sds) if len(sds) else 0, 0.5) / plan.PROMISED_QUANTILE
    return plan.AIM / max(by_evidence, float(by_quantile))


def needed_pairs(evaluator: Evaluator, mode: Floats, sds: Floats) -> int:
    """How many pairs of draws each point takes: none, if a few at the mode confirm the layers."""
    costs, (few, many) = evaluator.costs, plan.PAIRS
    missed = evaluator.missed_at(mode, int(np.clip(plan.PAIR_NUMBERS[0] / costs.draw, *few)))
    if missed is None or not np.isfinite(missed).all():
        return 0
    tolerance, sd = _tolerance(evaluator, sds), missed.std(ddof=1)
    if abs(missed.mean()) < max(tolerance, plan.CHANCE * sd / len(missed) ** 0.5):
        return 0
    return int(np.clip(min((sd / tolerance) ** 2, plan.PAIR_NUMBERS[1] / costs.draw), *many))


def _is_constant(drift: float, peak: Peak) -> bool:
    """A slope at the mode speaks only for a narrow posterior."""
    widest = float(peak.sd.max(initial=0))
    return widest < plan.NARROW and drift * widest < plan.AIM * plan.PROMISED_QUANTILE


def _propagation(evaluator: Evaluator, design: Floats, pairs: int) -> Method:
    """The clusters of rows are fixed at one point, where variances are on the large side."""
    scales = [h.bounds[1] == np.inf for h in evaluator.joint.parameters.all]
    point = design[0] + np.minimum((design.max(axis=0) - design[0]) / 2, 0.5) * scales
    method = evaluator.propagation(point)
    # Such clusters come with a sum over all pairs of rows.
    return method if method.clusters else replace(method, pairs=pairs)
