"""The episodic embedding E_c, which the hallucinators of Lin 2023 all extend."""

from typing import ClassVar

from torch import Tensor, nn

from fslbench import Adam, Episode, EpisodeParams, Hallucinator, Shots, distances, episode_loss
from fslbench_plugins.multiclass.layers import perceptron, together


def prototype_loss(support: Tensor, queries: Tensor) -> Tensor:
    """L_meta, on codes shaped (ways, count, width): a class's prototype is one mean over all its support."""
    return episode_loss(-distances(queries, support.mean(1)))


class EmbeddingParams(EpisodeParams):
    embedding_norm: bool = False
    """Chapter 3's embedding: batch norm after its first layer, and a ReLU after its last."""


class BaselineEmbed(Hallucinator):
    """The baseline on an embedding that is trained on episodes: the fair control for the hallucinators."""

    name = "baseline-embed"
    citation = "Lin 2023"
    static_steps = True
    Params: ClassVar[type[EmbeddingParams]] = EmbeddingParams
    presets = {
        "*:*-semantic-*": {"embedding_norm": True, "weight_decay": 1e-2},
        "paper:*-semantic-*": {"ways": 30, "shots": 5, "queries": 2},
    }

    optimiser: Adam

    def setup(self) -> None:
        width, normed = self.task.width, self.params.embedding_norm
        self.embedding = perceptron(width, width, width, final_relu=normed)
        if normed:
            self.embedding.insert(1, nn.BatchNorm1d(width))
        trained = nn.ModuleList([self.embedding, *self.generators()]).to(self.task.device)
        self.optimiser = Adam(trained.parameters(), self.params)

    def generators(self) -> list[nn.Module]:
        """Build whatever else the main loss trains."""
        return []

    def embed(self, features: Tensor) -> Tensor:
        return self.embedding(features)

    def embed_together(self, support: Tensor, queries: Tensor) -> tuple[Tensor, ...]:
        """The codes of both, from one pass over flat rows, which batch norm needs."""
        return together(lambda both: self.embedding(both.flatten(0, 1)).view_as(both), support, queries)

    def training_support(self, support: Shots) -> Tensor:
        return support.features

    def loss(self, episode: Episode) -> Tensor:
        return prototype_loss(*self.embed_together(self.training_support(episode.support), episode.queries))
