"""Clothing1M, in the layout of its publisher."""

from pathlib import Path
from typing import Literal

import numpy as np

from fslbench.datasets.base import Dataset, LabelledImages
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import find_folder, lines
from fslbench.errors import UserError

LISTS = {
    "train": ("noisy_train_key_list.txt", "noisy_label_kv.txt"),
    "validation": ("clean_val_key_list.txt", "clean_label_kv.txt"),
    "test": ("clean_test_key_list.txt", "clean_label_kv.txt"),
}


class Clothing1M(Dataset):
    """A million shop photographs of clothes, labelled from the text around them. Its authors give it on request."""

    name = "clothing1m"
    citation = "Xiao, Xia, Yang, Huang and Wang 2015"
    classes = (
        *("T-shirt", "shirt", "knitwear", "chiffon", "sweater", "hoodie", "windbreaker"),
        *("jacket", "downcoat", "suit", "shawl", "dress", "vest", "underwear"),
    )
    mean = (0.6959, 0.6537, 0.6371)
    std = (0.3113, 0.3192, 0.3214)

    def load(self, part: Literal["train", "validation", "test"], folder: Path) -> LabelledImages:
        """The training labels are the noisy ones; the other parts' are clean."""
        root = find_folder(folder, self.name) or folder
        listing, table = (self._find(root, folder, name) for name in LISTS[part])
        labels = self._labels(table)
        names = []
        for number, name in lines(listing):
            if name not in labels:
                raise UserError(f"{listing}, line {number}: {name!r} has no label in {table.name}; mend either file")
            names.append(name)
        if not names:
            raise UserError(f"{listing} lists no image; replace it")
        return LabelledImages(ImageFiles.below(root, names), np.array([labels[name] for name in names], np.int64))

    def _find(self, root: Path, folder: Path, name: str) -> Path:
        for path in (root / name, root / "annotations" / name):
            if path.is_file():
                return path
        raise UserError(
            f"Clothing1M's {name} is not in {root}; ask its authors for the data, and put images/ and the lists "
            f"in {folder / self.name if root == folder else root}"
        )

    def _labels(self, table: Path) -> dict[str, int]:
        labels: dict[str, int] = {}
        known = {str(label): label for label in range(len(self.classes))}
        for number, line in lines(table):
            *name, label = line.rsplit(maxsplit=1)
            if not name or label not in known:
                raise UserError(
                    f"{table}, line {number}: {line[:80]!r} is not a path, a space and a class from 0 to 13"
                )
            if labels.setdefault(name[0], known[label]) != known[label]:
                raise UserError(f"{table}, line {number}: {name[0]!r} has another label further up; keep one")
        return labels
