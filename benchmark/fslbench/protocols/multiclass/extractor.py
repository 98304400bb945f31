"""The feature extractor: trained once on the base classes, then frozen and shared by every method."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from fslbench.errors import Diverged
from fslbench.files import cache_folder, cache_write
from fslbench.protocols.base import VALIDATION, Setting, Supervisor, Trainer
from fslbench.protocols.noisy_labels.method import NoisyLabelMethod
from fslbench.protocols.noisy_labels.task import NoisyLabelTask
from fslbench.protocols.subset import Subset
from fslbench.streams import digest, fingerprint
from fslbench.training.augment import ShiftAndFlip
from fslbench.training.optimiser import Optimiser
from fslbench.training.optimiser_params import AdamParams, TrainingParams


class ExtractorParams(TrainingParams, AdamParams):
    hidden_layers: int = 0
    """In the head."""
    trains_body: bool = True
    shift: float = 1 / 16
    """Of the image's side, where it has no margin to shift into."""


class Extractor(NoisyLabelMethod):
    """Plain cross-entropy on the base classes. The head starts with a ReLU, so no backbone's features are negative."""

    name = "extractor"
    Params = ExtractorParams
    static_steps = True

    def setup(self) -> None:
        network = self.network = self.task.network()
        network.body.requires_grad_(self.params.trains_body)
        width = network.body.width
        hidden = [
            layer
            for _ in range(self.params.hidden_layers)
            for layer in (nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU())
        ]
        network.head = nn.Sequential(nn.ReLU(), *hidden, network.head).to(self.task.device)
        self.optimiser = Optimiser(network.parameters(), self.params)


@dataclass
class _BaseClasses(Supervisor):
    setting: Setting
    train: Subset
    held_out: Subset
    mirror: bool
    shift: float

    def __post_init__(self) -> None:
        self.training_data = digest(self.train.version, self.held_out.version)

    def task(self, oracles: tuple[str, ...], epochs: int) -> NoisyLabelTask:
        images = self.train.images
        weak = ShiftAndFlip(images.margin or math.ceil(self.shift * images.size), self.mirror)
        return NoisyLabelTask(self.setting, {}, images, self.train.labels, len(self.train.classes), weak, epochs)

    def monitor(self, method: Extractor, final_stage: bool) -> dict[str, float]:
        predictions = torch.cat([method.predict(batch).argmax(1) for batch in self.held_out.images.in_order()])
        return {VALIDATION: 100 * float((predictions == self.held_out.labels).float().mean())}


class Features:
    """The frozen extractor's view of any subset, computed in float32 and cached."""

    def __init__(
        self,
        trainer: Trainer,
        setting: Setting,
        train: Subset,
        held_out: Subset,
        mirror: bool,
        recipe: Mapping[str, object],
    ) -> None:
        params = ExtractorParams.checked(recipe)
        supervisor = _BaseClasses(setting, train, held_out, mirror, params.shift)
        extractor, key = trainer.train_helper(Extractor, params, supervisor)
        self._network, self._runtime = extractor.network.requires_grad_(False), setting.runtime
        self._known: dict[str, Tensor] = {}
        # Another thread count trains other weights under the same key, so the features go by the weights.
        self.version = digest(key, fingerprint(*(w.cpu().numpy() for w in self._network.state_dict().values())))

    def head(self) -> nn.Module:
        """A frozen copy of the classifier that the extractor was trained with."""
        return copy.deepcopy(self._network.head)

    def __call__(self, subset: Subset) -> Tensor:
        if subset.version not in self._known:
            path = cache_folder() / "features" / f"{digest(self.version, subset.version)}.npz"
            self._known[subset.version] = self._stored(path, subset).to(self._runtime.device)
        return self._known[subset.version]

    def _stored(self, path: Path, subset: Subset) -> Tensor:
        try:
            with path.open("rb") as file:
                return torch.from_numpy(np.load(file, allow_pickle=False)["features"])
        except OSError, ValueError, EOFError, KeyError, BadZipFile:  # absent or damaged: either way, due
            pass
        with torch.no_grad(), self._runtime.float32():
            features = torch.cat([self._network.features(batch).relu() for batch in subset.images.in_order()]).cpu()
        if not features.isfinite().all():
            raise Diverged("the extractor's features are not finite; try another backbone")
        with cache_write(path) as file:
            np.savez(file, features=features.numpy())
        return features
