"""AutoAugment's learnt policies (Cubuk et al. 2019), applied to a whole batch at once.

torchvision supplies the policies but draws one transform a call. Here each image draws its own, and each operation
runs once on all the images that drew it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import transforms
from torchvision.transforms import v2

from fslbench.training.augment import BatchedView, View, is_batched_view, plain

GREY = 128
POLICY_COLUMNS = 5  # of a draw: the pair's index, then a chance and a sign for each of its operations
Operation = Callable[[Tensor, Tensor], Tensor]
"""Takes images, and for each a strength from -1 to 1, shaped (count, 1, 1, 1)."""


def _blend(adjust: Callable[[Tensor, float], Tensor], images: Tensor, strength: Tensor) -> Tensor:
    """Move away from the image that `adjust` gives at 0, or towards it."""
    return torch.lerp(adjust(images, 0).float(), images.float(), 1 + 0.9 * strength).clamp(0, 255).byte()


def _posterise(images: Tensor, strength: Tensor) -> Tensor:
    bits = (4 * strength.abs()).round().byte()
    return images >> bits << bits


def _solarise(images: Tensor, strength: Tensor) -> Tensor:
    return torch.where(images >= 255 * (1 - strength.abs()), 255 - images, images)


def _warp(cells: Callable[[Tensor], dict[tuple[int, int], Tensor]], images: Tensor, strength: Tensor) -> Tensor:
    """Resample through the identity matrix with those cells changed; the image spans -1 to 1."""
    matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    for (row, column), values in cells(strength.flatten()).items():
        matrices[:, row, column] = values
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return (functional.grid_sample(images.float() - GREY, grid, "nearest", align_corners=False) + GREY).byte()


def _rotation(strength: Tensor) -> dict[tuple[int, int], Tensor]:
    angle = math.radians(30) * strength
    return {(0, 0): angle.cos(), (0, 1): -angle.sin(), (1, 0): angle.sin(), (1, 1): angle.cos()}


OPERATIONS: dict[str, Operation] = {
    "AutoContrast": lambda images, _: v2.functional.autocontrast(images),
    "Equalize": lambda images, _: v2.functional.equalize(images),
    "Invert": lambda images, _: 255 - images,
    "Posterize": _posterise,
    "Solarize": _solarise,
    "Brightness": partial(_blend, v2.functional.adjust_brightness),
    "Color": partial(_blend, v2.functional.adjust_saturation),
    "Contrast": partial(_blend, v2.functional.adjust_contrast),
    "Sharpness": partial(_blend, v2.functional.adjust_sharpness),
    "Rotate": partial(_warp, _rotation),
    "ShearX": partial(_warp, lambda s: {(0, 1): 0.3 * s, (0, 2): 0.3 * s}),  # about the top edge
    "ShearY": partial(_warp, lambda s: {(1, 0): 0.3 * s, (1, 2): 0.3 * s}),
    "TranslateX": partial(_warp, lambda s: {(0, 2): -2 * 150 / 331 * s}),
    "TranslateY": partial(_warp, lambda s: {(1, 2): -2 * 150 / 331 * s}),
}


class AutoAugment(BatchedView):
    """A view: first `after`, then one of the policy's 25 pairs of operations, each applied with its probability."""

    def __init__(self, policy: Literal["cifar10", "imagenet"], after: View = plain) -> None:
        names = list(OPERATIONS)
        pairs = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
        self._table = torch.tensor([[(names.index(n), p, (level or 0) / 9) for n, p, level in pair] for pair in pairs])
        self._after = after

    @property
    def is_batched(self) -> bool:
        return type(self).__call__ is AutoAugment.__call__ and is_batched_view(self._after)

    def __call__(self, images: Tensor, random: torch.Generator) -> Tensor:
        return self._apply_policy(self._after(images, random), self._draw_policy(len(images), random))

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        assert is_batched_view(self._after)
        return torch.cat([self._after.draw(count, rng), self._draw_policy(count, rng)], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        assert is_batched_view(self._after)
        return self._apply_policy(self._after.apply(images, draws[:, :-POLICY_COLUMNS]), draws[:, -POLICY_COLUMNS:])

    def _draw_policy(self, count: int, rng: torch.Generator) -> Tensor:
        pair_indices = torch.randint(len(self._table), (1, count), generator=rng)
        return torch.cat([pair_indices, torch.rand(POLICY_COLUMNS - 1, count, generator=rng)]).T

    def _apply_policy(self, images: Tensor, draws: Tensor) -> Tensor:
        images = images.to(torch.uint8, memory_format=torch.contiguous_format, copy=True)
        pairs, operations = self._table[draws[:, 0].long()].permute(1, 2, 0), list(OPERATIONS.values())
        for (codes, probabilities, levels), (chance, sign) in zip(pairs, draws[:, 1:].T.chunk(2), strict=True):
            codes = torch.where(chance < probabilities, codes.long(), -1)
            strengths = torch.where(sign < 0.5, -levels, levels).view(-1, 1, 1, 1).to(images.device, non_blocking=True)
            for code in codes[codes >= 0].unique().tolist():
                rows = (codes == code).nonzero()[:, 0].to(images.device, non_blocking=True)
                images[rows] = operations[code](images[rows], strengths[rows])
        return images
