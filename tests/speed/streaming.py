"""Peak memory and speed of streaming JPEG files, against a DataLoader with per-image transforms.

    python tests/speed/streaming.py [COUNT ...]

The files are made up, in Clothing1M's layout, and are served as at the paper budget. No network runs. Each side runs in
a fresh process, whose peak includes reading the lists. A smaller set is passed over as often as it takes to serve as
many images as the largest, since the heap takes a while to reach its full size.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1]))
BATCH = 32


def ours(root, passes):
    import torch

    from fslbench.protocols.base import Setting
    from fslbench.registry import installed
    from fslbench.training.runtime import Runtime

    setting = Setting("paper", installed().backbone("compact"), 0, "validation", Runtime.choose("cpu"), root)
    task = installed().protocol("clothing1m").examiner(setting).task((), 1)
    with setting.runtime.active():
        return measure(batch.images for _ in range(passes) for batch in task.batches(BATCH, torch.arange(len(task))))


def plain(root):
    from torch.utils.data import DataLoader
    from torchvision import transforms as t
    from torchvision.datasets import ImageFolder

    steps = [
        t.Resize(256),
        t.RandomCrop(224),
        t.RandomHorizontalFlip(),
        t.ToTensor(),
        t.Normalize([0.6] * 3, [0.3] * 3),
    ]
    pictures = ImageFolder(root / "images", t.Compose(steps))
    loader = DataLoader(pictures, BATCH, shuffle=True, num_workers=os.cpu_count(), multiprocessing_context="fork")
    return measure(images for images, _ in loader)


def measure(batches):
    before, began = peak(), time.perf_counter()
    rate = sum(map(len, batches)) / (time.perf_counter() - began)
    return rate, before, peak()


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(side, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(side, *arguments).result()


def main():
    from clothing_tree import write_tree

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", nargs="*", type=int, default=[5_000, 50_000], metavar="COUNT")
    counts, rows = parser.parse_args().counts, []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            root = write_tree(Path(folder), count, size=(300, 400), distinct=160)
            rate, before, after = apart(ours, root, max(counts) // count)
            rows.append((count, before, after, rate, rate / apart(plain, root)[0] if count == min(counts) else None))
    header = ["files", "lists read, MiB", "peak, MiB", "images a second", "ratio"]
    print(tabulate(rows, header, floatfmt=("", ".0f", ".0f", ".0f", ".1f")))


if __name__ == "__main__":
    main()
