"""Oxford Flowers-102, in the layout of its publisher and of torchvision."""

import io
from pathlib import Path

import numpy as np
lazy from scipy.io import loadmat

from fslbench.datasets.archive import PublishedFolder
from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.datasets.download import PublishedFile
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import find_folder

HOME = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102"


class Flowers(PooledDataset):
    """8,189 photographs of flowers of 102 kinds. Downloads 350 MB."""

    name = "flowers"
    citation = "Nilsback and Zisserman 2008"
    classes = tuple(str(number) for number in range(1, 103))
    archive = PublishedFolder(
        f"{HOME}/102flowers.tgz", "52808999861908f626f3c1f4e79d11fa", "jpg", alternative="glyphs-multiclass-1shot"
    )
    label_file = PublishedFile(
        f"{HOME}/imagelabels.mat", "4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d"
    )

    def load_all(self, folder: Path) -> LabelledImages:
        root = find_folder(folder, "flowers-102") or folder / "flowers-102"
        images = self.archive.unpacked(root)
        labels = loadmat(io.BytesIO(self.label_file.read(root)))["labels"].ravel().astype(np.int64) - 1
        return LabelledImages(ImageFiles.below(images, (f"image_{n + 1:05}.jpg" for n in range(len(labels)))), labels)
