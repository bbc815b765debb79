"""What a fit and a sample have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.joint import Term
from nestlap.posterior.power_tails import element_tail_indices
from nestlap.quadrature import SUMMARY_COLUMNS, Marginal
from nestlap.results.report import Report, Shown
from nestlap.results.specification import Specification

_COLUMNS = pd.Index(SUMMARY_COLUMNS)


@dataclass(frozen=True)
class Evidence:
    """The log marginal likelihood log p(y), with every normalising constant."""

    #: The best estimate.
    value: float
    error: float

    def __float__(self) -> float:
        return self.value


def summary_frame(figures: Floats, index: pd.Index) -> pd.DataFrame:
    """Figures of shape (columns, rows), which the frame takes over, as users see them."""
    return pd.DataFrame(figures.T, index=index, columns=_COLUMNS.copy(), copy=False)


class Result(Shown):
    """The posterior of a model."""

    def __init__(self, model: Specification) -> None:
        self.model = model

    @property
    @abstractmethod
    def log_evidence(self) -> Evidence:
        """The log marginal likelihood."""

    @abstractmethod
    def _hyperparameter(self, name: str) -> Marginal: ...

    @abstractmethod
    def _element(self, term: Term, position: int) -> Marginal: ...

    @abstractmethod
    def _term_summary(self, term: Term) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, elements)."""

    def _figures(self, term: Term) -> Floats:
        figures = self._term_summary(term)
        if term.latent.heavy_tails():
            figures[:2][element_tail_indices(self.model.joint, term) <= [[1], [2]]] = np.inf
        return figures

    @cached_property
    def _summary(self) -> Floats:
        columns = [self._figures(term) for term in self.model.fixed_terms]
        columns += [
            self._hyperparameter(n).summary()[:, None] for n in self.model.hyperparameter_names
        ]
        return np.concatenate([np.zeros((len(_COLUMNS), 0)), *columns], axis=1)

    def summary(self) -> pd.DataFrame:
        """The mean, sd, quantiles and mode of each fixed effect and hyperparameter.

        A moment that does not exist is infinite.
        """
        return summary_frame(self._summary.copy(), pd.Index(self.model.summary_names))

    def latent(self, term: str) -> pd.DataFrame:
        """The same columns as `summary`, for the elements of a term."""
        found = self.model.term(term)
        return summary_frame(self._figures(found), self.model.labels(found).copy())

    def marginal(self, name: str) -> Marginal:
        """The posterior of one coefficient, hyperparameter or element, such as `ID[3]`."""
        if name in self.model.hyperparameter_names:
            return self._hyperparameter(name)
        term, position = self.model.element(name)
        marginal = self._element(term, position)
        if term.latent.heavy_tails():
            marginal.tail_index = element_tail_indices(self.model.joint, term)[position]
        return marginal

    def _posterior_report(self, heading: str) -> Report:
        """The part of the printed summary that does not depend on how the posterior was found."""
        model, table = self.model, self.summary()
        report = Report(f"{heading}: {model.title}")
        report.paragraph(model.description, *model.notes)
        fixed = len(table) - len(model.hyperparameter_names)
        report.table("Fixed effects", table.iloc[:fixed])
        report.table("Hyperparameters", table.iloc[fixed:])
        if np.isinf(table.to_numpy()).any():
            report.paragraph("inf: the moment does not exist, because the tail is too heavy.")
        report.pairs("Priors", model.priors)
        return report
