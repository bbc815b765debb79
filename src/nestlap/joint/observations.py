"""What a model is made of: effects, and blocks of observations whose predictors load on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nestlap.arrays import Bools, Floats, Matrix
from nestlap.errors import DataError, ModelError, listing
from nestlap.latent import LatentModel
from nestlap.likelihoods import Likelihood
from nestlap.priors import Hyperparameter


@dataclass(frozen=True, eq=False)
class Effect:
    """A latent vector, which knows nothing of rows. Its fields are those of a `Term`."""

    name: str
    latent: LatentModel
    labels: Sequence[str] | None = None
    report: Matrix | None = None
    fixed: bool = False


@dataclass(frozen=True, eq=False)
class Loading:
    """Adds `scale · design @ x` to a predictor, for the vector x of the effect with this name.

    An effect is dense if all of its designs are NumPy arrays without a scale; see `Term`.
    """

    effect: str
    design: Matrix
    scale: Hyperparameter | None = None


@dataclass(frozen=True, eq=False)
class Predictor:
    """The offset plus the loadings."""

    loadings: Sequence[Loading]
    offset: ArrayLike = 0.0


@dataclass(frozen=True, eq=False)
class Observations:
    """A block of rows under one likelihood. A row whose response is NaN is left out of it.

    `data` holds the likelihood's `columns` by name, or is its array `y`. `predictors` holds its
    `predictors` by name.
    """

    name: str
    likelihood: Likelihood
    data: Mapping[str, ArrayLike] | ArrayLike
    predictors: Mapping[str, Predictor]

    @cached_property
    def y(self) -> Floats:
        """The data as the likelihood's methods take them."""
        if not isinstance(self.data, Mapping):
            return np.asarray(self.data, dtype=float)
        self._check_names("columns", self.data, self.likelihood.columns)
        lines = [np.asarray(self.data[name], dtype=float) for name in self.likelihood.columns]
        if lines[0].ndim != 1 or any(line.shape != lines[0].shape for line in lines):
            raise DataError(
                f"The columns of {self.name!r} must each have one number for every row, but have "
                f"the shapes {listing([line.shape for line in lines])}."
            )
        return lines[0] if len(lines) == 1 else np.stack(lines)

    @property
    def count(self) -> int:
        return self.y.shape[-1]

    @cached_property
    def observed(self) -> Bools:
        return ~np.isnan(np.atleast_2d(self.y)[0])

    def check(self, sizes: Mapping[str, int]) -> None:
        """Refuse what the likelihood cannot read, given the size of each effect."""
        y, likelihood = self.y, self.likelihood
        if y.ndim not in (1, 2):
            raise DataError(f"The response must have shape (rows,) or (2, rows), not {y.shape}.")
        self._check_names("predictors", self.predictors, likelihood.predictors)
        for predictor in self.predictors.values():
            offset = np.asarray(predictor.offset, dtype=float)
            if offset.shape not in ((), (self.count,)) or not np.isfinite(offset).all():
                raise DataError(f"The offset must be one finite number, or {self.count} of them.")
            for loading in predictor.loadings:
                self._check_loading(loading, sizes)
        if not self.observed.any():
            raise DataError(f"No row has an observed response in {self.name!r}.")
        if len(wrong := np.flatnonzero(self.observed & ~likelihood.in_support(y))):
            raise DataError(
                f"The response of {type(likelihood).__name__} must be {likelihood.support}, but is "
                f"not in rows {listing(wrong.tolist())} of {self.name!r}."
            )

    def _check_names(self, kind: str, given: Mapping[str, object], needed: Sequence[str]) -> None:
        if set(given) != set(needed):
            raise ModelError(
                f"The likelihood of {self.name!r} reads the {kind} {listing(needed)}, but was "
                f"given {listing(list(given)) or 'none'}."
            )

    def _check_loading(self, loading: Loading, sizes: Mapping[str, int]) -> None:
        name, design = loading.effect, loading.design
        if name not in sizes:
            raise ModelError(
                f"{self.name!r} loads on {name!r}, but the effects are {listing(list(sizes), 20)}."
            )
        if np.shape(design) != (self.count, sizes[name]):
            raise ModelError(
                f"The design of {name!r} has shape {np.shape(design)}, but there are "
                f"{self.count} rows in {self.name!r} and its latent model has size {sizes[name]}."
            )
        values = design if isinstance(design, np.ndarray) else design.tocsr().data
        if not np.isfinite(values.sum()):
            raise DataError(f"The design of {name!r} has missing or infinite entries.")
