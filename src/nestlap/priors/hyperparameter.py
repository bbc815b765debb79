"""A named parameter with its prior, and its map to the unconstrained scale θ."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.priors.base import Prior
from nestlap.priors.fixed import Fixed

REAL = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
UNIT = (0.0, 1.0)
CORRELATION = (-1.0, 1.0)


@dataclass(frozen=True)
class Hyperparameter:
    """One number that a latent model or a likelihood reads.

    The prior is cut to `domain` and renormalised. θ is the value over `unit` on the whole line,
    its log on a half line, and its logit on an interval. `start` is a guess on the data's scale.
    A parameter that users see only through `derived` quantities has `reported=False`.
    """

    name: str
    prior: Prior
    domain: tuple[float, float] = POSITIVE
    start: float = 1.0
    reported: bool = True
    unit: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise ModelError(
                f"The prior for {self.name!r} must be a nestlap prior such as "
                f"nl.Exponential(1), not {self.prior!r}."
            )
        reaches_below = self.start < 0 or (self.start == 0 and self.prior.support[0] < 0)
        if reaches_below and tuple(self.domain) == POSITIVE:
            raise ModelError(
                f"{self.name!r} starts at {self.start:g}, but its domain is the positive numbers, "
                "which is the default. Give it a positive start, or the values that it can take, "
                "as in domain=(-np.inf, np.inf)."
            )
        low, high = self.bounds
        if isinstance(self.prior, Fixed):
            if not self.domain[0] < self.prior.value < self.domain[1]:
                raise ModelError(
                    f"{self.name!r} cannot be fixed at {self.prior.value:g}: it must lie strictly "
                    f"between {self.domain[0]:g} and {self.domain[1]:g}. For a value at either "
                    "end, write the simpler model that it stands for."
                )
        elif low >= high or self.mass <= 0:
            raise ModelError(
                f"The prior {self.prior!r} gives no weight to the values that {self.name!r} can "
                f"take, which lie between {self.domain[0]:g} and {self.domain[1]:g}."
            )

    @property
    def fixed(self) -> bool:
        """Whether the value is known. The parameter then has no θ, and both `bounds` are it."""
        return isinstance(self.prior, Fixed)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The values that both the domain and the prior allow."""
        low, high = self.prior.support
        return max(low, self.domain[0]), min(high, self.domain[1])

    @cached_property
    def mass(self) -> float:
        """The prior's probability inside the domain."""
        if not self.prior.proper or self.bounds == self.prior.support:
            return 1.0
        with np.errstate(divide="ignore"):
            return float(np.diff(self.prior.cdf(np.array(self.bounds)))[0])

    @cached_property
    def start_theta(self) -> float:
        """θ at `start`, moved inside the bounds if the prior excludes it."""
        low, high = self.bounds
        if low < self.start < high:
            return float(self.theta(np.array(self.start)))
        return 0.0

    def natural(self, theta: Floats) -> Floats:
        """The value at θ."""
        low, high = self.bounds
        if high < math.inf:
            return low + (high - low) * special.expit(theta)
        return self.unit * theta if low == -math.inf else low + np.exp(theta)

    def theta(self, value: Floats) -> Floats:
        """The inverse of `natural`."""
        low, high = self.bounds
        if high < math.inf:
            return special.logit((value - low) / (high - low))
        return value / self.unit if low == -math.inf else np.log(value - low)

    def log_jacobian(self, theta: Floats) -> Floats:
        """log d(value)/dθ."""
        low, high = self.bounds
        if high < math.inf:
            return math.log(high - low) + 2 * special.log_expit(theta) - theta
        return np.full_like(theta, math.log(self.unit)) if low == -math.inf else theta

    def log_prior(self, theta: Floats, value: Floats | None = None) -> Floats:
        """The log prior density of θ, whose natural `value` may be known."""
        log_density = self.prior.log_density(self.natural(theta) if value is None else value)
        log_density = log_density + self.log_jacobian(theta)
        return log_density if self.mass == 1 else log_density - math.log(self.mass)
