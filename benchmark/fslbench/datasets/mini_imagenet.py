"""mini-ImageNet, from the lists of Ravi and Larochelle 2017."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import find_folder, lines
from fslbench.errors import UserError

# The 64 base, 16 validation and 20 novel classes, in that order.
WORDNET_IDS = """
    n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831 n02101006
    n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408 n02606052 n02687172
    n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743 n03220513 n03337140 n03347037
    n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605 n03908618 n03924679 n03998194 n04067472
    n04243546 n04251144 n04258138 n04275548 n04296562 n04389033 n04435653 n04443257 n04509417 n04515003 n04596742
    n04604644 n04612504 n06794110 n07584110 n07697537 n07747607 n09246464 n13054560 n13133613 n01855672 n02091244
    n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042 n03535780 n03584254 n03770439
    n03773504 n03980874 n09256479 n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486
    n02443484 n02871525 n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357 n04522168
    n07613480
"""
LISTS = ("train.csv", "val.csv", "test.csv")
FILE_NAME = re.compile(r"(n[0-9]{8})\w*\.(?:jpe?g|png)", re.IGNORECASE)


class MiniImageNet(PooledDataset):
    """60,000 photographs from a hundred of ImageNet's classes. Needs your own copy."""

    name = "miniimagenet"
    citation = "Vinyals et al. 2016; the lists of Ravi and Larochelle 2017"
    classes = tuple(WORDNET_IDS.split())

    def load_all(self, folder: Path) -> LabelledImages:
        root = find_folder(folder, "mini-imagenet") or folder / "mini-imagenet"
        has_images = any((root / directory).is_dir() for directory in ("images", "train"))
        if not (has_images and all((root / name).is_file() for name in LISTS)):
            raise UserError(
                f"mini-ImageNet may not be downloaded; put Ravi and Larochelle's {', '.join(LISTS)} in {root}, with "
                f"the files that they name in images/ or in train/, val/ and test/, or with train/ as a link to "
                f"ImageNet's training folder"
            )
        labels_by_split = {Path(listing).stem: self._listed(root / listing) for listing in LISTS}
        labels = {name: label for listed in labels_by_split.values() for name, label in listed.items()}
        names = sorted(labels)
        if (root / "images").is_dir():
            files = ImageFiles.below(root / "images", names)
        elif paths := _find_in_split_directories(root, labels_by_split):
            files = ImageFiles.below(root, map(paths.__getitem__, names))
        else:
            files = ImageFiles.below(root / "train", _in_imagenet(root / "train", names))
        return LabelledImages(files, np.array([labels[name] for name in names], np.int64))

    def _listed(self, listing: Path) -> dict[str, int]:
        """A file's name starts with its class, so neither the separator nor the order of the columns matters."""
        known, labels = {name: label for label, name in enumerate(self.classes)}, {}
        for number, line in lines(listing):
            if (match := FILE_NAME.search(line)) and match[1].lower() in known:
                labels[match[0]] = known[match[1].lower()]
            elif match or (labels and line.strip(",;")):
                raise UserError(f"{listing}, line {number}: {line[:80]!r} names no image of mini-ImageNet's classes")
        if not labels:
            raise UserError(f"{listing} lists no image; replace it")
        return labels


def _find_in_split_directories(root: Path, labels_by_split: dict[str, dict[str, int]]) -> dict[str, str] | None:
    """Return each file's path in the layout SPLIT/CLASS/FILE or SPLIT/FILE, or None if `root` has neither."""
    for layout in ("{split}/{name:.9}/{name}", "{split}/{name}"):
        paths = {
            name: layout.format(split=split, name=name) for split, names in labels_by_split.items() for name in names
        }
        if any((root / paths[name]).is_file() for name in labels_by_split["test"]):
            return paths
    return None


def _in_imagenet(train: Path, names: list[str]) -> list[str]:
    """The lists call a class's n-th image, by its number in ImageNet, CLASS0000000n.jpg."""

    @cache
    def originals(wordnet_id: str) -> list[str]:
        found = (re.fullmatch(r"n[0-9]{8}_([0-9]+)\.\w+", path.name) for path in (train / wordnet_id).glob("*"))
        return [match[0] for match in sorted(filter(None, found), key=lambda match: int(match[1]))]

    paths = []
    for name in names:
        wordnet_id, place = name[:9].lower(), Path(name).stem[9:]
        if not place.isdecimal():  # the list has ImageNet's own names
            paths.append(f"{wordnet_id}/{name}")
        elif 0 < int(place) <= len(originals(wordnet_id)):
            paths.append(f"{wordnet_id}/{originals(wordnet_id)[int(place) - 1]}")
        else:
            raise UserError(f"{train / wordnet_id} has too few images to hold {name}; complete your copy of ImageNet")
    return paths
