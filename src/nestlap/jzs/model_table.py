"""The result of comparing a whole set of models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.errors import ModelError
from nestlap.jzs.display import Report, Section, factor_text
from nestlap.jzs.model_sets import ModelSet
from nestlap.jzs_quadrature import Estimate
from nestlap.jzs_quadrature.rules import log_sum_exp

_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable(Report):
    """Bayes factors of many models against one, whose formula is `null`."""

    title: str
    null: str
    notes: tuple[str, ...]
    _names: Sequence[str]
    _set: ModelSet
    _estimate: Estimate

    @cached_property
    def models(self) -> pd.DataFrame:
        """A row for each model but the null, best first.

        `terms` is a tuple of its fixed terms, `log_bf` its log Bayes factor against the null,
        `error` a bound on that, and `probability` its posterior probability if the table's models
        and the null were equally probable beforehand.
        """
        log_bf, error = self._estimate
        order = np.argsort(-log_bf, kind="stable")
        terms = np.fromiter((self._terms(model) for model in order), object, len(order))
        with np.errstate(over="ignore"):
            bf = np.exp(log_bf[order])
        columns = {"terms": terms, "log_bf": log_bf[order], "error": error[order], "bf": bf}
        return pd.DataFrame(columns | {"probability": self._probabilities[order]}, copy=False)

    @cached_property
    def inclusion(self) -> pd.DataFrame:
        """A row for each tested term: the mean Bayes factor with it over the mean without it.

        `log_bf_all` averages over every model. `log_bf_matched` leaves out those with a higher
        interaction of the term, or without one of its lower orders.
        """
        if not self._set.is_exhaustive:
            raise ModelError(
                f"With models={self._set.kind!r} each row already tests one term. Inclusion Bayes "
                "factors average over models='withmain' or 'all'."
            )
        rows = self._set.inclusion(self._log_bf)
        return pd.DataFrame(
            list(rows.values()),
            index=pd.Index([self._names[term] for term in rows], name="term"),
            columns=["log_bf_all", "log_bf_matched", "prior_probability", "probability"],
        )

    @property
    def _log_bf(self) -> Floats:
        return np.append(self._estimate.log_bf, 0)

    @cached_property
    def _probabilities(self) -> Floats:
        return np.exp(self._log_bf - log_sum_exp(self._log_bf))

    def _terms(self, model: int) -> tuple[str, ...]:
        return tuple(self._names[term] for term in self._set.models[model])

    def _label(self, model: int) -> str:
        terms, reference = self._set.models[model], self._set.models[-1]
        if terms == reference:
            return "(full model)" if self._set.kind == "top" else "(null model)"
        differing = " + ".join(self._names[term] for term in sorted({*terms} ^ {*reference}))
        return f"without {differing}" if self._set.kind == "top" else differing

    def _sections(self) -> list[Section]:
        log_bf, total = self._log_bf, len(self._log_bf)
        rows = [
            [
                self._label(i),
                factor_text(log_bf[i]),
                f"{log_bf[i]:.3f}",
                f"{self._probabilities[i]:.3f}",
            ]
            for i in np.argsort(-log_bf, kind="stable")[:_MOST_SHOWN]
        ]
        shown = "Models" if total == len(rows) else f"The best {len(rows)} of {total:,} models"
        title = f"{shown}, against {self.null}"
        sections = [Section(title, ["terms", "BF10", "log BF10", "P(M | data)"], rows)]
        if self._set.is_exhaustive:
            rows = [
                [
                    str(term),
                    factor_text(every),
                    factor_text(matched),
                    f"{prior:.3f}",
                    f"{after:.3f}",
                ]
                for term, every, matched, prior, after in self.inclusion.itertuples()
            ]
            header = ["term", "BF (all)", "BF (matched)", "P(in)", "P(in | data)"]
            sections.append(Section("Inclusion Bayes factors", header, rows))
        return sections

    def _parts(self) -> list[str | Section]:
        accuracy = f"Numerical error of each log BF: at most {self._estimate.error.max():.0e}."
        return [self.title, *self._sections(), *self.notes, accuracy]


@dataclass(frozen=True, eq=False, repr=False)
class AnovaTable(ModelTable):
    """A table of factorial models, with the classical analysis of a balanced design."""

    _classical: Callable[[], pd.DataFrame]

    @cached_property
    def classical(self) -> pd.DataFrame:
        """`df`, `sum_sq`, `mean_sq`, `F`, `p` and `generalised_eta_sq` of each term.

        Each term is followed by, and names in `error_term`, the stratum that it is tested against.
        An unbalanced design has no such table, and raises an error that says why.
        """
        return self._classical()

    def _sections(self) -> list[Section]:
        try:
            table = self.classical
        except ModelError:
            return super()._sections()
        rows = [
            [str(row.Index), str(row.df), f"{row.sum_sq:.5g}"]
            + ["" if np.isnan(x) else f"{x:.4g}" for x in (row.F, row.p, row.generalised_eta_sq)]
            for row in table.itertuples()
        ]
        header = ["term", "df", "sum of squares", "F", "p", "generalised η²"]
        return [*super()._sections(), Section("Classical analysis of variance", header, rows)]
