"""An exponential moving average of a network's weights."""

import copy

import torch
from torch import Tensor, nn

from fslbench.static_steps import Scalar


class Ema[ModuleT: nn.Module](nn.Module):
    """A frozen copy of a network that trails it. Call it as you would the network.

    With `average_buffers` the batch-norm statistics trail too. Without, the copy keeps its own, as a mean teacher
    does, and must be run in training mode to gather them.
    """

    def __init__(self, network: ModuleT, average_buffers: bool = True) -> None:
        super().__init__()
        self.network: ModuleT = copy.deepcopy(network).requires_grad_(False)
        self.average_buffers = average_buffers

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return self.network(images)

    @torch.no_grad()
    def update(self, network: nn.Module, horizon: Scalar) -> None:
        """Move towards `network` with decay 1 - 1 / horizon, which averages over about `horizon` updates."""
        averages, targets = self._averaged(self.network), self._averaged(network)
        if isinstance(horizon, Tensor):  # `_foreach_lerp_` would launch one kernel per tensor
            differences = torch._foreach_sub(targets, averages)
            torch._foreach_div_(differences, horizon.clamp(min=1))
            torch._foreach_add_(averages, differences)
        else:
            torch._foreach_lerp_(averages, targets, 1 / max(horizon, 1))

    def _averaged(self, network: nn.Module) -> list[Tensor]:
        buffers = network.buffers() if self.average_buffers else ()
        return [*network.parameters(), *(buffer for buffer in buffers if buffer.is_floating_point())]
