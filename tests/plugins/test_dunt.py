import math

import pytest
import torch
from torch.nn import functional

from episodic import examiner_of, untrained
from fslbench_plugins.episodic.dunt.auxiliary import auxiliary_loss, chosen_task, diversity
from fslbench_plugins.episodic.dunt.cleansing import leave_one_out_losses, trusted_rows
from helpers import weights_of

PARTS = ("query_cleansing", "support_cleansing", "auxiliary", "selection", "critic")
NOISY = "glyphs-5way5shot-train-sym30"


def trained(name="dunt", **params):
    method = untrained(name, NOISY, episodes=2, queries=4, **params)
    method.train_epoch(10)
    return weights_of(method.network)


def test_with_every_part_off_it_is_protonet():
    off = dict.fromkeys(PARTS, False)
    torch.testing.assert_close(trained(**off, primary_weight=1), trained("protonet"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("cleansing", ["episode", "pool"])
def test_each_switch_changes_the_training(cleansing):
    shared = {"cleansing": cleansing, "cleanse_every": 1}
    parts = PARTS if cleansing == "episode" else PARTS[:2]
    results = [trained(**shared), *(trained(**shared, **{part: False}) for part in parts)]
    assert len({result.numpy().tobytes() for result in results}) == len(results)


def test_a_candidate_is_judged_without_itself():
    torch.manual_seed(0)
    candidates = torch.randn(2, 3, 4, 5)
    means = candidates[1].mean(1)
    means[2] = candidates[1, 2, 1:].mean(0)
    expected = functional.cross_entropy(-(means - candidates[1, 2, 0]).square().sum(1) / 2, torch.tensor(2))
    torch.testing.assert_close(leave_one_out_losses(candidates, 2)[1, 2, 0], expected)


def test_pool_cleansing_keeps_each_classs_best_share():
    features = torch.tensor([0.0, 10, 9, 1, 2, 11, 0.5, 8])[:, None]
    labels = torch.tensor([0, 1, 0, 0, 1, 1, 0, 1])
    assert trusted_rows(features, labels, 0.75, 1, 16).tolist() == [True, True, False, True, False, True, True, True]
    assert trusted_rows(features, labels, 0.25, 4, 16).all()


@pytest.mark.parametrize("cleansing", ["episode", "pool"])
def test_with_good_features_cleansed_supports_are_right(cleansing):
    method = untrained("dunt", NOISY, cleansing=cleansing, cleanse_every=1, episodes=20)
    true = torch.from_numpy(examiner_of(NOISY).base.index.labels)
    method.task.images = lambda rows: rows
    method.task.apply = lambda function: function(torch.arange(len(true)))
    method.embed = lambda rows: 10 * functional.one_hot(true[rows], 38).float()
    support = torch.cat([batch.support for batch in method.batches(10)])
    assert support.shape == (20, 5, 5)
    assert (true[support] == method.task.labels[support]).float().mean() > 0.93  # 0.7 without


def test_a_threshold_may_keep_no_query():
    method = untrained("dunt", NOISY, cleansing="episode", loss_threshold=1e-9, episodes=1)
    assert method.kept_queries(torch.tensor([[1e-10, 1.0]]), 10).tolist() == [[True, False]]
    method.train_epoch(10)
    assert method.drain_log()["loss"] == 0
    assert weights_of(method.network).isfinite().all()


def test_the_auxiliary_loss_and_diversity():
    assert auxiliary_loss(torch.ones(5, 3), torch.ones(15, 3), 1).item() == pytest.approx(math.log(5))
    assert auxiliary_loss(9 * torch.eye(2), 9 * torch.eye(2)[[0, 0, 1, 1]], 1) < 1e-6
    # The softmaxes (3/4, 1/4) and (1/4, 3/4) have a cosine of 6/10.
    tasks = torch.stack([torch.ones(2, 2), math.log(3) * torch.eye(2), 1e3 * torch.eye(2)])
    assert diversity(tasks).tolist() == pytest.approx([1, 10 / 6, 1e6], rel=1e-5)
    assert [chosen_task(diversity(tasks), threshold).item() for threshold in (None, 1.5, 1e7)] == [2, 1, 2]


def test_the_critic_finds_a_gap_that_the_features_can_then_close():
    method = untrained("dunt", NOISY, lr=1e-2)
    primary, unlabelled, everyone = torch.randn(40, 64) + 0.5, torch.randn(20, 64), torch.ones(40, dtype=torch.bool)
    before = weights_of(method.network)
    for _ in range(100):
        method.train_critic(primary, everyone, unlabelled, 5)
    method.critic.eval()
    distance = method.distance(primary.requires_grad_(), everyone, unlabelled)
    assert 2 < distance < 8  # the means lie 4 apart
    assert method.distance(primary - 10 * torch.autograd.grad(distance, primary)[0], everyone, unlabelled) < distance
    assert torch.equal(weights_of(method.network), before)
