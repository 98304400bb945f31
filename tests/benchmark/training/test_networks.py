import copy
import math

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from fslbench import Ema, Network, TrainingParams, UserError, VirtualStep, forward_corrected_loss, ramp
from fslbench.training.backbones import Compact, PreAct18, PreAct32, ResNet9, Vgg16
from fslbench.training.resnets import PretrainedResNet50, ResNet18, ResNet34
from fslbench.training.runtime import Runtime
from helpers import set_up


def network(backbone=Compact, classes=10, precision="float32", compile="off"):
    return Network(backbone(3, 32), classes, Runtime.choose("cpu", precision, compile))


@pytest.mark.parametrize(
    ("backbone", "classes", "count"),
    [
        (PreAct18, 10, 11_171_274),
        (PreAct18, 100, 11_217_444),
        (PreAct32, 10, 1_860_138),
        (ResNet9, 10, 6_573_130),
        (ResNet18, 10, 11_173_962),
        (ResNet34, 10, 21_282_122),
        (Vgg16, 10, 14_724_042),
    ],
)
def test_parameter_counts_match_the_authors_networks(backbone, classes, count):
    model = network(backbone, classes)
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    logits = model(torch.randn(2, 3, 32, 32))
    logits.sum().backward()
    assert logits.shape == (2, classes)
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_the_few_shot_backbones_take_every_protocols_images():
    for backbone, channels, size in ((ResNet18, 3, 224), (ResNet18, 1, 224), (ResNet18, 1, 16), (Vgg16, 1, 16)):
        assert backbone(channels, size).eval()(torch.randn(1, channels, size, size)).shape == (1, 512)


def test_resnet50_starts_from_the_hubs_weights(hub_weights):
    from torchvision.models import resnet50

    theirs, ours = resnet50().eval(), network(PretrainedResNet50, classes=14).eval()
    theirs.load_state_dict(load_file(hub_weights))
    theirs.fc, images = nn.Identity(), torch.randn(2, 3, 32, 32)
    assert sum(parameter.numel() for parameter in ours.parameters()) == 23_536_718
    torch.testing.assert_close(ours.features(images), theirs(images), rtol=1e-3, atol=1e-3)


def test_resnet50_without_the_hub_says_what_to_do():
    with pytest.raises(UserError, match=r"timm/resnet50\.tv_in1k.*HF_HOME"):
        PretrainedResNet50(3, 224)


def test_bfloat16_stays_inside_the_body_and_can_be_suspended_for_copies_too():
    model, images, seen = network(precision="bfloat16"), torch.randn(4, 3, 32, 32), []
    model.body.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    twin = copy.deepcopy(model)
    assert model(images).dtype == torch.float32
    with model.runtime.float32():
        twin(images)
    assert seen == [torch.bfloat16, torch.float32]


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_precision_follows_the_hardware(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert Runtime.choose("cpu").precision == expected


def test_two_cpus_with_the_same_instructions_are_different_hardware(monkeypatch):
    for name in ("AMD EPYC", "Intel Xeon"):
        monkeypatch.setattr(torch.cpu, "get_capabilities", {"cpu_name": name}.copy)
        assert Runtime.choose("cpu").hardware.startswith(name)


def test_only_long_runs_of_large_networks_on_a_gpu_compile():
    assert not Runtime.choose("cpu").should_compile(11_000_000, planned_images=300 * 45_000)
    runtime = Runtime(torch.device("cuda"), torch.float32, compile="auto")
    assert runtime.should_compile(11_000_000, planned_images=300 * 45_000)
    assert not runtime.should_compile(11_000_000, planned_images=10_000)
    assert not runtime.should_compile(300_000, planned_images=300 * 45_000)


class Tiny(nn.Sequential):
    width = 4

    def __init__(self, channels, size):
        super().__init__(nn.Flatten(), nn.Linear(channels * size * size, 4), nn.Tanh())


def test_a_compiled_network_gives_the_same_gradients():
    model, images = network(Tiny, compile="on"), torch.randn(4, 3, 32, 32)
    gradients = [torch.autograd.grad(model(images, eager).sum(), list(model.parameters())) for eager in (False, True)]
    if not model.runtime.compiled:
        pytest.skip("needs a C++ compiler")
    torch.testing.assert_close(*gradients)


def test_compilation_covers_every_regular_shape_and_mode_but_no_ragged_batch(monkeypatch):
    compiled_calls = []

    def run_compiled(network, images):
        compiled_calls.append((len(images), torch.is_grad_enabled()))
        return network.body(images)

    monkeypatch.setattr(Network, "_run_compiled", run_compiled)
    runtime = Runtime.choose("cpu", "float32", "on")
    with runtime.active():
        method = set_up("dividemix", runtime=runtime, warm_up_epochs=1, warm_up_batch_size=100, batch_size=50)
        for epoch in (0, 1):
            method.train_epoch(epoch)
        assert torch.backends.cudnn.benchmark
    # The warm-up, co-training on two batches, its targets, and the plain pass that divides the labels.
    assert set(compiled_calls) == {(100, True), (50, False), (128, False)}


def test_ragged_batches_are_not_autotuned_when_passes_interleave():
    task = set_up("ce").task
    with task.runtime.active():
        pairs = zip(task.batches(4, torch.arange(10)), task.batches(4, torch.arange(14)), strict=False)
        assert [torch.backends.cudnn.benchmark for _ in pairs] == [True, True, False]
        assert torch.backends.cudnn.benchmark


@pytest.mark.usefixtures("narrow")
def test_compiled_virtual_steps_match_eager_ones(monkeypatch):
    compiled_call = torch.compile(lambda body, images: body(images), backend="aot_eager", dynamic=False)
    monkeypatch.setattr("fslbench.training.network._compiled_call", lambda: compiled_call)
    model, images, gradients = network(compile="on"), torch.randn(6, 3, 32, 32), []
    for first_order in (False, True):
        step = VirtualStep(model, images, update_statistics=False, first_order=first_order)
        losses = [step.after(step.logits[:, label].mean(), 0.1).square().mean() for label in (0, 1)]
        gradients.append(torch.autograd.grad(sum(losses), list(model.parameters())))
        assert model.runtime.compiled == first_order
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


class Normed(nn.Sequential):
    """Has batch norm on images and on vectors."""

    width = 4

    def __init__(self, channels, size):
        pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(4)
        super().__init__(nn.BatchNorm2d(channels), nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), *pooled)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_eager_pass_has_the_values_statistics_and_second_derivatives_of_a_plain_one(layout):
    original, images = network(Normed), torch.randn(6, 3, 7, 5).to(memory_format=layout)
    original.body.double()

    def results(eager):
        model, inputs = copy.deepcopy(original), images.double().requires_grad_()
        output = model.features(inputs, eager)
        (slope,) = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        return output, model.state_dict(), torch.autograd.grad(slope.square().sum(), [inputs, *model.body.parameters()])

    torch.testing.assert_close(results(eager=True), results(eager=False))


