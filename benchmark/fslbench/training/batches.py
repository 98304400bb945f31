"""Images as bytes, served augmented and normalised a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslbench.datasets.row_cache import CachedRows
from fslbench.static_steps import compute_on_host
from fslbench.training.augment import BatchedView, View, is_batched_view, plain

PLAIN_BATCH = {"cpu": 128, "cuda": 1024, "mps": 128}  # on a CPU, larger batches fall out of the cache
PLAIN_PIXELS = {"cpu": 2**19, "cuda": 2**23, "mps": 2**19}  # the most in such a batch, where images are large
CHUNK_PIXELS = {"cpu": 0, "cuda": 2**23, "mps": 0}  # augmented per call of a view; 0 is one batch


@dataclass(frozen=True)
class Batch:
    views: tuple[Tensor, ...]
    labels: Tensor
    """As observed: some may be wrong."""
    indices: Tensor
    """Each image's row in the training set, for per-sample state."""
    progress: float
    """How far through its pass the batch lies, between 0 and 1."""

    @property
    def images(self) -> Tensor:
        """The first view."""
        return self.views[0]


class Images(ABC):
    """Square images, each stored with a `margin` on every side that views may shift into sight, and that is cut off
    after them.
    """

    is_resident: ClassVar[bool] = False
    """Whether fetching needs no host work, as a static step requires."""

    def __init__(
        self, shape: tuple[int, ...], margin: int, mean: Sequence[float], std: Sequence[float], device: torch.device
    ) -> None:
        self._scale = 1 / (255 * torch.tensor(std, device=device))
        self._offset = -torch.tensor(mean, device=device) / torch.tensor(std, device=device)
        self._count, side, _, self.channels = shape
        self.margin, self.size, self.device = margin, side - 2 * margin, device

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def _fetch(self, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        """Each group's bytes on the device, shaped (count, height, width, channels)."""

    def draw(self, groups: Sequence[Tensor], views: Sequence[View], random: torch.Generator) -> Iterator[list[Tensor]]:
        """For each group of indices, every view of its images, normalised and channels-last."""
        batched_views = list(filter(is_batched_view, views))
        chunk_size = CHUNK_PIXELS[self.device.type] // (len(groups[0]) * self.size**2) if len(groups) > 1 else 1
        if self.is_resident and chunk_size > 1 and len(batched_views) == len(views):
            for start in range(0, len(groups), chunk_size):
                yield from self._draw_chunk(groups[start : start + chunk_size], batched_views, random)
        else:
            for images in self._fetch(groups):
                yield [self._normalise(view(images.permute(0, 3, 1, 2), random)) for view in views]

    def _draw_chunk(
        self, groups: Sequence[Tensor], views: Sequence[BatchedView], rng: torch.Generator
    ) -> Iterator[list[Tensor]]:
        """Augment all `groups` in one call per view, with the draws that one call per group would make."""
        sizes = [len(group) for group in groups]
        draws = [[view.draw(size, rng) for view in views] for size in sizes]
        images = next(self._fetch([torch.cat(list(groups))])).permute(0, 3, 1, 2)
        outputs = [
            self._normalise(view.apply(images, torch.cat(view_draws))).split(sizes)
            for view, *view_draws in zip(views, *draws, strict=True)
        ]
        return map(list, zip(*outputs, strict=True))

    def draw_batch(self, indices: Tensor, view: View, create_rng: Callable[[], torch.Generator]) -> Tensor:
        """Return one view of the images at `indices`. With a `BatchedView`, a static step can call this."""
        if not is_batched_view(view):
            return next(self.draw([indices], [view], create_rng()))[0]
        count = len(indices)
        draws = compute_on_host(lambda: view.draw(count, create_rng()))
        return self._normalise(view.apply(next(self._fetch([indices])).permute(0, 3, 1, 2), draws))

    def in_order(self, rows: Tensor | None = None) -> Iterator[Tensor]:
        """All the images, or those of `rows`, not augmented."""
        rows = torch.arange(len(self), device=self.device) if rows is None else rows
        count = min(PLAIN_BATCH[self.device.type], max(1, PLAIN_PIXELS[self.device.type] // self.size**2))
        return (images for (images,) in self.draw(rows.split(count), [plain], torch.Generator()))

    def pixels(self, rows: Tensor) -> NDArray[np.uint8]:
        """The stored bytes, margin and all."""
        (images,) = self._fetch([rows.to(self.device)])
        return images.cpu().numpy()

    def _normalise(self, images: Tensor) -> Tensor:
        """Cut off the margin of (count, channels, height, width) `images`, and scale them."""
        inside = slice(self.margin, -self.margin or None)
        images = images[..., inside, inside]
        count, channels, height, width = images.shape
        # Whole pixel rows vectorise; three channels at a time do not.
        rows = images.permute(0, 2, 3, 1).reshape(count, height, width * channels).float()
        rows = torch.addcmul(self._offset.repeat(width), rows, self._scale.repeat(width))
        return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


class ResidentImages(Images):
    """Kept on the device."""

    is_resident = True

    def __init__(
        self,
        pixels: NDArray[np.uint8],
        mean: Sequence[float],
        std: Sequence[float],
        device: torch.device,
        margin: int = 0,
    ) -> None:
        super().__init__(pixels.shape, margin, mean, std, device)
        self._pixels = torch.from_numpy(np.ascontiguousarray(pixels)).to(device)

    def _fetch(self, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self._pixels.index_select(0, indices) for indices in groups)


class MappedImages(Images):
    """Kept in memory-mapped files, which may be larger than the device's memory or the host's."""

    def __init__(
        self, pixels: CachedRows, mean: Sequence[float], std: Sequence[float], device: torch.device, margin: int
    ) -> None:
        super().__init__(pixels.shape, margin, mean, std, device)
        self._pixels = pixels

    def _fetch(self, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        rows = [group.cpu().numpy() for group in groups]  # all now: later, each would wait for the device
        return (torch.from_numpy(self._pixels[group]).to(self.device) for group in rows)


def split_for_training(indices: Tensor, batch_size: int) -> list[Tensor]:
    """Batches that cover every index. A lone last sample joins the batch before it, since batch norm needs two."""
    groups = list(indices.split(batch_size)) if len(indices) else []
    if len(groups) > 1 and len(groups[-1]) == 1:
        groups[-2:] = [torch.cat(groups[-2:])]
    return groups
