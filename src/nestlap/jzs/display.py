"""Results as text and as HTML."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    """A titled table of text. The first column holds labels, and the others numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        """The table in columns, with long labels last so that they push no number aside."""
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for label, *cells in rows:
            figures = "  ".join(map(str.rjust, cells, widths[1:]))
            short = widths[0] <= 44
            lines.append(f"  {label:{widths[0]}}  {figures}" if short else f"  {figures}  {label}")
        return "\n".join(["", self.title, *(line.rstrip() for line in lines), ""])

    def html(self) -> str:
        """The table, with all of its text escaped."""

        def line(row: Sequence[str], tag: str) -> str:
            label, *cells = map(html.escape, row)
            figures = "".join(f"<{tag}>{cell}</{tag}>" for cell in cells)
            return f'<tr><{tag} style="text-align:left">{label}</{tag}>{figures}</tr>'

        body = "".join(line(row, "td") for row in self.rows)
        head = (
            f"<caption>{html.escape(self.title)}</caption><thead>{line(self.header, 'th')}</thead>"
        )
        return f"<table>{head}<tbody>{body}</tbody></table>"


class Report(ABC):
    """A result that shows itself, on a terminal and in a notebook, from one list of parts."""

    @abstractmethod
    def _parts(self) -> list[str | Section]:
        """A heading, then sentences and tables."""

    def __repr__(self) -> str:
        text = "\n".join(part if isinstance(part, str) else part.text() for part in self._parts())
        return text.replace("\n\n\n", "\n\n").rstrip()

    def _repr_html_(self) -> str:
        heading, *parts = (
            f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.html()
            for part in self._parts()
        )
        return f'<div><div style="font-weight:bold">{heading}</div>{"".join(parts)}</div>'


def factor_text(log_bf: float, digits: int = 4) -> str:
    """A Bayes factor from its log, also where a float would overflow."""
    if math.isnan(log_bf):
        return "-"
    if abs(log_bf) < 700:
        return f"{math.exp(log_bf):.{digits}g}"
    exponent, fraction = divmod(log_bf / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+d}"
