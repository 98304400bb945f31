"""The optimisers' parameters and learning-rate schedules."""

import math
from typing import Literal

from pydantic import Field

from fslbench.params import Params

Algorithm = Literal["sgd", "adam", "adamw"]
WARM_UP = 0.1
DEFAULT_MOMENTUM = 0.9


def _is_null(value: object) -> bool:
    return value is None


class ScheduledParams(Params):
    """What every optimiser needs. The protocol's budget supplies the values that a method's preset leaves open."""

    epochs: int = Field(60, ge=1, le=100_000)
    """Passes over the training set, or rounds of episodes."""
    lr: float = Field(0.1, gt=0)
    """The highest learning rate."""
    weight_decay: float = Field(5e-4, ge=0)
    """The L2 penalty on every parameter; with adamw, the decoupled weight decay."""
    schedule: Literal["triangle", "steps", "cosine"] = "triangle"
    """triangle: up for a tenth of the run, then down to 0. steps: constant, with drops. cosine: with restarts."""
    lr_drop_every: int = Field(50, ge=1)
    """Epochs between drops, or between the cosine's restarts."""
    lr_drop_factor: float = Field(0.5, gt=0, le=1)
    """What each drop multiplies the learning rate by, or the share of it that the cosine falls to."""
    optimiser: Algorithm | None = Field(None, exclude_if=_is_null)
    """sgd, adam or adamw; set lr to suit it. null: the method's own."""
    max_gradient_norm: float | None = Field(None, gt=0, exclude_if=_is_null)
    """The total norm that gradients are clipped to. null: no clipping."""

    def get_momentum(self, algorithm: str, epoch: float) -> float:
        """Return SGD's momentum, or Adam's beta1, at a fractional epoch. If only one is a field, it serves as both."""
        names = ("momentum", "beta1") if algorithm == "sgd" else ("beta1", "momentum")
        return next((getattr(self, name) for name in names if hasattr(self, name)), DEFAULT_MOMENTUM)

    def scheduled_lr(self, epoch: float) -> float:
        """The rate at a fractional epoch. Override it for a schedule of your own."""
        drops, phase = divmod(epoch / self.lr_drop_every, 1)
        if self.schedule == "steps":
            return self.lr * self.lr_drop_factor**drops
        if self.schedule == "cosine":
            return self.lr * (1 - (1 - self.lr_drop_factor) * (1 - math.cos(math.pi * phase)) / 2)
        done = epoch / self.epochs
        return self.lr * max(0.0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))


class SgdParams(ScheduledParams):
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's beta1."""
    nesterov: bool = True
    """Whether SGD's momentum is Nesterov's."""


class AdamParams(ScheduledParams):
    beta1: float = Field(0.5, ge=0, lt=1)
    """Adam's beta1, or SGD's momentum."""


class TrainingParams(SgdParams):
    """How a network is trained on batches of images."""

    batch_size: int = Field(128, ge=2, le=1_000_000)
    """Images a step."""


def ramp(done: float) -> float:
    """The Gaussian ramp-up of mean-teacher methods: nearly 0 at 0, and 1 from 1 on."""
    return math.exp(-5 * (1 - min(done, 1)) ** 2)
