"""Student's t priors on coefficients, as a block of observations after the data's.

The Gaussian prior is flat along such a coefficient, and its line observes that it is at its centre
with t noise. The engines treat these lines like any others. They are not rows of the model, so
they are not predicted, scored or counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats
from nestlap.joint.layout import Layout
from nestlap.joint.term import Term
from nestlap.likelihoods import Derivatives, Likelihood, StudentT
from nestlap.linalg import Design
from nestlap.priors import Fixed, Hyperparameter

_T = StudentT(Hyperparameter("scale", Fixed(1)), Hyperparameter("df", Fixed(1)))


@dataclass(frozen=True)
class KnownT(Likelihood):
    """Student's t, with each line's own scale and degrees of freedom."""

    columns = ("y", "scale", "df")

    def log_kernel(self, y: Floats, eta: Floats) -> Floats:
        return _T.log_kernel(y[0], eta, *y[1:])

    def log_constant(self, y: Floats) -> Floats:
        return _T.log_constant(*y)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        return _T.derivatives(y[0], eta, *y[1:])

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return _T.cdf(y[0], eta, *y[1:])

    def safe_precision(self, y: Floats, precision: Floats) -> Floats:
        """Not zero, since nothing else may hold the coefficient. Far out this is the secant."""
        return np.abs(precision)


@dataclass(frozen=True, eq=False)
class HeavyTails:
    """The lines of all such priors: `design @ x` is each coefficient less its centre."""

    design: Design
    y: Floats

    @classmethod
    def of(cls, terms: Sequence[Term], layout: Layout) -> "HeavyTails | None":
        found = [(term, tail) for term in terms for tail in term.latent.heavy_tails()]
        if not found:
            return None
        rows = {term.name: np.zeros((len(found), term.latent.size)) for term, _ in found}
        for k, (term, tail) in enumerate(found):
            rows[term.name][k] = tail.combination
        designs = {n: a if layout.is_dense(n) else sparse.csr_array(a) for n, a in rows.items()}
        y = np.array([[0.0, tail.prior.scale, tail.prior.df] for _, tail in found]).T
        return cls(layout.join(designs, len(found)), y)

    def log_density(self, x: Floats) -> Floats:
        """Of each field in a batch."""
        return KnownT().log_density(self.y, self.design.times(x)).sum(axis=-1)

    def secants(self, x: Floats) -> Floats:
        """The precisions of the normal priors that pull on each field as these do."""
        _, scale, df = self.y
        return (df + 1) / (df * scale**2 + self.design.times(x) ** 2)

    def draw_precisions(self, rng: np.random.Generator, count: int) -> Floats:
        """Given these, the coefficients are normal."""
        _, scale, df = self.y
        return rng.chisquare(df, (count, len(df))) / (df * scale**2)
