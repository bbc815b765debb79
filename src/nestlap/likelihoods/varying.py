"""Any parameter of a family as a predictor."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product

import numpy as np
from scipy import special

from nestlap.arrays import Bools, Floats
from nestlap.errors import ModelError, listing
from nestlap.likelihoods.base import Derivatives, Likelihood
from nestlap.likelihoods.links import expit
from nestlap.priors import Hyperparameter

#: On the scale of the link. Differences are then right to about 1e-8, and third ones to 1e-4.
_STEP = 0.005
#: For a first derivative from two points, which is as good.
_FINE_STEP = 1e-4
STEP_NODES = _STEP * np.arange(-2.0, 3)
#: The weights of those nodes in the derivatives of orders 0 to 3.
STENCILS = np.array(
    [[0, 0, 12, 0, 0], [1, -8, 0, 8, -1], [-1, 16, -30, 16, -1], [-6, 12, 0, -12, 6]]
) / (12 * _STEP ** np.arange(4)[:, None])


@dataclass(frozen=True)
class Varying(Likelihood):
    """`family`, with the hyperparameters in `names` as further predictors of those names.

    Each has a log link, or a logit over its domain if that is bounded, and its prior is unused.
    The family's methods get one value of it for each row. Derivatives in it are differences,
    unless the family has its own.
    """

    family: Likelihood
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        known = [parameter.name for parameter in self.family.hyperparameters]
        if len(self.family.predictors) > 1:
            raise ModelError(f"{type(self.family).__name__} has several predictors already.")
        if not self.names or len(set(self.names) & set(known)) < len(self.names):
            raise ModelError(
                f"Cannot let {listing(self.names) or 'nothing'} vary by row: the parameters of "
                f"{type(self.family).__name__} are {listing(known) or 'none'}."
            )
        inherited = {
            name: getattr(self.family, name) for name in ("columns", "discrete", "atoms", "support")
        }
        expense = len(STEP_NODES) ** len(self.names) * self.family.expense / 2
        vars(self).update(
            inherited, predictors=(*self.family.predictors, *self.names), expense=expense
        )

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return tuple(h for h in self.family.hyperparameters if h.name not in self.names)

    @cached_property
    def _varying(self) -> list[Hyperparameter]:
        by_name = {parameter.name: parameter for parameter in self.family.hyperparameters}
        return [by_name[name] for name in self.names]

    def _has_own(self, method: str) -> bool:
        return self._varying == [self.family.hyperparameters[0]] and self.family.defines(method)

    def arguments(self, eta: Floats | list[Floats], values: tuple[Floats, ...]) -> list[Floats]:
        """The family's predictor, and then all of its values."""
        given = dict(zip((h.name for h in self.hyperparameters), values, strict=True))
        given |= {h.name: _linked(h, own) for h, own in zip(self._varying, eta[1:], strict=True)}
        return [eta[0], *(given[parameter.name] for parameter in self.family.hyperparameters)]

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.log_density(y, *self.arguments(eta, values))

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        if self._has_own("with_first"):
            return self.family.with_first(y, *self.arguments(eta, values))
        count, shape = len(self.names), np.broadcast(eta[0], *values).shape
        nodes, weights = _differences(count)
        ladder = np.empty((len(nodes), 4, *shape))
        for own, steps in zip(ladder, nodes, strict=True):
            arguments = self.arguments([eta[0], *map(np.add, eta[1:], steps)], values)
            own[0] = self.family.log_density(y, *arguments)
            own[1], own[2], own[3] = self.family.derivatives(y, *arguments)
        return Derivatives(*(np.tensordot(table, ladder, 2) for table in weights))

    def score(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        """Two points suffice for each first difference."""
        if self._has_own("score_with_first"):
            return self.family.score_with_first(y, *self.arguments(eta, values))
        out = [self.family.score(y, *self.arguments(eta, values))]
        for steps in _FINE_STEP * np.eye(len(self.names)):
            up, down = (
                self.family.log_density(
                    y, *self.arguments([eta[0], *map(move, eta[1:], steps)], values)
                )
                for move in (np.add, np.subtract)
            )
            out.append((up - down) / (2 * _FINE_STEP))
        return np.array(np.broadcast_arrays(*out))

    def derived(self, *values: Floats) -> dict[str, Floats]:
        """Those of the family that no varying parameter enters."""
        unknown = [np.full(1, np.nan)] * len(self.predictors)
        starts = tuple(np.array([h.start], float) for h in self.hyperparameters)
        probe, found = (
            self.family.derived(*self.arguments(unknown, given)[1:]) for given in (starts, values)
        )
        return {name: found[name] for name in probe if np.isfinite(probe[name]).all()}

    def in_support(self, y: Floats) -> Bools:
        return self.family.in_support(y)

    def named(self, y: Floats) -> dict[str, Floats]:
        return self.family.named(y)

    def for_new_rows(self, y: Floats) -> Floats:
        return self.family.for_new_rows(y)

    def frequencies(self, y: Floats) -> Floats | None:
        return self.family.frequencies(y)

    def one_copy(self, y: Floats) -> Floats:
        return self.family.one_copy(y)

    def start(self, y: Floats) -> Floats:
        levels = (_unlinked(parameter, parameter.start) for parameter in self._varying)
        return np.array(np.broadcast_arrays(self.family.start(y), *levels))

    def predictor_units(self, y: Floats) -> Floats:
        values = (np.array([parameter.start], float) for parameter in self.family.hyperparameters)
        curvature = np.abs(self.family.derivatives(y, self.family.start(y), *values).second).mean()
        return np.array([(curvature or 1) ** -0.5, *[1] * len(self.names)])

    def defines(self, method: str) -> bool:
        return super().defines(method) and self.family.defines(method)

    def parameter(self, position: int, eta: Floats) -> Floats:
        """The value of the parameter whose predictor is at this position, from 1."""
        return _linked(self._varying[position - 1], eta)

    def mean(self, eta: Floats, *values: Floats) -> Floats:
        return self.family.mean(*self.arguments(eta, values))

    def latent_variance(self, eta: Floats, *values: Floats) -> Floats | float:
        return self.family.latent_variance(*self.arguments(eta, values))

    def moments(self, y: Floats, eta: Floats, *values: Floats) -> tuple[Floats, Floats]:
        return self.family.moments(y, *self.arguments(eta, values))

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.draw(rng, y, *self.arguments(eta, values))

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.family.cdf(y, *self.arguments(eta, values))


def _linked(parameter: Hyperparameter, eta: Floats) -> Floats:
    low, high = parameter.domain
    if math.isfinite(high - low):
        return low + (high - low) * expit(eta)
    return (
        low + np.exp(eta)
        if math.isfinite(low)
        else high - np.exp(eta)
        if math.isfinite(high)
        else eta
    )


def _unlinked(parameter: Hyperparameter, value: float) -> float:
    low, high = parameter.domain
    if math.isfinite(high - low):
        return float(special.logit((value - low) / (high - low))) if low < value < high else 0.0
    distance = min(value - low, high - value)
    return math.log(distance) if math.isfinite(distance) else value


@cache
def _differences(count: int) -> tuple[Floats, list[Floats]]:
    """Steps in `count` parameters, and for each order the weights of (step, order in the mean)."""
    nodes = np.array(list(product(STEP_NODES, repeat=count)))
    tables: list[Floats] = []
    for order in (1, 2, 3):
        table = np.zeros((*(count + 1,) * order, len(nodes), 4))
        for axes in product(range(count + 1), repeat=order):
            stencils = (STENCILS[axes.count(axis)] for axis in range(1, count + 1))
            table[axes][:, axes.count(0)] = reduce(np.kron, stencils)
        tables.append(table)
    return nodes, tables
