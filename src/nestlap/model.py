"""Models, and the routes from a model to an answer."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from numpy.typing import ArrayLike

from nestlap.build import compile_model
from nestlap.errors import DoubtWarning
from nestlap.inla import explore
from nestlap.joint import JointDensity, Term
from nestlap.likelihoods import Likelihood
from nestlap.ml import maximise
from nestlap.results.fit import Fit
from nestlap.results.likelihood_fit import LikelihoodFit
from nestlap.results.specification import Specification


class _Routes(Specification):
    def fit(self, *, strategy: str = "auto", executor: Executor | None = None) -> Fit:
        """The posterior by INLA. The same call always gives the same numbers.

        By default the fit decides how much correction the Laplace approximation needs.
        `strategy` can force "gaussian" (at the mode), "laplace" (with corrected means and
        skewness) or "ep" (the full correction). An `executor` shares out the points θ.
        """
        return self._fit(strategy, executor)

    def fit_ml(self, reml: bool = False) -> LikelihoodFit:
        """Maximum likelihood, or REML, with the effects integrated out. Priors play no part."""
        model = self
        if self.compiled is not None and self.compiled.options["priors"]:
            # A preset changes the coding, and a prior may bound a parameter.
            model = Model(**self.compiled.arguments | {"priors": None})
        return LikelihoodFit(model, maximise(model.joint, reml), reml)

    def _fit(self, strategy: str, executor: Executor | None) -> Fit:
        fit = Fit(self, explore(self.joint, strategy, executor))
        for doubt in fit.diagnostics.doubts:
            warnings.warn(doubt, DoubtWarning, stacklevel=3)
        return fit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.title}; {self.description})"


class Model(_Routes):
    """A latent Gaussian model of a table, given by a formula. It keeps a copy of the data.

    `family` is a name or a `Likelihood`. `trials` and `event` name columns. `priors` is a dict
    by parameter name, or the preset "r-inla" or "jzs". `context` holds the other objects that the
    formula names, such as a graph. `missing="drop"` drops rows with a missing covariate.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        family: Any = "gaussian",
        link: str | None = None,
        trials: str | None = None,
        event: str | None = None,
        priors: Any = None,
        context: Mapping[str, Any] | None = None,
        missing: str = "error",
    ) -> None:
        built = compile_model(
            formula,
            data,
            family=family,
            link=link,
            trials=trials,
            event=event,
            priors=priors,
            context=context,
            missing=missing,
        )
        super().__init__(JointDensity(built.y, built.terms, built.likelihood, built.offset), built)


class ArrayModel(_Routes):
    """A model with no formula: `y` has the given likelihood at offset + Σ term.design @ x."""

    def __init__(
        self, y: ArrayLike, terms: Sequence[Term], likelihood: Likelihood, offset: ArrayLike = 0.0
    ) -> None:
        super().__init__(JointDensity(y, terms, likelihood, offset), None)


def fit(
    formula: str,
    data: Any,
    *,
    strategy: str = "auto",
    executor: Executor | None = None,
    **options: Any,
) -> Fit:
    """Short for `Model(formula, data, **options).fit(strategy=strategy, executor=executor)`."""
    return Model(formula, data, **options)._fit(strategy, executor)
