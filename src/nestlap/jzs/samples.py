"""Tests on one or two columns of numbers: the t-test and the correlation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.errors import DataError, ModelError
from nestlap.jzs import options
from nestlap.jzs.effects import EffectTest, Parameter, evaluate
from nestlap.jzs.quadrature import Correlation, Estimate, StandardisedMean, t_test
from nestlap.tables import read_table
from nestlap.tables.series import aligned

DELTA = Parameter("δ", "effect size", math.inf, options.T_TEST)
RHO = Parameter("ρ", "correlation", 1.0, options.CORRELATION)
MOST_T = 1e12


def ttest(
    x: Any,
    y: Any = None,
    *,
    paired: bool = False,
    mu: float = 0.0,
    scale: float | str = "medium",
    alternative: str = "two-sided",
    interval: tuple[float, float] | None = None,
) -> EffectTest:
    """The JZS t-test of δ = (mean of x − mean of y − mu) / σ, with δ ~ Cauchy(0, scale) under H1.

    Without `y` it has one sample. Two samples share one variance, unless they are `paired`, which
    tests the differences. Missing values (or their pairs) are left out and counted. `scale` may be
    "medium" (√2/2), "wide" (1) or "ultrawide" (√2). `alternative` ("greater", "less") or
    `interval=(low, high)` cuts the prior to those values of δ.
    """
    if paired and y is None:
        raise ModelError("A paired test needs both x and y. For differences, give them as x alone.")
    samples: list[Floats]
    if paired:
        (first, second), notes = _read(x=x, y=y)
        samples, what = [first - second], "The differences x − y are"
        size = max(np.abs(first).max(), np.abs(second).max())
    else:
        given = {"x": x} if y is None else {"x": x, "y": y}
        read = [_read(**{name: values}) for name, values in given.items()]
        samples, notes = [sample for (sample,), _ in read], sum((note for _, note in read), ())
        what = "The values of x are" if y is None else "Within x and within y, the values are"
        size = max(np.abs(sample).max() for sample in samples)
    sizes = [len(sample) for sample in samples]
    if sum(sizes) <= len(sizes):
        raise DataError(
            f"There is only one {'pair' if paired else 'observation'}"
            f"{' in each sample' * (len(sizes) - 1)}, which says nothing of the noise. "
            "A t-test needs at least one more."
        )
    size = size or 1.0  # in units of the largest value, no square overflows or underflows
    squares = sum((((sample - sample.mean()) / size) ** 2).sum() for sample in samples)
    sd = math.sqrt(squares / (sum(sizes) - len(sizes)))
    if sd < 1e-15:
        raise DataError(f"{what} constant, so t is undefined. A t-test needs data that vary.")
    shift = options.single(options.numbers(mu, "mu"), "mu")
    difference = samples[0].mean() - sum(sample.mean() for sample in samples[1:]) - shift
    t = difference / size / sd / math.sqrt(sum(1 / n for n in sizes))
    kind = "paired" if paired else None
    n2 = sizes[1] if len(sizes) == 2 else None
    return _t_result(
        t, sizes[0], n2, DELTA.scales.one(scale, "scale"), alternative, interval, kind, notes
    )


def ttest_from_t(
    t: Any,
    n1: Any,
    n2: Any = None,
    *,
    scale: Any = "medium",
    alternative: str = "two-sided",
    interval: tuple[float, float] | None = None,
) -> EffectTest:
    """`ttest` from a t statistic and the sample sizes: `n1` alone for one sample or for pairs.

    `t`, `n1`, `n2` and `scale` may be arrays, which broadcast; so then do the results.
    """
    return _t_result(t, n1, n2, scale, alternative, interval, None, ())


def correlation(
    x: Any,
    y: Any,
    *,
    scale: float | str = "medium",
    alternative: str = "two-sided",
    interval: tuple[float, float] | None = None,
) -> EffectTest:
    """Jeffreys's test of the correlation ρ of normal pairs; (1 + ρ)/2 ~ Beta(1/scale, 1/scale).

    `scale` may be "medium.narrow" (1/√27), "medium" (1/3), "wide" (1/√3) or "ultrawide" (1, the
    uniform prior). Pairs with a missing value are left out and counted.
    """
    columns, notes = _read(x=x, y=y)
    if len(columns[0]) < 3:
        raise DataError(f"A correlation needs at least 3 complete pairs, not {len(columns[0])}.")
    for name, values in zip("xy", columns, strict=True):
        if np.ptp(values) <= 1e-15 * np.abs(values).max():
            raise DataError(f"{name} is constant, so it has no correlation with anything.")
    r = float(np.corrcoef([(values - values.mean()) / np.ptp(values) for values in columns])[0, 1])
    if 1 - abs(r) < 1e-14:
        raise DataError("x and y lie exactly on a line, so the Bayes factor is not finite.")
    return _r_result(r, len(columns[0]), scale, alternative, interval, notes)


def correlation_from_r(
    r: float,
    n: int,
    *,
    scale: float | str = "medium",
    alternative: str = "two-sided",
    interval: tuple[float, float] | None = None,
) -> EffectTest:
    """`correlation` from Pearson's r and the number of pairs."""
    r = options.single(options.numbers(r, "r"), "r")
    if abs(r) >= 1:
        raise ModelError(f"`r` must lie strictly between −1 and 1, not {r:g}.")
    size = int(options.single(options.counts(n, "n", 3), "n"))
    return _r_result(r, size, scale, alternative, interval, ())


