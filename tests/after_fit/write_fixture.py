"""Write the saved fit that every later release must open, and the numbers that it must give.

    python tests/after_fit/write_fixture.py

Run it when the format's version rises. Files of released versions are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import nestlap as nl
from nestlap.results.storage.archive import VERSION

FOLDER = Path(__file__).with_name("fixtures")
NEW = {"x": [0.5, -1.0], "arm": ["b", "a"], "e": [2.0, 1.0], "area": ["A1", "A4"], "t": [3, 9]}
NEW |= {"g": [0, 77]}


def figures(fit):
    tables = {"summary": fit.summary(), "latent": fit.latent("area"), "new": fit.predict(NEW)}
    out = {name: table.iloc[:, :5].to_numpy().tolist() for name, table in tables.items()}
    return out | {"evidence": fit.log_evidence.value, "names": fit.summary().index.tolist()}


def main():
    rng, rows = np.random.default_rng(0), np.arange(96)
    areas = np.array([f"A{k}" for k in range(6)])
    data = pd.DataFrame({"x": rng.normal(size=96), "arm": rng.choice(["a", "b"], 96), "e": 2.0})
    data = data.assign(area=areas[rows % 6], t=rows // 12, g=rng.integers(0, 8, 96))
    eta = 1 + 0.3 * data.x + np.sin(rows % 6) / 2 + np.cos(data.t) / 2 + (data.g % 3) / 3
    data["y"] = np.where(rows == 5, np.nan, rng.poisson(2 * np.exp(eta)))
    nl.fit(
        "y ~ scale(x) + arm + offset(log(e)) + (1 | g) + besag(area, graph=W) + rw1(t)",
        data,
        family="poisson",
        priors={"g.sd": nl.HalfNormal(1)},
        context={"W": nl.Graph.from_edges(np.column_stack([areas[:-1], areas[1:]]))},
    ).save(path := FOLDER / f"version-{VERSION}.nestlap")
    path.with_suffix(".json").write_text(json.dumps(figures(nl.load(path))) + "\n")


if __name__ == "__main__":
    main()
