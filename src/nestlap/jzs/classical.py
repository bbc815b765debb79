"""The F tests of a balanced design, with an error stratum for each within-subject term."""

import math
from collections.abc import Sequence

import pandas as pd
from scipy import special

from nestlap.errors import ModelError
from nestlap.formula.jzs_coding import Effects, RandomEffects
from nestlap.jzs.quadrature import Design
from nestlap.jzs.study import Study, Term
from nestlap.jzs.subjects import subject_terms

COLUMNS = ["df", "sum_sq", "mean_sq", "F", "p", "generalised_eta_sq", "error_term"]


def classical_table(
    study: Study, fixed: Sequence[Effects], random: Sequence[RandomEffects]
) -> pd.DataFrame:
    """The table of R's aov(y ~ ... + Error(ID/within)), with no correction for sphericity.

    Generalised η² is SS / (SS + the SS of every error stratum), which takes all factors to be
    manipulated (Olejnik and Algina, 2003).
    """
    if any(term.has_covariate for term in fixed) or len({term.factors for term in random}) > 1:
        raise ModelError(
            "The classical table is for factors and at most one random factor, the subject. "
            "For F-like tests of this model, use nl.Model(...).fit_ml()."
        )
    errors = subject_terms(random[0], fixed, study.scope, highest=True) if random else []
    terms: list[Term] = [*fixed, *errors]
    design = Design(study.response, [study.block(term, 1) for term in terms])
    ranks, shares = design.strata.ranks, design.strata.squares
    squares = shares * (shares > 1e-28) * design.gram.length**2  # less is the rounding of zero
    hubs = design.strata.hubs(range(len(terms)))
    if hubs is None or (errors and min(hubs) < len(fixed)):
        raise ModelError(
            "The classical table needs a balanced design, with equally many observations in every "
            "cell and for every subject. Otherwise its sums of squares depend on their order."
        )
    if errors:
        strata = [
            (
                terms[hub].name,
                ranks[hub] - ranks[list(leaves)].sum(),
                squares[hub] - squares[list(leaves)].sum(),
                leaves,
            )
            for hub, leaves in hubs.items()
        ]
    else:
        share, df = design.strata.residual(list(hubs))
        strata = [("Residual", df, share * design.gram.length**2, tuple(hubs))]
    noise = sum(stratum[2] for stratum in strata)
    rows = {}
    for name, df, sum_sq, tested in strata:
        if df < 1 or sum_sq < 1e-13 * design.gram.length**2:
            raise ModelError(f"No variation is left in the stratum {name!r}, so F is undefined.")
        for i in tested:
            mean_sq = squares[i] / ranks[i]
            f = mean_sq / (sum_sq / df)
            p, eta_sq = special.fdtrc(ranks[i], df, f), squares[i] / (squares[i] + noise)
            rows[terms[i].name] = [ranks[i], squares[i], mean_sq, f, p, eta_sq, name]
        rows[name] = [df, sum_sq, sum_sq / df, math.nan, math.nan, math.nan, ""]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), COLUMNS)
