import torch
from pydantic import Field
from torch import Tensor

from fslbench import Batch, NoisyLabelMethod, Range, TrainingParams

EDGE = 1e-4  # keeps the logarithm finite


class EarlyLearningRegularisation(NoisyLabelMethod):
    """ELR: cross-entropy, plus a pull towards what the network predicted earlier, before it memorised."""

    class Params(TrainingParams):
        target_momentum: float = Field(0.7, ge=0, lt=1)
        """beta: the share of a sample's target that each visit keeps."""
        regularisation: float = Field(3, ge=0)
        """lambda: the weight of the pull."""
        lr_delay: int = Field(0, ge=0)
        """Epochs before the learning rate's schedule starts."""

        def scheduled_lr(self, epoch: float) -> float:
            return super().scheduled_lr(max(0, epoch - self.lr_delay))

    name = "elr"
    citation = "Liu, Niles-Weed, Razavian and Fernandez-Granda 2020"
    static_steps = True
    presets = {
        "*:*-asym*": {"target_momentum": 0.9, "regularisation": 1},
        "*:cifar100*": {"target_momentum": 0.9, "regularisation": 7},
        "quick": {"weight_decay": 1e-3},
        "quick:*-asym*": {"weight_decay": 3e-3},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 1e-2},
        "standard": {"weight_decay": 5e-4},
        "paper": {"weight_decay": 1e-3},
        "paper:cifar*": {"epochs": 150, "schedule": "cosine", "lr_drop_every": 10, "lr_drop_factor": 0.05},
        "paper:cifar10-asym*": {"epochs": 120, "schedule": "steps", "lr_drop_every": 40, "lr_drop_factor": 0.01},
        "paper:cifar100*": {"schedule": "steps", "lr_delay": 40, "lr_drop_every": 40, "lr_drop_factor": 0.01},
    }
    space = {**NoisyLabelMethod.space, "target_momentum": Range(0.5, 0.95), "regularisation": Range(0.5, 10, log=True)}

    def setup(self) -> None:
        super().setup()
        self.targets = torch.zeros(len(self.task), self.task.classes, device=self.task.device)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        p = logits.softmax(dim=1).clamp(EDGE, 1 - EDGE)
        latest = (p / p.sum(dim=1, keepdim=True)).detach()
        targets = self.targets[batch.indices] = latest.lerp(self.targets[batch.indices], self.params.target_momentum)
        return super().loss(logits, batch) + self.params.regularisation * (1 - (targets * p).sum(dim=1)).log().mean()

    def trust(self) -> Tensor:
        """The share of each sample's target that its label has; even, for one that no batch has held."""
        targets = self.targets + 1e-12
        return targets.gather(1, self.task.labels[:, None])[:, 0] / targets.sum(dim=1)
