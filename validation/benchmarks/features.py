"""Seconds for each public feature, on small and large inputs.

    python validation/benchmarks/features.py [families] [terms] [after] [other]

`after` includes lme4's InstEval data (73,421 ratings) where Rscript can supply it.
"""

import io
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from contenders import model_of, workload
from make import lattice

import nestlap as nl

sys.path.insert(0, str(Path(__file__).parents[1]))
from random_designs import FAMILIES, simulate_response

SIZES = (300, 30_000)
TERMS = (
    *("(1 | g) + (1 | h)", "(1 + x | g)", "rw1(t)", "rw2(t)", "ar1(t)", "ar(t, 2)"),
    *("seasonal(t, 12)", "besag(area, graph=W)", "bym2(area, graph=W)", "leroux(area, graph=W)"),
    *("matern(east, north)", "iid(h, over=ar1(period))"),
)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    try:
        function(*arguments, **options)
    except nl.LimitError:
        return "refused"
    finally:
        plt.close("all")
    return f"{time.perf_counter() - start:.2g}"


def heading(*columns):
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def summarised(*arguments, **options):
    return nl.fit(*arguments, **options).summary()


def families():
    heading("Family of `y ~ x + (1 \\| g)`", *(f"{rows:,} rows" for rows in SIZES))
    for family in dict.fromkeys(FAMILIES):
        cells = []
        for rows in SIZES:
            rng = np.random.default_rng(rows)
            x, g = rng.normal(size=rows), np.arange(rows) // 10
            columns, options = simulate_response(rng, family, 0.5 * x + rng.normal(0, 0.6, rows)[g])
            cells.append(
                timed(summarised, "y ~ x + (1 | g)", columns | {"x": x, "g": g}, **options)
            )
        row(family, *cells)


def terms():
    heading("Term of a Poisson model", *(f"{rows:,} rows" for rows in SIZES))
    for term in TERMS:
        cells = []
        for rows in SIZES:
            rng, i, side = np.random.default_rng(rows), np.arange(rows), round((rows / 3) ** 0.5)
            data = pd.DataFrame(
                {"t": i // 3, "area": i * side**2 // rows, "g": i // 10, "h": i % side}
            )
            data = data.assign(x=rng.normal(size=rows), period=i * 10 // rows)
            data = data.assign(east=i / rows, north=rng.random(rows))
            eta = (
                1
                + 0.3 * data["x"]
                + 0.5 * np.sin(12 * data["east"])
                + rng.normal(0, 0.3, rows)[data["g"]]
            )
            options = {"family": "poisson", "context": {"W": nl.Graph.from_edges(lattice(side))}}
            cells.append(
                timed(
                    summarised,
                    f"y ~ x + {term}",
                    data.assign(y=rng.poisson(np.exp(eta))),
                    **options,
                )
            )
        row(f"`{term}`".replace("|", "\\|"), *cells)


def models():
    toenail = nl.datasets.toenail()
    yield "sleep", nl.Model("extra ~ group + (1 | ID)", nl.datasets.sleep())
    yield (
        "toenail",
        nl.Model("outcome ~ treatment * time + (1 | patient)", toenail, family="binomial"),
    )
    for name in ("logit-crossed", "poisson-1m", "ar1-100k", "bym2-10k", "matern-20k", "spacetime"):
        yield name, model_of(*workload(name))
    if shutil.which("Rscript"):
        text = subprocess.check_output(["Rscript", "-e", "write.csv(lme4::InstEval)"], text=True)
        formula = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
        yield "InstEval", nl.Model(formula, pd.read_csv(io.StringIO(text)))


def after():
    for number, (name, model) in enumerate(models()):
        fitting, fit = timed(model.fit), model.fit()
        data = model.compiled.arguments["data"]
        groups = [term.name for term in model.joint.terms if term.name in data]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "fit.nestlap"
            calls = {
                "predict": fit.predict,
                "observations": partial(fit.predict, scale="observation"),
                "1,000 new rows": partial(
                    fit.predict, data.sample(1000, replace=True, random_state=0)
                ),
                "1,000 draws": partial(fit.draws, 1000, 0),
                "criteria": fit.criteria,
                "groups out": partial(
                    fit.criteria, groups[0] if groups else np.arange(len(data)) % 10
                ),
                "plot": fit.plot,
                "save": partial(fit.save, path),
                "load": partial(nl.load, path),
                "fit_ml": model.fit_ml,
            }
            if not number:
                heading("Model", "fit", *calls)
            row(name, fitting, *map(timed, calls.values()))


def other():
    heading("Call", "Seconds")
    rng, sleep = np.random.default_rng(0), nl.Model("extra ~ group + (1 | ID)", nl.datasets.sleep())
    sleep.sample(500)
    row("`sample()` on sleep, 4 × 1,000 draws", timed(sleep.sample))
    for points in (100, 100_000):
        row(f"`Mesh.around` {points:,} points", timed(nl.Mesh.around, rng.random((points, 2))))
    for count in (1, 10_000):
        row(
            f"`ttest_from_t`, {count:,} values",
            timed(nl.jzs.ttest_from_t, rng.normal(size=count), 30),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", nl.DoubtWarning)
    # Loads the libraries and the compiled kernels, which a first row would otherwise pay for.
    for warm_up in ("ar1-100k", "lmm-slopes"):
        model_of(*workload(warm_up)).fit().plot()
    sections = {"families": families, "terms": terms, "after": after, "other": other}
    for section in sys.argv[1:] or sections:
        sections[section]()
