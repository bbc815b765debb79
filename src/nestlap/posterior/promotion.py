"""A few very skewed coefficients of a family's parameters, integrated as hyperparameters.

Where the data allow a share of extra zeros to vanish, its logit has a long plateau that no Gaussian
follows. The rule over θ does follow it, and given θ the rows have one predictor again.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import linalg

from nestlap.arrays import Floats, Ints
from nestlap.inla.importance import can_sample
from nestlap.joint import JointDensity, Observations, Term
from nestlap.laplace import Newton
from nestlap.laplace.row_pairs import second_order
from nestlap.latent import Coefficients
from nestlap.likelihoods import Derivatives, Likelihood
from nestlap.likelihoods.varying import Varying
from nestlap.priors import REAL, Hyperparameter, Normal, Prior

#: Of a coefficient. Past it, expectation propagation begins to miss a 95% limit.
_SQUARED_SKEW = 0.25
#: Hyperparameters with the coefficients, which the rule must follow into their tails.
_MOST_HYPERPARAMETERS = 7
#: Every point of the rule reads them all.
_MOST_ROWS = 5000
#: Up to so many, importance sampling of a small field is quicker.
_FEW_ROWS = 250


@dataclass(frozen=True)
class _Stretched(Prior):
    """The prior of t, where centre + width·sinh(t) is `normal`. That shortens a plateau."""

    normal: Normal = field(repr=False)
    centre: float
    width: float
    signed = ("centre",)

    @property
    def support(self) -> tuple[float, float]:
        return REAL

    def value(self, t: Floats) -> Floats:
        return self.centre + self.width * np.sinh(t)

    def log_density(self, x: Floats) -> Floats:
        return self.normal.log_density(self.value(x)) + np.log(self.width * np.cosh(x))

    def cdf(self, x: Floats) -> Floats:
        return self.normal.cdf(self.value(x))


@dataclass(frozen=True, eq=False)
class _Promoted(Likelihood):
    """`varying`, with its further predictors worked out from the `priors`' parameters.

    The last line of `y` numbers the rows. The predictors are `offsets + values @ designs`.
    """

    varying: Varying
    priors: list[_Stretched]
    offsets: Floats
    designs: Floats

    def __post_init__(self) -> None:
        vars(self).update(expense=self.varying.family.expense)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        own = (Hyperparameter(f"t {k}", p, REAL, 0.0, False) for k, p in enumerate(self.priors))
        return *self.varying.hyperparameters, *own

    def derived(self, *values: Floats) -> dict[str, Floats]:
        """So that the rule is checked on the coefficients, and not on their sinh scale."""
        own = zip(self.priors, values[-len(self.priors) :], strict=True)
        return {f"coefficient {k}": prior.value(t) for k, (prior, t) in enumerate(own)}

    def _arguments(self, y: Floats, eta: Floats, values: tuple[Floats, ...]) -> list[Floats]:
        rows, count = y[-1].astype(np.intp), len(self.varying.hyperparameters)
        coefficients = [p.value(t) for p, t in zip(self.priors, values[count:], strict=True)]
        further = (
            sum(map(np.multiply, coefficients, design[:, rows]), offset[rows])
            for offset, design in zip(self.offsets, self.designs, strict=True)
        )
        return [_inner(y), *self.varying.arguments([eta, *further], values[:count])]

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self.varying.family.log_kernel(*self._arguments(y, eta, values))

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        inner, _, *own = self._arguments(y, y[-1], values)
        return self.varying.family.log_constant(inner, *own)

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        return self.varying.family.derivatives(*self._arguments(y, eta, values))

    def safe_precision(self, y: Floats, precision: Floats) -> Floats:
        return self.varying.family.safe_precision(_inner(y), precision)

    def start(self, y: Floats) -> Floats:
        return self.varying.family.start(_inner(y))


def _inner(y: Floats) -> Floats:
    return y[0] if len(y) == 2 else y[:-1]


def _candidates(joint: JointDensity) -> list[Term]:
    """The terms of the further predictors, if they are only a few coefficients."""
    block, *others = joint.stack.blocks
    varying = block.likelihood
    sampled = block.count <= _FEW_ROWS and can_sample(joint)
    if others or not isinstance(varying, Varying) or joint.copies or sampled:
        return []
    names = {each.effect for name in varying.names for each in block.predictors[name].loadings}
    terms = [term for term in joint.terms if term.name in names]
    first = block.predictors[varying.predictors[0]].loadings
    count = joint.parameters.count + sum(term.latent.size for term in terms)
    small = block.count <= _MOST_ROWS and count <= _MOST_HYPERPARAMETERS
    plain = all(
        joint.layout.is_dense(term.name)
        and isinstance(term.latent, Coefficients)
        and all(isinstance(prior, Normal) for prior in term.latent.priors)
        for term in terms
    )
    apart = bool(first) and names.isdisjoint(each.effect for each in first)
    return terms if plain and apart and small else []


@dataclass(frozen=True, eq=False)
class Promotion:
    """In `model`, the `elements` of the field of `joint` are `basis` times the new parameters."""

    joint: JointDensity
    model: JointDensity
    likelihood: _Promoted
    elements: Ints
    basis: Floats

    @classmethod
    def of(cls, joint: JointDensity) -> "Promotion | None":
        """None if the model does not lend itself, or its coefficients are nearly Gaussian."""
        if not (terms := _candidates(joint)):
            return None
        layout, (block,) = joint.layout, joint.stack.blocks
        elements = np.concatenate([np.r_[layout.spans[term.name]] for term in terms])
        mode = Newton(joint, inexact=False).at(joint.parameters.start[None])
        dense = elements - layout.inner
        covariance = joint.pattern.split(mode.factor.covariance)[2][0][np.ix_(dense, dense)]
        if not second_order(mode)[1][0, joint.design.count + dense].max() > _SQUARED_SKEW:
            return None
        latents = [term.latent for term in terms if isinstance(term.latent, Coefficients)]
        matrix = linalg.block_diag(
            *(np.eye(m.size) if m.combinations is None else m.combinations for m in latents)
        )
        centres = matrix @ (mode.x[0] + joint.prior_mean)[elements]
        widths = np.sqrt(np.vecdot(matrix @ covariance, matrix))
        normals = (p for p in chain(*(m.priors for m in latents)) if isinstance(p, Normal))
        priors = list(map(_Stretched, normals, centres.tolist(), (2 * widths).tolist()))
        basis, varying = np.linalg.inv(matrix), block.likelihood
        assert isinstance(varying, Varying)
        designs = (basis.T @ joint.all_rows.dense[dense]).reshape(len(basis), -1, block.count)
        offsets = np.reshape(joint.given_offset, (-1, block.count))
        likelihood = _Promoted(varying, priors, offsets[1:], designs.swapaxes(0, 1)[1:])
        kept = [term for term in joint.terms if term not in terms]
        y, first = (
            np.vstack([block.y, np.arange(block.count)]),
            block.predictors[varying.predictors[0]],
        )
        model = JointDensity(kept, [Observations(block.name, likelihood, y, {"mean": first})])
        return cls(joint, model, likelihood, elements, basis)

    def restored(self, theta: Floats, fields: Floats) -> tuple[Floats, Floats]:
        """Draws of θ and the field of `model`, as those of `joint`."""
        joint, x = self.joint, np.empty((len(fields), self.joint.layout.size))
        for name, span in self.model.layout.spans.items():
            x[:, joint.layout.spans[name]] = fields[:, span]
        own, new = np.split(theta, [joint.parameters.count], axis=1)
        values = [prior.value(t) for prior, t in zip(self.likelihood.priors, new.T, strict=True)]
        x[:, self.elements] = (self.basis @ values).T
        return own, x
