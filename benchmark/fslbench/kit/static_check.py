"""Tests on a CPU that a method's static steps could be replayed as CUDA graphs."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import Tensor, nn

from fslbench.kit.step_trace import Operation, StepTracer, TensorReference
from fslbench.training.replay import StaticStepExecutor, Variant
from fslbench.training.runtime import Runtime
from fslbench.training.step_recording import HostCall, NotStaticError, StepFloat, StepRecording

HARNESS_ATTRIBUTES = ("_task", "_params", "_earlier")
FULLY_TRACED_STEPS, TRACE_INTERVAL = 24, 16  # tracing is slow, so of a variant's later steps only a sample is traced


class StaticStepChecker(StaticStepExecutor):
    """Runs the Python code of every step that a GPU would replay, and compares it with the step that it would capture.

    Raises `NotStaticError` at the first difference.
    """

    def __init__(self, runtime: Runtime, method: object) -> None:
        super().__init__(runtime)
        self._method = method
        self.compared_step_count = 0

    def launch(self, variant: Variant, record_step: Callable[[], StepRecording]) -> None:
        variant.step_count += 1
        if variant.step_count > FULLY_TRACED_STEPS and variant.step_count % TRACE_INTERVAL:
            variant.recording.outputs = record_step().outputs
            return
        tracer, state_before = StepTracer(), self._snapshot_state()
        recording = tracer.trace(record_step)
        state_after = self._snapshot_state()
        for path in (*state_before, *state_after):
            if state_before.get(path) != state_after.get(path):
                raise NotStaticError(
                    f"a step changes {path} in Python; update tensors in place, or use `call_after_step` or "
                    "`compute_on_host`"
                )
        if variant.graph is None:
            variant.graph = tracer
        else:
            _compare_operations(variant.graph.operations, tracer.operations)
            self.compared_step_count += 1
        if _describe_host_calls(recording) != _describe_host_calls(variant.recording):
            raise NotStaticError(
                "the arguments of `compute_on_host`, `select_branch`, `call_after_step` or `log` change between "
                "steps; pass them constants, or the step's own float arguments unmodified"
            )
        variant.recording.outputs = recording.outputs

    def _snapshot_state(self) -> dict[str, object]:
        attributes = {name: value for name, value in vars(self._method).items() if name not in HARNESS_ATTRIBUTES}
        visited: set[int] = set()
        state = dict(item for name, value in attributes.items() for item in _walk(value, f"self.{name}", visited))
        numpy_state: Any = np.random.get_state()
        return state | {"the global random state": (random.getstate(), numpy_state[1].tobytes(), numpy_state[2])}


def _walk(value: object, path: str, visited: set[int]) -> Iterator[tuple[str, object]]:
    """Yield the path and a comparable summary of `value`, and of every value that it contains."""
    if isinstance(value, Tensor):
        yield path, id(value)
    elif isinstance(value, np.ndarray):
        yield path, value.tobytes()
    elif isinstance(value, bool | int | float | str | np.generic | None):
        yield path, repr(value)
    elif id(value) not in visited:
        visited.add(id(value))
        if isinstance(value, list | tuple | deque | set | dict):
            yield path, len(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _walk(item, f"{path}[{key!r}]", visited)
        elif isinstance(value, nn.Module) or not (callable(value) or isinstance(value, Runtime)):
            for name, item in getattr(value, "__dict__", {}).items():
                yield from _walk(item, f"{path}.{name}", visited)


def _compare_operations(expected: list[Operation], actual: list[Operation]) -> None:
    for first, second in zip_longest(expected, actual):
        if first is None or second is None or first.name != second.name:
            location = (second or first).location
            raise NotStaticError(f"the operations change between steps{location}; branch through `select_branch`")
        for before, after in zip_longest(first.arguments, second.arguments):
            if before == after:
                continue
            if not (isinstance(before, TensorReference) and isinstance(after, TensorReference)):
                cause, fix = f"an argument of {first.name} changes from {before} to {after}", "use `compute_on_host`"
            elif before.layout != after.layout:
                cause, fix = f"a tensor in {first.name} changes its shape or offset", "use a mask of fixed size"
            else:
                cause, fix = f"{first.name} reads a tensor that was rebound", "update it in place"
            raise NotStaticError(f"{cause}{second.location}; {fix}")


def _describe_host_calls(recording: StepRecording) -> list[object]:
    calls = [*(call for call, _ in (*recording.inputs, *recording.branches)), *recording.outputs]
    return [[*map(_describe_argument, call.arguments), *_get_closure_numbers(call)] for call in calls]


def _describe_argument(value: object) -> object:
    if isinstance(value, StepFloat):
        return "float argument", value.index
    return repr(value) if isinstance(value, int | float | str | None) else type(value)


def _get_closure_numbers(call: HostCall) -> list[float]:
    """Return the numbers that the function holds in a closure or a `partial`. A replay would not update them."""
    function = call.function
    values = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    values += [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    return [value for value in values if isinstance(value, int | float)]
