"""Turns a method's attributes into plain tensors and containers, and back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def capture(method: object) -> dict[str, Any]:
    """The method's state, which `torch.load` reads without unpickling code. Tensors are shared, not copied."""
    return {name: _capture(value, name) for name, value in _public(method).items()}


def restore(method: object, state: dict[str, Any]) -> None:
    """Put a captured state into a method that has been set up."""
    for name in _public(method).keys() - state.keys():
        delattr(method, name)
    for name, saved in state.items():
        setattr(method, name, _restore(getattr(method, name, None), saved, name))


def weights(state: dict[str, Any]) -> dict[str, Any]:
    """The `state_dict` of each module in a captured state, by attribute name."""
    found: dict[str, Any] = {}
    for name, (kind, value) in state.items():
        if kind == "module":
            found[name] = value[0]
        elif kind in ("list", "tuple", "dict"):
            items = value.items() if kind == "dict" else enumerate(value)
            found |= weights({f"{name}.{key}": item for key, item in items})
    return found


def modules(value: object) -> Iterator[nn.Module]:
    """The modules in a method's attributes, or in nested lists and dicts."""
    if isinstance(value, nn.Module):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from modules(item)


def _public(method: object) -> dict[str, Any]:
    return {name: value for name, value in vars(method).items() if not name.startswith("_")}


def _capture(value: Any, name: str) -> tuple[str, Any]:
    if isinstance(value, nn.Module):
        return "module", (value.state_dict(), [part.training for part in value.modules()])
    if hasattr(value, "state_dict"):
        return "stateful", value.state_dict()
    if isinstance(value, Tensor):
        return "tensor", (value.detach(), value.device.type == "cpu")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array", torch.from_numpy(np.array(value))
    if type(value) in (list, tuple):
        return type(value).__name__, [_capture(item, name) for item in value]
    if type(value) is dict:
        return "dict", {key: _capture(item, name) for key, item in value.items()}
    if type(value) in (type(None), bool, int, float, str):
        return "plain", value
    raise TypeError(
        f"the attribute {name!r} holds a {type(value).__name__}, which cannot be checkpointed; give it state_dict() "
        f"and load_state_dict(), or call it _{name} if setup() rebuilds it"
    )


def _restore(current: Any, saved: tuple[str, Any], name: str) -> Any:
    kind, value = saved
    match kind:
        case "module" | "stateful" if not hasattr(current, "load_state_dict"):
            raise TypeError(f"the attribute {name!r} cannot be restored; create its modules and optimisers in setup()")
        case "module":
            current.load_state_dict(value[0])
            for part, training in zip(current.modules(), value[1], strict=True):
                part.training = training
            return current
        case "stateful":
            current.load_state_dict(value)
            return current
        case "tensor":
            tensor, on_cpu = value
            if isinstance(current, Tensor) and current.is_leaf and current.requires_grad:
                current.detach().copy_(tensor)  # in place, since an optimiser may hold it
                return current
            return tensor.cpu() if on_cpu else tensor
        case "array":
            return value.cpu().numpy()[()]
        case "list" | "tuple":
            existing = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
            items = [_restore(existing.get(index), item, name) for index, item in enumerate(value)]
            return items if kind == "list" else tuple(items)
        case "dict":
            existing = current if isinstance(current, dict) else {}
            return {key: _restore(existing.get(key), item, name) for key, item in value.items()}
    return value
