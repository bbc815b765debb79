"""Run every validation script, and exit with 1 if any of them misses."""

import argparse
import subprocess
import sys
from pathlib import Path

#: Each takes --quick, and exits with a status other than 0 on a miss.
SCRIPTS = [
    "published_sleep.py",
    "regressions.py",
    "three_routes.py",
    "calibration.py",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run the short subset that CI runs")
    options = ["--quick"] * parser.parse_args().quick
    missed = [
        script
        for script in SCRIPTS
        if subprocess.run([sys.executable, Path(__file__).parent / script, *options]).returncode
    ]
    print(f"\n{len(SCRIPTS) - len(missed)} of {len(SCRIPTS)} scripts pass.")
    for script in missed:
        print(f"MISS: {script}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
