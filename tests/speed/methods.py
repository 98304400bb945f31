"""Times a short run of every method, on images of three sizes, in Python and through the command line.

    python tests/speed/methods.py [CASE ...] [--device cuda]

The images are generated files, in class counts that no preset was chosen on. Every run passes through all of its
method's phases and trains its own stages; only the decoded images and the multi-class extractor are cached. Fewer
episodes and trials are scored than the protocols ask for. The ratio is to the family's first method, so one that grows
with the images shows a cost that the network does not explain. The command line is timed on the smallest images.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate
from turns import options

import fslbench
from fslbench.cli import main as command_line
from fslbench.protocols.episodic import examiner
from fslbench.protocols.multiclass import protocol

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import accepted, methods_of

FAMILIES = {
    "noisy-labels": {"epochs": 2, "delay_epochs": 0, "m_steps": 1, "m_wait": 0, "warm_up_epochs": 1, "m_from": 1}
    | {"feature_epochs": 1, "estimate_epochs": 1},
    "multiclass": {"epochs": 1, "episodes": 40, "ways": 10, "queries": 1, "clusters": 3},
    "episodic": {"epochs": 2, "episodes": 3, "queries": 2, "shots": 2, "epoch_images": 60, "batch_size": 30}
    | {"transformer_epochs": 1, "transformer_episodes": 48, "transformer_shots": 3, "cleanse_every": 1},
}
KEYS = {"noisy-labels": 'noise = "sym20"', "multiclass": "", "episodic": "shots = 2\nqueries = 2"}


@dataclass(frozen=True)
class Images:
    side: int
    classes: int
    per_class: int


SIZES = {"32px": Images(32, 53, 40), "84px": Images(84, 37, 10), "224px": Images(224, 26, 10)}
CASES = {f"{family}-{size}": (family, size) for family, size in product(FAMILIES, SIZES)}


def shrink():
    examiner.EPISODES, examiner.MONITORED_EPISODES = 100, {False: 20, True: 1}
    protocol.QUICK_EXTRACTOR, protocol.VALIDATION_TRIALS, protocol.SharedBase.final_trials = {"epochs": 1}, 2, 10


def write(images, folder):
    random = np.random.default_rng(0)
    for label in range(images.classes):
        (folder / str(label)).mkdir(parents=True)
        pattern = random.integers(128, size=(8, 8, 3), dtype=np.uint8)
        for number in range(images.per_class):
            picture = Image.fromarray(pattern + random.integers(128, size=pattern.shape, dtype=np.uint8))
            picture.resize((images.side, images.side)).save(folder / f"{label}/{number}.png")


def in_python(name, file, params, device, precision):
    record = fslbench.run(name, file, params=params, device=device, precision=precision, progress=False)
    assert record.status == "ok", record.error


def by_command(name, file, params, device, precision):
    words = [f"--method={name}", f"--protocol={file}", f"--device={device}", f"--precision={precision}"]
    words += [f"--set={key}={json.dumps(value)}" for key, value in params.items()]
    subprocess.run([sys.executable, __file__, "run", *words], check=True, capture_output=True)


def seconds(interface, *request):
    """From the cache that the family's first run left."""
    shutil.rmtree("results", ignore_errors=True)
    shutil.rmtree("cache")
    shutil.copytree("first-cache", "cache")
    began = time.perf_counter()
    interface(*request)
    return time.perf_counter() - began


def timed(family, size, *runtime):
    write(images := SIZES[size], Path("images"))
    Path(file := "my.toml").write_text(f'images = "images"\nfamily = "{family}"\nsize = {images.side}\n{KEYS[family]}')
    names = [name for name in methods_of(family) if name != "sghnet"]  # generated classes have no vectors
    first, params = names[0], FAMILIES[family]
    in_python(first, file, accepted(first, params | {"lr": 0.01}), *runtime)  # another rate: no run reuses its network
    shutil.copytree("cache", "first-cache")
    interfaces = [in_python, by_command] if size == "32px" else [in_python]
    found = {name: [seconds(way, name, file, accepted(name, params), *runtime) for way in interfaces] for name in names}
    return [[name, times[0] / found[first][0], *times] for name, times in found.items()]


def main():
    names, *runtime = options(__doc__, CASES)
    os.environ["FSLBENCH_CACHE"] = "cache"
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            rows = timed(*CASES[name], *runtime)
        print(tabulate(rows, [name, "ratio", "Python, s", "command, s"], floatfmt=".1f"), end="\n\n", flush=True)


if __name__ == "__main__":
    shrink()
    command_line() if sys.argv[1:2] == ["run"] else main()
