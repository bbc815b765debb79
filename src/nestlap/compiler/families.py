"""Families by name: how each reads its response, and its default priors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from scipy import special

from nestlap import likelihoods as lk
from nestlap.arrays import Bools, Floats, log_sum_exp
from nestlap.compiler import companions, cox, ties
from nestlap.compiler.multinomial import bind_multinomial
from nestlap.compiler.own import register_parameters
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError, LimitError, ModelError, listing
from nestlap.formula import Expression
from nestlap.likelihoods.accelerated import AcceleratedTimes
from nestlap.likelihoods.counts import Counts
from nestlap.likelihoods.links import LINKS
from nestlap.likelihoods.survival import pooled_log_hazard, pooled_shape
from nestlap.likelihoods.tweedie import POWERS, pooled_parameters
from nestlap.priors import REAL, UNIT, Exponential, Hyperparameter
from nestlap.tables import Labels, suggestion

Binder = Callable[[Request, str], Response]

MOST_LEVELS = 25
#: By a family's own link, those that it takes through `Relinked`.
OTHER_LINKS = {
    "identity": ("log", "inverse"),
    "log": ("identity", "inverse", "sqrt"),
    "logit": ("log", "identity"),
}
#: What other packages call some families. The nearest spelling would mislead for these.
OTHER_NAMES = {
    "normal": "gaussian",
    "t": "student_t",
    "bernoulli": "binomial",
    "logistic": "binomial",
    "nbinomial": "negative_binomial",
    "nbinom2": "negative_binomial",
    "coxph": "cox",
    "cumulative": "ordinal",
    "categorical": "multinomial",
}
#: Stands in for a hyperparameter while the response is checked, before its prior can be scaled.
UNSET = Hyperparameter("unset", Exponential(1))


def bind_family(request: Request) -> Response:
    """The response as arrays, with its likelihood and its scale."""
    if isinstance(request.family, lk.Likelihood):
        return _own(request)
    if not isinstance(request.family, str) or request.family not in FAMILIES:
        meant = OTHER_NAMES.get(str(request.family).lower(), str(request.family))
        raise ModelError(
            f"There is no family {request.family!r}.{suggestion(meant, FAMILIES)} "
            f"The families are {listing(list(FAMILIES), 40)}, or an instance of your own "
            "subclass of nl.Likelihood."
        )
    bind, links, option = FAMILIES[request.family]
    for name in ("trials", "event"):
        if getattr(request, name) and name != option:
            counts = " Trials and cbind() are for 'binomial' and 'beta_binomial'."
            raise ModelError(
                f"The {request.family} family does not use `{name}`. Leave it out."
                + counts * (name == "trials")
            )
    if request.link not in (None, *links):
        raise ModelError(
            f"The {request.family} family has no link {request.link!r}. Use {listing(links)}."
        )
    return bind(request, request.link or links[0])


def takes_event(family: object) -> bool:
    """Whether a family of this name reads `event`."""
    return isinstance(family, str) and family in FAMILIES and FAMILIES[family][2] == "event"


def not_continuous(request: Request) -> ModelError:
    """The error for a censored response in a family of counts or levels."""
    return ModelError(
        f"{request.response.text!r} needs a continuous family, which {request.family!r} is not. "
        "For counts that were grouped into ranges, use family='ordinal'."
    )


def _own(request: Request) -> Response:
    likelihood, columns = request.family, [name for name in (request.trials, request.event) if name]
    if request.link or len(columns) > 1:
        raise ModelError(
            "A Likelihood object has its own link, and reads at most one of `trials` and `event`."
        )
    y = request.scope.numbers(request.response)
    y = _with_column(request, y, columns[0]) if columns else y
    _check_support(request, y, likelihood)
    register_parameters(likelihood, request.priors)
    start = likelihood.start(_observed(request, y)) - _observed(request, request.offset)
    return Response(y, likelihood, "own", float(start.mean()), float(start.std()) or 1.0)


def _normal(family: type[lk.Gaussian], request: Request, link: str) -> Response:
    y = _numbers(request, family(UNSET))
    centre, spread = _moments(request, y, family(UNSET))
    return Response(y, family(request.priors.sigma(spread)), link, centre, spread)


def _student_t(request: Request, link: str) -> Response:
    y = _numbers(request, lk.StudentT(UNSET, UNSET))
    values, sd = _observed(request, y - request.offset), _moments(request, y, lk.Gaussian(UNSET))[1]
    # The sd of heavy tails says little about the bulk, so it is used only up to a limit.
    centre = float(np.median(values))
    spread = min(sd, 3 * float(np.median(np.abs(values - centre))) or sd)
    least = request.priors.defaults.least_sigma(values, spread)
    sigma = request.priors.sigma(spread, "student_t.sigma", least)
    df = request.priors.hyperparameter("df", "student_t.df", start=8.0)
    if request.priors.given("sigma"):
        ties.check_proper(values, sigma, df)
    return Response(y, lk.StudentT(sigma, df), link, centre, spread)


def _gamma(request: Request, link: str) -> Response:
    y = _numbers(request, lk.Gamma(UNSET))
    centre, spread = _moments(request, y, lk.Gamma(UNSET))
    shape = _dispersion(request, "gamma", "shape", spread**-2 + 1 / spread)
    return Response(y, lk.Gamma(shape), link, centre, 1.0)


def _beta(request: Request, link: str) -> Response:
    y = _numbers(request, lk.Beta(UNSET, link))
    centre, shares = _moments(request, y, lk.Beta(UNSET, link))[0], _observed(request, y)
    spread = max(shares.var() / (shares.mean() * (1 - shares.mean())), 1e-12)
    return Response(
        y, lk.Beta(_dispersion(request, "beta", "precision", 1 / spread), link), link, centre, 1
    )


def _dispersion(request: Request, family: str, name: str, pooled: float) -> Hyperparameter:
    """A shape or precision that the data identify well, given its value without predictors."""
    return request.priors.hyperparameter(name, f"{family}.{name}", pooled, start=pooled)


def _binomial(request: Request, link: str) -> Response:
    scope, observed = request.scope, request.scope.table.observed
    column, notes = scope.column(request.response), []
    if column.levels is None or request.trials:
        successes = column.numbers()
        notes += [f"Success is {column.name} = True."] * (column.kind == "boolean")
    else:
        labels = column.take(observed).labels()
        if labels.count != 2:
            raise DataError(
                f"The binary response {column.name!r} must have two labels, but has "
                f"{listing(labels.names)}. Recode it as 0 and 1."
            )
        successes = np.full(len(observed), np.nan)
        successes[observed] = labels.codes
        notes.append(f"Success is {column.name} = {labels.names[1]!r}.")
    y = _with_column(request, successes, request.trials)
    _check_support(request, y, lk.Binomial(link))
    total, trials = _observed(request, y).sum(axis=1)
    centre = float(LINKS[link].predictor((total + 0.5) / (trials + 1)))
    centre -= float(_observed(request, request.offset).mean())
    vanishes = np.stack([y[0] > 0, y[0] < y[1]])
    return Response(y, lk.Binomial(link), link, centre, 1.0, tuple(notes), vanishes=vanishes)


def _beta_binomial(request: Request, link: str) -> Response:
    response = _binomial(request, link)
    if _observed(request, response.y)[1].max() < 2:
        raise ModelError(
            "The beta_binomial family needs rows with two or more trials, named by trials=. "
            "For single trials use family='binomial'."
        )
    precision = request.priors.hyperparameter("precision", "beta_binomial.precision", start=10.0)
    return replace(response, likelihood=lk.BetaBinomial(precision, link))


def _counts(request: Request, link: str, dispersed: bool = False, zeros: bool = False) -> Response:
    y, priors = _numbers(request, lk.Poisson()), request.priors
    counts, offset = _observed(request, y), _observed(request, request.offset)
    likelihood: Counts = lk.Poisson()
    if dispersed:
        shape = priors.hyperparameter("shape", "negative_binomial.shape", start=2.0)
        likelihood = lk.NegativeBinomial(shape)
    if zeros:
        start = 0.02 + float(np.mean(counts == 0)) / 2
        zero_prob = priors.hyperparameter("zero_prob", "zero_prob", domain=UNIT, start=start)
        likelihood = lk.ZeroInflated(likelihood, zero_prob)
    centre = np.log(counts.sum() + 0.5) - log_sum_exp(offset)
    # An inflated zero keeps the probability `zero_prob` however large the mean is.
    vanishes = np.stack([y > 0, (y > 0) | (not zeros)])
    return Response(y, likelihood, link, float(centre), 1.0, vanishes=vanishes)


def _truncated(request: Request, link: str, dispersed: bool = False) -> Response:
    y = _numbers(request, lk.ZeroTruncated(lk.Poisson()))
    plain = _counts(request, link, dispersed)
    # A count of 1 only grows likelier as the mean falls.
    likelihood, vanishes = (
        lk.ZeroTruncated(cast(Counts, plain.likelihood)),
        np.stack([y > 1, y > 0]),
    )
    return replace(plain, likelihood=likelihood, vanishes=vanishes)


def _hurdle(bind: Binder, kind: lk.Likelihood, at: float, request: Request, link: str) -> Response:
    """The responses other than `at` are those of `bind`, whose family has the support of `kind`."""
    y = _numbers(request, lk.Hurdle(kind, UNSET, at))
    inner = _on_rows(request, y != at, kind)
    rest = inner.scope.table.observed
    others = _observed(request, y) != at
    name = "one_prob" if at else "zero_prob"
    prob = request.priors.hyperparameter(
        name,
        name if kind.discrete else f"continuous.{name}",
        domain=UNIT,
        start=float(1 - (others.sum() + 0.5) / (len(others) + 1)),
    )
    plain = bind(inner, link)
    vanishes = np.stack([rest, rest]) & (True if plain.vanishes is None else plain.vanishes)
    return replace(plain, y=y, likelihood=lk.Hurdle(plain.likelihood, prob, at), vanishes=vanishes)


def _tweedie(request: Request, link: str) -> Response:
    y, priors = _numbers(request, lk.Tweedie(UNSET, UNSET)), request.priors
    amounts, offset = _observed(request, y), _observed(request, request.offset)
    _check_varies(request, amounts)
    unit, (pooled, start) = float(amounts.mean()), pooled_parameters(amounts)
    power = priors.hyperparameter("power", "tweedie.power", domain=POWERS, start=start)
    if priors.given("dispersion") or priors.varying:
        dispersion = _dispersion(request, "tweedie", "dispersion", pooled * unit ** (2 - start))
        likelihood = lk.Tweedie(dispersion, power)
    else:
        # The unit of the dispersion depends on the power, so the default is for y over its mean.
        name = f"dispersion / {unit:.4g}^(2 - power)"
        prior = priors.default("dispersion", "tweedie.dispersion", pooled)
        dispersion = priors.enter(Hyperparameter(name, prior, start=pooled, reported=False))
        priors.claim("dispersion")
        likelihood = lk.Tweedie(dispersion, power, unit)
    centre = float(np.log(amounts.sum()) - log_sum_exp(offset))
    return Response(y, likelihood, link, centre, 1.0, vanishes=np.stack([y > 0, y >= 0]))


def _ordered_beta(request: Request, link: str) -> Response:
    y, priors = _numbers(request, lk.OrderedBeta(_SHARES, UNSET, UNSET)), request.priors
    plain = _beta(_on_rows(request, (y > 0) & (y < 1), _SHARES), link)
    shares = _observed(request, y)
    zeros, ones = (((shares == end).sum() + 0.5) / (len(shares) + 1.5) for end in (0, 1))
    low, high = special.logit([zeros, 1 - ones]) + special.logit(
        shares[(shares > 0) & (shares < 1)].mean()
    )
    middle = priors.hyperparameter(
        "cut_middle", "ordered_beta.cut_middle", domain=REAL, start=float(low + high) / 2
    )
    gap = priors.hyperparameter("cut_gap", "ordered_beta.cut_gap", start=float(high - low))
    likelihood = lk.OrderedBeta(cast(lk.Beta, plain.likelihood), middle, gap)
    return replace(plain, likelihood=likelihood, vanishes=np.stack([y > 0, y < 1]))


def _on_rows(request: Request, rows: Bools, kind: lk.Likelihood) -> Request:
    """The request for the observed ones of some rows, which are those in the support of `kind`."""
    table = request.scope.table
    if not (rows := rows & table.observed).any():
        raise DataError(
            f"The response {request.response.text!r} has no value that is {kind.support}, so the "
            f"{request.family} family has no mean to estimate. Use family='binomial' for 0s and 1s."
        )
    return replace(request, scope=replace(request.scope, table=replace(table, observed=rows)))


def _lognormal(request: Request, link: str) -> Response:
    if request.event:
        return _accelerated(lk.LogNormalTimes, "sigma", request, link)
    return _normal(lk.LogNormal, request, link)


def _accelerated(
    family: type[AcceleratedTimes], role: str, request: Request, link: str
) -> Response:
    response = _exponential(request, link)
    centre, spread = _moments(request, response.y, family(UNSET))
    likelihood = family(request.priors.sigma(spread, role))
    # A censored row only grows likelier as its predictor rises.
    vanishes = np.stack([response.y[0] > 0, response.y[1] > 0])
    return replace(response, likelihood=likelihood, centre=centre, spread=spread, vanishes=vanishes)


def _relinked(bind: Binder, own: str, request: Request, link: str) -> Response:
    """The family of `bind`, which has the link `own`, under any of the `OTHER_LINKS`."""
    if link not in OTHER_LINKS[own]:
        return bind(request, link)
    offset = _observed(request, request.offset)
    plain = bind(replace(request, offset=np.zeros_like(request.offset)), own)
    y = _observed(request, plain.y)
    trials = plain.likelihood.named(y).get("trials", np.ones(len(offset)))
    values = np.atleast_2d(y)[0]
    level = float(values.sum() / trials.sum())
    if not 0 < level < (1 if own == "logit" else np.inf):
        raise DataError(
            f"The {link} link needs a mean above 0{' and below 1' * (own == 'logit')}, but the "
            f"response {request.response.text!r} averages {level:g}. Use the {own} link."
        )
    # The edge lies far below any mean that the data could tell from 0.
    if plain.likelihood.discrete:
        least = np.array([min(level, 1 - level if own == "logit" else 1) / 5])
    else:
        least = np.quantile(values[values > 0], [0.01, 0.99])
    likelihood = lk.Relinked(plain.likelihood, own, link, 1.0)
    centre = float(likelihood.predictor(np.array(level)))
    if link == "log":
        edge, spread = (1 - level) / 200 if own == "logit" else 1.0, 1.0
    else:
        edge, spread = float(likelihood.predictor(least).min()) / 40, centre
    vanishes = plain.vanishes
    if own == "identity":  # a response that is not positive grows likelier as the mean falls to 0
        vanishes = np.stack([plain.y > 0, np.isfinite(plain.y)])[:: 1 if link == "log" else -1]
    return replace(
        plain,
        likelihood=replace(likelihood, edge=edge),
        link=link,
        centre=centre - float(offset.mean()),
        spread=spread,
        vanishes=vanishes,
    )


def _ordinal(request: Request, link: str) -> Response:
    labels, observed = _ordered_levels(request), request.scope.table.observed
    numeric = request.scope.column(request.response).kind == "number"
    scores = labels.levels.astype(float) if numeric else np.arange(float(labels.count))
    y = np.full(len(observed), np.nan)
    y[observed] = scores[labels.codes]
    counts = np.bincount(np.searchsorted(scores, _observed(request, y)), minlength=labels.count)
    shares = np.cumsum(np.maximum(counts, 0.5))  # an empty level starts with half a row
    cutpoints = special.logit(shares[:-1] / shares[-1])
    gaps = tuple(
        request.priors.hyperparameter(
            f"gap[{name}]", "ordinal.gap", labels.count, start=float(gap), also=("gap",)
        )
        for name, gap in zip(labels.names[1:-1], np.diff(cutpoints), strict=True)
    )
    notes = (
        f"The levels are {' < '.join(labels.names)}{'' if numeric else ', scored from 0'}.",
        "The cutpoints average zero; the intercept gives their common position.",
        *_skipped_numbers(scores),
    )
    centre = float(-cutpoints.mean() - _observed(request, request.offset).mean())
    likelihood = lk.Ordinal(tuple(labels.names), gaps, tuple(scores))
    vanishes = np.stack([y > scores[0], y < scores[-1]])
    return Response(y, likelihood, link, centre, 1, notes, vanishes=vanishes)


def _skipped_numbers(scores: Floats) -> list[str]:
    """Numbers alone cannot tell a level that nobody chose from a scale with uneven steps."""
    steps = np.diff(scores)
    skipped = scores[:-1][steps > steps.min()]
    note = (
        f"The numbers jump after {listing([f'{score:g}' for score in skipped])}. If a level there "
        "was never chosen, declare it with pd.Categorical(values, categories=[...])."
    )
    return [note] * bool(len(skipped))


def _ordered_levels(request: Request) -> Labels:
    column = request.scope.column(request.response)
    labels = column.take(request.scope.table.observed).labels()
    whole = (
        column.kind == "number"
        and np.isfinite(labels.levels).all()
        and not (labels.levels % 1).any()
    )
    if not (whole or column.kind in ("category", "boolean")) or labels.count < 2:
        raise DataError(
            f"The ordinal response {column.name!r} has the values {listing(labels.names)}. It "
            "needs two or more levels in a known order: whole numbers, or "
            "pd.Categorical(values, categories=[lowest, ..., highest])."
        )
    if column.levels is not None and request.priors.defaults.keeps_unused_levels:
        labels = Labels(column.values[request.scope.table.observed], column.levels)
    if labels.count > MOST_LEVELS:
        raise LimitError(
            f"The ordinal response {column.name!r} has {labels.count:,} levels, past the limit of "
            f"{MOST_LEVELS}. Merge levels, or use a family for counts or measurements."
        )
    return labels


def _exponential(request: Request, link: str) -> Response:
    y = _with_column(request, request.scope.numbers(request.response), request.event)
    _check_support(request, y, lk.Exponential())
    table = request.scope.table
    weights = np.ones(len(table)) if table.weights is None else table.weights
    events, others = (weights[table.observed & (y[1] == k)].sum() for k in (1, 0))
    note = f"{events:,.0f} events and {others:,.0f} censored times."
    at_risk = y if request.entry is None else np.stack([y[0] - request.entry, y[1]])
    centre, vanishes = _log_hazard(request, at_risk, 1.0), np.stack([y[1] > 0, y[0] > 0])
    return Response(y, lk.Exponential(), link, centre, 1.0, (note,), vanishes=vanishes)


def _weibull(request: Request, link: str) -> Response:
    response = _exponential(request, link)
    priors, times = request.priors, _observed(request, response.y)
    start = pooled_shape(times)
    shape = priors.hyperparameter("shape", "weibull.shape", start=start)
    reference = priors.defaults.weibull_reference(times[0])
    scaled, offset = times / [[reference], [1]], _observed(request, request.offset).mean()
    return replace(
        response,
        likelihood=lk.Weibull(shape),
        centre=_log_hazard(request, response.y, start),
        intercept=priors.default("Intercept", "weibull.intercept", scaled, offset),
        reference_time=reference,
    )


def _cox(request: Request, link: str) -> Response:
    response = _exponential(request, link)
    table = request.scope.table
    response.y[0, ~table.observed] = np.nan
    events = table.observed & (response.y[1] == 1)
    division = cox.divided(response.y, table, request.priors)
    notes = (*response.notes, "Predictions are of the hazard where the log baseline is zero.")
    response = replace(response, expansion=cox.expand(response.y, division, request))
    if division.intervals is None:
        return replace(response, likelihood=lk.PiecewiseExponential(), notes=notes)
    notes += ("Some times are tied, so each event is taken to lie in an interval up to its time.",)
    # An event in an interval from its entry only grows likelier as the hazard rises.
    vanishes = np.stack([events, np.ones_like(events)])
    vanishes[1, events] = division.intervals[0] > (
        0 if request.entry is None else request.entry[events]
    )
    return replace(response, likelihood=lk.IntervalExponential(), notes=notes, vanishes=vanishes)


def _log_hazard(request: Request, y: Floats, shape: float) -> float:
    offset = _observed(request, request.offset).mean()
    return pooled_log_hazard(_observed(request, y), shape) - float(offset)


def _observed(request: Request, values: Floats) -> Floats:
    return values[..., request.scope.table.counted]


def _numbers(request: Request, likelihood: lk.Likelihood) -> Floats:
    y = request.scope.numbers(request.response)
    _check_support(request, y, likelihood)
    return y


def _with_column(request: Request, response: Floats, given: Expression | None) -> Floats:
    """The response above its trials or events, which are 1 unless given."""
    table = request.scope.table
    second = companions.values(given, request.scope) if given else 1.0
    return np.stack([response, np.where(table.observed | np.isfinite(second), second, 1.0)])


def _moments(request: Request, y: Floats, likelihood: lk.Likelihood) -> tuple[float, float]:
    """The mean and sd of the response on the scale of the link, less the offset."""
    values = likelihood.start(_observed(request, y)) - _observed(request, request.offset)
    with np.errstate(over="ignore"):  # a spread out of range is refused with its prior
        centre, spread = float(values.mean()), float(values.std())
    _check_varies(request, values, 0 < spread <= 1e-14 * abs(centre))
    return centre, spread


def _check_varies(request: Request, values: Floats, only_by_rounding: bool = False) -> None:
    if only_by_rounding or not np.ptp(values):
        raise DataError(
            f"The response {request.response.text!r} has the same value in every row, so its "
            f"noise cannot be estimated. A {request.family} model needs two different values."
        )


def _check_support(request: Request, y: Floats, likelihood: lk.Likelihood) -> None:
    if request.censored and likelihood.discrete:
        raise not_continuous(request)
    table = request.scope.table
    with np.errstate(invalid="ignore"):
        invalid = table.observed & ~likelihood.in_support(y)
    if invalid.any():
        family = request.family if isinstance(request.family, str) else type(likelihood).__name__
        found = [listing(row[invalid][:3].tolist()) for row in np.atleast_2d(y)]
        second = request.trials or request.event
        beside = f" (with {second.text!r} {found[1]})" if second else ""
        raise DataError(
            f"In the {family} family the response {request.response.text!r} must be "
            f"{likelihood.support}, but it is {found[0]} in {table.name_rows(invalid)}{beside}. "
            "Correct the data or choose another family."
        )


_POSITIVE_COUNTS, _POSITIVE, _SHARES = (
    lk.ZeroTruncated(lk.Poisson()),
    lk.Gamma(UNSET),
    lk.Beta(UNSET),
)
_truncated_dispersed = partial(_truncated, dispersed=True)
_beta_with_ones = partial(_hurdle, _beta, _SHARES, 1.0)

#: Each family's binder, its links with the default first, and the second column that it reads.
FAMILIES: dict[str, tuple[Binder, tuple[str, ...], str | None]] = {
    "gaussian": (
        partial(_relinked, partial(_normal, lk.Gaussian), "identity"),
        ("identity", "log", "inverse"),
        None,
    ),
    "lognormal": (_lognormal, ("log",), "event"),
    "student_t": (partial(_relinked, _student_t, "identity"), ("identity", "log", "inverse"), None),
    "gamma": (partial(_relinked, _gamma, "log"), ("log", "identity", "inverse"), None),
    "tweedie": (_tweedie, ("log",), None),
    "beta": (_beta, tuple(LINKS), None),
    "binomial": (partial(_relinked, _binomial, "logit"), (*LINKS, "log", "identity"), "trials"),
    "beta_binomial": (_beta_binomial, tuple(LINKS), "trials"),
    "poisson": (partial(_relinked, _counts, "log"), ("log", "identity", "sqrt"), None),
    "negative_binomial": (
        partial(_relinked, partial(_counts, dispersed=True), "log"),
        ("log", "identity", "sqrt"),
        None,
    ),
    "zero_inflated_poisson": (partial(_counts, zeros=True), ("log",), None),
    "zero_inflated_negative_binomial": (
        partial(_counts, dispersed=True, zeros=True),
        ("log",),
        None,
    ),
    "truncated_poisson": (_truncated, ("log",), None),
    "truncated_negative_binomial": (_truncated_dispersed, ("log",), None),
    "hurdle_poisson": (partial(_hurdle, _truncated, _POSITIVE_COUNTS, 0.0), ("log",), None),
    "hurdle_negative_binomial": (
        partial(_hurdle, _truncated_dispersed, _POSITIVE_COUNTS, 0.0),
        ("log",),
        None,
    ),
    "hurdle_gamma": (partial(_hurdle, _gamma, _POSITIVE, 0.0), ("log",), None),
    "hurdle_lognormal": (
        partial(_hurdle, partial(_normal, lk.LogNormal), _POSITIVE, 0.0),
        ("log",),
        None,
    ),
    "zero_inflated_beta": (partial(_hurdle, _beta, _SHARES, 0.0), tuple(LINKS), None),
    "zero_one_inflated_beta": (
        partial(_hurdle, _beta_with_ones, lk.Hurdle(_SHARES, UNSET, 1.0), 0.0),
        tuple(LINKS),
        None,
    ),
    "multinomial": (bind_multinomial, ("logit",), None),
    "ordered_beta": (_ordered_beta, ("logit",), None),
    "ordinal": (_ordinal, ("logit",), None),
    "exponential": (_exponential, ("log",), "event"),
    "weibull": (_weibull, ("log",), "event"),
    "loglogistic": (partial(_accelerated, lk.LogLogistic, "loglogistic.sigma"), ("log",), "event"),
    "cox": (_cox, ("log",), "event"),
}
