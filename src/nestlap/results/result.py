"""What a fit and a sample have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.joint import Term
from nestlap.posterior.power_tails import element_tail_indices
from nestlap.quadrature import SUMMARY_COLUMNS, Marginal
from nestlap.results.columns import Columns, Mixtures
from nestlap.results.report import Report, Shown
from nestlap.results.specification import Specification
from nestlap.runtime.threads import one_blas_thread

_USUAL = Columns()


@dataclass(frozen=True)
class Evidence:
    """The log marginal likelihood log p(y), with every normalising constant."""

    #: The best estimate.
    value: float
    error: float

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class BayesFactor:
    """How many times more probable the data are under one model than under another."""

    log_bf: float
    #: Of `log_bf`.
    error: float

    @property
    def bf(self) -> float:
        """Infinite past the range of a float; `log_bf` never is."""
        return math.exp(self.log_bf) if self.log_bf < 709 else math.inf

    def __repr__(self) -> str:
        size = (
            f"{self.bf:.5g}" if abs(self.log_bf) < 700 else f"10^{self.log_bf / math.log(10):.1f}"
        )
        return f"Bayes factor {size} (log {self.log_bf:.4f} ± {self.error:.2g})"


def summary_frame(figures: Floats, index: pd.Index) -> pd.DataFrame:
    """Figures of shape (columns, rows), which the frame takes over, as users see them."""
    return _USUAL.frame(figures, index)


def _of_ratios(table: pd.DataFrame, exp: bool) -> pd.DataFrame:
    """A figure of an exponentiated table marks 1 as no effect."""
    table.attrs = {"quantity": "ratio", "null": 1} if exp else {}
    return table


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

    @abstractmethod
    def _term_mixtures(self, term: Term) -> Mixtures:
        """The distributions of its elements."""

    def _figures(self, term: Term, columns: Columns = _USUAL, exp: bool = False) -> Floats:
        if columns == _USUAL and not exp:
            figures = self._term_summary(term)
        else:
            count = len(self.model.labels(term))
            with one_blas_thread(), np.errstate(all="ignore"):
                figures = columns.of_mixtures(self._term_mixtures(term), count, exp)
        if term.latent.heavy_tails():
            # The exponential of a power tail has no moments at all.
            orders = [[1e9], [1e9]] if exp else [[1], [2]]
            figures[:2][element_tail_indices(self.model.joint, term) <= orders] = np.inf
        return figures

    @cached_property
    def _summary(self) -> Floats:
        columns = [self._figures(term) for term in self.model.fixed_terms]
        columns += [
            self._hyperparameter(n).summary()[:, None] for n in self.model.hyperparameter_names
        ]
        return np.concatenate([np.zeros((len(SUMMARY_COLUMNS), 0)), *columns], axis=1)

    def summary(
        self, level: float = 0.95, *, direction: bool = False, exp: bool = False
    ) -> pd.DataFrame:
        """The mean, sd, quantiles and mode of each fixed effect and hyperparameter.

        The outer quantiles hold the probability `level`. `direction` adds `p_direction`, the
        probability of the likelier sign. `exp` gives the fixed effects as ratios, under names such
        as `exp(x)`. A moment that does not exist is infinite.

        >>> fit = nl.fit("incidence ~ period", nl.datasets.cbpp(), family="binomial", trials="size")
        >>> odds_ratios = fit.summary(0.9, direction=True, exp=True)
        """
        model, columns = self.model, Columns(level, direction)
        if columns == _USUAL and not exp:
            return summary_frame(self._summary.copy(), pd.Index(model.summary_names))
        others = model.hyperparameter_names
        figures = [self._figures(term, columns, exp) for term in model.fixed_terms]
        figures += [columns.of_marginal(self._hyperparameter(name))[:, None] for name in others]
        names = [f"exp({n})" if exp and n not in others else n for n in model.summary_names]
        whole = np.hstack([np.zeros((len(columns.names), 0)), *figures])
        return _of_ratios(columns.frame(whole, pd.Index(names)), exp)

    def latent(
        self, term: str, level: float = 0.95, *, direction: bool = False, exp: bool = False
    ) -> pd.DataFrame:
        """The same columns as `summary`, for the elements of a term."""
        found, columns = self.model.term(term), Columns(level, direction)
        table = columns.frame(self._figures(found, columns, exp), self.model.labels(found).copy())
        return _of_ratios(table, exp)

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
