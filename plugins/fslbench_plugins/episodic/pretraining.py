"""Ordinary classification of the base classes, which SimpleShot and Baseline++ start from."""

from itertools import count, islice
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fslbench import (
    AdamParams,
    Augmentation,
    Batch,
    EpisodicMethod,
    Optimiser,
    Range,
    TrainingParams,
    prototype_scores,
    run_step,
)


class PretrainingParams(TrainingParams, AdamParams):
    optimiser: Literal["sgd", "adam", "adamw"] = "sgd"
    """sgd uses momentum and nesterov; adam and adamw use beta1."""
    epoch_images: int = Field(0, ge=0, le=100_000_000)
    """Images an epoch, in as many passes as that takes. 0 is one pass."""
    augment: Augmentation = "shift"
    """shift: by a sixteenth of the side, and mirror. crop: a resized crop, colour jitter, and mirror."""
    lr_drops: tuple[float, ...] = ()
    """The shares of the training at which the learning rate drops. If any is given, `schedule` is not used."""

    def scheduled_lr(self, epoch: float) -> float:
        if not self.lr_drops:
            return super().scheduled_lr(epoch)
        return self.lr * self.lr_drop_factor ** sum(epoch >= share * self.epochs for share in self.lr_drops)


class Pretraining(EpisodicMethod):
    """Cross-entropy on the base classes. The epoch is chosen by the nearest mean of unit-length features."""

    name = "pretraining"
    static_steps = True
    Params: ClassVar[type[PretrainingParams]] = PretrainingParams
    space = {"lr": Range(1e-3, 0.5, log=True), "weight_decay": Range(1e-5, 1e-2, log=True)}

    def setup(self) -> None:
        self.network = self.task.network()
        self.build_head()
        self.optimiser = Optimiser(self.network.parameters(), self.params)

    def build_head(self) -> None:
        """The network comes with a linear one."""

    def train_epoch(self, epoch: int) -> None:
        steps = -(-(self.params.epoch_images or len(self.task)) // self.params.batch_size)
        views = [self.task.view(self.params.augment)]
        batches = (batch for _ in count() for batch in self.task.batches(self.params.batch_size, views=views))
        for step, batch in enumerate(islice(batches, steps)):
            run_step(self.train_on_batch, batch, epoch + (step + 0.5) / steps)

    def train_on_batch(self, batch: Batch, epoch: float) -> None:
        loss = functional.cross_entropy(self.network(batch.images), batch.labels)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss)

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        return prototype_scores(functional.normalize(queries, dim=-1), functional.normalize(support, dim=-1).mean(2))
