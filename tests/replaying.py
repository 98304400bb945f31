"""Executors that stand in for CUDA graphs, and short runs through any executor."""

import tempfile
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import episodic
import fslbench
from fslbench.experiments.runner import Runner
from fslbench.files import caching_in
from fslbench.protocols.multiclass.extractor import Extractor
from fslbench.training.replay import StaticStepExecutor
from helpers import SHORT, accepted

PROTOCOLS = {
    "noisy-labels": "digits-sym50",
    "multiclass": "glyphs-semantic-2shot",
    "episodic": "glyphs-5way5shot-train-sym10-unlabelled-support-sym20",
}
PARAMS = {
    "noisy-labels": SHORT | {"epochs": 3, "ramp_epochs": 2, "delay_epochs": 0.5},
    "multiclass": {"epochs": 2, "episodes": 8, "ways": 5, "clusters": 4, "hidden_width": 64},
    "episodic": episodic.SHORT | {"epochs": 2, "episodes": 6, "epoch_images": 400, "transformer_episodes": 18},
}


class UncapturedExecutor(StaticStepExecutor):
    """Runs the Python code of every step, with the buffers that a replay would use."""

    def launch(self, variant, record_step):
        variant.recording.outputs = record_step().outputs


class OperationGraph(TorchDispatchMode):
    """Records operations with their tensors, and repeats them on the same memory without the step's Python code."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            for recorded, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(recorded, torch.Tensor) and recorded is not new and not recorded._is_zerotensor():
                    recorded.copy_(new)


class CpuGraphExecutor(StaticStepExecutor):
    def launch(self, variant, record_step):
        if variant.graph:
            variant.graph.replay()
        else:
            with OperationGraph() as variant.graph:
                variant.recording = record_step()


def run_with_executor(monkeypatch, executor_class, method, params=None, **options):
    """Return the curves of a short run whose stages all use `executor_class`, and how many steps that launched."""
    launches = []

    def create_executor(runner, plan, instance):
        if executor_class is None or (plan.method is Extractor and options["device"] == "cpu"):
            return None
        executor = executor_class(runner.setting.runtime)
        launch = executor.launch
        executor.launch = lambda *arguments: launches.append(launch(*arguments))
        return executor

    monkeypatch.setattr(Runner, "create_executor", create_executor)
    params = accepted(method, PARAMS[method.family]) | (params or {})
    with tempfile.TemporaryDirectory() as directory, caching_in(Path(directory, "cache")):
        record = fslbench.run(
            method, PROTOCOLS[method.family], params=params, split="validation", results_dir=directory, **options
        )
    assert record.status == "ok", record.error
    return record.curves, len(launches)
