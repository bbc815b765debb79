"""The posterior that INLA gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.errors import listing
from nestlap.inla import LatentMarginals, Posterior
from nestlap.joint import Term
from nestlap.quadrature import Marginal
from nestlap.results.diagnostics import Diagnostics
from nestlap.results.report import Report
from nestlap.results.result import Evidence, Result, summary_frame
from nestlap.results.specification import Specification


@dataclass(frozen=True)
class FitEvidence(Evidence):
    """`integration` sums over the points θ; `gaussian` is Laplace's formula, summed over modes."""

    integration: float
    gaussian: float


@dataclass(frozen=True)
class Mode:
    """A local maximum of the hyperparameters' posterior, on their unconstrained scale."""

    #: Its share of the posterior.
    mass: float
    hyperparameters: dict[str, float]
    log_evidence_gaussian: float


class Fit(Result):
    """Made by `nl.fit` or `Model.fit`."""

    def __init__(self, model: Specification, posterior: Posterior) -> None:
        super().__init__(model)
        self.posterior = posterior

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.model, self.posterior)

    @cached_property
    def log_evidence(self) -> FitEvidence:
        """The log marginal likelihood; its error covers integration and approximation."""
        posterior = self.posterior
        error = posterior.accuracy.integration_error + posterior.accuracy.approximation_error
        gaussian = float(np.logaddexp.reduce([peak.log_mass for peak in posterior.peaks]))
        return FitEvidence(posterior.rule.log_mass, error, posterior.rule.log_mass, gaussian)

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The modes of the hyperparameter posterior, heaviest first."""
        peaks, modes = self.posterior.peaks, []
        for peak, mass in zip(peaks, self.posterior.rule.shares(peaks), strict=True):
            values = {k: float(v[0]) for k, v in self.model.reported(peak.point[None]).items()}
            modes.append(Mode(float(mass), values, peak.log_mass))
        return tuple(sorted(modes, key=lambda mode: -mode.mass))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """How the fit went, and what doubts remain."""
        return Diagnostics(self.model, self.posterior)

    @cached_property
    def _marginals(self) -> LatentMarginals:
        return LatentMarginals(self.posterior)

    def _hyperparameter(self, name: str) -> Marginal:
        return self.posterior.hyperparameter(name)

    def _element(self, term: Term, position: int) -> Marginal:
        return self._marginals.marginal(self.model.joint.elements(term).take(np.array([position])))

    def _term_summary(self, term: Term) -> Floats:
        return self._marginals.summary(self.model.joint.elements(term))

    def predict(self) -> pd.DataFrame:
        """The linear predictor of the fitted rows."""
        joint = self.model.joint
        figures = self._marginals.summary(joint.all_rows, joint.given_offset)
        return summary_frame(figures, self.model.index)

    def _report(self) -> Report:
        report, evidence = self._posterior_report("INLA fit"), self.log_evidence
        lines = [
            f"Log evidence: {evidence.value:.3f} ± {evidence.error:.2g} "
            f"(Gaussian variant {evidence.gaussian:.3f})"
        ]
        if improper := list(self.model.improper):
            lines.append(
                f"It is comparable only with models that share the improper prior on {listing(improper)}."
            )
        if leaning := self.diagnostics.leaning():
            lines.append(f"The data leave {listing(leaning)} leaning on the priors.")
        report.paragraph(*lines)
        if len(self.modes) > 1:
            report.paragraph(
                f"The posterior has {len(self.modes)} modes, and all figures average over them. "
                "This usually means that a prior disagrees with the data."
            )
            rows = [{"mass": mode.mass, **mode.hyperparameters} for mode in self.modes]
            report.table("Modes", pd.DataFrame(rows, range(1, len(rows) + 1)))
        report.paragraph(*(f"Doubt: {doubt}" for doubt in self.diagnostics.doubts))
        return report
