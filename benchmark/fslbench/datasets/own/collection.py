"""A listing's files, checked and divided."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from fslbench.datasets import decoding
from fslbench.datasets.base import Dataset, LabelledImages, Part
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.own.cuts import cut, shares
from fslbench.datasets.own.duplicates import duplicates, joined, to_the_first
from fslbench.datasets.own.listing import PART_NAMES, TEST, TRAIN, Listing
from fslbench.datasets.row_cache import Rows
from fslbench.errors import UserError

log = logging.getLogger(__name__)
SMALL_SIDE, SAMPLED = 128, 64


@dataclass(frozen=True)
class Collection:
    listing: Listing
    where: Path
    held_out: Mapping[int, float]
    """The share for each part that is cut from the training images, unless the listing has that part."""
    seed: int
    similar: bool
    """Whether nearly equal pictures count as duplicates."""

    def __getstate__(self) -> dict[str, Any]:
        """Another process looks at the files for itself, since they may have changed by then."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def without_test(self) -> Collection:
        """Where the user has said which the test images are, they need not be opened."""
        if TEST not in self.listing.parts:
            return self
        others = {part: share for part, share in self.held_out.items() if part != TEST}
        return replace(self, listing=self.listing[np.flatnonzero(self.listing.parts != TEST)], held_out=others)

    @cached_property
    def files(self) -> ImageFiles:
        return cast(ImageFiles, self.listing.data.images).hashed()

    @property
    def data(self) -> LabelledImages:
        return LabelledImages(self.files, self.listing.data.labels)

    @cached_property
    def copies(self) -> Rows:
        return duplicates(self.files, self.similar)

    @cached_property
    def units(self) -> Rows:
        """Equal for images that must stay together."""
        return joined(len(self.files), to_the_first(self.copies), to_the_first(self.listing.groups))

    @cached_property
    def parts(self) -> Rows:
        """Each image's."""
        if (known := self.without_test) is not self:
            parts = self.listing.parts.copy()
            parts[parts != TEST] = known.parts
            return parts
        parts, labels = self.listing.parts.copy(), self.listing.data.labels
        if TRAIN not in parts:
            raise UserError(f"{self.where} has no training image; put some in the split train")
        wanted = {p: shares(labels[parts == TRAIN], len(self.listing.classes), s) for p, s in self.held_out.items()}
        for part in sorted(wanted.keys() - set(np.unique(parts).tolist()), reverse=True):
            rows = np.flatnonzero(parts == TRAIN)
            keys = self.files.keys()[rows].tolist()
            taken = cut(labels[rows], self.units[rows], keys, wanted[part], f"{self.seed} {part}")
            if not taken.any():
                raise UserError(
                    f"{self.where} has no {PART_NAMES[part]} images to spare: each class needs one for training, and "
                    f"its {len(rows):,} images form {len(np.unique(self.units[rows])):,} sets of groups and "
                    'duplicates; add images, use finer groups, or set duplicates = "identical"'
                )
            parts[rows[taken]] = part
        return parts

    def part(self, part: int) -> LabelledImages:
        return self.data[np.flatnonzero(self.parts == part)]

    @cached_property
    def leaked(self) -> int:
        """How many held-out images the user's own split parts from a duplicate, or from their group, in training."""
        leaked = np.flatnonzero((self.parts != TRAIN) & np.isin(self.units, self.units[self.parts == TRAIN]))
        if len(leaked):
            log.warning(
                "your split has %s held-out images with a duplicate or their group in training, such as %s; "
                "that flatters the accuracy",
                f"{len(leaked):,}",
                self.files.path(int(leaked[0])),
            )
        return len(leaked)

    @cached_property
    def small_side(self) -> int | None:
        """The images' own side, if a sample of them is all small."""
        files, sides = self.without_test.files, []
        for row in np.argsort(files.keys())[:SAMPLED]:
            with suppress(Exception), decoding.opened(files.path(row)) as image:  # a broken one is named when decoded
                sides.append(min(image.size))
        return max(sides) if sides and max(sides) <= SMALL_SIDE else None


class OwnDataset(Dataset):
    """Images of your own."""

    collection: ClassVar[Collection]
    side: ClassVar[int | None]

    def load(self, part: Part, folder: Path) -> LabelledImages:
        return self.collection.part(TEST if part == "test" else TRAIN)

    def load_all(self, folder: Path) -> LabelledImages:
        """With one of each set of duplicates, since an episode could hold one as support and another as query."""
        firsts = np.sort(np.unique(self.collection.copies, return_index=True)[1])
        if spare := len(self.collection.files) - len(firsts):
            log.warning("left out %s duplicates of other images", f"{spare:,}")
        return self.collection.data[firsts]

    def file_shape(self, side: int, margin: int) -> tuple[int, int]:
        return self.side or min(side, self.collection.small_side or side), 0
