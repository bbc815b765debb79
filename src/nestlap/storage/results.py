"""The results of a fit, in plain JSON and arrays that can be read without nestlap."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.quadrature import SUMMARY_COLUMNS, Marginal
from nestlap.storage.codec import Encoder

#: A coefficient's table is for other readers only, so it keeps no more points than this.
_COEFFICIENT_POINTS = 200


@dataclass(frozen=True, eq=False)
class Results:
    """What a fit reported. A loaded fit gives these, whatever the engine would now make of it."""

    #: `value`, `error` and `gaussian`.
    evidence: Mapping[str, float]
    doubts: tuple[str, ...]
    hyperparameters: Mapping[str, Marginal]
    #: (columns, rows), with the coefficients first. None leaves those to the engine.
    summary: Floats | None = None
    coefficients: Mapping[str, Marginal] = field(default_factory=dict)
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    priors: Mapping[str, str] = field(default_factory=dict)


def encode_results(results: Results, encoder: Encoder) -> dict[str, Any]:
    """The section's JSON, in which an array is the name of its member."""
    assert results.summary is not None
    tables = {name: _thinned(found.table()) for name, found in results.coefficients.items()}
    tables |= {name: found.table() for name, found in results.hyperparameters.items()}
    return {
        "summary": {
            "rows": list(tables),
            "columns": list(SUMMARY_COLUMNS),
            "values": encoder.member(results.summary.T),
        },
        "marginals": {name: encoder.member(table) for name, table in tables.items()},
        "hyperparameters": {
            name: {"tail index": _finite(found.tail_index)}
            for name, found in results.hyperparameters.items()
        },
        "log evidence": {name: _finite(value) for name, value in results.evidence.items()},
        "doubts": list(results.doubts),
        "diagnostics": {name: _finite(value) for name, value in results.diagnostics.items()},
        "priors": dict(results.priors),
    }


def decode_results(section: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Results:
    """The part of the section that a loaded fit gives."""
    summary = arrays[section["summary"]["values"]]
    rows = dict(zip(section["summary"]["rows"], summary, strict=True))
    marginals = {
        name: Marginal.from_table(
            arrays[section["marginals"][name]], _number(entry["tail index"])
        ).with_moments(*rows[name][:2].tolist())
        for name, entry in section["hyperparameters"].items()
    }
    evidence = {name: _number(value) for name, value in section["log evidence"].items()}
    return Results(evidence, tuple(section["doubts"]), marginals, summary.T)


def _thinned(table: Floats) -> Floats:
    kept = np.linspace(0, table.shape[1] - 1, min(table.shape[1], _COEFFICIENT_POINTS))
    return table[:, kept.round().astype(int)]


def _finite(value: Any) -> Any:
    """JSON has no infinity, so null stands for it."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _number(value: float | None) -> float:
    return math.inf if value is None else value
