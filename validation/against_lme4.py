"""`fit_ml` against lme4 and lmerTest, on random mixed models. It needs Rscript with both.

    python validation/against_lme4.py [--first 0] [--count 200] [--tests] [--profiles] [--pin]

A Gaussian model must reach lme4's log likelihood less 0.001, and any other the exact likelihood at
lme4's estimate less 0.001. `--tests` also compares Satterthwaite's tests, conditional modes and
fitted values, and `--profiles` the profile intervals. `--pin` writes R's results for the tests.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nestlap as nl

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
from ml.mixed_models import LIMITS, case, differences, exact_log_likelihood  # noqa: E402


def from_r(seeds: range, tests: bool, profiles: bool) -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), []
        for seed in seeds:
            formula, data, family, reml = case(seed)
            data.to_csv(folder / f"{seed}.csv", index=False)
            job = {"table": f"{seed}.csv", "formula": formula, "family": family, "reml": reml}
            gaussian = family == "gaussian"
            small = formula.endswith(
                ("f + (1 | g)", "f + (1 + x | g)")
            )  # lme4 takes minutes to profile the others
            jobs.append(
                job | {"tests": tests and gaussian, "profile": profiles and gaussian and small}
            )
        (folder / "jobs.json").write_text(json.dumps(jobs))
        subprocess.run(["Rscript", HERE / "against_lme4.R", folder], check=True)
        return json.loads((folder / "results.json").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    for flag in ("--tests", "--profiles", "--pin"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    seeds, rows, pinned = range(options.first, options.first + options.count), {}, {}
    case(0).fit()  # the first call loads the libraries
    for seed, theirs in zip(seeds, from_r(seeds, options.tests, options.profiles), strict=True):
        model = case(seed)
        start = time.process_time()
        try:
            fit = model.fit()
        except nl.ModelError as error:  # tiny binary groups with slopes may be separated
            print(f"seed {seed}: refused: {error}")
            continue
        seconds = time.process_time() - start
        if "error" in theirs:
            print(f"seed {seed}: lme4 failed: {theirs['error']}")
            continue
        estimate, covariance = theirs.pop("coefficients"), theirs.pop("covariance")
        if model.family != "gaussian":
            theirs["log_likelihood"] = exact_log_likelihood(model, estimate, covariance)
        rows[seed] = differences(model, fit, theirs) | {
            "gaussian": model.family == "gaussian",
            "singular": theirs["singular"],
            "boundary": bool(fit.boundary),
            "doubted": bool(fit.doubts),
            "seconds": seconds,
            "lme4's seconds": theirs.pop("seconds"),
        }
        pinned[seed] = theirs
    table = pd.DataFrame.from_dict(rows, orient="index")
    limits = pd.Series(LIMITS).reindex(table.columns).dropna()
    failed = (table[limits.index] > limits).any(axis=1)
    print(
        f"{len(table)} models; {(table['below'] < -1e-3).sum()} beat lme4's estimate by over 0.001"
    )
    print(table.groupby("gaussian")[["singular", "boundary", "doubted"]].sum())
    print(table.groupby("gaussian")[["seconds", "lme4's seconds"]].agg(["median", "sum"]).round(3))
    print("Largest differences:", table[limits.index].agg(["max", "count"]).to_string(), sep="\n")
    print(f"{failed.sum()} failed", *[table[failed].to_string()] * bool(failed.any()), sep="\n")
    if options.pin:
        lines = ",\n".join(f'"{seed}": {json.dumps(each)}' for seed, each in pinned.items())
        (HERE.parent / "tests" / "ml" / "lme4.json").write_text(f"{{\n{lines}\n}}\n")
    return int(np.any(failed))


if __name__ == "__main__":
    sys.exit(main())
