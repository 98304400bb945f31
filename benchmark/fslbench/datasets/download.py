"""Fetching a published file, and checking it on every read."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tqdm import tqdm

from fslbench.errors import UserError
from fslbench.files import atomic_write, ensure_writable

TIMEOUT_SECONDS = 30
_allowed = ContextVar("downloads", default=True)


class NotFetched(Exception):
    """A file is missing, and may not be downloaded now."""

    @property
    def advice(self) -> str:
        return f"its data lacks {self}, which the sweep or `fslbench prepare` will fetch"


@contextmanager
def without_downloads() -> Iterator[None]:
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def file_name(url: str) -> str:
    return url.rpartition("/")[2]


def download(url: str, file: IO[bytes], is_intact: Callable[[IO[bytes]], bool], advice: str) -> None:
    """Fill `file` from `url`, or from the user's mirror. `advice` says what to do if that fails."""
    name, mirror = file_name(url), os.environ.get("FSLBENCH_MIRROR")
    if not _allowed.get():
        raise NotFetched(name)
    url = f"{mirror.rstrip('/')}/{name}" if mirror else url
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            tqdm.wrapattr(file, "write", total=getattr(response, "length", None), desc=name) as output,
        ):
            shutil.copyfileobj(response, output)
        file.seek(0)
        if not is_intact(file):
            raise ValueError("wrong checksum: a partial download, or an error page")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise UserError(f"could not download {url} ({cause}); try again, or {advice}") from error
    file.seek(0)


def read_verified(path: Path, sha256: str, fetch: Callable[[], None]) -> bytes:
    """The bytes at `path`, which `fetch` puts there if need be. A damaged file is named and left alone."""
    try:
        if not path.exists():
            fetch()
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot use {error.filename or path}: {error.strerror}") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"{path} is damaged (wrong checksum); replace it, or move it away to have it fetched again")
    return content


@dataclass(frozen=True)
class PublishedFile:
    url: str
    sha256: str

    def read(self, data_folder: Path) -> bytes:
        path = data_folder / file_name(self.url)
        return read_verified(path, self.sha256, lambda: self._fetch(path))

    def _fetch(self, path: Path) -> None:
        def is_intact(file: IO[bytes]) -> bool:
            return hashlib.sha256(file.read()).hexdigest() == self.sha256

        ensure_writable(path.parent, f"--data-dir, or put {path.name} there")
        with tempfile.TemporaryFile(dir=path.parent) as file:
            download(self.url, file, is_intact, f"put {path.name} in {path.parent}")
            with atomic_write(path) as output:
                shutil.copyfileobj(file, output)
