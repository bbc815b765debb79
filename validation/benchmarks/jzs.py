"""Time nl.jzs beside R's BayesFactor on whole model tables, and measure the errors of both.

    python validation/benchmarks/jzs.py [--quick]

Needs Rscript with BayesFactor (Debian: r-cran-bayesfactor). --quick leaves out the two 2×2×2×2
tables, which take BayesFactor minutes, and times it once. Each time is the best of the runs
that fill about a second (BayesFactor: 1 to 20 runs), after a warm-up, from a data frame to the
table of models. Each error is the largest miss in a log
Bayes factor, against a reference that this file computes with none of nestlap's code.
"""

import argparse
import itertools
import math
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import nestlap as nl

MOST_ERROR = 1e-3
Table = dict[frozenset[str], float]


@dataclass(frozen=True)
class Case:
    """A table of models. With a column ID it is an ANOVA, and otherwise a regression."""

    name: str
    data: pd.DataFrame
    least_speed_up: float = 20

    @property
    def predictors(self) -> list[str]:
        return [name for name in self.data if name not in ("y", "ID")]

    def formula(self, subject: str) -> str:
        if "ID" in self.data:
            return f"y ~ {' * '.join(self.predictors)} + {subject}"
        return f"y ~ {' + '.join(self.predictors)}"


def within_subjects(levels: tuple[int, ...], subjects: int) -> Case:
    rng = np.random.default_rng(subjects + len(levels))
    subject, *codes = np.indices((subjects, *levels)).reshape(len(levels) + 1, -1)
    y = 0.4 * codes[0] + 0.2 * codes[0] * codes[1] + rng.normal(size=subjects)[subject]
    columns = {name: [f"{name}{k}" for k in c] for name, c in zip("abcd", codes, strict=False)}
    columns |= {"ID": [f"s{k}" for k in subject], "y": y + rng.normal(size=len(y))}
    return Case(f"{'×'.join(map(str, levels))}, {subjects} subjects", pd.DataFrame(columns))


def cases(quick: bool) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(rng.normal(size=(200, 10)), columns=[f"x{k}" for k in range(10)])
    y = 0.5 * covariates["x0"] + 0.2 * covariates["x1"] + rng.normal(size=200)
    complete = [
        Case("sleep", nl.datasets.sleep().rename(columns={"extra": "y"})),
        within_subjects((2, 2, 2), 40),
        *([] if quick else [within_subjects((2, 2, 2, 2), 40)]),
        within_subjects((3, 3), 200),
        Case("regression, 10 covariates", covariates.assign(y=y)),
    ]
    yield from complete
    for case in complete:
        thinned = case.data.sample(frac=0.9, random_state=1)
        yield replace(case, name=f"{case.name}, 90% of rows", data=thinned, least_speed_up=2)


def run_nestlap(case: Case) -> tuple[Table, float]:
    analysis = nl.jzs.anova if "ID" in case.data else nl.jzs.regression

    def run() -> pd.DataFrame:
        return analysis(case.formula("(1 | ID)"), case.data).models

    models = run()
    once = timeit.timeit(run, number=1)
    seconds = min(once, *timeit.repeat(run, number=1, repeat=math.ceil(1 / once)))
    return dict(zip(map(frozenset, models["terms"]), models["log_bf"], strict=True)), seconds


def run_bayesfactor(case: Case, quick: bool) -> tuple[Table, float]:
    runs = 20 if len(case.data) <= 20 else 1 if quick or len(case.data) > 400 else 3
    with tempfile.TemporaryDirectory() as folder:
        data, results = Path(folder, "data.csv"), Path(folder, "results.csv")
        case.data.to_csv(data, index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(
            ["Rscript", script, data, case.formula("ID"), str(runs), results], check=True
        )
        table = pd.read_csv(results)
    terms = [frozenset(model.split(" + ")) - {"ID"} for model in table["model"]]
    return dict(zip(terms, table["log_bf"], strict=True)), table["seconds"][0]


def reference(case: Case, models: list[frozenset[str]]) -> Table:
    if "ID" not in case.data:
        return {model: reference_regression(case.data, sorted(model)) for model in models}
    null = reference_anova(case.data, [])
    return {model: reference_anova(case.data, sorted(model)) - null for model in models}


def log_prior(log_g: np.ndarray, scale: float) -> np.ndarray:
    return stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=scale**2 / 2) + log_g


