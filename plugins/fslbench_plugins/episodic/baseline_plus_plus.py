import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd

from fslbench import FrozenNetworkMethod, query_losses
from fslbench_plugins.episodic.pretraining import Pretraining, PretrainingParams

MOMENTUM = DAMPENING = 0.9
HEAD_DECAY = 1e-3


def cosine_logits(features: Tensor, directions: Tensor, lengths: Tensor, scale: float) -> Tensor:
    """scale x g_k cos(f, v_k), for (..., count, width), (..., classes, width) and (..., 1, classes)."""
    return scale * lengths * (functional.normalize(features, dim=-1) @ functional.normalize(directions, dim=-1).mT)


class CosineHead(nn.Module):
    """Starts as a linear layer does, with each row's length a weight of its own."""

    def __init__(self, width: int, classes: int, scale: float) -> None:
        super().__init__()
        self.directions, self.scale = nn.Linear(width, classes).weight, scale
        self.lengths = nn.Parameter(self.directions.detach().norm(dim=1)[None])

    def forward(self, features: Tensor) -> Tensor:
        return cosine_logits(features, self.directions, self.lengths, self.scale)


class CosineParams(PretrainingParams):
    scale: float = Field(0, ge=0)
    """What the base classifier's cosines are multiplied by. 0 is the authors' rule: 2, or 10 above 200 classes."""


class CosinePretraining(Pretraining):
    name = "cosine-pretraining"
    static_steps = True
    Params = CosineParams

    def build_head(self) -> None:
        classes = self.task.classes
        scale = self.params.scale or (10 if classes > 200 else 2)
        self.network.head = CosineHead(self.network.body.width, classes, scale).to(self.task.device)


class BaselineParams(CosineParams):
    head_epochs: int = Field(100, ge=0, le=100_000)
    """Passes over an episode's supports."""
    head_batch_size: int = Field(4, ge=1)
    """Supports a step."""
    head_lr: float = Field(0.01, gt=0)
    """The learning rate of an episode's head."""
    head_scale: float = Field(2, gt=0)
    """What its cosines are multiplied by."""


class BaselinePlusPlus(FrozenNetworkMethod):
    """A cosine classifier, trained on the base classes and then, with its features frozen, on each episode."""

    name = "baseline-plus-plus"
    citation = "Chen, Liu, Kira, Wang and Huang, ICLR 2019"
    trained_by = CosinePretraining
    Params = BaselineParams
    iterates = True
    presets = {
        "*": {"optimiser": "adam"},
        "quick": {"batch_size": 100, "scale": 10},
        "standard": {"batch_size": 256, "scale": 10},
        "paper": {"epochs": 400, "batch_size": 16, "lr_drop_factor": 1, "augment": "crop"},
        "paper:cub-*": {"epochs": 200},
    }

    def setup(self) -> None:
        self._seed = self.task.next_seed("head")

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        """All the episodes' heads train side by side, from one start and in one order, so no batch changes a score."""
        params, (episodes, ways, shots, width), device = self.params, support.shape, support.device
        random = torch.Generator().manual_seed(self._seed)
        start = ((2 * torch.rand(ways, width, generator=random) - 1) / width**0.5).to(device)
        # A head never leaves the span of its start and its supports, so it trains in a basis of that.
        basis, within = torch.linalg.qr(torch.cat([start.expand(episodes, -1, -1), support.flatten(1, 2)], dim=1).mT)
        directions, features = (part.contiguous() for part in within.mT.tensor_split([ways], dim=1))
        lengths = start.norm(dim=1).repeat(episodes, 1, 1)
        weights = [directions.requires_grad_(), lengths.requires_grad_()]
        velocities: list[Tensor | None] = [None, None]
        for order in torch.rand(params.head_epochs, ways * shots, generator=random).argsort().to(device):
            for rows in order.split(params.head_batch_size):
                with torch.enable_grad():
                    logits = cosine_logits(features[:, rows], directions, lengths, params.head_scale)
                    gradients = torch.autograd.grad(query_losses(logits, rows // shots).mean(1).sum(), weights)
                sgd(
                    weights,
                    list(gradients),
                    velocities,
                    lr=params.head_lr,
                    momentum=MOMENTUM,
                    dampening=DAMPENING,
                    weight_decay=HEAD_DECAY,
                    nesterov=False,
                    maximize=False,
                )
        return cosine_logits(queries, directions @ basis.mT, lengths, params.head_scale)
