"""Shortcuts for the multi-class family."""

from pathlib import Path

import torch
from torch import nn

from fslbench.experiments.lookup import find_method
from fslbench.experiments.plan import Plan
from fslbench.experiments.runner import Runner, _Services
from fslbench.files import data_folder
from fslbench.protocols.base import Setting
from fslbench.protocols.multiclass import examiner, protocol
from fslbench.protocols.multiclass.task import ClassFacts, MulticlassTask
from fslbench.registry import installed
from fslbench.training import state
from fslbench.training.runtime import Runtime, seed_everything
from helpers import run_until_killed


def shrink(assign):
    """Cut the protocols down to a second's work. `assign` is `setattr`, or pytest's."""
    assign(protocol, "QUICK_EXTRACTOR", {"epochs": 3})
    assign(protocol, "VALIDATION_TRIALS", 2)
    assign(protocol.SharedBase, "final_trials", 3)
    assign(protocol.SemanticHalves, "final_trials", 3)
    assign(examiner, "LEARNING_RATES", [1e-6, 1e-3])
    assign(examiner, "MONITOR_TRIALS", 2)


def shrunk_until_killed(*arguments, **options):
    shrink(setattr)
    run_until_killed(*arguments, **options)


def prepared(method, name, split="test", seed=0, **params):
    """A protocol's examiner with its extractor trained, and the trained method."""
    found = installed().protocol(name)
    backbone = installed().backbone(found.budgets["quick"].backbone)
    setting = Setting("quick", backbone, seed, split, Runtime.choose("cpu"), data_folder())
    services = _Services(
        Runner(found, setting, found.examiner(setting), False), Plan.make(find_method(method), found, "quick", params)
    )
    with setting.runtime.active():
        services.runner.examiner.prepare(services)
        return services.runner.examiner, services.rehearse(services.runner.examiner)


def toy_task(features, labels, vectors=None, superclasses=None, head=None, seed=0):
    setting = Setting("quick", None, seed, "validation", Runtime.choose("cpu", "float32"), Path())
    names = [f"class {label}" for label in range(int(labels.max()) + 1)]
    head = head or nn.Linear(features.shape[1], len(names)).requires_grad_(False)
    return MulticlassTask(setting, features, labels, names, head, ClassFacts(vectors, superclasses))


def clustered(classes=8, size=30, width=12, **more):
    """A task of non-negative features around a centre for each class."""
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(classes).repeat(size)
    features = 2 * torch.rand(classes, width, generator=random)[labels] + torch.rand(
        len(labels), width, generator=random
    )
    return toy_task(features, labels, torch.randn(classes, 5, generator=random), torch.arange(classes) // 2, **more)


def on_task(method, task, train=False, **params):
    """A method set up on `task` with its fields' defaults, and perhaps trained."""
    method = find_method(method)
    seed_everything(0)
    instance = method(task, method.Params.checked(params), {})
    instance.setup()
    for epoch in range(instance.params.epochs if train else 0):
        task.begin_epoch(epoch)
        instance.train_epoch(epoch)
    for module in state.modules(vars(instance)):
        module.eval()
    return instance
