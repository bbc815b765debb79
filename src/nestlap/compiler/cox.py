"""Cox regression, as a hazard that is constant within intervals and smooth between them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from nestlap.arrays import Bools, Floats, Ints, Matrix
from nestlap.compiler.intervals import Division
from nestlap.compiler.parts import Block, ElementNames, Expansion, Request
from nestlap.compiler.prior_table import PriorTable
from nestlap.compiler.structured.call import weak_sd
from nestlap.formula import Scope
from nestlap.formula.variables import FactorVariable
from nestlap.joint.term import Term
from nestlap.latent import IID, Kronecker, LatentModel, Structured, random_walk
from nestlap.latent.walks import slope_report
from nestlap.tables import Table


@dataclass(frozen=True, eq=False)
class Baseline(Block):
    """The log baseline hazard between `edges`. It sums to zero, and new rows leave it out.

    With `strata`, each piece has an element for every stratum.
    """

    term: Term
    edges: Floats
    strata: FactorVariable | None = None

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


def expand(y: Floats, division: Division, request: Request) -> Expansion:
    """One row for each piece that each row spends at risk; one in all if its time is missing.

    An event that is known only to an interval gets a further row, for that interval.
    """
    edges, known = division.edges, np.isfinite(y[0])
    entry = np.zeros(len(known)) if request.entry is None else np.where(known, request.entry, 0)
    survived, loose = y[0].copy(), known & (y[1] == 1) & (division.intervals is not None)
    if division.intervals is not None:
        survived[loose] = division.intervals[0]
        _rejoin(entry, survived, loose, known & (y[1] == 0), request)
        survived[loose] = np.maximum(survived, entry)[loose]
    first = np.searchsorted(edges, entry, side="right") - 1
    counts = np.where(survived > entry, np.searchsorted(edges, survived) - first, 0)
    counts = np.maximum(counts + loose, 1)
    rows, last = np.repeat(np.arange(len(known)), counts), np.cumsum(counts) - 1
    piece = np.arange(len(rows)) - (last + 1 - counts - first)[rows]
    piece[last[loose]] = np.searchsorted(edges, survived[loose], side="right") - 1
    at_risk = np.minimum(survived[rows], edges[piece + 1]) - np.maximum(entry[rows], edges[piece])
    at_risk[at_risk <= 0] = 1e-30 * edges[-1]  # a row that has handed on all of its time
    happened = np.zeros(len(rows))
    happened[last] = y[1]
    if division.intervals is not None:
        at_risk[last[loose]] = division.intervals[1] - survived[loose]
    baseline = _baseline(edges, rows, piece, known, request)
    return Expansion(rows, np.stack([at_risk, happened]), np.zeros(len(rows)), (baseline,))


def _rejoin(
    entry: Floats, survived: Floats, loose: Bools, censored: Bools, request: Request
) -> None:
    """Undo splits that fall within an event's interval, so that they do not narrow it.

    The event's row takes that time over from a like row that ends where it begins.
    """
    if not len(late := np.flatnonzero(loose & (entry > survived))):
        return
    table = request.scope.table
    times = {name for e in request.times for name in e.columns(table, request.scope.context)}
    others = {name: c.values for name, c in table.columns.items() if name not in times}
    alike = pd.util.hash_pandas_object(pd.DataFrame(others | {"": request.offset}), index=False)
    kind, ending = alike.to_numpy(), defaultdict(list)
    for row in np.flatnonzero(censored):
        ending[kind[row], survived[row]].append(row)
    for row in late:
        while entry[row] > survived[row] and (before := ending[kind[row], entry[row]]):
            earlier = before.pop()
            entry[row] = survived[earlier] = max(entry[earlier], survived[row])


def _baseline(edges: Floats, rows: Ints, piece: Ints, known: Bools, request: Request) -> Baseline:
    """A second-order walk in log time, so that it shrinks toward a Weibull hazard."""
    knots, priors = np.log((edges[:-1] + edges[1:]) / 2), request.priors
    sd = priors.sd("baseline.sd", 0.5, role="baseline.sd")
    slope_sd = weak_sd(priors, "baseline.slope", 1.0, knots.std())
    latent: LatentModel = Structured(random_walk(knots, 2, slope_sd=slope_sd), sd)
    report = slope_report(knots, np.arange(len(knots)))[:, : latent.size]
    axes: list[Sequence[str]] = [[f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)]]
    strata = None
    if request.strata:
        labels = request.scope.labels(request.strata)
        strata = FactorVariable.learn(request.strata, labels, request.scope)
        latent, piece = Kronecker(latent, IID(strata.width, sd)), piece * strata.width
        piece += strata.codes(request.scope)[rows]
        report = sparse.kron(report, sparse.eye_array(strata.width), format="csr")
        axes.append(strata.levels)
    # Rows without a time take a last, empty line.
    lines = sparse.csr_array(report).sorted_indices()
    lines.resize(report.shape[0] + 1, latent.size)
    design = lines[np.where(known[rows], piece, report.shape[0])]
    term = Term("baseline", design, latent, ElementNames("baseline", *axes), report)
    return Baseline(term, edges, strata)
