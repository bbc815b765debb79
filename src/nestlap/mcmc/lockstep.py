"""Evaluate the points of chains that run in separate threads as one batch."""

import threading
from queue import SimpleQueue

import numpy as np

from nestlap.arrays import Floats
from nestlap.mcmc.density import LogPosterior

_Answer = tuple[float, Floats] | BaseException


class Lockstep:
    """A small model's time goes to Python's calls, so four points cost little more than one.

    Each chain waits until all have asked, and the last to ask does the work. The batches depend
    on no timing, so a seed gives the same draws on every run.
    """

    def __init__(self, density: LogPosterior, chains: int) -> None:
        self._density, self._running = density, chains
        #: What the density raised, which nutpie would pass on only as text.
        self.failure: Exception | None = None
        self._lock = threading.Lock()
        self._waiting: dict[int, Floats] = {}
        self._answers: list[SimpleQueue[_Answer]] = [SimpleQueue() for _ in range(chains)]

    def value_and_gradient(self, chain: int, point: Floats) -> tuple[float, Floats]:
        with self._lock:
            self._waiting[chain] = point
            self._serve_if_complete()
        answer = self._answers[chain].get()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def leave(self, chains: int = 1) -> None:
        """Stop waiting for this many of the chains."""
        with self._lock:
            self._running -= chains
            self._serve_if_complete()

    def _serve_if_complete(self) -> None:
        if len(self._waiting) < max(self._running, 1):
            return
        chains = sorted(self._waiting)
        points = np.array([self._waiting.pop(chain) for chain in chains])
        try:
            with np.errstate(all="ignore"):
                values, gradients = self._density.evaluate(points, True)
            # nutpie reads each gradient as one run of memory.
            answers: list[_Answer] = list(zip(values, np.ascontiguousarray(gradients), strict=True))
        except Exception as error:  # every chain must hear of it, or the others wait for ever
            self.failure, answers = error, [error] * len(chains)
        for chain, answer in zip(chains, answers, strict=True):
            self._answers[chain].put(answer)
