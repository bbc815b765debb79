"""How a fit went, and when to doubt it."""

from functools import cached_property

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.inla import Posterior
from nestlap.inla.correction import QUIET
from nestlap.posterior.particles import sensitivity
from nestlap.results.report import Report, Shown
from nestlap.results.specification import Specification

_METHODS = {
    "exact": "exact given the hyperparameters",
    "gaussian": "Gaussian at the mode, uncorrected",
    "laplace": "Laplace, with corrected means and skewness",
    "expansion": "Laplace, corrected to second order",
    "ep": "expectation propagation, corrected for dependent rows",
    "importance": "importance sampling, together with the hyperparameters",
}
_CHECK = "Run fit.validate() to compare with MCMC, or use model.sample()."
#: A `prior_sensitivity` above this is pointed out.
_LEANING = 0.4


class Diagnostics(Shown):
    """Errors and corrections are in units of the log evidence, unless said otherwise."""

    def __init__(self, model: Specification, posterior: Posterior) -> None:
        self._model, self._posterior, accuracy = model, posterior, posterior.accuracy
        #: How the latent field was approximated: exact, gaussian, laplace, expansion or ep.
        self.method = accuracy.method
        #: The rule over the hyperparameters, in words.
        self.integration = accuracy.integration
        #: How many times the latent field was solved.
        self.evaluations = accuracy.evaluations
        self.converged = accuracy.residual < 0.05
        #: How many modes the hyperparameter posterior has.
        self.modes = len(posterior.peaks)
        self.integration_error = accuracy.integration_error
        #: What was added to the plain Laplace evidence.
        self.correction = accuracy.correction
        #: About how many posterior sds the correction moved the hyperparameters.
        self.correction_shift = accuracy.correction_spread
        #: An estimate of the error that the approximation of the latent field leaves.
        self.remaining_error = accuracy.approximation_error

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """Each reason to distrust the fit, with the next step."""
        accuracy, doubts = self._posterior.accuracy, []
        if self.method in ("gaussian", "laplace") and not accuracy.alarm <= QUIET:
            doubts.append(
                f"The posterior is too far from Gaussian for strategy={self.method!r}. "
                "Leave `strategy` out to have it corrected."
            )
        elif not self.converged:
            doubts.append(
                "The approximation did not converge, which happens when the coefficients or "
                f"effects have several modes. {_CHECK}"
            )
        elif self.method == "ep" and (
            self.remaining_error > 2 * (0.05 + 0.0005 * self._posterior.joint.design.count)
            or accuracy.error_spread > 0.15
        ):
            doubts.append(
                "The data say little about some effects, so the posterior is far from Gaussian. "
                f"The corrected log evidence may still be off by {self.remaining_error:.2g}, "
                f"and the tails of the marginals may be off too. {_CHECK}"
            )
        if not self.integration_error <= 0.06:
            doubts.append(
                "The posterior of the hyperparameters is hard to integrate: the log evidence is "
                f"uncertain by {self.integration_error:.2g}, and their marginals are rough. More "
                f"informative priors or fewer terms would help. {_CHECK}"
            )
        return tuple(doubts)

    @cached_property
    def prior_sensitivity(self) -> pd.Series:
        """How far each row of the summary leans on the priors; near 0 where the data decide.

        Raise the priors to a power α (Kallioinen and others, 2024). This is the rate, in α, at
        which the mean moves in sds and the log variance changes, as one Euclidean length.
        """
        posterior, joint = self._posterior, self._posterior.joint
        weights, components, out = posterior.weights, posterior.components, list[Floats]()
        log_prior = self._log_prior(components.theta)
        log_prior -= weights @ log_prior
        coefficients = joint.parameters.at(components.theta).coefficients
        border = slice(joint.pattern.inner, None)
        # Only a prior with no hyperparameter of its own is the user's to strengthen.
        stated = np.zeros(joint.layout.size)
        for term in joint.terms:
            stated[joint.layout.spans[term.name]] = not term.latent.hyperparameters
        for term in self._model.fixed_terms:
            targets = joint.elements(term)
            mean = targets.times(components.mean)
            if components.sampled:
                out.extend(sensitivity(posterior, mean, log_prior))
                continue
            square = joint.pattern.split(components.covariance)[2]
            spread = np.zeros((len(weights), targets.count, joint.layout.size))
            spread[..., border] = targets.dense.T @ square
            pulled = joint.precision.times(coefficients[:, None], spread * stated)
            apart = mean - weights @ mean
            second = np.vecdot(spread[..., border], targets.dense.T) + apart**2
            variance = np.maximum(weights @ second, 1e-200)
            shift = weights @ (
                apart * log_prior[:, None] - np.vecdot(pulled, components.mean[:, None])
            )
            growth = weights @ (second * log_prior[:, None] - np.vecdot(pulled, spread))
            out.extend(np.hypot(shift / np.sqrt(variance), growth / variance))
        weights, log_prior = posterior.rule.weights, self._log_prior(posterior.rule.points)
        log_prior -= weights @ log_prior
        for values in posterior.reported.values():
            values = np.log(values) if values.min() > 0 else values
            apart = values - weights @ values
            apart /= np.sqrt(weights @ apart**2) + 1e-300
            out.append(np.hypot(weights @ (apart * log_prior), weights @ (apart**2 * log_prior)))
        return pd.Series(out, self._model.summary_names, float, "prior_sensitivity")

    def _log_prior(self, theta: Floats) -> Floats:
        total = np.zeros(len(theta))
        for values, parameter in zip(theta.T, self._posterior.joint.parameters.all, strict=True):
            total += parameter.prior.log_density(parameter.natural(values))
        return np.nan_to_num(total, posinf=0, neginf=0)

    def leaning(self) -> list[str]:
        """The parameters whose posterior depends much on the priors."""
        sensitivity = self.prior_sensitivity
        return list(sensitivity.index[sensitivity > _LEANING])

    def _report(self) -> Report:
        report = Report(f"Diagnostics: {self._model.title}")
        figures = {
            "latent field": _METHODS[self.method],
            "hyperparameters": self.integration,
            "converged": f"{self.converged}, in {self.evaluations:,} evaluations",
            "modes": str(self.modes),
            "integration error": f"{self.integration_error:.2g}",
            "correction": f"{self.correction:.3g}, moving θ by {self.correction_shift:.2g} sd",
            "remaining error": f"{self.remaining_error:.2g}",
        }
        report.pairs("Approximation", figures)
        report.pairs(
            "Prior sensitivity", {str(k): f"{v:.2f}" for k, v in self.prior_sensitivity.items()}
        )
        report.paragraph(*(self.doubts or ["No doubts."]))
        return report
