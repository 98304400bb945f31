import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

import fslbench
from fslbench import Batch, VirtualStep
from fslbench.training.runtime import Runtime
from fslbench_plugins.noisy_labels.slssl import e_step
from fslbench_plugins.noisy_labels.slssl.corruption import corrupt, draw_corruptions, draw_pairs
from fslbench_plugins.noisy_labels.slssl.em import m_step_epochs
from fslbench_plugins.noisy_labels.slssl.m_step import ReweightingParams, SampleWeights, disturbances
from fslbench_plugins.noisy_labels.slssl.transition import TransitionEstimate, sharpened_inverse
from helpers import gradient_gap, set_up
from literal_slssl import e_step_gradient, m_step_gradient

CPU = torch.device("cpu")
PAIRS = [(0, 1), (7, 3), (4, 9)]
CORRUPTIONS = torch.tensor(PAIRS)[:, None]
ZERO_TO_ONE = torch.tensor([0, 1])
TOY = Batch((torch.zeros(4, 1),), torch.tensor([0, 0, 1, 2]), torch.arange(4), 0.5)


class OnlyBias(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, images, eager=False):
        return self.bias + images


def test_e_step_by_hand():
    step = VirtualStep(OnlyBias(), TOY.images)
    logits = step.after(cross_entropy(step.logits, corrupt(TOY.labels, ZERO_TO_ONE)), step_size=1)
    assert logits.softmax(1)[0].tolist() == pytest.approx([0.227220, 0.481024, 0.291756], abs=1e-6)
    full, partial = e_step.full_and_partial_kl(torch.zeros(4, 3), logits, ZERO_TO_ONE)
    assert (full.item(), partial.item()) == pytest.approx((0.049892, 0.044408), abs=1e-6)


def test_disturbances_by_hand():
    values, _ = disturbances(
        OnlyBias(), TOY, torch.full((4,), 0.5), ZERO_TO_ONE[None], ReweightingParams(weight_inner_lr=1)
    )
    assert (3 * values).tolist() == pytest.approx([0.029098, 0.199090], abs=1e-6)


@pytest.mark.parametrize(
    ("form", "loss", "gradient"),
    [
        ("difference", 0.903564, [9.6315, 9.6315, -5.1847, -4.8536]),
        ("ratio", 0.146154, [0.9466, 0.9466, -1.2860, -0.5568]),
    ],
)
def test_m_step_by_hand(form, loss, gradient):
    weights = SampleWeights(4, 3, ReweightingParams(weight_loss=form, weight_inner_lr=1), CPU)
    value, slope = weights.score_gradient(OnlyBias(), TOY, ZERO_TO_ONE[None])
    assert value.item() == pytest.approx(loss, abs=1e-5)
    assert slope.tolist() == pytest.approx(gradient, abs=1e-4)


def test_transition_row_by_hand():
    assert sharpened_inverse(torch.tensor([1.0, 2, 4]), 1).tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    assert sharpened_inverse(torch.tensor([0, 1e-6, 1]), 20).tolist() == pytest.approx([1, 0, 0])


def test_only_complete_rows_move_and_old_divergences_carry_forward():
    estimate = TransitionEstimate(2, CPU)

    def epoch(*seen):
        for pair, divergence in seen:
            estimate.observe(torch.tensor(pair), torch.tensor(divergence), torch.tensor(0.0))
        estimate.end_epoch(sharpness=1, momentum=0.5)
        return estimate.matrix.flatten().tolist()

    assert epoch(((0, 0), 1.0), ((0, 1), 2.0), ((0, 1), 4.0), ((1, 1), 1.0)) == pytest.approx([0.875, 0.125, 0, 1])
    assert epoch(((1, 0), 4.0)) == pytest.approx([0.8125, 0.1875, 0.1, 0.9])


def test_centring_removes_what_differs_only_by_batch():
    estimate = TransitionEstimate(2, CPU)
    estimate.observe(torch.tensor([0, 0]), torch.tensor(5.5), baseline=torch.tensor(5.0))
    estimate.observe(ZERO_TO_ONE, torch.tensor(2.0), baseline=torch.tensor(1.0))
    estimate.end_epoch(sharpness=1, momentum=0)
    assert estimate.latest[0].tolist() == [3.5, 4]


@given(st.integers(2, 6), st.booleans())
def test_pairs_cover_exactly_what_they_should(classes, distinct):
    torch.manual_seed(0)
    expected = {(i, j) for i in range(classes) for j in range(classes) if i != j or not distinct}
    assert set(map(tuple, draw_pairs(1000, classes, distinct).tolist())) == expected


