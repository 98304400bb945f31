"""Omniglot, in the layout of its publisher and of torchvision."""

from pathlib import Path

import numpy as np

from fslbench.datasets.archive import PublishedFolder
from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.layout import class_folders, find_folder

SIZE = 28
URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
# Each alphabet, and how many characters it has.
BACKGROUND = """
    Alphabet_of_the_Magi:20 Anglo-Saxon_Futhorc:29 Arcadian:26 Armenian:41 Asomtavruli_(Georgian):40 Balinese:24
    Bengali:46 Blackfoot_(Canadian_Aboriginal_Syllabics):14 Braille:26 Burmese_(Myanmar):34 Cyrillic:33 Early_Aramaic:22
    Futurama:26 Grantha:43 Greek:24 Gujarati:48 Hebrew:22 Inuktitut_(Canadian_Aboriginal_Syllabics):16
    Japanese_(hiragana):52 Japanese_(katakana):47 Korean:40 Latin:26 Malay_(Jawi_-_Arabic):40 Mkhedruli_(Georgian):41
    N_Ko:33 Ojibwe_(Canadian_Aboriginal_Syllabics):14 Sanskrit:42 Syriac_(Estrangelo):23 Tagalog:17 Tifinagh:55
"""
EVALUATION = """
    Angelic:20 Atemayar_Qelisayer:26 Atlantean:26 Aurek-Besh:26 Avesta:26 Ge_ez:26 Glagolitic:45 Gurmukhi:45 Kannada:41
    Keble:26 Malayalam:47 Manipuri:40 Mongolian:30 Old_Church_Slavonic_(Cyrillic):45 Oriya:46 Sylheti:28
    Syriac_(Serto):23 Tengwar:25 Tibetan:42 ULOG:26
"""


def _characters(alphabets: str) -> list[str]:
    sizes = (entry.split(":") for entry in alphabets.split())
    return [f"{alphabet}/character{number + 1:02}" for alphabet, size in sizes for number in range(int(size))]


class Omniglot(PooledDataset):
    """32,460 drawings of 1,623 characters from fifty alphabets, white on black at 28 x 28 pixels. Downloads 16 MB."""

    name = "omniglot"
    citation = "Lake, Salakhutdinov and Tenenbaum 2015"
    classes = (*_characters(BACKGROUND), *_characters(EVALUATION))
    mean = (0.08,)
    std = (0.22,)
    mirror = False
    archives = tuple(
        PublishedFolder(f"{URL}/{folder}.zip", md5, folder, alternative="glyphs-5way1shot")
        for folder, md5 in (
            ("images_background", "68d2efa1b9178cc56df9314c21c6e718"),
            ("images_evaluation", "6b91aef0f799c5bb55b94e3f2daec811"),
        )
    )

    def load_all(self, folder: Path) -> LabelledImages:
        unpacked_here = find_folder(folder, self.archives[0].folder) and folder
        root = find_folder(folder, "omniglot-py") or unpacked_here or folder / "omniglot-py"
        folders = [
            f"{part.name}/{character}"
            for archive, alphabets in zip(self.archives, (BACKGROUND, EVALUATION), strict=True)
            for part in [archive.unpacked(root)]
            for character in _characters(alphabets)
        ]
        found = class_folders(root, folders)
        assert isinstance(found.images, ImageFiles)
        return LabelledImages(255 - np.asarray(found.images.cached(SIZE))[..., :1], found.labels)
