from pydantic import Field
from torch import Tensor, nn

from fslbench import Episode, Range, Shots
from fslbench_plugins.multiclass.cgan import Cgan, CganParams
from fslbench_plugins.multiclass.layers import perceptron


class SghParams(CganParams):
    kl_weight: float = Field(0, ge=0)
    """Of the pull of each class's noise towards the standard normal."""


class SghNet(Cgan):
    """cGAN, with noise whose mean and variance come from the class's semantic vector."""

    name = "sghnet"
    citation = "Lin 2023, chapter 3"
    static_steps = True
    Params = SghParams
    presets = {
        **Cgan.presets,
        **{budget: {**Cgan.presets["quick"], "kl_weight": 0.1} for budget in ("quick", "standard")},
    }
    space = {**Cgan.space, "kl_weight": Range(0.01, 1, log=True)}
    needs = ("class-vectors",)

    def generators(self) -> list[nn.Module]:
        built, width = super().generators(), self.task.width
        self.encoder = perceptron(self.task.class_vectors.shape[1], width // 2, 2 * width, final_relu=False)
        return [*built, self.encoder]

    def distribution(self, shots: Shots) -> tuple[Tensor, ...]:
        """The mean and the log-variance of each class's noise: the encoder's two heads, held as one layer."""
        return self.encoder(shots.vectors)[:, None].chunk(2, dim=-1)

    def noise(self, shots: Shots, count: int) -> Tensor:
        mean, log_variance = self.distribution(shots)
        return mean + (log_variance / 2).exp() * super().noise(shots, count)

    def loss(self, episode: Episode) -> Tensor:
        loss = super().loss(episode)
        if not self.params.kl_weight:
            return loss
        mean, log_variance = self.distribution(episode.support)
        return loss + self.params.kl_weight * (mean.square() + log_variance.expm1() - log_variance).sum(-1).mean() / 2
