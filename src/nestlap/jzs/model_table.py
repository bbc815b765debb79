"""The result of comparing a whole set of models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats, log_sum_exp
from nestlap.errors import ModelError
from nestlap.jzs.display import factor_text
from nestlap.jzs.model_sets import ModelSet
from nestlap.jzs.quadrature import Estimate
from nestlap.results.report import Report, Shown

_MOST_SHOWN, _MOST_SPELT_OUT = 20, 4


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable(Shown):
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
        differing = sorted({*terms} ^ {*reference})
        if self._set.kind == "top":
            return f"without {self._names[differing[0]]}"
        if len(differing) <= _MOST_SPELT_OUT:
            return " + ".join(self._names[term] for term in differing)
        # A term with all of its lower orders is written as a product, a*b, and stands for them.
        sets = {term: self._set.terms[term] for term in terms}
        whole = [s for s in sets.values() if sum(t <= s for t in sets.values()) == 2 ** len(s) - 1]
        return " + ".join(
            self._names[term].replace(":", "*" if sets[term] in whole else ":")
            for term in differing
            if not any(sets[term] < other for other in whole)
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        log_bf, total = self._log_bf, len(self._log_bf)
        best = np.argsort(-log_bf, kind="stable")[:_MOST_SHOWN]
        models = {
            "BF10": map(factor_text, log_bf[best]),
            "log BF10": map("{:.3f}".format, log_bf[best]),
            "P(M | data)": map("{:.3f}".format, self._probabilities[best]),
        }
        heading = "Models" if total == len(best) else f"The best {len(best)} of {total:,} models"
        tables = {heading: _cells(models, map(self._label, best))}
        if self._set.is_exhaustive:
            terms = {
                "BF (all)": map(factor_text, self.inclusion["log_bf_all"]),
                "BF (matched)": map(factor_text, self.inclusion["log_bf_matched"]),
                "P(in)": map("{:.3f}".format, self.inclusion["prior_probability"]),
                "P(in | data)": map("{:.3f}".format, self.inclusion["probability"]),
            }
            tables["Inclusion"] = _cells(terms, self.inclusion.index)
        return tables

    def _report(self) -> Report:
        report = Report(self.title)
        report.paragraph(f"Each model is compared with {self.null}")
        for heading, table in self._tables().items():
            report.table(heading, table)
        accuracy = f"Numerical error of each log BF: within {self._estimate.error.max():.0e}."
        report.paragraph(*self.notes, accuracy)
        return report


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

    def _tables(self) -> dict[str, pd.DataFrame]:
        try:
            table = self.classical
        except ModelError:
            return super()._tables()
        headings = {"sum_sq": "sum of squares", "F": "F", "p": "p", "generalised_eta_sq": "gen. η²"}
        columns = {"df": map(str, table["df"])} | {
            heading: ["" if np.isnan(x) else f"{x:.5g}" for x in table[name]]
            for name, heading in headings.items()
        }
        return super()._tables() | {"Classical": _cells(columns, table.index)}


def _cells(columns: Mapping[str, Iterable[str]], labels: Iterable[str]) -> pd.DataFrame:
    return pd.DataFrame({name: list(cells) for name, cells in columns.items()}, list(labels))
