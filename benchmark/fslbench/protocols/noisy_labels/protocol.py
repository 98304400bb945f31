"""What all noisy-label protocols share: budgets, metrics, and the choice of validation labels."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from fslbench.datasets.base import Dataset
from fslbench.errors import UserError
from fslbench.protocols.base import Budget, Protocol, Setting
from fslbench.protocols.noisy_labels.data import NoisyData, Scale
from fslbench.protocols.noisy_labels.examiner import METRICS, NoisyLabelExaminer
from fslbench.protocols.noisy_labels.method import NoisyLabelMethod

BUDGETS = {
    # Few images for many epochs: on all of CIFAR for as long, no network gets to memorise the wrong labels.
    "quick": Budget(
        "up to 10,000 training images; minutes on a CPU",
        backbone="compact",
        max_epochs=60,
        params={"epochs": 60, "lr": 0.1, "weight_decay": 5e-4, "nesterov": True, "schedule": "triangle"},
    ),
    "standard": Budget(
        "every training image outside the validation set; about a minute on a GPU",
        backbone="resnet9",
        max_epochs=50,
        params={
            "epochs": 50,
            "batch_size": 256,
            "lr": 0.2,
            "weight_decay": 5e-4,
            "nesterov": True,
            "schedule": "triangle",
        },
    ),
    "paper": Budget(
        "every training image outside the validation set; hours on a GPU",
        backbone="preact18",
        max_epochs=400,
        params={"epochs": 300, "lr": 0.02, "weight_decay": 5e-4, "nesterov": False, "schedule": "steps"},
    ),
}
SCALES = {
    "quick": Scale(training_images=10_000, shift=1 / 16, file_size=32, file_margin=2, streams=False),
    "standard": Scale(training_images=None, shift=1 / 8, file_size=64, file_margin=4, streams=False),
    "paper": Scale(training_images=None, shift=1 / 8, file_size=224, file_margin=16, streams=True),
}
NOISY_VALIDATION = "-noisyval"
FULL_TRAINING_SET = "-full"


class NoisyLabelProtocol(Protocol):
    family = NoisyLabelMethod.family
    version = 1
    headline = "accuracy"
    metrics = METRICS
    oracles: ClassVar[tuple[str, ...]] = ("noise-rate", "transition-matrix")
    budgets: Mapping[str, Budget] = BUDGETS
    recipes = {"fine-tuned": {"lr": 0.03, "weight_decay": 5e-4}, "frozen": {"lr": 0.1, "weight_decay": 1e-3}}
    scales: Mapping[str, Scale] = SCALES
    balanced_draw: ClassVar[int | None] = None
    """If set, an epoch is a class-balanced sample of so many images."""
    noisy_validation = False
    reads_noisy_validation: ClassVar[bool] = False
    """Whether `data` is known to honour `noisy_validation`. Otherwise the harness tests that it does."""
    supports_full: ClassVar[bool] = False
    """Whether `data` honours `holds_out_validation`, and so the protocol takes the suffix -full."""
    holds_out_validation = True

    @property
    def base_name(self) -> str:
        return self.name.removesuffix(NOISY_VALIDATION if self.holds_out_validation else FULL_TRAINING_SET)

    @classmethod
    def parse(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        if cls.supports_full and (protocol := cls._parse_full(name, datasets)):
            return protocol
        protocol = cls.parse_base(name.removesuffix(NOISY_VALIDATION), datasets)
        if protocol and name.endswith(NOISY_VALIDATION):
            protocol.noisy_validation = True
            protocol.name += NOISY_VALIDATION
            protocol.description += " The validation labels are as noisy."
        return protocol

    @classmethod
    def _parse_full(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        without_noisy_validation = name.replace(NOISY_VALIDATION, "")
        base_name = without_noisy_validation.removesuffix(FULL_TRAINING_SET)
        if base_name == without_noisy_validation or not (protocol := cls.parse_base(base_name, datasets)):
            return None
        if without_noisy_validation != name:
            raise UserError(f"{FULL_TRAINING_SET} leaves no validation data, so it excludes {NOISY_VALIDATION}")
        protocol.holds_out_validation = False
        protocol.name += FULL_TRAINING_SET
        protocol.description += " Every training image is trained on, and there is no validation data."
        protocol.budgets = {
            budget_name: replace(budget, description=f"every training image, for {budget.params['epochs']} epochs")
            for budget_name, budget in protocol.budgets.items()
        }
        protocol.scales = {key: replace(scale, training_images=None) for key, scale in protocol.scales.items()}
        return protocol

    @classmethod
    @abstractmethod
    def parse_base(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        """`parse`, for a name without the suffix."""

    @abstractmethod
    def data(self, folder: Path, limit: int | None, seed: int) -> NoisyData:
        """The training and validation parts, with at most `limit` training images."""

    def examiner(self, setting: Setting) -> NoisyLabelExaminer:
        if setting.split == "validation" and not self.holds_out_validation:
            raise UserError(f"{self.name} has no validation data; tune or validate on {self.base_name}")
        scale = self.scales[setting.budget]
        data = self.data(setting.data_folder, scale.training_images, setting.seed)
        if self.holds_out_validation:
            is_noisy = self.noisy_validation and self._has_noisy_validation(data, setting)
            data.facts["validation_labels"] = "noisy" if is_noisy else "clean"
        return NoisyLabelExaminer(setting, self.dataset(), data, scale, self.balanced_draw)

    def _has_noisy_validation(self, data: NoisyData, setting: Setting) -> bool:
        """Return whether -noisyval changes the validation labels. Raise if `data()` ignores the suffix."""
        if not self.reads_noisy_validation:
            without_suffix = copy.copy(self)
            without_suffix.noisy_validation = False
            clean = without_suffix.data(setting.data_folder, self.scales[setting.budget].training_images, setting.seed)
            if np.array_equal(clean.validation.labels, data.validation.labels):
                raise UserError(
                    f"{self.base_name} has no noisy validation labels; leave out {NOISY_VALIDATION}, or make its "
                    "data() corrupt them when self.noisy_validation is true"
                )
        return data.true_labels is None or not np.array_equal(data.true_labels, data.train.labels)