def _read(**given: Any) -> tuple[list[Floats], tuple[str, ...]]:
    """Equally long columns of numbers on their complete rows, and a note of the others."""
    for name, values in given.items():
        if not pd.api.types.is_list_like(values) or not hasattr(values, "__len__"):
            raise DataError(
                f"{name} must be a column of numbers, such as data['score'], not {values!r:.60}. "
                "For a formula, use nl.jzs.anova; for a t statistic, nl.jzs.ttest_from_t."
            )
    indexes = [values.index for values in given.values() if isinstance(values, pd.Series)]
    # Slices of one long table pair by position.
    if len(indexes) == 2 and not indexes[0].isin(indexes[1]).any():
        given["y"] = given["y"].array
    table = read_table(given, (), response=list(given))
    columns = [table[name].numbers() for name in given]
    for name, values in zip(given, columns, strict=True):
        if np.isinf(values).any():
            rows = table.name_rows(np.isinf(values))
            raise DataError(f"{name} is infinite in {rows}. Correct or remove those values.")
    left_out = len(next(iter(given.values()))) - int(table.observed.sum())
    unit = "pair" if len(given) == 2 else "value"
    note = f"Left out {left_out:,} {unit}{'s' * (left_out != 1)} with {' or '.join(given)} missing."
    return [values[table.observed] for values in columns], (note,) if left_out else ()


@dataclass(frozen=True)
class _Means:
    """An array of tests, which become objects only if they are needed one by one."""

    columns: tuple[Floats, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns[0].shape

    def __iter__(self) -> Iterator[StandardisedMean]:
        return map(StandardisedMean, *(column.ravel().tolist() for column in self.columns))


def _t_result(
    t: Any,
    n1: Any,
    n2: Any,
    scale: Any,
    alternative: str,
    interval: Any,
    kind: str | None,
    notes: tuple[str, ...],
) -> EffectTest:
    ends = DELTA.interval(alternative, interval)
    t, n1, n2, scale = aligned({"t": t, "n1": n1, "n2": n2, "scale": scale}).values()
    given = [options.numbers(t, "t"), DELTA.scales.many(scale, "scale")]
    given.append(options.counts(n1, "n1", 2 if n2 is None else 1))
    given += [] if n2 is None else [options.counts(n2, "n2", 1)]
    try:
        t, scale, *sizes = np.broadcast_arrays(*given)
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in given)
        raise ModelError(
            f"t, scale and the sizes must broadcast, but have shapes {shapes}."
        ) from None
    size, df = 1 / np.sum(np.reciprocal(sizes), axis=0), np.sum(sizes, axis=0) - len(sizes)
    if (df < 1).any():
        raise ModelError("Two samples of one observation each say nothing of the noise.")
    if (np.abs(t) > MOST_T).any():
        raise ModelError(f"|t| is over {MOST_T:g}: the data are constant but for rounding.")

    means = _Means((t, size, df, scale))
    effects = means if t.ndim else next(iter(means))
    if interval is None:
        signed, one_sided = -t if alternative == "less" else t, alternative != "two-sided"
        log_bf, error = t_test(signed.ravel(), size.ravel(), df.ravel(), scale.ravel(), one_sided)
        estimate = Estimate(*(v.reshape(t.shape) if t.ndim else v.item() for v in (log_bf, error)))
    else:
        estimate = evaluate(effects, [ends])
    title = f"JZS {kind or ('one-sample' if n2 is None else 'two-sample')} t-test"
    if not t.ndim:
        title += f": t({df:.0f}) = {t:.5g}"
        notes = (*notes, f"Prior: δ ~ Cauchy(0, {scale:.4g}).")
    return EffectTest(
        *estimate, DELTA.describe([ends]), "δ = 0", title, notes, DELTA, ends, effects
    )


def _r_result(
    r: float, size: int, scale: Any, alternative: str, interval: Any, notes: tuple[str, ...]
) -> EffectTest:
    ends = RHO.interval(alternative, interval)
    effect = Correlation(r, size, RHO.scales.one(scale, "scale"))
    notes = (*notes, f"Prior: (1 + ρ)/2 ~ Beta(a, a) with a = {1 / effect.scale:.4g}.")
    title = f"Bayes factor for a correlation: r = {r:.4g} in {size:,} pairs"
    estimate = effect.bayes_factor([ends])
    return EffectTest(*estimate, RHO.describe([ends]), "ρ = 0", title, notes, RHO, ends, effect)
