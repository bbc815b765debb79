"""The result of the INLA route, on arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla.components import Components
from nestlap.inla.costs import Costs
from nestlap.inla.particles import enlarged
from nestlap.joint import JointDensity
from nestlap.quadrature import Marginal
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule, spread_of
from nestlap.quadrature.samples import SampleMixture


@dataclass(frozen=True)
class Accuracy:
    """How the fit went. Errors and corrections are of the log evidence."""

    #: exact, gaussian, laplace, expansion or ep.
    method: str
    integration: str
    evaluations: int
    integration_error: float
    alarm: float
    correction: float
    #: The sd of the correction over θ: about how many sds it moved the hyperparameters.
    correction_spread: float
    approximation_error: float
    error_spread: float
    #: How far expectation propagation was from its fixed point; 1 if no mode of θ was settled on.
    residual: float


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
        moved = replace(self, joint=joint)
        means, covariances = [], []
        for batch in moved.batches():
            part = self.full_components[batch]
            factor = part.factor(joint)
            pseudo_data = part.site_natural(joint) - part.precision * joint.offset
            means.append(factor.solve(joint.design.transposed(pseudo_data)))
            covariances.append(part.covariance_under(joint, factor))
        mean, covariance = np.concatenate(means), np.concatenate(covariances)
        return replace(
            moved, components=replace(self.full_components, mean=mean, covariance=covariance)
        )


def hyperparameter_marginal(
    joint: JointDensity, name: str, values: Floats, rule: Rule, tail_indices: Floats
) -> Marginal:
    """Of a reported quantity with these values at the points of a rule, or of a sample."""
    usable = np.isfinite(values) & (rule.weights > 1e-14)
    values, weights = values[usable], rule.weights[usable]
    for index, parameter in enumerate(joint.parameters.all):
        if parameter.name == name and parameter.reported:
            if rule.widths is not None:
                return Marginal(*rule.axis_density(index), parameter.natural, tail_indices[index])
            # Smoothed on the scale θ, where it is least skewed.
            marginal = Marginal.from_samples(rule.points[usable, index], weights)
            marginal = marginal.transform(parameter.natural)
            marginal.tail_index = float(tail_indices[index])
            return marginal.with_moments(float(weights @ values), spread_of(values, weights))
    return Marginal.from_samples(values, weights)
