"""Group terms: `(1 | g)`, `(1 + x | g)` and `(1 + x || g)`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import linalg

from nestlap.arrays import Floats, Matrix
from nestlap.compiler.covariance import Covariance
from nestlap.compiler.parts import Block, ElementNames, Response, TermInputs, widened
from nestlap.errors import LimitError, ModelError, NestlapWarning
from nestlap.formula import Group, Product, Scope, indicators
from nestlap.formula.coding import Coding
from nestlap.formula.variables import group_labels
from nestlap.joint.term import Term
from nestlap.latent import IID
from nestlap.latent.correlated import Correlated
from nestlap.tables import Labels

MAX_EFFECTS = 12


@dataclass(frozen=True, eq=False)
class _Slopes:
    """The columns of one bar: in the standard basis, or as reported over their `units`."""

    coding: Coding
    units: Floats | None

    def values(self, scope: Scope) -> Floats:
        if self.units is None:
            return self.coding.standard(scope)
        return self.coding.reported(scope) / self.units


@dataclass(frozen=True, eq=False)
class GroupBlock(Block):
    """All the effects that vary by one grouping. Plain intercepts have no `slopes`."""

    term: Term
    factors: Product
    groups: Labels
    latent: IID | Correlated
    slopes: tuple[_Slopes, ...] = ()

    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        codes, unseen = group_labels(self.factors, scope).codes_in(self.groups.names)
        levels, term = self.groups.count + len(unseen), self.term
        if unseen:
            latent = replace(self.latent, levels=levels)
            design = widened(term.design, latent.size)
            term = _term(term.name, design, latent, self.groups.names + unseen, self.slopes)
        return term, indicators(codes, levels, _values(self.slopes, scope))


def group_block(bars: Sequence[Group], inputs: TermInputs, response: Response) -> GroupBlock:
    """One term for the bars that share a grouping. Different bars are independent."""
    name, factors, scope = bars[0].name, bars[0].factors, inputs.scope
    groups = group_labels(factors, scope)
    inputs.notes.append(f"{name}: {groups.count:,} groups.")
    latent: IID | Correlated
    slopes: tuple[_Slopes, ...]
    if len(bars) == 1 and bars[0].effects == ((),):
        latent, slopes = IID(groups.count, inputs.priors.sd(f"{name}.sd", inputs.spread)), ()
    else:
        latent, slopes = _with_slopes(bars, groups.count, inputs, np.atleast_2d(response.y)[0])
    _check_identified(name, groups, latent, response, scope)
    design = indicators(groups.codes, groups.count, _values(slopes, scope))
    return GroupBlock(_term(name, design, latent, groups, slopes), factors, groups, latent, slopes)


def _check_identified(
    name: str, groups: Labels, latent: IID | Correlated, response: Response, scope: Scope
) -> None:
    sds = (latent.sd,) if isinstance(latent, IID) else latent.sds
    if groups.count < 3 and not all(sd.prior.proper for sd in sds):
        raise ModelError(
            f"{name!r} has two groups, too few for a flat prior on a standard deviation: the "
            "posterior would be improper or have no mean. Use a proper prior, such as nl.HalfT."
        )
    likelihood, weights = response.likelihood, scope.table.weights
    # Known noise, noise of unequal sizes and repeated rows all tell the two apart.
    alike = likelihood.normal or (likelihood.defines("gaussian_site") and response.y.ndim == 1)
    alike &= weights is None or bool(weights.max() <= 1)
    if alike and groups.count == len(scope.table):
        warnings.warn(
            f"Each level of {name!r} has only one row, so only the priors tell its effects from "
            "the noise. Remove the term, or group by a column whose levels repeat.",
            NestlapWarning,
            stacklevel=5,
        )


def _with_slopes(
    bars: Sequence[Group], levels: int, inputs: TermInputs, response: Floats
) -> tuple[Correlated, tuple[_Slopes, ...]]:
    name = bars[0].name
    codings = [Coding(bar.effects, inputs.scope, response) for bar in bars]
    effects = [effect for coding in codings for effect in coding.names]
    if len(effects) > MAX_EFFECTS:
        raise LimitError(
            f"Each level of {name!r} would have {len(effects)} effects, past the limit of "
            f"{MAX_EFFECTS}. For a factor f with many levels, write (1 | {name}) + (1 | {name}:f)."
        )
    for first, second in combinations(effects, 2):
        if first == second:
            raise ModelError(
                f"{first!r} varies by {name!r} twice. Remove it from one group term; "
                f"(0 + x | {name}) has no intercept."
            )
    covariance = Covariance(name, inputs, lone_intercept=any(b.effects == ((),) for b in bars))
    slopes = tuple(
        _Slopes(coding, covariance.add(bar, coding))
        for bar, coding in zip(bars, codings, strict=True)
    )
    return covariance.latent(levels, linalg.block_diag(*map(_to_reported, slopes))), slopes


def _to_reported(slopes: _Slopes) -> Floats:
    return slopes.coding.to_reported if slopes.units is None else np.diag(1 / slopes.units)


def _values(slopes: tuple[_Slopes, ...], scope: Scope) -> Floats | None:
    return np.hstack([part.values(scope) for part in slopes]) if slopes else None


def _term(
    name: str,
    design: Matrix,
    latent: IID | Correlated,
    levels: Labels | list[str],
    slopes: tuple[_Slopes, ...],
) -> Term:
    if isinstance(latent, IID):
        return Term(name, design, latent, ElementNames(name, levels))
    labels = ElementNames(name, levels, [effect for part in slopes for effect in part.coding.names])
    assert latent.mapping is not None
    owners = np.arange(latent.levels).repeat(len(latent.mapping))
    report = indicators(owners, latent.levels, np.tile(latent.mapping, (latent.levels, 1)))
    report.eliminate_zeros()
    return Term(name, design, latent, labels, report)
