"""The result of maximum likelihood."""

import math

import numpy as np
import pandas as pd

from nestlap.errors import listing
from nestlap.ml import Maximum
from nestlap.results.report import Report, Shown
from nestlap.results.specification import Specification

#: A standard error above this on the scale θ means that the estimate has run to a boundary.
_UNDETERMINED = 10.0


class LikelihoodFit(Shown):
    """Made by `Model.fit_ml`."""

    def __init__(self, model: Specification, maximum: Maximum, reml: bool) -> None:
        self.model, self._maximum, self.reml = model, maximum, reml
        #: Fully normalised; the restricted log likelihood under REML.
        self.log_likelihood = maximum.log_likelihood
        #: How many coefficients and hyperparameters were estimated.
        self.parameters = maximum.parameters
        self.aic = 2 * self.parameters - 2 * self.log_likelihood
        self.bic = self.parameters * math.log(model.observations) - 2 * self.log_likelihood

    def summary(self) -> pd.DataFrame:
        """Estimates and standard errors. An estimate on a boundary has no standard error: NaN."""
        maximum, step = self._maximum, 1e-5
        steps = step * np.eye(len(maximum.theta) + 1, len(maximum.theta), -1)
        values = np.array([*self.model.reported(maximum.theta + steps).values()])
        values = values.reshape(-1, len(steps))
        slopes = (values[:, 1:] - values[:, :1]) / step
        errors = np.sqrt(np.vecdot(slopes @ maximum.theta_covariance, slopes))
        lost = maximum.theta_covariance.diagonal() > _UNDETERMINED**2
        errors[(slopes[:, lost] != 0).any(axis=1)] = np.nan
        columns = {
            "estimate": np.append(maximum.coefficients, values[:, 0]),
            "se": np.append(np.sqrt(maximum.covariance.diagonal()), errors),
        }
        return pd.DataFrame(columns, self.model.summary_names)

    def _report(self) -> Report:
        table, fixed = self.summary(), len(self._maximum.coefficients)
        report = Report(f"{'REML' if self.reml else 'Maximum likelihood'}: {self.model.title}")
        report.paragraph(self.model.description, *self.model.notes)
        report.table("Fixed effects", table.iloc[:fixed])
        report.table("Hyperparameters", table.iloc[fixed:])
        report.paragraph(
            f"Log likelihood {self.log_likelihood:.4f}, AIC {self.aic:.4f}, BIC {self.bic:.4f}"
        )
        if len(lost := table.index[table["se"].isna()]):
            report.paragraph(
                f"On a boundary, and so without a standard error: {listing(list(lost))}."
            )
        return report
