"""Which images there are, and what the user says of each."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fslbench.datasets.base import LabelledImages
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.row_cache import Rows
from fslbench.errors import UserError, some

log = logging.getLogger(__name__)
MAX_IMAGES, MAX_CLASSES = 5_000_000, 25_000
TRAIN, VALIDATION, TEST = range(3)
PART_NAMES = ("train", "validation", "test")
PARTS = {
    **dict.fromkeys(["train", "training", "base"], TRAIN),
    **dict.fromkeys(["validation", "val", "valid", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "novel"], TEST),
}


class Entry(NamedTuple):
    path: str
    """Below the root, with forward slashes; or absolute."""
    label: str
    part: int = TRAIN
    group: str = ""


@dataclass(frozen=True)
class Listing:
    """In the order of the files' own names, which neither a sorted table nor a corrected label changes."""

    data: LabelledImages
    classes: list[str]
    parts: Rows
    groups: Rows
    """Equal for the images of one group. One without a group has a number of its own."""

    @classmethod
    def of(cls, root: Path, entries: Sequence[Entry], match_case: bool | None, where: Path) -> Self:
        entries = sorted(entries, key=lambda entry: (natural(entry.path.rpartition("/")[2]), entry.path))
        spelt = _spellings(Counter(entry.label for entry in entries), match_case, where)
        classes = sorted(set(spelt.values()), key=lambda name: (natural(name), name))
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(
                f"{where} gives {len(classes):,} classes ({some(classes) or 'and no image'}), and from 2 to "
                f"{MAX_CLASSES:,} are needed; give each class a folder, or name the column of labels with label_column"
            )
        numbers, groups = {name: number for number, name in enumerate(classes)}, dict[str | int, int]()
        return cls(
            LabelledImages(
                ImageFiles.below(root, (entry.path for entry in entries)),
                np.array([numbers[spelt[entry.label]] for entry in entries], np.int64),
            ),
            classes,
            np.array([entry.part for entry in entries], np.int64),
            np.array([groups.setdefault(folded(e.group) or row, len(groups)) for row, e in enumerate(entries)]),
        )

    def __getitem__(self, rows: Rows) -> Listing:
        return Listing(self.data[rows], self.classes, self.parts[rows], self.groups[rows])


def natural(name: str) -> str:
    """Sorts 2 before 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())


def tidied(text: str) -> str:
    """With single spaces, composed accents, and nothing that is not Unicode."""
    return unicodedata.normalize("NFC", " ".join(text.split())).encode(errors="replace").decode()


def folded(text: str) -> str:
    return tidied(text).casefold()


def within_limit(count: int, where: Path) -> None:
    if count > MAX_IMAGES:
        raise UserError(f"{where} has more than {MAX_IMAGES:,} entries, which is the limit; take a part of it")


def _spellings(counts: Counter[str], match_case: bool | None, where: Path) -> dict[str, str]:
    """Each label's class: its commonest spelling, among those that differ only in case and spaces."""
    alike = defaultdict[str, list[str]](list)
    for label in sorted(counts, key=lambda label: (-counts[label], label.swapcase())):
        alike[tidied(label) if match_case else folded(label)].append(label)
    mixed = [kinds for labels in alike.values() if len(kinds := list(dict.fromkeys(map(tidied, labels)))) > 1]
    if match_case is None and (letters := [kinds for kinds in mixed if len(kinds[0]) == 1]):
        raise UserError(
            f"the labels {' and '.join(map(repr, letters[0]))} in {where} may be one class or two; "
            "say which with match_case = false or true"
        )
    if mixed:
        log.warning("read as one class each, unless match_case = true: %s", some(["/".join(kinds) for kinds in mixed]))
    return {label: tidied(labels[0]) for labels in alike.values() for label in labels}
