import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from fslbench import Batch, NoisyLabelMethod, Range, TrainingParams


class GeneralisedCrossEntropy(NoisyLabelMethod):
    """Generalised cross-entropy, (1 - p^q) / q: a label that the network doubts has little pull."""

    class Params(TrainingParams):
        q: float = Field(0.7, gt=0, le=1)
        """Near 0 the loss is cross-entropy; at 1 it is the absolute error."""

    name = "gce"
    citation = "Zhang and Sabuncu 2018"
    static_steps = True
    presets = {
        "quick": {"weight_decay": 2.5e-3},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 1e-2},
        "standard": {"weight_decay": 5e-4},
        "frozen": {"weight_decay": 1e-4},  # among many classes, more outweighs its small gradients
    }
    space = {**NoisyLabelMethod.space, "q": Range(0.2, 1)}

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_p = -cross_entropy(logits, batch.labels, reduction="none")
        return -torch.expm1(self.params.q * log_p).mean() / self.params.q

    def trust(self) -> Tensor:
        """p^q, by which the loss scales a sample's cross-entropy gradient."""
        return (-self.params.q * self.label_losses(self.predict)).exp()
