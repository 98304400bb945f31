"""Where and how arithmetic runs: device, precision, compilation and random state."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from fslbench.errors import UserError, unknown
from fslbench.streams import derive_seed

# Compiling costs up to a minute. It gains nothing on a CPU, and on a GPU needs a large network and a long run.
COMPILE_MIN_PARAMETERS = 1_000_000
COMPILE_MIN_IMAGES = 2_000_000


@dataclass
class Runtime:
    device: torch.device
    dtype: torch.dtype
    """What a network's body computes in. Weights, logits and losses are always float32."""
    compile: str = "off"
    compiled: bool = False
    """Whether any network has run compiled."""
    _suspension_count: int = 0

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", compile: str = "auto") -> Self:
        chosen = _device(device)
        native = torch.bfloat16 if _has_bfloat16(chosen) else torch.float32
        dtypes = {"auto": native, "bfloat16": torch.bfloat16, "float32": torch.float32}
        if precision not in dtypes:
            raise unknown("precision", precision, dtypes)
        if compile not in (modes := ("auto", "graphs", "on", "off")):
            raise unknown("compile mode", compile, modes)
        return cls(chosen, dtypes[precision], compile)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of a network follows the same runtime

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device) if torch.cuda.is_available() else "unknown"
        if self.device.type == "mps":
            return f"{platform.machine()} MPS"
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{name} {torch.backends.cpu.get_cpu_capability()}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    @contextmanager
    def float32(self) -> Iterator[None]:
        """Run every network in full precision for a while."""
        before, self.dtype = self.dtype, torch.float32
        try:
            with self.suspend_tuning():
                yield
        finally:
            self.dtype = before

    @property
    def replays_steps(self) -> bool:
        """Whether static steps are replayed as CUDA graphs."""
        return self.device.type == "cuda" and self.compile == "graphs"

    @property
    def tunes_new_shapes(self) -> bool:
        return not self._suspension_count

    @contextmanager
    def suspend_tuning(self) -> Iterator[None]:
        """Skip cuDNN autotuning, compilation and graph capture for new shapes, where they would not recur enough.

        Two such contexts may exit in either order, as those of interleaved batch iterators do.
        """
        if self.tunes_new_shapes:
            self._cudnn_benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        self._suspension_count += 1
        try:
            yield
        finally:
            self._suspension_count -= 1
            if self.tunes_new_shapes:
                torch.backends.cudnn.benchmark = self._cudnn_benchmark

    def should_compile(self, parameters: int, planned_images: int) -> bool:
        if self.compile in ("auto", "graphs"):
            large = parameters >= COMPILE_MIN_PARAMETERS and planned_images >= COMPILE_MIN_IMAGES
            return large and self.device.type == "cuda"
        return self.compile == "on"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Prepare the process for training, and give the caller's random state back afterwards."""
        _reuse_freed_memory()
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            with (
                torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []),
                _configure_cudnn(),
                torch.enable_grad(),
            ):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def _configure_cudnn() -> Iterator[None]:
    """Disable TF32, and autotune unless the caller has asked for determinism.

    `cudnn.flags` would reset the caller's other settings, and raises once `fp32_precision` has been set.
    """
    cudnn: Any = torch.backends.cudnn
    benchmark, conv_precision, rnn_precision = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.benchmark, cudnn.allow_tf32 = not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled()), False
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = benchmark, conv_precision == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv_precision, rnn_precision


def seed_everything(*axes: object) -> None:
    seed = derive_seed(*axes)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def _device(name: str) -> torch.device:
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] if torch.backends.mps.is_available() else []
    wanted = {"auto": "cuda:0" if torch.cuda.is_available() else "cpu", "cuda": "cuda:0"}.get(
        name.lower(), name.lower()
    )
    if wanted not in present:
        raise UserError(f"the device {name!r} is not available here; choose from: {', '.join(present)}")
    return torch.device(wanted)


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, that is: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _reuse_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault its pages in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)
