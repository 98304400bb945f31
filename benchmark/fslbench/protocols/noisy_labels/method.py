"""The class that noisy-label methods extend."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from fslbench.method import Method
from fslbench.params import Range, Space
from fslbench.protocols.noisy_labels.task import NoisyLabelTask
from fslbench.static_steps import run_step
from fslbench.training.batches import Batch
from fslbench.training.network import mode
from fslbench.training.optimiser import Optimiser
from fslbench.training.optimiser_params import TrainingParams
from fslbench.training.state import modules


class NoisyLabelMethod(Method[NoisyLabelTask]):
    """As it stands, one network trained by SGD on cross-entropy. Override as little as the method needs."""

    family = "noisy-labels"
    Params: ClassVar[type[TrainingParams]] = TrainingParams
    space: ClassVar[Space] = {"lr": Range(0.02, 0.4, log=True), "weight_decay": Range(1e-4, 4e-2, log=True)}

    def setup(self) -> None:
        self.network = self.task.network()
        self.optimiser = Optimiser(self.network.parameters(), self.params)

    def train_epoch(self, epoch: int) -> None:
        for batch in self.task.batches(self.params.batch_size):
            run_step(self.train_step, batch, epoch + batch.progress)

    def train_step(self, batch: Batch, epoch: float) -> None:
        loss = self.loss(self.network(batch.images), batch)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(logits, batch.labels)

    def predict(self, images: Tensor) -> Tensor:
        """A score for each image and class. Called without gradients, with every module in evaluation mode."""
        return self.network(images)

    def trust(self) -> Tensor | None:
        """A score for each training image, higher where its label is more likely right; None if there is none."""
        return None

    def transition_matrix(self) -> Tensor | None:
        """An estimate of T[i, j] = P(observed j | true i); None if there is none."""
        return None

    def label_losses(self, predict: Callable[[Tensor], Tensor], indices: Tensor | None = None) -> Tensor:
        """The cross-entropy of each observed label under `predict`, in evaluation mode and without augmentation."""
        with mode(*modules(vars(self)), training=False):
            logits = self.task.apply(predict, indices)
        labels = self.task.labels if indices is None else self.task.labels[indices]
        return functional.cross_entropy(logits, labels, reduction="none")

    def steps(self, epochs: float) -> float:
        """How many training steps so many epochs take."""
        return epochs * -(-self.task.epoch_size // self.params.batch_size)
