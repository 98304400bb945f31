"""Which of a user's classes are the base, the validation and the novel ones."""

from pathlib import Path

import numpy as np

from fslbench.datasets.own.cuts import cut
from fslbench.datasets.own.duplicates import joined, to_the_first
from fslbench.datasets.own.listing import TEST, TRAIN, VALIDATION, Listing
from fslbench.errors import UserError
from fslbench.protocols.own.description import Description

LEAST = 2  # base classes, and validation classes


def _parts_of_classes(listing: Listing) -> np.ndarray:
    parts = np.zeros(len(listing.classes), np.int64)
    parts[listing.data.labels] = listing.parts
    return parts


def are_apart(listing: Listing) -> bool:
    """Whether each class lies in one part."""
    return bool((_parts_of_classes(listing)[listing.data.labels] == listing.parts).all())


def split_classes(
    listing: Listing, described: Description, path: Path, least_novel: int, keep_groups: bool
) -> list[list[int]]:
    """The listing's parts, and those that it lacks drawn from its training classes."""
    labels, count, parts = listing.data.labels, len(listing.classes), _parts_of_classes(listing)
    if not are_apart(listing):
        name = listing.classes[labels[np.argmax(parts[labels] != listing.parts)]]
        raise UserError(
            f"the class {name!r} is in two splits, and episodes need new classes; give each class one split, or have "
            f'them drawn: name the train folder as images in {path}, or set split_column = ""'
        )
    rows, firsts = to_the_first(listing.groups)
    units = joined(count, (labels[rows], labels[firsts])) if keep_groups else np.arange(count)
    for part, share, least in ((TEST, described.test, least_novel), (VALIDATION, described.validation_share, LEAST)):
        if part not in parts and len(free := np.flatnonzero(parts == TRAIN)):
            keys = [listing.classes[label].casefold().encode() for label in free]
            wanted = np.array([max(least, round(share * count))])
            parts[free[cut(0 * free, units[free], keys, wanted, f"{described.split_seed} {part}")]] = part
    split = [np.flatnonzero(parts == part).tolist() for part in (TRAIN, VALIDATION, TEST)]
    if any(len(classes) < least for classes, least in zip(split, (LEAST, LEAST, least_novel), strict=True)):
        tied = ", when those that share a group stay together" if len(np.unique(units)) < count else ""
        raise UserError(
            f"{path} needs {LEAST} base, {LEAST} validation and {least_novel} novel classes, and its {count} give "
            f"{', '.join(str(len(classes)) for classes in split)}{tied}; add classes, or ask for fewer ways"
        )
    return split
