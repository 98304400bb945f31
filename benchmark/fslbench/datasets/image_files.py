"""Images that stay on disk until they are needed."""

import hashlib
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import loky

from fslbench.datasets import decoding
from fslbench.datasets.decoding import Pixels
from fslbench.datasets.row_cache import CachedRows, Keys, Rows, cached_rows
from fslbench.errors import UserError, some

log = logging.getLogger(__name__)
MAX_WORKERS = 16
CHUNK = 16  # images a job: enough to hide the cost of handing it over, few enough to share out one batch
GROUP = 256  # images a write to the cache
KEY = np.dtype("S32")


class Unreadable(UserError):
    """An image that cannot be decoded."""


@dataclass(frozen=True)
class ImageFiles:
    """Stands in for an array of images. Each is read as an upright RGB square, cut from its middle."""

    root: Path
    names: NDArray[np.bytes_]
    """Paths below the root, in UTF-8: a million take a quarter of the memory of as many strings."""
    contents: Keys | None = None
    """Each file's hash, once `hashed` has read them."""

    @classmethod
    def below(cls, root: Path, names: Iterable[str]) -> ImageFiles:
        return cls(root, np.array([os.fsencode(name) for name in names], np.bytes_))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Rows) -> ImageFiles:
        return ImageFiles(self.root, self.names[rows], None if self.contents is None else self.contents[rows])

    def path(self, row: int) -> Path:
        return self.root / os.fsdecode(self.names[row])

    def joined(self, other: ImageFiles) -> ImageFiles:
        """These files, then the others, below the folder that holds both."""
        root = Path(os.path.commonpath([self.root.absolute(), other.root.absolute()]))
        prefixes = ("".join(f"{part}/" for part in f.root.absolute().relative_to(root).parts) for f in (self, other))
        names = [np.char.add(os.fsencode(prefix), f.names) for prefix, f in zip(prefixes, (self, other), strict=True)]
        return ImageFiles(root, np.concatenate(names))

    def stamps(self) -> NDArray[np.int64]:
        """Each file's size and time of change."""
        return np.array([(entry.st_size, entry.st_mtime_ns) for _, entry in self._statuses()], np.int64)

    def keys(self) -> Keys:
        """For each file, what changes whenever its content does."""
        if self.contents is not None:
            return self.contents
        stamped = (b"%b %d %d %d" % (path, e.st_size, e.st_mtime_ns, e.st_ctime_ns) for path, e in self._statuses())
        return np.array([hashlib.sha256(stamp).hexdigest() for stamp in stamped], KEY)

    def hashed(self) -> ImageFiles:
        """Known by their contents, so that what is cached follows a file that moves. Only changed ones are read."""

        def hash_of(path: Path) -> str:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        def compute(rows: Rows) -> Iterator[Keys]:
            log.info("reading %s files in %s", f"{len(rows):,}", self.root)
            return self._mapped(hash_of, _grouped(rows), (), KEY, prefetch=2)

        return replace(self, contents=cached_rows("hashes", 1, self.keys(), compute)[:])

    def _statuses(self) -> Iterator[tuple[bytes, os.stat_result]]:
        root = os.fsencode(self.root.absolute())
        for name in self.names.tolist():
            try:
                yield (path := os.path.join(root, name)), os.stat(path)  # noqa: PTH116, PTH118 (a third of the time)
            except OSError as error:
                self.require()
                raise _unreadable(Path(os.fsdecode(path)), error) from error

    def require(self) -> None:
        """Name a missing file now, and not hours into training. Listing folders is far quicker than asking for each."""
        listed, present = None, set[bytes]()
        missing = []
        for folder, name in sorted(map(os.path.split, self.names.tolist())):
            if folder != listed:
                listed, path = folder, self.root / os.fsdecode(folder)
                present = {os.fsencode(entry.name) for entry in path.glob("*")}
            if name not in present and not (file := path / os.fsdecode(name)).exists():  # case may not count
                missing.append(file)
        if missing:
            more = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise UserError(f"the image {missing[0]} is missing{more}; put it back, or take it off its list")

    def stream(self, groups: Iterable[Rows], side: int, prefetch: int = 2) -> Iterator[Pixels]:
        """Each group's images, decoded `prefetch` groups ahead."""
        return self._mapped(lambda path: decoding.square(path, side), groups, (side, side, 3), np.uint8, prefetch)

    def read(self, side: int) -> Pixels:
        """All the images at once."""
        (pixels,) = self.stream([np.arange(len(self))], side)
        return pixels

    def cached(self, side: int) -> Pixels | CachedRows:
        """All the images, each decoded only if the cache does not hold it. Very many stay on disk."""

        def compute(rows: Rows) -> Iterator[Pixels]:
            log.info("decoding %s images from %s", f"{len(rows):,}", self.root)
            done = 0
            try:
                for pixels in self.stream(_grouped(rows), side):
                    done += len(pixels)
                    yield pixels
            except Unreadable as error:
                raise self[rows[done:]]._with_the_others(error) from error

        return cached_rows("images", [side, decoding.VERSION], self.keys(), compute).resident()

    def _with_the_others(self, first: Unreadable) -> Unreadable:
        """So that a messy folder is mended in one go."""

        def is_broken(path: Path) -> bool:
            try:
                decoding.square(path, 1)
            except Exception:
                return True
            return False

        broken = np.concatenate(list(self._mapped(is_broken, _grouped(np.arange(len(self))), (), bool, prefetch=2)))
        others = [os.fsdecode(name) for name in self.names[broken][1:]]
        return Unreadable(f"{first}. Also unreadable: {some(others, 20)}") if others else first

    def _mapped(
        self, work: Callable[[Path], object], groups: Iterable[Rows], shape: tuple[int, ...], dtype: Any, prefetch: int
    ) -> Iterator[NDArray[Any]]:
        """`work` of each group's files, done by threads, which Pillow and hashlib let run side by side."""
        workers = ThreadPoolExecutor(min(MAX_WORKERS, loky.cpu_count()), "fslbench-decode")
        ahead: deque[tuple[NDArray[Any], list[Future[None]]]] = deque()

        def fill(rows: Rows, out: NDArray[Any]) -> None:
            for place, path in enumerate(map(self.path, rows.tolist())):
                try:
                    out[place] = work(path)
                except Exception as error:  # Pillow's decoders raise many kinds
                    raise _unreadable(path, error) from error

        def finish() -> NDArray[Any]:
            values, jobs = ahead.popleft()
            for job in jobs:
                job.result()
            return values

        try:
            for rows in groups:
                values = np.empty((len(rows), *shape), dtype)
                chunks = (slice(start, start + CHUNK) for start in range(0, len(rows), CHUNK))
                ahead.append((values, [workers.submit(fill, rows[c], values[c]) for c in chunks]))
                if len(ahead) > prefetch:
                    yield finish()
            while ahead:
                yield finish()
        finally:
            workers.shutdown(cancel_futures=True)


def _grouped(rows: Rows) -> list[Rows]:
    return np.split(rows, range(GROUP, len(rows), GROUP))


def _unreadable(path: Path, error: Exception) -> Unreadable:
    cause = getattr(error, "strerror", None) or error
    return Unreadable(f"cannot read the image {path} ({cause}); replace or remove it, and repeat the command")
