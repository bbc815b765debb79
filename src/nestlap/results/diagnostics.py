"""How a fit went, and when to doubt it."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from nestlap.adaptation.checks import mesh_doubts, mesh_errors
from nestlap.adaptation.trial import MeshErrors
from nestlap.errors import listing
from nestlap.inla import Posterior, plan
from nestlap.posterior.power_tails import element_tail_indices
from nestlap.posterior.shapes import Shapes
from nestlap.quadrature import SUMMARY_COLUMNS
from nestlap.quadrature.marginal import QUANTILES
from nestlap.results.prior_checks import conditional_moments, conflicts, prior_sensitivity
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
#: So is a `prior_conflict` above this, which a right prior gives once in 15,000.
_CONFLICT = 4.0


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
        self.converged = accuracy.failed_mass <= plan.MOST_FAILED_MASS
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
        accuracy = self._posterior.accuracy
        doubts = [doubt for pattern in self._model.patterns for doubt in pattern.doubts]
        rows, field = self._posterior.joint.design.count, accuracy.field
        forced = self.method in ("gaussian", "laplace")
        if forced and not accuracy.non_gaussianity <= plan.MOST_NON_GAUSSIANITY:
            doubts.append(
                f"The posterior is too far from Gaussian for strategy={self.method!r}. "
                "Leave `strategy` out to have it corrected."
            )
        if not self.converged:
            doubts.append(
                f"The approximation did not converge over {accuracy.failed_mass:.0%} of the "
                f"posterior, which happens when the effects have several modes. {_CHECK}"
            )
        if field.fails(rows):
            doubts.append(
                "The data say little about some effects, so the posterior is far from Gaussian. "
                f"Sampling the field moves {self._field_misses}. {_CHECK}"
            )
        if (mode := accuracy.other_mode).fails:
            doubts.append(
                f"The data can be read with other rows as the outliers. That gives a second mode, "
                f"with {self._element(mode.term, mode.position)} near {mode.value:.3g}, whose "
                f"{mode.share:.0%} of the posterior the fit leaves out, as model.sample() may. "
                "Look for rows that form a group of their own, and model it or leave it out."
            )
        if accuracy.marginals.fails:
            doubts.append(
                "The data say little about some effects, and their marginals are far from "
                f"Gaussian. The exact density moves {self._marginal_miss}. {_CHECK}"
            )
        if unbounded := self._unbounded():
            doubts.append(
                f"The data bound {listing(unbounded)} on one side only, and the fit cuts short the "
                f"heavy tail that the prior leaves on the other. Raise the prior's df. {_CHECK}"
            )
        if mixed := self._between_separated():
            doubts.append(
                f"The data bound several levels or coefficients on one side only, and the tails of "
                f"{listing(mixed)} rest on more than one of them. Choose a reference level that "
                f"has both outcomes. {_CHECK}"
            )
        if (shortfall := accuracy.integration_shortfall(rows)) > 1:
            doubts.append(
                "The posterior of the hyperparameters is hard to integrate: the log evidence is "
                f"uncertain by {self.integration_error:.2g}, and their quantiles by up to "
                f"{self._worst_quantile:.2g} sd. More informative priors or fewer terms would "
                f"help. {_CHECK}"
            )
        elif abs(accuracy.sd_miss) > plan.PROMISED_SD:
            doubts.append(
                f"The spread of a coefficient is off by {abs(accuracy.sd_miss):.0%}. It rests on a "
                "far tail of the hyperparameters, as where a term may be constant, or on more of "
                f"them than the fit could follow. More informative priors would help. {_CHECK}"
            )
        elif accuracy.pareto_k > plan.MOST_PARETO_K and shortfall > plan.AIM:
            doubts.append(
                "A few points carry much of the posterior of the hyperparameters (Pareto k is "
                f"{accuracy.pareto_k:.2f}), so its tails may be off. {_CHECK}"
            )
        return (*doubts, *self.mesh_doubts)

    @cached_property
    def mesh_doubts(self) -> tuple[str, ...]:
        """Those of the `doubts` that are about a field's mesh."""
        return tuple(mesh_doubts(self._model.source, self._posterior))

    @cached_property
    def mesh_errors(self) -> MeshErrors | None:
        """How far the meshes move `predictions`, `hyperparameters` and the `log_evidence`."""
        return mesh_errors(self._model.source, self._posterior)

    def _unbounded(self) -> list[str]:
        """Coefficients with a power tail so heavy that only sampling follows it."""
        model, sampled = self._model, self._posterior.components.sampled
        terms = [term for term in model.joint.terms if term.latent.heavy_tails() and not sampled]
        return [n for t in terms for n in model.labels(t)[element_tail_indices(model.joint, t) < 4]]

    def _between_separated(self) -> list[str]:
        model, posterior = self._model, self._posterior
        if self.method != "ep" or model.joint.coupled or posterior.components.sampled:
            return []
        shapes, joint = Shapes(posterior), model.joint
        terms = [term for term in model.fixed_terms if joint.layout.is_dense(term.name)]
        return [
            n for t in terms for n in model.labels(t)[shapes.mixes_one_sided(joint.elements(t))]
        ]

    @property
    def _worst_quantile(self) -> float:
        errors = self._posterior.accuracy.quantile_errors
        return math.nan if errors is None else float(errors.max(initial=0))

    @property
    def _field_misses(self) -> str:
        field = self._posterior.accuracy.field
        text = "the log evidence by {:.2g} ± {:.2g}".format(*field.evidence)
        return text + " and θ by {:.2g} ± {:.2g} sd".format(*field.shift) * bool(field.shift[1])

    @property
    def _marginal_miss(self) -> str:
        worst = self._posterior.accuracy.marginals
        name = self._element(worst.term, worst.position)
        return "a quantile of {} by {:.2g} ± {:.2g} sd".format(name, *worst.miss)

    def _element(self, name: str, position: int) -> str:
        terms = (term for term in self._model.joint.terms if term.name == name)
        return next((repr(str(self._model.labels(t)[position])) for t in terms), "a fitted row")

    @cached_property
    def quantile_errors(self) -> pd.DataFrame:
        """What the checks leave open in each quantile of the summary, in posterior sds.

        A hyperparameter has the rule's error and the field's. A coefficient has as much of the
        largest of those as its quantile moves with the hyperparameters.
        """
        posterior, model = self._posterior, self._model
        errors, weights = posterior.accuracy.quantile_errors, posterior.weights
        if errors is None:  # the fit was made before there was a check
            return pd.DataFrame(math.nan, model.summary_names, SUMMARY_COLUMNS[2:5])
        count = len(model.hyperparameter_names)
        own = errors[:count]
        if posterior.components.sampled:  # every term's elements follow, each with its own error
            ends = count + np.cumsum([len(model.labels(term)) for term in model.joint.terms])
            terms = zip(model.joint.terms, np.split(errors, [count, *ends])[1:], strict=False)
            table = np.vstack([*(part for term, part in terms if term.fixed), own])
            return pd.DataFrame(table, model.summary_names, SUMMARY_COLUMNS[2:5])
        own = np.hypot(own, math.hypot(*posterior.accuracy.field.shift))
        scores, parts = special.ndtri(QUANTILES)[:, None, None], []
        for term in model.fixed_terms:
            mean, variance = conditional_moments(posterior, term)
            ends = mean + scores * np.sqrt(variance)
            between = weights @ (ends - (weights @ ends)[:, None]) ** 2
            shares = np.sqrt(between / (between + weights @ variance + 1e-300))
            parts.append(shares.T * own.max(initial=0))
        return pd.DataFrame(np.vstack([*parts, own]), model.summary_names, SUMMARY_COLUMNS[2:5])

    @cached_property
    def prior_sensitivity(self) -> pd.Series:
        """How far each row of the summary leans on the priors; near 0 where the data decide.

        Raise the priors to a power α (Kallioinen and others, 2024). This is the rate, in α, at
        which the mean moves in sds and the log variance changes, as one Euclidean length.
        """
        figures = prior_sensitivity(self._posterior)
        return pd.Series(figures, self._model.summary_names, float, "prior_sensitivity")

    @cached_property
    def prior_conflict(self) -> pd.Series:
        """How many sds the data put each row of the summary from where its prior expects it."""
        figures = conflicts(self._posterior)
        return pd.Series(figures, self._model.summary_names, float, "prior_conflict")

    def conflicting(self) -> list[str]:
        """The parameters whose prior is in gross conflict with the data."""
        return list(self.prior_conflict.index[self.prior_conflict.abs() > _CONFLICT])

    def leaning(self) -> list[str]:
        """The parameters whose posterior depends much on the priors."""
        sensitivity = self.prior_sensitivity
        return list(sensitivity.index[sensitivity > _LEANING])

    def _checks(self) -> dict[str, str]:
        accuracy, checks = self._posterior.accuracy, {}
        found = f"log evidence ± {self.integration_error:.2g}"
        if self._worst_quantile > 0:
            found += f", quantiles ± {self._worst_quantile:.2g} sd"
        if fresh := accuracy.fresh_points:
            found += f", at {fresh[-1]:,} fresh points in round {len(fresh)}"
        if not math.isnan(accuracy.pareto_k):
            found += f"; Pareto k {accuracy.pareto_k:.2f}"
        checks["hyperparameters"] = found
        if (field := accuracy.field).draws:
            apart = f", in {field.runs:,} sets of groups," * (field.runs > 1)
            checks["latent field"] = (
                f"{field.draws:,} draws{apart} move {self._field_misses}; Pareto k "
                f"{field.pareto_k:.2f}"
            )
        elif self.remaining_error:
            checks["latent field"] = (
                f"non-Gaussianity {accuracy.non_gaussianity:.2g}, which leaves the log evidence "
                f"± {self.remaining_error:.2g}"
            )
        if profiles := accuracy.marginals.profiles:
            checks["marginals"] = f"the worst of {profiles} profiles moves {self._marginal_miss}"
        if accuracy.other_mode.sought:
            checks["other modes"] = f"{accuracy.other_mode.share:.2g} of the posterior"
        if self.mesh_errors:
            checks["mesh"] = str(self.mesh_errors)
        return checks | {"failed mass": f"{accuracy.failed_mass:.2g}"}

    def _report(self) -> Report:
        report = Report(f"Diagnostics: {self._model.title}")
        figures = {
            "latent field": _METHODS[self.method],
            "hyperparameters": self.integration + f", over {self.modes} modes" * (self.modes > 1),
            "evaluations": f"{self.evaluations:,}",
            "correction": f"{self.correction:.3g}, moving θ by {self.correction_shift:.2g} sd",
        }
        report.pairs("Approximation", figures)
        report.pairs("Checks", self._checks())
        report.pairs(
            "Prior sensitivity", {str(k): f"{v:.2f}" for k, v in self.prior_sensitivity.items()}
        )
        report.paragraph(*(self.doubts or ["No doubts."]))
        return report
