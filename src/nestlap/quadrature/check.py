"""How far a rule's total mass and its quantiles may be from the truth."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats, Ints
from nestlap.quadrature.marginal import QUANTILES
from nestlap.quadrature.rule import Rule

_SHARES = np.array(QUANTILES)
_SCORES = special.ndtri(_SHARES)
_HEIGHTS = np.exp(-(_SCORES**2) / 2) / math.sqrt(2 * math.pi)
#: The slope of a quantile function is measured between normal scores this far to either side.
_SPAN = 0.4
_WANTED = _SCORES + _SPAN * np.array([[-1], [0], [1]])
#: The quantiles cut a quantity's range into parts. For each, what a point adds to the share below.
_STEPS = np.tri(len(QUANTILES), len(QUANTILES) + 1) - _SHARES[:, None]


class Errors(NamedTuple):
    log_mass: float
    #: (quantities, `QUANTILES`), each in sds of its own side: median to 95% limit, over 1.96.
    #: A derived quantity's are in its own sds, where those are longer.
    quantiles: Floats
    #: What refinement goes by: the largest error of a quantile, and the relative one of an sd.
    worst: float = 0.0
    sd: float = 0.0

    def plus(self, other: "Errors") -> "Errors":
        """With independent errors from another source."""
        quantiles = np.hypot(self.quantiles, other.quantiles)
        mass, sd = math.hypot(self.log_mass, other.log_mass), math.hypot(self.sd, other.sd)
        return Errors(mass, quantiles, math.hypot(self.worst, other.worst), sd)


class _Influence(NamedTuple):
    """How each figure moves for a unit of weight that a point gains."""

    #: On the field's sd.
    field: Floats
    #: Where each point lies among each quantity's quantiles: (quantities, points).
    parts: Ints
    #: On those quantiles, from each part: (quantities, `QUANTILES`, parts).
    steps: Floats
    #: On each quantity's sd: (quantities, points).
    squares: Floats

    @classmethod
    def on(cls, values: Floats, rule: Rule, own: int) -> "_Influence":
        """The quantities past the first `own` are derived."""
        values = values if np.isfinite(values).all() else np.nan_to_num(values)
        found = np.array([_quantiles(x, rule.weights) for x in values])
        before, quantiles, after = found.swapaxes(0, 1)
        squares = values - (values @ rule.weights)[:, None]
        variances = np.square(squares, out=squares) @ rule.weights
        squares /= 2 * variances[:, None]
        squares -= 0.5
        # A far origin can squeeze a derived correlation against −1, to no one's concern.
        least = np.sqrt(variances) * (np.arange(len(values)) >= own)
        below, above = np.maximum((quantiles[:, 1:] - quantiles[:, :-1]).T / _SCORES[-1], least)
        slopes = (after - before) / (2 * _SPAN) / np.array([below, (below + above) / 2, above]).T
        parts = (values > quantiles.T[..., None]).sum(axis=0, dtype=np.uint8)
        steps = (slopes / _HEIGHTS)[..., None] * _STEPS
        return cls((rule.relative_inflation - 1) / 2, parts, steps, squares)

    def summed(self, gains: Floats, labels: Ints) -> Floats:
        """(figures, labels). The first is the field's sd, and each quantity's figures follow."""
        out, width = [np.bincount(labels, gains * self.field)], self.steps.shape[2]
        first = width * labels
        for part, steps, squares in zip(self.parts, self.steps, self.squares, strict=True):
            masses = np.bincount(first + part, gains, width * len(out[0]))
            out += [*steps @ masses.reshape(-1, width).T, np.bincount(labels, gains * squares)]
        return np.array(out, float)


def _quantiles(values: Floats, weights: Floats) -> Floats:
    """At the normal scores `_WANTED`. Equal values count as one, in the middle of their mass."""
    order = values.argsort()
    values, ends = values.take(order), weights.take(order).cumsum()
    if (tied := values[1:] == values[:-1]).any():
        last = np.concatenate([~tied, [True]])
        values, ends = values[last], ends[last]
    ends[1:] += ends[:-1]
    after = ends.searchsorted(2 * special.ndtr(_WANTED)).ravel()
    near = np.sort(np.concatenate([after - 1, after]))
    scores = special.ndtri(np.minimum(ends.take(near, mode="clip") / 2 + 1e-15, 1 - 1e-15))
    return np.interp(_WANTED, scores, values.take(near, mode="clip"))


class Check:
    """Turns doubt about a rule's weights into errors of the quantities that users read.

    `quantities` gives their values at points, (quantities, points), and users read those at the
    positions `reported`. The first are the axes' own parameters, of which `have_sd` says whether
    they have enough moments to estimate an sd. Refinement goes by those alone: the others can
    depend on a covariate's origin, which must not change the rule.
    """

    def __init__(
        self, quantities: Callable[[Floats], Floats], reported: Sequence[int], have_sd: Bools
    ) -> None:
        self._quantities, self._reported, self._have_sd = quantities, list(reported), have_sd
        # A round of sampling asks for the errors of its rule, and then for each point's worth.
        self._latest: tuple[Rule, _Influence] | None = None

    @property
    def none(self) -> Errors:
        return Errors(0.0, np.zeros((len(self._reported), len(QUANTILES))))

    def of_replicates(self, rule: Rule, replicate: Ints) -> Errors:
        """Standard errors, where the points are numbered by equally large, equally good parts."""
        shares = np.bincount(replicate, rule.weights)
        parts = self._influence(rule).summed(rule.weights, replicate)
        parts = np.vstack([shares - shares.mean(), parts - parts.mean(axis=1, keepdims=True)])
        return self._errors(np.sqrt(np.vecdot(parts, parts) * len(shares) / (len(shares) - 1)))

    def worth(self, rule: Rule) -> Floats:
        """How much more often each point should be drawn than its weight alone would have it.

        That is the size of its influence on the figures, of which the least certain count most.
        """
        _, parts, steps, squares = self._influence(rule)
        own, chances = len(self._have_sd), rule.weights**2
        smooth = np.vstack([rule.relative_inflation - 1, 2 * squares[:own][self._have_sd]])
        smooth, steps = np.fmin(np.square(smooth, out=smooth), 1e6), np.fmin(steps[:own] ** 2, 1e6)
        variances = smooth @ chances
        sizes, whole = variances @ smooth, variances.sum()
        for part, table in zip(parts, steps, strict=False):
            variances = table @ np.bincount(part, chances, table.shape[1])
            sizes += (variances @ table).take(part)
            whole += variances.sum()
        return np.sqrt(1 + sizes / (whole + 1e-300))

    def of_change(self, rule: Rule, change: Floats, cell: Ints | None = None) -> Errors:
        """What adding `change` to the log weights does.

        Changes of opposite sign in different cells may cancel by chance, so the cells' own
        effects count too.
        """
        changed, cell = (
            rule.reweighted(change),
            np.zeros(len(change), int) if cell is None else cell,
        )
        gained = np.bincount(cell, rule.weights * np.expm1(np.minimum(change, 30)))
        moved = self._influence(rule).summed(changed.weights - rule.weights, cell)
        effects = np.vstack([gained, moved])
        sizes = np.maximum(np.abs(effects.sum(axis=1)), np.sqrt(np.vecdot(effects, effects)))
        sizes[0] = max(math.log1p(sizes[0]), abs(changed.log_mass - rule.log_mass))
        return self._errors(sizes)

    def of_lost_mass(self, log_ratio: float) -> Errors:
        """What a mass outside the rule does, given its ratio to the mass inside."""
        moved = special.expit(log_ratio) * np.maximum(_SHARES, 1 - _SHARES) / _HEIGHTS
        return Errors(float(np.logaddexp(0, log_ratio)), self.none.quantiles + moved, moved.max())

    def _errors(self, sizes: Floats) -> Errors:
        table = np.fmax(sizes[2:], 0).reshape(-1, len(QUANTILES) + 1)
        own = table[: len(self._have_sd)]
        worst, sd = own[:, :-1].max(initial=0), own[self._have_sd, -1].max(initial=sizes[1])
        return Errors(float(sizes[0]), table[self._reported, :-1], float(worst), float(sd))

    def _influence(self, rule: Rule) -> _Influence:
        if not (self._latest and self._latest[0] is rule):
            values = self._quantities(rule.points)
            self._latest = rule, _Influence.on(values, rule, len(self._have_sd))
        return self._latest[1]


def pareto_k(log_weights: Floats) -> float:
    """The shape of the largest importance weights' tail; past 0.7 their mean is unreliable.

    By the method of Zhang and Stephens (2009), with the prior of Vehtari and others (2024).
    """
    count = int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    top = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    excess = top[1:] - top[0]
    if count < 5 or not excess[count // 4] > 0:
        return math.inf if count >= 5 and excess[-1] > 0 else -math.inf
    size = 30 + int(math.sqrt(count))
    rates = (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[count // 4])
    rates += 1 / excess[-1]
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = special.softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((count * np.log1p(-rate * excess).mean() + 5) / (count + 10))
