import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fslbench
from fslbench.experiments import runner
from fslbench_plugins.noisy_labels import mlnt
from helpers import gradient_gap, set_up
from literal_mlnt import mlnt_gradient

pytestmark = pytest.mark.usefixtures("narrow")


def test_neighbours_by_hand():
    points = torch.tensor([[0.0], [1], [3], [7]])
    assert mlnt.nearest_neighbours(points, 2).tolist() == [[1, 2], [0, 2], [1, 0], [2, 1]]
    assert mlnt.nearest_neighbours(points[:2], 10).tolist() == [[1], [0]]


@given(st.integers(2, 40), st.integers(1, 12))
def test_half_the_batch_takes_an_original_label_from_a_neighbour(size, count):
    torch.manual_seed(size)
    neighbours = mlnt.nearest_neighbours(torch.randn(size, 3), count)
    labels = mlnt.transfer_labels(torch.arange(size), neighbours, 0.5)
    changed = [row for row in range(size) if labels[row] != row]
    assert len(changed) == size // 2
    assert all(labels[row] in neighbours[row] for row in changed)
    assert mlnt.transfer_labels(torch.full((size,), 3), neighbours, 0.5).tolist() == [3] * size


@pytest.mark.parametrize(("second_order", "rounds"), [(False, 1), (True, 1), (False, 2)])
def test_a_step_equals_the_literal_equations(monkeypatch, second_order, rounds):
    method = set_up("mlnt", second_order=second_order, rounds=rounds, consistency=30, corruptions=3, inner_lr=0.2)
    method.train_epoch(1)
    batch = next(method.task.batches(64))
    label_sets = [batch.labels.roll(shift) for shift in (1, 2, 3)]
    waiting = iter(label_sets)
    monkeypatch.setattr(mlnt, "transfer_labels", lambda *arguments: next(waiting))
    monkeypatch.setattr(method.optimiser, "minimise", lambda loss, epoch: loss.backward())
    literal = copy.deepcopy(method.network)
    method.train_step(batch, epoch=25)
    t = method.teacher(batch.images).softmax(1)
    if rounds == 2:
        t = (t + method.earlier["mentor"].predict(batch.images).softmax(1)) / 2
    mlnt_gradient(literal, t, batch.images, batch.labels, label_sets, 0.2, 30, second_order)
    assert gradient_gap(method.network, literal) < 0.01


def test_without_consistency_the_student_is_cross_entropys():
    ours = set_up("mlnt", rounds=1, consistency=0, delay_epochs=0, epochs=60, lr=0.1, weight_decay=1e-3)
    plain = set_up("ce", lr=0.1, weight_decay=1e-3)
    for method in (ours, plain):
        method.train_epoch(0)
    torch.testing.assert_close(ours.network.state_dict(), plain.network.state_dict())


@pytest.mark.parametrize(("trusted", "trained"), [(300, 300), (0, 1038)])
def test_a_later_round_trains_on_what_the_mentor_trusts_or_else_on_all(monkeypatch, trusted, trained):
    method, seen = set_up("mlnt", rounds=2), []
    monkeypatch.setattr(method.earlier["mentor"], "trust", lambda: (torch.arange(1038) < trusted).float())
    monkeypatch.setattr(method, "train_step", lambda batch, epoch: seen.extend(batch.indices.tolist()))
    method.train_epoch(0)
    assert sorted(seen) == list(range(trained))
    assert method.drain_log()["fallback"] == (trusted == 0)


def test_three_rounds_train_and_count_the_feature_model_once(monkeypatch):
    train, trained = runner.Runner._train_epoch, []

    def train_epoch(self, method, supervisor, checkpoint, final_stage):
        trained.append(getattr(method.params, "rounds", 0))
        checkpoint.seconds += 1000
        return train(self, method, supervisor, checkpoint, final_stage)

    monkeypatch.setattr(runner.Runner, "_train_epoch", train_epoch)
    record = fslbench.run("mlnt", "digits-sym50", params={"rounds": 3, "epochs": 1, "feature_epochs": 1})
    assert (trained, record.seconds // 1000) == ([0, 1, 2, 3], 4)
