"""Resized crops and colour jitter, with its own draw for every image of a batch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fslbench.training.augment import BatchedView

LUMA = torch.tensor([0.299, 0.587, 0.114])
ABOUT_GREY = torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)  # the cross product with that axis


@dataclass(frozen=True)
class CropAndJitter(BatchedView):
    """A view: a crop that is enlarged to the whole image, flips, and then brightness, contrast, saturation and hue."""

    min_area: float = 0.08
    mirror: bool = True
    upend: bool = False
    """Whether half of the images are flipped top to bottom."""
    strength: float = 0.4
    """Brightness, contrast and saturation are scaled by up to this much more or less than 1."""
    hue: float = 0
    """The largest turn of the colour wheel, as a share of it."""
    jitter_chance: float = 1
    grey_chance: float = 0

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        parts = (self._draw_crops(count, rng), *self._draw_colours(count, rng), LUMA.expand(count, 3))
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        crops, brightness, contrast, mixing, luma = draws.to(images.device, non_blocking=True).split([6, 1, 1, 9, 3], 1)
        grid = functional.affine_grid(crops.reshape(-1, 2, 3), list(images.shape), False)
        images = functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
        pixels = (images.flatten(2) * brightness[..., None]).clamp_(max=255)
        in_colour = images.shape[1] == 3
        greys = luma[0] @ pixels if in_colour else pixels.flatten(1)
        pixels = torch.lerp(greys.mean(1).view(-1, 1, 1), pixels, contrast[..., None]).clamp_(0, 255)
        if in_colour:
            pixels = (mixing.reshape(-1, 3, 3).contiguous() @ pixels).clamp_(0, 255)
        return pixels.view(images.shape)

    def _draw_crops(self, count: int, rng: torch.Generator) -> Tensor:
        """Return (count, 2, 3) affine matrices."""
        area, aspect = torch.rand(2, count, 1, generator=rng)
        position, flip = torch.rand(2, count, 2, generator=rng)
        stretch = (4 / 3) ** ((2 * aspect - 1) * torch.tensor([1, -1]))
        sides = ((1 - area * (1 - self.min_area)) * stretch).sqrt().clamp(max=1)
        signs = torch.where((flip < 0.5) & torch.tensor([self.mirror, self.upend]), -1, 1)
        return torch.cat([(signs * sides).diag_embed(), ((1 - sides) * (2 * position - 1))[..., None]], dim=2)

    def _draw_colours(self, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Return the brightness and contrast factors, and (count, 3, 3) matrices for saturation and hue."""
        draws = torch.rand(6, count, 1, 1, generator=rng)
        amounts = (2 * draws[:4] - 1) * (draws[4] < self.jitter_chance)
        brightness, contrast = 1 + self.strength * amounts[:2]
        saturation = (1 + self.strength * amounts[2]) * (draws[5] >= self.grey_chance)
        angle = 2 * math.pi * self.hue * amounts[3]
        rotation = torch.eye(3) + angle.sin() * ABOUT_GREY + (1 - angle.cos()) * (ABOUT_GREY @ ABOUT_GREY)
        return brightness, contrast, rotation @ torch.lerp(LUMA.expand(3, 3), torch.eye(3), saturation)
