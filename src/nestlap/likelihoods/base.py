"""The contract of an observation model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nestlap.arrays import Bools, Floats, Ints, Sparse
from nestlap.errors import ModelError
from nestlap.priors import Hyperparameter

_SIMULATIONS = 2000


class Derivatives(NamedTuple):
    """Derivatives of a log density in the linear predictor, each of the predictor's shape."""

    first: Floats
    second: Floats
    third: Floats


def paired(a: Derivatives, b: Derivatives, mixed: tuple[Any, Any, Any] = (0, 0, 0)) -> Derivatives:
    """The tensors for two predictors, from the derivatives in each and those in ab, aab and abb."""
    a1, a2, a3, b1, b2, b3, ab, aab, abb = np.broadcast_arrays(*a, *b, *mixed)
    third = [[[a3, aab], [aab, abb]], [[aab, abb], [abb, b3]]]
    return Derivatives(np.array([a1, b1]), np.array([[a2, ab], [ab, b2]]), np.array(third))


class GaussianSite(NamedTuple):
    """A log kernel that is exactly −precision·(centre − eta)²/2, where `centre` rises with y.

    The precision is Σ cₖ·weights[k], for the family's `noise_coefficients` cₖ.
    """

    centre: Floats
    #: (coefficients, rows), or None for one coefficient that every row shares.
    weights: Floats | None = None

    def precision(self, coefficients: Floats) -> Floats:
        """Of each row, or with a last axis of length 1 if the rows are alike."""
        return coefficients if self.weights is None else coefficients @ self.weights


