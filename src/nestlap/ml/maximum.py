"""The maximum-likelihood route: fixed effects and hyperparameters are maximised, not integrated.

The other terms are integrated out, exactly for a Gaussian response and otherwise by Laplace's
method, as lme4 does.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Sparse, total
from nestlap.errors import ConvergenceError, ModelError, listing
from nestlap.joint import JointDensity, Term
from nestlap.joint.parameters import STEP
from nestlap.laplace import Approximation, AtMode, Newton, laplace_for
from nestlap.latent import LatentModel
from nestlap.linalg.dense import inverse_root
from nestlap.quadrature.peaks import Objective, Peak, climb, with_curvature
from nestlap.runtime.threads import one_blas_thread


@dataclass(frozen=True)
class Maximum:
    log_likelihood: float
    #: The elements of the fixed terms as users see them, and their covariance.
    coefficients: Floats
    covariance: Floats
    theta: Floats
    theta_covariance: Floats
    #: How many numbers were estimated.
    parameters: int


@dataclass(frozen=True)
class _Known(LatentModel):
    """Independent elements of precision 1, or of precision 0: a flat prior."""

    length: int
    precision: int

    @property
    def size(self) -> int:
        return self.length

    @property
    def flat_directions(self) -> int:
        return 0 if self.precision else self.length

    def structures(self) -> list[Sparse]:
        return [sparse.eye_array(self.length, format="csr")]

    def coefficients(self) -> list[float]:
        return [self.precision]

    def log_det(self) -> float:
        return 0.0


def maximise(joint: JointDensity, reml: bool = False) -> Maximum:
    with one_blas_thread(), np.errstate(all="ignore"):
        return _Problem(joint, reml).solve(reml)


def _is_further(joint: JointDensity, term: Term) -> bool:
    """Whether a term enters only the further predictors of rows that have several.

    The likelihood may level off in those, as when zero inflation vanishes. So they have a prior in
    the first stage, which only gives the second its start.
    """
    if not joint.coupled:
        return False
    stack, used = joint.stack, abs(term.design).sum(axis=1)
    firsts = (stack.spans[block.name, block.likelihood.predictors[0]] for block in stack.blocks)
    return not any(used[rows].any() for rows in firsts)


class _Problem:
    def __init__(self, joint: JointDensity, reml: bool) -> None:
        self.random = [term for term in joint.terms if not term.fixed]
        fixed = [term for term in joint.terms if term.fixed]
        if scaled := {each.source for each in joint.stack.copies} & {term.name for term in fixed}:
            raise ModelError(
                "Maximum likelihood cannot put a scale on the fixed effects "
                f"{listing(sorted(scaled))}. Use fit()."
            )
        flat = [
            replace(
                t,
                design=sparse.csr_array(t.design).toarray()
                if sparse.issparse(t.design)
                else t.design,
                latent=_Known(t.latent.size, int(not reml and _is_further(joint, t))),
            )
            for t in fixed
        ]
        self.joint = joint.with_terms(flat + self.random)
        self.laplace = laplace_for(self.joint)
        # Dense terms keep their order, so the coefficients open the border.
        inner, self.count = self.joint.layout.inner, sum(t.latent.size for t in fixed)
        self.span = slice(inner, inner + self.count)
        reports = [self.joint.elements(term).dense[: self.count].T for term in flat]
        self.report = np.concatenate([np.zeros((0, self.count)), *reports])
        self.columns = self.joint.design.dense[: self.count]
        gram = self.columns @ self.columns.T
        scale = np.sqrt(gram.diagonal())
        if (
            self.count
            and not np.linalg.eigvalsh(np.nan_to_num(gram / np.outer(scale, scale)))[0] > 1e-12
        ):
            raise ModelError(
                "The fixed effects are collinear, so they have no maximum-likelihood estimate. "
                "Drop a column, or use fit(), where the priors settle it."
            )

    def _without_prior(
        self, theta: Floats, value: Floats, gradient: Floats
    ) -> tuple[Floats, Floats]:
        for index, parameter in enumerate(self.joint.parameters.all):
            here, up, down = parameter.log_prior(theta[:, index] + np.array([[0], [STEP], [-STEP]]))
            value, gradient[:, index] = value - here, gradient[:, index] - (up - down) / (2 * STEP)
        return value, gradient

    def _coefficient_covariance(self, found: Approximation) -> Floats:
        return self.joint.pattern.split(found.factor.covariance)[2][:, : self.count, : self.count]

    def _restricted(self, theta: Floats) -> tuple[Floats, Floats]:
        """With the coefficients integrated out under a flat prior."""
        found = self.laplace.at(theta)
        self.laplace.follow(found)
        return self._without_prior(theta, found.log_density, found.gradient())

    def _profiled(self, theta: Floats) -> tuple[Floats, Floats]:
        """For a Gaussian response: holding the coefficients at their mode conditions on them."""
        found, pattern = self.laplace.at(theta), self.joint.pattern
        self.laplace.follow(found)
        root, log_det = inverse_root(self._coefficient_covariance(found))
        _, cross, square = pattern.split(found.factor.covariance)
        with_field = np.concatenate([cross, square], axis=-1)[:, : self.count]
        found.factor.covariance = found.factor.covariance - pattern.outer(root @ with_field)
        value = found.log_density - 0.5 * (log_det + self.count * math.log(2 * math.pi))
        return self._without_prior(theta, value, found.gradient())

    def _climb(self, objective: Objective, start: Floats) -> Peak:
        """One point at a time in a large model, whose batches would not fit in memory."""
        small = self.joint.pattern.solver.numbers + 10 * self.joint.design.count < 50_000

        def in_turn(points: Floats) -> tuple[Floats, Floats]:
            parts = [
                objective(part) for part in np.array_split(points, 1 if small else len(points))
            ]
            values, gradients = map(np.concatenate, zip(*parts, strict=True))
            return values, gradients

        if not len(start):
            value = self.laplace.at(start[None]).log_density[0]
            peaks = [Peak(start, value, np.zeros((0, 0)))] if np.isfinite(value) else []
        else:
            peaks = climb(in_turn, start[None], cheap=small and len(start) < 8, tolerance=1e-9)
        if not peaks:
            raise ModelError(
                "The likelihood has no maximum: some coefficient predicts the response perfectly "
                "(all zeros or all ones in a group). Use fit(), where the priors settle it."
            )
        if not peaks[0].converged:
            raise ConvergenceError(
                "The search for the maximum likelihood did not converge. The model may fit the "
                "response exactly, or have more terms than the data can inform. Simplify it, or "
                "use fit()."
            )
        if not len(start):
            return peaks[0]
        return replace(
            peaks[0], curvature=with_curvature(in_turn, peaks[0].point[None], 1e-4)[2][0]
        )

    def solve(self, reml: bool) -> Maximum:
        gaussian = self.joint.exact
        objective = self._profiled if gaussian and not reml else self._restricted
        start = self.joint.parameters.start
        peak = self._climb(objective, start)
        found = self.laplace.at(peak.point[None])
        beta, covariance = found.x[0, self.span], self._coefficient_covariance(found)[0]
        theta, theta_covariance = peak.point, peak.covariance
        value = peak.log_density
        if reml:  # the flat prior has density 1 on the coefficients as reported
            value += 0.5 * np.linalg.slogdet(self.report.T @ self.report)[1] if self.count else 0
        elif not gaussian and self.count:
            axes = np.linalg.cholesky(covariance)
            # A variance that the first stage sent to zero could not come back from there.
            theta = np.clip(theta, start - 4, start + 4)
            peak = self._climb(self._with_coefficients(beta, 3 * axes), np.append(0 * beta, theta))
            shift, theta = np.split(peak.point, [self.count])
            beta, value = beta + 3 * axes @ shift, peak.log_density
            covariance = 9 * axes @ peak.covariance[: self.count, : self.count] @ axes.T
            theta_covariance = peak.covariance[self.count :, self.count :]
        report = self.report
        count = self.count + len(theta)
        return Maximum(
            float(value),
            report @ beta,
            report @ covariance @ report.T,
            theta,
            theta_covariance,
            count,
        )

    def _with_coefficients(self, centre: Floats, axes: Floats) -> Objective:
        """The Laplace likelihood of (z, θ), with the coefficients centre + axes·z as an offset."""
        full, rows = self.joint, self.joint.all_rows.count
        terms = self.random or [Term("none", np.zeros((rows, 1)), _Known(1, 1))]
        joint = full.with_terms(terms)
        newton = Newton(joint, inexact=False)

        def objective(points: Floats) -> tuple[Floats, Floats]:
            z, theta = points[:, : self.count], points[:, self.count :]
            mode = newton.at(theta, (centre + z @ axes.T) @ self.columns)
            newton.follow(mode)
            value, slope = self._without_prior(theta, mode.log_density, mode.gradient())

            def pull(part: AtMode) -> Floats:
                return mode.in_offsets(part) @ self.columns[:, part.joint.rows].T

            return value, np.hstack([total(mode.each_block(pull)) @ axes, slope])

        return objective
