"""The reported marginals that are most at risk, held against a profile of the true density.

It is done at one point θ, after expectation propagation. A few draws show for which coefficients,
effects and rows the terms that the marginals leave out are large, and only those are profiled.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Floats, Ints, cube
from nestlap.inla import Posterior, plan
from nestlap.inla.components import Components
from nestlap.inla.field_check import MarginalCheck
from nestlap.joint import JointDensity
from nestlap.laplace import Sites
from nestlap.laplace.profile import PARTS, Combinations, lines_near, profile, widening
from nestlap.linalg import Design
from nestlap.posterior.marginals import LatentMarginals
from nestlap.posterior.shapes import Shapes
from nestlap.quadrature.marginal import QUANTILES, refine_table

#: Normal scores of the reported marginal, at which the true density is worked out.
_NODES = np.linspace(-4, 4, 11)
#: Marginals that are this close at all of them, in sds, are taken to be of one kind.
_ALIKE = 0.1


class _Suspects(NamedTuple):
    #: A term's name, or "" for the rows, with all its elements and the positions of some.
    term: str
    among: Design
    positions: Ints
    #: The share of each one's variance that the rows' third derivatives add.
    sizes: Floats


class _Target(NamedTuple):
    risk: float
    term: str
    position: int
    #: Its line of `Combinations`, and the reported quantiles at the `_NODES`, as standard scores.
    vector: Floats
    covariances: Floats
    z: Floats


def check_marginals(posterior: Posterior, point: int) -> MarginalCheck:
    """Many short profiles pick the few that are then made in full, from fresh draws."""
    part, rng = posterior.components[point : point + 1], np.random.default_rng(0)
    sites, third = part.sites(posterior.joint), part.third[0]
    pairs = int(np.clip(plan.SCREEN_NUMBERS / posterior.costs.draw, *plan.SCREEN_PAIRS))
    x = sites.factor.draw(rng, 2 * pairs)[0]
    check, targets = _at_risk(posterior, part, sites, x)
    sizes = np.abs(third * cube(sites.sd[0])) + np.abs(part.kurtosis[0]) / 2

    def missed(target: _Target, lines: Ints, draws: int) -> tuple[float, float]:
        some = x[: min(len(x), draws // 2) // PARTS * PARTS]
        return _worst_miss(target.z, profile(sites, third, *target[3:5], lines, target.z, some))

    short, left = list[tuple[float, _Target, Ints]](), plan.SHORT_PROFILES
    for target in sorted(targets, key=lambda target: -target.risk):
        if left > 0 and all(np.abs(target.z - other.z).max() > _ALIKE for _, other, _ in short):
            lines = lines_near(sites, sizes, target.covariances, plan.MOST_PROFILE_ROWS)
            miss, error = missed(target, lines, plan.PROFILE_DRAWS[0] // 2)
            short.append((abs(miss) + error, target, lines))
            left -= len(lines)
    if short:
        count = np.clip(plan.FIELD_CHECK_ROWS / posterior.joint.layout.size, *plan.PROFILE_DRAWS)
        x = sites.factor.draw(rng, int(count / 2))[0]
    for size, target, lines in sorted(short, key=lambda each: -each[0])[: plan.MOST_PROFILES]:
        if check.fails or (check.profiles and size < plan.PROMISED_QUANTILE):
            break
        draws = max(plan.PROFILE_NUMBERS // (len(_NODES) * len(lines)), plan.PROFILE_DRAWS[0])
        found = MarginalCheck(check.widened, len(short), *target[1:3], missed(target, lines, draws))
        check = check if check.profiles and check.excess > found.excess else found
    return check


def _at_risk(
    posterior: Posterior, part: Components, sites: Sites, x: Floats
) -> tuple[MarginalCheck, list[_Target]]:
    """Whether the marginals should be widened, and those that may be off even then."""
    joint, third, targets = posterior.joint, part.third[0], list[_Target]()
    groups = list(_suspects(sites, third, x))
    combined = [
        Combinations.of(sites, each.among.take(each.positions).toarray()) for each in groups
    ]
    # Rows with several predictors have no tables, so nothing but the skewness is in their shape.
    left_out = [
        2 * each.sizes if joint.coupled else np.abs(widening(sites, third, own, x))
        for each, own in zip(groups, combined, strict=True)
    ]
    check = MarginalCheck(not joint.coupled and any(r.max() > plan.LEAST_RISK for r in left_out))
    accuracy = replace(posterior.accuracy, marginals=check)
    alone = replace(posterior, weights=np.ones(1), components=part, accuracy=accuracy)
    for (term, among, positions, _), own, risks in zip(groups, combined, left_out, strict=True):
        tabulated = not joint.coupled and Shapes(posterior).reads_all_rows(among)
        by_shape = plan.SKEW_RISKS[tabulated] * (cube(own.covariances) @ third) ** 2
        risks = np.maximum(risks**2 if tabulated and check.widened else risks, by_shape)
        if len(chosen := np.flatnonzero(risks > plan.LEAST_RISK)):
            # They get the method that a table of the whole term takes, over all the points.
            times = len(posterior.weights) * among.count // len(chosen)
            z = _reported(LatentMarginals(alone, times), among.take(positions[chosen]))
            targets += [
                _Target(
                    risks[k],
                    term,
                    int(positions[k]),
                    own.vectors[k],
                    own.covariances[k],
                    at / own.sd[k],
                )
                for k, at in zip(chosen, z.T, strict=True)
            ]
    return check, targets


def reported_designs(joint: JointDensity) -> dict[str, Design]:
    """Each term's elements by its name, and under "" the rows, if they have one predictor."""
    designs = {term.name: joint.elements(term) for term in joint.terms}
    return designs if joint.coupled else designs | {"": joint.design}


