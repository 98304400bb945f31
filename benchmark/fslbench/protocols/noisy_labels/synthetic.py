"""Any dataset, with label noise drawn from the seed."""

import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Self

from fslbench.datasets.base import Dataset, LabelledImages, PooledDataset
from fslbench.datasets.memory import remembered
from fslbench.datasets.noise import BLOCK, KINDS, Noise, instance_dependent
from fslbench.errors import UserError
from fslbench.protocols.noisy_labels.data import NoisyData, Rows, split_rows
from fslbench.protocols.noisy_labels.protocol import NoisyLabelProtocol
from fslbench.streams import stream

COMMON = ("clean", "sym20", "sym50", "sym80", "sym90", "symother50", "asym40", "pair45", "instance40")
DESCRIPTIONS = {
    **KINDS,
    "instance": "each label moves, at about that rate, to a class that depends on the image's pixels",
}


def read_noise(dataset: type[Dataset], text: str) -> tuple[str, Decimal] | None:
    """The kind and the percentage, or None if the text names no noise."""
    if not (match := re.fullmatch(rf"clean|({'|'.join(DESCRIPTIONS)})([0-9]+(?:\.[0-9]+)?)%?", text)):
        return None
    kind, percent = match[1] or "sym", Decimal(match[2] or 0)
    if percent > 100:
        name = f"{dataset.name}-{text}"
        raise UserError(f"the noise rate in {name!r} is over 100; give a percentage, as in {dataset.name}-{kind}40")
    if kind == "asym" and not dataset.confusions:
        raise UserError(f"{dataset.name} has no map of confusable classes for asym; use sym, symother or pair")
    if kind == "asymblock" and len(dataset.classes) % BLOCK:
        raise UserError(f"the classes of {dataset.name} do not fall into blocks of five; use sym, symother or pair")
    return kind, percent


class SyntheticNoise(NoisyLabelProtocol):
    name = f"DATASET-{{clean,{','.join(f'{kind}RATE' for kind in DESCRIPTIONS)}}}"
    supports_full = reads_noisy_validation = True

    def __init__(self, dataset: type[Dataset], kind: str, percent: Decimal) -> None:
        self.dataset = dataset
        self.noise = Noise(kind if percent else "sym", percent, len(dataset.classes), dataset.confusions)
        rate = f"{percent.normalize():f}"
        self.name = f"{dataset.name}-{kind}{rate}" if percent else f"{dataset.name}-clean"
        self.description = f"{rate}% {kind} noise: {DESCRIPTIONS[kind]}." if percent else "The true labels."

    @classmethod
    def parse_base(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        dataset, _, noise = name.rpartition("-")
        read = read_noise(datasets[dataset], noise) if dataset in datasets else None
        return cls(datasets[dataset], *read) if read else None

    @classmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        return [
            f"{name}-{noise}"
            for name, dataset in datasets.items()
            for noise in COMMON
            if not issubclass(dataset, PooledDataset) and (dataset.confusions or not noise.startswith("asym"))
        ]

    def data(self, folder: Path, limit: int | None, seed: int) -> NoisyData:
        pool = remembered(self.dataset().load, "train", folder)
        return self.noisy(pool, *split_rows(pool.labels, self.dataset.name, limit, self.holds_out_validation), seed)

    def noisy(self, pool: LabelledImages, rows: Rows, held_out: Rows, seed: int) -> NoisyData:
        noise = self.noise
        axes = ("noise", self.dataset.name, noise.kind, float(noise.percent), seed)
        by_instance = noise.kind == "instance"

        def corrupted(part: LabelledImages, *purpose: str) -> LabelledImages:
            random = stream(*axes, *purpose)
            if not noise.percent:
                return part
            if by_instance:  # one law for both parts
                return part.relabelled(instance_dependent(part, noise, stream(*axes, "projections"), random))
            return part.relabelled(noise.corrupt(part.labels, random))

        train, validation = pool[rows], pool[held_out]
        return NoisyData(
            corrupted(train),
            rows,
            corrupted(validation, "validation") if self.noisy_validation else validation,
            held_out,
            fingerprinted=(train, validation),
            true_labels=train.labels,
            transition=None if by_instance or not noise.percent else noise.transition(),
            facts={"noise_pixel_scale": 255} if by_instance else {},
        )
