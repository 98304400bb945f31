"""Feature extractors."""

from typing import ClassVar, Literal

from torch import Tensor, nn

Regime = Literal["fine-tuned", "frozen"]


class Backbone(nn.Module):
    """Maps images of `channels` x `size` x `size` to vectors of length `width`."""

    name: ClassVar[str]
    width: int
    pretrained: ClassVar[bool] = False
    """Whether it is built with trained weights, and so may be frozen."""
    normalises: ClassVar[bool] = False
    """Whether it wants pixels from 0 to 1, and not scaled by the dataset's mean and spread."""
    regime: ClassVar[Regime | None] = None
    """Set by the harness, where the recipe for training from scratch would not do."""
    static_steps: ClassVar[bool] = False
    """Whether `forward` issues the same operations in every call, so that a method's static steps can be replayed."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors of a `--weights` file, by name, with any changes that this instance needs to load them."""
        return state

    @classmethod
    def side(cls, size: int, frozen: bool) -> int:
        """The side that images are resized to, where a protocol would serve them at `size`."""
        return size

    @classmethod
    def blank(cls, channels: int, size: int) -> Backbone:
        """One whose weights are about to be replaced, and so need no fetching."""
        return cls(channels, size)

    @classmethod
    def prepare(cls) -> None:
        """Fetch any weights that building it needs, so that a machine without a network can."""


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


class Compact(Backbone):
    """A stem and four 3 x 3 convolutions: 0.3 million parameters, for minutes on a CPU."""

    name = "compact"
    static_steps = True
    width = 128

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        low, mid, top = self.width // 4, self.width // 2, self.width
        stem = nn.Conv2d(channels, low, 2, stride=2, bias=False) if size >= 16 else _convolution(channels, low)
        layers = [stem, *_activation(low)]
        for inputs, outputs, pool in ((low, mid, True), (mid, mid, False), (mid, top, True), (top, top, False)):
            # Pooling first leaves batch norm and ReLU a quarter of the work.
            layers += [_convolution(inputs, outputs), *([nn.MaxPool2d(2)] if pool else []), *_activation(outputs)]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class ResNet9(Backbone):
    """David Page's ResNet-9, with average pooling at the end: 6.6 million parameters, for a minute on a GPU."""

    name = "resnet9"
    static_steps = True
    width = 512

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        inputs = self.width // 8
        layers = [_convolution(channels, inputs), *_activation(inputs)]
        for has_residual in (True, False, True):
            outputs = 2 * inputs
            layers += [_convolution(inputs, outputs), nn.MaxPool2d(2, ceil_mode=True), *_activation(outputs)]
            if has_residual:
                pair = (layer for _ in range(2) for layer in (_convolution(outputs, outputs), *_activation(outputs)))
                layers.append(Residual(*pair))
            inputs = outputs
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class Vgg16(Backbone):
    """The thirteen convolutions of VGG-16, with batch norm: 14.7 million parameters."""

    name = "vgg16"
    static_steps = True
    width = 512

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        layers: list[nn.Module] = []
        for outputs, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
            for _ in range(depth):
                layers += [_convolution(channels, outputs), *_activation(outputs)]
                channels = outputs
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activated_shortcut: bool) -> None:
        super().__init__()
        self.activated_shortcut = activated_shortcut
        self.activation = nn.Sequential(*_activation(inputs))
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, stride), *_activation(outputs), _convolution(outputs, outputs)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if reshapes else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activation(features)
        return self.residual(activated).add_(self.shortcut(activated if self.activated_shortcut else features))


def _stages(widths: tuple[int, ...], depth: int, activated_shortcut: bool) -> list[nn.Module]:
    blocks: list[nn.Module] = []
    inputs = widths[0]
    for stage, outputs in enumerate(widths):
        for index in range(depth):
            blocks.append(PreActBlock(inputs, outputs, 2 if stage and not index else 1, activated_shortcut))
            inputs = outputs
    return blocks


class PreAct18(Backbone):
    """The pre-activation ResNet-18 of DivideMix and its successors: 11.2 million parameters."""

    name = "preact18"
    static_steps = True
    width = 512

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        blocks = _stages((64, 128, 256, 512), depth=2, activated_shortcut=True)
        self.layers = nn.Sequential(
            _convolution(channels, 64), *_activation(64), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class PreAct32(Backbone):
    """The pre-activation ResNet-32 of Lin 2023, at twice the usual width: 1.9 million parameters."""

    name = "preact32"
    static_steps = True
    width = 128

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        blocks = _stages((32, 64, 128), depth=5, activated_shortcut=False)
        self.layers = nn.Sequential(
            _convolution(channels, 32), *blocks, *_activation(128), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)
