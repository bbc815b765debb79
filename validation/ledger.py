"""What the validation scripts share: their options, their tables and their exit status."""

import argparse
import io
from pathlib import Path

FIGURES = Path(__file__).resolve().parents[1] / "docs" / "figures"


class Ledger:
    """Prints each check as a row of a Markdown table, and counts the misses."""

    def __init__(self, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--quick", action="store_true", help="run less, and save no figures")
        self.quick = parser.parse_args().quick
        self.checks = self.misses = 0
        print(f"\n# {description.splitlines()[0]}")

    def table(self, title, *columns):
        print(f"\n## {title}\n\n| {' | '.join(columns)} | |\n{'|---' * (len(columns) + 1)}|")

    def row(self, passed, *cells):
        self.checks += 1
        self.misses += not passed
        shown = (f"{cell:.7g}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"| {' | '.join(shown)} | {'ok' if passed else 'MISS'} |", flush=True)

    def save(self, figure, name):
        """A quick run draws its figures too, but keeps the full run's in the docs."""
        FIGURES.mkdir(exist_ok=True)
        target = io.BytesIO() if self.quick else FIGURES / f"{name}.png"
        figure.savefig(target, dpi=100, metadata={"Software": None})

    def status(self):
        print(f"\n{self.checks - self.misses} of {self.checks} checks pass.")
        return int(bool(self.misses))
