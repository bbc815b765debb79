"""A fit held against MCMC."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.errors import listing
from nestlap.mcmc.convergence import standard_error
from nestlap.plots.validation import overlay
from nestlap.quadrature import Marginal
from nestlap.quadrature.marginal import QUANTILES
from nestlap.results.report import Report, Shown
from nestlap.results.result import Result
from nestlap.results.sample import WATCHED, Sample

#: In posterior sds: for a mean, an sd, and a quantile.
TOLERANCES = (0.05, 0.05, 0.1)
#: A difference counts only past its tolerance plus this many Monte Carlo errors.
_ERRORS = 3
_COLUMNS = ["fit", "mcmc", "mcse", "difference_sd", "difference_mcse", "score"]
_EVIDENCE = ("log evidence", "value")


class Validation(Shown):
    """Made by `Fit.validate`, or from a fit and a sample of the same model.

    `table` has a row for each parameter and statistic: both answers, the Monte Carlo error, and
    the fit's difference from MCMC in posterior sds and in Monte Carlo errors. A `score` above 1
    is past the tolerance. `verdict` is "agree", "disagree", or "undecided" when the sampler fails
    its own checks.
    """

    def __init__(self, fit: Result, sample: Sample) -> None:
        self.fit, self.sample = fit, sample
        rows = {_EVIDENCE: self._evidence()}
        for name, draws in sample.chains(sample.watched(WATCHED)).items():
            if np.ptp(draws):
                found = _differences(fit.marginal(name), sample.marginal(name), draws)
                rows |= {(name, statistic): row for statistic, row in found.items()}
        index = pd.MultiIndex.from_tuples(rows, names=["parameter", "statistic"])
        self.table = pd.DataFrame(list(rows.values()), index, _COLUMNS)
        if sample.diagnostics.doubts:
            self.verdict = "undecided"
        else:
            self.verdict = "agree" if (self.table["score"] <= 1).all() else "disagree"

    @property
    def agrees(self) -> bool:
        return self.verdict == "agree"

    def plot(self, names: Iterable[str] | str | None = None, ax: Any = None) -> Any:
        """The fit's densities over histograms of the draws; by default, the summary's first 24."""
        chains = self.sample.chains(self.fit.model.summary_names[:24] if names is None else names)
        return overlay({name: self.fit.marginal(name) for name in chains}, chains, ax)

    def _evidence(self) -> list[float]:
        ours, theirs = self.fit.log_evidence, self.sample.log_evidence
        tolerance = 0.05 + 0.0005 * self.fit.model.observations
        row = _row(ours.value, theirs.value, theirs.error, 1, tolerance)
        row[_COLUMNS.index("difference_sd")] = math.nan  # it has no posterior sd
        return row

    def _conclusion(self) -> list[str]:
        scores = self.table["score"].fillna(math.inf).sort_values(ascending=False)
        if self.verdict == "undecided":
            doubts = self.sample.diagnostics.doubts
            return ["No verdict: the sampler failed its own checks.", *doubts]
        if self.verdict == "agree":
            return [
                f"The fit agrees with MCMC: all {len(scores)} figures are within tolerance, the "
                f"furthest at {scores.iloc[0]:.0%} of it."
            ]
        missed = [" ".join(key) for key in scores.index[scores > 1]]
        return [
            f"The fit disagrees with MCMC, by up to {scores.iloc[0]:.1f} times the tolerance, in "
            f"{listing(missed)}. Use the sample for this model: it is this result's `.sample`."
        ]

    def _report(self) -> Report:
        model, table = self.fit.model, self.table
        report = Report(f"Fit against MCMC: {model.title}")
        rows = {}
        for name in table.index.unique("parameter").intersection(model.summary_names, sort=False):
            own = table.loc[name].reindex(["mean", "sd", *(f"q{p}" for p in QUANTILES)])
            worst = own["score"].fillna(-1).idxmax()
            rows[name] = {
                f"{statistic} {side}": own.loc[statistic, side]
                for statistic in ("mean", "sd")
                for side in ("fit", "mcmc")
            } | {
                "furthest": worst,
                "by sds": f"{own.loc[worst, 'difference_sd']:+.3f}",
                "by mcse": f"{own.loc[worst, 'difference_mcse']:+.1f}",
            }
        # Only a moment that does not exist has no row.
        shown = pd.DataFrame.from_dict(rows, orient="index").astype(object)
        report.table("Parameter", shown.fillna("-"))
        evidence = table.loc[_EVIDENCE]
        report.paragraph(
            f"Log evidence: {evidence['fit']:.3f} against {evidence['mcmc']:.3f} ± "
            f"{evidence['mcse']:.2g}",
            self.sample.diagnostics.overview(),
        )
        report.paragraph(*self._conclusion())
        return report


def _differences(ours: Marginal, theirs: Marginal, draws: Floats) -> dict[str, list[float]]:
    """A quantile's unit is the spread on its own side, so that skewed tails are judged fairly."""
    rows, (low, median, high) = {}, np.quantile(draws, QUANTILES)
    # An average of draws has a Monte Carlo error only if twice its moment exists.
    if theirs.tail_index > 2:
        error = standard_error(draws, "mean")
        rows["mean"] = _row(ours.mean(), theirs.mean(), error, theirs.std(), TOLERANCES[0])
    if theirs.tail_index > 4:
        error = standard_error(draws, "sd")
        rows["sd"] = _row(ours.std(), theirs.std(), error, theirs.std(), TOLERANCES[1])
    widths = np.array([median - low, (high - low) / 2, high - median]) / 1.96
    for p, value, width in zip(QUANTILES, (low, median, high), widths, strict=True):
        error = standard_error(draws, "quantile", p)
        rows[f"q{p}"] = _row(ours.ppf(p), value, error, width, TOLERANCES[2])
    return rows


def _row(fit: float, mcmc: float, error: Any, unit: float, tolerance: float) -> list[float]:
    difference, error = np.float64(fit - mcmc), float(error)
    with np.errstate(all="ignore"):  # chains that never moved have no spread
        score = abs(difference) / (tolerance * unit + _ERRORS * error)
        return [float(v) for v in (fit, mcmc, error, difference / unit, difference / error, score)]
