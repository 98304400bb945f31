from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from fslbench import (
    Batch,
    NoisyLabelMethod,
    Range,
    Scalar,
    Stage,
    VirtualStep,
    compute_on_host,
    kl_terms,
    ramp,
    run_step,
)
from fslbench_plugins.noisy_labels.ce import CrossEntropy
from fslbench_plugins.noisy_labels.meta_teacher import MetaTeacher


def nearest_neighbours(features: Tensor, count: int) -> Tensor:
    """For each sample, the positions of up to `count` nearest others in the batch."""
    distances = torch.cdist(features, features).fill_diagonal_(torch.inf)
    return distances.topk(max(1, min(count, len(features) - 1)), largest=False).indices


def draw_transfers(batch_size: int, neighbour_count: int, fraction: float) -> Tensor:
    """Return (2, count) indices: `fraction` of a batch's samples, and for each the rank of one neighbour."""
    chosen = torch.randperm(batch_size)[: int(fraction * batch_size)]
    return torch.stack([chosen, torch.randint(neighbour_count, chosen.shape)])


def transfer_labels(labels: Tensor, neighbours: Tensor, share: float) -> Tensor:
    """That share of the samples each takes the original label of one of its neighbours."""
    chosen, ranks = compute_on_host(draw_transfers, *neighbours.shape, share).to(labels.device, non_blocking=True)
    return labels.index_put((chosen,), labels[neighbours[chosen, ranks]])


class Mlnt(MetaTeacher):
    """MLNT: stay close to a teacher after a virtual step on labels taken from neighbours; later rounds filter."""

    class Params(MetaTeacher.Params):
        feature_epochs: int = Field(120, ge=1, le=100_000)
        """Epochs for the cross-entropy model in whose features neighbours are found."""
        neighbours: int = Field(10, ge=1)
        """How many nearest samples in the batch may give their label."""
        transfer_share: float = Field(0.5, ge=0, le=1)
        """The share of a batch that takes a neighbour's label."""
        rounds: int = Field(1, ge=1, le=10)
        """Each further round starts afresh, with the last one's best model as its mentor."""
        mentor_threshold: float = Field(0.5, ge=0, lt=1)
        """A later round keeps the samples to whose label the mentor gives more than this probability."""
        teacher_share: float = Field(0.5, ge=0, le=1)
        """The teacher's share of a later round's target, once ramped up; the rest is the mentor's."""

    name = "mlnt"
    citation = "Li, Wong, Zhao and Kankanhalli 2019"
    static_steps = True
    presets = {
        "quick": {
            "epochs": 30,
            "weight_decay": 3e-3,
            "corruptions": 1,
            "inner_lr": 0.2,
            "consistency": 2,
            "delay_epochs": 1,
            "ramp_epochs": 4,
            "teacher_epochs": 2,
            "feature_epochs": 20,
            "rounds": 2,
            "mentor_threshold": 0.15,
        },
        **{f"{budget}:cifar100*": {"mentor_threshold": 0.02} for budget in ("quick", "standard")},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 2e-2},
        "standard": {
            "epochs": 25,
            "weight_decay": 1e-3,
            "corruptions": 1,
            "inner_lr": 0.2,
            "consistency": 2,
            "delay_epochs": 1,
            "ramp_epochs": 4,
            "teacher_epochs": 2,
            "feature_epochs": 25,
            "rounds": 2,
            "mentor_threshold": 0.15,
        },
        "paper": {
            "epochs": 120,
            "lr": 0.2,
            "weight_decay": 1e-4,
            "lr_drop_every": 80,
            "lr_drop_factor": 0.1,
            "inner_lr": 0.2,
        },
        "paper:clothing1m": {
            "epochs": 31,
            "lr": 8e-4,
            "weight_decay": 1e-3,
            "inner_lr": 0.02,
            "consistency": 1,
            "delay_epochs": 0.5,
            "ramp_epochs": 2,
            "teacher_epochs": 1,
            "feature_epochs": 94,
            "rounds": 3,
            "mentor_threshold": 0.3,
        },
    }
    space = {
        **NoisyLabelMethod.space,
        "consistency": Range(0.1, 20, log=True),
        "inner_lr": Range(0.02, 0.4, log=True),
        "mentor_threshold": Range(0.01, 0.5, log=True),
    }

    @classmethod
    def stages(cls, params: Any) -> Mapping[str, Stage]:
        stages = {"features": Stage(CrossEntropy, {"epochs": params.feature_epochs})}
        if params.rounds > 1:
            stages["mentor"] = Stage(cls, {**dict(params), "rounds": params.rounds - 1}, select="best")
        return stages

    def setup(self) -> None:
        super().setup()
        self.kept = torch.ones_like(self.task.labels, dtype=torch.bool)
        self._epoch_steps = super().steps(1)

    def train_epoch(self, epoch: int) -> None:
        if epoch == 0 and "mentor" in self.earlier:
            self.kept = self.earlier["mentor"].trust() > self.params.mentor_threshold
        drawn = self.task.draw()
        rows = drawn[self.kept[drawn]]
        self.log(kept_share=len(rows) / len(drawn), fallback=len(rows) < 2)
        rows = drawn if len(rows) < 2 else rows
        self._epoch_steps = -(-len(rows) // self.params.batch_size)
        for batch in self.task.batches(self.params.batch_size, rows):
            run_step(self.train_step, batch, epoch + batch.progress)

    def steps(self, epochs: float) -> float:
        return epochs * self._epoch_steps

    def get_teacher_fraction(self, epoch: float) -> float:
        return self.params.teacher_share * ramp(epoch / self.params.ramp_epochs)

    @torch.no_grad()
    def target(self, batch: Batch, epoch: float) -> Tensor:
        logits = super().target(batch, epoch)
        if "mentor" not in self.earlier:
            return logits
        share = compute_on_host(self.get_teacher_fraction, epoch)
        mixed = torch.lerp(self.earlier["mentor"].predict(batch.images).softmax(dim=1), logits.softmax(dim=1), share)
        return mixed.clamp(min=1e-30).log()

    def add_consistency_gradient(self, step: VirtualStep, target: Tensor, batch: Batch, weight: Scalar) -> None:
        params = self.params
        with torch.no_grad():
            features = self.earlier["features"].network.features(batch.images)
        neighbours = nearest_neighbours(features, params.neighbours)
        for _ in range(params.corruptions):
            logits = self.after_step(step, transfer_labels(batch.labels, neighbours, params.transfer_share))
            divergence = kl_terms(target, logits).mean()  # over classes too, as in the authors' code
            (weight * divergence).backward(retain_graph=params.second_order)
            self.log(meta_loss=divergence)

    def trust(self) -> Tensor:
        return (-self.label_losses(self.predict)).exp()
