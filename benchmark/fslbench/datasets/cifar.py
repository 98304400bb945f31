"""CIFAR-10 and CIFAR-100, in the layout of their publisher and of torchvision."""

import pickle
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fslbench.datasets.archive import Archive
from fslbench.datasets.base import Dataset, LabelledImages, Part

SUPERCLASSES = {
    "aquatic_mammals": ("beaver", "dolphin", "otter", "seal", "whale"),
    "fish": ("aquarium_fish", "flatfish", "ray", "shark", "trout"),
    "flowers": ("orchid", "poppy", "rose", "sunflower", "tulip"),
    "food_containers": ("bottle", "bowl", "can", "cup", "plate"),
    "fruit_and_vegetables": ("apple", "mushroom", "orange", "pear", "sweet_pepper"),
    "household_electrical_devices": ("clock", "keyboard", "lamp", "telephone", "television"),
    "household_furniture": ("bed", "chair", "couch", "table", "wardrobe"),
    "insects": ("bee", "beetle", "butterfly", "caterpillar", "cockroach"),
    "large_carnivores": ("bear", "leopard", "lion", "tiger", "wolf"),
    "large_man-made_outdoor_things": ("bridge", "castle", "house", "road", "skyscraper"),
    "large_natural_outdoor_scenes": ("cloud", "forest", "mountain", "plain", "sea"),
    "large_omnivores_and_herbivores": ("camel", "cattle", "chimpanzee", "elephant", "kangaroo"),
    "medium_mammals": ("fox", "porcupine", "possum", "raccoon", "skunk"),
    "non-insect_invertebrates": ("crab", "lobster", "snail", "spider", "worm"),
    "people": ("baby", "boy", "girl", "man", "woman"),
    "reptiles": ("crocodile", "dinosaur", "lizard", "snake", "turtle"),
    "small_mammals": ("hamster", "mouse", "rabbit", "shrew", "squirrel"),
    "trees": ("maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"),
    "vehicles_1": ("bicycle", "bus", "motorcycle", "pickup_truck", "train"),
    "vehicles_2": ("lawn_mower", "rocket", "streetcar", "tank", "tractor"),
}
FINE_CLASSES = tuple(sorted(name for names in SUPERCLASSES.values() for name in names))
VECTORS = Path(__file__).with_name("cifar100_vectors.csv")


class Cifar10(Dataset):
    """60,000 photographs of 32 x 32 pixels in ten classes. Downloads 170 MB."""

    name = "cifar10"
    citation = "Krizhevsky, Nair and Hinton 2009"
    classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    mean = (0.4914, 0.4822, 0.4465)
    std = (0.2023, 0.1994, 0.2010)
    confusions = {2: 0, 4: 7, 9: 1, 3: 5, 5: 3}
    archive = Archive(
        url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        md5="c58f30108f718f92721af3b95e74349a",
        folder="cifar-10-batches-py",
        members={
            "batches.meta": "f962466ef690d46b226450fb9aadc74ba4bc64a76aa526b5827fe4bc5c7125cb",
            "data_batch_1": "54636561a3ce25bd3e19253c6b0d8538147b0ae398331ac4a2d86c6d987368cd",
            "data_batch_2": "766b2cef9fbc745cf056b3152224f7cf77163b330ea9a15f9392beb8b89bc5a8",
            "data_batch_3": "0f00d98ebfb30b3ec0ad19f9756dc2630b89003e10525f5e148445e82aa6a1f9",
            "data_batch_4": "3f7bb240661948b8f4d53e36ec720d8306f5668bd0071dcb4e6c947f78e9682b",
            "data_batch_5": "d91802434d8376bbaeeadf58a737e3a1b12ac839077e931237e0dcd43adcb154",
            "test_batch": "f53d8d457504f7cff4ea9e021afcf0e0ad8e24a91f3fc42091b8adef61157831",
        },
        alternative="digits-sym50",
    )

    def load(self, part: Part, folder: Path) -> LabelledImages:
        members = [f"data_batch_{number}" for number in range(1, 6)] if part == "train" else ["test_batch"]
        return _read(self.archive, members, "labels", folder)


class Cifar100(Dataset):
    """60,000 photographs of 32 x 32 pixels in a hundred classes. Downloads 170 MB."""

    name = "cifar100"
    citation = Cifar10.citation
    classes = FINE_CLASSES
    mean = (0.507, 0.487, 0.441)
    std = (0.267, 0.256, 0.276)
    confusions = {
        FINE_CLASSES.index(name): FINE_CLASSES.index(successor)
        for names in SUPERCLASSES.values()
        for name, successor in zip(names, (*names[1:], names[0]), strict=True)
    }
    superclasses = tuple(
        group for name in FINE_CLASSES for group, names in enumerate(SUPERCLASSES.values()) if name in names
    )
    has_class_vectors = True
    archive = Archive(
        url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        md5="eb9058c3a382ffc7106e4002c42a8d85",
        folder="cifar-100-python",
        members={
            "meta": "a5d4786345c961390f865e93b434dbd5c6904ce880667e0cb888c97d449f28b9",
            "train": "735e79b04f092ca3d2e6d07f368c0a7d70d48c48d28865950cc24454cf45129b",
            "test": "4b67687d9933c4db8f0831104447f15b93774f4f464bd0516f0f0f2ac83b7864",
        },
        alternative="digits-sym50 or glyphs-multiclass-1shot",
    )

    def load(self, part: Part, folder: Path) -> LabelledImages:
        return _read(self.archive, [part], "fine_labels", folder)

    def class_vectors(self, folder: Path) -> NDArray[np.float32]:
        """The word vectors of the class names, which `cifar100_vectors.py` made."""
        return np.loadtxt(VECTORS, np.float32, delimiter=",", usecols=range(1, 301))


def _read(archive: Archive, members: list[str], label_key: str, folder: Path) -> LabelledImages:
    with warnings.catch_warnings(action="ignore"):  # NumPy finds the pickles of 2009 old-fashioned
        # Only bytes that match the published checksum reach pickle.
        batches = [pickle.loads(archive.read(member, folder), encoding="latin1") for member in members]
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return LabelledImages(images, np.concatenate([batch[label_key] for batch in batches]).astype(np.int64))
