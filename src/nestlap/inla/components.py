"""What a fit keeps of the latent field at each of its points θ."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.joint import JointDensity
from nestlap.laplace import Approximation, AtMode, Sites
from nestlap.laplace.conjugate import Exact
from nestlap.laplace.corrections import Refined
from nestlap.laplace.mode import sites_at
from nestlap.laplace.row_pairs import SecondOrder, between_rows
from nestlap.linalg import Factor


@dataclass(frozen=True, eq=False)
class Components:
    """One Gaussian for each point, along the first axis of every array.

    It is the prior times a site exp(natural·η − precision·η²/2) for each observed row. Under
    equal Gaussian noise `precision` has one column, and the other arrays over rows have none.
    After importance sampling each is a particle: `mean` is its field, and there is nothing else.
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
    #: Rows that are many are not kept, but `with_rows` works them out from these; see `AtMode`.
    mode: Floats
    floor: Floats

    @classmethod
    def of(cls, theta: Floats, mean: Floats, covariance: Floats, **given: Any) -> "Components":
        """The arrays that are not given have no columns."""
        empty: dict[str, Any] = {field.name: np.zeros((len(theta), 0)) for field in fields(cls)[3:]}
        empty["level"] = empty["level"].astype(np.int8)
        return cls(theta, mean, covariance, **empty | given)

    @classmethod
    def particles(cls, theta: Floats, x: Floats) -> "Components":
        return cls.of(theta, x, x[:, :0])

    @classmethod
    def exact(cls, exact: Approximation) -> "Components":
        assert isinstance(exact, Exact)
        return cls.of(exact.theta, exact.x, exact.factor.covariance, **exact.site_arrays())

    @classmethod
    def at_mode(cls, mode: AtMode, skewed: bool) -> "Components":
        mean = mode.x + mode.last_step + (mode.shift if skewed else 0)
        gaussian = mode.theta, mean, mode.factor.covariance
        if skewed and mode.joint.design.long:
            return cls.of(*gaussian, mode=mode.x, floor=mode.floor)
        mode = mode.with_rows()
        natural = mode.slope + mode.precision * mode.eta
        if not skewed:
            return cls.of(*gaussian, precision=mode.precision, natural=natural)
        natural += 0.5 * mode.third * mode.variance
        return cls.of(*gaussian, precision=mode.precision, natural=natural, third=mode.third)

    @classmethod
    def widened(cls, mode: AtMode, found: SecondOrder) -> "Components":
        """For rows with several predictors: what EP would give, to second order.

        The series diverges far from a Gaussian, where points have little weight, so it is damped.
        """
        joint, mean = mode.joint, mode.x + mode.last_step + mode.shift
        damping = np.nan_to_num(1 / np.hypot(1, 4 * found.non_gaussianity[:, None] ** 2))
        mode, softening = mode.with_rows(), damping * np.nan_to_num(found.softening)
        natural = mode.slope + mode.precision * mode.eta + 0.5 * mode.third * mode.variance
        sites = cls.of(
            mode.theta,
            mean,
            mean[:, :0],
            precision=mode.precision - softening,
            natural=natural - softening * joint.predictor(mean),
            third=mode.third * np.sqrt(damping),
            kurtosis=np.zeros_like(natural),
            level=np.zeros(natural.shape, np.int8),
        )
        return replace(sites, covariance=sites.covariance_under(joint, sites.factor(joint)))

    @classmethod
    def refined(cls, refined: Refined) -> "Components":
        sites, tilted = refined.sites, refined.propagated.tilted
        return cls.of(
            sites.theta,
            sites.x,
            sites.factor.covariance,
            precision=sites.precision,
            natural=sites.slope + sites.precision * sites.eta,
            third=tilted.skew / (sites.variance * sites.sd),
            kurtosis=tilted.kurtosis,
            level=np.tile(tilted.level.astype(np.int8), (len(sites.x), 1)),
        )

    @classmethod
    def joined(cls, parts: Sequence["Components"]) -> "Components":
        """The parts are used up field by field, so that a large fit is never held twice."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([vars(p).pop(f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, points: Ints | slice) -> "Components":
        return Components(*(getattr(self, field.name)[points] for field in fields(self)))

    @property
    def sampled(self) -> bool:
        """Whether they are particles."""
        return not (self.precision.size or self.mode.size)

    @property
    def propagated(self) -> bool:
        return bool(self.kurtosis.size)

    @property
    def skewed(self) -> bool:
        return bool(self.third.size or self.mode.size)

    def _sites_under(self, block: JointDensity) -> tuple[Floats, Floats, Floats, Floats]:
        return sites_at(block, self.mode, block.parameters.at(self.theta), self.floor)

    def third_under(self, block: JointDensity) -> Floats:
        return self._sites_under(block)[3] if self.mode.size else self.third[:, block.rows]

    def with_rows(self, joint: JointDensity) -> "Components":
        """With the arrays over rows filled in, which the methods below need."""
        if not self.mode.size:
            return self
        precision, natural, third = np.empty((3, len(self), joint.design.count))

        def fill(block: JointDensity) -> None:
            for k in range(len(self)):
                one, at = self[k : k + 1], (slice(k, k + 1), block.rows)
                eta, precision[at], slope, third[at] = one._sites_under(block)
                variance = block.products.variances(one.covariance)
                natural[at] = slope + precision[at] * eta + 0.5 * third[at] * variance

        joint.each_block(fill)
        rows = {"precision": precision, "natural": natural, "third": third}
        return self.of(self.theta, self.mean, self.covariance, **rows)

    def factor(self, joint: JointDensity) -> Factor:
        """Factor the precisions again."""
        assert not self.mode.size
        coefficients = joint.parameters.at(self.theta).coefficients
        if self.natural.size:
            return joint.factor(coefficients, joint.gram(self.precision))
        return joint.factor(coefficients, self.precision * joint.unit_gram)

    def covariance_under(self, joint: JointDensity, factor: Factor) -> Floats:
        """`covariance` on the pattern of this model, given its `factor`."""
        if self.propagated and joint.coupled:
            return factor.covariance + between_rows(joint, factor, self.third)[1]
        return factor.covariance

    def sites(self, joint: JointDensity, solves: bool = True) -> Sites:
        """The Gaussians in full. That each `solves` takes a factorisation."""
        setting, eta = joint.parameters.at(self.theta), joint.predictor(self.mean)
        precision = np.broadcast_to(self.precision, eta.shape)
        slope = self.site_natural(joint) - precision * eta
        factor = self.factor(joint) if solves else Factor.of_covariance(self.covariance)
        if self.covariance.shape[1] == joint.pattern.length:
            factor.covariance = self.covariance
        unknown = np.full(len(self), np.nan)
        return Sites(joint, self.theta, setting, self.mean, factor, unknown, eta, precision, slope)

    def site_natural(self, joint: JointDensity) -> Floats:
        return (
            self.natural if self.natural.size else self.precision * joint.likelihood.start(joint.y)
        )
