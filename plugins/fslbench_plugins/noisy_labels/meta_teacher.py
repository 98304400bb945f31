"""What MLNT and SLSSL share: agree with a mean teacher even after a virtual step on corrupted labels."""

import operator
from abc import abstractmethod

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from fslbench import (
    Batch,
    Ema,
    NoisyLabelMethod,
    Scalar,
    TrainingParams,
    VirtualStep,
    compute_on_host,
    ramp,
    select_branch,
)


class MetaTeacher(NoisyLabelMethod):
    class Params(TrainingParams):
        corruptions: int = Field(10, ge=1, le=1000)
        """M: corrupted copies of each batch's labels."""
        inner_lr: float = Field(0.1, ge=0)
        """eta: the size of the virtual step."""
        second_order: bool = False
        """Whether to differentiate through that step."""
        consistency: float = Field(0.4, ge=0)
        """lambda: the weight of the divergence from the teacher, once ramped up."""
        delay_epochs: float = Field(2, ge=0)
        """Epochs before the consistency loss starts."""
        ramp_epochs: float = Field(20, gt=0)
        """Epochs until lambda and the teacher's horizon are at their full values."""
        teacher_epochs: float = Field(2.84, gt=0)
        """The teacher's horizon, a tenth of this during the ramp: alpha = 1 - 1 / (this many epochs' steps)."""

    def setup(self) -> None:
        super().setup()
        self.teacher = Ema(self.network, average_buffers=False)

    def train_step(self, batch: Batch, epoch: float) -> None:
        params = self.params
        self.teacher.update(self.network, select_branch(self.get_teacher_horizon, epoch))
        target = self.target(batch, epoch)
        step = VirtualStep(self.network, batch.images, first_order=not params.second_order)
        if select_branch(operator.ge, epoch, params.delay_epochs):
            self.add_consistency_gradient(step, target, batch, compute_on_host(self.get_corruption_weight, epoch))
        loss = self.loss(step.logits, batch)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss)

    def get_teacher_horizon(self, epoch: float) -> float:
        """Return the teacher's horizon in steps."""
        return self.steps(self.params.teacher_epochs / (10 if epoch < self.params.ramp_epochs else 1))

    def get_corruption_weight(self, epoch: float) -> float:
        """Return lambda / M: the weight of one corruption's consistency loss."""
        params = self.params
        return params.consistency * ramp(epoch / params.ramp_epochs) / params.corruptions

    def target(self, batch: Batch, epoch: float) -> Tensor:
        """The logits to agree with."""
        return self.teacher(batch.images)

    def after_step(self, step: VirtualStep, labels: Tensor) -> Tensor:
        """The logits after a virtual step on those labels."""
        return step.after(cross_entropy(step.logits, labels), self.params.inner_lr, self.params.second_order)

    @abstractmethod
    def add_consistency_gradient(self, step: VirtualStep, target: Tensor, batch: Batch, weight: Scalar) -> None:
        """Run a backward pass for one corruption at a time, so that memory does not grow with M."""

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images)
