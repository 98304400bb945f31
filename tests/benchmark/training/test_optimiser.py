import copy

import pytest
import torch
from torch import nn

import fslbench
from fslbench import Adam, AdamParams, EpisodicParams, Optimiser, SgdParams, TrainingParams, UserError
from fslbench.experiments.plan import Plan
from fslbench.registry import installed
from helpers import ROOT, weights_of
from replaying import run_with_executor

CONSTANT_LR = {"schedule": "steps", "lr": 0.1, "weight_decay": 0.01}
REFERENCES = {
    "nesterov": (Optimiser, SgdParams, {}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "momentum": (Optimiser, SgdParams, {"nesterov": False}, torch.optim.SGD, {"momentum": 0.9}),
    "no-momentum": (Optimiser, SgdParams, {"momentum": 0}, torch.optim.SGD, {}),
    "adam": (Optimiser, SgdParams, {"optimiser": "adam"}, torch.optim.Adam, {}),
    "adamw": (Optimiser, SgdParams, {"optimiser": "adamw"}, torch.optim.AdamW, {}),
    "adam-class": (Adam, AdamParams, {}, torch.optim.Adam, {"betas": (0.5, 0.999)}),
    "adam-class-as-sgd": (Adam, AdamParams, {"optimiser": "sgd"}, torch.optim.SGD, {"momentum": 0.5}),
}


def group_parameters(layer):
    return [{"params": [layer.weight]}, {"params": layer.bias, "lr": 0.03, "weight_decay": 0}]


@pytest.mark.parametrize("max_norm", [None, 0.1])
@pytest.mark.parametrize("get_parameters", [nn.Module.parameters, group_parameters])
@pytest.mark.parametrize("case", REFERENCES)
def test_optimiser_matches_torch(case, get_parameters, max_norm):
    optimiser_class, params_class, params, reference_class, options = REFERENCES[case]
    torch.manual_seed(0)
    actual = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    expected = copy.deepcopy(actual)
    optimiser = optimiser_class(
        get_parameters(actual), params_class(**CONSTANT_LR, **params, max_gradient_norm=max_norm)
    )
    reference = reference_class(get_parameters(expected), lr=0.1, weight_decay=0.01, **options)
    for images in torch.randn(4, 2, 3, 5, 5):
        actual.weight.sum().backward()  # accumulated before the step
        optimiser.minimise(actual(images).square().mean(), epoch=0)
        (expected(images).square().mean() + expected.weight.sum()).backward()
        nn.utils.clip_grad_norm_(expected.parameters(), max_norm or torch.inf)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("optimiser_class", [Optimiser, Adam])
def test_frozen_parameter_stays_until_it_is_unfrozen(optimiser_class):
    layer = nn.Linear(2, 1)
    layer.bias.requires_grad_(False)
    optimiser, initial = optimiser_class(layer.parameters(), SgdParams(**CONSTANT_LR)), weights_of(layer)
    optimiser.minimise(layer(torch.ones(2)).sum(), 0)
    assert (weights_of(layer) != initial).tolist() == [True, True, False]
    layer.bias.requires_grad_(True)
    optimiser.minimise(layer(torch.ones(2)).sum(), 0)
    assert (weights_of(layer) != initial).all()


@pytest.mark.parametrize(("optimiser_class", "expected"), [(Optimiser, 2), (Adam, None)])
def test_only_adam_leaves_other_gradients_unchanged(optimiser_class, expected):
    own, other = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.tensor(3.0))
    optimiser_class([own], SgdParams()).minimise(own * other, 1)
    assert other.grad == expected


def test_each_class_keeps_its_algorithm_with_mixed_params():
    class MixedParams(EpisodicParams, SgdParams):
        pass

    parameters = [nn.Parameter(torch.zeros(1))]
    assert [cls(parameters, MixedParams()).algorithm for cls in (Optimiser, Adam)] == ["sgd", "adam"]
    assert [MixedParams().get_momentum(name, 0) for name in ("sgd", "adam")] == [0.9, 0.5]


def test_plugin_may_declare_other_optimiser_names():
    class OwnParams(TrainingParams):
        optimiser: str = "rmsprop"

    assert Optimiser([nn.Parameter(torch.zeros(1))], OwnParams()).algorithm == "sgd"


def test_invalid_parameter_groups_are_rejected():
    weight = nn.Parameter(torch.zeros(1))
    with pytest.raises(UserError, match="betas"):
        Optimiser([{"params": [weight], "betas": (0, 0)}], TrainingParams())
    with pytest.raises(UserError, match="more than one"):
        Optimiser([{"params": [weight]}, {"params": [weight]}], TrainingParams())


@pytest.mark.usefixtures("narrow", "small", "few_episodes")
@pytest.mark.parametrize("name", ["dividemix", "coteaching", "fdhnet", "dtn", "dunt", "simpleshot"])
def test_optimiser_parameter_reaches_every_optimiser_of_a_method(name, monkeypatch):
    algorithms, minimise = set(), Optimiser.minimise

    def record_algorithm(optimiser, loss, epoch):
        if type(optimiser.params).__name__ != "ExtractorParams":
            algorithms.add(optimiser.algorithm)
        minimise(optimiser, loss, epoch)

    monkeypatch.setattr(Optimiser, "minimise", record_algorithm)
    run_with_executor(monkeypatch, None, installed().method(name), {"optimiser": "adamw", "lr": 1e-3}, device="cpu")
    assert algorithms == {"adamw"}


def test_released_records_keep_their_identity():
    """Optional parameters that are unset stay out of `params`, so a new seed pools with the stored ones."""
    for record in fslbench.read_records(ROOT / "leaderboards/records"):
        method, protocol = installed().method(record.method), installed().protocol(record.protocol)
        assert Plan.make(method, protocol, record.budget, record.overrides).values == record.params


def test_optimiser_can_be_tuned():
    study = fslbench.tune("ce", "digits-sym50", trials=2, params={"epochs": 1}, space={"optimiser": "null,adamw"})
    assert study.history[0].params["optimiser"] is None
    assert fslbench.run("ce", "digits-sym50", params={"epochs": 1}, tuned=True).status == "ok"
