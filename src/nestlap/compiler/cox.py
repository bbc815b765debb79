"""Cox regression, as a hazard that is constant within intervals and smooth between them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Matrix
from nestlap.compiler.intervals import Division
from nestlap.compiler.parts import Block, ElementNames, Expansion
from nestlap.compiler.prior_table import PriorTable
from nestlap.compiler.structured.call import weak_sd
from nestlap.formula import Scope
from nestlap.joint.term import Term
from nestlap.latent import Structured, random_walk
from nestlap.latent.walks import slope_report
from nestlap.tables import Table


@dataclass(frozen=True, eq=False)
class Baseline(Block):
    """The log baseline hazard between `edges`. It sums to zero, and new rows leave it out."""

    term: Term
    edges: Floats

    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        return self.term, sparse.csr_array((len(scope.table), self.term.latent.size))


def divided(y: Floats, table: Table, priors: PriorTable) -> Division:
    """The pieces, and an interval for each row with an event. Whole weights are tied rows."""
    rows = np.arange(len(table))
    whole = table.weights is None or not (table.weights % 1).any()
    rows = rows[table.counted if whole else table.observed]
    events = rows[y[1, rows] == 1]
    edges, intervals = priors.defaults.cox_division(y[0, events], y[0, rows].max())
    firsts = np.diff(events, prepend=-1) > 0
    return Division(edges, None if intervals is None else intervals[:, firsts])


def expand(y: Floats, division: Division, priors: PriorTable) -> Expansion:
    """One row for each piece that each row spends at risk; one in all if its time is missing.

    An event that is known only to an interval gets a further row, for that interval. The baseline
    is a second-order walk in log time, so it shrinks toward a Weibull hazard.
    """
    edges, known = division.edges, np.isfinite(y[0])
    survived, loose = y[0].copy(), known & (y[1] == 1) & (division.intervals is not None)
    if division.intervals is not None:
        survived[loose] = division.intervals[0]
    counts = np.where(known, np.searchsorted(edges, survived), 1) + loose
    rows, last = np.repeat(np.arange(len(known)), counts), np.cumsum(counts) - 1
    piece = np.arange(len(rows)) - (last + 1 - counts)[rows]
    piece[last[loose]] = np.searchsorted(edges, survived[loose], side="right") - 1
    at_risk, happened = (
        np.minimum(survived[rows], edges[piece + 1]) - edges[piece],
        np.zeros(len(rows)),
    )
    happened[last] = y[1]
    if division.intervals is not None:
        at_risk[last[loose]] = division.intervals[1] - division.intervals[0]

    knots = np.log((edges[:-1] + edges[1:]) / 2)
    sd = priors.sd("baseline.sd", 0.5, role="baseline.sd")
    slope_sd = weak_sd(priors, "baseline.slope", 1.0, knots.std())
    latent = Structured(random_walk(knots, 2, slope_sd=slope_sd), sd)
    report = slope_report(knots, np.arange(len(knots)))[:, : latent.size]
    picks = sparse.csr_array((1.0 * known[rows], piece, np.arange(len(rows) + 1)))
    names = ElementNames("baseline", [f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)])
    baseline = Baseline(Term("baseline", picks @ report, latent, names, report), edges)
    return Expansion(rows, np.stack([at_risk, happened]), np.zeros(len(rows)), (baseline,))
