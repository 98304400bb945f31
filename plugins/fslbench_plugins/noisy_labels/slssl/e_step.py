"""The E-step: learn to agree with a teacher even after a step on corrupted labels."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fslbench import (
    Batch,
    NoisyLabelMethod,
    Range,
    Scalar,
    VirtualStep,
    call_after_step,
    compute_on_host,
    forward_corrected_loss,
    kl_terms,
)
from fslbench_plugins.noisy_labels.meta_teacher import MetaTeacher
from fslbench_plugins.noisy_labels.slssl.corruption import corrupt, draw_pairs
from fslbench_plugins.noisy_labels.slssl.transition import TransitionEstimate

LOPSIDED = {"transition_momentum": 0.99, "transition_sharpness": 5, "weight_decay": 4e-3}


def full_and_partial_kl(teacher_logits: Tensor, logits: Tensor, pair: Tensor) -> tuple[Tensor, Tensor]:
    """K, and P: the same without the two classes that the corruption touched. P may be negative."""
    by_class = kl_terms(teacher_logits, logits).mean(dim=0)
    full = by_class.sum()
    return full, full - (by_class * torch.zeros_like(by_class).index_fill_(0, pair, 1)).sum()


class SlsslE(MetaTeacher):
    """SLSSL's E-step alone: partial-KL consistency, and forward correction by the noise matrix that it reveals."""

    class Params(MetaTeacher.Params):
        transition_momentum: float = Field(0.99, ge=0, le=1)
        """beta: the share of the noise matrix that each epoch keeps. At 1 there is no correction."""
        transition_sharpness: float = Field(20, ge=0)
        """tau: how strongly a small divergence counts as evidence of noise."""
        centre_divergence: bool = False
        """Take each batch's teacher-student gap out of K and put the epoch's mean gap back: less variance."""

    name = "slssl-e"
    citation = "Lin 2023, chapter 5"
    static_steps = True
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "quick": {
            "corruptions": 1,
            "consistency": 0.12,
            "delay_epochs": 1,
            "ramp_epochs": 4,
            "centre_divergence": True,
            "transition_momentum": 0.96,
            "transition_sharpness": 3,
            "weight_decay": 2.2e-3,
        },
        # A matrix as flat as that preset's lets a class be swallowed by the one that it is mistaken for.
        "quick:*-asym*": LOPSIDED,
        "quick:*-pair*": LOPSIDED,
        "quick:cifar100*": {"weight_decay": 4e-3},  # too few pairs are drawn for the matrix to move
        "quick:digits-*": {"lr": 0.2, "weight_decay": 2e-2},
        "standard": {
            "corruptions": 1,
            "consistency": 0.12,
            "delay_epochs": 1,
            "ramp_epochs": 4,
            "centre_divergence": True,
            "transition_momentum": 0.95,
            "transition_sharpness": 3,
            "weight_decay": 1e-3,
        },
        "standard:*-asym*": {**LOPSIDED, "weight_decay": 2e-3},
        "standard:*-pair*": {**LOPSIDED, "weight_decay": 2e-3},
        "paper:clothing1m": {"inner_lr": 0.02, "delay_epochs": 0.5, "ramp_epochs": 2, "teacher_epochs": 1},
    }
    space = {
        **NoisyLabelMethod.space,
        "consistency": Range(0.03, 2, log=True),
        "transition_momentum": Range(0.9, 0.995),
        "transition_sharpness": Range(2, 40, log=True),
    }

    def setup(self) -> None:
        super().setup()
        self.transition = TransitionEstimate(self.task.classes, self.task.device)

    def train_epoch(self, epoch: int) -> None:
        super().train_epoch(epoch)
        momentum = self.params.transition_momentum if epoch >= self.params.ramp_epochs else 1
        self.transition.end_epoch(self.params.transition_sharpness, momentum)
        self.log(transition_diagonal=self.transition.matrix.diagonal().mean())

    def add_consistency_gradient(self, step: VirtualStep, target: Tensor, batch: Batch, weight: Scalar) -> None:
        params = self.params
        baseline = params.centre_divergence * kl_terms(target, step.logits.detach()).sum(dim=1).mean()
        pairs = compute_on_host(draw_pairs, params.corruptions, self.task.classes, False)
        for pair in pairs.to(self.task.device, non_blocking=True):
            full, partial = full_and_partial_kl(target, self.after_step(step, corrupt(batch.labels, pair)), pair)
            (weight * partial).backward(retain_graph=params.second_order)
            call_after_step(self.transition.observe, pair, full.detach(), baseline)
            self.log(partial_kl=partial)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        losses = forward_corrected_loss(logits, batch.labels, self.transition.matrix)
        return (self.sample_weights(batch) * losses).mean()

    def sample_weights(self, batch: Batch) -> Tensor | float:
        return 1.0

    def transition_matrix(self) -> Tensor:
        return self.transition.matrix
