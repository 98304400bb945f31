"""Times rival ways of doing one job.

Each side runs in its own process, so that neither inherits the other's settings, and they take turns, so that a change
in the machine's speed hits both.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache

import torch

SETTLE_SECONDS = 0.05  # for the last side's threads to stop spinning
GPU_BURST = 10  # steps a turn: one alone would time the GPU's waking, and would not overlap with the host's work


def print_row(*cells):
    """Print one row of a table at once, so that an interrupted benchmark keeps its finished cases."""
    name, *values = (f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells)
    print(f"{name:<28}", *(f"{value:>15}" for value in values), flush=True)


def options(description, cases, **extra_options):
    """Read the command line, and say what the hardware is. The values of `extra_options` are their help texts."""
    from fslbench.training.runtime import Runtime  # not before a side has chosen its checkout

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    for name, help_text in extra_options.items():
        parser.add_argument(f"--{name}", required=True, help=help_text)
    chosen = parser.parse_args()
    if unknown := set(chosen.cases) - set(cases):
        parser.error(f"no such case: {', '.join(unknown)}")
    runtime = Runtime.choose(chosen.device, chosen.precision)
    print(f"{runtime.hardware}, {torch.get_num_threads()} threads, {runtime.precision}, torch {torch.__version__}")
    return chosen.cases or list(cases), chosen.device, chosen.precision, *map(vars(chosen).get, extra_options)


@cache  # a side's process keeps its place between turns
def _started(steps_of, *arguments):
    return steps_of(*arguments)


def _turn(count, steps_of, *arguments):
    steps = _started(steps_of, *arguments)
    began = time.perf_counter()
    for _ in range(count):
        next(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def time_in_turns(steps_of, sides, turns, burst, *arguments):
    """Each side's seconds a step, for every turn. The first is one step, with any setting up and compilation.

    `steps_of(side, *arguments)` does a step each time that it is advanced.
    """
    times = {side: [] for side in sides}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in sides}
        for count in [1, *[burst] * turns]:
            for side, process in processes.items():
                time.sleep(SETTLE_SECONDS)
                times[side].append(process.submit(_turn, count, steps_of, side, *arguments).result())
    return times
