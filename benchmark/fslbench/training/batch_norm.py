"""Other ways to compute the batch norm of any network, for derivatives that torch's own makes slow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class BatchNormBy(TorchFunctionMode):
    """While it is entered, calls of `functional.batch_norm` go to the replacement."""

    def __init__(self, replacement: Callable[..., Tensor]) -> None:
        super().__init__()
        self._replacement = replacement

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._replacement if func is functional.batch_norm else func)(*args, **(kwargs or {}))


def on_pixel_rows(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Batch norm of channels-last images as a table with a row for each pixel: the same memory and result.

    On a CPU, torch's second derivative sums such images so slowly that it can take half of a step.
    """
    if input.ndim != 4 or input.stride(1) != 1:
        return functional.batch_norm(input, *args, **kwargs)
    pixels = input.permute(0, 2, 3, 1)
    images = functional.batch_norm(pixels.flatten(0, 2), *args, **kwargs).view(pixels.shape).permute(0, 3, 1, 2)
    # Not a view, for which an in-place ReLU would copy each gradient. Nothing else reads this memory.
    return torch.ops.aten._unsafe_view(images, images.shape)
