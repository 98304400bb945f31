"""What is derived from each image, kept under a key for each, so that a changed set of images reuses the rest."""

import logging
import math
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from fslbench.files import cache_folder, cache_write, claim, ensure_writable
from fslbench.streams import digest

log = logging.getLogger(__name__)
Rows = NDArray[np.int64]
Keys = NDArray[np.bytes_]
Compute = Callable[[Rows], Iterable[NDArray[Any]]]
"""Gives the values for some positions among the keys, in order and in chunks of any size."""
SHARD_ROWS, MOST_SHARDS = 4096, 64  # a shard is what an interruption loses, and each that is used stays open
RESIDENT_BYTES = 2**30


class CachedRows:
    """Stands in for an array whose rows lie in several mapped files."""

    def __init__(self, shards: dict[int, NDArray[Any]], places: Rows) -> None:
        self._shards, self._places = shards, places
        like = next(iter(shards.values()))
        self.shape, self.dtype = (len(places), *like.shape[1:]), like.dtype

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: Rows | slice) -> NDArray[Any]:
        shards, within = self._places[rows].T
        values = np.empty((len(shards), *self.shape[1:]), self.dtype)
        for shard in np.unique(shards).tolist():
            values[shards == shard] = self._shards[shard][within[shards == shard]]
        return values

    def resident(self) -> NDArray[Any] | CachedRows:
        """In memory, unless they are many."""
        return self[:] if math.prod(self.shape) * self.dtype.itemsize <= RESIDENT_BYTES else self


def cached_rows(kind: str, version: object, keys: Keys, compute: Compute) -> CachedRows:
    """A row for each of one or more keys. `version` holds all else that the values depend on."""
    folder = cache_folder() / kind / digest(version)
    shards, places = _look_up(folder, keys)
    if (places < 0).any():
        ensure_writable(folder, "FSLBENCH_CACHE")
        with claim(folder / "lock", f"computing the same {kind}"):
            missing = np.flatnonzero(_look_up(folder, keys)[1][:, 0] < 0)
            missing = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])
            if len(missing):
                _fill(folder, keys[missing], iter(compute(missing)))
        shards, places = _look_up(folder, keys)
    return CachedRows(shards, places)


def _look_up(folder: Path, keys: Keys) -> tuple[dict[int, NDArray[Any]], Rows]:
    """The shards that hold any of the keys, and each key's shard and row, or -1."""
    shards: dict[int, NDArray[Any]] = {}
    places, order = np.full((len(keys), 2), -1), np.argsort(keys)
    ordered = keys[order]
    for number, path in enumerate(sorted(folder.glob("*.npz"))):
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), path.open("rb") as file:  # then due again
            index = np.load(file, allow_pickle=False)
            first, last = (np.searchsorted(ordered, index["keys"], side) for side in ("left", "right"))
            if (counts := last - first).any():
                _verify_shard(path, int(index["checksum"]))
                like = index["like"]
                shape = (len(counts), *like.shape[1:])
                shards[number] = np.memmap(path.with_suffix(".bin"), like.dtype, "r", shape=shape)
                within = np.repeat(np.arange(len(counts)), counts)
                found = order[np.arange(len(within)) + (last - np.cumsum(counts))[within]]
                places[found, 0], places[found, 1] = number, within
    return shards, places


def _verify_shard(index_path: Path, expected_checksum: int) -> None:
    """Raise `ValueError` if the shard's rows are not those that were written, and delete it."""
    status = (path := index_path.with_suffix(".bin")).stat()
    if _compute_checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) != expected_checksum:
        log.warning("the cache file %s is damaged, and is computed again", path)
        index_path.unlink()
        path.unlink()
        raise ValueError("wrong checksum")


@cache
def _compute_checksum(path: Path, *status: int) -> int:
    """Return the file's CRC-32. It is read once per process and file `status`."""
    with path.open("rb") as file:
        return reduce(lambda checksum, block: zlib.crc32(block, checksum), iter(lambda: file.read(2**20), b""), 0)


def _fill(folder: Path, keys: Keys, chunks: Iterator[NDArray[Any]]) -> None:
    done, most = 0, max(SHARD_ROWS, len(keys) // MOST_SHARDS)
    while done < len(keys):
        path, start, checksum = folder / f"{uuid.uuid4().hex}.bin", done, 0
        with cache_write(path) as file:
            while done < min(start + most, len(keys)):
                file.write((chunk := np.ascontiguousarray(next(chunks))).data)
                done, checksum = done + len(chunk), zlib.crc32(chunk.data, checksum)
        with cache_write(path.with_suffix(".npz")) as file:  # last, so that an index never lacks its rows
            np.savez(file, keys=keys[start:done], like=chunk[:0], checksum=checksum)
