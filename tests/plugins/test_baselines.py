"""GCE, F-correction, ELR and Co-teaching."""

from pathlib import Path

import pytest
import torch

import fslbench
from fslbench import Batch
from fslbench.experiments.checkpoint import Checkpoint
from fslbench.experiments.lookup import find_method
from fslbench.experiments.plan import Plan
from fslbench.registry import installed
from fslbench.training import state
from fslbench_plugins.noisy_labels.coteaching import CoTeaching, exchanged_loss
from fslbench_plugins.noisy_labels.f_correction import anchor_estimate
from helpers import set_up


def one_sample(probabilities, label=0, row=7):
    logits = torch.tensor([[*probabilities, *[0.0] * (10 - len(probabilities))]]).log()
    return logits, Batch((), torch.tensor([label]), torch.tensor([row]), 0.5)


@pytest.mark.parametrize(("q", "expected"), [(0.7, 0.549183), (1, 0.5), (1e-7, 0.693147)])
def test_gce_by_hand(q, expected):
    assert set_up("gce", q=q).loss(*one_sample([0.5, 0.5])).item() == pytest.approx(expected, abs=1e-6)


def test_elr_by_hand():
    method = set_up("elr", target_momentum=0.7, regularisation=3)
    logits, batch = one_sample([0.5, 0.5])
    assert method.loss(logits, batch).item() == pytest.approx(0.205590, abs=1e-3)
    assert method.targets.any(dim=1).nonzero().tolist() == [[7]]
    method.loss(*one_sample([0.9, 0.1]))
    assert method.targets[7, :2].tolist() == pytest.approx([0.375, 0.135], abs=1e-3)


def test_elr_drops_its_rate_at_the_papers_epochs_on_cifar100():
    params = Plan.make(find_method("elr"), installed().protocol("cifar100-sym40"), "paper", {}).params
    assert [params.scheduled_lr(e) for e in (0, 79.9, 80, 120, 149)] == pytest.approx([0.02, 0.02, 2e-4, 2e-6, 2e-6])


def test_anchors_by_hand():
    first = torch.linspace(0, 1, 101)
    probabilities = torch.stack([first, 1 - first], dim=1)
    assert anchor_estimate(probabilities, 96.5).flatten().tolist() == pytest.approx([0.96, 0.04, 0.04, 0.96], abs=1e-6)
    assert anchor_estimate(probabilities, 100).flatten().tolist() == pytest.approx([1, 0, 0, 1], abs=1e-6)


def test_f_corrections_trust_by_hand(monkeypatch):
    method = set_up("f-correction", matrix="oracle")  # 0.55 on the diagonal, 0.05 elsewhere
    monkeypatch.setattr(method, "predict", lambda images: one_sample([0.7, 0.3])[0].expand(len(images), 10))
    for label, expected in ((0, 0.385 / 0.4), (1, 0.165 / 0.2), (2, 0)):
        assert method.trust()[method.task.labels == label][0].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("method", "params", "oracles"),
    [
        ("f-correction", {"estimate_epochs": 1}, []),
        ("f-correction", {"matrix": "oracle"}, ["transition-matrix"]),
        ("coteaching", {}, ["noise-rate"]),
        ("coteaching", {"forget_rate": 0.3}, []),
    ],
)
@pytest.mark.usefixtures("narrow")
def test_any_use_of_the_true_noise_is_declared(method, params, oracles):
    assert fslbench.run(method, "digits-sym50", params={"epochs": 1, **params}).oracles == oracles


@pytest.mark.usefixtures("narrow")
def test_the_estimated_matrix_finds_the_flips():
    record = fslbench.run("f-correction", "digits-pair30", params={"epochs": 1}, split="validation")
    assert record.metrics["transition_error"] < 0.75 * (20 * 0.3**2) ** 0.5  # the identity's distance


def test_coteaching_exchanges_samples():
    first, second = torch.tensor([1.0, 2, 3, 4], requires_grad=True), torch.tensor([4.0, 3, 2, 1], requires_grad=True)
    exchanged_loss(first, second, 0.5).backward()
    assert (first.grad.tolist(), second.grad.tolist()) == ([0, 0, 0.5, 0.5], [0.5, 0.5, 0, 0])


def test_coteaching_that_drops_nothing_is_cross_entropy():
    ours, plain = (
        set_up("coteaching", forget_rate=0, lr=0.1, weight_decay=1e-3),
        set_up("ce", lr=0.1, weight_decay=1e-3),
    )
    for method in (ours, plain):
        method.train_step(next(method.task.batches(64)), 20)
    torch.testing.assert_close(ours.networks[0].state_dict(), plain.network.state_dict())


def test_coteachings_adam_resumes():
    unbroken, resumed = (set_up("coteaching", optimiser="adam", lr=1e-3, decay_from=1) for _ in range(2))
    batch = next(unbroken.task.batches(64))
    unbroken.train_step(batch, 0)
    Checkpoint(state=state.capture(unbroken)).save(Path("saved.pt"))
    state.restore(resumed, Checkpoint.load(Path("saved.pt"), torch.device("cpu")).state)
    for method in (unbroken, resumed):
        method.train_step(batch, 5)
    torch.testing.assert_close(resumed.networks.state_dict(), unbroken.networks.state_dict(), rtol=0, atol=0)


def test_coteachings_adam_follows_the_papers_schedule():
    params, epochs = CoTeaching.Params(epochs=200, lr=1e-3), (79.9, 80.5, 140.2)
    assert [params.scheduled_lr(epoch) for epoch in epochs] == pytest.approx([1e-3, 1e-3, 5e-4])
    assert [params.get_momentum("adam", epoch) for epoch in epochs] == [0.9, 0.1, 0.1]
