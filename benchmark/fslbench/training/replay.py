"""Captures static training steps as CUDA graphs, and replays them."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from fslbench.static_steps import call_with_recorder
from fslbench.training.runtime import Runtime
from fslbench.training.step_recording import StepRecording, flatten_arguments, rebuild_arguments

WARM_UP_STEPS = 2  # eager steps before capture, for compilation, autotuning and lazy initialisation
MAX_VARIANTS = 128  # steps with further shapes or branches run eagerly


@dataclass
class Variant:
    """A step function with one set of argument shapes, constant arguments and branches."""

    recording: StepRecording
    step_count: int = 1
    graph: Any = None


@dataclass
class _Signature:
    buffers: list[Tensor]
    """The tensor arguments of every variant. Each step's own are copied into them."""
    variants: list[Variant] = field(default_factory=list)


class StaticStepExecutor:
    """Runs each step on fixed buffers, and tracks its variants. A subclass implements `launch`."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._signatures: dict[Hashable, _Signature] = {}
        self.variant_count = 0

    def run(self, function: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        """Run `function(*arguments)`: eagerly in a variant's first `WARM_UP_STEPS`, and then through `launch`."""
        tensors: list[Tensor] = []
        floats: list[float] = []
        key = function, flatten_arguments(arguments, tensors, floats)
        signature = self._signatures.get(key)
        variant = signature and next((v for v in signature.variants if v.recording.matches_branches(floats)), None)
        if not variant and (not self.runtime.tunes_new_shapes or self.variant_count >= MAX_VARIANTS):
            function(*arguments)
            return
        if signature is None:
            signature = self._signatures[key] = _Signature([torch.empty_like(tensor) for tensor in tensors])
        for buffer, tensor in zip(signature.buffers, tensors, strict=True):
            buffer.copy_(tensor)

        def record_step(filled_buffers: list[Tensor] | None) -> StepRecording:
            recording = StepRecording(self.runtime.device, floats, filled_buffers)
            static_arguments = rebuild_arguments(arguments, iter(signature.buffers), enumerate(floats))
            call_with_recorder(recording, function, *static_arguments)
            return recording

        if variant and variant.step_count >= WARM_UP_STEPS:
            filled_buffers = variant.recording.fill_buffers(floats)
            self.launch(variant, lambda: record_step(filled_buffers))
        else:
            with self.enter_warm_up():
                recording = record_step(None)
            if variant:
                variant.recording, variant.step_count = recording, variant.step_count + 1
            else:
                signature.variants.append(variant := Variant(recording))
                self.variant_count += 1
        variant.recording.emit_outputs(floats)

    @contextmanager
    def enter_warm_up(self) -> Iterator[None]:
        """Provide the context for a warm-up step."""
        yield

    def launch(self, variant: Variant, record_step: Callable[[], StepRecording]) -> None:
        """Execute one step of `variant`, whose buffers are filled. `record_step` runs the step's Python code."""
        raise NotImplementedError


class CudaGraphExecutor(StaticStepExecutor):
    """Replays each variant as a CUDA graph."""

    @cached_property
    def _memory_pool(self) -> Any:
        """One pool serves all graphs, since no tensor that a step allocates is read after the next step starts."""
        return torch.cuda.graph_pool_handle()

    @contextmanager
    def enter_warm_up(self) -> Iterator[None]:
        stream, current_stream = _get_capture_stream(device := self.runtime.device), torch.cuda.current_stream(device)
        stream.wait_stream(current_stream)
        with torch.cuda.stream(stream):
            yield
        current_stream.wait_stream(stream)

    def launch(self, variant: Variant, record_step: Callable[[], StepRecording]) -> None:
        with torch.cuda.device(self.runtime.device):
            if variant.graph is None:
                self._capture(variant, record_step)
            variant.graph.replay()

    def _capture(self, variant: Variant, record_step: Callable[[], StepRecording]) -> None:
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(self.runtime.device)
        try:
            # Threads that decode images ahead may call CUDA during the capture.
            with _disable_gc(), torch.cuda.graph(graph, self._memory_pool, stream, capture_error_mode="thread_local"):
                variant.recording = record_step()
        except Exception as error:
            raise RuntimeError(
                "could not capture a training step as a CUDA graph; run `fslbench plugin check` on the method, or "
                f"train without --compile graphs ({error.__context__ or error})"
            ) from error
        variant.graph = graph


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable garbage collection: CUDA forbids destroying an unreachable graph during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
