from collections.abc import Iterator
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fslbench import (
    EpisodeBatch,
    EpisodicParams,
    FrozenNetworkMethod,
    Optimiser,
    Range,
    Sampling,
    SgdParams,
    SupportNoise,
    prototype_scores,
    query_losses,
)
from fslbench_plugins.episodic.protonet import ProtoNet

WIDTH, HEADS = 128, 8
WARM_UP, DROP_EVERY, DROP_FACTOR = 0.05, 0.125, 0.7  # the first two are shares of the training


class TranfsParams(EpisodicParams):
    task_ways: int = Field(5, ge=2)
    """Class tokens, and classes in the transformer's episodes: the protocol's ways."""
    transformer_shots: int = Field(5, ge=2)
    """Supports of each class in the transformer's episodes."""
    transformer_epochs: int = Field(200, ge=1, le=100_000)
    """Its epochs. `epochs`, `lr` and the like are ProtoNet's."""
    transformer_episodes: int = Field(1000, ge=1, le=100_000)
    """Its episodes an epoch."""
    transformer_batch: int = Field(1, ge=1)
    """Its episodes a step."""
    transformer_lr: float = Field(5e-4, gt=0)
    """Its highest learning rate."""
    transformer_decay: float = Field(0.01, ge=0)
    """Its weight decay."""
    transformer_optimiser: Literal["sgd", "adam", "adamw"] = Field("adamw", exclude_if=lambda name: name == "adamw")
    """Its optimiser."""
    layers: int = Field(3, ge=1, le=100)
    """Of the transformer."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """In those layers."""
    noise: SupportNoise = "sym"
    """The kind of wrong support that training plants, whatever the protocol's."""
    rates: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = Field((0, 0.2, 0.4), min_length=1)
    """The shares of wrong supports that training plants, in turn."""
    clean_weight: float = Field(1, ge=0)
    """Of the distance from each prototype to the mean of its right supports."""
    flag_weight: float = Field(0.5, ge=0)
    """Of the loss for telling which supports are wrong."""
    fixed_features: bool = False
    """Whether base images are embedded once, without augmentation, and not anew for each episode."""


class TransformerSchedule(SgdParams):
    def scheduled_lr(self, epoch: float) -> float:
        progress = epoch / self.epochs
        return self.lr * min(progress / WARM_UP, DROP_FACTOR ** (max(0, progress - WARM_UP) // DROP_EVERY))


class Aggregator(nn.Module):
    """A transformer over an episode's supports and a token for each class. It knows their classes, not their order."""

    tokens: Tensor

    def __init__(self, width: int, ways: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.down = nn.Parameter(nn.init.orthogonal_(torch.empty(width, WIDTH)))
        self.up = nn.Parameter(self.down.detach().T.contiguous())
        self.register_buffer("tokens", torch.randn(ways, WIDTH))
        self.class_codes = nn.Parameter(torch.randn(ways, WIDTH))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, dropout, batch_first=True) for _ in range(layers))
        )
        self.flag = nn.Linear(WIDTH, 1)

    def forward(self, support: Tensor) -> tuple[Tensor, Tensor]:
        """The prototypes, and for each support the logit of its being wrong."""
        episodes, ways, _, _ = support.shape
        tokens = self.tokens[:ways, None].expand(episodes, -1, -1, -1)
        inputs = torch.cat([tokens, support @ self.down], dim=2) + self.class_codes[:ways, None]
        outputs = self.layers(inputs.flatten(1, 2)).view(inputs.shape)
        return outputs[:, :, 0] @ self.up, self.flag(outputs[:, :, 1:]).squeeze(-1)


def right_means(support: Tensor, wrong: Tensor) -> Tensor:
    right = (~wrong).unsqueeze(-1)
    return (support * right).sum(2) / right.sum(2)


class Tranfs(FrozenNetworkMethod):
    """A transformer, trained on episodes with planted wrong supports, turns ProtoNet's features into prototypes."""

    name = "tranfs"
    citation = "Liang, Rangrej, Petrovic and Hassner, CVPR 2022"
    static_steps = True
    trained_by = ProtoNet
    Params = TranfsParams
    presets = {
        "quick": {
            "transformer_epochs": 10,
            "transformer_episodes": 4800,
            "transformer_batch": 16,
            "transformer_lr": 2e-3,
            "fixed_features": True,
        },
        "standard": {
            "transformer_epochs": 20,
            "transformer_episodes": 4800,
            "transformer_batch": 16,
            "transformer_lr": 2e-3,
            "fixed_features": True,
        },
        "check": {"transformer_epochs": 3, "transformer_episodes": 480, "transformer_batch": 2, "layers": 1},
    }
    space = {"transformer_lr": Range(2e-4, 5e-3, log=True), "clean_weight": Range(1e-3, 5, log=True)}

    @classmethod
    def epochs_for(cls, params: Any) -> int:
        return params.transformer_epochs

    def setup(self) -> None:
        params, width = self.params, self.earlier["network"].network.body.width
        self.aggregator = Aggregator(width, params.task_ways, params.layers, params.dropout).to(self.task.device)
        schedule = {
            "epochs": params.transformer_epochs,
            "lr": params.transformer_lr,
            "weight_decay": params.transformer_decay,
            "optimiser": params.transformer_optimiser,
        }
        self.optimiser = Optimiser(self.aggregator.parameters(), TransformerSchedule.checked(schedule))
        self._features: Tensor | None = None

    def planted(self, rate: float) -> Sampling:
        params, shots = self.params, self.params.transformer_shots
        return Sampling(params.task_ways, shots, params.queries, min(round(rate * shots), shots - 1), params.noise)

    def validation_sampling(self) -> Sampling:
        return self.planted(max(self.params.rates))

    def batches(self, epoch: int) -> Iterator[EpisodeBatch]:
        params = self.params
        count = -(-params.transformer_episodes // len(params.rates))
        by_rate = (self.task.episodes(count, self.planted(rate), params.transformer_batch) for rate in params.rates)
        return (batch for batches in zip(*by_rate, strict=True) for batch in batches)

    @torch.no_grad()
    def features(self, batch: EpisodeBatch) -> Tensor:
        if not self.params.fixed_features:
            return self.embed(self.images(batch))
        if self._features is None:
            self._features = self.task.apply(self.embed)
        return self._features.index_select(0, batch.rows)

    def loss(self, batch: EpisodeBatch, epoch: float) -> Tensor:
        params = self.params
        support, queries = batch.split(self.features(batch))
        prototypes, flags = self.aggregator(support)
        labelling = query_losses(prototype_scores(queries, prototypes, params.temperature), batch.labels).mean()
        straying = (prototypes - right_means(support, batch.planted)).square().sum(-1).mean() / params.temperature
        flagging = functional.binary_cross_entropy_with_logits(flags, batch.planted.float())
        self.log(query_loss=labelling, prototype_loss=straying, flag_loss=flagging)
        return labelling + params.clean_weight * straying + params.flag_weight * flagging

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        return prototype_scores(queries, self.aggregator(support)[0], self.params.temperature)
