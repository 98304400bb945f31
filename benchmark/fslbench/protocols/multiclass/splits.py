"""Which classes serve what. None of it depends on a run's seed."""

from dataclasses import dataclass

import numpy as np

from fslbench.datasets.base import Dataset
from fslbench.datasets.splits import random_classes
from fslbench.streams import stream

Classes = list[int]
MIN_CLASSES = 10


def _numbers(text: str) -> Classes:
    return [int(word) for word in text.split()]


# The validation and novel classes of Lin 2023, chapter 4, counted from 0, as in the lists released with it.
PUBLISHED = {
    "cifar100": (
        _numbers("1 14 15 16 29 30 31 35 72 79 80 81 89 94 97 98"),
        _numbers("0 2 8 13 19 24 38 42 47 61 67 73 74 75 78 83 88 90 92 93"),
    ),
    "cub": (
        _numbers(
            "0 1 3 8 18 22 25 28 31 36 46 54 55 61 63 67 69 71 75 78 81 87 88 95 98 103 110 111 113 114 117 120 121 "
            "124 125 127 132 135 148 149 150 160 162 164 168 174 179 180 189 195"
        ),
        _numbers(
            "13 14 15 19 21 23 27 30 35 44 45 47 48 49 50 51 58 59 62 65 66 68 73 76 80 82 84 91 94 100 109 115 122 "
            "123 128 130 131 142 155 156 157 165 166 169 172 177 182 186 196 197"
        ),
    ),
    "flowers": (list(range(20, 40)), list(range(20))),
    "miniimagenet": (list(range(64, 80)), list(range(80, 100))),
}


@dataclass(frozen=True)
class ClassSplit:
    """Base classes, and the classes that are learnt beside them from a few shots."""

    base: Classes
    novel: Classes

    def has_siblings(self, dataset: type[Dataset]) -> bool:
        """Whether every novel class shares its superclass with a base class."""
        groups = dataset.superclasses
        return bool(groups) and {groups[label] for label in self.novel} <= {groups[label] for label in self.base}


def shared_base(dataset: type[Dataset]) -> tuple[ClassSplit, ClassSplit]:
    """Chapter 4's validation and final splits. A dataset that it does not use is cut 64 : 16 : 20 at random."""
    count = len(dataset.classes)
    validation, novel = PUBLISHED.get(dataset.name) or random_classes(dataset.name, count)
    base = sorted(set(range(count)) - {*validation, *novel})
    return ClassSplit(base, validation), ClassSplit(base, novel)


def halves(dataset: type[Dataset]) -> tuple[ClassSplit, ClassSplit]:
    """Chapter 3's `cv` and `fin` halves, which share no superclass. In each, three classes of five are base ones."""
    random, groups = stream("halves", dataset.name), np.array(dataset.superclasses)
    if len(set(dataset.superclasses)) > 1:
        members = [np.flatnonzero(groups == group) for group in random.permutation(np.unique(groups))]
    else:
        members = np.array_split(random.permutation(len(dataset.classes)), 2)

    def split(half: list[np.ndarray]) -> ClassSplit:
        cuts = [np.split(random.permutation(classes), [round(0.6 * len(classes))]) for classes in half]
        return ClassSplit(*(sorted(np.concatenate(part).tolist()) for part in zip(*cuts, strict=True)))

    return split(members[: len(members) // 2]), split(members[len(members) // 2 :])
