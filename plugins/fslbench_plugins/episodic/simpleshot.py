from typing import Literal

from torch import Tensor
from torch.nn import functional

from fslbench import FrozenNetworkMethod
from fslbench_plugins.episodic.pretraining import Pretraining, PretrainingParams


class SimpleShotParams(PretrainingParams):
    transform: Literal["cl2n", "l2n", "un"] = "cl2n"
    """l2n scales each feature to unit length. cl2n first subtracts the mean base feature. un does neither."""


class SimpleShot(FrozenNetworkMethod):
    """The nearest class mean, on the centred and normalised features of an ordinary classifier."""

    name = "simpleshot"
    citation = "Wang, Chao, Weinberger and van der Maaten 2019"
    trained_by = Pretraining
    Params = SimpleShotParams
    presets = {
        "quick": {"lr": 0.1, "weight_decay": 5e-4, "batch_size": 100},
        "standard": {"lr": 0.2, "weight_decay": 5e-4, "batch_size": 256},
        "paper": {
            "epochs": 90,
            "batch_size": 256,
            "lr": 0.1,
            "nesterov": False,
            "weight_decay": 1e-4,
            "lr_drops": (0.5, 0.75),
            "lr_drop_factor": 0.1,
            "augment": "crop",
        },
    }

    def setup(self) -> None:
        self._centre: Tensor | float = 0
        if self.params.transform == "cl2n":
            sums = self.task.apply(lambda images: self.earlier["network"].embed(images).sum(0, keepdim=True))
            self._centre = sums.sum(0) / len(self.task)

    def embed(self, images: Tensor) -> Tensor:
        features = super().embed(images) - self._centre
        return features if self.params.transform == "un" else functional.normalize(features)
