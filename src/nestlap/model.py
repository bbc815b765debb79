"""Models, and the routes from a model to an answer."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from nestlap.adaptation.checks import mesh_doubts
from nestlap.adaptation.refinement import refined
from nestlap.compiler import compile_model, compile_parts
from nestlap.compiler.joined import Joined, Part
from nestlap.compiler.responses import response_columns, with_columns
from nestlap.errors import DoubtWarning, MeshWarning, ModelError, listing
from nestlap.inla import guide_for
from nestlap.joint import JointDensity, Term
from nestlap.joint.sharing import share_analysis
from nestlap.likelihoods import Likelihood
from nestlap.mcmc import LogPosterior, Settings, standardised
from nestlap.ml import maximise
from nestlap.posterior.checks import checked
from nestlap.posterior.refinement import posterior_of
from nestlap.results.fit import Fit
from nestlap.results.likelihood_fit import LikelihoodFit, check_options
from nestlap.results.rows import Exclude
from nestlap.results.sample import Sample, draw_sample
from nestlap.results.selection import Selection
from nestlap.results.simulation import prior_rows
from nestlap.results.specification import Specification
from nestlap.storage import load_fit
from nestlap.tables import by_index, suggestion

#: For options that other packages have.
_HINTS = {
    "offset": " An offset goes in the formula, as in + offset(log(exposure)).",
    "graph": " Pass it as context={'W': graph}, and write graph=W in the term.",
    "mesh": " Pass it as context={'M': mesh}, and write mesh=M in the term.",
}


class _Routes(Specification):
    def fit(self, *, strategy: str = "auto", executor: Executor | None = None) -> Fit:
        """The posterior by INLA. The same call always gives the same numbers.

        By default the fit decides how much correction the Laplace approximation needs.
        `strategy` can force "gaussian" (at the mode), "laplace" (with corrected means and
        skewness) or "ep" (the full correction). An `executor` shares out the points θ.
        """
        return self._fit(strategy, executor)

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
        *,
        warmup: int = 400,
        target_accept: float | None = None,
    ) -> Sample:
        """The exact posterior by Hamiltonian Monte Carlo: `draws` from each chain.

        A chain's walkers share `warmup` transitions, and each may take that many if it needs them.
        A `target_accept` nearer 1 takes smaller steps. By default it is 0.8, and rises as far as
        0.99 if trajectories diverge.
        """
        settings = Settings(draws, chains, warmup, seed, target_accept)
        settings.check(self.joint)
        guide = guide_for(self.joint)
        for doubt in mesh_doubts(self.source, guide):
            warnings.warn(doubt, MeshWarning, stacklevel=2)
        return draw_sample(self, guide, settings)

    def log_posterior(self) -> LogPosterior:
        """The exact log density and its gradient, on a vector that is nearly standard normal."""
        guide = guide_for(self.joint)
        return standardised(self.joint, guide.rule, guide.peaks)

    def fit_ml(self, reml: bool = False, *, method: str = "auto") -> LikelihoodFit:
        """Maximum likelihood, or REML, with effects integrated out. Only `Fixed` priors count.

        By default the integral is as accurate as the model allows: exact, by adaptive quadrature,
        or by Laplace's method with a correction. `method="laplace"` leaves Laplace's approximation
        as it is, like lme4 and glmmTMB.

        >>> fit = nl.Model("extra ~ group + (1 | ID)", nl.datasets.sleep()).fit_ml(reml=True)
        """
        check_options(reml, method)
        model = self
        if self.source is not None and self.source.options["priors"]:
            # A preset changes the coding, and a prior may bound a parameter.
            known = {parameter.name: parameter.prior for parameter in self.joint.parameters.fixed}
            arguments: dict[str, Any] = self.source.arguments | {"priors": known}
            model = (Model if self.compiled else JointModel)(**arguments)
        if model.source is not None:
            model.source.check_maximum()
        fit = LikelihoodFit(model, maximise(model.joint, reml, method == "laplace"), reml)
        for doubt in fit.doubts:
            kind = MeshWarning if doubt in fit.mesh_doubts else DoubtWarning
            warnings.warn(doubt, kind, stacklevel=2)
        return fit

    def prior_predictive(
        self,
        n: int = 1000,
        seed: Any = None,
        *,
        new_data: Any = None,
        scale: str = "observation",
        exclude: Exclude = (),
        part: str | None = None,
        parameter: str | None = None,
    ) -> pd.DataFrame:
        """Data sets drawn from the prior, one a line. The options are those of `Fit.predict`."""
        rows = Selection.of(self, new_data, scale, exclude, part, parameter)
        return prior_rows(self, rows, n, seed, scale)

    def _fit(self, strategy: str, executor: Executor | None) -> Fit:
        fit = Fit(self, checked(posterior_of(self.joint, strategy, executor)))
        for doubt in fit.diagnostics.doubts:
            kind = MeshWarning if doubt in fit.diagnostics.mesh_doubts else DoubtWarning
            warnings.warn(doubt, kind, stacklevel=3)
        return fit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.title}; {self.description})"


class Model(_Routes):
    """A latent Gaussian model of a table, given by a formula. It keeps a copy of the data.

    In a list of formulas, those after the first are for the family's parameters: "sigma ~ x".
    `family` is a name or a `Likelihood`. `trials`, `event`, `weights` (frequencies), `se`,
    `precision_weights`, `entry` and `strata` are each a column's name, a number or an expression.
    `residual` correlates Gaussian rows within subjects, as "ar1(visit, replicate=id)" does.
    `window` is where the points of a "point_process" were looked for: polygons, or cells.
    `priors` is a dict by parameter name, or the preset "r-inla" or "jzs".
    `context` holds the other objects that the formula names, such as a graph. `missing="drop"`
    drops rows with a missing covariate.
    """

    def __init__(
        self,
        formula: str | Sequence[str],
        data: Any,
        *,
        family: Any = "gaussian",
        link: str | None = None,
        trials: str | float | None = None,
        event: str | float | None = None,
        weights: str | float | None = None,
        se: str | float | None = None,
        precision_weights: str | float | None = None,
        entry: str | float | None = None,
        strata: str | None = None,
        residual: str | None = None,
        window: Any = None,
        priors: Any = None,
        context: Mapping[str, Any] | None = None,
        missing: str = "error",
    ) -> None:
        compile_with = partial(
            compile_model,
            formula,
            data,
            family=family,
            link=link,
            trials=trials,
            event=event,
            weights=weights,
            se=se,
            precision_weights=precision_weights,
            entry=entry,
            strata=strata,
            residual=residual,
            window=window,
            priors=priors,
            context=context,
            missing=missing,
        )
        super().__init__(*refined(compile_with))

    def with_response(self, response: Any) -> "Model":
        """This model of another response, as in a simulation study.

        It gives the numbers of a new `Model` of the table with that response, so default priors
        follow the response's scale. The other columns are not read again, and the analysis of the
        design is shared. `response` has a value for each row, or is a dict of such columns where
        the response has several, its trials and events included.

        >>> model = nl.Model("extra ~ group + (1 | ID)", nl.datasets.sleep())
        >>> fits = [model.with_response(y).fit() for y in model.prior_predictive(3, 1).to_numpy()]
        """
        compiled = self.part(None, "with_response")
        columns = response_columns(compiled, response)
        model = object.__new__(type(self))
        Specification.__init__(model, *refined(partial(with_columns, compiled, columns)))
        share_analysis(self.joint, model.joint)
        return model


class JointModel(_Routes):
    """Several responses, each a `Part` with its own table and family. It keeps copies of the data.

    `shared('marker.id')` in a formula is the term `id` of the part `marker`, times a scale. Every
    name starts with its part's, in `priors` too. `correlated=["a.id", "b.id"]` joins group terms
    into one, `id`, whose effects are all correlated.
    """

    def __init__(
        self,
        parts: Mapping[str, Part],
        *,
        priors: Any = None,
        context: Mapping[str, Any] | None = None,
        correlated: Sequence[str] | Sequence[Sequence[str]] = (),
    ) -> None:
        super().__init__(*refined(partial(compile_parts, parts, priors, context, correlated)))


class ArrayModel(_Routes):
    """A model with no formula: `y` has the given likelihood at offset + Σ term.design @ x."""

    def __init__(
        self, y: ArrayLike, terms: Sequence[Term], likelihood: Likelihood, offset: ArrayLike = 0.0
    ) -> None:
        index = y.index if isinstance(y, pd.Series) else None
        offset = offset if index is None else by_index(offset, index, "The offset")
        super().__init__(JointDensity.of_terms(y, terms, likelihood, offset), None, index)


_OPTIONS = [*list(inspect.signature(Model).parameters)[2:], "strategy", "executor"]


def fit(
    formula: str | Sequence[str],
    data: Any,
    *,
    strategy: str = "auto",
    executor: Executor | None = None,
    **options: Any,
) -> Fit:
    """Short for `Model(formula, data, **options).fit(strategy=strategy, executor=executor)`."""
    for name in options:
        if name not in _OPTIONS:
            raise ModelError(
                f"fit has no option {name!r}.{_HINTS.get(name) or suggestion(name, _OPTIONS)} "
                f"Its options are {listing(_OPTIONS, 20)}."
            )
    return Model(formula, data, **options)._fit(strategy, executor)


def load(path: str | PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote. Nothing in the file is run as code."""
    resolved, posterior, results = load_fit(path)
    kind = JointModel if isinstance(resolved.compiled, Joined) else Model
    model = object.__new__(ArrayModel if resolved.compiled is None else kind)
    Specification.__init__(model, *resolved)
    return Fit(model, posterior, results)
