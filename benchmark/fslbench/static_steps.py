"""The interface between a training step and CUDA graph replay.

A replayed step runs no Python, so whatever must happen on the host in every step goes through these functions.
Without replay, each is a plain call.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Protocol, overload

lazy from torch import Tensor

type Scalar = float | Tensor


class StepExecutor(Protocol):
    def run(self, function: Callable[..., object], arguments: tuple[Any, ...]) -> None: ...


class StepRecorder(Protocol):
    def add_input(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Tensor: ...

    def add_branch(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any: ...

    def add_output(self, callback: Callable[..., object], values: tuple[Any, ...]) -> None: ...


_executor: ContextVar[StepExecutor | None] = ContextVar("step_executor", default=None)
_recorder: ContextVar[StepRecorder | None] = ContextVar("step_recorder", default=None)


def run_step(function: Callable[..., object], *arguments: Any) -> None:
    """Call `function(*arguments)` as one training step, which is replayed if the method declares `static_steps`.

    Args:
        function: the step. Its return value is discarded.
        arguments: tensors and floats may change from step to step, also inside tuples and dataclasses such as
            `Batch`. Every other argument must be hashable, and each of its values gets a separate graph.
    """
    if (executor := _executor.get()) and not _recorder.get():
        executor.run(function, arguments)
    else:
        function(*arguments)


@overload
def compute_on_host(function: Callable[..., Tensor], *arguments: Any) -> Tensor: ...
@overload
def compute_on_host(function: Callable[..., float], *arguments: Any) -> Scalar: ...
def compute_on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, evaluated again before every replay: a schedule's value, or a CPU random draw.

    Args:
        function: returns a number, or a CPU tensor whose shape is the same in every step. In a static step the result
            is a tensor on the device, 0-dimensional for a number.
        arguments: constants, or float arguments of the step such as `epoch`, unmodified.
    """
    recorder = _recorder.get()
    return recorder.add_input(function, arguments) if recorder else function(*arguments)


def select_branch[ValueT: Hashable](function: Callable[..., ValueT], *arguments: Any) -> ValueT:
    """Return `function(*arguments)` as a Python value, each of whose values gets a separate graph.

    Args:
        function: has no side effects, and returns few distinct values in a run.
        arguments: as for `compute_on_host`.
    """
    recorder = _recorder.get()
    return recorder.add_branch(function, arguments) if recorder else function(*arguments)


def call_after_step(callback: Callable[..., object], *values: Any) -> None:
    """Call `callback(*values)` once for this step, also when it is replayed.

    Args:
        callback: a Python side effect that the rest of the step does not depend on, such as appending to a list.
        values: detached tensors, which the callback may keep, or constants.
    """
    if recorder := _recorder.get():
        recorder.add_output(callback, values)
    else:
        callback(*values)


@contextmanager
def use_executor(executor: StepExecutor | None) -> Iterator[None]:
    """Send the calls of `run_step` to `executor`."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def call_with_recorder[ResultT](
    recorder: StepRecorder | None, function: Callable[..., ResultT], *arguments: Any
) -> ResultT:
    """Call `function(*arguments)`, and send its host calls to `recorder`."""
    token = _recorder.set(recorder)
    try:
        return function(*arguments)
    finally:
        _recorder.reset(token)


def declares_static_steps(cls: type) -> bool:
    """Return whether `static_steps` is true and was declared for all the code of `cls`."""
    return getattr(cls, "static_steps", False) and not find_undeclared_overrides(cls)


def find_undeclared_overrides(cls: type) -> list[str]:
    """Return the methods of `cls` that are defined outside the ancestry of the class that sets `static_steps`."""
    declaring_class = next(parent for parent in cls.__mro__ if "static_steps" in vars(parent))
    return [
        f"{parent.__name__}.{name}"
        for parent in cls.__mro__
        if parent not in declaring_class.__mro__
        for name, value in vars(parent).items()
        if _is_instance_method(value) and not name.startswith("__annotate")
    ]


def _is_instance_method(value: object) -> bool:
    return isinstance(value, property | cached_property) or (callable(value) and not isinstance(value, type))
