"""Figures that are saved with a fit, and that its model must give again when it is loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.compiler import Compiled
from nestlap.compiler.compiled import total_offset
from nestlap.errors import StorageError
from nestlap.joint import Term
from nestlap.storage.model import Resolved
from nestlap.storage.posterior import coordinates, field, log_slopes

#: How many kept points, how many elements of each effect, and how many rows are checked.
POINTS, ELEMENTS, ROWS = 3, 8, 8


def figures(model: Resolved, posterior: Mapping[str, Any]) -> dict[str, Floats]:
    """At the heaviest kept points: the log density, what is reported, and some predictions."""
    joint, points = model.joint, posterior["points"]
    heaviest = np.argsort(-points["weights"], kind="stable")[:POINTS]
    theta = coordinates(joint, posterior["hyperparameters"], points["values"][heaviest])
    x = field(joint, {name: means[heaviest] for name, means in points["means"].items()})
    out = {"log density": joint.log_density(theta, x) - log_slopes(joint, theta).sum(1)}
    out |= {f"value of {name}": value for name, value in joint.parameters.reported(theta).items()}
    whole = joint.with_mean(theta, x)[0]
    effects = {name: whole[span] for name, span in joint.layout.spans.items()}
    out |= {f"elements of {t.name}": _elements(t, effects[t.name]) for t in joint.terms}
    out |= {f"{part.prefix}predictions": _predictions(part, effects) for part in model.parts}
    return out


def compare(
    found: Mapping[str, Floats], saved: Mapping[str, Floats], path: Path, release: str
) -> None:
    """Refuse a file whose figures have moved by more than rounding."""
    for name, values in saved.items():
        size = np.abs(values[np.isfinite(values)]).max(initial=0)
        slack = 1e-3 + 1e-9 * size if name == "log density" else 1e-12 + 1e-6 * size
        if name not in found or not np.allclose(found[name], values, 0, slack, equal_nan=True):
            raise StorageError(
                f"The model in '{path}' does not give the {name} saved with it, so its posterior "
                f"cannot be trusted. Open it with nestlap {release}, which wrote it, or fit the "
                "model again."
            )


def _some(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _elements(term: Term, x: Floats) -> Floats:
    elements = x if term.report is None else term.report @ x
    return elements[_some(len(elements), ELEMENTS)]


def _predictions(compiled: Compiled, effects: Mapping[str, Floats]) -> Floats:
    """Of a few fitted rows, encoded as new ones would be."""
    table = compiled.scope.table
    scope = compiled.scope.on(table.take(_some(len(table), ROWS)))
    total = sum(total_offset(formula, scope) for formula in compiled.formulas)
    for part in compiled.parts:
        x, design = effects[part.block.term.name], part.block.encode(scope)[1]
        total += design @ np.pad(x, (0, design.shape[1] - len(x)))
    return np.asarray(total)
