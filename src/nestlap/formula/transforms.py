"""The functions that a formula may apply to columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Floats

MAX_BASIS = 200


class Basis(NamedTuple):
    """Several columns from one expression, of shape (rows, columns), with their suffixes."""

    values: Floats
    names: Sequence[str]


class Fitted(NamedTuple):
    """A column in the observed rows of the fit, and how often each row counts."""

    values: Floats
    weights: Floats

    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def quantiles(self, shares: Floats) -> Floats:
        """As `np.quantile` gives them for repeated rows."""
        if (self.weights == 1).all():  # which needs no sorting
            return np.quantile(self.values, shares)
        order = np.argsort(self.values)
        counts = self.weights[order] / min(self.weights.min(), 1)
        last = np.cumsum(counts) - 1
        ranks = np.column_stack([last - counts + 1, last]).ravel()
        return np.interp(shares * last[-1], ranks, self.values[order].repeat(2))


def center(x: Floats, fitted: Fitted) -> Floats:
    """x less its mean."""
    return x - fitted.mean()


def scale(x: Floats, fitted: Fitted, center: bool = True, scale: bool = True) -> Floats:
    """x less its mean, over its standard deviation."""
    origin = fitted.mean() if center else 0.0
    values, weights = fitted
    if scale and weights.sum() <= 1 < len(weights):
        raise ValueError("the weights count as one observation or less")
    unit = np.sqrt(np.sum(weights * (values - origin) ** 2) / (weights.sum() - 1)) if scale else 1.0
    if not unit > 0:
        raise ValueError("the column is constant")
    return (x - origin) / unit


def poly(x: Floats, fitted: Fitted, degree: int = 1, raw: bool = False) -> Basis:
    """Polynomials that are orthonormal over the fitted rows, by the three-term recurrence."""
    _check_size("degree", degree, 1)
    if raw:
        return Basis(x[:, None] ** np.arange(1, degree + 1), [str(k) for k in range(degree)])
    if len(np.unique(fitted.values)) <= degree:
        raise ValueError("the degree must be below the number of distinct values")
    count, weights = len(fitted.values), fitted.weights
    points = np.concatenate([fitted.values, x]) - fitted.mean()
    columns, norm = [np.zeros_like(points), np.full_like(points, weights.sum() ** -0.5)], 0.0
    for _ in range(degree):
        shift = (weights * points[:count]) @ columns[-1][:count] ** 2
        following = (points - shift) * columns[-1] - norm * columns[-2]
        norm = float(np.sqrt(weights @ following[:count] ** 2))
        columns.append(following / norm)
    return Basis(np.column_stack(columns[2:])[count:], [str(k + 1) for k in range(degree)])


def bs(
    x: Floats,
    fitted: Fitted,
    df: int | None = None,
    knots: Sequence[float] | Floats | None = None,
    degree: int = 3,
) -> Basis:
    """B-splines less the first, with inner knots at quantiles of the fitted rows."""
    from scipy.interpolate import BSpline

    _check_size("degree", degree, 1)
    low, high = fitted.values.min(), fitted.values.max()
    if df is not None:
        if knots is not None:
            raise ValueError("give df or knots, not both")
        _check_size("df", df, degree)
        knots = fitted.quantiles(np.linspace(0, 1, df - degree + 2)[1:-1])
    inner = np.sort(np.asarray([] if knots is None else knots, dtype=float))
    if low == high or np.any((inner <= low) | (inner >= high)):
        raise ValueError("the knots must lie inside the range of the data, so use fewer")
    if x.min() < low or x.max() > high:
        raise ValueError(f"a spline cannot reach outside the fitted range, {low:g} to {high:g}")
    every = np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])
    values = BSpline.design_matrix(x, every, degree).toarray()[:, 1:]
    return Basis(values, [str(k + 1) for k in range(values.shape[1])])


def _check_size(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= MAX_BASIS:
        raise ValueError(f"{name} must be a whole number from {least} to {MAX_BASIS}")


#: Functions of a column and of the same column in the fitted rows.
STATEFUL: dict[str, Callable[..., Floats | Basis]] = {
    "center": center,
    "scale": scale,
    "poly": poly,
    "bs": bs,
}
#: Functions of each row alone.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "abs", "sign"),
            *("sin", "cos", "tan", "tanh", "arcsin", "floor", "ceil"),
            *("minimum", "maximum", "power", "where"),
        )
    },
    "logit": special.logit,
    "expit": special.expit,
}
FUNCTIONS = frozenset({"I", "C", "factor", *STATEFUL, *ELEMENTWISE})
