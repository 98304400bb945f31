"""The classes that episodic methods extend."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor

from fslbench.datasets.episodes import Sampling
from fslbench.method import Method, Stage
from fslbench.params import Params, Range, Space
from fslbench.protocols.episodic.task import Augmentation, EpisodeBatch, EpisodicTask
from fslbench.static_steps import run_step
from fslbench.training.optimiser import Adam, Optimiser
from fslbench.training.optimiser_params import AdamParams
from fslbench.training.prototypes import prototype_scores, query_losses

QUERY_BATCH = "query-batch"
"""The oracle of a transductive method, whose scores for one query depend on the episode's other queries."""
MONITORED_WAYS = MONITORED_SHOTS = 5


class EpisodeCount(AdamParams):
    episodes: int = Field(500, ge=1, le=100_000)
    """Episodes an epoch."""
    episodes_per_step: int = Field(1, ge=1)
    """Episodes that one step averages over."""
    queries: int = Field(15, ge=1)
    """Queries of each class in a training episode."""
    augment: Augmentation = "shift"
    """shift: by a sixteenth of the side, and mirror. crop: a resized crop, colour jitter, and mirror."""


class EpisodicParams(EpisodeCount):
    """How a network is trained on episodes. None of it needs to match the episodes that are scored."""

    ways: int = Field(5, ge=2)
    """Base classes in a training episode."""
    shots: int = Field(5, ge=1)
    """Supports of each class in a training episode."""
    temperature: float = Field(1, gt=0)
    """What squared distances are divided by."""

    @property
    def epoch_images(self) -> int:
        """What a budget limits."""
        return self.episodes * self.ways * (self.shots + self.queries)


class EpisodicMethod(Method[EpisodicTask]):
    """As it stands, a prototypical network. Override as little as the method needs.

    For scoring, `embed` and `classify` are called without gradients, with every module in evaluation mode.
    """

    family = "episodic"
    Params: ClassVar[type[Params]] = EpisodicParams
    space: ClassVar[Space] = {"lr": Range(3e-4, 1e-2, log=True), "temperature": Range(1, 128, log=True)}
    adapts: ClassVar[bool] = False
    """Whether the method changes its network for each episode. `classify` then gets images in place of features, one
    episode at a time and with gradients on, and the modules' weights are put back after each."""
    iterates: ClassVar[bool] = False
    """Whether `classify` takes hundreds of small steps. It then gets more episodes at once."""

    def setup(self) -> None:
        self.network = self.task.network(outputs=0)
        self.optimiser: Optimiser = Adam(self.network.parameters(), self.params)

    def sampling(self) -> Sampling:
        """What a training episode holds."""
        return Sampling(self.params.ways, self.params.shots, self.params.queries)

    def validation_sampling(self) -> Sampling:
        """The episodes of validation classes that choose the epoch. The protocol sets their number of queries."""
        return Sampling(MONITORED_WAYS, min(getattr(self.params, "shots", MONITORED_SHOTS), MONITORED_SHOTS), 0)

    def batches(self, epoch: int) -> Iterator[EpisodeBatch]:
        return self.task.episodes(self.params.episodes, self.sampling(), self.params.episodes_per_step)

    def train_epoch(self, epoch: int) -> None:
        for batch in self.batches(epoch):
            run_step(self.train_step, batch, epoch + batch.progress)

    def train_step(self, batch: EpisodeBatch, epoch: float) -> None:
        loss = self.loss(batch, epoch)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss)

    def loss(self, batch: EpisodeBatch, epoch: float) -> Tensor:
        return self.query_losses(self.embed(self.images(batch)), batch).mean()

    def images(self, batch: EpisodeBatch) -> Tensor:
        """Augmented, in the order of `batch.rows`."""
        return self.task.images(batch.rows, self.task.view(self.params.augment))

    def query_losses(self, features: Tensor, batch: EpisodeBatch) -> Tensor:
        """The cross-entropy of each query, shaped like `batch.queries`."""
        return query_losses(self.classify(*batch.split(features)), batch.labels)

    def embed(self, images: Tensor) -> Tensor:
        """Each image's features. The harness calls it once for an image, however many episodes hold that."""
        return self.network.features(images)

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        """Scores shaped (episodes, queries, ways), from (episodes, ways, shots, ...) and (episodes, queries, ...)."""
        return prototype_scores(queries, support.mean(2), getattr(self.params, "temperature", 1))


class FrozenNetworkMethod(EpisodicMethod):
    """Classifies by the features of the method `trained_by`, whose training is cached and shared.

    Its `Params` extend that method's, and its presets add to that method's.
    """

    trained_by: ClassVar[type[EpisodicMethod]]

    def __init_subclass__(cls) -> None:
        if "trained_by" in vars(cls):
            theirs, own = cls.trained_by.presets, cls.presets
            cls.presets = {key: {**theirs.get(key, {}), **own.get(key, {})} for key in {**theirs, **own}}
            cls.Params = vars(cls).get("Params", cls.trained_by.Params)
            cls.space = vars(cls).get("space", cls.trained_by.space)

    @classmethod
    def stages(cls, params: Any) -> Mapping[str, Stage]:
        shared = {name: value for name, value in params if name in cls.trained_by.Params.model_fields}
        return {"network": Stage(cls.trained_by, shared, select="best")}

    @classmethod
    def epochs_for(cls, params: Any) -> int:
        return 0

    def setup(self) -> None:
        pass

    def embed(self, images: Tensor) -> Tensor:
        return self.earlier["network"].embed(images)
