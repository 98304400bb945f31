from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from fslbench import Batch, NoisyLabelMethod, Range, Stage, TrainingParams, forward_corrected_loss
from fslbench_plugins.noisy_labels.ce import CrossEntropy


def anchor_estimate(probabilities: Tensor, percentile: float) -> Tensor:
    """Row i is the prediction for class i's anchor: the image likeliest to be an i, strictly below the percentile."""
    candidates = probabilities
    if percentile < 100:
        limits = torch.stack([p.quantile(percentile / 100, interpolation="higher") for p in probabilities.T])
        candidates = probabilities.masked_fill(probabilities >= limits, -1)
    rows = probabilities[candidates.argmax(dim=0)].clamp(min=1e-12)  # an empty column would make a label impossible
    return rows / rows.sum(dim=1, keepdim=True)


class ForwardCorrection(NoisyLabelMethod):
    """Forward correction: pass predictions through the noise matrix before comparing them with the labels."""

    class Params(TrainingParams):
        matrix: Literal["estimated", "oracle"] = "estimated"
        """estimated: from a cross-entropy model's anchor images. oracle: the true one, which the record declares."""
        estimate_epochs: int = Field(300, ge=1, le=100_000)
        """Epochs for that cross-entropy model."""
        estimate_from: Literal["best", "last"] = "best"
        """Its best epoch on validation data, or its last."""
        anchor_percentile: float = Field(97, gt=0, le=100)
        """An anchor is the likeliest image below this percentile; at 100, the likeliest of all."""

    name = "f-correction"
    citation = "Patrini, Rozza, Menon, Nock and Qu 2017"
    static_steps = True
    presets = {
        "*:cifar100*": {"anchor_percentile": 100},
        "quick": {"weight_decay": 2e-3, "estimate_epochs": 20},
        "quick:cifar10[-n]*": {"weight_decay": 5e-3, "estimate_epochs": 60, "anchor_percentile": 99},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 2e-2},
        "standard": {"weight_decay": 2e-3, "estimate_epochs": 25},
        "paper:clothing1m": {**CrossEntropy.presets["paper:clothing1m"], "estimate_epochs": 94},
    }
    space = {**NoisyLabelMethod.space, "anchor_percentile": Range(90, 100)}

    @classmethod
    def oracles_for(cls, params: Any) -> tuple[str, ...]:
        return ("transition-matrix",) if params.matrix == "oracle" else ()

    @classmethod
    def stages(cls, params: Any) -> Mapping[str, Stage]:
        first = Stage(CrossEntropy, {"epochs": params.estimate_epochs}, params.estimate_from)
        return {} if params.matrix == "oracle" else {"first": first}

    def setup(self) -> None:
        super().setup()
        if self.params.matrix == "oracle":
            self.matrix = self.task.oracle("transition-matrix").clamp(min=1e-12)
        else:
            probabilities = self.task.apply(self.earlier["first"].predict, self.task.draw()).softmax(dim=1)
            self.matrix = anchor_estimate(probabilities, self.params.anchor_percentile)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return forward_corrected_loss(logits, batch.labels, self.matrix).mean()

    def trust(self) -> Tensor:
        """The posterior that the true class is the observed one."""
        labels = self.task.labels
        joint = self.task.apply(self.predict).log_softmax(dim=1) + self.matrix.log().T[labels]
        return joint.softmax(dim=1).gather(1, labels[:, None])[:, 0]

    def transition_matrix(self) -> Tensor:
        return self.matrix
