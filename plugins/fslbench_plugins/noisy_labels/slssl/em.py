"""The full method: E-steps, with M-steps between them."""

from pydantic import Field
from torch import Tensor

from fslbench import Batch, Range
from fslbench_plugins.noisy_labels.slssl.e_step import SlsslE
from fslbench_plugins.noisy_labels.slssl.m_step import (
    QUICK_REWEIGHTING,
    STANDARD_REWEIGHTING,
    ReweightingParams,
    SampleWeights,
)


def m_step_epochs(epochs: int, count: int, wait: float) -> set[int]:
    """After how many epochs each M-step comes: evenly spaced once `wait` of the run is over, and never at its end."""
    start = int(wait * epochs)
    return {start + (epochs - start) * number // (count + 1) for number in range(1, count + 1)} - {0}


class Slssl(SlsslE):
    """SLSSL in full: the E-step, on samples that the M-step weights by how far their labels can be trusted."""

    class Params(ReweightingParams, SlsslE.Params):
        m_steps: int = Field(5, ge=0, le=100_000)
        """How many M-steps to spread evenly over the run."""
        m_wait: float = Field(0, ge=0, lt=1)
        """The share of the run to leave out of that spread: an M-step learns little from an unsure teacher."""
        m_epochs: int = Field(3, ge=1, le=1000)
        """Passes over the training set in each."""

    name = "slssl"
    static_steps = True
    presets = {
        **SlsslE.presets,
        "quick": {**SlsslE.presets["quick"], **QUICK_REWEIGHTING, "m_steps": 8, "m_wait": 0.4, "m_epochs": 1},
        "standard": {**SlsslE.presets["standard"], **STANDARD_REWEIGHTING, "m_steps": 4, "m_wait": 0.4, "m_epochs": 1},
    }
    space = {**SlsslE.space, "weight_lr": Range(1e-4, 2e-3, log=True), "weight_inner_lr": Range(1e-3, 2e-2, log=True)}

    def setup(self) -> None:
        super().setup()
        self.weights = SampleWeights(len(self.task), self.task.classes, self.params, self.task.device)

    def train_epoch(self, epoch: int) -> None:
        params = self.params
        if epoch in m_step_epochs(params.epochs, params.m_steps, params.m_wait):
            passes = (self.task.batches(params.weight_batch_size) for _ in range(params.m_epochs))
            self.weights.fit(self.teacher.network, (batch for batches in passes for batch in batches))
        super().train_epoch(epoch)

    def sample_weights(self, batch: Batch) -> Tensor:
        weights = self.weights()
        return weights[batch.indices] / weights.mean().clamp(min=1e-12)

    def trust(self) -> Tensor:
        return self.weights()
