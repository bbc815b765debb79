"""The average information about θ (Gilmour, Thompson and Cullis, 1995).

It is the mean of the observed and the expected information of a Gaussian model, in which their
traces cancel. So it takes solves alone, where a Hessian takes a further point for each entry of θ.
With pᵢ the derivative in θᵢ of the score of x, it is (pᵢᵀQ⁻¹pⱼ − pᵢᵀH⁻¹pⱼ)/2 for the priors'
parameters. Q⁻¹pᵢ is twice the term's own x if θᵢ is the log of its sd.
"""

import numpy as np

from nestlap.arrays import Floats
from nestlap.laplace.approximation import Approximation
from nestlap.laplace.conjugate import Exact
from nestlap.laplace.mode import AtMode

#: This share of the rows' precision makes a flat prior definite, and is lost in any other.
_TRACE_OF_ROWS = 1e-7
#: Twice the slope that a prior balances as a variance vanishes.
_MOST_BEND = 2.0


def rough_curvature(found: Approximation, gradient: Floats) -> Floats:
    """Of the log density at one point. It is NaN where `average_information` is."""
    pairs = zip(found.joint.parameters.all, found.theta[0], strict=True)
    low, middle, high = np.transpose([h.log_prior(x + np.array([-1, 0, 1]) / 10) for h, x in pairs])
    # As a variance vanishes, the likelihood bends by twice its slope, which the average misses.
    falling = np.maximum(5 * (high - low) - gradient[0], 0) * np.isfinite(found.squares[0])
    bends = 100 * np.maximum(2 * middle - low - high, 0) + np.minimum(2 * falling, _MOST_BEND)
    return average_information(found) + np.diag(bends)


def average_information(found: Approximation) -> Floats:
    """At one point. It is NaN for a family's parameters, but for the sd of Gaussian noise."""
    assert isinstance(found, AtMode | Exact)
    joint, coefficients, x = found.joint, found.setting.coefficients, found.x
    (slopes,), (squares,) = found.slopes[0], found.squares
    pulls = -joint.precision.times(slopes, x)
    known = ~np.isin(np.arange(len(squares)), joint.parameters.of_rows)
    complete = np.diag(4 * squares)
    if np.isnan(squares[known]).any():
        gram = found.gram if isinstance(found, AtMode) else found.coefficients @ found.noise.grams
        solved = joint.factor(coefficients, _TRACE_OF_ROWS * gram).solve(pulls[None, known])
        complete[np.ix_(known, known)] = pulls[known] @ solved[0].T
    if joint.equal_noise and len(noise := joint.parameters.family) == 1 and squares[noise[0]] > 0:
        pulls[noise] -= 2 * joint.precision.times(coefficients, x)
        known[noise] = not slopes[noise].any()
    out, cells = np.full_like(complete, np.nan), np.ix_(known, known)
    if known.any():
        missing = pulls[known] @ found.factor.solve(pulls[None, known])[0].T
        out[cells] = (complete[cells] - missing) / 2
    return out
