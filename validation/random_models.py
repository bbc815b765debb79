"""Default fits of seeded random small models, each held against a long MCMC run.

    python validation/random_models.py [--count 200] [--first 0] [--jobs 2] [--cache DIR]

A model's score is its worst error as a multiple of the tolerance: means within 0.05 sd, sds within
5%, quantiles within a tenth of the spread on their side, and the log evidence within
0.05 + 0.0005 a row, each widened by the Monte Carlo error of the reference.
"""

import argparse
import json
import math
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from random_designs import random_model

import nestlap as nl
from nestlap.mcmc.convergence import convergence


def reference(model: nl.Model, seed: int) -> dict[str, Any]:
    """The summary's rows, and each term's lowest, middle and highest element."""
    for draws, accept in ((2500, 0.85), (6000, 0.97)):
        sample = model.sample(draws, 4, seed, target_accept=accept)
        if not sample.diagnostics.doubts and sample.diagnostics.ess > 1500:
            break
    names = model.summary_names
    for term in model.joint.terms:
        if not term.fixed:
            order = (
                sample.draws(1000, terms=term.name)[model.labels(term)].mean().sort_values().index
            )
            names += [order[0], order[len(order) // 2], order[-1]]
    chains = sample.chains(names)
    effective = convergence(np.stack(list(chains.values()), axis=-1))
    rows = {}
    for (name, x), bulk, tail in zip(
        chains.items(), effective["ess_bulk"], effective["ess_tail"], strict=True
    ):
        kurtosis = np.mean((x - x.mean()) ** 4) / x.var() ** 2
        figures = [x.mean(), x.std(), *np.quantile(x, [0.025, 0.5, 0.975])]
        rows[name] = [*map(float, figures), float(min(bulk, tail)), float(kurtosis)]
    evidence = sample.log_evidence
    return {
        "rows": rows,
        "evidence": [evidence.value, evidence.error],
        "sound": not sample.diagnostics.doubts,
    }


def scores(fit: nl.Fit, wanted: dict[str, Any]) -> dict[str, float]:
    value, error = wanted["evidence"]
    allowed = 0.05 + 0.0005 * fit.model.observations + 3 * error
    out = {"log evidence": abs(fit.log_evidence.value - value) / allowed}
    others = [fit.latent(term.name) for term in fit.model.joint.terms if not term.fixed]
    table = pd.concat([fit.summary(), *others])
    for name, (mean, sd, *quantiles, effective, kurtosis) in wanted["rows"].items():
        got, noise = table.loc[name].to_numpy(), effective**-0.5
        below, above = np.diff(quantiles) / 1.96
        out[f"{name} mean"] = abs(got[0] - mean) / sd / (0.05 + 3 * noise)
        # The Monte Carlo error of an sd grows with the weight of the tails.
        out[f"{name} sd"] = abs(got[1] / sd - 1) / (
            0.05 + max(4, 1.5 * (kurtosis - 1) ** 0.5) * noise
        )
        misses = np.abs(got[2:5] - quantiles) / [below, (below + above) / 2, above]
        out[f"{name} quantile"] = misses.max() / (0.1 + 10 * noise)
    return {key: score if math.isfinite(score) else math.inf for key, score in out.items()}


def judge(seed: int, cache: Path | None) -> dict[str, Any]:
    result: dict[str, Any] = {"seed": seed, "model": "", "score": math.inf, "crashed": False}
    result |= {"warned": False, "sound": True, "covered": False, "seconds": 0.0}
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result["model"], model = random_model(seed)
            start = time.perf_counter()
            fit = model.fit()
            fit.summary()
            result["seconds"] = time.perf_counter() - start
            result["warned"] = any(w.category is nl.DoubtWarning for w in caught)
            if cache and (path := cache / f"{seed}.json").exists():
                wanted = json.loads(path.read_text())
            else:
                wanted = reference(model, seed)
                if cache:
                    path.write_text(json.dumps(wanted))
            where, score = max(scores(fit, wanted).items(), key=lambda item: item[1])
    except Exception as error:  # a crash is a finding, and must not hide the other models
        return result | {"crashed": True, "where": repr(error)}
    value, error = wanted["evidence"]
    covered = abs(fit.log_evidence.value - value) < 3 * (fit.log_evidence.error + error)
    return result | {"score": score, "where": where, "sound": wanted["sound"], "covered": covered}


def main() -> int:
    parser = argparse.ArgumentParser(description="Hold default fits against MCMC.")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the MCMC results")
    args = parser.parse_args()
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    results = []
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        seeds = range(args.first, args.first + args.count)
        for r in pool.map(partial(judge, cache=args.cache), seeds):
            marks = " (warned)" * r["warned"] + " (the sampler has doubts)" * (not r["sound"])
            print(
                f"{r['seed']:5} {r['model']:56}{r['seconds']:5.2f} s{r['score']:6.2f} {r['where']}{marks}",
                flush=True,
            )
            results.append(r)
    table = pd.DataFrame(results)
    good, far = table[table["score"] <= 1], table[table["score"] > 3]
    checks = [
        ("within tolerance", len(good), len(table), len(good) >= 0.95 * len(table)),
        ("crashed", table["crashed"].sum(), len(table), not table["crashed"].any()),
        (
            "warned, of those over 3 tolerances out",
            far["warned"].sum(),
            len(far),
            far["warned"].sum() >= 0.9 * len(far),
        ),
        (
            "warned, of those within tolerance",
            good["warned"].sum(),
            len(good),
            good["warned"].sum() <= 0.1 * len(good),
        ),
    ]
    for label, count, total, passed in checks:
        print(f"{label}: {count} of {total}{'' if passed else '  MISS'}")
    print(f"evidence within three stated errors: {table['covered'].sum()} of {len(table)}")
    print(f"references with doubts of their own: {(~table['sound']).sum()}")
    print(
        f"seconds a fit: median {table['seconds'].median():.2f}, most {table['seconds'].max():.2f}"
    )
    return int(not all(passed for *_, passed in checks))


if __name__ == "__main__":
    sys.exit(main())
