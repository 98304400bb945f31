"""Times fslbench's training steps against plain PyTorch on the same network and batch.

    python tests/speed/steps.py [CASE ...] [--device cuda] [--precision float32]

Both sides include drawing and augmenting the batch. The images are random, since their content does not affect
the time.
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from turns import options, print_row, time_in_turns

from fslbench.datasets.base import LabelledImages
from fslbench.datasets.cifar import Cifar10
from fslbench.static_steps import run_step, use_executor
from fslbench.training.replay import CudaGraphExecutor
from fslbench.training.runtime import Runtime

sys.path.insert(0, str(Path(__file__).parents[1]))


GPU_TFLOPS = 250  # a third of an H100's peak in bfloat16
FORWARD_GFLOP = {"compact": 0.023, "preact18": 1.11, "preact32": 0.55, "resnet9": 0.76}  # per image


@dataclass(frozen=True)
class Case:
    work: str
    backbone: str
    timed_steps: int
    pass_count: int
    """The step's arithmetic, in forward passes over one batch. A backward pass counts as two."""
    compiles: bool = False
    corruptions: int = 0
    batch_size: int = 128

    @property
    def gpu_floor_ms(self):
        return self.pass_count * self.batch_size * FORWARD_GFLOP[self.backbone] / GPU_TFLOPS


CASES = {
    "ce-compact": Case("ce", "compact", 60, 3),
    "ce-preact18": Case("ce", "preact18", 9, 3, compiles=True),
    "ce-preact32": Case("ce", "preact32", 9, 3, compiles=True),
    "e-step-preact32": Case("e-step", "preact32", 3, 4 + 10 * 5, corruptions=10),
    "m-step-preact32": Case("m-step", "preact32", 2, 2 + 11 * 8, corruptions=10),
    "mlnt-preact32": Case("mlnt", "preact32", 3, 5 + 10 * 5, corruptions=10),
    "dividemix-preact18": Case("dividemix", "preact18", 7, 6 + 4 * 3, batch_size=64),
}


class RandomCifar(Cifar10):
    def load(self, part, folder):
        random = np.random.default_rng(0)
        return LabelledImages(random.integers(256, size=(50_000, 32, 32, 3), dtype=np.uint8), np.arange(50_000) % 10)


def harness_steps(case, runtime):
    """The plugin's own steps, set up as the runner does at the paper budget."""
    from helpers import accepted, set_up

    name = "slssl" if case.work.endswith("-step") else case.work
    params = accepted(name, dict.fromkeys(["corruptions", "weight_corruptions"], case.corruptions))
    with runtime.active(), use_executor(CudaGraphExecutor(runtime) if runtime.replays_steps else None):
        method = set_up(name, dataset=RandomCifar, budget="paper", backbone=case.backbone, runtime=runtime, **params)
        if case.work == "dividemix":
            method.networks[1].eval()
            passes = (method.task.batches(case.batch_size, views=method.views()) for _ in range(2))
            for batch, other in zip(*passes, strict=True):
                clean = torch.rand(len(batch.labels), device=runtime.device)
                yield run_step(method.co_train_step, 0, batch, clean, other, 30.0)
        for batch in method.task.batches(case.batch_size):
            if case.work == "m-step":
                method.weights.fit(method.teacher.network, [batch])
            else:
                run_step(method.train_step, batch, 30.0)
            yield


def steps_of(side, case, device, precision):
    import plain

    if side == "plain":
        return plain.steps(case, RandomCifar().load("train", None), device)
    return harness_steps(case, Runtime.choose(device, precision, compile=side))


def main():
    names, device, precision = options(__doc__, CASES)
    print_row("case", "compile", "plain, ms", "fslbench, ms", "ratio", "first step, s", "GPU floor, ms")
    for name in names:
        case = CASES[name]
        if device == "cpu":
            modes, turns = ["off", "on"] if case.compiles else ["off"], (case.timed_steps, 1)
        else:  # 64 steps span one call of the views
            modes, turns = ["graphs"], (5, 3 if case.corruptions else 64)
        times = time_in_turns(steps_of, ["plain", *modes], *turns, case, device, precision)
        plain = 1000 * statistics.median(times["plain"][1:])
        for mode in modes:
            ours = 1000 * statistics.median(times[mode][1:])
            print_row(name, mode, plain, ours, plain / ours, times[mode][0], case.gpu_floor_ms)


if __name__ == "__main__":
    main()
