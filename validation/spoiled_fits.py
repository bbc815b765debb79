"""Fits that are spoiled on purpose, to see whether the checks notice.

    python validation/spoiled_fits.py [--count 30] [--first 0] [--jobs 2] [--cache DIR]

Each of `count` small, mid-sized and two-mode models is fitted under every spoiler, and scored as
in random_models.py. Of the fits that end over two tolerances out, nine in ten must be doubted.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from random_models import KINDS, cached_reference, scores

import nestlap as nl
from nestlap.inla import plan
from nestlap.inla.worker import Worker
from nestlap.quadrature import copula, lattice, proposal

explore = import_module("nestlap.inla.explore")


def two_mode_model(seed: int) -> tuple[str, nl.Model]:
    """Groups that differ a little, under a prior with a mode of its own at a tiny sd."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(rng.integers(8, 30)), rng.integers(4, 10))
    y = rng.uniform(0.45, 0.8) * rng.normal(size=g[-1] + 1)[g] + rng.normal(size=len(g))
    priors = {"g.sd": nl.GammaPrecision(1, 5e-5)}
    return "two modes", nl.Model("y ~ 1 + (1 | g)", {"y": y, "g": g}, priors=priors)


def _after(owner: Any, name: str, change: Callable[[Any], Any]) -> Any:
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args: change(original(*args)))


def _before(owner: Any, name: str, change: Callable[[Any], Any]) -> Any:
    original = getattr(owner, name)
    return patch.object(owner, name, lambda self, first: original(self, change(first)))


def half_the_points() -> list[Any]:
    return [
        _after(plan.Plan, "most_points", lambda count: count // 2),
        _after(plan.Plan, "kept_points", lambda count: count // 2),
        _after(plan.Plan, "sobol_budget", lambda budget: (budget[0] // 2, budget[1])),
        patch.object(plan, "LEAST_SOBOL_POINTS", plan.LEAST_SOBOL_POINTS // 2),
        patch.object(plan, "SAMPLING_BUDGET", tuple(n // 2 for n in plan.SAMPLING_BUDGET)),
        patch.object(lattice, "_FINENESS", tuple(2 * share for share in lattice._FINENESS)),
    ]


def shifted_mode() -> list[Any]:
    def shifted(peaks: Any) -> Any:
        return [replace(peak, point=peak.point + 3 * np.minimum(peak.sd, 1)) for peak in peaks]

    return [_after(explore, "find_peaks", shifted)]


def dropped_mode() -> list[Any]:
    return [_after(explore, "find_peaks", lambda peaks: peaks[1:] or peaks)]


def no_correction() -> list[Any]:
    def uncorrected(found: Any) -> Any:
        return found._replace(correction=0 * found.correction)

    return [_after(Worker, "corrected", uncorrected)]


def narrow_proposal() -> list[Any]:
    """Each rule draws its points from a third of the range, or stops as far in."""
    return [
        _after(copula, "_student_points", lambda standard: standard / 3),
        _before(proposal.Kernel, "points", lambda standard: standard / 3),
        patch.object(lattice, "_DEPTH", lattice._DEPTH / 9),
    ]


SPOILERS = (half_the_points, shifted_mode, dropped_mode, no_correction, narrow_proposal)
MODELS = {"small": KINDS["small"], "mid": KINDS["mid"], "modes": two_mode_model}


def spoiled_fit(model: nl.Model, spoiler: Callable[[], list[Any]]) -> nl.Fit:
    with ExitStack() as stack:
        for change in spoiler():
            stack.enter_context(change)
        return model.fit()


def judge(case: tuple[str, int], cache: Path | None) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    (kind, seed), results = case, []
    name, model = MODELS[kind](seed)
    wanted = cached_reference(whole := model.fit(), kind, seed, cache)
    if max(scores(whole, wanted).values()) > 1:  # the short reference may be what misses
        wanted = cached_reference(whole, kind, seed, cache, long=True)
    for spoiler in SPOILERS:
        result = {"seed": seed, "model": name, "spoiler": spoiler.__name__}
        try:
            fit = spoiled_fit(model, spoiler)
        except (nl.ConvergenceError, nl.ModelError):  # a refusal misleads nobody
            results.append(result | {"score": math.nan, "doubted": True})
            continue
        where, score = max(scores(fit, wanted).items(), key=lambda item: item[1])
        doubted = len(fit.diagnostics.doubts) > len(fit.diagnostics.mesh_doubts)
        results.append(result | {"score": score, "doubted": doubted, "where": where})
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description="Spoil fits, and count those that are doubted.")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the references")
    args = parser.parse_args()
    cases = [(kind, args.first + k) for kind in MODELS for k in range(args.count)]
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        found = pool.map(partial(judge, cache=args.cache), cases)
        table = pd.DataFrame([result for results in found for result in results])
    far = table["score"] > 2
    counts = {"fits": 1, "refused": table["score"].isna(), "far out": far}
    counts["and doubted"] = far & table["doubted"]
    print(table[far & ~table["doubted"]].to_string(index=False, float_format="%.1f"))
    print(table[["spoiler"]].assign(**counts).groupby("spoiler", sort=False).sum())
    print(
        f"doubted, of those over two tolerances out: {counts['and doubted'].sum()} of {far.sum()}"
    )
    return int(counts["and doubted"].sum() < 0.9 * far.sum())


if __name__ == "__main__":
    sys.exit(main())