def _suspects(sites: Sites, third: Floats, x: Floats) -> Iterator[_Suspects]:
    """Of each term and of the rows: the largest, and others at even steps down to the mild ones."""
    joint, design = sites.joint, sites.joint.design
    one, other = np.split(design.times(x), 2)
    solved = sites.factor.solve(design.transposed(third * one * other)[None])[0]
    for name, among in reported_designs(joint).items():
        variances = np.square(among.times(x)).mean(axis=0) + 1e-200
        sizes = np.square(among.times(solved)).mean(axis=0) / (2 * variances)
        if count := np.count_nonzero(2 * sizes > plan.LEAST_RISK):
            steps = np.linspace(0, 1, plan.SUSPECTS) ** 2 * (count - 1)
            ranks = np.unique(
                np.maximum(steps.astype(int), np.arange(plan.SUSPECTS)).clip(max=count - 1)
            )
            positions = np.argsort(-sizes)[ranks]
            yield _Suspects(name, among, positions, sizes[positions])


def _reported(marginals: LatentMarginals, targets: Design) -> Floats:
    """The quantiles at the `_NODES`, less the Gaussian's mean, in a posterior cut to one point."""
    part, out = marginals.posterior.components, np.empty((len(_NODES), targets.count))
    for chosen, mixture in marginals.mixtures(targets, pooled=False):
        out[:, chosen] = mixture.ppf(special.ndtr(_NODES))
    return out - targets.times(marginals.posterior.joint.with_mean(part.theta, part.mean))


def _worst_miss(z: Floats, log_density: Floats) -> tuple[float, float]:
    """Of the quantiles, true less reported, in sds of their own side; with its standard error.

    The reported marginal has its `_NODES` at `z`, and the true one has this `profile` there.
    """
    heights = np.maximum(log_density - log_density.max(axis=1, keepdims=True), -30)
    (scores, fine), (_, heights) = (refine_table(_NODES, each, 12) for each in (z, heights))
    mass = np.exp(heights) * np.gradient(fine := np.maximum.accumulate(fine))
    mass /= mass.sum(axis=1, keepdims=True)
    true = np.array([np.interp(QUANTILES, np.cumsum(m) - m / 2, fine) for m in mass])
    below, above = np.diff(true.mean(axis=0)) / special.ndtri(QUANTILES[-1])
    misses = true - np.interp(special.ndtri(QUANTILES), scores, fine)
    misses /= [below, (below + above) / 2, above]
    miss, noise = misses.mean(axis=0), misses.std(axis=0) * np.sqrt(PARTS - 1)
    worst = (np.abs(miss) - plan.CHANCE * noise).argmax()
    return float(miss[worst]), float(np.hypot(noise[worst], plan.PROFILE_ERROR))
