import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fslbench import Episode, EpisodeShape, Hallucinated, Hallucinator, Optimiser, Range, SgdParams, Shots, episode_loss

SLOPE = 0.2


def unit(features: Tensor) -> Tensor:
    return functional.normalize(features, dim=-1)


class DtnParams(EpisodeShape, SgdParams):
    pairs: int = Field(64, ge=1, le=10_000)
    """Reference pairs in an episode, each applied to every support."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Before and after the generator's second layer."""
    length: float = Field(10, gt=0)
    """What the classifier's inputs are scaled to, and the first value of the learnt scale of the cosines."""
    centre: bool = True
    """Measure features from the mean base feature, so that they spread over the sphere as the generator's do."""
    first_drop: int = Field(20, ge=0)
    """With the steps schedule, the epoch of the first drop; the others follow every `lr_drop_every`."""

    def scheduled_lr(self, epoch: float) -> float:
        if self.schedule == "steps":
            epoch = max(0, epoch - self.first_drop + self.lr_drop_every)
        return super().scheduled_lr(epoch)


class Dtn(Hallucinator):
    """Carries the difference between two features of one base class over to a shot, in a learnt space."""

    name = "dtn"
    citation = "Chen et al. 2020, on a frozen extractor"
    static_steps = True
    Params = DtnParams
    presets = {
        "*": {"lr": 0.05, "weight_decay": 5e-4, "ways": 5, "queries": 15},
        **{budget: {"weight_decay": 4e-2} for budget in ("quick", "standard")},
        "paper": {"epochs": 30, "episodes": 400, "lr_drop_every": 5, "lr_drop_factor": 0.4},
    }
    space = {"lr": Range(0.01, 0.3, log=True), "weight_decay": Range(1e-4, 0.1, log=True), "dropout": Range(0, 0.6)}

    def setup(self) -> None:
        width, dropout, device = self.task.width, self.params.dropout, self.task.device
        self.encoder = nn.Sequential(nn.Linear(width, 2 * width), nn.LeakyReLU(SLOPE)).to(device)
        layers = nn.Dropout(dropout), nn.Linear(2 * width, width), nn.LeakyReLU(SLOPE), nn.Dropout(dropout)
        self.decoder = nn.Sequential(*layers).to(device)
        self._centre = self.task.class_means.mean(0) * self.params.centre
        self.scale = nn.Parameter(torch.tensor(self.params.length, device=device))
        self.optimiser = Optimiser([*self.encoder.parameters(), *self.decoder.parameters(), self.scale], self.params)

    def direction(self, features: Tensor) -> Tensor:
        return unit(features - self._centre)

    def references(self, *shape: int) -> Tensor:
        """Rows shaped (2, *shape): pairs, each from one random base class."""
        classes = torch.randint(self.task.classes, shape, device=self.task.device)
        return self.task.sample(classes.expand(2, *shape))

    def generate(self, seeds: Tensor, first: Tensor, second: Tensor) -> Tensor:
        seeds, first, second = (self.encoder(self.direction(features)) for features in (seeds, first, second))
        return unit(self.decoder(seeds + (first - second)))

    def loss(self, episode: Episode) -> Tensor:
        support = episode.support.features
        made = self.generate(support[:, :, None], *self.task.features[self.references(self.params.pairs)])
        proxies = unit(self.direction(support).sum(1) + made.sum((1, 2)))
        return episode_loss(self.scale * self.direction(episode.queries) @ proxies.T)

    def hallucinate(self, shots: Shots, count: int) -> Hallucinated:
        seeds, rows = shots.sample(count), self.references(len(shots), count)
        made = self.generate(seeds, *self.task.features[rows])
        lengths = (seeds - self._centre).norm(dim=-1, keepdim=True)  # `embed` ignores them; the pictures do not
        return Hallucinated(self._centre + lengths * made, rows[0])

    def embed(self, features: Tensor) -> Tensor:
        return self.params.length * self.direction(features)
