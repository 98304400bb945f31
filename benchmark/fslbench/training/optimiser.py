"""One optimiser interface for SGD, Adam and AdamW."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fslbench.errors import UserError, unknown
from fslbench.static_steps import Scalar, compute_on_host, select_branch
from fslbench.training.optimiser_params import Algorithm, ScheduledParams

BETA2, EPSILON = 0.999, 1e-8
GROUP_KEYS = ("params", "lr", "weight_decay")


@dataclass(frozen=True)
class _Group:
    indices: range
    """Into the optimiser's `parameters`."""
    lr_factor: float
    weight_decay: float


class Optimiser:
    """SGD, Adam or AdamW on a learning-rate schedule. `params.optimiser` selects one; the default is SGD.

    It calls torch's functional optimisers, because the `torch.optim` classes spend a second importing the compiler.

    Args:
        parameters: tensors, or parameter groups: dicts with `params`, and optionally their own peak `lr` and
            `weight_decay`. A parameter that is frozen or has no gradient is not updated.
        params: the method's parameters, which give the algorithm, schedule, momentum and weight decay.
        max_norm: the gradients' total norm is clipped to this. The default is `params.max_gradient_norm`.
        isolated: whether `minimise` leaves the gradients of all other tensors unchanged, as adversaries need.
    """

    default_algorithm: ClassVar[Algorithm] = "sgd"

    def __init__(
        self,
        parameters: Iterable[Tensor] | Iterable[Mapping[str, Any]],
        params: ScheduledParams,
        max_norm: float | None = None,
        isolated: bool = False,
    ) -> None:
        self.params, self.isolated = params, isolated
        # A plugin may declare the parameter `optimiser` with further values, which it handles itself.
        self.algorithm = next(
            (name for name in get_args(Algorithm) if name == params.optimiser), self.default_algorithm
        )
        self.max_norm = params.max_gradient_norm if max_norm is None else max_norm
        self.parameters: list[Tensor] = []
        items: list[Any] = list(parameters)
        groups = items if items and isinstance(items[0], Mapping) else [{"params": items}]
        self._groups = [self._add_group(group) for group in groups]
        if len(set(map(id, self.parameters))) < len(self.parameters) and len(groups) > 1:
            raise UserError("a parameter is in more than one of the optimiser's parameter groups")
        self._state = {"momentum": [torch.zeros_like(parameter) for parameter in self.parameters]}
        if self.algorithm != "sgd":
            self._state["second_moment"] = [torch.zeros_like(parameter) for parameter in self.parameters]
            self._state["step"] = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    def _add_group(self, group: Mapping[str, Any]) -> _Group:
        for key in group.keys() - GROUP_KEYS:
            raise unknown("parameter group key", key, GROUP_KEYS)
        start = len(self.parameters)
        self.parameters += [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
        lr_factor = group.get("lr", self.params.lr) / self.params.lr
        return _Group(
            range(start, len(self.parameters)), lr_factor, group.get("weight_decay", self.params.weight_decay)
        )

    def minimise(self, loss: Tensor, epoch: float) -> None:
        """Add the gradient of `loss` to the accumulated gradients, take one step, and clear them.

        Args:
            loss: a scalar.
            epoch: the fractional epoch, which determines the learning rate.
        """
        if not self.isolated:
            loss.backward()
        elif trainable := [parameter for parameter in self.parameters if parameter.requires_grad]:
            loss.backward(inputs=trainable)
        lr = compute_on_host(self.params.scheduled_lr, epoch)
        momentum = select_branch(self.params.get_momentum, self.algorithm, epoch)
        with torch.no_grad():
            if self.max_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.parameters, self.max_norm, foreach=True)
            for group in self._groups:
                self._update_group(group, lr if group.lr_factor == 1 else lr * group.lr_factor, momentum)
        for parameter in self.parameters:
            parameter.grad = None

    def _update_group(self, group: _Group, lr: Scalar, momentum: float) -> None:
        indices = [index for index in group.indices if self.parameters[index].grad is not None]
        parameters = [self.parameters[index] for index in indices]
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        state: dict[str, list[Any]] = {name: [values[i] for i in indices] for name, values in self._state.items()}
        if self.algorithm == "sgd":
            sgd(
                parameters,
                gradients,
                state["momentum"] if momentum else [],
                fused=True,
                lr=lr,
                momentum=momentum,
                dampening=0,
                nesterov=getattr(self.params, "nesterov", False) and momentum > 0,
                weight_decay=group.weight_decay,
                maximize=False,
            )
        else:
            decoupled = self.algorithm == "adamw"
            apply_adam(parameters, gradients, list(state.values()), lr, momentum, group.weight_decay, decoupled)

    def state_dict(self) -> dict[str, list[Tensor]]:
        return self._state

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self._state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


class Adam(Optimiser):
    """An `Optimiser` that defaults to Adam and to `isolated`, so that adversaries need no zeroing or freezing."""

    default_algorithm = "adam"

    def __init__(
        self,
        parameters: Iterable[Tensor] | Iterable[Mapping[str, Any]],
        params: ScheduledParams,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, params, max_norm, isolated=True)


def apply_adam(
    parameters: list[Tensor],
    gradients: list[Tensor],
    state: list[list[Tensor]],
    lr: Scalar,
    beta1: float,
    weight_decay: float,
    decoupled: bool = False,
) -> None:
    """Apply one fused Adam update. `state` holds the first moments, the second moments and the step counts."""
    first_moments, second_moments, step_counts = state
    adam(
        parameters,
        gradients,
        first_moments,
        second_moments,
        [],
        step_counts,
        fused=True,
        decoupled_weight_decay=decoupled,
        amsgrad=False,
        beta1=beta1,
        beta2=BETA2,
        lr=lr,
        weight_decay=weight_decay,
        eps=EPSILON,
        maximize=False,
    )
