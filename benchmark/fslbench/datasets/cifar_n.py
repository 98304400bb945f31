"""CIFAR-N: labels that people gave to CIFAR's training images (Wei et al. 2022; CC BY-NC 4.0)."""

import io
import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from fslbench.datasets.base import Dataset, Labels
from fslbench.datasets.cifar import Cifar10, Cifar100
from fslbench.datasets.download import PublishedFile, file_name
from fslbench.errors import UserError

HOME = "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/main/data"
TEN = PublishedFile(f"{HOME}/CIFAR-10_human.pt", "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310")
HUNDRED = PublishedFile(
    f"{HOME}/CIFAR-100_human.pt", "bd2d80409754d420292d622e15e25248ba21e37d27429efac49c8da723f44394"
)


@dataclass(frozen=True)
class HumanLabels:
    dataset: type[Dataset]
    file: PublishedFile
    key: str
    description: str

    def load(self, true_labels: Labels, folder: Path) -> Labels:
        """One for each training image. `true_labels` proves that the images are in the order that they belong to."""
        with ZipFile(io.BytesIO(self.file.read(folder))) as saved, warnings.catch_warnings(action="ignore"):
            # torch.save wrote it, but it holds only NumPy arrays. Only bytes that match the checksum reach pickle.
            (member,) = (name for name in saved.namelist() if name.endswith("data.pkl"))
            labels = pickle.loads(saved.read(member))
        if not np.array_equal(labels["clean_label"], true_labels):
            raise UserError(
                f"the images of {self.dataset.name} are not in the order of {file_name(self.file.url)}; "
                "use the publisher's Python version of them"
            )
        return np.asarray(labels[self.key], np.int64)


HUMAN_LABELS = {
    "cifar10n-aggregate": HumanLabels(Cifar10, TEN, "aggre_label", "the vote of three annotators"),
    "cifar10n-random1": HumanLabels(Cifar10, TEN, "random_label1", "the first of three annotations"),
    "cifar10n-random2": HumanLabels(Cifar10, TEN, "random_label2", "the second of three annotations"),
    "cifar10n-random3": HumanLabels(Cifar10, TEN, "random_label3", "the third of three annotations"),
    "cifar10n-worst": HumanLabels(Cifar10, TEN, "worse_label", "a wrong one of three annotations, if there is any"),
    "cifar100n-fine": HumanLabels(Cifar100, HUNDRED, "noisy_label", "one annotation an image"),
}
