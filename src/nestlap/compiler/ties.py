"""Tied responses under Student's t, whose likelihood grows without limit as sigma and df fall."""

import math
import warnings

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import NestlapWarning
from nestlap.priors import Hyperparameter

#: A divergence that needs fewer degrees of freedom than this lies beyond any fit's reach.
_PLAUSIBLE_DF = 0.5


def rounding_sd(values: Floats, spread: float) -> float:
    """The noise that ties show rounding to have added: step/√12, for the finest gap as the step.

    A few ties are little evidence of that step, so it counts by the share of repeated values.
    """
    gaps, counts = _runs(values)
    repeated = 1 - len(counts) / len(values)
    return min(repeated * float(gaps.min(initial=spread * 1e3)) / math.sqrt(12), spread / 2)


def check_proper(values: Floats, sigma: Hyperparameter, df: Hyperparameter) -> None:
    """Warn of priors that leave infinite mass at sigma = 0.

    With k of n residuals at zero the likelihood goes as sigma^(df·(n − k) − k), and a prior whose
    density goes as sigma^power adds that power. Integrating out the level adds one.
    """
    if sigma.bounds[0] > 0:
        return
    with np.errstate(all="ignore"):
        powers = np.diff(sigma.prior.log_density(np.exp([-120.0, -110, -100]))) / 10
    tied = int(_runs(values)[1].max())
    least_df = max(df.bounds[0], _PLAUSIBLE_DF)
    if np.isclose(*powers) and tied - 2 - powers[0] >= least_df * (len(values) - tied):
        warnings.warn(
            f"The posterior is improper: {tied:,} of {len(values):,} responses are equal, and the "
            f"prior {sigma.prior!r} lets 'sigma' fall to zero around them. Leave 'sigma' to its "
            "default, or give it a lower limit, as nl.Uniform does.",
            NestlapWarning,
            stacklevel=8,
        )


def _runs(values: Floats) -> tuple[Floats, Ints]:
    """The gaps between distinct values, and how often each value occurs."""
    gaps = np.diff(np.sort(values))
    apart = np.flatnonzero(gaps > 1e-13 * np.abs(values).max())
    return gaps[apart], np.diff(apart, prepend=-1, append=len(values) - 1)
