"""log p(y, θ) of a Gaussian mixed model at many points, with no solve for the field.

The response borders the posterior precision as one more line. The last pivot of the Cholesky factor
is then the penalised sum of squares, as in MixedModels.jl. All is divided by the noise's precision,
so that θ enters through the prior alone.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse
from nestlap.joint import JointDensity
from nestlap.laplace.conjugate import Noise
from nestlap.linalg.blocks import largest_block_diagonal
from nestlap.linalg.dense import triangular_inverse
from nestlap.linalg.exchangeable import Entries, Groups
from nestlap.linalg.schur import Schur

#: Past this many elements besides the largest term, no rule can afford many points.
_LARGEST_REST = 600
#: The pivot is a difference of squares. From this size on, its rounding may pass 1e-6.
_MOST_SQUARES = 1e9


class Marginal:
    def __init__(self, joint: JointDensity, noise: Noise, schur: Schur, squares: Floats) -> None:
        """`squares` are those of the response, and then of its centre under each Sₖ."""
        self._joint, self._noise, self._schur, self._squares = joint, noise, schur, squares
        #: The cost model's time for one point.
        self.seconds = schur.seconds + 2e-7 * (joint.precision.count + joint.pattern.border)
        #: Points in one task: enough that the priors' own calls count for little.
        self.batch = int(np.clip(0.03 / self.seconds, 32, 2048))

    @classmethod
    def of(cls, joint: JointDensity) -> "Marginal | None":
        """None unless there is one unknown noise, and a group term that leaves little else."""
        pattern, tied = joint.pattern, joint.constraints.count or len(joint.constraints.pins)
        if not joint.exact or joint.copies or tied or not pattern.inner:
            return None
        spans = [(s.start, s.stop) for s in joint.layout.spans.values() if s.start < pattern.inner]
        found = [largest_block_diagonal(pattern.rows, pattern.columns, [span]) for span in spans]
        found.sort(key=lambda span: span[0] - span[1])
        if pattern.size - (found[0][1] - found[0][0]) > _LARGEST_REST:
            return None
        if len((noise := Noise(joint)).grams) > 1:
            return None
        gram, prior, squares = _bordered(joint, noise)
        terms = [Groups.of(gram, prior, *span) for span in found]
        schur = terms[0] and Schur.of(gram, prior, [term for term in terms if term])
        return cls(joint, noise, schur, squares) if schur else None

    def outline(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log density, and the variances of the dense elements; NaN where digits are lost."""
        joint, noise = self._joint, self._noise
        setting, size = joint.parameters.at(theta), joint.pattern.size
        weight = noise.coefficients(setting.family) + np.zeros((len(theta), 1))
        ratios = setting.coefficients / weight
        log_det, corner = self._schur.corner(ratios, joint.pattern.border + 1)
        dense = np.ascontiguousarray(corner[:, :-1, :-1].transpose(1, 2, 0))
        variances = np.square(triangular_inverse(dense)).sum(axis=0).T / weight
        whole = weight[:, 0] * (self._squares[0] + ratios @ self._squares[1:])
        squares = weight[:, 0] * (corner[:, -1, -1] ** 2 - self._squares[0])
        squares[whole > _MOST_SQUARES] = np.nan
        log_det += 2 * np.log(dense.diagonal()).sum(-1)
        log_det += size * np.log(weight[:, 0] / (2 * math.pi))
        constant = setting.log_constant + noise.constant(setting.family)
        return constant - 0.5 * (squares + log_det), variances


def _bordered(joint: JointDensity, noise: Noise) -> tuple[Sparse, Entries, Floats]:
    """AᵀWA and the Sₖ with the response's line, about a first fit of the dense elements."""
    pattern, site, inner = joint.pattern, noise.site(), joint.pattern.inner
    entries, cross, square = (part[0] for part in pattern.split(noise.grams))
    weights, centre = 1 if site.weights is None else site.weights[0], np.zeros(pattern.size)
    score = joint.design.transposed(weights * (site.centre - joint.offset))
    units = np.sqrt(square.diagonal()) + (square.diagonal() == 0)
    scaled = square / np.outer(units, units)
    centre[inner:] = np.linalg.lstsq(scaled, score[inner:] / units, rcond=1e-10)[0] / units
    residual = site.centre - joint.predictor(centre)
    score, total = joint.design.transposed(weights * residual), (weights * residual) @ residual
    # The response's square counts twice, so that rounding cannot make its pivot negative.
    lines = np.block([[cross, square, score[inner:, None]], [score, 2 * total]])
    lower = np.tril(lines, inner)
    rows, columns = np.nonzero(lower)
    values = np.append(entries, lower[rows, columns])
    rows, columns = np.append(pattern.rows, inner + rows), np.append(pattern.columns, columns)
    half = sparse.csr_array(
        (values / (1 + (rows == columns)), (rows, columns)), (pattern.size + 1,) * 2
    )
    prior = joint.precision.entries
    pull = prior.values * centre[prior.columns]
    k, rows, pull = (part[pull != 0] for part in (prior.structure, prior.rows, pull))
    last, form = np.full(len(k), pattern.size), pull * centre[rows]
    more = (k, last, rows, -pull), (k, rows, last, -pull), (k, last, last, form)
    squares = np.append(total, np.bincount(k, form, joint.precision.count))
    parts: list[Any] = [np.concatenate(each) for each in zip(prior, *more, strict=True)]
    return half + half.T, Entries(*parts), squares
