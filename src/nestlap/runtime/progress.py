"""A progress bar that appears only once a job has run for a while in front of a person."""

import sys
import time
from typing import Any

_PATIENCE = 2.0


class Progress:
    """Counts finished work. Use it as a context manager, so that the bar is cleared."""

    def __init__(self, unit: str = "points") -> None:
        self._unit, self._stage, self._done = unit, "", 0
        self._bar: Any = None
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = time.monotonic() + _PATIENCE if watched else float("inf")

    def stage(self, name: str) -> None:
        self._stage = name
        if self._bar is not None:
            self._bar.set_description(name)

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._stage, initial=self._done, unit=f" {self._unit}", leave=False
            )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
