import torch
from pydantic import Field
from torch import Tensor
from torch.func import functional_call, replace_all_batch_norm_modules_
from torch.nn import functional

from fslbench import Adam, EpisodeBatch, EpisodeCount, EpisodicMethod, Range, Sampling, query_losses


class MamlParams(EpisodeCount):
    task_ways: int = Field(5, ge=2)
    """Classes in a training episode, and outputs of the head: the protocol's ways."""
    task_shots: int = Field(5, ge=1)
    """Supports of each class in a training episode: the protocol's shots."""
    inner_steps: int = Field(5, ge=0, le=1000)
    """Gradient steps on an episode's supports, in training."""
    test_steps: int = Field(5, ge=0, le=1000)
    """The same when scoring."""
    inner_lr: float = Field(0.01, gt=0)
    """Their size."""
    first_order: bool = False
    """Whether the outer gradient treats the inner ones as constants."""

    @property
    def epoch_images(self) -> int:
        return self.episodes * self.task_ways * (self.task_shots + self.queries)


class Maml(EpisodicMethod):
    """Learns starting weights from which a few gradient steps on the supports give a good classifier."""

    name = "maml"
    citation = "Finn, Abbeel and Levine, ICML 2017, in the setting of Chen et al. 2019"
    static_steps = True
    Params = MamlParams
    adapts = True
    oracles = ("query-batch",)  # batch norm takes its statistics from all of an episode's queries
    presets = {
        "quick": {"episodes": 200, "queries": 5, "lr": 1e-3, "inner_steps": 1, "inner_lr": 0.03},
        "standard": {"lr": 1e-3, "inner_steps": 1, "inner_lr": 0.03},
        "paper": {"epochs": 320, "episodes_per_step": 4, "lr_drop_factor": 1, "augment": "crop"},
        "paper:*way1shot*": {"epochs": 400, "episodes": 600},
    }
    space = {"lr": Range(3e-4, 1e-2, log=True), "inner_lr": Range(0.005, 0.1, log=True)}

    def setup(self) -> None:
        self.network = self.task.network(outputs=self.params.task_ways)
        replace_all_batch_norm_modules_(self.network)
        self.optimiser = Adam(self.network.parameters(), self.params)

    def sampling(self) -> Sampling:
        return Sampling(self.params.task_ways, self.params.task_shots, self.params.queries)

    def validation_sampling(self) -> Sampling:
        return self.sampling()

    def loss(self, batch: EpisodeBatch, epoch: float) -> Tensor:
        steps, second_order = self.params.inner_steps, not self.params.first_order
        episodes = zip(*batch.split(self.images(batch)), strict=True)
        scores = torch.stack([self.adapted_scores(*episode, steps, second_order) for episode in episodes])
        return query_losses(scores, batch.labels).mean()

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        return self.adapted_scores(support[0], queries[0], self.params.test_steps, second_order=False)[None]

    def adapted_scores(self, support: Tensor, queries: Tensor, steps: int, second_order: bool) -> Tensor:
        """One episode's query scores, after so many steps on its supports. The network stays as it is."""
        ways, shots = support.shape[:2]
        labels = torch.arange(ways * shots, device=support.device) // shots
        weights: dict[str, Tensor] = dict(self.network.named_parameters())

        def scores(images: Tensor) -> Tensor:
            return functional_call(self.network, weights, (images,), {"eager": True}, tie_weights=False)[:, :ways]

        for _ in range(steps):
            loss, before = functional.cross_entropy(scores(support.flatten(0, 1)), labels), list(weights.values())
            slopes = torch.autograd.grad(loss, before, create_graph=second_order)
            weights = dict(zip(weights, torch._foreach_add(before, slopes, alpha=-self.params.inner_lr), strict=True))
        with torch.set_grad_enabled(self.network.training):
            return scores(queries)
