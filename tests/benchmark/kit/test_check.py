"""`plugin check` catches each kind of broken method."""

import json
import random
from pathlib import Path

import pytest
import torch

import fslbench
from fslbench import NoisyLabelMethod, Range
from fslbench.kit.contract import findings

pytestmark = pytest.mark.usefixtures("narrow")
SHORT = {"epochs": 5, "batch_size": 32}


class Idle(NoisyLabelMethod):
    name = "idle"

    def train_step(self, batch, epoch):
        self.network(batch.images)


class Unseeded(NoisyLabelMethod):
    name = "unseeded"

    def loss(self, logits, batch):
        return super().loss(logits, batch) * random.SystemRandom().uniform(0.5, 1)


class Forgetful(NoisyLabelMethod):
    name, _steps = "forgetful", 0

    def loss(self, logits, batch):
        self._steps += 1
        return super().loss(logits, batch) * min(1, self._steps / 20)


class FullBatches(NoisyLabelMethod):
    name = "full-batches"

    def loss(self, logits, batch):
        return torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none").topk(16)[0].mean()


class Centring(NoisyLabelMethod):
    name = "centring"

    def predict(self, images):
        return (logits := self.network(images)) - logits.mean(0)


class Augmenting(NoisyLabelMethod):
    name = "augmenting"

    def train_epoch(self, epoch):
        for batch in self.task.batches(32, views=[lambda images, random: images // 2 * 2]):
            self.train_step(batch, epoch + batch.progress)


class Peeking(NoisyLabelMethod):
    name = "peeking"

    def train_epoch(self, epoch):
        self.task.oracle("noise-rate")


def with_(**attributes):
    return type("Odd", (NoisyLabelMethod,), {"name": "odd", **attributes})


@pytest.mark.parametrize(
    ("method", "check", "cause"),
    [
        (with_(space={"lr": Range(-1, 1)}), "search space", "lr"),
        (with_(space={"rate": [1, 2]}), "search space", "rate"),
        (with_(presets={"fast": {"lr": 1}}), "presets", "never used"),
        (with_(presets={"quick": {"epochs": 61}}), "presets", "exceeds the budget"),
        (Idle, "learns", "never change"),
        (Peeking, "learns", "oracles"),
        (Unseeded, "deterministic", "differ after epoch 1"),
        (Forgetful, "resumes", "differ after epoch 2"),
        (FullBatches, "awkward batches", "test_check.py"),
        (Centring, "awkward batches", "comes alone"),
        (Augmenting, "needs", "'pixels'"),
    ],
)
def test_a_broken_method_fails_the_check_that_names_its_fault(method, check, cause):
    first = next(finding for finding in findings(method, SHORT) if not finding.passed)
    assert first.check == check
    assert cause in first.detail


def test_a_failure_is_an_assertion_in_python_and_status_1_in_the_shell(cli):
    with pytest.raises(AssertionError, match=r"learns: .*oracles"):
        fslbench.check(Peeking, SHORT)
    Path("bad.py").write_text("import fslbench\nclass Bad(fslbench.NoisyLabelMethod): name, loss = 'bad', None")
    status, out, _ = cli("plugin check bad.py --json")
    assert (status, [json.loads(line)["passed"] for line in out.splitlines()]) == (1, [True, True, False, *[None] * 5])