@given(st.integers(2, 30), st.integers(1, 12))
def test_the_pairs_of_one_corruption_share_no_class(classes, pairs):
    for corruption in draw_corruptions(3, classes, pairs):
        assert len(corruption.unique()) == 2 * min(pairs, classes // 2)
    assert corrupt(torch.arange(5), torch.tensor([[0, 1], [4, 2]])).tolist() == [1, 1, 2, 3, 2]


def test_m_steps_fall_on_the_papers_epochs():
    assert m_step_epochs(300, 5, wait=0) == {50, 100, 150, 200, 250}
    assert m_step_epochs(60, 3, wait=0.5) == {37, 45, 52}
    assert m_step_epochs(2, 5, wait=0) == {1}


def warmed_up(**params):
    torch.manual_seed(0)
    method = set_up("slssl", **params)
    for epoch in range(3):
        method.train_epoch(epoch)
    return method, next(method.task.batches(64))


@pytest.mark.parametrize("second_order", [False, True])
@pytest.mark.usefixtures("narrow")
def test_e_step_gradient_equals_the_literal_equations(monkeypatch, second_order):
    method, batch = warmed_up(second_order=second_order, consistency=3, inner_lr=0.1, corruptions=4, delay_epochs=3)
    pairs = [*PAIRS, (2, 2)]
    method.transition.matrix = torch.rand(10, 10).add(3 * torch.eye(10)).softmax(1)
    monkeypatch.setattr(e_step, "draw_pairs", lambda *arguments, **options: torch.tensor(pairs))
    monkeypatch.setattr(method.optimiser, "minimise", lambda loss, epoch: loss.backward())
    literal = copy.deepcopy(method.network)
    method.train_step(batch, epoch=30)
    divergences = e_step_gradient(
        literal, method.teacher, batch.images, batch.labels, pairs, method.transition.matrix, 0.1, 3, second_order
    )
    method.transition.end_epoch(1, 1)
    assert [method.transition.latest[pair].item() for pair in pairs] == pytest.approx(divergences, rel=1e-3)
    assert gradient_gap(method.network, literal) < 0.01
    torch.testing.assert_close(dict(method.network.named_buffers()), dict(literal.named_buffers()))


@pytest.mark.parametrize("form", ["difference", "ratio"])
@pytest.mark.parametrize("statistics", ["running", "batch"])
@pytest.mark.usefixtures("narrow")
def test_m_step_gradient_equals_a_double_backward(form, statistics):
    method, batch = warmed_up(m_steps=0)
    params = ReweightingParams(weight_loss=form, weight_inner_lr=0.01, weight_statistics=statistics)
    weights = SampleWeights(len(method.task), 10, params, CPU)
    weights.scores.normal_(std=0.1)
    scores = weights.scores[batch.indices]
    expected, slope = m_step_gradient(
        method.network, batch.images, batch.labels, scores, PAIRS, 0.01, 100, form, statistics
    )
    loss, gradient = weights.score_gradient(method.network, batch, CORRUPTIONS)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    assert (gradient - slope).norm() < 0.01 * slope.norm()

    method.network.runtime.dtype = Runtime.choose("cpu", "bfloat16").dtype
    assert cosine_similarity(weights.score_gradient(method.network, batch, CORRUPTIONS)[1], slope, dim=0) > 0.95


def test_the_scores_follow_torchs_dense_sgd(monkeypatch):
    weights = SampleWeights(4, 3, ReweightingParams(weight_shrinkage=0.1), CPU)
    monkeypatch.setattr(weights, "score_gradient", lambda network, batch, pairs: (None, batch.indices + 1.0))
    batches = [Batch((), None, torch.tensor(rows), 0) for rows in ([0, 2], [3, 1], [1, 2])]
    weights.fit(None, batches)
    scores = torch.zeros(4, requires_grad=True)
    optimiser = torch.optim.SGD([scores], lr=0.2, momentum=0.9, weight_decay=0.1)
    for batch in batches:
        optimiser.zero_grad()
        (scores[batch.indices] @ (batch.indices + 1.0)).backward()
        optimiser.step()
    torch.testing.assert_close(weights.scores, scores.detach())


def test_an_m_step_changes_the_weights_and_nothing_else():
    method, batch = warmed_up(m_steps=0)
    before, scores = copy.deepcopy(method.teacher.state_dict()), method.weights.scores.clone()
    method.weights.fit(method.teacher.network, [batch])
    torch.testing.assert_close(method.teacher.state_dict(), before, rtol=0, atol=0)
    assert (method.weights.scores != scores)[batch.indices].all()


def test_with_every_part_off_the_student_is_cross_entropy():
    recipe = {"lr": 0.05, "weight_decay": 1e-3}
    plain = set_up("ce", **recipe)
    robust = set_up("slssl", consistency=0, transition_momentum=1, m_steps=0, delay_epochs=0, **recipe)
    for method in (plain, robust):
        method.train_step(next(method.task.batches(64)), epoch=10)
    torch.testing.assert_close(robust.network.state_dict(), plain.network.state_dict())


@pytest.mark.usefixtures("narrow")
def test_on_noisy_digits_it_learns_and_trusts_the_right_labels():
    """In a third of the preset's epochs, where the trust scores have had less time to part."""
    params = {"epochs": 18, "ramp_epochs": 1, "teacher_epochs": 1, "m_steps": 4, "m_wait": 0.6, "weight_lr": 5e-4}
    metrics = fslbench.run("slssl", "digits-sym50", params=params).metrics
    assert metrics["accuracy"] > 85
    assert metrics["trust_auc"] > 0.55  # chance is 0.5, with a standard error of 0.018; seeds give 0.58 to 0.62
