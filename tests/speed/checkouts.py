"""Times training epochs against those of another checkout of fslbench.

    git worktree add ../baseline e21c881
    python tests/speed/checkouts.py --baseline ../baseline [CASE ...] [--device cuda]

The data are random. The noisy-label cases have the `quick` presets, and the few-shot cases the `paper` presets.
"""

import statistics
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from turns import options, print_row, time_in_turns

sys.path.insert(0, str(Path(__file__).parents[1]))
NOISY_LABEL_CASES = ["ce", "coteaching", "slssl", "dm-augdesc"]
CASES = [*NOISY_LABEL_CASES, "fdhnet", "afhn", "protonet", "dunt"]
TIMED_EPOCH = 27  # after every warm-up, and without an M-step


def generate_images(count, class_count):
    from fslbench import LabelledImages

    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return LabelledImages(pixels, np.arange(count) % class_count)


def create_method(name, runtime):
    """Return a method that is set up. A few-shot epoch has 10 episodes on a CPU, and 200 on a GPU."""
    from fslbench.datasets.cifar import Cifar10, Cifar100
    from fslbench.experiments.plan import Plan
    from fslbench.protocols.base import Setting
    from fslbench.protocols.multiclass.task import ClassFacts, MulticlassTask
    from fslbench.registry import installed
    from helpers import build, set_up

    is_cpu, method = runtime.device.type == "cpu", installed().method(name)
    if name in NOISY_LABEL_CASES:
        Cifar10.load = lambda *arguments: generate_images(1600 if is_cpu else 15_000, 10)
        return set_up(name, Cifar10, runtime=runtime)
    setting = Setting("paper", installed().backbone("conv4"), 0, "validation", runtime, Path())
    step_count = 10 if is_cpu else 200
    if method.family == "episodic":
        Cifar100.load_all = lambda *arguments: generate_images(20_000, 100)
        protocol = installed().protocol("cifarfs-5way5shot-train-sym30")
        plan = Plan.make(method, protocol, "paper", {"episodes": step_count})
        return build(plan, protocol.examiner(setting))
    plan = Plan.make(method, installed().protocol("cifar100-multiclass-1shot"), "paper", {"episodes": step_count})
    features, labels = torch.rand(30_400, 512, device=runtime.device), torch.arange(30_400, device=runtime.device) % 64
    task = MulticlassTask(setting, features, labels, list(map(str, range(64))), None, ClassFacts(None, None))
    instance = method(task, plan.params, {})
    instance.setup()
    return instance


def train_epochs(checkout, name, device, precision):
    """Train one epoch with the code in `checkout`, each time that the generator is advanced."""
    sys.path[:0] = [str(Path(checkout, directory)) for directory in ("benchmark", "plugins")]
    from fslbench.training.runtime import Runtime, seed_everything

    has_replay = Path(checkout, "benchmark/fslbench/training/replay.py").exists()
    runtime, context = Runtime.choose(device, precision, "graphs" if has_replay else "auto"), nullcontext()
    assert Path(sys.modules["fslbench"].__file__).is_relative_to(checkout)
    if has_replay and runtime.replays_steps:
        from fslbench.static_steps import use_executor
        from fslbench.training.replay import CudaGraphExecutor

        context = use_executor(CudaGraphExecutor(runtime))
    with runtime.active(), context:
        method = create_method(name, runtime)
        while True:
            seed_everything(0)
            method.task.begin_epoch(TIMED_EPOCH)
            method.train_epoch(TIMED_EPOCH)
            yield method.drain_log()


def main():
    names, device, precision, baseline = options(__doc__, CASES, baseline="the root of the other checkout")
    checkouts = [Path(baseline).resolve(), Path(__file__).resolve().parents[2]]
    print_row("an epoch of", "baseline, ms", "this one, ms", "ratio")
    for name in names:
        times = time_in_turns(train_epochs, checkouts, 9 if device == "cpu" else 3, 1, name, device, precision)
        before, after = (1000 * statistics.median(times[checkout][1:]) for checkout in checkouts)
        print_row(name, before, after, before / after)


if __name__ == "__main__":
    main()
