"""Results as text and as HTML."""

import math
from abc import ABC, abstractmethod

from nestlap.results.report import Report


class Shown(ABC):
    """A result that shows one report, on a terminal and in a notebook."""

    @abstractmethod
    def _report(self) -> Report:
        """The result's sentences and tables."""

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def factor_text(log_bf: float, digits: int = 4) -> str:
    """A Bayes factor from its log, also where a float would overflow."""
    if abs(log_bf) < 700:
        return f"{math.exp(log_bf):.{digits}g}"
    exponent, fraction = divmod(log_bf / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+d}"
