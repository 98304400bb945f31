"""Times a sweep of twenty small runs against their summed training time, and then its rerun.

    python tests/speed/sweeps.py [CASE ...]

The baseline is the same runs as twenty `fslbench run` commands, of which four are timed. The CIFAR case needs
FSLBENCH_DATA.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import fslbench

CASES = {"digits": ("digits-sym50", 20), "cifar10": ("cifar10-sym50", 1)}
METHODS, SEEDS, TIMED_ALONE = "ce,gce", 10, 4


def seconds(*words):
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    rows = []
    for name in sys.argv[1:] or CASES:
        protocol, epochs = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            common = ["--protocol", protocol, "--set", f"epochs={epochs}", "--results-dir", Path(scratch, "command")]
            folder, params = str(Path(scratch, "Python")), {"epochs": epochs}
            call = f"{METHODS!r}, {protocol!r}, seeds={SEEDS}, params={params}, results_dir={folder!r}"
            sweeps = {
                "command": ["-m", "fslbench", "sweep", "--method", METHODS, "--seeds", SEEDS, *common],
                "Python": ["-c", f"import fslbench; fslbench.sweep({call})"],
            }
            for interface, words in sweeps.items():
                wall = seconds(*words)
                training = sum(record.seconds for record in fslbench.read_records(Path(scratch, interface)))
                rows.append([name, interface, training, wall, wall / training, seconds(*words)])
            alone = sum(
                seconds("-m", "fslbench", "run", "--method", "ce", "--seed", SEEDS + n, *common)
                for n in range(TIMED_ALONE)
            )
            wall, training = alone * 2 * SEEDS / TIMED_ALONE, rows[-2][2]
            rows.append([name, "single runs", training, wall, wall / training])
    print(tabulate(rows, ["case", "through", "training, s", "wall, s", "ratio", "rerun, s"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
