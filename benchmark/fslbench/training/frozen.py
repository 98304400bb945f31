"""A frozen backbone's features, served in place of images."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fslbench.errors import Diverged, UserError
from fslbench.training.adapted import LENGTH
from fslbench.training.augment import Identity, ShiftAndFlip, View
from fslbench.training.backbones import Backbone
from fslbench.training.batches import Images
from fslbench.training.network import Network
from fslbench.training.runtime import Runtime

PLAIN_BATCH = 4096


class Extractor:
    """A frozen backbone. Its features all have one length."""

    def __init__(self, backbone: type[Backbone], channels: int, size: int, runtime: Runtime) -> None:
        with torch.random.fork_rng(devices=[]):
            self._network = Network(backbone(channels, size), 0, runtime).eval()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        features = self._network.features(images)
        if not features.isfinite().all():
            raise Diverged("the frozen backbone's features are not finite; check its weights")
        return LENGTH * functional.normalize(features)


class FeatureImages(Images):
    """Each "image" is a vector. The weak view leaves it as it is, and no other is possible."""

    is_resident = True

    def __init__(
        self, features: NDArray[np.float32], device: torch.device, pixels: Callable[[Tensor], NDArray[np.uint8]]
    ) -> None:
        super().__init__((len(features), 1, 1, features.shape[1]), 0, [0], [1], device)
        self._features, self._pixels = torch.from_numpy(features).to(device), pixels

    def _fetch(self, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self._features.index_select(0, rows) for rows in groups)

    def draw(self, groups: Sequence[Tensor], views: Sequence[View], random: torch.Generator) -> Iterator[list[Tensor]]:
        if not all(isinstance(view, Identity | ShiftAndFlip) for view in views):
            raise UserError(
                "the method augments pixels, and a frozen backbone gives only features; leave out --frozen, and add "
                "'pixels' to the method's `needs`"
            )
        return ([features, *(features.clone() for _ in views[1:])] for features in self._fetch(groups))

    def draw_batch(self, indices: Tensor, view: View, create_rng: Callable[[], torch.Generator]) -> Tensor:
        return next(self.draw([indices], [view], torch.Generator()))[0]

    def in_order(self, rows: Tensor | None = None) -> Iterator[Tensor]:
        return self._fetch((torch.arange(len(self), device=self.device) if rows is None else rows).split(PLAIN_BATCH))

    def pixels(self, rows: Tensor) -> NDArray[np.uint8]:
        return self._pixels(rows)
