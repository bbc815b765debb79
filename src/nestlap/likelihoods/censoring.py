"""Responses that are known only to an interval, or only because they passed a threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nestlap.arrays import Bools, Floats, Ints
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.varying import STENCILS, STEP_NODES
from nestlap.likelihoods.wrapper import Wrapper

#: An interval that holds less than this share of a tail is integrated, to save its digits.
_NARROW = 1e-3


@dataclass(frozen=True)
class Censored(Wrapper):
    """P(low < response ≤ high), where an end may be infinite. Equal ends mean an exact response.

    In a censored row the family's own response is a typical value, for starts and scales.
    """

    added: ClassVar[dict[str, float]] = {"low": 0.0, "high": 0.0}

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(expense=self.family.expense + 10)

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        return np.where(y[-2] == y[-1], self.family.log_constant(self.inner(y), *values), 0.0)

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        out = np.zeros(np.broadcast(y[0], eta, *values).shape)
        if len(exact := np.flatnonzero(y[-2] == y[-1])):
            own, *given = _at(exact, y, eta, *values)
            out[..., exact] = self.family.log_kernel(self.inner(own), *given)
        for rows, log_probability in self._kinds(y):
            out[..., rows] = log_probability(*_at(rows, y, eta, *values))
        return out

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        out = np.zeros((3, *np.broadcast(y[0], eta, *values).shape))
        if len(exact := np.flatnonzero(y[-2] == y[-1])):
            own, *given = _at(exact, y, eta, *values)
            for whole, part in zip(
                out, self.family.derivatives(self.inner(own), *given), strict=True
            ):
                whole[..., exact] = part
        for rows, log_probability in self._kinds(y):
            out[..., rows] = _slopes(self, log_probability, *_at(rows, y, eta, *values))
        return Derivatives(*out)

    def in_support(self, y: Floats) -> Bools:
        return super().in_support(y) & (y[-2] <= y[-1])

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        """For a censored row, the expected value of F at the unseen response."""
        if (exact := y[-2] == y[-1]).all():
            return super().cdf(y, eta, *values)
        ends = [np.where(exact, y[0], end) for end in y[-2:]]
        below = [
            np.where(
                np.isinf(end),
                end > 0,
                np.exp(_tail(self, y, np.where(np.isinf(end), y[0], end), eta, values)),
            )
            for end in ends
        ]
        return (below[0] + below[1]) / 2

    def _kinds(self, y: Floats) -> list[tuple[Ints, Callable[..., Floats]]]:
        """The rows of each kind of censoring, with their log probability."""
        low, high = np.isfinite(y[-2:]) & (y[-2] < y[-1])
        kinds = (high & ~low, self._below), (low & ~high, self._above), (low & high, self._between)
        return [(np.flatnonzero(rows), function) for rows, function in kinds if rows.any()]

    def _below(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return _tail(self, y, y[-1], eta, values)

    def _above(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return _tail(self, y, y[-2], eta, values, upper=True)

    def _between(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        """As a difference of lower tails, or of upper ones where those lose their digits."""
        less, whole = (_tail(self, y, end, eta, values) for end in y[-2:])
        if len(rows := np.flatnonzero((less > -0.01).reshape(-1, y.shape[-1]).any(axis=0))):
            own, at, *given = _at(rows, y, eta, *values)
            far = less[..., rows] > -0.01
            for tail, end in ((whole, own[-2]), (less, own[-1])):
                above = _tail(self, own, end, at, tuple(given), upper=True)
                tail[..., rows] = np.where(far, above, tail[..., rows])
        gap = less - whole
        out = np.where(whole == -np.inf, whole, whole + np.log(-np.expm1(np.minimum(gap, -1e-300))))
        # Beside an atom a wide interval can be a small share of the tail.
        if (narrow := (gap > -_NARROW) & (y[-1] - y[-2] < self._widest(y))).any():
            middle, half = (y[-1] + y[-2]) / 2, (y[-1] - y[-2]) / 2
            nodes = (_with_response(self, y, middle + k * half / math.sqrt(3)) for k in (-1, 1))
            heights = (self.family.log_density(node, eta, *values) for node in nodes)
            out = np.where(narrow, np.logaddexp(*heights) + np.log(half), out)
        return out

    def _widest(self, y: Floats) -> Floats | float:
        return _NARROW * np.abs(y[-1]) if self.atoms else np.inf


@dataclass(frozen=True)
class LateEntry(Wrapper):
    """A time given that it is after `entry`: the family's density over P(time > entry)."""

    added: ClassVar[dict[str, float]] = {"entry": 0.0}

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(expense=self.family.expense + (1 if _proportional(self) else 10))

    def _survived(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return _tail(self, y, y[-1], eta, values, upper=True)

    def _log_entered(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        out = np.zeros(np.broadcast(y[0], eta, *values).shape)
        if len(rows := np.flatnonzero(y[-1] > 0)):
            out[..., rows] = self._survived(*_at(rows, y, eta, *values))
        return out

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        return self.family.log_constant(self.inner(y), *values)

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        kernel = self.family.log_kernel(self.inner(y), eta, *values)
        return np.where(kernel == -np.inf, kernel, kernel - self._log_entered(y, eta, *values))

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        found = self.family.derivatives(self.inner(y), eta, *values)
        if _proportional(self):
            entered = self._log_entered(y, eta, *values)
            return Derivatives(*(each - entered for each in found))
        out = np.array(np.broadcast_arrays(*found))
        if len(rows := np.flatnonzero(y[-1] > 0)):
            out[..., rows] -= _slopes(self, self._survived, *_at(rows, y, eta, *values))
        return Derivatives(*out)

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        below = super().cdf(y, eta, *values)
        if not y[-1].any():
            return below
        return -np.expm1(np.minimum(np.log1p(-below) - self._log_entered(y, eta, *values), 0))


def is_for_times(family: Likelihood, y: Floats) -> bool:
    """Whether the family is continuous on the positive numbers. `y` is some of its data."""
    if family.defines("cumulative_hazard"):
        return True
    probe = y[..., [0, 0]]
    np.atleast_2d(probe)[0] = -1, 2
    supported = family.in_support(family.for_new_rows(probe))
    return not (family.discrete or family.atoms) and supported.tolist() == [False, True]


def _proportional(likelihood: Likelihood) -> bool:
    return likelihood.defines("cumulative_hazard")


def _at(rows: Ints, y: Floats, *arguments: Floats) -> list[Floats]:
    """The arguments of a method, at some of the rows."""
    return [y[:, rows], *(a if a.shape[-1] == 1 else a[..., rows] for a in arguments)]


def _with_response(wrapper: Wrapper, y: Floats, response: Floats) -> Floats:
    """What the family reads of an exact `response` in these rows."""
    return wrapper.family.for_new_rows(wrapper.inner(np.vstack([response, y[1:]])))


def _tail(
    wrapper: Wrapper,
    y: Floats,
    end: Floats,
    eta: Floats,
    values: tuple[Floats, ...],
    upper: bool = False,
) -> Floats:
    return wrapper.family.log_cdf(_with_response(wrapper, y, end), eta, *values, upper=upper)


def _slopes(
    wrapper: Wrapper, function: Callable[..., Floats], y: Floats, eta: Floats, *values: Floats
) -> Floats:
    """Three derivatives in eta, by differences over a small part of the family's own width.

    Ratios of densities to tails would give them too, but cancel to nothing far out.
    """
    unit: Floats | float = 1.0
    if not _proportional(wrapper):
        typical = _with_response(wrapper, y, y[0])
        first, second, _ = wrapper.family.derivatives(typical, wrapper.start(y), *values)
        rate = np.abs(second) + first**2
        unit = np.where(rate > 0, rate, 1.0) ** -0.5
    heights = np.array([function(y, eta + node * unit, *values) for node in STEP_NODES])
    slopes = np.tensordot(STENCILS[1:], heights - heights[len(heights) // 2], 1)
    return np.array([slope / unit**order for order, slope in enumerate(slopes, 1)])
