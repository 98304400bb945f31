"""The two backbones of the episodic literature."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslbench.training.backbones import Backbone


class NormalisedConvolution(nn.Module):
    """A convolution and its batch norm. For inference the second is folded into the first."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        convolution, norm = self.convolution, self.norm
        if norm.training or torch.is_grad_enabled() or norm.running_mean is None or norm.running_var is None:
            return norm(convolution(features))
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = convolution.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
        return functional.conv2d(features, weight, bias, padding=convolution.padding)


def _pooled(features: Tensor) -> Tensor:
    """A 2 x 2 max-pool, unless one pixel is left."""
    height, width = (side - side % 2 for side in features.shape[2:])
    if not height:
        return features
    if features.requires_grad or features.is_cuda:
        return functional.max_pool2d(features, 2)
    rows = torch.maximum(features[:, :, 0:height:2], features[:, :, 1:height:2])  # the CPU kernel also finds indices
    return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])


class Conv4(Backbone):
    """Four blocks of 64 channels, flattened, as in Vinyals et al. 2016: 0.1 million parameters."""

    name = "conv4"
    static_steps = True
    filters = 64

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.width = self.filters * max(1, size // 16) ** 2
        inputs = (channels, *[self.filters] * 3)
        self.blocks = nn.ModuleList(NormalisedConvolution(count, self.filters) for count in inputs)

    def forward(self, images: Tensor) -> Tensor:
        for block in self.blocks:
            images = _pooled(block(images)).relu_()  # the same as ReLU first, on a quarter of the numbers
        return images.flatten(1)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            NormalisedConvolution(inputs, outputs),
            nn.LeakyReLU(0.1, inplace=True),
            NormalisedConvolution(outputs, outputs),
            nn.LeakyReLU(0.1, inplace=True),
            NormalisedConvolution(outputs, outputs),
        )
        self.shortcut = NormalisedConvolution(inputs, outputs, kernel=1)

    def forward(self, features: Tensor) -> Tensor:
        return functional.leaky_relu_(_pooled(self.residual(features).add_(self.shortcut(features))), 0.1)


class ResNet12(Backbone):
    """Four residual blocks of 64, 160, 320 and 640 channels, without DropBlock: 12.4 million parameters."""

    name = "resnet12"
    static_steps = True
    width = 640

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.blocks = nn.Sequential(*map(ResidualBlock, (channels, 64, 160, 320), (64, 160, 320, 640), strict=True))

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(images).mean((2, 3))
