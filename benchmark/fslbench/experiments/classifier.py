"""A run's classifier, applied to new images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.own import folders
from fslbench.datasets.own.listing import natural
from fslbench.errors import UserError, one_line
from fslbench.experiments.lookup import find_backbone, read_backbone
from fslbench.files import PathLike
from fslbench.protocols.noisy_labels.export import METADATA_KEY, Blueprint, blended
from fslbench.records import CLASSIFIER_NAME, FILE_NAME, read_runs
from fslbench.training.adapted import Probe, adapted
from fslbench.training.backbones import Backbone
from fslbench.training.batches import ResidentImages
from fslbench.training.frozen import Extractor
from fslbench.training.network import Network
from fslbench.training.runtime import Runtime

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
GROUP = 128


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float


class Classifier:
    """What a noisy-label run has trained, at the epoch that validation chose.

    `source` is its file, its run's folder, or a results folder, for the newest there. `weights` says where a frozen
    backbone's own checkpoint has moved to.
    """

    def __init__(self, source: PathLike = "results", *, weights: PathLike | None = None, device: str = "auto") -> None:
        self.path = _located(Path(source).expanduser())
        self._runtime = Runtime.choose(device, "float32", "off")
        try:
            with safe_open(self.path, "pt") as file:
                self._plan = plan = Blueprint.model_validate_json((file.metadata() or {})[METADATA_KEY])
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if plan.networks != len({key.partition(".")[0] for key in tensors}):
                raise ValueError("some networks are missing")
            self._networks = nn.ModuleList(self._network(tensors, weights) for _ in range(plan.networks)).eval()
            self._networks.load_state_dict(tensors)
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"{self.path} is no classifier of fslbench's, or damaged ({one_line(error)[:200]})"
            ) from error
        self.classes = plan.classes
        self._extract = None
        if issubclass(backbone := type(self._networks[0].body), Probe):
            self._extract = Extractor(
                backbone.extractor, plan.channels, plan.size, Runtime.choose(device, "auto", "off")
            )

    def _network(self, tensors: dict[str, Tensor], weights: PathLike | None) -> Network:
        plan = self._plan
        base, side, hashed, frozen = read_backbone(plan.backbone)
        body: Backbone
        with torch.random.fork_rng(devices=[]):
            if frozen:
                body = find_backbone(plan.backbone, weights or plan.weights)(len(tensors["0.body.gain"]), 1)
            else:
                body = adapted(base, side, None, False, wraps=bool(hashed)).blank(plan.channels, plan.size)
            return Network(body, len(plan.classes), self._runtime)

    def predict(self, images: PathLike | Sequence[PathLike]) -> list[Prediction]:
        """For image files, and for all those in any folder."""
        paths = _files([images] if isinstance(images, str | Path) else images)  # type: ignore[arg-type]
        return [
            Prediction(path, self.classes[row.argmax()], float(row.max()))
            for path, row in zip(paths, self.probabilities(paths), strict=True)
        ]

    @torch.no_grad()
    def probabilities(self, files: Sequence[PathLike]) -> NDArray[np.float32]:
        """A row for each file, and a column for each of `classes`."""
        plan, found = self._plan, [np.zeros((0, len(self.classes)), np.float32)]
        groups = np.split(np.arange(len(files)), range(GROUP, len(files), GROUP)) if files else []
        for pixels in ImageFiles.below(Path(), map(str, files)).stream(groups, plan.size + 2 * plan.margin, prefetch=0):
            if plan.channels == 1:
                pixels = (pixels @ LUMA).round().astype(np.uint8)[..., None]
            for batch in ResidentImages(pixels, plan.mean, plan.std, self._runtime.device, plan.margin).in_order():
                inputs = self._extract(batch) if self._extract else batch
                found.append(blended(torch.stack([net(inputs) for net in self._networks]), plan.blend).cpu().numpy())
        return np.concatenate(found)


def _located(source: Path) -> Path:
    if source.is_file() and source.name != FILE_NAME:
        return source
    if not source.exists():
        raise UserError(f"there is no classifier or run at {source}; name a run's folder, or its {CLASSIFIER_NAME}")
    folder = source.parent if source.is_file() else source
    for run in [folder] if (folder / CLASSIFIER_NAME).exists() else reversed(read_runs(folder)):
        if (run / CLASSIFIER_NAME).exists():
            return run / CLASSIFIER_NAME
    raise UserError(f"{folder} holds no {CLASSIFIER_NAME}; a noisy-label run on the test split saves one")


def _files(given: Sequence[PathLike]) -> list[str]:
    paths, skipped = [], folders.Skipped(list)
    for path in (Path(item).expanduser() for item in given):
        names = sorted(folders.images_below(path, skipped), key=natural) if path.is_dir() else [""]
        if not names:
            raise UserError(f"{path} holds no image; name image files, or folders of them")
        paths += [str(path / name) for name in names]
    folders.report(skipped)
    return paths
