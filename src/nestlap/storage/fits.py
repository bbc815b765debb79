"""What is saved of a fit, and how the fit is rebuilt from it.

The model is saved as the user gave it, and the posterior as a rule over θ and one Gaussian site
for each row. Neither depends on how a release orders or factors the latent field.
"""

import ast
import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.compiler import Compiled, compile_model
from nestlap.errors import NestlapWarning, StorageError
from nestlap.inla import Posterior
from nestlap.inla.components import Components
from nestlap.inla.posterior import Accuracy
from nestlap.joint import JointDensity
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule
from nestlap.results.prediction import engine
from nestlap.results.specification import Specification
from nestlap.storage import archive
from nestlap.storage.codec import decode, encode, fields_of
from nestlap.tables import Column

#: By how much a rebuilt log density may differ from the saved one, beyond rounding.
_TOLERANCE = 1e-3
#: Fields of the components that depend on the layout of the latent field.
_NOT_SAVED = "covariance", "mode", "floor"


def save_fit(model: Specification, posterior: Posterior, path: str | PathLike[str]) -> None:
    """Everything is encoded before the file is touched."""
    from importlib.metadata import version  # slow to import

    if (compiled := model.compiled) is None:
        raise StorageError(
            "Cannot save the fit of an ArrayModel: a saved fit holds no code, and its terms are "
            "Python objects. Use pickle for files that only you will open."
        )
    arrays: list[np.ndarray] = []
    table, options = compiled.scope.table, dict(compiled.options)
    expressions = [compiled.parsed.response, *compiled.parsed.predictors]
    used = {node.id for e in expressions for node in ast.walk(e.tree) if isinstance(node, ast.Name)}
    context = {name: value for name, value in options.pop("context").items() if name in used}
    with engine():
        sections = {
            "written by": version("nestlap"),
            "formula": compiled.formula,
            "columns": [fields_of(column) for column in table.columns.values()],
            "index": table.index,
            "notes": compiled.notes,
            "posterior": _posterior_fields(posterior),
            "check": _check(model, posterior),
        }
    content = {name: encode(value, arrays, f"the {name}") for name, value in sections.items()}
    content["options"] = {k: encode(v, arrays, f"`{k}`") for k, v in options.items()}
    content["context"] = {k: encode(v, arrays, f"context[{k!r}]") for k, v in context.items()}
    archive.write(Path(path), content, arrays)


def load_fit(
    path: str | PathLike[str], make_model: Callable[[Compiled], Specification]
) -> tuple[Specification, Posterior]:
    """The model and posterior of a file, if this release builds the very model that was saved."""
    path = Path(path)
    content, arrays = archive.read(path)
    with archive.reading(path), warnings.catch_warnings(), engine():
        warnings.simplefilter("ignore", NestlapWarning)  # they were given when it was fitted
        options, context = (
            {name: decode(value, arrays) for name, value in content.pop(section).items()}
            for section in ("options", "context")
        )
        saved = {name: decode(value, arrays) for name, value in content.items()}
        columns = {column["name"]: Column(**column).to_pandas() for column in saved["columns"]}
        data = pd.DataFrame(columns, saved["index"], copy=False)
        compiled = compile_model(
            saved["formula"], data, context=context, refuse_measured_slopes=False, **options
        )
        model = make_model(replace(compiled, notes=saved["notes"]))
        posterior = _posterior(model.joint, saved["posterior"])
        expected, found = saved["check"], _check(model, posterior)
        if expected["names"] != found["names"] or not np.allclose(
            expected["log density"], found["log density"], 1e-9, _TOLERANCE
        ):
            raise StorageError(
                f"The model in '{path}' does not give the densities that were saved with it, so "
                f"its posterior cannot be trusted. Open it with nestlap {saved['written by']}, "
                "which wrote it, or fit the model again."
            )
    return model, posterior


def _check(model: Specification, posterior: Posterior) -> dict[str, Any]:
    """Figures that the data, the designs, the priors and the sites all enter."""
    part = posterior.components[np.argsort(-posterior.weights, kind="stable")[:3]]
    density: Floats = posterior.joint.log_density(part.theta, part.mean)
    return {"names": model.summary_names, "log density": density}


def _posterior_fields(posterior: Posterior) -> dict[str, Any]:
    return fields_of(posterior, "joint") | {
        "rule": fields_of(posterior.rule),
        "peaks": [fields_of(peak) for peak in posterior.peaks],
        "components": fields_of(posterior.full_components, *_NOT_SAVED),
        "accuracy": fields_of(posterior.accuracy),
    }


def _record(kind: Any, values: dict[str, Any]) -> Any:
    """A field that a file lacks takes its default, and one that is no longer used is dropped."""
    return kind(
        **{field.name: values[field.name] for field in fields(kind) if field.name in values}
    )


def _posterior(joint: JointDensity, saved: dict[str, Any]) -> Posterior:
    mean = saved["components"]["mean"]
    parts = {
        "joint": joint,
        "rule": _record(Rule, saved["rule"]),
        "peaks": tuple(_record(Peak, peak) for peak in saved["peaks"]),
        "components": _record(
            Components, saved["components"] | dict.fromkeys(_NOT_SAVED, mean[:, :0])
        ),
        "accuracy": _record(Accuracy, saved["accuracy"]),
    }
    posterior: Posterior = _record(Posterior, saved | parts).on(joint)
    rebuilt = posterior.components
    # While the field is laid out as it was, the saved means give the same numbers to the last bit.
    sd = np.sqrt(np.abs(joint.pattern.diagonal(rebuilt.covariance)))
    if mean.shape == rebuilt.mean.shape and (np.abs(mean - rebuilt.mean) <= 0.01 * sd).all():
        return replace(posterior, components=replace(rebuilt, mean=mean))
    return posterior
