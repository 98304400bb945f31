"""Animals with Attributes 2, in the layout of its publisher."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fslbench.datasets.archive import PublishedFolder
from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import find_folder, lines
from fslbench.errors import UserError

# In the order of the attribute table's rows.
ANIMALS = """
    antelope grizzly+bear killer+whale beaver dalmatian persian+cat horse german+shepherd blue+whale siamese+cat
    skunk mole tiger hippopotamus leopard moose spider+monkey humpback+whale elephant gorilla ox fox sheep seal
    chimpanzee hamster squirrel rhinoceros rabbit bat giraffe wolf chihuahua rat weasel otter buffalo zebra
    giant+panda deer bobcat pig lion mouse polar+bear collie walrus raccoon cow dolphin
"""
ATTRIBUTES = 85


class Awa(PooledDataset):
    """37,322 photographs of fifty animals, each kind with 85 attributes. Downloads 13 GB."""

    name = "awa"
    citation = "Xian, Lampert, Schiele and Akata 2018"
    classes = tuple(ANIMALS.split())
    has_class_vectors = True
    archive = PublishedFolder(
        url="https://cvml.ista.ac.at/AwA2/AwA2-data.zip",
        md5=None,
        folder="Animals_with_Attributes2",
        alternative="glyphs-semantic-1shot",
    )

    def load_all(self, folder: Path) -> LabelledImages:
        root = self.archive.unpacked(folder) / "JPEGImages"
        names, labels = [], []
        for label, animal in enumerate(self.classes):
            home = find_folder(root, animal) or root / animal
            found = sorted(path.name for path in home.glob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
            if not found:
                raise UserError(f"{home} holds no JPEG image; unpack {self.archive.file_name} again")
            names += [f"{home.name}/{name}" for name in found]
            labels += [label] * len(found)
        return LabelledImages(ImageFiles.below(root, names), np.array(labels, np.int64))

    def class_vectors(self, folder: Path) -> NDArray[np.float32]:
        table = self.archive.unpacked(folder) / "predicate-matrix-binary.txt"
        cells = (re.findall(r"[^\s,;]+", line) for _, line in lines(table))
        rows = [row for row in cells if len(row) == ATTRIBUTES and set(row) <= {"0", "1"}]
        if len(rows) != len(self.classes):
            raise UserError(f"{table} has {len(rows)} rows of {ATTRIBUTES} zeros and ones, not 50; replace it")
        return np.array(rows, np.float32)
