"""A protocol of each family on a user's own images, and the file's way to them."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from fslbench.datasets import support_noise
from fslbench.datasets.base import Dataset, LabelledImages
from fslbench.datasets.own.collection import Collection, OwnDataset
from fslbench.datasets.own.folders import read_folders
from fslbench.datasets.own.listing import TEST, TRAIN, VALIDATION, Listing
from fslbench.datasets.own.table import read_table
from fslbench.errors import UserError
from fslbench.protocols.base import Protocol, Setting
from fslbench.protocols.episodic.benchmarks import Benchmark, ClassSet
from fslbench.protocols.episodic.protocol import TRAINING_KINDS, EpisodicProtocol, corruption
from fslbench.protocols.multiclass.protocol import SharedBase
from fslbench.protocols.multiclass.splits import ClassSplit
from fslbench.protocols.noisy_labels.data import NoisyData
from fslbench.protocols.noisy_labels.synthetic import DESCRIPTIONS, SyntheticNoise, read_noise
from fslbench.protocols.own.classes import are_apart, split_classes
from fslbench.protocols.own.description import Description
from fslbench.records import GIVEN_LABELS, Split
from fslbench.streams import digest

log = logging.getLogger(__name__)


def read_protocol(path: Path) -> Protocol:
    """It lists the images, and opens none."""
    described = Description.read(path)
    if table := described.labels:
        root = described.images or table.parent
        entries = read_table(table, root, described.columns)
    else:
        assert described.images
        entries = read_folders(root := described.images)
    listing = Listing.of(root, entries, described.match_case, table or root)
    kinds: dict[str, Any] = {"noisy-labels": OwnNoisyLabels, "multiclass": OwnMulticlass, "episodic": OwnEpisodes}
    return kinds[described.family](path, described, listing)


class OwnProtocol(Protocol):
    def adopt(self, path: Path, described: Description, listing: Listing, held_out: dict[int, float]) -> type[Dataset]:
        self.file, self.described = path, described
        self.collection = Collection(listing, path, held_out, described.split_seed, described.duplicates == "similar")
        attributes = described.model_dump(include={"mirror", "mean", "std"}) | {
            "name": re.sub(r"\s+", "-", described.name.lower()),
            "classes": listing.classes,
            "collection": self.collection,
            "side": described.size,
            "__doc__": f"{len(listing.data):,} images in {len(listing.classes):,} classes, from {path}.",
            "__module__": __name__,
        }
        return type("Own", (OwnDataset,), attributes)

    @property
    def reference(self) -> str:
        return str(self.file)

    def examiner(self, setting: Setting) -> Any:
        examiner = super().examiner(setting)  # type: ignore[safe-super]
        serving = self.described.model_dump(include={"size", "mirror", "mean", "std", "queries"})
        examiner.data = digest(examiner.data, serving, self.dataset.classes)
        examiner.training_data = digest(examiner.training_data, serving)
        examiner.by_class = True
        examiner.facts |= {"protocol_file": self.reference, **self.get_declared_facts(setting.split)}
        if self.collection.held_out:
            examiner.facts["leaked_images"] = self.used(setting).leaked
        if examiner.facts["scored_labels"] == "given":
            log.info("%s", GIVEN_LABELS)
        return examiner

    def get_declared_facts(self, split: Split) -> dict[str, JsonValue]:
        return {"scored_labels": "clean" if self.described.clean_test and split == "test" else "given"}

    def used(self, setting: Setting) -> Collection:
        return self.collection if setting.split == "test" else self.collection.without_test


class OwnNoisyLabels(OwnProtocol, SyntheticNoise):
    def __init__(self, path: Path, described: Description, listing: Listing) -> None:
        dataset = self.adopt(path, described, listing, {VALIDATION: described.validation_share, TEST: described.test})
        if not (noise := read_noise(dataset, described.noise or "clean")):
            raise UserError(
                f"cannot read noise = {described.noise!r} in {path}; give one of {', '.join(DESCRIPTIONS)} and a "
                'percentage, as in "sym20"'
            )
        SyntheticNoise.__init__(self, dataset, *noise)
        if not self.noise.percent:
            self.name, self.description = dataset.name, "The labels as they are given."
        self.budgets = {
            "quick": replace(self.budgets["quick"], description="every image; a small network, or a pretrained one"),
            "standard": replace(self.budgets["standard"], description="every image; minutes on a GPU"),
            "paper": replace(self.budgets["paper"], description="every image; hours on a GPU"),
        }
        self.scales = {name: replace(scale, streams=False) for name, scale in self.scales.items()}

    @property
    def oracles(self) -> tuple[str, ...]:  # type: ignore[override]
        return SyntheticNoise.oracles if self.noise.percent else ()

    def data(self, folder: Path, limit: int | None, seed: int) -> NoisyData:
        known = self.collection.without_test
        rows, held_out = (np.flatnonzero(known.parts == part) for part in (TRAIN, VALIDATION))
        data = self.noisy(known.data, rows, held_out, seed)
        return data if self.noise.percent else replace(data, true_labels=None)

    def examiner(self, setting: Setting) -> Any:
        examiner = super().examiner(setting)
        examiner.facts["validation_labels"] = "given"
        return examiner


class OwnMulticlass(OwnProtocol, SharedBase):
    """The user's split is of the classes if no class is in two parts, and otherwise of each class's images."""

    def __init__(self, path: Path, described: Description, listing: Listing) -> None:
        of_classes = are_apart(listing)
        unsplit = replace(listing, parts=listing.parts * 0)
        by_class = listing if of_classes else unsplit
        base, validation, novel = split_classes(by_class, described, path, least_novel=2, keep_groups=False)
        images = unsplit if of_classes else replace(listing, parts=np.where(listing.parts == TEST, TEST, TRAIN))
        dataset = self.adopt(path, described, images, {TEST: described.test})
        SharedBase.__init__(self, dataset, described.shots, ClassSplit(base, validation), ClassSplit(base, novel))

    def parts(self, dataset: Dataset, setting: Setting) -> tuple[LabelledImages, LabelledImages]:
        return self.collection.part(TRAIN), self.collection.part(TEST)


class OwnEpisodes(OwnProtocol, EpisodicProtocol):
    def __init__(self, path: Path, described: Description, listing: Listing) -> None:
        dataset = self.adopt(path, described, listing, {})
        parts = split_classes(listing, described, path, least_novel=described.ways, keep_groups=True)
        base, validation, novel = (ClassSet(dataset, tuple(part)) for part in parts)
        train, support = (
            corruption(f"{where}-{noise}", kinds) if noise not in ("", "clean") else None
            for where, noise, kinds in (
                ("train", described.noise, TRAINING_KINDS),
                ("support", described.support_noise, support_noise.KINDS),
            )
        )
        benchmark = Benchmark(dataset.name, str(path), base, validation, novel, described.queries)
        EpisodicProtocol.__init__(self, benchmark, described.ways, described.shots, train, support)
        self.scales = {name: replace(scale, most_images=None) for name, scale in self.scales.items()}
