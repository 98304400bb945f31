"""Handwritten digits that ship with scikit-learn."""

from pathlib import Path

import numpy as np
lazy from sklearn.datasets import load_digits

from fslbench.datasets.base import Dataset, LabelledImages, Part
from fslbench.datasets.splits import stratified_order

TEST_IMAGES = 500


class Digits(Dataset):
    """1,797 handwritten digits of 8 x 8 pixels. Needs no download."""

    name = "digits"
    citation = "Alpaydin and Kaynak 1998, through scikit-learn"
    classes = tuple("0123456789")
    mean = (0.305,)
    std = (0.376,)
    mirror = False
    confusions = {2: 7, 3: 8, 5: 6, 6: 5, 7: 1}

    def load(self, part: Part, folder: Path) -> LabelledImages:
        source = load_digits()
        pixels = np.rint(source.images * (255 / 16)).astype(np.uint8)
        everything = LabelledImages(pixels[..., None], source.target.astype(np.int64))
        order = stratified_order(everything.labels, self.name, "test")
        return everything[np.sort(order[:TEST_IMAGES] if part == "test" else order[TEST_IMAGES:])]
