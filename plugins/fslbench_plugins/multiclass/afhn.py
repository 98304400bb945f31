import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fslbench import Adam, Episode, Range, Shots, episode_loss, gradient_penalty
from fslbench_plugins.multiclass.baseline_embed import BaselineEmbed, EmbeddingParams
from fslbench_plugins.multiclass.layers import perceptron

EPSILON = 1e-5


def anti_collapse_loss(made: Tensor, noise: Tensor) -> Tensor:
    """Large when a class's two hallucinations lie closer together than their two noises. Both are (ways, 2, width)."""
    made_gap, noise_gap = (1 - functional.cosine_similarity(pair[:, 0], pair[:, 1]) for pair in (made, noise))
    return 1 / ((made_gap / (noise_gap + EPSILON)).mean().clamp(min=0) + EPSILON)


class AfhnParams(EmbeddingParams):
    classification_weight: float = Field(1, ge=0)
    """Alpha: of the loss of queries against the hallucinations."""
    diversity_weight: float = Field(1, ge=0)
    """Beta: of the anti-collapse term."""
    penalty_weight: float = Field(10, ge=0)
    """Of the critic's gradient penalty."""
    critic_steps: int = Field(5, ge=0, le=100)
    """Before each step of the generator."""
    cosine_scale: float = Field(10, gt=0)
    """What the cosines are multiplied by."""
    initial_noise: float = Field(1e-3, ge=0)
    """Added to the generator's first weights. Without it, all hallucinations start equal, at a loss of 100,000."""
    max_gradient_norm: float = Field(10, gt=0)
    """Where the generator's gradient is clipped."""


class Afhn(BaselineEmbed):
    """A Wasserstein GAN whose hallucinations must also classify queries, and differ as much as their noises do."""

    name = "afhn"
    citation = "Li, Zhang, Li and Fu 2020, as Lin 2023 runs it"
    static_steps = True
    Params = AfhnParams
    presets = {**BaselineEmbed.presets, "quick": {"classification_weight": 5}, "standard": {"classification_weight": 5}}
    space = {
        **BaselineEmbed.space,
        "classification_weight": Range(0.3, 10, log=True),
        "diversity_weight": Range(0.03, 3, log=True),
    }

    def generators(self) -> list[nn.Module]:
        width = self.task.width
        self.generator = perceptron(2 * width, 2 * width, width, leaky=True, identity=True)
        first = self.generator.get_parameter("0.weight").data
        first += self.params.initial_noise * torch.randn_like(first)
        return [self.generator]

    def setup(self) -> None:
        super().setup()
        width = self.task.width
        self.critic = perceptron(width, 2 * width, 1, leaky=True, final_relu=False).to(self.task.device)
        self.critic_optimiser = Adam(self.critic.parameters(), self.params)
        self.critic_optimiser.max_norm = None  # `max_gradient_norm` applies to the generator alone

    def generate(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        """A feature for each seed, and the noise that made it."""
        noise = torch.randn(seeds.shape, device=seeds.device)
        return self.generator(torch.cat([seeds, noise], dim=-1)), noise

    def hallucinate(self, shots: Shots, count: int) -> Tensor:
        return self.generate(shots.mean(count))[0]

    def critic_loss(self, seeds: Tensor, made: Tensor) -> Tensor:
        """Summed over a class's two hallucinations, and averaged over classes."""
        fake, real = self.critic(torch.stack([made, seeds])).flatten(1).mean(1)
        return 2 * (fake - real + self.params.penalty_weight * gradient_penalty(self.critic, seeds, made))

    def train_step(self, episode: Episode, epoch: float) -> None:
        task, ways = self.task, len(episode.support)
        with torch.no_grad():  # the generator stands still meanwhile, so one pass serves every critic step
            classes = torch.randint(task.classes, (self.params.critic_steps, ways, 1), device=task.device)
            shots = task.features[task.sample(classes.expand(-1, -1, self.params.shots))]
            seeds = shots.mean(2, keepdim=True).expand(-1, -1, 2, -1)
            made = self.generate(seeds)[0]
        for real, fake in zip(seeds, made, strict=True):
            self.critic_optimiser.minimise(loss := self.critic_loss(real, fake), epoch)
            self.log(critic_loss=loss)
        super().train_step(episode, epoch)

    def loss(self, episode: Episode) -> Tensor:
        params = self.params
        made, noise = self.generate(episode.support.mean(2))
        codes, queries = (functional.normalize(part, dim=-1) for part in self.embed_together(made, episode.queries))
        cosines = torch.einsum("cqd,kid->ciqk", queries, codes).flatten(1, 2)
        classification, collapse = episode_loss(params.cosine_scale * cosines), anti_collapse_loss(made, noise)
        self.log(classification=classification, collapse=collapse)
        adversarial = -2 * self.critic(made).mean()
        return adversarial + params.classification_weight * classification + params.diversity_weight * collapse
