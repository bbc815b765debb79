"""The result of the INLA route, on arrays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.inla import plan
from nestlap.inla.axes import reachable_bounds
from nestlap.inla.components import Components
from nestlap.inla.costs import Costs
from nestlap.inla.field_check import FieldCheck, MarginalCheck, OtherMode
from nestlap.inla.particles import enlarged
from nestlap.joint import JointDensity
from nestlap.quadrature import Marginal
from nestlap.quadrature.infill import Infill
from nestlap.quadrature.marginal import QUANTILES
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule, spread_of
from nestlap.quadrature.samples import SampleMixture
from nestlap.runtime.executors import in_threads


@dataclass(frozen=True, eq=False)
class Accuracy:
    """How the fit went, and what its checks found. Errors are of the log evidence unless named."""

    #: exact, gaussian, laplace, expansion, ep or importance.
    method: str
    integration: str
    evaluations: int
    integration_error: float
    approximation_error: float = 0.0
    #: What the rule leaves in each reported hyperparameter; see `Errors.quantiles`.
    quantile_errors: Floats | None = None
    #: How many points of the true density each round of the check took.
    fresh_points: tuple[int, ...] = ()
    #: The share of the posterior at which the field's method failed.
    failed_mass: float = 0.0
    #: Of the rule's weights, if they are importance weights on the true density.
    pareto_k: float = math.nan
    field: FieldCheck = FieldCheck()  # noqa: RUF009 (a tuple)
    marginals: MarginalCheck = MarginalCheck()  # noqa: RUF009
    other_mode: OtherMode = OtherMode()  # noqa: RUF009
    #: The share by which the kept points miss the spread that the rule gives a coefficient.
    sd_miss: float = 0.0
    non_gaussianity: float = 0.0
    correction: float = 0.0
    #: The sd of the correction over θ: about how many sds it moved the hyperparameters.
    correction_spread: float = 0.0

    def integration_shortfall(self, rows: int) -> float:
        """The rule's worst error, as a multiple of what is promised."""
        worst = 0 if self.quantile_errors is None else self.quantile_errors.max(initial=0)
        ratios = (
            worst / plan.PROMISED_QUANTILE,
            self.integration_error / plan.promised_evidence(rows),
        )
        return float(np.nan_to_num(np.max(ratios), nan=np.inf))

    def shortfall(self, rows: int) -> float:
        """Past 1 if any check has failed."""
        failures = self.failed_mass / plan.MOST_FAILED_MASS, 2.0 * self.field.fails(rows)
        return max(self.integration_shortfall(rows), *failures)


@dataclass(frozen=True, eq=False)
class Posterior:
    """`rule` is the posterior of θ. The latent field is a mixture of `components` by `weights`."""

    joint: JointDensity
    rule: Rule
    peaks: tuple[Peak, ...]
    tail_indices: Floats
    weights: Floats
    components: Components
    accuracy: Accuracy

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.joint)

    @cached_property
    def full_components(self) -> Components:
        """The components with each row's site, which the summaries of a large fit do without."""
        return self.components.with_rows(self.joint)

    @property
    def follows_rule(self) -> bool:
        """Whether the components may be carried to it. One far out may lie where they do not."""
        return self.accuracy.integration_shortfall(self.joint.design.count) < plan.FAR_OUT

    @cached_property
    def infill(self) -> Infill | None:
        """None unless fresh points have checked the rule, since others need not span it."""
        spans = self.follows_rule and self.accuracy.fresh_points
        return Infill(self.rule, self.components.theta) if spans else None

    def batches(self, numbers_each: int = 0) -> list[slice]:
        """The components in runs that are small enough to work on together."""
        size = max(1, 1_500_000 // (self.costs.numbers + numbers_each))
        return [slice(start, start + size) for start in range(0, len(self.weights), size)]

    @cached_property
    def reported(self) -> dict[str, Floats]:
        """Each hyperparameter that users see, at the points of the rule."""
        with np.errstate(all="ignore"):
            return self.joint.parameters.reported(self.rule.points)

    def hyperparameter(self, name: str) -> Marginal:
        if self.components.sampled:
            marginal = SampleMixture(self.rule.weights, self.reported[name][:, None]).marginal()
            names = (parameter.name for parameter in self.joint.parameters.all)
            marginal.tail_index = dict(zip(names, self.tail_indices, strict=True)).get(name, np.inf)
            return marginal
        return hyperparameter_marginal(
            self.joint, name, self.reported[name], self.rule, self.tail_indices
        )

    def on(self, joint: JointDensity) -> "Posterior":
        """The same sites under a model of the same rows with more elements, or a wider pattern."""
        if self.components.sampled:
            weights, particles = enlarged(self.joint, joint, self.weights, self.components)
            return replace(self, joint=joint, weights=weights, components=particles)
        moved, components = replace(self, joint=joint), self.full_components

        def lifted(batch: slice) -> tuple[Floats, Floats]:
            part = components[batch]
            factor = part.factor(joint)
            pseudo_data = part.site_natural(joint) - part.precision * joint.offset
            mean = factor.solve(joint.design.transposed(pseudo_data))
            return mean, part.covariance_under(joint, factor)

        first, *others = moved.batches()  # the first makes the analysis, which the others share
        parts = lifted(first), *in_threads(lifted, others)
        mean, covariance = map(np.concatenate, zip(*parts, strict=True))
        return replace(moved, components=replace(components, mean=mean, covariance=covariance))


def hyperparameter_marginal(
    joint: JointDensity, name: str, values: Floats, rule: Rule, tail_indices: Floats
) -> Marginal:
    """Of a reported quantity with these values at the points of a rule, or of a sample."""
    usable = np.isfinite(values) & (rule.weights > 1e-14)
    values, weights = values[usable], rule.weights[usable]
    for index, parameter in enumerate(joint.parameters.all):
        if parameter.name == name and parameter.reported:
            if rule.widths is not None:
                return rule.axis_marginal(index, parameter.natural, tail_indices[index])
            if any(reachable_bounds(parameter)):
                marginal = Marginal.from_samples(values, weights, tail_indices[index])
                if _has_quantiles_of(marginal, values, weights):
                    return marginal
            # The density vanishes at the bounds or piles up there, and is smoother on the scale θ.
            marginal = Marginal.from_samples(rule.points[usable, index], weights)
            marginal = marginal.transform(parameter.natural)
            marginal.tail_index = float(tail_indices[index])
            return marginal.with_moments(float(weights @ values), spread_of(values, weights))
    marginal = Marginal.from_samples(values, weights)
    if _has_quantiles_of(marginal, values, weights):
        return marginal
    # A derived quantity that piles up at a bound has no such scale, but a smooth quantile function.
    return SampleMixture(weights / weights.sum(), values[:, None]).marginal()


def _has_quantiles_of(marginal: Marginal, values: Floats, weights: Floats) -> bool:
    below = (values <= np.asarray(marginal.ppf(QUANTILES))[:, None]) @ weights / weights.sum()
    misses = special.ndtri(below) - special.ndtri(QUANTILES)
    return bool(np.abs(misses).max() < plan.AIM * plan.PROMISED_QUANTILE)
