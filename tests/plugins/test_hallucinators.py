"""Each multi-class method against its equations."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from few_shot import clustered, on_task, toy_task
from fslbench import Shots, UserError, distances, gradient_penalty
from fslbench_plugins.multiclass.afhn import anti_collapse_loss
from fslbench_plugins.multiclass.analogy import mine
from fslbench_plugins.multiclass.baseline_embed import prototype_loss
from fslbench_plugins.multiclass.fdhnet import confusion_loss

BRIEF = {"epochs": 2, "episodes": 40, "lr": 3e-3, "weight_decay": 0}


def episode_of(method):
    return next(method.task.episodes(1, *method.episode_shape()))


def test_the_prototype_loss_by_hand():
    support = torch.tensor([[[0.0, 0], [0, 0], [3, 0]], [[4, 4], [4, 4], [4, 4]]])  # means (1, 0) and (4, 4)
    queries = torch.tensor([[[1.0, 0]], [[4, 0]]])  # at distances 0 and 5, then 3 and 4
    expected = (math.log(1 + math.exp(-5)) + math.log(1 + math.exp(1))) / 2
    assert prototype_loss(support, queries).item() == pytest.approx(expected, abs=1e-5)


def test_the_controls_by_hand():
    task = toy_task(torch.tensor([[3.0, 1], [5, 1], [0, 0], [0, 2]]), torch.tensor([0, 0, 1, 1]))  # centre (2, 1)
    scores = on_task("cosine-means", task).predict(torch.tensor([[[2.0, 2], [2, 4]]]), torch.tensor([[5.0, 5]]))
    assert scores[0].tolist() == pytest.approx([0.6, -0.6, 0.8])
    shots = Shots(torch.tensor([[[7.0, 0], [7, 1]]]))
    made = on_task("residual-transfer", task).hallucinate(shots, 40)
    assert torch.equal(made.features, torch.tensor([[6, 0.5], [8, 0.5], [7, 0], [7, 1.5]])[made.references])
    assert on_task("baseline", task).hallucinate(shots, 40).shape == (1, 0, 2)


@pytest.mark.parametrize("layers", [3, 4])
def test_cgan_starts_as_the_identity_and_learns_to_use_its_noise(layers):
    method = on_task("cgan", clustered(), layers=layers)
    episode = episode_of(method)
    assert torch.equal(method.hallucinate(episode.support, 3), episode.support.mean(3))
    method.loss(episode).backward()
    assert method.generator[0].weight.grad[:, 12:].abs().min() > 0
    trained = on_task("cgan", clustered(), train=True, layers=layers, **BRIEF)
    assert trained.hallucinate(episode.support, 9).std(1).mean() > 1e-3


def test_sghnet_is_cgan_with_noise_from_the_class_vector():
    method, plain = on_task("sghnet", clustered(), train=True, **BRIEF), on_task("cgan", clustered())
    shots = episode_of(method).support

    def made(by, shots):
        torch.manual_seed(0)
        return by.hallucinate(shots, 4)

    assert not torch.allclose(made(method, shots), made(method, Shots(shots.features, shots.vectors.flip(0))))
    with pytest.raises(UserError, match="class-vectors"):
        made(method, Shots(shots.features))
    method.loss(episode_of(method)).backward()
    assert all(head.abs().sum() > 0 for head in method.encoder[-1].weight.grad.chunk(2))
    plain.generator = method.generator
    for parameter in method.encoder.parameters():
        parameter.detach().zero_()
    assert torch.equal(made(method, shots), made(plain, shots))


def test_analogies_between_shifted_copies_are_exact_and_learnt_the_right_way_round():
    torch.manual_seed(0)
    shape, labels = torch.rand(4, 3), torch.arange(12).repeat_interleave(4)
    points = shape.repeat(12, 1) + torch.rand(12, 3)[labels]
    a1, a2, b1, b2 = (rows := mine(points, labels, torch.arange(12) // 3)).T
    assert len(rows) == 12 * 4 * 3
    torch.testing.assert_close(points[a1] - points[a2], points[b1] - points[b2])
    assert ((labels[a1] != labels[b1]) & (labels[a1] // 3 == labels[b1] // 3)).all()

    task = toy_task(points, labels)
    head = copy.deepcopy(task.head.state_dict())
    options = {
        "epochs": 60,
        "lr": 0.003,
        "weight_decay": 0,
        "clusters": 4,
        "hidden_width": 32,
        "identity_start": True,
        "regression_weight": 1000,
    }
    made = on_task("analogy", task, train=True, **options).generator(points[torch.stack([a1, b1, b2], 1)].flatten(1))
    assert (made - points[a2]).square().mean() < 0.1 * (made - (points[a1] + points[b1] - points[b2])).square().mean()
    torch.testing.assert_close(task.head.state_dict(), head, atol=0, rtol=0)


def test_analogy_superclass_borrows_only_from_siblings():
    method = on_task("analogy", task := clustered(), superclass=True)
    rows = method.hallucinate(Shots(torch.rand(2, 1, 12), None, torch.tensor([3, 0])), 50).references
    assert [set(labels) for labels in task.labels[rows].tolist()] == [{6, 7}, {0, 1}]


def test_afhns_terms_by_hand():
    method = on_task("afhn", clustered())
    method.critic = lambda features: features @ torch.tensor([[3.0], [4]])
    seeds, made = torch.ones(5, 2, 2), torch.tensor([[1.0, 2], [3, 1]]).expand(5, -1, -1)
    assert gradient_penalty(method.critic, seeds, made).item() == pytest.approx(16)
    assert method.critic_loss(seeds, made).item() == pytest.approx((11 - 7 + 160) + (13 - 7 + 160))
    noise = torch.eye(2)[None]
    apart = torch.tensor([[[1, 0], [0.6, 0.8]]])
    assert anti_collapse_loss(apart, noise).item() == pytest.approx(2.5, rel=1e-3)
    assert anti_collapse_loss(torch.ones(1, 2, 2), noise).item() == pytest.approx(1e5, rel=0.02)


def test_afhn_is_less_diverse_without_its_anti_collapse_term():
    def diversity(weight):
        method = on_task("afhn", clustered(), train=True, diversity_weight=weight, critic_steps=1, **BRIEF)
        made = method.hallucinate(episode_of(method).support, 20)
        return 1 - functional.cosine_similarity(made[:, :10], made[:, 10:], dim=-1).mean()

    assert diversity(0) < diversity(1) / 2


def test_dtn_carries_a_difference_over():
    method, (seeds, first, second) = on_task("dtn", task := clustered()), torch.rand(3, 4, 12)
    torch.testing.assert_close(method.generate(seeds, first, first), method.generate(seeds, second, second))
    made = method.generate(seeds, first, second)
    torch.testing.assert_close(made.norm(dim=1), torch.ones(4))
    assert not torch.allclose(made, method.generate(seeds, second, first), atol=1e-3)
    assert torch.equal(*task.labels[method.references(30)])
    params = method.Params(lr=1, schedule="steps", lr_drop_every=5, lr_drop_factor=0.4)
    assert [params.scheduled_lr(epoch) for epoch in (0, 19.9, 20, 25)] == pytest.approx([1, 1, 0.4, 0.16])


def test_fdhnets_losses_follow_the_equations():
    method = on_task("fdhnet", clustered())
    for parameter in method.optimiser.parameters + method.adversary_optimiser.parameters:
        nn.init.normal_(parameter, std=0.4)
    support, queries, peers, references = (torch.rand(3, count, 12) for count in (2, 4, 3, 3))
    e_c, e_a = method.class_encoder, method.appearance_encoder

    def h(a, b):
        return method.generator(torch.cat([e_c(a), e_a(b)]))

    def error(pairs):
        return torch.stack([(a - b).square().mean() for a, b in pairs]).mean()

    means, ways = support.mean(1), range(3)
    made = [[h(means[c], r) for r in references[c]] for c in ways]
    both = [(c, s, r) for c in ways for s, r in zip(made[c], references[c], strict=True)]
    prototypes = [torch.stack([e_c(x) for x in [*support[c], *made[c]]]).mean(0) for c in ways]
    logits = [(c, torch.stack([-(e_c(q) - mu).norm() for mu in prototypes])) for c in ways for q in queries[c]]
    expected = {
        "meta": torch.stack([-scores.log_softmax(0)[c] for c, scores in logits]).mean(),
        "recon": error((h(means[c], s), s) for c in ways for s in support[c]),
        "ca": error((e_a(s), e_a(r)) for _, s, r in both),
        "cf": error((h(references[c].mean(0), s), r) for c, s, r in both),
        "intra": error((h(means[c], p), p) for c in ways for p in peers[c]),
        "adv": torch.stack([-method.discriminator(e_a(r)).softmax(0).log().sum() / 8 for _, _, r in both]).mean(),
    }
    torch.testing.assert_close(method.terms(support, queries, peers, references), expected, rtol=1e-4, atol=1e-4)
    assert confusion_loss(torch.zeros(2, 8)).item() == pytest.approx(math.log(8))
    assert expected["adv"] > math.log(8)
    assert method.Params(ablation="g", ca_weight=0).weights() == {"meta": 1, "recon": 5, "cf": 0.05, "adv": 0.1}


def test_fdhnets_adversary_and_its_main_step_leave_each_other_alone():
    method = on_task("fdhnet", clustered(), lr=0.01)
    episode = episode_of(method)
    assert set(method.draw_references(episode)[1].flatten().tolist()) == set(episode.others.tolist())

    def moved(step):
        groups = method.optimiser.parameters, method.adversary_optimiser.parameters
        before = [nn.utils.parameters_to_vector(group) for group in groups]
        step()
        return [not torch.equal(nn.utils.parameters_to_vector(g), b) for g, b in zip(groups, before, strict=True)]

    assert moved(lambda: method.train_adversary(episode, 5)) == [False, True]
    assert moved(lambda: method.optimiser.minimise(method.loss(episode), 5)) == [True, False]


def test_fdhnet_star_takes_distinct_references_from_the_nearest_classes_by_l1():
    means = torch.tensor([[3.0, 0], [2, 2], [0, 3.5], [9, 9]])  # from the origin, class 1 is nearest by L2 only
    task, shots = toy_task(means.repeat(5, 1), torch.arange(4).repeat(5)), Shots(torch.zeros(1, 1, 2))
    rows = on_task("fdhnet", task, neighbours=2).reference_rows(shots, 10)
    assert (set(task.labels[rows[0]].tolist()), len(rows.unique())) == ({0, 2}, 10)
    assert torch.equal(*(on_task("fdhnet", task, neighbours=count).reference_rows(shots, 9) for count in (0, 4)))


def test_fdhnet_parts_class_from_style():
    torch.manual_seed(0)
    labels, codes = torch.arange(24).repeat(40), torch.randn(24, 4)
    hidden = torch.cat([codes[labels], torch.randn(len(labels), 4)], dim=1)  # class, then style
    mixing = torch.randn(8, 64) / 4
    features = hidden @ mixing + 1
    options = {"epochs": 4, "episodes": 150, "lr": 3e-3, "weight_decay": 1e-4, "ways": 12, "adversary_steps": 2}
    method = on_task("fdhnet", toy_task(features, labels), train=True, queries=3, **options)

    def probe(code):
        means = code[:480].view(20, 24, -1).mean(0)
        return (distances(code[480:], means).argmin(1) == labels[480:]).float().mean()

    with torch.no_grad():
        made = method.hallucinate(Shots(features[:24, None]), 30)
        unmixed = (made.features - 1) @ mixing.pinverse()
        from_seed, from_reference = (
            (unmixed - h).square().mean((0, 1)) for h in (hidden[:24, None], hidden[made.references])
        )
        assert from_seed[:4].sum() < from_reference[:4].sum() / 3
        assert from_reference[4:].sum() < from_seed[4:].sum() / 3
        assert probe(method.appearance(features)) < probe(method.embed(features)) / 2
