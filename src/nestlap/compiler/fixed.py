"""The fixed effects: one dense term in the standard basis, and its prior."""

import math
import warnings
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import linalg

from nestlap.arrays import Bools, Floats, Matrix
from nestlap.compiler.directions import COLLINEAR, escapes, null_directions
from nestlap.compiler.parts import Block, Response, TermInputs
from nestlap.errors import ModelError, NestlapWarning, listing
from nestlap.formula import Scope
from nestlap.formula.coding import Coding
from nestlap.formula.variables import observed_rows
from nestlap.joint.term import Term
from nestlap.latent.coefficients import Coefficients, check_coefficient_prior
from nestlap.priors import Flat, Normal, Prior

FLAT_INTERCEPT = "Flat() on a constant"
_UNBOUNDED = (
    "can grow without limit, because some responses are predicted perfectly (separation, or a "
    "group with only zeros or only censored times)"
)


@dataclass(frozen=True, eq=False)
class FixedBlock(Block):
    """Coefficients, with the priors that were stated for some of them by name."""

    term: Term
    coding: Coding
    latent: Coefficients
    stated: dict[str, Prior]

    def encode(self, scope: Scope) -> tuple[Term, Matrix]:
        return self.term, self.coding.standard(scope)

    def check_maximum(self, vanishes: Bools) -> None:
        """Refuse coefficients that have no maximum-likelihood estimate."""
        if (found := escapes(np.asarray(self.term.design), vanishes)).size:
            where = f" of {self.term.name!r}" * (self.term.name != "fixed")
            raise ModelError(
                f"The likelihood has no maximum: {involved(found, self.coding)}{where} "
                f"{_UNBOUNDED}. Use fit(), where the priors settle it."
            )

    def marginal_priors(self) -> dict[str, Prior]:
        """The prior of each reported coefficient, where it is a stated one or a fixed normal."""
        to_reported = self.coding.to_reported
        means, sds = to_reported @ self.latent.mean(), self.latent.marginal_sds(to_reported)
        for slope in self.latent.slopes.values():  # a mean that moves makes a mixture of normals
            sds[np.abs(to_reported @ slope) > 1e-9] = math.inf
        priors: dict[str, Prior] = {
            name: Normal(float(mean), float(sd))
            for name, mean, sd in zip(self.coding.names, means, sds, strict=True)
            if sd < math.inf
        }
        return {n: p for n, p in (priors | self.stated).items() if p.proper}


def fixed_block(coding: Coding, inputs: TermInputs, response: Response) -> FixedBlock:
    """The term of all fixed effects."""
    scope, design = inputs.scope, coding.standard(inputs.scope)
    stated = _stated_priors(coding.names, inputs)
    latent = _prior(coding, stated, inputs, response)
    observed = scope.table.observed
    _check_rank(design if observed.all() else design[observed], coding, latent)
    if latent.improper_directions:
        _record_flat(coding, stated, inputs)
        if response.vanishes is not None:
            _check_proper(design, response.vanishes & scope.table.observed, coding, latent)
    term = Term("fixed", design, latent, coding.names, coding.to_reported, fixed=True)
    return FixedBlock(term, coding, latent, stated)


def _stated_priors(names: list[str], inputs: TermInputs) -> dict[str, Prior]:
    priors = inputs.priors
    # "fixed" is valid with no coefficient to cover, so a null model can share its priors.
    stated, common = {}, priors.given("fixed")
    for name in names:
        priors.claim(name)
        own = priors.given(name)
        prior = own if name == "Intercept" else own or common
        if prior is None and not priors.defaults.standardised:
            prior = _default_intercept(inputs) if name == "Intercept" else _default_slope(inputs)
        if prior is not None:
            key = name if own or name == "Intercept" else "fixed"
            check_coefficient_prior(repr(key), prior)
            stated[name], priors.used[key] = prior, repr(prior)
    return stated


def _default_intercept(inputs: TermInputs) -> Prior:
    return inputs.priors.default("Intercept", "intercept", inputs.centre, inputs.spread)


def _default_slope(inputs: TermInputs) -> Prior:
    return inputs.priors.default("fixed", "coefficient", inputs.spread)


