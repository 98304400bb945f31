from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fslbench import Shots
from fslbench_plugins.multiclass.baseline_embed import BaselineEmbed, EmbeddingParams
from fslbench_plugins.multiclass.layers import perceptron


class CganParams(EmbeddingParams):
    layers: int = Field(3, ge=1, le=100)
    """In the generator. cGAN* has 4."""
    hallucinations: int = Field(1, ge=1, le=10_000)
    """For each class in an episode."""


class Cgan(BaselineEmbed):
    """A generator turns a shot and noise into a feature. Only the episode's loss trains it: it has no discriminator."""

    name = "cgan"
    citation = "Wang, Girshick, Hebert and Hariharan 2018, as Lin 2023 runs it"
    static_steps = True
    Params: ClassVar[type[CganParams]] = CganParams
    presets = {
        **BaselineEmbed.presets,
        **{budget: {"hallucinations": 8, "weight_decay": 3e-3} for budget in ("quick", "standard")},
        "paper:*-semantic-*": {**BaselineEmbed.presets["paper:*-semantic-*"], "hallucinations": 15},
    }
    space = {**BaselineEmbed.space, "hallucinations": [1, 2, 4, 8]}

    def generators(self) -> list[nn.Module]:
        width = self.task.width
        self.generator = perceptron(2 * width, *[width] * self.params.layers, identity=True)
        return [self.generator]

    def noise(self, shots: Shots, count: int) -> Tensor:
        return torch.randn(len(shots), count, self.task.width, device=self.task.device)

    def hallucinate(self, shots: Shots, count: int) -> Tensor:
        return self.generator(torch.cat([shots.sample(count), self.noise(shots, count)], dim=-1))

    def training_support(self, support: Shots) -> Tensor:
        return torch.cat([support.features, self.hallucinate(support, self.params.hallucinations)], dim=1)
