"""Times runs on a user's own folder of images, with an empty cache and then a full one.

    python tests/speed/folders.py [CASE ...]

`photographs` writes 30,000 JPEG files of one megapixel, about 4 GB, to a temporary folder. Its baseline is one pass of
torchvision's ImageFolder, timed on 1,500 files. `cifar10` writes CIFAR-10 as PNG files, in the built-in split, and
compares the two results; it needs FSLBENCH_DATA.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from fslbench.datasets.cifar import Cifar10
from fslbench.files import data_folder
from fslbench.protocols.noisy_labels.data import split_rows

FILES, CLASSES, SIDE, SAMPLED = 30_000, 10, 1000, 1500
PLAIN = f"""
import sys, time, torch
from torchvision import datasets, transforms as T
folder = datasets.ImageFolder(sys.argv[1], T.Compose([T.Resize(36), T.CenterCrop(36), T.PILToTensor()]))
began = time.perf_counter()
for _ in torch.utils.data.DataLoader(torch.utils.data.Subset(folder, range({SAMPLED})), 64, num_workers=2): pass
print(time.perf_counter() - began)
"""


def measured(folder, *words):
    """The seconds, the peak resident MiB, and what was printed."""
    began, environment = time.perf_counter(), os.environ | {"FSLBENCH_CACHE": str(folder / "cache")}
    with subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - began, usage.ru_maxrss / 1024, json.loads(printed)


def run(folder, protocol, *options):
    return measured(folder, "-m", "fslbench", "run", "--method=ce", "--json", "--protocol", protocol, *options)


def photographs(folder):
    random = np.random.default_rng(0)
    grain = np.asarray(Image.fromarray(random.integers(0, 48, (250, 250, 3), np.uint8)).resize((SIDE, SIDE)))
    for number in range(FILES):
        colours = random.integers(0, 118, (8, 8, 3), np.uint8) + 10 * (number % CLASSES)
        ground = np.asarray(Image.fromarray(colours).resize((SIDE, SIDE), Image.Resampling.NEAREST))
        Image.fromarray(ground + grain).save(out := io.BytesIO(), "JPEG", quality=70)
        (path := folder / f"images/{number % CLASSES}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(out.getvalue())
    (folder / "my.toml").write_text('images = "images"')
    call = "import fslbench; print(fslbench.run('ce', 'my.toml', seed=2, params={'epochs': 1}).model_dump_json())"
    runs = {
        "first": run(folder, "my.toml", "--set=epochs=1"),
        "second, at another seed": run(folder, "my.toml", "--set=epochs=1", "--seed=1"),
        "the same in Python": measured(folder, "-c", call),
    }
    (folder / "images/0/0.jpg").rename(folder / "images/1/0.jpg")
    runs["after a label edit"] = run(folder, "my.toml", "--set=epochs=1")
    rows = [(name, wall, result["seconds"], peak) for name, (wall, peak, result) in runs.items()]
    rows.append(("a pass of ImageFolder", measured(folder, "-c", PLAIN, "images")[2] * FILES / SAMPLED))
    print(tabulate(rows, ["one epoch", "wall, s", "training and scoring, s", "peak, MiB"], floatfmt=".1f"))


def cifar10(folder):
    pool, test = (Cifar10().load(part, data_folder()) for part in ("train", "test"))
    train, validation = split_rows(pool.labels, "cifar10", 10_000)
    for name, part in {"train": pool[train], "val": pool[validation], "test": test}.items():
        for row, (pixels, label) in enumerate(zip(part.images, part.labels, strict=True)):
            (path := folder / f"images/{name}/{Cifar10.classes[label]}/{row}.png").parent.mkdir(0o777, True, True)
            Image.fromarray(pixels).save(path)
    keys = {"images": "images", "name": "cifar10", "noise": "sym50", "mean": Cifar10.mean, "std": Cifar10.std}
    (folder / "my.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()))
    runs = {name: run(folder, name, "--set=epochs=10") for name in ("cifar10-sym50", "my.toml")}
    rows = [(name, wall, peak, result["metrics"]["accuracy"]) for name, (wall, peak, result) in runs.items()]
    print(tabulate(rows, ["ten epochs", "wall, s", "peak, MiB", "accuracy"], floatfmt=".2f"))
    assert runs["my.toml"][2]["metrics"] == runs["cifar10-sym50"][2]["metrics"]


if __name__ == "__main__":
    for case in sys.argv[1:] or ["photographs", "cifar10"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"photographs": photographs, "cifar10": cifar10}[case](Path(scratch))
