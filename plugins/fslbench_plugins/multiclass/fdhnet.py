from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fslbench import Adam, Episode, EpisodeParams, Hallucinated, Hallucinator, Range, Shots
from fslbench_plugins.multiclass.baseline_embed import prototype_loss
from fslbench_plugins.multiclass.layers import perceptron, together

# The losses that each row of table 4.4 keeps. Row a is the method `baseline`.
ROWS = {
    "b": "meta",
    "c": "meta recon",
    "d": "meta recon ca",
    "e": "meta recon ca cf",
    "f": "meta recon ca cf intra",
    "g": "meta recon ca cf adv",
    "h": "meta intra adv",
    "i": "meta ca cf intra adv",
    "j": "recon ca cf intra adv",
    "k": "ca cf intra adv",
    "l": "meta recon intra adv",
    "m": "meta recon ca cf intra adv",
}


def confusion_loss(logits: Tensor) -> Tensor:
    """L_g: the cross-entropy against a uniform target, least when the discriminator can tell no class."""
    return -logits.log_softmax(-1).mean()


def _weights(recon: float, adv: float) -> dict[str, object]:
    """A row of table 4.3."""
    pairs = dict.fromkeys(["recon_weight", "intra_weight"], recon) | dict.fromkeys(
        ["ca_weight", "cf_weight"], recon / 100
    )
    return {**pairs, "adv_weight": adv}


class FdhParams(EpisodeParams):
    recon_weight: float = Field(5, ge=0)
    """Of rebuilding a support from its class's code and its own appearance."""
    intra_weight: float = Field(5, ge=0)
    """Of rebuilding another feature of the class from the support's class code and that feature's appearance."""
    ca_weight: float = Field(0.05, ge=0)
    """Of a hallucination's having its reference's appearance."""
    cf_weight: float = Field(0.05, ge=0)
    """Of rebuilding the reference from its class code and the hallucination's appearance."""
    adv_weight: float = Field(0.1, ge=0)
    """Of hiding the class from the appearance code."""
    ablation: Literal["b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m"] = "m"
    """The row of Lin's table 4.4, which switches losses off. m keeps them all."""
    hallucinations: int = Field(1, ge=1, le=10_000)
    """For each class in an episode."""
    adversary_steps: int = Field(5, ge=0, le=100)
    """Of the discriminator, before each main step."""
    neighbours: int = Field(0, ge=0)
    """FDH-Net*: references come from so many nearest base classes, 20 in the paper. 0 is all of them."""

    def weights(self) -> dict[str, float]:
        """Those of the losses that count."""
        kept = {name: getattr(self, f"{name}_weight", 1.0) for name in ROWS[self.ablation].split()}
        return {name: weight for name, weight in kept.items() if weight}


