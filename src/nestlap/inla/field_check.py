"""What the field's approximation leaves wrong in the evidence and in θ, as far as draws show it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, weighted_covariance
from nestlap.inla import plan
from nestlap.inla.components import Components
from nestlap.inla.corrected import Corrected, Method
from nestlap.inla.evaluator import Evaluator
from nestlap.joint import JointDensity
from nestlap.laplace.check import sample_density
from nestlap.laplace.missed_pairs import pairs_between
from nestlap.quadrature.rule import spread_of


class FieldCheck(NamedTuple):
    """Each miss is the sampled figure less the fit's, and comes with its standard error."""

    evidence: tuple[float, float] = (0.0, 0.0)
    #: Of θ, in sds, towards larger effects.
    shift: tuple[float, float] = (0.0, 0.0)
    pareto_k: float = np.nan
    draws: int = 0
    #: Sets of rows that were weighed apart.
    runs: int = 0

    def fails(self, rows: int) -> bool:
        """Whether a miss is past its promise by more than chance would explain."""
        promises = plan.promised_evidence(rows), plan.PROMISED_MEAN
        return not all(
            abs(miss) <= promise + plan.CHANCE * error
            for (miss, error), promise in zip((self.evidence, self.shift), promises, strict=True)
        )


class MarginalCheck(NamedTuple):
    """The worst of the marginals that were held against a profile of the true density."""

    #: Whether the marginals take in the variance from rows that move together, as some need to.
    widened: bool = False
    profiles: int = 0
    #: Its term, or "" for a row's predictor, and its position there.
    term: str = ""
    position: int = 0
    #: Of a quantile, in sds, with its standard error.
    miss: tuple[float, float] = (0.0, 0.0)

    @property
    def excess(self) -> float:
        """The part of the miss that chance would not explain."""
        return abs(self.miss[0]) - plan.CHANCE * self.miss[1]

    @property
    def fails(self) -> bool:
        return self.excess > plan.PROMISED_QUANTILE


class OtherMode(NamedTuple):
    """The heaviest mode of the field that the fit has not followed."""

    sought: bool = False
    #: The element that lies furthest off, as a term and a position, and its value there.
    term: str = ""
    position: int = 0
    value: float = 0.0
    #: Of the posterior, beyond what that element's marginal has on the mode's side.
    share: float = 0.0

    @property
    def fails(self) -> bool:
        return self.share > plan.MOST_FAILED_MASS


def check_field(
    evaluator: Evaluator, method: Method, found: Corrected, weights: Floats
) -> FieldCheck:
    """At two kept points, where the data decide fewer of the field's directions and more."""
    joint, (least, enough, sure) = evaluator.joint, plan.FIELD_DRAWS
    if not (most := _most_draws(evaluator, method, found, weights)):
        return FieldCheck()
    chosen, span = points_along(joint, found.components, weights, (-1.3, 1.3))
    kept = [found.components[k : k + 1].with_rows(joint) for k in chosen]
    points = [part.sites(joint) for part in kept]
    clusters = [method.clusters] if method.clusters and not joint.coupled else evaluator.clusters
    contrasts = np.array([[0.5, 0.5], [-1 / span, 1 / span]]) if span else np.eye(2, 1)
    rows = len(np.unique(joint.units)) if joint.coupled else joint.design.count
    promises = np.array([plan.promised_evidence(rows), plan.PROMISED_QUANTILE])
    draws = 2 * int(np.clip(most, least, enough) / 2)
    while True:
        sampled = sample_density(points, clusters, draws)
        misses = sampled.log_density - (found.laplace + found.correction)[chosen]
        pairs = sampled.influence.reshape(len(chosen), -1, 2).mean(axis=-1)
        values, errors = contrasts @ misses, (contrasts @ pairs).std(axis=1) / np.sqrt(draws / 2)
        wanted = draws * np.max(errors / promises / plan.AIM) ** 2
        if method.name == "ep":
            unsure = (errors > promises).any() and most > enough
            wanted = min(wanted, max(most * plan.UNSURE_FIELD**unsure, enough))
        else:
            wanted = min(wanted, most)
        # Few draws may understate their error, so a miss that they see is measured again.
        if draws < sure and not (np.abs(values) < plan.CHANCE * errors + promises / 2).all():
            wanted = max(min(8 * draws, sure), wanted)
        elif not wanted > 2 * draws:
            break
        draws = 2 * int(wanted / 2)
    # The runs were taken as independent, which must not be what fails a fit.
    if sampled.runs.count > 1 and (method.pairs or not (np.abs(values) < promises / 2).all()):
        count, sets = 2 * method.pairs or plan.PAIRS[0][1], sampled.runs.labels
        both = zip(points, kept, strict=True)
        between = contrasts @ np.vstack([pairs_between(s, k.third, sets, count) for s, k in both])
        values = values + between.mean(axis=1)
        errors = np.hypot(errors, between.std(axis=1) / between.shape[1] ** 0.5)
    evidence, shift = zip(values.tolist(), errors.tolist(), strict=True)
    return FieldCheck(evidence, shift, sampled.pareto_k, draws, sampled.runs.count)


def _most_draws(evaluator: Evaluator, method: Method, found: Corrected, weights: Floats) -> int:
    """None where theory bounds what the method leaves, and draws would slow the fit."""
    joint, costs, least = evaluator.joint, evaluator.costs, plan.FIELD_DRAWS[0]
    rows = joint.design.count
    if method.name == "ep":
        return max(int(plan.FIELD_CHECK_ROWS / (rows * joint.likelihood.expense)), least)
    # No direction of the field adds more to the term than an eighth of its non-Gaussianity.
    whole = method.non_gaussianity * joint.dimension / 8
    if method.name != "expansion" or whole < plan.PROMISED_EVIDENCE:
        return 0
    seconds = plan.CHECK_SHARE * evaluator.evaluations * costs.laplace
    affordable = int((seconds - costs.check[0]) / costs.check[1])
    if weights @ found.error > plan.AIM * plan.promised_evidence(rows):
        return max(affordable, least)
    return affordable if affordable >= least else 0


def points_along(
    joint: JointDensity, kept: Components, weights: Floats, sides: Sequence[float]
) -> tuple[list[int], float]:
    """Kept points at about so many sds of the field's effective size, and the sds that they span.

    Errors grow as the effects gain freedom. That measure owes nothing to the correction, which
    might be wrong about where it matters.
    """
    if not kept.theta.shape[1] or len(weights) < 3:
        return [int(weights.argmax())], 0.0
    apart = kept.theta - weights @ kept.theta
    covariance = weighted_covariance(kept.theta, weights) + 1e-12 * np.eye(apart.shape[1])
    remote = np.vecdot(apart, np.linalg.solve(covariance, apart.T).T) / 10
    coefficients = joint.parameters.at(kept.theta, factoring=False).coefficients
    sizes = joint.effective_size(coefficients, kept.covariance)
    scores = (sizes - weights @ sizes) / (spread_of(sizes, weights) + 1e-300)
    chosen = list(dict.fromkeys(int(((scores - side) ** 2 + remote).argmin()) for side in sides))
    return chosen, max(float(np.ptp(scores[chosen])), len(chosen) - 1.0)
