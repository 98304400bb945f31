"""Virtual gradient steps: what would the network say after one step on some loss?"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from fslbench.training.network import Network, mode
from fslbench.training.tangents import directional_derivative


class VirtualStep:
    """One forward pass on a batch, shared by any number of trial steps that leave the network as it is.

    `logits` is that pass, from which to build each step's loss, and the real loss too. It moves the batch-norm
    statistics, as any pass in training mode does, only if `update_statistics`; the trial steps never do.

    `first_order` promises that `after` is never called with `second_order`, so that the passes can be compiled.
    """

    def __init__(
        self, network: Network, images: Tensor, update_statistics: bool = True, first_order: bool = False
    ) -> None:
        self._network, self._images = network, images
        self._eager = not (first_order and getattr(network, "compiles", False))
        self._weights: dict[str, Tensor] = {
            # A frozen network, such as a teacher, is stepped through stand-ins.
            name: weight if weight.requires_grad else weight.detach().requires_grad_()
            for name, weight in network.named_parameters()
        }
        self.logits = self._forward(self._weights, update_statistics)

    def after(self, loss: Tensor, step_size: float, second_order: bool = False) -> Tensor:
        """The batch's logits after a step on `loss`, differentiable with respect to the network's weights.

        At first order the step counts as a constant. At second order gradients flow through it, and so through
        `logits`: pass `retain_graph=True` to any backward pass but the last.
        """
        return self._forward(self._stepped(loss, step_size, second_order))

    def sensitivity(
        self, loss: Tensor, step_size: float, objective: Callable[[Tensor], Tensor], training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """An objective of the logits after a step on `loss`, and its exact gradient in dloss/dlogits.

        The stepped network runs in evaluation mode, or with `training` on the batch's own statistics.

        The step depends on sample weights, labels or a noise matrix only through dloss/dlogits, so the chain rule
        gives the gradient in any of them. One forward-mode pass replaces the usual double backward.
        """
        stepped = {name: w.detach().requires_grad_() for name, w in self._stepped(loss, step_size, False).items()}
        with mode(self._network, training=training):
            value = objective(self._forward(stepped))
        slopes = torch.autograd.grad(value, list(stepped.values()), materialize_grads=True)
        tangents = dict(zip(stepped, slopes, strict=True))
        change = directional_derivative(partial(self._forward, eager=True), self._weights, tangents)
        return value.detach(), -step_size * change

    def _stepped(self, loss: Tensor, step_size: float, second_order: bool) -> dict[str, Tensor]:
        weights = list(self._weights.values())
        slopes = torch.autograd.grad(
            loss, weights, retain_graph=True, create_graph=second_order, materialize_grads=True
        )
        return dict(zip(self._weights, torch._foreach_add(weights, slopes, alpha=-step_size), strict=True))

    def _forward(self, weights: Mapping[str, Tensor], update_statistics: bool = False, eager: bool = False) -> Tensor:
        scratch = {} if update_statistics else _copy_buffers(self._network)
        options = {"eager": eager or self._eager}
        return functional_call(self._network, {**weights, **scratch}, (self._images,), options, tie_weights=False)


def _copy_buffers(network: Network) -> dict[str, Tensor]:
    """Return copies of the buffers of `network` by name, with one kernel per dtype."""
    buffers = dict(network.named_buffers())
    copies = {name: torch.empty_like(buffer) for name, buffer in buffers.items()}
    for dtype in dict.fromkeys(buffer.dtype for buffer in buffers.values()):
        names = [name for name, buffer in buffers.items() if buffer.dtype == dtype]
        torch._foreach_copy_([copies[name] for name in names], [buffers[name] for name in names])
    return copies
