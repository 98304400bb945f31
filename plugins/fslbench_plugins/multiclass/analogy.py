import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fslbench import Adam, AdamParams, Hallucinated, MulticlassMethod, Range, Shots, UserError, distances, run_step
from fslbench_plugins.multiclass.layers import perceptron

LLOYD_ROUNDS = 30
MAX_COSINES = 2**24  # held at once while mining


def k_means(points: Tensor, count: int) -> Tensor:
    """Lloyd's centroids, from a random start. A cluster that empties keeps its place."""
    centroids = points[torch.randperm(len(points), device=points.device)[:count]]
    for _ in range(LLOYD_ROUNDS):
        members = functional.one_hot(distances(points, centroids).argmin(1), len(centroids)).T.float()
        sizes = members.sum(1, keepdim=True)
        centroids = torch.where(sizes > 0, members @ points / sizes, centroids)
    return centroids


def mine(centroids: Tensor, classes: Tensor, groups: Tensor) -> Tensor:
    """Rows (a1, a2, b1, b2): for each ordered pair of a class's centroids, the most parallel pair of another class in
    its group, if their cosine is positive.
    """
    pairs = (classes[:, None] == classes).fill_diagonal_(False).nonzero()
    directions = functional.normalize(centroids[pairs[:, 0]] - centroids[pairs[:, 1]])
    owners = classes[pairs[:, 0]]
    found = []
    for rows in torch.arange(len(pairs), device=pairs.device).split(max(1, MAX_COSINES // len(pairs))):
        allowed = (owners[rows, None] != owners) & (groups[owners[rows], None] == groups[owners])
        cosines, best = (directions[rows] @ directions.T * allowed).max(1)
        found.append(torch.cat([pairs[rows], pairs[best]], dim=1)[cosines > 0])
    return torch.cat(found)


class AnalogyParams(AdamParams):
    superclass: bool = False
    """Analogy-Superclass: mine analogies, and draw references, within a superclass."""
    clusters: int = Field(10, ge=2, le=100)
    """Centroids of each base class. Hariharan and Girshick use 100."""
    hidden_width: int = Field(512, ge=1, le=16_384)
    """Of the generator's two hidden layers."""
    identity_start: bool = False
    """Whether the generator starts by returning its seed, as cGAN's does. From random weights, outputs can die."""
    batch_size: int = Field(32, ge=1)
    """Analogies a step."""
    regression_weight: float = Field(10, ge=0)
    """Of the squared error, against the base head's cross-entropy."""


class Analogy(MulticlassMethod):
    """Learns to complete b1 : b2 as a1 : ?, from analogies mined between base classes, and applies that to a shot."""

    name = "analogy"
    citation = "Hariharan and Girshick 2017, as Lin 2023 runs it"
    static_steps = True
    Params = AnalogyParams
    presets = {
        "*": {"weight_decay": 0},
        **{
            budget: {"batch_size": 128, "regression_weight": 100, "identity_start": True}
            for budget in ("quick", "standard")
        },
        "paper": {"epochs": 50, "lr": 5e-5, "lr_drop_factor": 1},
    }
    space = {"lr": Range(3e-5, 3e-3, log=True), "regression_weight": Range(3, 1000, log=True), "clusters": Range(4, 20)}

    @classmethod
    def needs_for(cls, params: AnalogyParams) -> tuple[str, ...]:
        return ("superclasses",) if params.superclass else ()

    def setup(self) -> None:
        task, hidden = self.task, self.params.hidden_width
        self.generator = perceptron(3 * task.width, hidden, hidden, task.width, identity=self.params.identity_start).to(
            task.device
        )
        self.optimiser = Adam(self.generator.parameters(), self.params)

    def find_analogies(self) -> None:
        task = self.task
        clusters = [k_means(task.features[rows], self.params.clusters) for rows in task.class_rows()]
        self.centroids = torch.cat(clusters)
        self.classes = torch.tensor([c for c, found in enumerate(clusters) for _ in found], device=task.device)
        groups = task.superclasses if self.params.superclass else task.labels.new_zeros(task.classes)
        self.analogies = mine(self.centroids, self.classes, groups)
        if not len(self.analogies):
            raise UserError("no two base classes yield an analogy; each superclass needs two, or set superclass=false")

    def train_epoch(self, epoch: int) -> None:
        if epoch == 0:
            self.find_analogies()
        batches = self.analogies[torch.randperm(len(self.analogies))].split(self.params.batch_size)
        for step, analogies in enumerate(batches):
            run_step(self.train_step, analogies, epoch + (step + 0.5) / len(batches))

    def train_step(self, analogies: Tensor, epoch: float) -> None:
        a1, a2, b1, b2 = self.centroids[analogies.T]
        generated = self.generator(torch.cat([a1, b1, b2], dim=1))
        error = functional.mse_loss(generated, a2)
        classification = functional.cross_entropy(self.task.head(generated), self.classes[analogies[:, 0]])
        loss = self.params.regression_weight * error + classification
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss, squared_error=error)

    def hallucinate(self, shots: Shots, count: int) -> Hallucinated:
        task = self.task
        allowed = torch.ones(len(shots), task.classes, device=task.device)
        if self.params.superclass:
            allowed *= shots.superclasses[:, None] == task.superclasses
        rows = task.sample(allowed.multinomial(count, replacement=True).expand(2, -1, -1))
        return Hallucinated(self.generator(torch.cat([shots.sample(count), *task.features[rows]], dim=-1)), rows[1])