class FdhNet(Hallucinator):
    """Splits a feature into class and appearance, and gives a shot the appearance of base features."""

    name = "fdhnet"
    citation = "Lin 2023, chapter 4"
    static_steps = True
    Params = FdhParams
    presets = {
        **{budget: {"lr": 3e-3, "weight_decay": 2e-3} for budget in ("quick", "standard")},
        "paper:cub-*": _weights(2, 0.1),
        "paper:flowers-*": _weights(50, 0.5),
        "paper:miniimagenet-*": _weights(10, 0.1),
    }
    space = {
        **Hallucinator.space,
        "recon_weight": Range(1, 50, log=True),
        "intra_weight": Range(1, 50, log=True),
        "adv_weight": Range(0.1, 0.5, log=True),
    }

    def setup(self) -> None:
        task, width = self.task, self.task.width
        self.class_encoder, self.appearance_encoder = perceptron(width, width, width), perceptron(width, width, width)
        self.generator = perceptron(2 * width, width, width)
        self.discriminator = perceptron(width, width, task.classes, leaky=True, final_relu=False).to(task.device)
        trained = nn.ModuleList([self.class_encoder, self.appearance_encoder, self.generator]).to(task.device)
        self.optimiser = Adam(trained.parameters(), self.params)
        self.adversary_optimiser = Adam(self.discriminator.parameters(), self.params)
        self._weights = self.params.weights()

    def embed(self, features: Tensor) -> Tensor:
        return self.class_encoder(features)

    def appearance(self, features: Tensor) -> Tensor:
        return self.appearance_encoder(features)

    def compose(self, class_codes: Tensor, appearances: Tensor) -> Tensor:
        """G, for one code a class and (classes, count, width) appearances."""
        return self.generator(torch.cat([class_codes.expand_as(appearances), appearances], dim=-1))

    def episode_shape(self) -> tuple[int, int, int]:
        """As many classes again lend references, and the intra-class loss takes features beyond the queries."""
        params = self.params
        return min(params.ways, self.task.classes // 2), params.shots, params.queries + params.hallucinations

    def draw_references(self, episode: Episode, *rounds: int) -> tuple[Tensor, Tensor]:
        """Features shaped (*rounds, ways, hallucinations, width) from another class for each way, and their labels."""
        labels = episode.others[: len(episode.support), None].expand(*rounds, -1, self.params.hallucinations)
        return self.task.features[self.task.sample(labels)], labels

    def train_adversary(self, episode: Episode, epoch: float) -> None:
        with torch.no_grad():  # the encoder stands still meanwhile, so one pass serves every step
            references, labels = self.draw_references(episode, self.params.adversary_steps)
            codes = self.appearance(references)
        for code, label in zip(codes.flatten(1, 2), labels.flatten(1), strict=True):
            loss = functional.cross_entropy(self.discriminator(code), label)
            self.adversary_optimiser.minimise(self._weights["adv"] * loss, epoch)
            self.log(discriminator=loss)

    def train_step(self, episode: Episode, epoch: float) -> None:
        if "adv" in self._weights:
            self.train_adversary(episode, epoch)
        super().train_step(episode, epoch)

    def terms(self, support: Tensor, queries: Tensor, peers: Tensor, references: Tensor) -> dict[str, Tensor]:
        """Every loss, unweighted. `peers` are further features of the supports' classes."""
        seed, reference_seed = support.mean(1, keepdim=True), references.mean(1, keepdim=True)
        seed_code, reference_code, support_codes, query_codes = together(
            self.embed, seed, reference_seed, support, queries
        )
        looks = together(self.appearance, references, support, peers)
        made, rebuilt_support, rebuilt_peers = together(lambda look: self.compose(seed_code, look), *looks)
        made_looks = self.appearance(made)
        return {
            "meta": prototype_loss(torch.cat([support_codes, self.embed(made)], dim=1), query_codes),
            "recon": functional.mse_loss(rebuilt_support, support),
            "ca": functional.mse_loss(made_looks, looks[0]),
            "cf": functional.mse_loss(self.compose(reference_code, made_looks), references),
            "intra": functional.mse_loss(rebuilt_peers, peers),
            "adv": confusion_loss(self.discriminator(looks[0])),
        }

    def loss(self, episode: Episode) -> Tensor:
        queries, peers = episode.queries.split([self.params.queries, self.params.hallucinations], dim=1)
        terms = self.terms(episode.support.features, queries, peers, self.draw_references(episode)[0])
        self.log(**terms)
        return torch.stack([weight * terms[name] for name, weight in self._weights.items()]).sum()

    def reference_rows(self, shots: Shots, count: int) -> Tensor:
        """Drawn without replacement for as long as the allowed classes last."""
        task, neighbours = self.task, self.params.neighbours
        if not 0 < neighbours < task.classes:
            pools = [torch.arange(len(task), device=task.device)] * len(shots)
        else:
            nearest = torch.cdist(shots.features.mean(1), task.class_means, p=1).topk(neighbours, largest=False).indices
            rows = task.class_rows()
            pools = [torch.cat([rows[label] for label in labels]) for labels in nearest.tolist()]
        return torch.stack([pool[torch.randperm(len(pool))[torch.arange(count) % len(pool)]] for pool in pools])

    def hallucinate(self, shots: Shots, count: int) -> Hallucinated:
        rows = self.reference_rows(shots, count)
        return Hallucinated(self.compose(self.embed(shots.mean(1)), self.appearance(self.task.features[rows])), rows)
