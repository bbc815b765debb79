"""What a fit keeps of the latent field at each of its points θ."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode, Sites
from nestlap.laplace.corrections import Refined
from nestlap.linalg import Factor


@dataclass(frozen=True, eq=False)
class Components:
    """One Gaussian for each point, along the first axis of every array.

    It is the prior times a site exp(natural·η − precision·η²/2) for each observed row. Under a
    Gaussian likelihood `precision` has one column, and the other arrays over rows have none.
    """

    theta: Floats
    mean: Floats
    #: On the pattern.
    covariance: Floats
    precision: Floats
    natural: Floats
    #: The third cumulant that each row adds to its predictor, over the variance cubed.
    third: Floats
    #: After expectation propagation: the excess kurtosis, and the quadrature level, of each row.
    kurtosis: Floats
    level: Ints

    @classmethod
    def exact(cls, exact: Approximation) -> "Components":
        none = np.zeros((len(exact.x), 0))
        precision = exact.setting.family[0] ** -2
        rows = precision, none, none, none, none.astype(np.int8)
        return cls(exact.theta, exact.x, exact.factor.covariance, *rows)

    @classmethod
    def at_mode(cls, mode: AtMode, skewed: bool) -> "Components":
        none = np.zeros((len(mode.x), 0))
        mean, natural = mode.x + mode.last_step, mode.slope + mode.precision * mode.eta
        if skewed:
            mean += mode.shift
            natural += 0.5 * mode.third * mode.variance
        rows = mode.precision, natural, mode.third if skewed else none, none, none.astype(np.int8)
        return cls(mode.theta, mean, mode.factor.covariance, *rows)

    @classmethod
    def refined(cls, refined: Refined) -> "Components":
        sites, tilted = refined.sites, refined.tilted
        natural = sites.slope + sites.precision * sites.eta
        third = tilted.skew / (sites.variance * sites.sd)
        level = np.tile(tilted.level.astype(np.int8), (len(natural), 1))
        rows = sites.precision, natural, third, tilted.kurtosis, level
        return cls(sites.theta, sites.x, sites.factor.covariance, *rows)

    @classmethod
    def joined(cls, parts: Sequence["Components"]) -> "Components":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, points: Ints | slice) -> "Components":
        return Components(*(getattr(self, field.name)[points] for field in fields(self)))

    @property
    def propagated(self) -> bool:
        return bool(self.kurtosis.size)

    def factor(self, joint: JointDensity) -> Factor:
        """Factor the precisions again."""
        coefficients = joint.parameters.at(self.theta).coefficients
        if self.natural.size:
            return joint.factor(coefficients, joint.products.gram(self.precision))
        return joint.factor(coefficients, self.precision * joint.unit_gram)

    def sites(self, joint: JointDensity) -> Sites:
        """The Gaussians in full, at the cost of a factorisation each."""
        setting, eta = joint.parameters.at(self.theta), joint.predictor(self.mean)
        precision = np.broadcast_to(self.precision, eta.shape)
        slope = self.site_natural(joint) - precision * eta
        factor = self.factor(joint)
        if self.covariance.shape[1] == joint.pattern.length:
            factor.covariance = self.covariance
        unknown = np.full(len(self), np.nan)
        return Sites(joint, self.theta, setting, self.mean, factor, unknown, eta, precision, slope)

    def site_natural(self, joint: JointDensity) -> Floats:
        return (
            self.natural if self.natural.size else self.precision * joint.likelihood.start(joint.y)
        )
