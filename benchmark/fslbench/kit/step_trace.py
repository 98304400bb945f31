"""Records the tensor operations of one training step on a CPU, as a CUDA graph would capture them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fslbench.training.step_recording import NotStaticError

aten = torch.ops.aten
LIBRARY_DIRECTORIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))
HOST_READS = {Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__}
FACTORIES = {torch.rand, torch.randn, torch.randint, torch.randperm, torch.arange, torch.zeros, torch.ones, torch.eye}
MASK_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}


@dataclass(frozen=True)
class TensorReference:
    source: tuple[str, int]
    """("operation", index) for a result of this step, or ("address", pointer) for memory that outlives it."""
    layout: tuple[object, ...]


@dataclass(frozen=True)
class Operation:
    name: str
    arguments: list[object]
    location: str


def find_caller() -> str:
    """Return the innermost line of the stack outside torch and the harness, as text for a message."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(LIBRARY_DIRECTORIES):
        if frame.f_code.co_name == "record_step":  # the rest of the stack is not part of the step
            return ""
        frame = frame.f_back
    return f" (line {frame.f_lineno} of {frame.f_code.co_filename})" if frame else ""


class StepTracer(TorchDispatchMode):
    """Collects `operations`, and raises `NotStaticError` for one that would wait for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.allows_scalar_reads = False
        self._producer_indices: dict[int, int] = {}
        self._storages: list[torch.UntypedStorage] = []  # referenced, so that no other tensor reuses an address

    def trace[ResultT](self, function: Callable[[], ResultT]) -> ResultT:
        """Return `function()`, and record its operations."""
        with _HostAccessGuard(self), self:
            return function()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten._local_scalar_dense.default and self.allows_scalar_reads:
            return func(*args)
        if _synchronises(func, args):
            raise NotStaticError(f"{func} synchronises with the host{find_caller()}")
        if func is aten.lift_fresh.default:  # a constant from Python, as in `tensor[indices] = 1`
            arguments: list[object] = [args[0].item()]
            self._producer_indices[args[0].untyped_storage().data_ptr()] = len(self.operations)
        else:
            arguments = [self._describe(value) for value in tree_leaves((args, kwargs))]
        result = func(*args, **(kwargs or {}))
        input_addresses = {_get_address(value) for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)}
        for value in tree_leaves(result):
            if isinstance(value, Tensor) and _get_address(value) not in input_addresses:
                self._producer_indices[_get_address(value)] = len(self.operations)
        self.operations.append(Operation(str(func), arguments, find_caller()))
        return result

    def _describe(self, value: object) -> object:
        if not isinstance(value, Tensor):
            return repr(value)
        address, layout = _get_address(value), (value.shape, value.stride(), value.storage_offset(), value.dtype)
        if not address or address in self._producer_indices:
            return TensorReference(("operation", self._producer_indices[address] if address else -1), layout)
        self._storages.append(value.untyped_storage())
        return TensorReference(("address", address), layout)


class _HostAccessGuard(TorchFunctionMode):
    """Rejects the host accesses that issue no operation on a CPU."""

    def __init__(self, tracer: StepTracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in HOST_READS:
            raise NotStaticError(f"{func.__name__}() synchronises with the host{find_caller()}")
        if func is torch.tensor or (func in FACTORIES and kwargs.get("device") is None):
            raise NotStaticError(
                f"torch.{func.__name__}() creates a tensor on the host{find_caller()}; create it on the device, or "
                "through `compute_on_host`"
            )
        # `one_hot` validates its input on a CPU only. It synchronises everywhere without a class count.
        self._tracer.allows_scalar_reads = func is functional.one_hot and len(args) + len(kwargs) > 1
        return func(*args, **kwargs)


def _get_address(tensor: Tensor) -> int:
    return 0 if tensor._is_zerotensor() or not tensor.numel() else tensor.untyped_storage().data_ptr()


def _synchronises(operator: Any, arguments: Any) -> bool:
    if operator in MASK_INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    if operator is aten.lift_fresh.default:
        return arguments[0].ndim > 0
    return torch.Tag.data_dependent_output in operator.tags or torch.Tag.dynamic_output_shape in operator.tags
