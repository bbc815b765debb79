"""Log posteriors of regressions on arrays, in the parameters of the R package hmclearn.

Each is the density of an `ArrayModel`, fully normalised, for use with `nl.hmc` or any other
sampler. Coefficients are N(0, `beta_variance`). In a mixed model the effects are u = exp(ξ)·τ,
with τ standard normal and exp(ξ) half-t; column j of Z is of kind j mod `kinds`, and each kind
has its own ξ.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from nestlap.arrays import Floats
from nestlap.errors import DataError, ModelError
from nestlap.inla import guide_for
from nestlap.joint import Term
from nestlap.latent.coefficients import Coefficients
from nestlap.latent.iid import IID
from nestlap.likelihoods import Binomial, Gaussian, Likelihood, Poisson
from nestlap.mcmc.density import Framed, LogPosterior
from nestlap.mcmc.frames import ScaledFrame
from nestlap.mcmc.settings import Settings, check_count
from nestlap.model import ArrayModel
from nestlap.priors import GammaPrecision, HalfT, Hyperparameter, Normal, Prior
from nestlap.results.sample import Sample, draw_sample
from nestlap.tables import by_index

__all__ = [
    "Regression",
    "linear",
    "linear_mixed",
    "logistic",
    "logistic_mixed",
    "poisson",
    "poisson_mixed",
]

_WIDE = HalfT(1, 25)


class Regression(LogPosterior):
    """A density on the vector (β, τ, noise, ξ), whose entries are `names`.

    `model` is the same posterior for `fit` and `sample`.
    """

    def __init__(self, model: ArrayModel, log_variance: bool = False) -> None:
        self.model, self.joint = model, model.joint
        (beta, *kinds), layout = self.joint.terms, self.joint.layout
        count, index = self.joint.parameters.count, np.arange(layout.size)
        table = np.zeros((1 + len(kinds), layout.size))
        for row, term in enumerate(kinds, start=1):
            table[row, layout.spans[term.name]] = 1
        root = np.eye(count) / (2 if log_variance else 1)
        frame = ScaledFrame(1 - table.sum(axis=0), table)
        self._inner = Framed(self.joint, np.zeros(count), root, frame, lambda _, s: s.coefficients)
        tau = np.array([index[layout.spans[term.name]] for term in kinds], int).T.ravel()
        field = np.append(index[layout.spans[beta.name]], tau)
        # Inside, θ comes first, and the noise comes last in θ.
        self._outward = np.append(count + field, np.roll(np.arange(count), count - len(kinds)))
        self._inward, self.dimension = np.argsort(self._outward), len(self._outward)
        self.names = [
            *(f"beta[{i}]" for i in range(beta.latent.size)),
            *(f"tau[{i}]" for i in range(len(tau))),
            *["log_sigma2" if log_variance else "log_sigma"] * (count - len(kinds)),
            *(f"xi[{k}]" for k in range(len(kinds))),
        ]

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
        *,
        warmup: int = 1000,
        target_accept: float | None = None,
    ) -> Sample:
        """MCMC on this very vector. `model.sample` is faster, in coordinates shaped by a fit."""
        settings = Settings(draws, chains, warmup, seed, target_accept)
        settings.check(self.joint)
        return draw_sample(self.model, guide_for(self.joint), settings, self)

    def evaluate(self, points: Floats, gradient: bool) -> tuple[Floats, Floats]:
        values, gradients = self._inner.evaluate(points[:, self._inward], gradient)
        return values, gradients[:, self._outward] if gradient else values

    def locate(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return self._inner.locate(points[:, self._inward], rng)


def linear(
    y: ArrayLike, X: Any, *, beta_variance: float = 1e3, shape: float = 1e-4, rate: float = 1e-4
) -> Regression:
    """On (β, log σ²), with σ² ~ InverseGamma(shape, rate)."""
    likelihood = _gaussian(y, GammaPrecision(shape, rate))
    return Regression(_model(y, X, beta_variance, [], likelihood), log_variance=True)


def logistic(y: ArrayLike, X: Any, *, beta_variance: float = 1e3) -> Regression:
    """On β, for a response of zeros and ones."""
    return Regression(_model(y, X, beta_variance, [], Binomial()))


def poisson(y: ArrayLike, X: Any, *, beta_variance: float = 1e3) -> Regression:
    """On β, with a log link."""
    return Regression(_model(y, X, beta_variance, [], Poisson()))


def linear_mixed(
    y: ArrayLike,
    X: Any,
    Z: Any,
    *,
    kinds: int = 1,
    beta_variance: float = 1e3,
    sigma_prior: Prior = _WIDE,
    sd_prior: Prior = _WIDE,
) -> Regression:
    """On (β, τ, log σ, ξ)."""
    effects = _effects(Z, kinds, sd_prior)
    return Regression(_model(y, X, beta_variance, effects, _gaussian(y, sigma_prior)))


def logistic_mixed(
    y: ArrayLike,
    X: Any,
    Z: Any,
    *,
    kinds: int = 1,
    beta_variance: float = 1e3,
    sd_prior: Prior = _WIDE,
) -> Regression:
    """On (β, τ, ξ), with the Jacobian of ξ."""
    return Regression(_model(y, X, beta_variance, _effects(Z, kinds, sd_prior), Binomial()))


def poisson_mixed(
    y: ArrayLike,
    X: Any,
    Z: Any,
    *,
    kinds: int = 1,
    beta_variance: float = 1e3,
    sd_prior: Prior = _WIDE,
) -> Regression:
    """On (β, τ, ξ), with the Jacobian of ξ."""
    return Regression(_model(y, X, beta_variance, _effects(Z, kinds, sd_prior), Poisson()))


def _model(
    y: ArrayLike, X: Any, beta_variance: float, effects: list[Term], likelihood: Likelihood
) -> ArrayModel:
    if not beta_variance > 0:
        raise ModelError(f"`beta_variance` must be a positive number, not {beta_variance!r}.")
    y = by_index(y, X.index, "y") if isinstance(X, pd.DataFrame) else y
    response, design = _numbers("y", y, 1), _numbers("X", X, 2)
    if "trials" in likelihood.columns:
        response = np.stack([response, np.ones_like(response)])
    latent = Coefficients([Normal(0, beta_variance**0.5)] * design.shape[1])
    return ArrayModel(response, [Term("beta", design, latent, fixed=True), *effects], likelihood)


def _gaussian(y: ArrayLike, prior: Prior) -> Gaussian:
    return Gaussian(_scale("sigma", prior, float(np.nanstd(_numbers("y", y, 1))) or 1.0))


def _effects(Z: Any, kinds: int, prior: Prior) -> list[Term]:
    check_count("kinds", kinds, 1)
    design = sparse.csr_array(Z if sparse.issparse(Z) else _numbers("Z", Z, 2), dtype=float)
    levels, rest = divmod(design.shape[1], kinds)
    if rest:
        raise DataError(f"Z has {design.shape[1]} columns, which is no multiple of kinds={kinds}.")
    names = ["u"] if kinds == 1 else [f"u{kind}" for kind in range(kinds)]
    return [
        Term(name, design[:, kind::kinds], IID(levels, _scale(f"{name}.sd", prior, 1.0)))
        for kind, name in enumerate(names)
    ]


def _scale(name: str, prior: Prior, start: float) -> Hyperparameter:
    parameter = Hyperparameter(name, prior, start=start)
    if parameter.bounds != (0, np.inf):
        raise ModelError(
            f"The vector holds the log of {name!r}, so its prior must allow every positive value, "
            f"as nl.HalfT does. {prior!r} does not."
        )
    return parameter


def _numbers(name: str, values: Any, axes: int) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be an array of numbers: {error}.") from error
    if array.ndim != axes or not array.size:
        wanted = "(rows,)" if axes == 1 else "(rows, columns)"
        raise DataError(f"{name} must have shape {wanted}, not {array.shape}.")
    return array