def _prior(
    coding: Coding, stated: dict[str, Prior], inputs: TermInputs, response: Response
) -> Coefficients:
    """Stated priors on reported coefficients, and the default on what they leave.

    The default is independent normals in the standard basis. A term's unstated coefficients keep
    that distribution on the term's own columns, so a stated intercept does not bind the slopes,
    and a stated slope leaves the intercept's prior at the centre of the data.
    """
    if len(stated) == coding.size:
        return Coefficients([stated[name] for name in coding.names], coding.to_reported)
    slope, (level, slopes) = _default_slope(inputs), _level(coding, stated, inputs, response)
    assert isinstance(slope, Normal) and isinstance(level, Normal)
    priors: list[Prior] = [slope] * coding.size
    means, sds = np.zeros(coding.size), np.full(coding.size, slope.sd)
    if (constant := coding.constant) is not None:
        means[constant], sds[constant], priors[constant] = level.mean, level.sd, level
        if "Intercept" not in stated:
            where = " at the average covariates and levels" * (coding.size > 1)
            if slopes:
                where += f", less shape × log({response.reference_time:.4g})"
            name = "Intercept" if "Intercept" in coding.names else "mean of the predictor"
            inputs.priors.used[name] = f"{priors[constant]!r}{where}"
    if any(name != "Intercept" and name not in stated for name in coding.names):
        inputs.priors.used["fixed"] = f"{slope!r} on standardised covariates and contrasts"
    if not stated:
        return Coefficients(priors, None, slopes)

    combinations = np.eye(coding.size)
    for own in coding.slices:
        columns = range(own.start, own.stop)
        unstated = [j for j in columns if coding.names[j] not in stated]
        if 0 < len(unstated) < len(columns):
            basis = np.linalg.qr((coding.to_reported[unstated, own] * sds[own]).T).Q
            combinations[unstated, own] = basis.T / sds[own]
            for j in unstated:
                priors[j] = Normal(float(combinations[j] @ means), 1)
    for j, name in enumerate(coding.names):
        if name in stated:
            combinations[j], priors[j] = coding.to_reported[j], stated[name]
    return Coefficients(priors, combinations, slopes)


def _level(
    coding: Coding, stated: dict[str, Prior], inputs: TermInputs, response: Response
) -> tuple[Prior, dict[str, Floats]]:
    """The default prior of the constant, and how the coefficients' mean moves with the shape."""
    if response.intercept is not None and response.reference_time == 1:
        return response.intercept, {}
    if response.intercept is not None and coding.constant is not None:
        constant = np.eye(1, coding.size, coding.constant)[0]
        moving = compress(coding.names, np.abs(coding.to_reported @ constant) > 1e-9)
        # A stated prior is on a reported coefficient, whose mean must then stay where it is.
        if stated.keys().isdisjoint(moving):
            slope = -math.log(response.reference_time) * constant
            return response.intercept, {f"{inputs.priors.prefix}shape": slope}
    return _default_intercept(inputs), {}


def _record_flat(coding: Coding, stated: dict[str, Prior], inputs: TermInputs) -> None:
    """Describe each flat prior by its column, whose units set the constant of the evidence."""
    flat = [j for j, name in enumerate(coding.names) if isinstance(stated.get(name), Flat)]
    if [coding.names[j] for j in flat] == ["Intercept"]:
        inputs.priors.improper["Intercept"] = FLAT_INTERCEPT
        return
    columns = observed_rows(coding.reported(inputs.scope), inputs.scope)
    for j in flat:
        size, sd = np.abs(columns[:, j]).mean(), columns[:, j].std()
        inputs.priors.improper[coding.names[j]] = (
            FLAT_INTERCEPT
            if coding.names[j] == "Intercept"
            else f"Flat() on a column with mean size {size:.8g} and sd {sd:.8g}"
        )


def _check_rank(design: Floats, coding: Coding, latent: Coefficients) -> None:
    gram = design.T @ design
    lost = null_directions(gram)
    if not lost.size:
        return
    if latent.improper_directions:
        flat = _flat_basis(latent)
        sizes, directions = np.linalg.eigh(flat.T @ gram @ flat)
        unbounded = flat @ directions[:, sizes < COLLINEAR * len(design)]
        if unbounded.size:
            raise ModelError(
                f"The posterior is improper: the columns {involved(unbounded, coding)} are "
                "collinear or zero, and have flat priors. Remove one, or give it a proper prior."
            )
    warnings.warn(
        f"The columns {involved(lost, coding)} are collinear or zero, so only the prior tells "
        "their coefficients apart. Remove a redundant term, or merge the levels of empty cells.",
        NestlapWarning,
        stacklevel=8,
    )


def _flat_basis(latent: Coefficients) -> Floats:
    return linalg.orth(latent.improper_space() / np.abs(latent.improper_space()).max(axis=0))


def _check_proper(design: Floats, vanishes: Bools, coding: Coding, latent: Coefficients) -> None:
    flat = _flat_basis(latent)
    if (found := escapes(design @ flat, vanishes)).size:
        raise ModelError(
            f"The posterior is improper: with flat priors, {involved(flat @ found, coding)} "
            f"{_UNBOUNDED}. Use a proper prior, such as Normal(0, 2.5) or the default."
        )


def involved(directions: Floats, coding: Coding) -> str:
    """The reported coefficients that these directions move, for a message."""
    directions = np.where(np.abs(directions) > 1e-9 * np.abs(directions).max(0), directions, 0)
    change, rounding = coding.to_reported @ directions, np.abs(coding.to_reported) @ abs(directions)
    moved = np.flatnonzero((np.abs(change) > 1e-6 * rounding).any(axis=1))
    return listing([coding.names[j] for j in moved], 10)
