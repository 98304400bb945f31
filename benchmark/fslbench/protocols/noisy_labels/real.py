"""Label noise that nobody drew: from annotators, and from the web."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from fslbench.datasets.base import Dataset
from fslbench.datasets.cifar_n import HUMAN_LABELS
from fslbench.datasets.clothing1m import Clothing1M
from fslbench.datasets.memory import remembered
from fslbench.protocols.base import Budget
from fslbench.protocols.noisy_labels.data import NoisyData, split_rows
from fslbench.protocols.noisy_labels.protocol import BUDGETS, SCALES, NoisyLabelProtocol


class HumanNoise(NoisyLabelProtocol):
    name = f"{{{','.join(HUMAN_LABELS)}}}"
    supports_full = reads_noisy_validation = True

    def __init__(self, name: str) -> None:
        self.name, self.labels = name, HUMAN_LABELS[name]
        self.dataset = self.labels.dataset
        self.description = f"Human labels from CIFAR-N (Wei et al. 2022, CC BY-NC 4.0): {self.labels.description}."

    @classmethod
    def parse_base(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        return cls(name) if name in HUMAN_LABELS else None

    @classmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        return list(HUMAN_LABELS)

    def data(self, folder: Path, limit: int | None, seed: int) -> NoisyData:
        clean = remembered(self.dataset().load, "train", folder)
        noisy = clean.relabelled(self.labels.load(clean.labels, folder))
        rows, held_out = split_rows(clean.labels, self.dataset.name, limit, self.holds_out_validation)
        train, validation = noisy[rows], (noisy if self.noisy_validation else clean)[held_out]
        return NoisyData(train, rows, validation, held_out, (train, validation), true_labels=clean.labels[rows])


class WebNoise(NoisyLabelProtocol):
    name = "clothing1m"
    description = "Labels from the text around each image; the true ones are known only for validation and test."
    dataset = Clothing1M
    oracles = ()
    balanced_draw = 32_000
    reads_noisy_validation = True
    scales = {**SCALES, "standard": replace(SCALES["standard"], streams=True)}
    budgets = {
        "quick": BUDGETS["quick"],
        "standard": replace(
            BUDGETS["standard"], description="a class-balanced draw of 32,000 images an epoch, streamed at 64 pixels"
        ),
        "paper": Budget(
            "a class-balanced draw of 32,000 images an epoch, streamed at 224 pixels; hours on a GPU",
            backbone="resnet50-imagenet",
            max_epochs=100,
            params={
                **BUDGETS["paper"].params,
                "epochs": 80,
                "batch_size": 32,
                "lr": 0.002,
                "weight_decay": 1e-3,
                "lr_drop_every": 40,
                "lr_drop_factor": 0.1,
            },
        ),
    }

    @classmethod
    def parse_base(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        return cls() if name == cls.name else None

    @classmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        return [cls.name]

    def data(self, folder: Path, limit: int | None, seed: int) -> NoisyData:
        pool = remembered(Clothing1M().load, "train", folder)
        rows, held_out = split_rows(pool.labels, Clothing1M.name, limit, hold_out=self.noisy_validation)
        train, validation = (
            pool[rows],
            pool[held_out] if self.noisy_validation else remembered(Clothing1M().load, "validation", folder),
        )
        return NoisyData(train, rows, validation, held_out, fingerprinted=(train, validation))
