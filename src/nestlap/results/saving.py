"""What a file keeps of a fit's results."""

from dataclasses import asdict
from os import PathLike

from nestlap.inla import Posterior
from nestlap.results.diagnostics import Diagnostics
from nestlap.results.result import Result
from nestlap.storage import Resolved, Results, save_fit


def save(
    fit: Result, posterior: Posterior, diagnostics: Diagnostics, path: str | PathLike[str]
) -> None:
    """Write a fit with its summary, the marginal of each row, and how far to trust them."""
    model = fit.model
    coefficients = [name for term in model.fixed_terms for name in model.labels(term)]
    figures = {name: value for name, value in vars(diagnostics).items() if name[0] != "_"}
    results = Results(
        evidence=asdict(fit.log_evidence),
        doubts=diagnostics.doubts,
        hyperparameters={name: fit.marginal(name) for name in model.hyperparameter_names},
        summary=fit.summary().to_numpy().T,
        coefficients={name: fit.marginal(name) for name in coefficients},
        diagnostics={k: v for k, v in figures.items() if isinstance(v, str | int | float)},
        priors=model.priors,
    )
    save_fit(Resolved(model.joint, model.source, model.index), posterior, results, path)
