"""How time and memory grow at ten times the size, and how long a new process takes.

python validation/benchmarks/scaling.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import make
import numpy as np
import pandas as pd
from contenders import TARGETS, nestlap, peak_megabytes


def poisson(rng, scale):
    rows = int(1_000_000 * scale)
    x, g = make.covariates(rng, rows, 5), make.groups(rng, rows, rows // 100)
    eta = 0.5 + x.to_numpy() @ [0.3, -0.2, 0.1, 0.05, 0.0] + make.iid(rng, g, 0.5)
    return {"": x.assign(y=rng.poisson(np.exp(eta)), g=g)}


def series(rng, scale):
    y = rng.poisson(np.exp(1 + make.ar1(rng.normal(0, 0.5, int(100_000 * scale)), 0.9)))
    return {"": pd.DataFrame({"y": y, "t": np.arange(y.size)})}


def areas(rng, scale):
    side = round(100 * scale**0.5)
    x, expected = rng.normal(size=side**2), rng.lognormal(np.log(10), 0.5, side**2)
    u = 0.5 * (0.7**0.5 * make.besag(rng, side, 1)[0] + 0.3**0.5 * rng.normal(size=side**2))
    columns = {"y": rng.poisson(expected * np.exp(0.3 * x + u)), "expected": expected, "x": x}
    return {
        "": pd.DataFrame(columns).assign(region=np.arange(side**2)),
        "-graph": make.lattice(side),
    }


def field(rng, scale):
    rows = int(20_000 * scale)
    x, points = rng.normal(size=rows), rng.random((rows, 2))
    y = rng.normal(1 + 0.5 * x + make.matern(rng, points, 0.2), 0.3)
    data = pd.DataFrame({"y": y, "x": x, "s1": points[:, 0], "s2": points[:, 1]})
    return {"": data} | make.mesh(rng, round(141 * scale**0.5))


def stacked(name, rng, scale):
    """So many of a workload's data sets, each with groups of its own."""
    parts = [make.WORKLOADS[name](rng) for _ in range(max(round(scale), 1))]
    for k, tables in enumerate(parts):
        for table in (table for table in tables.values() if "g" in table):
            table["g"] += 1_000_000 * k
    return {key: pd.concat([part[key] for part in parts], ignore_index=True) for key in parts[0]}


SIMULATORS = {"poisson-1m": poisson, "ar1-100k": series, "bym2-10k": areas, "matern-20k": field}
SIMULATORS |= {
    name: partial(stacked, name)
    for name in ("lmm-slopes", "gam", "cox-frailty", "zinb", "joint-survival")
}
SLEEP = "import nestlap as nl; print(nl.fit('extra ~ group + (1 | ID)', nl.datasets.sleep()))"


def one(name, scale):
    spec, rng = TARGETS["workloads"][name], np.random.default_rng(3)
    nestlap(spec, SIMULATORS[name](rng, 0.2))
    tables, times = SIMULATORS[name](rng, scale), []
    for _ in range(3):
        start = time.perf_counter()
        nestlap(spec, tables)
        times.append(time.perf_counter() - start)
    print(json.dumps([float(np.median(times)), peak_megabytes(), times[0]]))


def seconds(command, **environment):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def main():
    print("| Workload | As stated | Ten times | Time grows | Memory grows | First fit grows |")
    print("|---" * 6 + "|")
    for name in SIMULATORS:
        commands = ([sys.executable, __file__, name, scale] for scale in ("1", "10"))
        small, large = (json.loads(subprocess.check_output(command)) for command in commands)
        cells = [f"{taken:.2f} s, {memory:.0f} MB" for taken, memory, _ in (small, large)]
        cells += [f"{b / a:.1f}×" for a, b in zip(small, large, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    first = [seconds([sys.executable, "-c", SLEEP]) for _ in range(5)]
    print(f"\nA new process prints the sleep fit in {np.median(first):.2f} s.")
    every_kernel = "from contenders import *; " + "; ".join(
        f"nestlap(*workload({name!r}))" for name in ("lmm-crossed", "poisson-1m", "bym2-10k")
    )
    with tempfile.TemporaryDirectory() as cache:
        options = {"NUMBA_CACHE_DIR": cache, "NESTLAP_SPARSE": "superlu", "PYTHONPATH": sys.path[0]}
        cold, warm = (seconds([sys.executable, "-c", every_kernel], **options) for _ in range(2))
    print(f"Compiling every kernel takes {cold - warm:.1f} s, once.")


if __name__ == "__main__":
    one(sys.argv[1], float(sys.argv[2])) if sys.argv[1:] else main()
