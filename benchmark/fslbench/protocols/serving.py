"""How a run's images reach its network: as pixels, or as a frozen backbone's cached features."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from fslbench.code import class_hash
from fslbench.datasets import decoding
from fslbench.datasets.base import Dataset
from fslbench.datasets.decoding import Pixels
from fslbench.datasets.image_files import KEY, ImageFiles
from fslbench.datasets.row_cache import CachedRows, Rows, cached_rows
from fslbench.protocols.base import Setting
from fslbench.training.adapted import Adapted, Probe
from fslbench.training.batches import PLAIN_PIXELS, Images, MappedImages, ResidentImages
from fslbench.training.frozen import Extractor, FeatureImages
from fslbench.training.streaming import StreamedImages

log = logging.getLogger(__name__)
Source = Pixels | ImageFiles
FEATURES_VERSION = 1  # raise it when features are computed otherwise, to outdate cached ones
PICTURE_SIDE = 96
UNLIMITED = 10**6


@dataclass(frozen=True)
class Loader:
    dataset: Dataset
    setting: Setting
    file_size: int
    file_margin: int
    """Both as the budget has them. The backbone and the dataset have the last word."""
    streams: bool = False
    """Whether files are decoded for every pass, or just once."""
    _extractors: dict[tuple[int, int], Extractor] = field(default_factory=dict, compare=False)
    """By channel count and image size, so that all splits share one frozen network."""

    @property
    def device(self) -> torch.device:
        return self.setting.runtime.device

    @property
    def extractor(self) -> type[Adapted] | None:
        return backbone.extractor if issubclass(backbone := self.setting.backbone, Probe) else None

    @property
    def statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        """The mean and spread that pixels are scaled by."""
        mean, std = self.dataset.mean, self.dataset.std
        return (
            ([0] * len(mean), [1] * len(std)) if (self.extractor or self.setting.backbone).normalises else (mean, std)
        )

    @cached_property
    def file_shape(self) -> tuple[int, int]:
        """The side and the margin at which files are decoded."""
        if self.extractor:
            return self.dataset.file_shape(self.extractor.side(self.file_size, frozen=True), 0)
        return self.dataset.file_shape(self.setting.backbone.side(self.file_size, frozen=False), self.file_margin)

    def serve(self, source: Source) -> Images:
        if self.extractor:
            return FeatureImages(self._features(source), self.device, lambda rows: pictures(source, rows.cpu().numpy()))
        if not isinstance(source, ImageFiles):
            return self.pixels(source)
        size, margin = self.file_shape
        if self.streams:
            return StreamedImages(source, size, *self.statistics, self.device, margin)
        return self.pixels(source.cached(size + 2 * margin), margin)

    def pixels(self, pixels: Pixels | CachedRows, margin: int = 0) -> Images:
        if isinstance(pixels, CachedRows):
            return MappedImages(pixels, *self.statistics, self.device, margin)
        return ResidentImages(pixels, *self.statistics, self.device, margin)

    def _features(self, source: Source) -> NDArray[np.float32]:
        extractor, runtime = self.extractor, self.setting.runtime
        assert extractor
        if isinstance(source, ImageFiles):
            keys = source.keys()
            shape: object = [self.file_size, self.dataset.file_shape(UNLIMITED, 0), decoding.VERSION]
        else:
            keys, shape = np.array([hashlib.sha256(im.tobytes()).hexdigest() for im in source], KEY), source.shape[1:]
        code = class_hash(extractor.base)
        version = [FEATURES_VERSION, extractor.name, code, shape, self.statistics, runtime.precision, self.device.type]
        return cached_rows("features", version, keys, lambda rows: self._extracted(source[rows]))[:]

    def _extracted(self, source: Source) -> Iterator[NDArray[np.float32]]:
        assert self.extractor
        size, channels = (self.file_shape[0], 3) if isinstance(source, ImageFiles) else source.shape[2:]
        if (channels, size) not in self._extractors:
            self._extractors[channels, size] = Extractor(self.extractor, channels, size, self.setting.runtime)
        extract = self._extractors[channels, size]
        images = self.pixels(source) if isinstance(source, np.ndarray) else self._streamed(source, size)
        count = max(1, PLAIN_PIXELS[self.device.type] // self.extractor.side(size, frozen=True) ** 2)
        log.info("computing the features of %s images, for this run and later ones", f"{len(source):,}")
        with tqdm(desc=self.extractor.name, total=len(source), unit=" images", delay=2, disable=None) as bar:
            for batch in images.in_order():
                yield torch.cat([extract(part) for part in batch.split(count)]).cpu().numpy()
                bar.update(len(batch))

    def _streamed(self, files: ImageFiles, size: int) -> Images:
        return StreamedImages(files, size, *self.statistics, self.device)


def pictures(source: Source, rows: Rows) -> Pixels:
    """Some images, for people to look at."""
    return source[rows].read(PICTURE_SIDE) if isinstance(source, ImageFiles) else source[rows]
