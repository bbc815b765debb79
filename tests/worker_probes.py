"""A likelihood that reports from, and kills, the worker processes that it is sent to."""

import os
from dataclasses import dataclass

import nestlap as nl


@dataclass(frozen=True)
class ProbedPoisson(nl.likelihoods.Poisson):
    parent: int
    log: str
    marker: str

    def __setstate__(self, state):
        self.__dict__.update(state)
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)

    def derivatives(self, y, eta):
        if os.getpid() != self.parent and not os.path.exists(self.marker):
            open(self.marker, "w").close()
            os._exit(1)
        return super().derivatives(y, eta)
