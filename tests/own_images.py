"""Small folders of generated images, and protocol files for them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from fslbench.experiments.lookup import find_protocol


def picture(kind, number, side=16):
    """A class's own blocks of colour, under coarse noise that makes every picture a different one."""
    ground = np.random.default_rng([kind]).integers(60, 196, (2, 2, 3)).repeat(2, 0).repeat(2, 1)
    pixels = ground + np.random.default_rng([kind, number, 1]).integers(-40, 40, (4, 4, 3))
    return Image.fromarray(pixels.astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_folders(root="images", classes=("cat", "dog", "fox"), count=20, first=0, side=16):
    """Returns each file's path below the root, with its class."""
    rows = []
    for kind, name in enumerate(classes):
        for number in range(first, first + count):
            rows.append((path := f"{name}/{kind}-{number}.png", name))
            save(picture(kind, number, side), Path(root, path))
    return rows


def write_table(rows, header="path,label"):
    Path("labels.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")


def describe(file="my.toml", **keys):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in ({"images": "images"} | keys).items()]
    Path(file).write_text("".join(lines), encoding="utf-8")
    return file


def collection_of(**keys):
    return find_protocol(describe(**keys)).collection


def labels_of(collection):
    """Each path's class."""
    listing = collection.listing
    names = [name.decode() for name in listing.data.images.names]
    return {name: listing.classes[label] for name, label in zip(names, listing.data.labels, strict=True)}


def parts_of(collection):
    """Each path's part: 0 for training, 1 for validation and 2 for test."""
    return dict(zip(labels_of(collection), collection.parts.tolist(), strict=True))
