"""Which classes serve what. None of it depends on a run's seed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from fslbench.datasets.base import Dataset, LabelledImages
from fslbench.datasets.cifar import SUPERCLASSES, Cifar100
from fslbench.datasets.cub import Cub
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.memory import remembered
from fslbench.datasets.mini_imagenet import MiniImageNet
from fslbench.datasets.omniglot import Omniglot
from fslbench.datasets.splits import cap_each_class, random_classes
from fslbench.datasets.tiered_imagenet import TieredImageNet
from fslbench.errors import UserError

# The validation and then the novel classes, superclasses or alphabets.
CIFAR_FS = (
    "beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle otter sea shark "
    "television tractor",
    "baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail sweet_pepper table "
    "telephone wardrobe whale woman worm",
)
FC100 = (
    "large_carnivores large_omnivores_and_herbivores non-insect_invertebrates small_mammals",
    "aquatic_mammals insects medium_mammals people",
)
OMNIGLOT = (
    "Armenian Bengali Early_Aramaic Hebrew Mkhedruli_(Georgian)",
    "Kannada Keble Malayalam Manipuri Mongolian Old_Church_Slavonic_(Cyrillic) Oriya Sylheti Syriac_(Serto) Tengwar "
    "Tibetan ULOG Gurmukhi/character42 Gurmukhi/character43 Gurmukhi/character44 Gurmukhi/character45",
)


@dataclass(frozen=True)
class ClassSet:
    """Some of a dataset's classes."""

    dataset: type[Dataset]
    classes: tuple[int, ...]
    turns: int = 1
    """With 4, each quarter turn of a class counts as a class of its own."""

    def __len__(self) -> int:
        return self.turns * len(self.classes)

    @property
    def names(self) -> list[str]:
        turned = ["", *(f", turned by {90 * turn} degrees" for turn in range(1, self.turns))]
        return [self.dataset.classes[label] + suffix for suffix in turned for label in self.classes]

    def without(self, *others: ClassSet) -> ClassSet:
        """Datasets share a class if they give it the same name, as cuts of ImageNet do. A number is no name."""

        def key(dataset: type[Dataset], label: int) -> object:
            name = dataset.classes[label]
            return (dataset, name) if name.isdecimal() else name

        barred = {key(other.dataset, label) for other in others for label in other.classes}
        return replace(self, classes=tuple(label for label in self.classes if key(self.dataset, label) not in barred))


class Reader:
    """Reads each dataset once. With `most_images`, a larger one is thinned evenly over its classes."""

    def __init__(self, folder: Path, most_images: int | None) -> None:
        self._most_images = most_images
        self._load = cache(lambda dataset: remembered(dataset().load_all, folder))

    def __call__(self, wanted: ClassSet) -> LabelledImages:
        """Labelled from 0, in the order of the set's names."""
        dataset, pool = wanted.dataset, self._load(wanted.dataset)
        rows = np.flatnonzero(np.isin(pool.labels, wanted.classes))
        if self._most_images and len(pool) > self._most_images:
            most = -(-self._most_images // len(dataset.classes))
            rows = rows[cap_each_class(pool.labels[rows], most, dataset.name, "cap")]
        images, labels = pool.images[rows], np.searchsorted(wanted.classes, pool.labels[rows])
        if wanted.turns == 1:
            return LabelledImages(images, labels)
        assert not isinstance(images, ImageFiles)
        return LabelledImages(
            np.concatenate([np.rot90(images, turn, (1, 2)) for turn in range(wanted.turns)]),
            np.concatenate([labels + turn * len(wanted.classes) for turn in range(wanted.turns)]),
        )


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    """Whose split it is."""
    base: ClassSet
    validation: ClassSet
    novel: ClassSet
    queries: int = 15
    """Of each class, in a scored episode."""


def _split(
    name: str, source: str, dataset: type[Dataset], validation: Iterable[int], novel: Iterable[int], turns: int = 1
) -> Benchmark:
    held = [set(validation), set(novel)]
    parts = [set(range(len(dataset.classes))).difference(*held), *held]
    base, validation_set, novel_set = (ClassSet(dataset, tuple(sorted(part)), turns) for part in parts)
    return Benchmark(name, source, base, validation_set, novel_set)


def _named(dataset: type[Dataset], text: str) -> list[int]:
    """The classes that the words name, by themselves, by their superclass or by their alphabet."""
    words = {name for word in text.split() for name in SUPERCLASSES.get(word, [word])}
    return [label for label, name in enumerate(dataset.classes) if words & {name, name.partition("/")[0]}]


def _by_name(name: str, source: str, dataset: type[Dataset], held: tuple[str, str], turns: int = 1) -> Benchmark:
    return _split(name, source, dataset, _named(dataset, held[0]), _named(dataset, held[1]), turns)


_MINI = _split("miniimagenet", "Ravi and Larochelle 2017", MiniImageNet, range(64, 80), range(80, 100))
_CUB = _split("cub", "Chen et al. 2019", Cub, range(1, 200, 4), range(3, 200, 4))
PUBLISHED = {
    benchmark.name: benchmark
    for benchmark in (
        _by_name("cifarfs", "Bertinetto et al. 2019", Cifar100, CIFAR_FS),
        _by_name("fc100", "Oreshkin et al. 2018", Cifar100, FC100),
        replace(_by_name("omniglot", "Vinyals et al. 2016", Omniglot, OMNIGLOT, turns=4), queries=5),
        _MINI,
        _split("tieredimagenet", "Ren et al. 2018", TieredImageNet, range(351, 448), range(448, 608)),
        _CUB,
        replace(_CUB, name="mini2cub", source=f"{_MINI.source}, then {_CUB.source}", base=_MINI.base),
    )
}


def find(name: str, datasets: Mapping[str, type[Dataset]]) -> Benchmark | None:
    """A published benchmark, or any other dataset with its classes cut at random."""
    if published := PUBLISHED.get(name.replace("-", "").replace("_", "")):
        return published
    if not (dataset := datasets.get(name)):
        return None
    if dataset is Cifar100:
        raise UserError("CIFAR-100 has two published splits for episodes; write cifarfs or fc100 in place of cifar100")
    return _split(dataset.name, "a fixed random draw", dataset, *random_classes(dataset.name, len(dataset.classes)))
