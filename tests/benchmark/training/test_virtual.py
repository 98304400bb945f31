import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fslbench import VirtualStep
from fslbench.training.tangents import directional_derivative


class Smooth(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
        self.double()

    def forward(self, images, eager=False):
        return super().forward(images)


@pytest.fixture
def problem():
    torch.manual_seed(0)
    return Smooth(), torch.randn(8, 5).double(), torch.arange(8) % 3


def after_a_real_step(network, images, labels):
    network = copy.deepcopy(network)
    cross_entropy(network(images), labels).backward()
    torch.optim.SGD(network.parameters(), lr=0.5).step()
    network.zero_grad()
    return network


def test_first_order_is_a_real_step_on_a_copy(problem):
    network, images, labels = problem
    moved = after_a_real_step(*problem)
    step = VirtualStep(network, images)
    ours, theirs = step.after(cross_entropy(step.logits, labels), 0.5), moved(images)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sin().sum(), list(network.parameters())),
        torch.autograd.grad(theirs.sin().sum(), list(moved.parameters())),
    )


def test_second_order_matches_finite_differences(problem):
    network, images, labels = problem
    step = VirtualStep(network, images)
    objective = step.after(cross_entropy(step.logits, labels), 0.5, second_order=True).sin().sum()
    (gradient,) = torch.autograd.grad(objective, network[0].weight)
    values = []
    for change in (1e-6, -2e-6):
        network[0].weight.data[1, 2] += change
        values.append(after_a_real_step(*problem)(images).sin().sum().item())
    assert gradient[1, 2].item() == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("update_statistics", [False, True])
def test_trial_steps_leave_the_network_bit_identical(problem, update_statistics):
    network, images, labels = problem
    expected = copy.deepcopy(network)
    if update_statistics:
        expected(images)
    step = VirtualStep(network, images, update_statistics)
    loss = cross_entropy(step.logits, labels)
    step.after(loss, 0.5)
    step.after(loss, 0.5, second_order=True)
    step.sensitivity(loss, 0.5, lambda logits: logits.sin().sum())
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert all(module.training for module in network.modules())


@pytest.mark.parametrize("training", [False, True])
def test_directional_derivative_matches_finite_differences(problem, training):
    network, images, _ = problem
    network(images)
    network.train(training)
    weights = dict(network.named_parameters())
    direction = {name: torch.randn_like(weight) for name, weight in weights.items()}

    def logits(at):
        return torch.func.functional_call(network, at, (images,))

    up, down = (logits({name: w + size * direction[name] for name, w in weights.items()}) for size in (1e-6, -1e-6))
    torch.testing.assert_close(directional_derivative(logits, weights, direction), (up - down) / 2e-6)
