"""One image file, as an upright RGB square."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

VERSION = 2  # raise it when `square` changes, to outdate cached images
MAX_PIXELS = 150_000_000
LEAST_DRAFT = 96  # coarser drafts alias, and copies of one picture then differ
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")  # others may start a program
Pixels = NDArray[np.uint8]


def opened(path: Path) -> Image.Image:
    """With only its header read."""
    too_large = f"it has more than {MAX_PIXELS:,} pixels, which is the limit"
    try:
        image = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise ValueError(too_large) from error
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(too_large)
    return image


def square(path: Path, side: int) -> Pixels:
    """Cut from the middle. What is transparent turns white."""
    with opened(path) as image:
        # A large JPEG then decodes at a fraction of its size, which need not be a whole number of pixels.
        drafted = image.draft("RGB", (max(side, LEAST_DRAFT),) * 2)
        image.load()
        width, height = drafted[1][2:] if drafted else image.size
        left, top = max(0, width - height) / 2, max(0, height - width) / 2
        small = _rgb(image).resize((side, side), Image.Resampling.BILINEAR, (left, top, width - left, height - top))
        # Only the orientation is passed on, because `exif_transpose` serialises every tag and fails on a damaged one.
        small.info = {}
        small.getexif()[ExifTags.Base.Orientation] = _read_orientation(image)
        return np.asarray(ImageOps.exif_transpose(small))


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of a loaded `image`: 1, for upright, if it is absent or unreadable."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's metadata parsers raise many types
        return 1


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" or values.max() > 255 else 255 if values.max() > 1 else 1
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
