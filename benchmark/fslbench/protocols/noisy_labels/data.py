"""One run's images and labels, divided into their parts."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fslbench.datasets.base import LabelledImages, Labels
from fslbench.datasets.splits import stratified_order

MAX_VALIDATION_IMAGES = 5_000
Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Scale:
    """How much of the data a budget takes."""

    training_images: int | None
    shift: float
    """How far the weak view moves an image, as a share of its side."""
    file_size: int
    """The side at which a network sees images that come as files."""
    file_margin: int
    """How much more of them is decoded on every side, for the weak view to move in."""
    streams: bool
    """Whether files are decoded for every pass, or just once."""


@dataclass(frozen=True)
class NoisyData:
    train: LabelledImages
    """With the observed labels."""
    rows: Rows
    """Where the training images lie in the dataset."""
    validation: LabelledImages
    """With the labels that it is scored against."""
    validation_rows: Rows
    fingerprinted: tuple[LabelledImages, LabelledImages]
    """Those two parts before any seeded draw."""
    true_labels: Labels | None = None
    """The training images', if anyone knows them."""
    transition: NDArray[np.float64] | None = None
    """The noise matrix that the labels were drawn from, if there is one."""
    facts: dict[str, JsonValue] = field(default_factory=dict)


def split_rows(labels: Labels, dataset: str, limit: int | None, hold_out: bool = True) -> tuple[Rows, Rows]:
    """Stratified training and validation rows, the same for every seed; the latter for every budget too."""
    order = stratified_order(labels, dataset, "validation")
    held_out = min(MAX_VALIDATION_IMAGES, len(labels) // 5) if hold_out else 0
    return np.sort(order[held_out:][:limit]), np.sort(order[:held_out])
