"""Characters from the fonts that ship with matplotlib, distorted from a fixed seed."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
lazy import matplotlib

from fslbench.datasets.base import LabelledImages, PooledDataset
from fslbench.streams import stream

# Superclasses of five characters that look alike.
GROUPS = (
    *("CGOQD", "EFLTH", "AVWMN", "BPRKX", "23589", "147JZ"),
    *("aegsc", "bdpqh", "mnurw", "ftkyj", "&@%#$", "ΔΣΨΩΦ"),
)
FONTS = tuple(
    f"DejaVu{family}{style}.ttf"
    for family, slant in (("Sans", "Oblique"), ("SansMono", "Oblique"), ("Serif", "Italic"))
    for style in ("", "-Bold", f"-{slant}", f"-Bold{slant}")
)
SIZE, CANVAS, PER_CLASS = 16, 32, 100


class Glyphs(PooledDataset):
    """6,000 distorted characters of 16 x 16 pixels in sixty classes. Needs no download."""

    name = "glyphs"
    citation = "the DejaVu fonts, through matplotlib"
    classes = tuple("".join(GROUPS))
    mean = (0.17,)
    std = (0.23,)
    mirror = False
    superclasses = tuple(group for group, characters in enumerate(GROUPS) for _ in characters)
    has_class_vectors = True

    def load_all(self, folder: Path) -> LabelledImages:
        return LabelledImages(_distorted().copy(), np.repeat(np.arange(len(self.classes)), PER_CLASS))

    def class_vectors(self, folder: Path) -> NDArray[np.float32]:
        """Attributes of a kind: how much ink the plain character has in each cell of a 4 x 4 grid."""
        inks = [np.asarray(_drawn(character, FONTS[0]).reduce(CANVAS // 4)).ravel() for character in self.classes]
        return (np.array(inks) / 64).astype(np.float32)


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
    return ImageFont.truetype(path, 26, layout_engine=ImageFont.Layout.BASIC)


def _drawn(character: str, font: str) -> Image.Image:
    """The character with its ink centred."""
    image = Image.new("L", (CANVAS, CANVAS))
    left, top, right, bottom = _font(font).getbbox(character)
    ImageDraw.Draw(image).text(
        ((CANVAS - left - right) // 2, (CANVAS - top - bottom) // 2), character, 255, _font(font)
    )
    return image


@cache
def _distorted() -> NDArray[np.uint8]:
    random, count = stream("glyphs"), len(Glyphs.classes) * PER_CLASS
    linear = np.eye(2) + random.uniform(-0.25, 0.25, (count, 2, 2))
    shift = CANVAS / 2 * (1 - linear.sum(2, keepdims=True)) + random.uniform(-2.5, 2.5, (count, 2, 1))
    maps = np.concatenate([linear, shift], 2).reshape(len(Glyphs.classes), PER_CLASS, 6).tolist()
    images = []
    for character, affines in zip(Glyphs.classes, maps, strict=True):
        plain = [_drawn(character, font) for font in FONTS]
        for index, affine in enumerate(affines):
            bent = plain[index % len(FONTS)].transform(
                (CANVAS, CANVAS), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
            )
            images.append(bent.reduce(CANVAS // SIZE).tobytes())
    ink = np.frombuffer(b"".join(images), np.uint8).reshape(count, SIZE, SIZE, 1)
    return (
        (ink * random.uniform(0.6, 1, (count, 1, 1, 1)) + random.normal(12, 16, ink.shape))
        .clip(0, 255)
        .astype(np.uint8)
    )
