"""The result that every JZS test gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nestlap.jzs.display import Report, Section, factor_text

_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Report):
    """The Bayes factor of `hypothesis` against `null`.

    `log_bf` is its natural log and `error` a cautious bound on that log's numerical error.
    """

    log_bf: Any
    error: Any
    hypothesis: str
    null: str
    title: str
    notes: tuple[str, ...]

    @property
    def bf(self) -> Any:
        """The Bayes factor; infinite past 1e308, where `log_bf` still holds it."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bf) if np.ndim(self.log_bf) else float(np.exp(self.log_bf))

    def _parts(self) -> list[str | Section]:
        heading = [self.title, f"H1: {self.hypothesis}", f"H0: {self.null}"]
        if np.ndim(self.log_bf):
            shown = zip(range(_MOST_SHOWN), np.ndenumerate(self.log_bf), strict=False)
            rows = [[str(list(at)), factor_text(value), f"{value:.4f}"] for _, (at, value) in shown]
            title = f"{len(rows)} of {self.log_bf.size:,} tests"
            return [*heading, Section(title, ["position", "BF10", "log BF10"], rows), *self.notes]
        digits = 6 if self.error < 1e-6 else 4
        result = (
            f"BF10 = {factor_text(self.log_bf, digits)}, BF01 = {factor_text(-self.log_bf, digits)}"
            f" (log BF10 = {self.log_bf:.{digits}f} ± {self.error:.0e})"
        )
        return [*heading, result, *self.notes]
