"""The hyperparameters of a group term with slopes, and their priors."""

from itertools import combinations

import numpy as np

from nestlap.arrays import Bools, Floats
from nestlap.compiler.parts import TermInputs
from nestlap.compiler.prior_table import PriorTable
from nestlap.errors import ModelError
from nestlap.formula import Group
from nestlap.formula.coding import Coding
from nestlap.latent.correlated import Correlated
from nestlap.latent.wishart import Bartlett
from nestlap.priors import (
    CORRELATION,
    LKJ,
    POSITIVE,
    REAL,
    GammaPrecision,
    Hyperparameter,
    Normal,
    Prior,
)

CENTRED = "with centred slopes"


class Covariance:
    """Collects the standard deviations and correlations of one grouping, bar by bar.

    Default priors are set in the standard basis, so that origins and reference levels do not
    matter; a parameter that differs from the reported one is hidden, and the reported one derived.
    A prior that the user states is on the reported parameter, so it turns the centring off.
    """

    def __init__(self, name: str, inputs: TermInputs, lone_intercept: bool) -> None:
        self.name, self.inputs, self.priors = name, inputs, inputs.priors
        # Beside a plain (1 | g), the name g.sd is taken, and cannot stand for all the sds.
        self._all_sds = () if lone_intercept else (f"{name}.sd",)
        self._sds: list[Hyperparameter] = []
        self._units: list[float] = []
        self._partials: dict[tuple[int, int], Hyperparameter] = {}
        self._scales: dict[tuple[int, int], float] = {}
        self._summaries: dict[str, tuple[int, int]] = {}

    def add(self, bar: Group, coding: Coding) -> Floats | None:
        """Add a bar's parameters. Returns the units of its reported columns, or None if centred."""
        first, effects = len(self._sds), coding.names
        sds = [f"{self.name}.sd[{effect}]" for effect in effects]
        if bar.effects == ((),):
            sds = [f"{self.name}.sd"]
        pairs = combinations(range(coding.size), 2) if bar.correlated else ()
        cors = {(i, j): f"{self.name}.cor[{effects[i]},{effects[j]}]" for i, j in pairs}

        names = *sds, *self._all_sds, f"{self.name}.cor", *cors.values()
        if cors and coding.size in self.priors.defaults.wishart and not self.priors.given(*names):
            return self._add_wishart(sds, cors, coding.reported_units(self.inputs.scope))

        diagonal = np.diag(coding.to_reported)
        direct = (np.count_nonzero(coding.to_reported, axis=1) == 1) & (diagonal != 0)
        mapped = [name for name, same in zip(sds, direct, strict=True) if not same]
        centred = (
            bar.correlated
            and len(bar.effects) > 1
            and self.priors.defaults.standardised
            and not self.priors.given(*mapped, *self._all_sds, f"{self.name}.cor", *cors.values())
        )
        units: Floats
        if centred:
            units, signs = 1 / np.where(direct, np.abs(diagonal), 1), np.sign(diagonal) * direct
        else:
            units, signs = coding.reported_units(self.inputs.scope), np.ones(coding.size)
        self._add_sds(sds, units, signs != 0, "correlated.sd" if cors else "sd")
        for (i, j), name in cors.items():
            prior = partial_prior(self.priors, self.name, name, i, coding.size)
            if i == 0 and signs[i] * signs[j] > 0:
                partial = self.priors.enter(Hyperparameter(name, prior, CORRELATION, 0.0))
                if coding.size > 2:
                    del self.priors.used[name]
            else:
                hidden = f"{self.priors.prefix}{name} (partial)"
                partial = Hyperparameter(hidden, prior, CORRELATION, 0.0, False)
                self.priors.claim(name)
            self._summaries[name] = first + i, first + j
            self._partials[first + i, first + j] = partial
        if cors and not any(name in self.priors.used for name in cors.values()):
            self.priors.used[f"{self.name}.cor"] = (
                repr(matrix_prior(self.priors, self.name)) + f" {CENTRED}" * centred
            )
        return None if centred else units

    def latent(self, levels: int, mapping: Floats) -> Correlated:
        """The model of all the bars, whose reported effects are `mapping` times its own."""
        units = np.array(self._units)
        summaries = {self.priors.prefix + name: pair for name, pair in self._summaries.items()}
        parts = levels, tuple(self._sds), self._partials, units, mapping, summaries
        return Bartlett(*parts, self._scales) if self._scales else Correlated(*parts)

    def _add_wishart(
        self, sds: list[str], cors: dict[tuple[int, int], str], units: Floats
    ) -> Floats:
        """The entries of `Bartlett`, from which the reported parameters are derived."""
        first, degrees = len(self._sds), self.priors.defaults.wishart[len(sds)]
        spreads = (self.inputs.spread / units).tolist()
        for i, name in enumerate(sds):
            prior = GammaPrecision((degrees - len(sds) + 1 + i) / 2, 0.5)
            hidden = f"{self.priors.prefix}{name} (factor)"
            self._sds.append(Hyperparameter(hidden, prior, POSITIVE, spreads[i] / 2, False))
            self._summaries[name] = first + i, first + i
        for (i, j), name in cors.items():
            # An entry is standard normal, and the data put it near 1/spread: the scale evens that.
            self._summaries[name] = pair = first + i, first + j
            self._scales[pair] = scale = max(spreads[i], 1.0)
            self._partials[pair] = Hyperparameter(
                f"{self.priors.prefix}{name} (factor)", Normal(0, scale), REAL, 0, False
            )
        for name in (*sds, *cors.values()):
            self.priors.claim(name)
        self.priors.used[", ".join(sds)] = f"Wishart({degrees}, I) on the precision matrix"
        self._units += units.tolist()
        return units

    def _add_sds(self, names: list[str], units: Floats, direct: Bools, role: str) -> None:
        for name, unit, is_reported in zip(names, units.tolist(), direct, strict=True):
            spread = self.inputs.spread / unit
            if is_reported:
                sd = self.priors.sd(name, spread, role, also=self._all_sds)
            else:
                prior = self.priors.default(name, role, spread)
                hidden = f"{self.priors.prefix}{name} (centred)"
                sd = Hyperparameter(hidden, prior, start=spread / 2, reported=False)
                self.priors.claim(name)
                self.priors.used[name] = f"{prior!r} {CENTRED}"
            self._summaries[name] = (len(self._sds),) * 2
            self._sds.append(sd)
            self._units.append(unit)


def matrix_prior(priors: PriorTable, term: str) -> Prior:
    """The prior of a term's correlation matrix."""
    return priors.given(f"{term}.cor") or priors.default(f"{term}.cor", "correlations")


def partial_prior(priors: PriorTable, term: str, name: str, given: int, size: int) -> Prior:
    """The prior of a partial correlation with `given` effects held fixed."""
    if size == 2:
        return priors.given(name, f"{term}.cor") or matrix_prior(priors, term)
    prior = matrix_prior(priors, term)
    if not isinstance(prior, LKJ) or priors.given(name):
        if not priors.given(name, f"{term}.cor"):
            return LKJ(1)  # the preset has none, which `PriorTable.check` reports
        raise ModelError(
            f"The correlations of {size} effects constrain each other, so they take one prior "
            f"together: {{'{term}.cor': nl.LKJ(eta)}}."
        )
    return LKJ(prior.eta + (size - 2 - given) / 2)
