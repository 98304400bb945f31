"""The classes that multi-class methods extend."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from fslbench.method import Method
from fslbench.params import Params, Range, Space
from fslbench.protocols.multiclass.task import Episode, MulticlassTask, Shots
from fslbench.static_steps import run_step
from fslbench.training.optimiser import Optimiser
from fslbench.training.optimiser_params import AdamParams, ScheduledParams


@dataclass(frozen=True)
class Hallucinated:
    """What `hallucinate` may return in place of bare features, so that the report can show where they came from."""

    features: Tensor
    references: Tensor
    """For each feature, the row of the base feature that lent it its look."""


class MulticlassMethod(Method[MulticlassTask]):
    """As it stands, the classifier learns from the shots alone. Override as little as the method needs.

    All but `setup` and `train_epoch` are called without gradients, with every module in evaluation mode.
    """

    family = "multiclass"

    def setup(self) -> None:
        pass

    def train_epoch(self, epoch: int) -> None:
        """Called as often as the parameter `epochs` says, if there is one."""

    def hallucinate(self, shots: Shots, count: int) -> Tensor | Hallucinated:
        """More features for each class, shaped (classes, count, width). The protocol suggests `count`."""
        return shots.features[:, :0]

    def embed(self, features: Tensor) -> Tensor:
        """What the classifier reads, for (count, width) features: base, novel, hallucinated and test ones alike."""
        return features

    def predict(self, novel: Tensor, queries: Tensor) -> Tensor | None:
        """Scores for the base classes and then the novel ones, if they are not to come from the harness's classifier.

        `novel` holds each novel class's shots and hallucinations. It and `queries` have been through `embed`.
        """
        return None

    def appearance(self, features: Tensor) -> Tensor | None:
        """A code that should say nothing of the class, for the report to draw; None if there is none."""
        return None


class EpisodeShape(Params):
    episodes: int = Field(600, ge=1, le=100_000)
    """Episodes an epoch."""
    ways: int = Field(5, ge=2)
    """Base classes in an episode, at most."""
    shots: int = Field(1, ge=1)
    """Supports of each class in an episode, however many shots the protocol gives."""
    queries: int = Field(15, ge=1)
    """Queries of each class in an episode."""


class EpisodeParams(EpisodeShape, AdamParams):
    """How a hallucinator is trained on episodes."""


class Hallucinator(MulticlassMethod):
    """Trained on episodes of base classes. Build the modules and `self.optimiser` in `setup`, and write `loss`."""

    Params: ClassVar[type[ScheduledParams]] = EpisodeParams
    space: ClassVar[Space] = {"lr": Range(1e-4, 1e-2, log=True), "weight_decay": Range(1e-4, 3e-2, log=True)}
    optimiser: Optimiser

    def episode_shape(self) -> tuple[int, int, int]:
        """Ways, shots and queries."""
        return self.params.ways, self.params.shots, self.params.queries

    def train_epoch(self, epoch: int) -> None:
        for episode in self.task.episodes(self.params.episodes, *self.episode_shape()):
            run_step(self.train_step, episode, epoch + episode.progress)

    def train_step(self, episode: Episode, epoch: float) -> None:
        loss = self.loss(episode)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss)

    @abstractmethod
    def loss(self, episode: Episode) -> Tensor: ...
