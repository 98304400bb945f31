from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fslbench import (
    Batch,
    NoisyLabelMethod,
    Optimiser,
    Range,
    TrainingParams,
    plain,
    run_step,
    select_branch,
    small_loss,
)


def exchanged_loss(first: Tensor, second: Tensor, dropped: float) -> Tensor:
    """From both networks' losses by sample: each one's mean over the samples that the other finds easiest."""
    return first[small_loss(second.detach(), dropped)].mean() + second[small_loss(first.detach(), dropped)].mean()


class CoTeaching(NoisyLabelMethod):
    """Co-teaching: two networks, each trained on the part of the batch that the other finds easiest."""

    class Params(TrainingParams):
        forget_rate: float | None = Field(None, ge=0, le=1)
        """The share of each batch to drop. null: the true noise rate, which the record declares as an oracle."""
        forget_epochs: float = Field(9, gt=0)
        """The epoch, counted from 0, at which the dropped share reaches that rate."""
        optimiser: Literal["sgd", "adam", "adamw"] = "adam"
        """adam (the paper's) and adamw follow the paper's schedule, and sgd follows `schedule`."""
        decay_from: int = Field(80, ge=0)
        """The epoch at which Adam's learning rate starts to decay linearly to 0, and its beta1 drops to 0.1."""
        augment: bool = False
        """Whether to shift and flip the images, which the paper does not."""
        ensemble: bool = False
        """Score the mean of both networks' logits, instead of the first network's."""

        def scheduled_lr(self, epoch: float) -> float:
            if self.optimiser == "sgd":
                return super().scheduled_lr(epoch)
            if epoch < self.decay_from:
                return self.lr
            return self.lr * (self.epochs - int(epoch)) / (self.epochs - self.decay_from)

        def get_momentum(self, algorithm: str, epoch: float) -> float:
            return 0.1 if algorithm != "sgd" and epoch >= self.decay_from else self.momentum

    name = "coteaching"
    citation = "Han et al. 2018"
    static_steps = True
    presets = {
        "quick": {"optimiser": "sgd", "augment": True, "weight_decay": 2e-3, "forget_epochs": 15},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 1e-2},
        "standard": {"optimiser": "sgd", "augment": True, "forget_epochs": 10},
        "paper": {"epochs": 200, "lr": 1e-3, "weight_decay": 0},
        "paper:cifar100*": {"decay_from": 100},
        "paper:clothing1m": {"epochs": 80, "lr": 0.002, "weight_decay": 1e-3},
        "*:clothing1m": {"forget_rate": 0.4, "optimiser": "sgd", "augment": True},
    }
    space = {**NoisyLabelMethod.space, "forget_epochs": Range(3, 30, log=True)}

    @classmethod
    def oracles_for(cls, params: Any) -> tuple[str, ...]:
        return ("noise-rate",) if params.forget_rate is None else ()

    def setup(self) -> None:
        self.networks = nn.ModuleList([self.task.network(), self.task.network()])
        # Each weight is updated independently, so one optimiser serves both networks.
        self.optimiser = Optimiser(self.networks.parameters(), self.params)

    def train_epoch(self, epoch: int) -> None:
        for batch in self.task.batches(self.params.batch_size, views=None if self.params.augment else [plain]):
            run_step(self.train_step, batch, epoch + batch.progress)

    def get_dropped_fraction(self, epoch: float) -> float:
        params = self.params
        rate = self.task.oracle("noise-rate") if params.forget_rate is None else params.forget_rate
        return rate * min(int(epoch) / params.forget_epochs, 1)

    def train_step(self, batch: Batch, epoch: float) -> None:
        dropped = select_branch(self.get_dropped_fraction, epoch)
        first, second = (cross_entropy(net(batch.images), batch.labels, reduction="none") for net in self.networks)
        loss = exchanged_loss(first, second, dropped)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss / 2, dropped_share=dropped)

    def predict(self, images: Tensor) -> Tensor:
        first, second = self.networks
        return (first(images) + second(images)) / 2 if self.params.ensemble else first(images)

    def trust(self) -> Tensor:
        """The loss by which the networks select, as a probability."""
        return (-torch.stack([self.label_losses(network) for network in self.networks]).mean(dim=0)).exp()
