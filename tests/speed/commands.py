"""Times the commands that do not train, through the command line and Python, on our records and on 5,000.

    python tests/speed/commands.py

Each runs in a new process, so its imports count. The baseline is a process that only imports torch. The 5,000 are the
committed records again, under other seeds and method names.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import fslbench

COMMITTED, MANY, SEEDS, REPEATS = Path(__file__).parents[2] / "leaderboards" / "records", 5000, 5, 2
PAIR, PROTOCOL = ("slssl", "ce"), "cifar10-sym50"


def measured(*words):
    """The best of a few runs' seconds, and whether it imported torch."""
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-Ximporttime", *map(str, words)], capture_output=True, text=True)
        seconds.append(time.perf_counter() - began)
        assert not done.returncode, done.stderr[-1000:]
    return min(seconds), " torch._C\n" in done.stderr


def multiply(folder):
    records = [record for record in fslbench.read_records(COMMITTED) if record.seed == 0]
    copies = (
        record.model_copy(update={"method": record.method + (f"-{copy}" if copy else ""), "seed": seed})
        for copy in itertools.count()
        for record in records
        for seed in range(SEEDS)
    )
    for number, record in enumerate(itertools.islice(copies, MANY)):
        (path := folder / record.protocol / record.method / str(number)).mkdir(parents=True)
        record.write(path / "record.json")


def on_records(folder, out):
    """Each command's words, and its Python call."""
    where, name = ["--results-dir", folder], repr(str(folder))
    return {
        "leaderboard": (["leaderboard", *where, "--out", out], f"leaderboard({name}, {str(out)!r})"),
        "verify": (["verify", *where], f"verify({name})"),
        "compare": (
            ["compare", *PAIR, "--protocol", PROTOCOL, *where],
            f"compare(*{PAIR}, protocol={PROTOCOL!r}, results_dir={name})",
        ),
        "load_results": (None, f"load_results({name})"),
    }


def main():
    baseline, rows = measured("-c", "import torch")[0], []
    with tempfile.TemporaryDirectory() as scratch:
        multiply(many := Path(scratch, "many"))
        cases = {name: (name.split(), None) for name in ("--help", "list methods", "show slssl")}
        for size, folder in {"ours": COMMITTED, f"{MANY:,}": many}.items():
            cases |= {f"{name}, {size}": case for name, case in on_records(folder, Path(scratch, "out")).items()}
        for name, (words, call) in cases.items():
            command = measured("-m", "fslbench", *words) if words else (None, False)
            python = measured("-c", f"import fslbench; fslbench.{call}") if call else (None, False)
            rows.append([name, command[0], python[0], (command[0] or python[0]) / baseline, command[1] or python[1]])
    print(f"import torch: {baseline:.2f} s")
    print(tabulate(rows, ["", "command, s", "Python, s", "ratio", "imports torch"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
