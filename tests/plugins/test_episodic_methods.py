"""The episodic methods against values worked out by hand, or by an independent route. DUNT has its own file."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from episodic import untrained
from fslbench import Sampling
from fslbench_plugins.episodic.robust_prototypes import soft_k_means, spatial_median, with_hybrids
from fslbench_plugins.episodic.small_loss import DroppingParams, kept_mean, lowest_among, mask_lowest
from fslbench_plugins.episodic.tranfs import Aggregator, right_means
from helpers import weights_of


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_protonet_is_nearest_neighbour_at_one_shot_and_relabelling_permutes_it():
    method, support, queries = untrained("protonet"), torch.randn(2, 5, 1, 8), torch.randn(2, 9, 8)
    scores, order = method.classify(support, queries), torch.randperm(5)
    assert torch.equal(scores.argmax(-1), torch.cdist(queries, support[:, :, 0]).argmin(-1))
    torch.testing.assert_close(method.classify(support.repeat(1, 1, 3, 1), queries), scores)
    torch.testing.assert_close(method.classify(support[:, order], queries), scores[..., order])


def test_protonets_loss_is_the_papers():
    method = untrained("protonet", ways=2, shots=2, queries=1, temperature=2)
    features = torch.tensor([[0.0], [2], [4], [6], [2], [2]], requires_grad=True)  # prototypes at 1 and 5
    losses = method.query_losses(features, next(method.batches(0)))
    torch.testing.assert_close(losses, functional.softplus(torch.tensor([[-4.0, 4]])))
    assert torch.autograd.grad(losses.sum(), features)[0].all()


def test_simpleshot_centres_on_the_base_mean_and_then_normalises():
    method = untrained("simpleshot")
    images, raw = method.task.images(torch.arange(4)), method.earlier["network"].embed
    expected = functional.normalize(raw(images) - method.task.apply(raw).mean(0))
    torch.testing.assert_close(method.embed(images), expected, atol=1e-4, rtol=0)
    plain = untrained("simpleshot", transform="un")
    assert torch.equal(plain.embed(images), raw(images))


def test_baseline_plus_plus_trains_each_head_as_a_plain_loop_would():
    method, support, queries = (
        untrained("baseline-plus-plus", head_epochs=5),
        torch.randn(2, 3, 2, 8),
        torch.randn(2, 4, 8),
    )
    with torch.no_grad():
        scores = method.classify(support, queries)
        torch.testing.assert_close(method.classify(3 * support, 7 * queries), scores)
    random = torch.Generator().manual_seed(method._seed)
    head = nn.Linear(8, 3, bias=False)
    head.weight.data = (2 * torch.rand(3, 8, generator=random) - 1) / 8**0.5
    head = nn.utils.parametrizations.weight_norm(head)
    optimiser = torch.optim.SGD(head.parameters(), lr=0.01, momentum=0.9, dampening=0.9, weight_decay=1e-3)
    features, labels = functional.normalize(support[1].flatten(0, 1)), torch.tensor([0, 0, 1, 1, 2, 2])
    for order in torch.rand(5, 6, generator=random).argsort():
        for rows in order.split(4):
            optimiser.zero_grad()
            functional.cross_entropy(2 * head(features[rows]), labels[rows]).backward()
            optimiser.step()
    torch.testing.assert_close(scores[1], 2 * head(functional.normalize(queries[1])))


@pytest.mark.parametrize("first_order", [False, True])
def test_mamls_outer_gradient_matches_finite_differences_at_second_order(first_order):
    class Smooth(nn.Sequential):
        def forward(self, images, eager):
            return super().forward(images)

    method = untrained("maml", inner_lr=0.5)
    method.network = Smooth(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).double()
    support, queries, weight = torch.randn(2, 3, 3).double(), torch.randn(4, 3).double(), method.network[0].weight

    def loss(shift=0):
        weight.data[0, 0] += shift
        scores = method.adapted_scores(support, queries, 2, not first_order)
        return functional.cross_entropy(scores, torch.tensor([0, 0, 1, 1]))

    slope = torch.autograd.grad(loss(), weight)[0][0, 0].item()
    assert (slope == pytest.approx((loss(1e-6) - loss(-2e-6)).item() / 2e-6, rel=1e-5)) != first_order


def test_the_median_resists_an_outlier():
    points = torch.tensor([[0.0, 0], [0, 0], [30, 0]])
    # From the mean, 10, the weights are 1/10, 1/10 and 1/20.
    torch.testing.assert_close(spatial_median(points, 1, 0), torch.tensor([6.0, 0]))
    assert spatial_median(points, 30, 0.25)[0] < 0.3


def test_rnnp_blends_within_a_class_and_finds_the_true_clusters():
    assert with_hybrids(torch.tensor([0.0, 10, 100, 200]).view(1, 2, 2, 1), 4, 0.8).flatten().tolist() == pytest.approx(
        [0, 10, 2, 8, 100, 200, 120, 180]
    )
    truth = 10 * torch.eye(3)
    support = truth[torch.tensor([[[0, 0, 0, 1, 2], [1, 0, 1, 2, 1], [0, 1, 2, 2, 2]]])]
    torch.testing.assert_close(soft_k_means(support.flatten(1, 2), support.mean(2), 2, 1)[0], truth)
    assert soft_k_means(torch.zeros(2, 1), torch.tensor([[1.0], [99]]), 2, 1).tolist() == [[0], [99]]
    queries, plain = torch.randn(1, 4, 3), untrained("protonet")
    assert torch.equal(untrained("rnnp", iterations=0).classify(support, queries), plain.classify(support, queries))


def test_tranfs_ignores_the_order_of_a_classs_supports_but_not_their_class():
    aggregator, support = Aggregator(16, 5, 2, 0.1).eval(), torch.randn(2, 4, 5, 16)
    prototypes, flags = aggregator(support)
    order = torch.randperm(5)
    torch.testing.assert_close(aggregator(support[:, :, order]), (prototypes, flags[..., order]), atol=1e-4, rtol=0)
    support[:, :2, 0] = support[:, :2, 0].flip(1)
    assert not torch.allclose(aggregator(support)[0], prototypes, atol=1e-3)


def test_tranfs_is_told_which_supports_it_planted():
    task = untrained("tranfs").task
    (batch,) = task.episodes(4, Sampling(5, 5, 1, wrong=2), together=4)
    own = task.labels[batch.queries]
    assert torch.equal(batch.planted, task.labels[batch.support] != own[..., None])
    assert torch.equal(right_means(task.labels[batch.support][..., None].float(), batch.planted)[..., 0], own.float())


def test_the_dropped_share_ramps_and_a_dropped_query_has_no_gradient():
    params = DroppingParams(epochs=10, noise_rate=0.4, drop_from=0.2, drop_ramp=0.4)
    assert [params.dropped(epoch) for epoch in (1, 2, 4, 9)] == pytest.approx([0, 0, 0.2, 0.4])
    losses = torch.tensor([[3.0, 1, 2, 4], [9, 8, 7, 6]], requires_grad=True)
    kept_mean(losses, mask_lowest(losses, 2)).backward()
    assert losses.grad.tolist() == [[0, 0.25, 0.25, 0], [0, 0, 0.25, 0.25]]
    eligible = torch.tensor([[True, False, True, True], [True, False, False, False]])
    assert lowest_among(losses, eligible, 0.5).tolist() == [[False, False, True, False], [True, False, False, False]]


def trained(name, prepare=lambda method: None, **params):
    method = untrained(name, episodes=2, queries=4, **params)
    prepare(method)
    method.train_epoch(10)
    return weights_of(method.network)


def test_spl_without_noise_is_protonet():
    torch.testing.assert_close(trained("protonet-spl", noise_rate=0), trained("protonet"), atol=1e-4, rtol=0)


def test_coteaching_learns_from_its_peers_choice():
    def twin(method):
        method.peer.load_state_dict(copy.deepcopy(method.network.state_dict()))

    same = {"noise_rate": 0.3, "drop_from": 0, "drop_ramp": 0}
    alone = trained("protonet-spl", **same)
    assert torch.equal(trained("protonet-coteaching", twin, **same), alone)
    assert not torch.allclose(trained("protonet-coteaching", **same), alone, atol=1e-4)
    assert torch.equal(trained("protonet-coteaching", twin, plus=True), weights_of(untrained("protonet").network))
