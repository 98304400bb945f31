import copy

import pytest
import torch

import fslbench
from fslbench.experiments.lookup import find_method
from fslbench.experiments.plan import Plan
from fslbench.registry import installed
from fslbench.training.runtime import seed_everything
from fslbench_plugins.noisy_labels.dividemix import mixmatch
from helpers import gradient_gap, set_up
from literal_dividemix import co_training_loss


def test_equations_by_hand():
    refined = mixmatch.refined_labels(torch.tensor([0]), torch.tensor([0.6]), torch.tensor([[0.5, 0.5]]))
    assert mixmatch.sharpen(refined, 0.5)[0].tolist() == pytest.approx([0.941176, 0.058824], abs=1e-6)
    assert mixmatch.prior_penalty(torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log()).item() == pytest.approx(
        0.223144, abs=1e-6
    )
    assert mixmatch.negative_entropy(torch.zeros(3, 2)).item() == pytest.approx(-0.693147)
    assert mixmatch.scaled(torch.tensor([2.0, 6, 3])).tolist() == [0, 1, 0.25]
    assert mixmatch.scaled(torch.tensor([2.0, 2])).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["dividemix", "dm-augdesc"])
def test_a_step_equals_the_literal_equations(monkeypatch, name):
    method = set_up(name, views=2, mixup_alpha=4, warm_up_epochs=10, ramp_epochs=16, unlabelled_weight=100)
    method.train_epoch(0)
    peer, learner = method.networks[0].eval(), method.networks[1]
    literal, clean = copy.deepcopy(learner), torch.rand(20)
    batch, other = (next(method.task.batches(size, views=method.views())) for size in (20, 13))
    strong = [*batch.views[2:], *other.views[2:]]
    assert len(strong) == (4 if name == "dm-augdesc" else 0)
    monkeypatch.setattr(method.optimisers[1], "minimise", lambda loss, epoch: loss.backward())
    seed_everything(0)
    method.co_train_step(1, batch, clean, other, epoch=14)
    seed_everything(0)
    co_training_loss(literal, peer, batch.views[:2], batch.labels, clean, other.views[:2], 4, 25, strong).backward()
    assert gradient_gap(learner, literal) < 0.01
    torch.testing.assert_close(dict(learner.named_buffers()), dict(literal.named_buffers()))


def test_each_network_trains_on_the_others_division_made_before_either_moved(monkeypatch):
    method, seen = set_up("dividemix", warm_up_epochs=0), {0: set(), 1: set()}
    rows = torch.arange(len(method.task))

    def label_losses(network, indices):
        assert seen == {0: set(), 1: set()}
        return (rows >= 100 if network is method.networks[0] else rows < 900).float()

    def step(learner, batch, clean, other, epoch):
        assert [network.training for network in method.networks] == [learner == 0, learner == 1]
        assert not {*batch.indices.tolist()} & {*other.indices.tolist()}
        seen[learner] |= {*batch.indices.tolist()}

    monkeypatch.setattr(method, "label_losses", label_losses)
    monkeypatch.setattr(method, "co_train_step", step)
    method.train_epoch(0)
    assert seen == {0: set(range(900, len(rows))), 1: set(range(100))}


def test_losses_are_averaged_over_their_history(monkeypatch):
    method = set_up("dividemix", loss_history=2)
    upper = (torch.arange(len(method.task)) >= 500).float()
    for losses, lower_is_clean in ((1 - upper, False), (upper, True), (upper, True)):
        monkeypatch.setattr(method, "label_losses", lambda network, rows, losses=losses: losses)
        clean = method.divide(0, 0)[1].round()
        assert (clean[0] == 1) == lower_is_clean
    assert torch.equal(clean, 1 - upper)


@pytest.mark.parametrize("clean_count", [0, 1, 1037, 1038])
def test_a_split_with_an_empty_side_trains_and_is_logged(clean_count):
    method = set_up("dividemix", warm_up_epochs=0, batch_size=256)
    rows, before = torch.arange(1038), method.networks[0].head.weight.clone()
    method.co_train(0, (rows, (rows < clean_count).float()), 0)
    logged = method.drain_log()
    assert logged["fallback"] == 1
    assert 0 < logged["loss"] < 10
    assert not torch.equal(before, method.networks[0].head.weight)


def test_drop_last_gives_full_batches_and_leaves_out_other_samples_in_each_pass():
    method = set_up("dividemix", drop_last=True, batch_size=16)
    passes = [[batch.indices.tolist() for batch in method.draw_batches(torch.arange(40))] for _ in range(2)]
    assert [len(batch) for batches in passes for batch in batches] == [16] * 4
    first, second = ({index for batch in batches for index in batch} for batches in passes)
    assert len(first) == len(second) == 32
    assert first != second


def test_from_the_first_m_step_the_weights_divide_for_the_second_network_alone(monkeypatch):
    method, calls = set_up("slssl-dividemix", warm_up_epochs=0, m_from=3, m_every=2), []
    upper = torch.arange(len(method.task)) >= 500
    monkeypatch.setattr(method, "label_losses", lambda network, rows: upper.float())
    monkeypatch.setattr(
        method.weights, "fit", lambda network, *rest: calls.append(network) or method.weights.scores.copy_(upper)
    )
    for epoch, m_steps in ((2, 0), (3, 1), (4, 1), (5, 2)):
        first, second = (method.divide(judge, epoch)[1] > 0.5 for judge in (0, 1))
        assert torch.equal(first, ~upper)
        assert torch.equal(second, upper if m_steps else ~upper)
        assert calls == [method.networks[1]] * m_steps


@pytest.mark.parametrize("name", ["dividemix", "dm-augdesc", "slssl-dividemix"])
@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("cifar10-sym20", (0, 0, 10, 0.5)),
        ("cifar10-sym50", (25, 0, 10, 0.5)),
        ("cifar10-sym90", (50, 0, 10, 0.6)),
        ("cifar10-asym40", (0, 1, 10, 0.5)),
        ("cifar10-asym40-noisyval", (0, 1, 10, 0.5)),
        ("cifar100-sym20", (25, 0, 30, 0.5)),
        ("cifar100-sym90", (150, 0, 30, 0.6)),
        ("cifar10n-random2", (0, 0, 10, 0.5)),
        ("cifar10n-worst", (25, 0, 10, 0.5)),
        ("clothing1m", (0, 1, 2, 0.5)),
    ],
)
def test_each_protocol_gets_its_published_settings(name, protocol, expected):
    p = Plan.make(find_method(name), installed().protocol(protocol), "paper", {}).params
    assert (p.unlabelled_weight, p.confidence_penalty, p.warm_up_epochs, p.clean_threshold) == expected


def test_a_run_too_short_for_its_phases_says_so(caplog):
    set_up("slssl-dividemix", epochs=10)
    assert "set warm_up_epochs below 10" in caplog.text
    assert "set m_from below 10" in caplog.text


@pytest.mark.usefixtures("narrow")
def test_it_finds_the_wrong_labels_among_real_digits():
    params = {"epochs": 16, "warm_up_epochs": 8}  # after a shorter warm-up, the division depends on the CPU's rounding
    record = fslbench.run("dividemix", "digits-sym50", params=params, split="validation", precision="float32")
    assert record.metrics["accuracy"] > 85
    assert record.metrics["trust_auc"] > 0.95
    assert record.curves["labelled_share"][-1] == pytest.approx(0.55, abs=0.08)
