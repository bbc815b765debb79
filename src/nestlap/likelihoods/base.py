"""The contract of an observation model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.errors import ModelError
from nestlap.priors import Hyperparameter


class Derivatives(NamedTuple):
    """Derivatives of a log density in the linear predictor, each of the predictor's shape."""

    first: Floats
    second: Floats
    third: Floats


class Likelihood(ABC):
    """The density of each row's response given its linear predictor `eta`.

    Rows lie along the last axis of every array, and methods broadcast over the axes before it
    (hyperparameter points, quadrature nodes). `y` has shape (rows,), or (2, rows) in a family
    with a second column such as trials or events: `successes, trials = y`. The values of
    `hyperparameters` follow as positional arguments, in order, with a last axis of length 1.

    A subclass needs `log_kernel` and `derivatives`. `mean`, `draw` and `cdf` add predictions on
    the response scale, predictive draws and PIT values. The curvature may have either sign.
    """

    #: Whether the response is a whole number.
    discrete: ClassVar[bool] = False
    #: The time that `derivatives` takes, as a multiple of the Poisson's, for the cost model.
    expense: ClassVar[float] = 1
    #: What a valid response is, in words, for error messages.
    support: ClassVar[str] = "a finite number"

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """The parameters that the methods read."""
        return ()

    @abstractmethod
    def log_kernel(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The log density, less `log_constant`."""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Derivatives:
        """The first three derivatives of the log density in `eta`."""

    def log_constant(self, y: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The part of each row's log density that `eta` does not enter, computed less often."""
        return np.zeros(y.shape[-1])

    def log_density(self, y: Floats, eta: Floats, /, *values: Floats) -> Floats:
        """The normalised log density of each row."""
        return self.log_kernel(y, eta, *values) + self.log_constant(y, *values)

    def in_support(self, y: Floats) -> Bools:
        """Which rows hold a valid response."""
        return np.logical_and.reduce(np.isfinite(np.atleast_2d(y)))

    def start(self, y: Floats) -> Floats:
        """A rough finite predictor for each row, from which the search for the mode starts."""
        return np.zeros(y.shape[-1])

    def derived(self, /, *values: Any, **unused: Any) -> dict[str, Floats]:
        """Reported quantities that are functions of several hyperparameters, by name."""
        return {}

    def mean(self, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The expected response (for one trial, and without censoring); monotone in `eta`."""
        raise self._lacks("mean")

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, /, *values: Any, **unused: Any
    ) -> Floats:
        """New responses of the shape of `eta`. Only a second column of `y` is read."""
        raise self._lacks("draw")

    def cdf(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The probability of a response at or below each row's."""
        raise self._lacks("cdf")

    def _lacks(self, method: str) -> ModelError:
        return ModelError(f"This needs the likelihood {type(self).__name__} to define `{method}`.")
