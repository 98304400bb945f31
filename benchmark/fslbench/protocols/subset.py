"""Some classes' images, decoded only when they are needed."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fslbench.datasets.base import LabelledImages
from fslbench.datasets.image_files import ImageFiles
from fslbench.protocols.serving import Loader
from fslbench.streams import digest, fingerprint
from fslbench.training.batches import Images


class Subset:
    def __init__(self, part: LabelledImages, classes: list[int], loader: Loader) -> None:
        self._part, self.classes, self._loader = part, classes, loader
        self.labels: Tensor = torch.from_numpy(np.searchsorted(classes, part.labels)).to(loader.device)
        """Counted within `classes`."""
        files = part.images if isinstance(part.images, ImageFiles) else None
        stamps: NDArray[np.int64] = files.stamps() if files and files.contents is None else np.zeros((0, 2), np.int64)
        self.identity = fingerprint(*part.arrays(), stamps[:, 0])
        """The same on every machine. A file that is not hashed counts by its name and size."""
        self.version = digest(self.identity, fingerprint(stamps), loader.file_size, loader.file_margin)
        """Changes too when a file is edited, and so keys what is cached."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def images(self) -> Images:
        return self._loader.serve(self._part.images)

    def shaped_like(self, others: Images) -> Images:
        """The images at the size and in the colours of another dataset's."""
        if self._loader.extractor:
            return self.images
        side, source = others.size + 2 * others.margin, self._part.images
        pixels = source.cached(side) if isinstance(source, ImageFiles) else source
        if pixels.shape[1:] != (side, side, others.channels):
            mode = "L" if others.channels == 1 else "RGB"
            converted = (Image.fromarray(image.squeeze()).convert(mode) for image in pixels[:])
            resized = [np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in converted]
            pixels = np.stack(resized).reshape(-1, side, side, others.channels)
        return self._loader.pixels(pixels, others.margin)
