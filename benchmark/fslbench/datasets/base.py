"""What a dataset provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
from numpy.typing import NDArray

from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.memory import remembered
from fslbench.datasets.splits import cut_each_class

Labels = NDArray[np.int64]
Part = Literal["train", "test"]
TEST_SHARE = 1 / 5


@dataclass(frozen=True)
class LabelledImages:
    images: NDArray[np.uint8] | ImageFiles
    """Shaped (count, height, width, channels), or left on disk."""
    labels: Labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: NDArray[np.int64]) -> LabelledImages:
        return LabelledImages(self.images[indices], self.labels[indices])

    def relabelled(self, labels: Labels) -> LabelledImages:
        return LabelledImages(self.images, labels)

    def of_classes(self, classes: Sequence[int]) -> LabelledImages:
        return self[np.flatnonzero(np.isin(self.labels, classes))]

    def joined(self, other: LabelledImages) -> LabelledImages:
        labels = np.concatenate([self.labels, other.labels])
        if isinstance(self.images, ImageFiles):
            return LabelledImages(self.images.joined(cast(ImageFiles, other.images)), labels)
        return LabelledImages(np.concatenate([self.images, cast(NDArray[np.uint8], other.images)]), labels)

    def arrays(self) -> tuple[NDArray[np.generic], ...]:
        """What identifies the data. Files that are not hashed go by their names: reading all may take hours."""
        if not isinstance(files := self.images, ImageFiles):
            return files, self.labels
        return files.names, *([] if files.contents is None else [files.contents]), self.labels


class Dataset(ABC):
    name: ClassVar[str]
    citation: ClassVar[str] = ""
    classes: ClassVar[Sequence[str]]
    mean: ClassVar[Sequence[float]]
    """Per channel, for pixels scaled to [0, 1]; likewise `std`."""
    std: ClassVar[Sequence[float]]
    mirror: ClassVar[bool] = True
    """Whether an image keeps its class when flipped left to right."""
    confusions: ClassVar[Mapping[int, int]] = {}
    """The class that each class is mistaken for under `asym` noise."""
    superclasses: ClassVar[Sequence[int]] = ()
    """The group that each class belongs to, if there are groups."""
    has_class_vectors: ClassVar[bool] = False

    @abstractmethod
    def load(self, part: Part, folder: Path) -> LabelledImages:
        """Read one part from the data folder, fetching it if need be. Raise `UserError` if that cannot be done."""

    def load_all(self, folder: Path) -> LabelledImages:
        """Every image, for protocols that split by class."""
        return self.load("train", folder).joined(self.load("test", folder))

    def class_vectors(self, folder: Path) -> NDArray[np.float32]:
        """A row for each class that describes it: attributes, or word vectors. Set `has_class_vectors` too."""
        raise NotImplementedError

    def class_names(self, folder: Path) -> Sequence[str]:
        """For pictures, where the data's own files have better names than `classes`."""
        return self.classes

    def file_shape(self, side: int, margin: int) -> tuple[int, int]:
        """The side and margin at which its files are decoded, given those that a run asks for."""
        return side, margin


class PooledDataset(Dataset):
    """A few-shot dataset: its images come as one pool, and a fixed fifth of each class serves as the test part."""

    mean: ClassVar[Sequence[float]] = (0.485, 0.456, 0.406)  # ImageNet's
    std: ClassVar[Sequence[float]] = (0.229, 0.224, 0.225)

    @abstractmethod
    def load_all(self, folder: Path) -> LabelledImages: ...

    def load(self, part: Part, folder: Path) -> LabelledImages:
        train, test = cut_pool(self, folder)
        return test if part == "test" else train


def cut_pool(dataset: Dataset, folder: Path) -> tuple[LabelledImages, LabelledImages]:
    """All the dataset's images, with each class cut into a training and a test part."""
    pool = remembered(dataset.load_all, folder)
    train, test = cut_each_class(pool.labels, TEST_SHARE, dataset.name, "test")
    return pool[train], pool[test]
