"""Cox regression, as a hazard that is constant within intervals and smooth between them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Matrix
from nestlap.compiler.parts import Block, ElementNames, Expansion
from nestlap.compiler.prior_table import PriorTable
from nestlap.compiler.structured.call import weak_sd
from nestlap.formula import Scope
from nestlap.joint.term import Term
from nestlap.latent import Structured, random_walk
from nestlap.latent.walks import slope_report


@dataclass(frozen=True, eq=False)
class Baseline(Block):
    """The log baseline hazard between `edges`. It sums to zero, and new rows leave it out."""

    term: Term
    edges: Floats

    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        return self.term, sparse.csr_array((len(scope.table), self.term.latent.size))


def expand(y: Floats, priors: PriorTable) -> Expansion:
    """One row for each interval that each row spends at risk; one in all if its time is missing.

    The baseline is a second-order walk in log time, so it shrinks toward a Weibull hazard.
    """
    time, event = y
    edges = priors.defaults.cox_edges(time[np.isfinite(time) & (event == 1)], np.nanmax(time))
    known = np.isfinite(time)
    counts = np.where(known, np.searchsorted(edges, time), 1)
    rows = np.repeat(np.arange(len(time)), counts)
    interval = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    at_risk = np.minimum(time[rows], edges[interval + 1]) - edges[interval]
    happened = event[rows] * (interval == counts[rows] - 1)

    knots = np.log((edges[:-1] + edges[1:]) / 2)
    sd = priors.sd("baseline.sd", 0.5, role="baseline.sd")
    slope_sd = weak_sd(priors, "baseline.slope", 1.0, knots.std())
    latent = Structured(random_walk(knots, 2, slope_sd=slope_sd), sd)
    report = slope_report(knots, np.arange(len(knots)))[:, : latent.size]
    picks = sparse.csr_array((1.0 * known[rows], interval, np.arange(len(rows) + 1)))
    names = ElementNames("baseline", [f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)])
    baseline = Baseline(Term("baseline", picks @ report, latent, names, report), edges)
    return Expansion(rows, np.stack([at_risk, happened]), np.zeros(len(rows)), (baseline,))