def test_training_goes_on_without_a_compiler(caplog):
    model, images = network(Tiny, compile="on"), torch.randn(5, 3, 32, 32)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        torch.testing.assert_close(model(images), model(images, eager=True))
    assert not model.runtime.compiled
    assert "without compilation" in caplog.text


def test_schedules_by_hand():
    triangle, steps = TrainingParams(epochs=100, lr=0.1), TrainingParams(schedule="steps", lr=0.02)
    assert [triangle.scheduled_lr(epoch) for epoch in (5, 10, 55, 100)] == pytest.approx([0.05, 0.1, 0.05, 0])
    assert [steps.scheduled_lr(epoch) for epoch in (49.9, 50, 100)] == pytest.approx([0.02, 0.01, 0.005])
    cosine = TrainingParams(schedule="cosine", lr=0.02, lr_drop_every=10, lr_drop_factor=0.05)
    assert [cosine.scheduled_lr(epoch) for epoch in (0, 5, 9.9999, 10)] == pytest.approx([0.02, 0.0105, 0.001, 0.02])
    assert [ramp(done) for done in (0, 0.5, 1, 7)] == pytest.approx([math.exp(-5), math.exp(-1.25), 1, 1])


@pytest.mark.parametrize(("average_buffers", "running_mean"), [(True, 2), (False, 0)])
def test_ema_by_hand(average_buffers, running_mean):
    source = nn.BatchNorm1d(1)
    average = Ema(source, average_buffers)
    source.weight.data.fill_(5)
    source.running_mean.fill_(8)
    average.update(source, horizon=4)
    assert average.network.weight.item() == 2  # 0.75 * 1 + 0.25 * 5
    assert average.network.running_mean.item() == running_mean


def test_forward_correction_by_hand():
    logits, labels = torch.tensor([[0.7, 0.3]] * 2).log().requires_grad_(), torch.tensor([0, 1])
    losses = forward_corrected_loss(logits, labels, torch.tensor([[0.6, 0.4], [0, 1]]))
    assert losses.tolist() == pytest.approx([0.867501, 0.544727], abs=1e-6)
    uncorrected = forward_corrected_loss(logits, labels, torch.eye(2))
    assert uncorrected.tolist() == pytest.approx([-math.log(0.7), -math.log(0.3)])
    assert torch.autograd.grad(uncorrected[0], logits)[0][0].tolist() == pytest.approx([-0.3, 0.3])
