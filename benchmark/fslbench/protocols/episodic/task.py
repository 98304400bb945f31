"""What an episodic method is given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fslbench.datasets.episodes import ClassIndex, Sampling, distinct
from fslbench.datasets.support_noise import corrupted
from fslbench.errors import UserError
from fslbench.protocols.base import Setting
from fslbench.protocols.noisy_labels.task import NoisyLabelTask
from fslbench.protocols.task import Task
from fslbench.static_steps import compute_on_host
from fslbench.training.augment import ShiftAndFlip, View, plain
from fslbench.training.batches import Images
from fslbench.training.jitter import CropAndJitter

Augmentation = Literal["none", "shift", "crop"]
SHIFT = 1 / 16  # of the image's side, where it has no margin to shift into


@dataclass(frozen=True)
class EpisodeBatch:
    """The episodes of one training step, as rows of the base images."""

    support: Tensor
    """Shaped (episodes, ways, shots)."""
    queries: Tensor
    """Shaped (episodes, ways x queries), class after class."""
    labels: Tensor
    """Each query's place among the ways, the same in every episode. As observed: some may be wrong."""
    planted: Tensor
    """Shaped like `support`: the wrong ones that the method's own `Sampling` asked for."""
    progress: float
    """How far through its epoch the step lies, between 0 and 1."""

    @property
    def rows(self) -> Tensor:
        """All the supports, then all the queries."""
        return torch.cat([self.support.flatten(), self.queries.flatten()])

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Images or features in the order of `rows`, shaped like `support` and `queries`."""
        support, queries = values.split([self.support.numel(), self.queries.numel()])
        return support.unflatten(0, self.support.shape), queries.unflatten(0, self.queries.shape)


class Pool:
    """Images without labels."""

    def __init__(self, task: Task, images: Images) -> None:
        self._task, self._images = task, images

    def __len__(self) -> int:
        return len(self._images)

    def draw(self, count: int, size: int) -> Tensor:
        """`count` sets of `size` different rows."""
        if size > len(self):
            raise UserError(f"the method asks for {size} unlabelled images at once, and the pool has {len(self)}")
        return compute_on_host(self._draw_indices, count, size).to(self._task.device, non_blocking=True)

    def _draw_indices(self, count: int, size: int) -> Tensor:
        rng = np.random.default_rng(self._task.next_seed("pool"))
        return torch.from_numpy(distinct(rng, np.full(count, len(self)), size))

    def images(self, rows: Tensor, view: View = plain) -> Tensor:
        return self._images.draw_batch(rows, view, lambda: self._task.generator("pool views"))


class EpisodicTask(NoisyLabelTask):
    """Base images with their observed labels. It holds no true label, and no image that is scored."""

    def __init__(
        self,
        setting: Setting,
        oracles: Mapping[str, Any],
        images: Images,
        labels: Tensor,
        names: Sequence[str],
        mirror: bool,
        epochs: int,
        pool: Images,
    ) -> None:
        weak = ShiftAndFlip(images.margin or max(1, round(SHIFT * images.size)), mirror)
        super().__init__(setting, oracles, images, labels, len(names), weak, epochs)
        self.mirror, self._names = mirror, names
        self.supports_replay = images.is_resident and pool.is_resident
        self.unlabelled = Pool(self, pool)
        """The protocol's pool. Where it names none, the base images."""

    def view(self, name: Augmentation) -> View:
        views: dict[str, View] = {"none": plain, "shift": self.weak, "crop": CropAndJitter(mirror=self.mirror)}
        return views[name]

    def images(self, rows: Tensor, view: View = plain) -> Tensor:
        """Base images, normalised."""
        return self._images.draw_batch(rows, view, lambda: self.generator("views"))

    def episodes(
        self,
        count: int,
        sampling: Sampling,
        together: int = 1,
        supports_among: Tensor | None = None,
        queries_among: Tensor | None = None,
    ) -> Iterator[EpisodeBatch]:
        """`count` episodes by the observed labels, `together` in a batch. The masks limit which rows may serve."""
        labels, random = self.labels.cpu().numpy(), np.random.default_rng(self.next_seed("episodes"))

        def index(among: Tensor | None) -> ClassIndex:
            return ClassIndex(labels, self._names, "base", None if among is None else among.cpu().numpy())

        supports = index(supports_among)
        clean = supports.draw(
            random, sampling, count, None if queries_among is supports_among else index(queries_among)
        )
        support = corrupted(random, supports, sampling, clean).support
        parts = (support, clean.queries.reshape(count, -1), support != clean.support)
        steps = list(zip(*(torch.tensor(part, device=self.device).split(together) for part in parts), strict=True))
        places = torch.arange(sampling.ways).repeat_interleave(sampling.queries).to(self.device)
        for step, (support_rows, query_rows, planted) in enumerate(steps):
            yield EpisodeBatch(support_rows, query_rows, places, planted, progress=(step + 0.5) / len(steps))
