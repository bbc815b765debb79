"""The priors of one model: those that the user gave, and defaults for the rest."""

import math
from collections.abc import Mapping
from typing import Any

from nestlap.errors import DataError, ModelError, listing
from nestlap.priors import (
    POSITIVE,
    Exponential,
    GammaPrecision,
    Hyperparameter,
    LogFlat,
    Prior,
)
from nestlap.tables import suggestion

PRESETS = ("default", "r-inla", "jzs")


class PriorBook:
    """Every part of a model asks here for its priors, so a name that none asks for is an error.

    `priors` is None, the name of a preset, or a dict of priors by name, which may hold a preset
    under "preset". `used` describes each prior for the summary, and `improper` the improper ones.
    """

    def __init__(self, priors: Any) -> None:
        if priors is None or isinstance(priors, str):
            priors = {"preset": "default" if priors is None else priors}
        if not isinstance(priors, Mapping):
            raise ModelError(
                f"`priors` must be one of {listing(PRESETS)} or a dict such as "
                f"{{'fixed': nl.Normal(0, 1)}}, not {priors!r}."
            )
        self._given = dict(priors)
        has_preset = isinstance(self._given.get("preset"), str)
        self.preset: str = self._given.pop("preset") if has_preset else "default"
        if self.preset not in PRESETS:
            raise ModelError(
                f"There is no preset {self.preset!r}.{suggestion(self.preset, PRESETS)} "
                f"The presets are {listing(PRESETS)}."
            )
        for name, prior in self._given.items():
            if not isinstance(prior, Prior):
                raise ModelError(
                    f"The prior for {name!r} must be a nestlap prior such as nl.Normal(0, 1) or "
                    f"nl.Exponential(1), not {prior!r}."
                )
        self.used: dict[str, str] = {}
        self.improper: dict[str, str] = {}
        self._asked: dict[str, None] = {}
        self._claimed: set[str] = set()

    def given(self, *names: str) -> Prior | None:
        """The user's prior under the first of these names that has one. All become valid names."""
        self._asked.update(dict.fromkeys(names))
        return next((self._given[name] for name in names if name in self._given), None)

    def claim(self, name: str) -> None:
        """Reserve the name of a reported parameter."""
        if name in self._claimed:
            raise name_clash(name)
        self._claimed.add(name)

    def hyperparameter(
        self,
        name: str,
        default: Prior,
        *,
        domain: tuple[float, float] = POSITIVE,
        start: float = 1.0,
        also: tuple[str, ...] = (),
    ) -> Hyperparameter:
        """A reported parameter, with the user's prior under `name` or `also`, or the default."""
        self.claim(name)
        prior = self.given(name, *also) or default
        parameter = Hyperparameter(name, prior, domain, start)
        self.used[name] = repr(prior)
        if not prior.proper:
            self.improper[name] = repr(prior)
        return parameter

    def sd(
        self, name: str, spread: float, *, start: float | None = None, also: tuple[str, ...] = ()
    ) -> Hyperparameter:
        """The standard deviation of a term: by default exponential with mean `spread`."""
        if isinstance(self.given(name, *also), LogFlat):
            raise ModelError(
                f"LogFlat() on {name!r} makes the posterior improper, with infinite mass at zero. "
                "Give it a proper prior, such as nl.HalfNormal or nl.Exponential."
            )
        start = spread / 2 if start is None else start
        return self.hyperparameter(name, self.default_sd(spread), start=start, also=also)

    def sigma(self, spread: float) -> Hyperparameter:
        """The scale `sigma` of the noise, for a response whose own spread is `spread`."""
        if not 1e-100 < spread < 1e100:
            raise DataError(
                "The response is too large or too small to compute with. Rescale it so that its "
                "spread lies between 1e-100 and 1e100."
            )
        default = LogFlat() if self.preset == "jzs" else self.default_sd(spread)
        return self.hyperparameter("sigma", default, start=spread * math.sqrt(0.5))

    def default_sd(self, spread: float) -> Prior:
        """The preset's prior on a standard deviation."""
        return GammaPrecision(1, 5e-5) if self.preset == "r-inla" else Exponential(1 / spread)

    def check_all_used(self) -> None:
        """Refuse priors on names that the model does not have."""
        known = list(self._asked)
        for name in self._given:
            if name not in self._asked:
                raise ModelError(
                    f"This model has no parameter {name!r} to put a prior on."
                    f"{suggestion(str(name), known)} Priors can be given for {listing(known, 20)}."
                )


def name_clash(name: str) -> ModelError:
    """The error for two parameters or terms with one name."""
    return ModelError(
        f"Two parts of the model would both be called {name!r}. Remove one, give a term its own "
        "label with name=, as in ar1(t, name='trend'), or rename the column."
    )
