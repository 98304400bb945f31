"""Shortcuts that several test files use."""

import math
import multiprocessing
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import torch

import fslbench
from fslbench.datasets.digits import Digits
from fslbench.experiments import runner
from fslbench.experiments.lookup import find_method
from fslbench.experiments.plan import Plan
from fslbench.protocols.base import Setting
from fslbench.protocols.noisy_labels.synthetic import SyntheticNoise
from fslbench.registry import installed
from fslbench.training import state
from fslbench.training.runtime import Runtime

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "fslbench"]
SHORT_SLSSL = {"epochs": 4, "delay_epochs": 0, "ramp_epochs": 1, "m_steps": 1, "weight_batch_size": 128}
SHORT = SHORT_SLSSL | {"warm_up_epochs": 1, "loss_history": 2, "m_from": 2, "m_epochs": 1, "forget_epochs": 2}
SHORT |= {"feature_epochs": 2, "estimate_epochs": 2}


def methods_of(family):
    return {name: method for name, method in installed().classes["method"].items() if method.family == family}


def accepted(method, params):
    """Those of the parameters that the method has."""
    return {name: value for name, value in params.items() if name in find_method(method).Params.model_fields}


def short(method, **more):
    """Four epochs that pass through every phase of the method."""
    return accepted(method, SHORT | more)


def set_up(method, dataset=Digits, budget="quick", backbone="compact", runtime=None, seed=0, **params):
    """A method at 50% symmetric noise, ready for its first epoch. Its earlier stages are set up, but not trained."""
    protocol = SyntheticNoise(dataset, "sym", Decimal(50))
    runtime = runtime or Runtime.choose("cpu", "float32", "off")
    examiner = protocol.examiner(Setting(budget, installed().backbone(backbone), seed, "validation", runtime, Path()))
    return build(Plan.make(find_method(method), protocol, budget, params), examiner)


def build(plan, examiner):
    """Set up a plan's method, and its earlier stages, without training any."""
    earlier = {name: build(stage, examiner) for name, stage in plan.earlier.items()}
    for module in state.modules([vars(stage) for stage in earlier.values()]):
        module.eval()
    instance = plan.method(examiner.task(plan.oracles, plan.epochs), plan.params, earlier)
    instance.setup()
    return instance


def weights_of(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def gradient_gap(ours, theirs):
    """The distance between two networks' gradients, as a share of the second's length."""
    first, second = (torch.cat([p.grad.flatten() for p in network.parameters()]) for network in (ours, theirs))
    return (first - second).norm() / second.norm()


def run_until_killed(environment, steps, *arguments, **options):
    """For a child process: `fslbench.run`, with a checkpoint every epoch and SIGKILL early in the last."""
    os.environ.update(environment)
    runner.SAVE_SHARE = math.inf
    train, countdown = runner.Runner._train_epoch, iter(range(steps))

    def train_epoch(self, method, supervisor, checkpoint, final_stage):
        if final_stage and checkpoint.epochs_done == options["params"]["epochs"] - 1:
            method.log = lambda **values: next(countdown, None) is None and os.kill(os.getpid(), signal.SIGKILL)
        return train(self, method, supervisor, checkpoint, final_stage)

    runner.Runner._train_epoch = train_epoch
    fslbench.run(*arguments, **options)


def kill_a_run(target, request, options):
    """Start `target`, which is or calls `run_until_killed`, in a child process, and see it die."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fslbench.experiments.run", "sklearn.datasets", "sklearn.mixture"])
    child = context.Process(target=target, args=(dict(os.environ), 2, *request), kwargs=options)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


def results_of(record):
    """Everything that a rerun must reproduce."""
    return record.status, record.metrics, record.curves, record.outcomes, record.selected_epoch


def execute(command, **environment):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


def install(project, target):
    """Build the project's wheel and install it, offline."""
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
    done = execute([*pip, "--target", target, project])
    assert done.returncode == 0, done.stderr
