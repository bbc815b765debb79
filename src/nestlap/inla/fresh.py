"""Where the field is worked out next: all over the rule, and in the tails that moments rest on."""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla import plan
from nestlap.inla.axes import Axes
from nestlap.inla.surrogate import Surrogate
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import spread_points


def fresh_points(
    rule: Rule,
    count: int,
    tried: Floats,
    known: Floats,
    surrogate: Surrogate,
    axes: Axes,
    tail_only: bool,
) -> Floats:
    """About `count` points, away from those that were `tried`. Of those, `known` succeeded.

    If `tail_only`, they go where a coefficient's variance comes from, and not where the mass is.
    """
    ends = np.concatenate(
        [_far_ends(rule, known, surrogate, axes), _inflated(rule, known, surrogate)]
    )
    taken, count = np.concatenate([tried, ends]), max(count - len(ends), count // 2)
    if tail_only:
        rule = rule.reweighted(np.log(rule.relative_inflation))
        count = max(count, len(rule.mean) + 1)
    points, own = (
        np.concatenate([ends, rule.points[spread_points(rule, count, taken)]]),
        axes.coordinates,
    )
    # Closer to a bound nothing changes, except that the precision loses its digits.
    return np.clip(points, own.low - plan.PAST_KNEE, own.high + plan.PAST_KNEE)


def is_inflated(rule: Rule) -> bool:
    """Whether a coefficient's variance has a tail that the moments of θ do not settle."""
    relative = rule.relative_inflation
    far = relative > math.exp(plan.PLAIN_INFLATION)
    return bool(rule.weights @ (relative * far) > plan.INFLATED_SHARE)


def _inflated(rule: Rule, known: Floats, surrogate: Surrogate) -> Floats:
    """The heaviest points at stages up that tail, unless one like them is known."""
    if rule.inflation is None or not is_inflated(rule):
        return rule.points[:0]
    shares = rule.weights * rule.relative_inflation
    ends = np.quantile(rule.inflation, plan.INFLATED_ENDS, weights=shares, method="inverted_cdf")
    if len(known):
        above = surrogate.log_inflation(known) - np.log(ends)[:, None]
        ends = ends[~((above > -0.5) & (above < plan.PLAIN_INFLATION / 2)).any(axis=1)]
    alike = (rule.inflation >= ends[:, None]) & (rule.inflation < 2 * ends[:, None])
    return rule.points[np.unique((shares * alike).argmax(axis=1))]


def _far_ends(rule: Rule, known: Floats, surrogate: Surrogate, axes: Axes) -> Floats:
    """The highest point far along each long tail of a design, unless one like it is known.

    An sd rests on the upper tail, and the lower may be a plateau. A surrogate would otherwise be
    extrapolating there.
    """
    before, sds = len(known), np.sqrt(rule.covariance.diagonal())
    below = (sds > plan.QUADRATIC) & (known.min(axis=0, initial=np.inf) > axes.coordinates.low)
    long = np.array(
        [below & np.isfinite(axes.coordinates.low), sds * axes.growth > plan.NARROW / 2]
    )
    for upper, axis in np.argwhere(long & surrogate.by_design):
        values, reached = ((2 * upper - 1) * points[:, axis] for points in (rule.points, known))
        near, far = np.quantile(values, plan.FAR_END, weights=rule.weights, method="inverted_cdf")
        points = np.concatenate([known[reached >= near], rule.points[values >= far]])
        heights, count = surrogate.interpolated(points), (reached >= near).sum()
        if heights[:count].max(initial=-np.inf) < heights[count:].max() - 1:
            known = np.vstack([known, points[count + heights[count:].argmax()]])
    return known[before:]
