"""A backbone as the user asks for it: at another size, from their weights, or frozen."""

from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslbench.static_steps import declares_static_steps
from fslbench.training.backbones import Backbone
from fslbench.training.weights import Weights

FROZEN = "+frozen"
LENGTH = 8  # of a frozen feature vector, so that one learning rate serves every backbone


class Adapted(Backbone):
    base: ClassVar[type[Backbone]]
    fixed_side: ClassVar[int | None]
    weights: ClassVar[Weights | None]
    extracts: ClassVar[bool]
    """Whether it serves as a frozen extractor."""
    static_steps = True

    def __init__(self, channels: int, size: int, fetch: bool = True) -> None:
        super().__init__(channels, size)
        self.size = self.side(size, self.extracts)
        self.network = (self.base if fetch and not self.weights else self.base.blank)(channels, self.size)
        self.width = self.network.width
        if fetch and self.weights:
            self.weights.load_into(self.network, self.base.name)

    def forward(self, images: Tensor) -> Tensor:
        if (size := images.shape[-1]) != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear", antialias=size > self.size)
        return self.network(images)

    @classmethod
    def side(cls, size: int, frozen: bool) -> int:
        return cls.fixed_side or cls.base.side(size, frozen)

    @classmethod
    def blank(cls, channels: int, size: int) -> Backbone:
        return cls(channels, size, fetch=False)

    @classmethod
    def prepare(cls) -> None:
        if not cls.weights:
            cls.base.prepare()


class Probe(Backbone):
    """What trains on a frozen backbone's features, which reach it in place of images: a gain for each."""

    extractor: ClassVar[type[Adapted]]
    regime = "frozen"

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.width, self.gain = channels, nn.Parameter(torch.ones(channels))

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gain

    @classmethod
    def prepare(cls) -> None:
        cls.extractor.prepare()


def adapted(
    base: type[Backbone], side: int | None, weights: Weights | None, frozen: bool, wraps: bool = False
) -> type[Backbone]:
    """`wraps` lays it out as if it had weights, for loading what was trained from them."""
    if not (side or weights or frozen or wraps or base.regime):
        return base
    return _wrapped(cast(Any, base), side, weights, frozen)


@cache  # one class for equal requests, so that they compare equal
def _wrapped(base: type[Backbone], side: int | None, weights: Weights | None, frozen: bool) -> type[Backbone]:
    name = base.name + (f"@{side}" if side else "") + (f"+weights-{weights.hash}" if weights else "")
    shared = {"__module__": __name__, "__doc__": base.__doc__, "pretrained": base.pretrained or bool(weights)}
    own = {"name": name, "base": base, "fixed_side": side, "weights": weights, "extracts": frozen}
    like = {"normalises": base.normalises, "regime": "fine-tuned" if weights else base.regime}
    network = type("Adapted", (Adapted,), shared | own | like)
    return type("Probe", (Probe,), {**shared, "name": name + FROZEN, "extractor": network}) if frozen else network


def layers(backbone: type[Backbone]) -> list[type[Backbone]]:
    """The backbone and those that it wraps."""
    inner = getattr(backbone, "extractor" if issubclass(backbone, Probe) else "base", None)
    return [backbone, *(layers(inner) if inner and issubclass(backbone, Probe | Adapted) else [])]


def supports_replay(backbone: type[Backbone]) -> bool:
    """Return whether every layer of `backbone` that runs in a training step declares `static_steps`."""
    return issubclass(backbone, Probe) or all(map(declares_static_steps, layers(backbone)))


def weights_of(backbone: type[Backbone]) -> Weights | None:
    return next((layer.weights for layer in layers(backbone) if issubclass(layer, Adapted)), None)
