"""The stacked classifier, the draws and the counting of the multi-class trials."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import literal_trials
from few_shot import clustered, toy_task
from fslbench import UserError
from fslbench.protocols.multiclass import classifier
from fslbench.protocols.multiclass.classifier import ClassifierRecipe, Problem, Stack, base_share, draw_batches
from fslbench.protocols.multiclass.trials import count_hits, draw_shots


@pytest.mark.parametrize("hidden_layers", [0, 2])
def test_a_stack_trains_each_classifier_as_a_plain_loop_would(hidden_layers):
    torch.manual_seed(0)
    task, recipe = clustered(), ClassifierRecipe(hidden_layers, steps=25, weight_decay=0.01)
    shapes = ((4, 1e-3), (7, 1e-3), (1, 3e-3))
    problems = [Problem(torch.rand(3, count, 12), lr, seed) for seed, (count, lr) in enumerate(shapes)]
    stack = classifier.train(task.features, task.labels, problems, recipe, torch.float32)
    for index, problem in enumerate(problems):
        network = literal_trials.classifier(12, 11, hidden_layers)
        start = Stack([problem.seed], [12] * (1 + hidden_layers) + [11], task.device)
        for layer, weight in zip((m for m in network if isinstance(m, nn.Linear)), start.weights, strict=True):
            layer.weight.data = weight[0].detach()
        batches = draw_batches(problem.seed, 25, len(task), 3 * problem.novel.shape[1], 72)
        literal_trials.train(network, task.features, task.labels, problem.novel, problem.lr, 0.01, batches)
        torch.testing.assert_close(stack.predict(index, task.features), network(task.features), atol=2e-3, rtol=0)


def test_a_mini_imagenet_batch_has_76_base_features_and_a_pass_repeats_none():
    base, novel = draw_batches(0, 20, 760, 20, base_share(64, 20))
    assert (base.shape, novel.shape) == ((20, 76), (20, 24))
    assert base[:10].flatten().sort()[0].tolist() == base[10:].flatten().sort()[0].tolist() == list(range(760))
    assert set(novel.flatten().tolist()) == set(range(20))


def test_hits_by_hand():
    scores = torch.tensor(
        [
            [9, 8, 7, 6, 5, 4, 3, 2],  # base, first
            [9, 8, 7, 6, 5, 4, 3, 2],  # base, fifth
            [9, 8, 7, 6, 5, 1, 3, 2],  # novel, sixth, but first among the three novel classes
            [0, 0, 0, 0, 0, 0, 0, 0],  # novel: a tie is no hit
            [0, 0, 0, 0, 0, 1, 0, 2],  # novel, second
            [0, 0, 0, 0, 0, 0, torch.nan, 0],
        ]
    )
    hits = count_hits(scores, torch.tensor([0, 4, 6, 7, 5, 6]), base_images=2, base_classes=5)
    assert hits.view(2, 4).tolist() == [[0, 1, 1, 1], [1, 2, 3, 3]]  # novel, base, all, novel only


@given(st.lists(st.integers(3, 9), min_size=2, max_size=6), st.integers(0, 99))
def test_shots_are_distinct_members_of_their_class_and_nested(sizes, seed):
    labels = torch.tensor(np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes)))
    rows = draw_shots(labels, 3, 4, seed)
    assert (labels[rows] == torch.arange(len(sizes))[:, None]).all()
    assert all(len(trial.unique()) == trial.numel() for trial in rows)
    assert torch.equal(draw_shots(labels, 1, 2, seed), rows[:2, :, :1])


@given(st.lists(st.integers(5, 12), min_size=2, max_size=7), st.integers(2, 9), st.integers(0, 99))
def test_an_episode_repeats_no_image_and_no_class(sizes, ways, seed):
    labels = torch.tensor(np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes)))
    task = toy_task(
        torch.arange(len(labels))[:, None].float(), labels, superclasses=torch.arange(len(sizes)), seed=seed
    )
    for episode in task.episodes(4, ways, 2, 3):
        rows, classes = (
            torch.cat([episode.support.features, episode.queries], 1)[..., 0].long(),
            episode.support.superclasses,
        )
        assert rows.unique().numel() == min(ways, len(sizes)) * 5
        assert (labels[rows] == classes[:, None]).all()
        assert sorted([*classes.tolist(), *episode.others.tolist()]) == list(range(len(sizes)))
        assert torch.equal(labels[task.sample(classes.expand(3, -1))], classes.expand(3, -1))


def test_episodes_use_every_image_about_equally_and_name_a_class_too_small():
    task = toy_task(torch.arange(20.0)[:, None], torch.arange(20) % 4)
    supports = torch.cat([episode.support.features.flatten() for episode in task.episodes(2000, 2, 1, 2)])
    assert supports.long().bincount().tolist() == pytest.approx([200] * 20, abs=50)
    with pytest.raises(UserError, match="takes 6 images of a class, but 'class 0' has 5"):
        next(task.episodes(1, 2, 1, 5))
