"""The arguments and host calls of a static step, which a replay must supply again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch
from torch import Tensor

from fslbench.static_steps import call_with_recorder


class NotStaticError(Exception):
    """A step that is declared static differs from its recording."""


class StepFloat(float):
    """A float argument of a step. `index` is its position among the step's float arguments."""

    index: int


def flatten_arguments(value: Any, tensors: list[Tensor], floats: list[float]) -> Any:
    """Append the tensors and floats in `value` to the lists, and return a key for its shapes and other contents."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if isinstance(value, float):
        floats.append(value)
        return float
    if isinstance(value, tuple | list):
        return tuple(flatten_arguments(item, tensors, floats) for item in value)
    if is_dataclass(value):
        return type(value), flatten_arguments(tuple(vars(value).values()), tensors, floats)
    return value


def rebuild_arguments(value: Any, tensors: Iterator[Tensor], floats: Iterator[tuple[int, float]]) -> Any:
    """Return `value` with its tensors and floats replaced, in the order of `flatten_arguments`."""
    if isinstance(value, Tensor):
        return next(tensors)
    if isinstance(value, float):
        index, number = next(floats)
        step_float = StepFloat(number)
        step_float.index = index
        return step_float
    if isinstance(value, tuple | list):
        return type(value)(rebuild_arguments(item, tensors, floats) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: rebuild_arguments(item, tensors, floats) for name, item in vars(value).items()})
    return value


@dataclass(frozen=True)
class HostCall:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def evaluate(self, floats: Sequence[float]) -> Any:
        """Call the function with the current step's `floats` in place of the recorded step's."""
        arguments = (floats[value.index] if isinstance(value, StepFloat) else value for value in self.arguments)
        return call_with_recorder(None, self.function, *arguments)


@dataclass
class StepRecording:
    """The host calls of one Python execution of a step."""

    device: torch.device
    floats: Sequence[float]
    filled_buffers: list[Tensor] | None = None
    """The results of `compute_on_host`, if they were evaluated before the step, as graph capture requires."""
    inputs: list[tuple[HostCall, Tensor]] = field(default_factory=list)
    branches: list[tuple[HostCall, Any]] = field(default_factory=list)
    outputs: list[HostCall] = field(default_factory=list)

    def add_input(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Tensor:
        call = HostCall(function, arguments)
        if self.filled_buffers is None:
            value = call.evaluate(self.floats)
            buffer = (value if isinstance(value, Tensor) else torch.tensor(float(value))).to(self.device, copy=True)
        elif len(self.inputs) < len(self.filled_buffers):
            buffer = self.filled_buffers[len(self.inputs)]
        else:
            raise NotStaticError("the number of `compute_on_host` calls changes between steps; use `select_branch`")
        self.inputs.append((call, buffer))
        return buffer

    def add_branch(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        call = HostCall(function, arguments)
        self.branches.append((call, value := call.evaluate(self.floats)))
        return value

    def add_output(self, callback: Callable[..., object], values: tuple[Any, ...]) -> None:
        self.outputs.append(HostCall(callback, values))

    def matches_branches(self, floats: Sequence[float]) -> bool:
        """Return whether a step with the arguments `floats` takes the recorded branches."""
        return all(call.evaluate(floats) == value for call, value in self.branches)

    def fill_buffers(self, floats: Sequence[float]) -> list[Tensor]:
        """Evaluate the recorded `compute_on_host` calls for a new step, and return the buffers with their results."""
        for call, buffer in self.inputs:
            if not isinstance(value := call.evaluate(floats), Tensor):
                buffer.fill_(value)
            elif value.shape == buffer.shape:
                buffer.copy_(value, non_blocking=True)
            else:
                raise NotStaticError(
                    f"a result of `compute_on_host` changes its shape from {list(buffer.shape)} to {list(value.shape)}"
                )
        return [buffer for _, buffer in self.inputs]

    def emit_outputs(self, floats: Sequence[float]) -> None:
        """Run the `call_after_step` callbacks on copies of their tensors, which the next replay overwrites."""
        for call in self.outputs:
            copies = tuple(value.clone() if isinstance(value, Tensor) else value for value in call.arguments)
            HostCall(call.function, copies).evaluate(floats)
