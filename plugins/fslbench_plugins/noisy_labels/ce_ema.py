from pydantic import Field
from torch import Tensor

from fslbench import Batch, Ema, NoisyLabelMethod, Range, TrainingParams, compute_on_host


class CrossEntropyEma(NoisyLabelMethod):
    """Cross-entropy, scored on a moving average of its weights: how much of a gain is only averaging?"""

    class Params(TrainingParams):
        average_epochs: float = Field(2.84, gt=0)
        """The average's horizon: its decay is 1 - 1 / (this many epochs' steps)."""

    name = "ce-ema"
    static_steps = True
    presets = {
        "quick": {"weight_decay": 4e-3},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 2e-2},
        "standard": {"weight_decay": 2e-3},
    }
    space = {**NoisyLabelMethod.space, "average_epochs": Range(1, 10, log=True)}

    def setup(self) -> None:
        super().setup()
        self.average = Ema(self.network)

    def train_step(self, batch: Batch, epoch: float) -> None:
        super().train_step(batch, epoch)
        self.average.update(self.network, compute_on_host(self.get_horizon, epoch))

    def get_horizon(self, epoch: float) -> float:
        """Return the average's horizon in steps. One longer than the run so far would retain the initial weights."""
        return self.steps(min(self.params.average_epochs, epoch / 2))

    def predict(self, images: Tensor) -> Tensor:
        return self.average(images)
