"""Where files go, and how they are written without ever being left half done."""

import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path
lazy from filelock import FileLock, Timeout

from fslbench.errors import UserError, one_line

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


class Busy(Exception):
    """Another process has claimed the work."""


def data_folder(given: PathLike | None = None) -> Path:
    return Path(given or os.environ.get("FSLBENCH_DATA") or user_cache_path("fslbench") / "data").expanduser()


def cache_folder() -> Path:
    return Path(os.environ.get("FSLBENCH_CACHE") or user_cache_path("fslbench") / "derived").expanduser()


@contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    """Use another cache for a while."""
    before, os.environ["FSLBENCH_CACHE"] = os.environ.get("FSLBENCH_CACHE", ""), str(folder)
    try:
        yield
    finally:
        os.environ["FSLBENCH_CACHE"] = before


def safe_name(name: str) -> str:
    """`name` as one component of a path."""
    return re.sub(r"[^\w.-]|^\.", "_", name)[:100]


def ensure_writable(folder: Path, option: str) -> None:
    """Create `folder` and try a write in it; `option` is how the user chooses another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot write to the folder {folder}: {cause}; choose another with {option}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: readers see the old file or the whole new one."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def saving(folder: Path, advice: str = "repeat to resume") -> Iterator[None]:
    """A full disk is the user's to mend, and no failure of the run."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f"cannot write to {folder} ({one_line(cause)}); mend that, and {advice}") from error


@contextmanager
def cache_write(path: Path) -> Iterator[BinaryIO]:
    """`atomic_write` for a derived file, with the way out if the cache cannot take it."""
    ensure_writable(path.parent, "FSLBENCH_CACHE")
    try:
        with atomic_write(path) as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; make room, or set FSLBENCH_CACHE") from error


@contextmanager
def claim(path: Path, what: str, wait: bool = True) -> Iterator[None]:
    """Keep other processes from doing the same work. It only saves time: without locks, the work goes ahead."""
    lock = FileLock(path, fallback_to_soft=False)  # a soft lock would outlive a killed process
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                if not wait:
                    raise Busy from None
                log.info("waiting for another process, which is %s", what)
                held.enter_context(lock.acquire())
        yield