def reference_regression(data: pd.DataFrame, names: list[str]) -> float:
    n, y = len(data), data["y"].to_numpy()
    left = np.linalg.lstsq(np.c_[np.ones(n), data[names]], y)[1][0] / (n * y.var())
    log_g = np.arange(-12, 25, 0.05)
    ng = n * np.exp(log_g)
    log_b = (n - 1 - len(names)) / 2 * np.log1p(ng) - (n - 1) / 2 * np.log1p(ng * left)
    return special.logsumexp(log_b + log_prior(log_g, 2**0.5 / 4)) + np.log(0.05)


def reference_anova(data: pd.DataFrame, terms: list[str]) -> float:
    """The Bayes factor against the intercept, with the fixed terms' g's integrated analytically.

    That leaves a multivariate Cauchy prior on each term's effects over σ. Its mean under their
    flat-prior posterior is taken at Sobol points, inside a fine rule for the subjects' g.
    """
    n, y = len(data), data["y"].to_numpy() - data["y"].mean()

    def coding(factor: str) -> np.ndarray:
        codes, levels = pd.factorize(data[factor])
        return linalg.helmert(len(levels)).T[codes]

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ni,nj->nij", left, right).reshape(n, -1)

    blocks = [reduce(product, map(coding, term.split(":"))) for term in terms]
    table = np.column_stack([np.ones(n), *blocks, y / np.linalg.norm(y)])
    subjects = pd.get_dummies(data["ID"]).to_numpy(float)
    counts, sums, p = subjects.sum(axis=0), subjects.T @ table, table.shape[1] - 2

    step = min(0.4, 1.5 / np.sqrt(len(counts)))
    log_g = np.arange(-6, 10, step)
    shrink = 1 / (counts + np.exp(-log_g)[:, None])
    roots = np.linalg.cholesky(table.T @ table - np.einsum("gs,si,sj->gij", shrink, sums, sums))
    pivots = np.diagonal(roots, axis1=1, axis2=2)
    log_flat = log_prior(log_g, 1) - np.log1p(np.outer(np.exp(log_g), counts)).sum(axis=1) / 2
    log_flat += np.log(n) / 2 - np.log(pivots[:, :-1]).sum(axis=1) - (n - 1) * np.log(pivots[:, -1])
    log_flat += p / 2 * np.log(2 * np.pi) + np.log(step)

    uniforms = stats.qmc.Sobol(p + 1, rng=0).random(2**18 if n <= 20 else 2**15) + 2.0**-31
    chi, normal = stats.chi.ppf(uniforms[:, :1], n - 1), special.ndtri(uniforms[:, 1:])
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    total = []
    for node in np.flatnonzero(log_flat > log_flat.max() - 16):
        root = roots[node]
        effects = (normal + chi * root[-1, 1:-1] / root[-1, -1]) @ np.linalg.inv(root[1:-1, 1:-1])
        density = np.ones(len(effects))
        for start, stop in itertools.pairwise(edges):
            half = (stop - start + 1) / 2
            squares = 0.25 + (effects[:, start:stop] ** 2).sum(axis=1)
            density *= 0.5 * special.gamma(half) / (np.pi * squares) ** half
        total.append(log_flat[node] + np.log(density.mean()))
    return special.logsumexp(total)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time nl.jzs beside R's BayesFactor.")
    parser.add_argument("--quick", action="store_true", help="leave out the 2×2×2×2 tables")
    quick = parser.parse_args().quick
    print(
        "| Table | Models | nestlap | BayesFactor | Speed-up | nestlap's log error "
        "| BayesFactor's log error |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    short = []
    for case in cases(quick):
        (ours, our_time), (theirs, their_time) = run_nestlap(case), run_bayesfactor(case, quick)
        exact = reference(case, list(ours))
        our_miss, their_miss = (max(abs(t[m] - exact[m]) for m in exact) for t in (ours, theirs))
        times = f"{1000 * our_time:,.1f} ms | {1000 * their_time:,.0f} ms"
        results = f"{their_time / our_time:,.0f}× | {our_miss:.0e} | {their_miss:.0e}"
        print(f"| {case.name} | {len(ours):,} | {times} | {results} |", flush=True)
        if not (our_miss < MOST_ERROR and their_time / our_time >= case.least_speed_up):
            short.append(case.name)
    if short:
        print(f"\nShort of the target: {'; '.join(short)}.")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
