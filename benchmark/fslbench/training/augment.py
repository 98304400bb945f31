"""Augmentation of a whole batch at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeGuard

import torch
from torch import Tensor
from torch.nn import functional

View = Callable[[Tensor, torch.Generator], Tensor]
"""Transforms a batch of (count, channels, height, width) images valued 0 to 255, drawing from the CPU generator."""


class BatchedView(ABC):
    """A view that draws its random numbers apart from applying them, and transforms each image independently.

    It can therefore transform many batches at once with unchanged draws.
    """

    @abstractmethod
    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        """Return a CPU tensor with one row of transform parameters for each of `count` images."""

    @abstractmethod
    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Transform (count, channels, height, width) `images` by the rows of `draws`."""

    @property
    def is_batched(self) -> bool:
        """Whether `draw` and `apply` cover all that a call does."""
        return type(self).__call__ is BatchedView.__call__

    def __call__(self, images: Tensor, random: torch.Generator) -> Tensor:
        return self.apply(images, self.draw(len(images), random))


def is_batched_view(view: View) -> TypeGuard[BatchedView]:
    return isinstance(view, BatchedView) and view.is_batched


class Identity(BatchedView):
    """The view that leaves images unchanged."""

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        return torch.empty(count, 0)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        return images


plain = Identity()


@dataclass(frozen=True)
class ShiftAndFlip(BatchedView):
    """The usual weak augmentation: pad with black, crop at random, and mirror half of the images."""

    shift: int
    mirror: bool

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        top, left = torch.randint(2 * self.shift + 1, (2, count), generator=rng)
        flipped = torch.rand(count, generator=rng) < 0.5 if self.mirror else torch.zeros_like(top)
        return torch.stack([top, left, flipped], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        count, _, height, width = images.shape
        top, left, flipped = draws.to(images.device, torch.int64, non_blocking=True).T
        padded = functional.pad(images.permute(0, 2, 3, 1), (0, 0, *[self.shift] * 4))
        indices = torch.arange(count, device=images.device)
        if self.mirror:  # mirrored copies are appended, so that one gather does the rest
            padded, indices = torch.cat([padded, padded.flip(2)]), indices + count * flipped
        crops = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
        return crops[indices, top, left].permute(0, 3, 1, 2)
