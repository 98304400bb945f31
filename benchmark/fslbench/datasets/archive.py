"""Published archives: fetched once, verified, and never overwritten."""

import hashlib
import logging
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fslbench.datasets.download import download, file_name, read_verified
from fslbench.datasets.layout import find_folder
from fslbench.errors import UserError, one_line
from fslbench.files import atomic_write, ensure_writable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishedFolder:
    """A tar or zip file that unpacks to one folder."""

    url: str
    md5: str | None
    """As its publisher states it. Without one, it must be a zip file, whose members carry their own checksums."""
    folder: str
    alternative: str
    """A protocol to offer when the archive cannot be had."""

    @property
    def file_name(self) -> str:
        return file_name(self.url)

    def unpacked(self, data_folder: Path) -> Path:
        """The folder, below `data_folder` or that itself. If it is not there, it appears whole or not at all."""
        if found := find_folder(data_folder, self.folder):
            return found
        with (
            self._opened(data_folder) as file,
            tempfile.TemporaryDirectory(".partial", f".{self.folder}.", data_folder) as scratch,
        ):
            log.info("unpacking %s", self.file_name)
            try:
                if self.file_name.endswith(".zip"):
                    with zipfile.ZipFile(file) as archive:
                        archive.extractall(scratch)
                else:
                    with tarfile.open(fileobj=file, mode="r|*") as tar:
                        tar.extractall(scratch, filter="data")
                Path(scratch, self.folder).rename(data_folder / self.folder)
            except (OSError, zipfile.BadZipFile, zlib.error) as error:
                if not (data_folder / self.folder).is_dir():  # else another process got there first
                    raise UserError(f"cannot unpack {self.file_name} in {data_folder}: {one_line(error)}") from error
        return data_folder / self.folder

    def _contents(self) -> str:
        return f"{self.folder}/"

    @contextmanager
    def _opened(self, data_folder: Path) -> Iterator[IO[bytes]]:
        """The verified archive: the user's copy if there is one, or else a download that is not kept."""
        ensure_writable(data_folder, f"--data-dir, or unpack {self.file_name} there: files of it are missing")
        local = data_folder / self.file_name
        with local.open("rb") if local.exists() else tempfile.TemporaryFile(dir=data_folder) as file:
            if not local.exists():
                advice = (
                    f"put {self.file_name} or its unpacked folder {self._contents()} in "
                    f"{data_folder}, or use --protocol {self.alternative}, which needs no download"
                )
                download(self.url, file, self._is_intact, advice)
            elif not self._is_intact(file):
                raise UserError(f"{local} is damaged (wrong checksum); replace it, or move it away to have it fetched")
            file.seek(0)
            yield file

    def _is_intact(self, file: IO[bytes]) -> bool:
        if self.md5 is None:
            return zipfile.is_zipfile(file)
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))  # type: ignore[call-overload]
        return found.hexdigest() == self.md5


@dataclass(frozen=True)
class Archive(PublishedFolder):
    """A tar file of a few members, each of which is checked on every read."""

    members: Mapping[str, str]
    """The SHA-256 of each file that we read."""

    def read(self, member: str, data_folder: Path) -> bytes:
        """The verified bytes of one member. `data_folder` holds the archive's folder, or is that folder."""
        direct = data_folder / member
        path = direct if os.path.isfile(direct) else data_folder / self.folder / member  # noqa: PTH113 (never raises)
        return read_verified(path, self.members[member], lambda: self._add_missing(data_folder))

    def _contents(self) -> str:
        return f"{self.folder}/ ({', '.join(self.members)})"

    def _add_missing(self, data_folder: Path) -> None:
        with self._opened(data_folder) as file, tarfile.open(fileobj=file, mode="r|*") as tar:
            wanted = {f"{self.folder}/{member}" for member in self.members}
            for entry in tar:
                target = data_folder / entry.name
                if entry.name in wanted and not os.path.lexists(target) and (source := tar.extractfile(entry)):
                    target.parent.mkdir(exist_ok=True)
                    with atomic_write(target) as output:
                        shutil.copyfileobj(source, output)
