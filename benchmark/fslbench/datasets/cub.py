"""CUB-200-2011, in the layout of its publisher."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fslbench.datasets.archive import PublishedFolder
from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import numbered
from fslbench.errors import UserError


class Cub(PooledDataset):
    """11,788 photographs of birds of 200 species. Downloads 1.2 GB."""

    name = "cub"
    citation = "Wah, Branson, Welinder, Perona and Belongie 2011"
    classes = tuple(str(number) for number in range(1, 201))
    archive = PublishedFolder(
        url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        md5="97eceeb196236b17998738112f37df78",
        folder="CUB_200_2011",
        alternative="glyphs-multiclass-1shot",
    )

    def load_all(self, folder: Path) -> LabelledImages:
        root = self.archive.unpacked(folder)
        if (root / self.archive.folder).is_dir():  # unpacked into a folder of its own name
            root /= self.archive.folder
        names, labels = numbered(root / "images.txt"), numbered(table := root / "image_class_labels.txt")
        images = sorted(names)
        for image in images:
            if labels.get(image) not in self.classes:
                raise UserError(f"{table} gives image {image} no class from 1 to 200; copy it from the archive")
        files = ImageFiles.below(root / "images", (names[image] for image in images))
        return LabelledImages(files, np.array([int(labels[image]) - 1 for image in images], np.int64))

    def class_names(self, folder: Path) -> Sequence[str]:
        pool = self.load_all(folder)
        folders = {label: name.partition(b"/")[0].decode() for name, label in zip(*pool.arrays(), strict=True)}
        return [folders.get(label, number) for label, number in enumerate(self.classes)]
