"""`plugin check` rejects each kind of step that a CUDA graph would replay incorrectly."""

import random
import re
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

import fslbench
from fslbench import NoisyLabelMethod, call_after_step, compute_on_host, select_branch
from fslbench.experiments.request import Request
from fslbench.experiments.runner import Runner
from fslbench.kit.bench import Bench
from fslbench.kit.contract import FAMILIES, Broken, Contract
from fslbench.training.backbones import Compact
from fslbench.training.runtime import Runtime
from fslbench_plugins.noisy_labels.elr import EarlyLearningRegularisation
from fslbench_plugins.noisy_labels.gce import GeneralisedCrossEntropy
from helpers import ROOT

pytestmark = pytest.mark.usefixtures("narrow")


class Weighted(NoisyLabelMethod):
    """Multiplies its loss by `get_weight`."""

    name = "weighted"

    def setup(self):
        super().setup()
        self.average, self.history = torch.ones(()), []

    def train_step(self, batch, epoch):
        loss = cross_entropy(self.network(batch.images), batch.labels)
        self.optimiser.minimise(self.get_weight(loss.detach(), batch, epoch) * loss, epoch)


def check_static_steps(method):
    return Contract(Bench(method, {"epochs": 3}), FAMILIES["noisy-labels"]).check_static_steps()


def declare_static(**methods):
    return type("Declared", (Weighted,), {"static_steps": True, **methods})


def rebind_buffer(self, loss, batch, epoch):
    self.average = self.average.lerp(loss, 0.1)
    return self.average


FAULTS = {
    "changing float": (lambda self, loss, batch, epoch: epoch / 3, "changes from 0."),
    "changing progress": (lambda self, loss, batch, epoch: batch.progress, "changes from 0."),
    "rebound buffer": (rebind_buffer, "changes self.average"),
    "list append": (lambda self, loss, batch, epoch: self.history.append(loss) or 1, "changes self.history"),
    "branch on epoch": (lambda self, loss, batch, epoch: loss.exp() if epoch < 2 else loss, "operations change"),
    "item": (lambda self, loss, batch, epoch: loss.item(), "synchronises"),
    "tolist": (lambda self, loss, batch, epoch: len(batch.labels.tolist()), "synchronises"),
    "boolean mask": (lambda self, loss, batch, epoch: batch.labels[batch.labels > 0].sum(), "synchronises"),
    "host draw": (lambda self, loss, batch, epoch: torch.rand(()).to(loss.device), "on the host"),
    "python draw": (lambda self, loss, batch, epoch: int(random.random() < 2), "global random state"),
    "epoch in closure": (lambda self, loss, batch, epoch: compute_on_host(lambda: epoch), "arguments of"),
    "modified epoch": (lambda self, loss, batch, epoch: compute_on_host(abs, epoch / 2), "arguments of"),
    "logged float": (lambda self, loss, batch, epoch: self.log(half=epoch / 2) or 1, "arguments of"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_rejects_a_step_that_is_not_static(fault):
    get_weight, cause = FAULTS[fault]
    with pytest.raises(Broken, match=cause):
        check_static_steps(declare_static(get_weight=get_weight))


def test_check_rejects_a_buffer_rebound_between_epochs_and_names_the_line():
    def train_epoch(self, epoch):
        self.average = self.average + 1
        Weighted.train_epoch(self, epoch)

    with pytest.raises(Broken, match=r"rebound \(line \d+ of .*test_static_check.py\)"):
        check_static_steps(declare_static(get_weight=lambda self, *arguments: self.average, train_epoch=train_epoch))


def test_check_rejects_a_declaration_without_run_step():
    with pytest.raises(Broken, match="run_step"):
        check_static_steps(declare_static(train_epoch=lambda self, epoch: None))


def test_check_accepts_host_work_through_the_static_step_functions():
    def get_weight(self, loss, batch, epoch):
        call_after_step(self.history.append, loss)
        self.average.lerp_(loss, 0.1)
        weight = compute_on_host(fslbench.ramp, epoch) * compute_on_host(torch.rand, ()).to(loss.device)
        return weight * self.average if select_branch(lambda epoch: epoch < 1, epoch) else weight

    assert check_static_steps(declare_static(get_weight=get_weight)).startswith("12 steps")  # 18, less 3 per branch


class OverridingLoss(GeneralisedCrossEntropy):
    name = "overriding-loss"

    def loss(self, logits, batch):
        return super().loss(logits, batch) * random.random()


class LossMixin(NoisyLabelMethod):
    name = "loss-mixin"

    def loss(self, logits, batch):
        return super().loss(logits, batch) * random.random()


class WithMixin(EarlyLearningRegularisation, LossMixin):
    name = "with-mixin"


class OnlyPresets(GeneralisedCrossEntropy):
    name: str = "only-presets"
    presets = {"quick": {"q": 0.5}}


class UndeclaredBackbone(Compact):
    def forward(self, images):
        return super().forward(images) * random.random()


def test_check_reports_an_override_that_ends_the_declaration():
    assert "not declared for OverridingLoss.loss" in check_static_steps(OverridingLoss)


@pytest.mark.parametrize(
    ("method", "backbone", "compile", "expected"),
    [
        (GeneralisedCrossEntropy, Compact, "graphs", True),
        (OnlyPresets, Compact, "graphs", True),
        (GeneralisedCrossEntropy, Compact, "auto", False),
        (GeneralisedCrossEntropy, UndeclaredBackbone, "graphs", False),
        (OverridingLoss, Compact, "graphs", False),
        (WithMixin, Compact, "graphs", False),
        (LossMixin, Compact, "graphs", False),
    ],
)
def test_only_declared_code_is_replayed(method, backbone, compile, expected):
    request = replace(Request.make(method, "digits-sym50"), backbone=backbone)
    run = request.checked(Runtime(torch.device("cuda"), torch.float32, compile))
    executor = Runner(run.protocol, run.setting, None, False).create_executor(run.plan, method(None, None, {}))
    assert (executor is not None) == expected


def test_documented_example_is_static():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/gpu.md").read_text(encoding="utf-8"), re.DOTALL)[1], namespace)
    assert check_static_steps(namespace["RampedConfidence"]).startswith("12 steps")
