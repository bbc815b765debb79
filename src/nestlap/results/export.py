"""Draws in ArviZ's form."""

from typing import Any

import numpy as np
import pandas as pd

from nestlap.arrays import Floats
from nestlap.errors import import_extra
from nestlap.results.prediction import engine
from nestlap.results.rows import Rows
from nestlap.results.simulation import DrawSource, empty_table, generator, predictors
from nestlap.results.specification import Specification

#: Draws times observations, up to which the pointwise groups are included by default.
MOST_POINTWISE = 5_000_000
#: The draws are independent; they are dealt into chains because ArviZ's diagnostics need several.
CHAINS = 4


def to_arviz(
    model: Specification, sampler: DrawSource, count: int, seed: Any, pointwise: bool | None
) -> Any:
    """A DataTree of the posterior and the data, and perhaps log likelihoods and replicates."""
    base, joint, rng = import_extra("arviz_base", "arviz"), model.joint, generator(seed)
    designs = {term: joint.elements(term) for term in joint.terms}
    width = sum(design.count for design in designs.values())
    field = empty_table(count, width, "use fit.draws(terms=...)")
    thetas, key = np.empty((count, joint.parameters.count)), model.response_key
    if pointwise is None:
        pointwise = count * joint.design.count <= MOST_POINTWISE
    expansion = model.compiled.rows if model.compiled else None
    replicable = expansion is None and joint.likelihood.defines("draw")
    groups = ["log_likelihood", *["posterior_predictive"] * replicable] if pointwise else []
    tables = {name: empty_table(count, model.observations, "pointwise=False") for name in groups}
    starts = np.arange(joint.design.count)
    if expansion is not None:
        starts = np.flatnonzero(np.diff(expansion[joint.observed], prepend=-1))
    chosen = joint.observed if pointwise else joint.observed[:1]
    offset = np.broadcast_to(joint.given_offset, joint.all_rows.count)[chosen]
    rows = Rows(joint, joint.all_rows.take(chosen), offset, joint.y, pd.Index(chosen))
    (noise,) = rng.spawn(1)
    with engine():
        for positions, theta, x, eta in predictors(rows, sampler.blocks(count, rng)):
            field[positions] = np.concatenate([d.times(x) for d in designs.values()], axis=1)
            thetas[positions], family = theta, joint.parameters.family_values(theta)
            if pointwise:
                log_density = joint.likelihood.log_density(joint.y, eta, *family)
                tables["log_likelihood"][positions] = np.add.reduceat(log_density, starts, axis=1)
            if "posterior_predictive" in tables:
                replicates = joint.likelihood.draw(noise, rows.y, eta, *family)
                tables["posterior_predictive"][positions] = replicates
        posterior: dict[str, Floats] = dict(model.reported(thetas))

    response = _plain(key.name)
    fixed: dict[str, Floats] = {}
    coords, dims = {"row": key.index.to_flat_index().to_numpy()}, {response: ["row"]}
    ends = np.cumsum([design.count for design in designs.values()])
    for term, values in zip(designs, np.split(field, ends[:-1], axis=1), strict=True):
        labels = model.labels(term)
        if term.fixed:
            fixed |= dict(zip(labels, values.T, strict=True))
            continue
        # A smooth of x may stand beside a coefficient of x.
        taken = term.name in model.summary_names or term.name == response
        name = _plain(f"{term.name}_effect" if taken else term.name)
        posterior[name], dims[name] = values, [f"{name}_level"]
        levels = [label.removeprefix(f"{term.name}[").removesuffix("]") for label in labels]
        coords[f"{name}_level"] = np.array(levels)

    chains = 1 if count % CHAINS or count < CHAINS**2 else CHAINS
    data = {"posterior": fixed | posterior} | {g: {response: v} for g, v in tables.items()}
    data = {
        group: {_plain(k): v.reshape(chains, -1, *v.shape[1:]) for k, v in variables.items()}
        for group, variables in data.items()
    }
    data["observed_data"] = {response: key.values[0].copy()}
    return base.from_dict(data, coords=coords, dims=dims)


def _plain(name: str) -> str:
    """A DataTree reads a slash as a path, and has its own use for three names."""
    return f"{name}_" if name in ("chain", "draw", "row") else name.replace("/", "∕")
