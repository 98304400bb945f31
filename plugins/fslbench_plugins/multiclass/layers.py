"""The small networks of Lin 2023."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

INITIAL_STD = 0.02


def linear(inputs: int, outputs: int, identity: bool = False) -> nn.Linear:
    """With `identity`, the layer starts by copying its first inputs."""
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        layer.weight.copy_(torch.eye(outputs, inputs) if identity else INITIAL_STD * torch.randn(outputs, inputs))
        layer.bias.zero_()
    return layer


def perceptron(*widths: int, leaky: bool = False, final_relu: bool = True, identity: bool = False) -> nn.Sequential:
    """Linear layers between `widths`, with a ReLU, or a leaky one, between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [linear(inputs, outputs, identity), nn.LeakyReLU() if leaky else nn.ReLU()]
    return nn.Sequential(*layers[:-1], *([nn.ReLU()] if final_relu else []))


def together(network: Callable[[Tensor], Tensor], *parts: Tensor) -> tuple[Tensor, ...]:
    """The network's output for each of several (ways, count, width) tensors, from one pass."""
    return network(torch.cat(parts, dim=1)).split([part.shape[1] for part in parts], dim=1)
