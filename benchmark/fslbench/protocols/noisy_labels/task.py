"""What a noisy-label method is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from fslbench.protocols.base import Setting
from fslbench.protocols.task import Task
from fslbench.training.augment import View
from fslbench.training.batches import Batch, Images, split_for_training
from fslbench.training.network import Network


class NoisyLabelTask(Task):
    """Training images with their observed labels. It holds no true label, and no validation or test data."""

    def __init__(
        self,
        setting: Setting,
        oracles: Mapping[str, Any],
        images: Images,
        labels: Tensor,
        classes: int,
        weak: View,
        epochs: int,
        balanced_draw: int | None = None,
    ) -> None:
        super().__init__(setting, oracles)
        self.labels, self.classes, self.weak = labels, classes, weak
        self._images, self._epochs = images, epochs
        self._class_limit = None if balanced_draw is None else -(-balanced_draw // classes)
        self.epoch_size = int(labels.bincount().clamp(max=self._class_limit or len(labels)).sum())
        """How many images `draw` gives."""

    def __len__(self) -> int:
        return len(self.labels)

    def network(self, outputs: int | None = None) -> Network:
        """A fresh network on the run's backbone. The n-th one starts from the same weights for every method.

        Its head scores each class, or has so many `outputs`. With 0 there is none.
        """
        outputs = self.classes if outputs is None else outputs
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.next_seed("network"))
            body = self._setting.backbone(self._images.channels, self._images.size)
            return Network(body, outputs, self.runtime, planned_images=self._epochs * self.epoch_size)

    def draw(self) -> Tensor:
        """The rows for one epoch: all of them, or, where the protocol says so, a fresh class-balanced sample."""
        if self._class_limit is None:
            return torch.arange(len(self), device=self.device)
        shuffled = torch.randperm(len(self), generator=self.generator("draw")).to(self.device)
        labels = self.labels[shuffled]
        return torch.cat([shuffled[labels == label][: self._class_limit] for label in range(self.classes)]).sort()[0]

    def batches(
        self, batch_size: int, indices: Tensor | None = None, views: Sequence[View] | None = None
    ) -> Iterator[Batch]:
        """One shuffled pass over `draw()`, or over `indices` (rows, or a mask). The default view is `weak`."""
        random = self.generator("batches")
        rows = self.draw() if indices is None else self._rows(indices)
        groups = split_for_training(rows[torch.randperm(len(rows), generator=random).to(self.device)], batch_size)
        drawn = self._images.draw(groups, views or [self.weak], random)
        for step, (group, images) in enumerate(zip(groups, drawn, strict=True)):
            with self._suspend_tuning_if(len(group) != batch_size):
                yield Batch(tuple(images), self.labels[group], group, progress=(step + 0.5) / len(groups))

    @torch.no_grad()
    def apply(self, function: Callable[[Tensor], Tensor], indices: Tensor | None = None) -> Tensor:
        """`function` of every training image, or of `indices`, in order and not augmented.

        Put networks in evaluation mode first.
        """
        rows = None if indices is None else self._rows(indices)
        outputs, batch_size = [], 0
        for images in self._images.in_order(rows):
            batch_size = batch_size or len(images)
            with self._suspend_tuning_if(len(images) != batch_size):
                outputs.append(function(images))
        return torch.cat(outputs)

    def _suspend_tuning_if(self, is_ragged: bool) -> AbstractContextManager[None]:
        """Return the context for a batch. The size of a ragged one is too rare to autotune, compile or capture."""
        return self.runtime.suspend_tuning() if is_ragged else nullcontext()

    def _rows(self, indices: Tensor) -> Tensor:
        return torch.arange(len(self), device=self.device)[indices]
