"""Forward-mode derivatives of a network with respect to its weights."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fslbench.training.batch_norm import BatchNormBy


def directional_derivative(
    function: Callable[[dict[str, Tensor]], Tensor], at: Mapping[str, Tensor], along: Mapping[str, Tensor]
) -> Tensor:
    with torch.no_grad(), forward_ad.dual_level(), BatchNormBy(_batch_norm):
        with warnings.catch_warnings(action="ignore"):  # torch trips one of its own deprecations on first use
            duals = {name: forward_ad.make_dual(value.detach(), along[name]) for name, value in at.items()}
        tangent = forward_ad.unpack_dual(function(duals)).tangent
    assert tangent is not None
    return tangent


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In place of torch's forward-mode rule for batch norm, which is slow and fails under autocast."""
    (x, dx), (scale, dscale), (shift, dshift) = (_unpack(tensor) for tensor in (input, weight, bias))
    running = (None, None) if training else (running_mean, running_var)
    output, mean, inverse_std = torch.native_batch_norm(x, scale, shift, *running, training, 0.0, eps)
    if dscale is None:
        tangent = torch.zeros_like(output)
    else:
        statistics = (mean, inverse_std**-2 - eps) if training else running
        tangent = torch.native_batch_norm(x, dscale, dshift, *statistics, False, 0.0, eps)[0]
    if dx is not None:  # the Jacobian in x is symmetric, so the backward kernel computes the forward product too
        tangent += torch.ops.aten.native_batch_norm_backward(
            dx, x, scale, *running, mean, inverse_std, training, eps, [True, False, False]
        )[0]
    return forward_ad.make_dual(output, tangent)


def _unpack(tensor: Tensor | None) -> Any:
    return (None, None) if tensor is None else forward_ad.unpack_dual(tensor)
