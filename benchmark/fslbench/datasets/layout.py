"""Finding a dataset's folder, and reading its lists."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fslbench.datasets.base import LabelledImages
from fslbench.datasets.image_files import ImageFiles
from fslbench.errors import UserError

IMAGE_NAME = re.compile(r"[^.].*\.(?:jpe?g|png)", re.IGNORECASE)


def find_folder(data_folder: Path, name: str) -> Path | None:
    """The folder of that name in `data_folder`, or that itself, whatever its letter case, hyphens and underscores."""

    def bare(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    candidates = [data_folder / name, *sorted(data_folder.glob("*")), data_folder.absolute()]
    return next((path for path in candidates if bare(path.name) == bare(name) and path.is_dir()), None)


def class_folders(root: Path, folders: Sequence[str]) -> LabelledImages:
    """The images in some folders below `root`, each of which is a class."""
    listed = [sorted(filter(IMAGE_NAME.fullmatch, (path.name for path in (root / f).glob("*")))) for f in folders]
    if [] in listed:
        raise UserError(f"{root / folders[listed.index([])]} holds no image; complete your copy of the dataset")
    names = (f"{folder}/{name}" for folder, found in zip(folders, listed, strict=True) for name in found)
    return LabelledImages(ImageFiles.below(root, names), np.repeat(np.arange(len(folders)), list(map(len, listed))))


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not empty, with their numbers, and with forward slashes."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((n, text.replace("\\", "/")) for n, line in enumerate(file, 1) if (text := line.strip()))
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing; copy it from the dataset's archive") from error
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path} as UTF-8 text ({error}); replace it") from error


def numbered(path: Path) -> dict[int, str]:
    """A list whose lines are a number and a text. Lines above the first such one are its heading."""
    table: dict[int, str] = {}
    for number, line in lines(path):
        if match := re.fullmatch(r'"?([0-9]{1,9})"?[\s,;]+"?([^"]+)"?', line):
            if table.setdefault(int(match[1]), match[2]) != match[2]:
                raise UserError(f"{path}, line {number}: {match[1]} has another entry further up; keep one")
        elif table and line.strip(",;"):
            raise UserError(f"{path}, line {number}: {line[:80]!r} is not a number, a space and a value")
    if not table:
        raise UserError(f"{path} lists nothing; copy it from the dataset's archive")
    return table