class Likelihood(ABC):
    """The density of each row's response given its linear predictor `eta`.

    Rows lie along the last axis of every array, and methods broadcast over the axes before it
    (hyperparameter points, quadrature nodes). `y` has shape (rows,), or one line for each of
    `columns` in a family with several: `successes, trials = y`. The values of `hyperparameters`
    follow as positional arguments, in order, with a last axis of length 1.

    A subclass needs `log_kernel` and `derivatives`. `mean`, `draw` and `cdf` add predictions on
    the response scale, predictive draws and PIT values. The curvature may have either sign.
    `moments` saves simulation, and `gaussian_site` makes the fit exact.

    In a family with k `predictors`, `eta` and `start` have a first axis of length k, and the
    derivatives have one, two and three such axes.
    """

    #: The names of the data that a row has, the response first.
    columns: ClassVar[tuple[str, ...]] = ("y",)

    #: The names of the linear predictors that a row has.
    predictors: ClassVar[tuple[str, ...]] = ("mean",)
    #: Whether the response is a whole number.
    discrete: ClassVar[bool] = False
    #: The values of a continuous response that have a probability of their own.
    atoms: ClassVar[tuple[float, ...]] = ()
    #: A change in the predictor over which the link bends.
    link_unit: ClassVar[float] = 1
    #: The time that `derivatives` takes, as a multiple of the Poisson's, for the cost model.
    expense: ClassVar[float] = 1
    #: What a valid response is, in words, for error messages.
    support: ClassVar[str] = "a finite number"
    #: Whether y is eta plus normal noise, whose sd is the only hyperparameter.
    normal: ClassVar[bool] = False
    #: Why a formula must keep its intercept, if it must.
    intercept_role: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        """A subclass with another distribution does not inherit its parent's closed forms."""
        if {"log_kernel", "draw"} & set(vars(cls)):
            stale = ["moments", "normal", "latent_variance"] + [
                "gaussian_site",
                "log_cdf",
                "with_first",
                "score_with_first",
                "in_constant_only",
                "summed",
            ] * ("log_kernel" in vars(cls))
            for name in set(stale) - set(vars(cls)):
                setattr(cls, name, vars(Likelihood)[name])

    def defines(self, method: str) -> bool:
        """Whether the family has its own version of an optional method."""
        return getattr(type(self), method) is not getattr(Likelihood, method)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """The parameters that the methods read."""
        return ()

    @property
    def in_constant_only(self) -> tuple[Hyperparameter, ...]:
        """Any of them that `log_kernel` does not read, whose derivatives then cost less."""
        return ()

    @abstractmethod
    def log_kernel(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The log density, less `log_constant`."""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Derivatives:
        """The first three derivatives of the log density in `eta`."""

    def summed(self, y: Floats, eta: Floats, /, *values: Any) -> tuple[Floats, Derivatives]:
        """The sum of `log_kernel` over the rows, and `derivatives`. The two may share work."""
        return self.log_kernel(y, eta, *values).sum(-1), self.derivatives(y, eta, *values)

    def score(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The first derivative alone, for the samplers."""
        return self.derivatives(y, eta, *values).first

    def with_first(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Derivatives:
        """The derivatives in two predictors: eta, and the link of the first hyperparameter.

        A family that defines this spares `Varying` its differences.
        """
        raise self._lacks("with_first")

    def score_with_first(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The first of those derivatives alone, for the samplers."""
        raise self._lacks("score_with_first")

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

    def predictor_units(self, y: Floats) -> Floats:
        """With several predictors: a change in each that matters to one row."""
        return np.ones(len(self.predictors))

    def lines(self, y: Floats) -> tuple[Sparse, Floats] | None:
        """If the methods take combinations of the rows' predictors: their matrix, and their `y`."""
        return None

    def safe_precision(self, y: Floats, precision: Floats) -> Floats:
        """What replaces minus the curvature, where that leaves the Hessian indefinite."""
        return np.maximum(precision, 0)

    def derived(self, /, *values: Any, **unused: Any) -> dict[str, Floats]:
        """Reported quantities that are functions of several hyperparameters, by name."""
        return {}

    def mean(self, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The expected response (for one trial, and without censoring); monotone in `eta`."""
        raise self._lacks("mean")

    def inverse_link(self, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """A monotone function whose range holds every `mean`, whatever the hyperparameters are."""
        return self.mean(eta, *values)

    def moments(
        self, y: Floats, eta: Floats, /, *values: Any, **unused: Any
    ) -> tuple[Floats, Floats]:
        """The mean and variance of a new response; by default from a fixed set of draws."""
        mean = self.mean(eta, *values) * self.named(y).get("trials", 1.0)
        rng, first, second = np.random.default_rng(0), np.zeros_like(mean), np.zeros_like(mean)
        for _ in range(_SIMULATIONS):
            apart = self.draw(rng, y, eta, *values) - mean
            first, second = first + apart / _SIMULATIONS, second + apart**2 / _SIMULATIONS
        return mean, second - first**2

    def latent_variance(self, eta: Floats, /, *values: Any, **unused: Any) -> Floats | float:
        """Of the noise ε, in a family whose response is a monotone function of eta + ε."""
        raise self._lacks("latent_variance")

    def ordered_levels(self) -> dict[str, float]:
        """Each level's name and its value of y, if the response is one of some ordered levels."""
        return {}

    def split(self, y: Floats) -> Iterator[tuple["Likelihood", Ints | slice, Floats]]:
        """The families that these rows follow, each with the positions of its rows and its `y`."""
        yield self, slice(None), y

    def named(self, y: Floats) -> dict[str, Floats]:
        """The lines of `y` by name. A second one that has none holds trials, or else events."""
        lines = np.atleast_2d(y)
        unnamed = ("trials" if self.discrete else "event",) * (len(lines) > len(self.columns))
        return dict(zip(self.columns + unnamed, lines, strict=True))

    def frequencies(self, y: Floats) -> Floats | None:
        """What each row's log density has been multiplied by, if the rows have weights."""
        return None

    def one_copy(self, y: Floats) -> Floats:
        """The same rows with no weight above 1, as cross-validation leaves them out."""
        return y

    def for_new_rows(self, y: Floats) -> Floats:
        """What new observations of these rows read: their trials, and no censoring."""
        data = self.named(y)
        if "trials" in data:
            data["trials"] = np.nan_to_num(data["trials"], nan=1.0)
        if "event" in data:
            data["event"] = np.ones(y.shape[-1])
        return y if y.ndim == 1 else np.stack(list(data.values()))

    def draw(
        self, rng: np.random.Generator, y: Floats, eta: Floats, /, *values: Any, **unused: Any
    ) -> Floats:
        """New responses of the shape of `eta`. The response in `y` is not read."""
        raise self._lacks("draw")

    def cdf(self, y: Floats, eta: Floats, /, *values: Any, **unused: Any) -> Floats:
        """The probability of a response at or below each row's."""
        raise self._lacks("cdf")

    def log_cdf(self, y: Floats, eta: Floats, /, *values: Any, **options: Any) -> Floats:
        """The log probability of a response at or below each row's, or above if `upper=True`.

        It takes no notice of censoring. The default is from `cdf`, and so loses the far upper tail.
        """
        below = self.cdf(self.for_new_rows(y), eta, *values)
        return np.log1p(-below) if options.get("upper") else np.log(below)

    def cumulative_hazard(
        self, time: Floats, eta: Floats, /, *values: Any, **unused: Any
    ) -> Floats:
        """−log P(the response exceeds `time`), in a family where it is proportional to exp(eta)."""
        raise self._lacks("cumulative_hazard")

    def shifted(self, name: str, slope: float) -> "Likelihood":
        """The same family, with `slope` times its parameter `name` added to every predictor."""
        raise self._lacks("shifted")

    def gaussian_site(self, y: Floats) -> GaussianSite | None:
        """The kernel, if it is Gaussian in `eta`.

        The hyperparameters must then change every row's `log_constant` by the same amount, times
        its weight if there are `frequencies`.
        """
        return None

    def noise_coefficients(self, /, *values: Any, **unused: Any) -> Floats:
        """The cₖ of `gaussian_site`, along the last axis."""
        return np.ones(1)

    def _lacks(self, method: str) -> ModelError:
        return ModelError(f"This needs the likelihood {type(self).__name__} to define `{method}`.")
