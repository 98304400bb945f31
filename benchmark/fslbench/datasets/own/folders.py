"""Images in a folder for each class, which may lie in a folder for each split."""

import logging
import os
from collections import defaultdict
from pathlib import Path

from fslbench.datasets.decoding import SUFFIXES
from fslbench.datasets.own.listing import PARTS, TRAIN, Entry, natural, within_limit
from fslbench.errors import UserError, some

log = logging.getLogger(__name__)
CLUTTER = {"__macosx", "@eadir", "__pycache__", "$recycle.bin", "thumbs.db", "desktop.ini"}
NOT_DATA = {"record.json", "pyvenv.cfg"}  # a folder with one of these is a run's, or an environment
Skipped = defaultdict[str, list[str]]
"""Paths, by the reason."""


def images_below(root: Path, skipped: Skipped) -> list[str]:
    """Relative paths. Links are followed, but not round a loop."""
    found: list[str] = []
    waiting: list[tuple[str, tuple[Path, ...]]] = [("", ())]
    seen = 0
    while waiting:
        prefix, above = waiting.pop()
        try:
            with os.scandir(folder := root / prefix) as scan:
                entries = list(scan)
        except OSError as error:
            raise UserError(f"cannot list the folder {folder} ({error.strerror}); check its path") from error
        within_limit(seen := seen + len(entries), root)
        if (real := folder.resolve()) in above or (prefix and any(entry.name in NOT_DATA for entry in entries)):
            skipped["no folder of data"].append(prefix)
            continue
        for entry in entries:
            name = entry.name.lower()
            if name.startswith(".") or name in CLUTTER:
                skipped["hidden"].append(prefix + entry.name)
            elif entry.is_dir():
                waiting.append((f"{prefix}{entry.name}/", (*above, real)))
            else:
                (found if name[name.rfind(".") :] in SUFFIXES else skipped["not an image"]).append(prefix + entry.name)
        if prefix and not entries:
            skipped["empty"].append(prefix)
    return found


def report(skipped: Skipped) -> None:
    for reason, paths in sorted(skipped.items()):
        if paths:
            log.warning("skipped (%s): %s", reason, some(sorted(paths, key=natural)))


def read_folders(root: Path) -> list[Entry]:
    skipped: Skipped = defaultdict(list)
    paths = [path.split("/") for path in images_below(root, skipped)]
    # A class may be called "train" too, so the split's folder is known by the class folders in it.
    nested = {PARTS.get(path[0].lower()) for path in paths if len(path) > 2}
    split = TRAIN in nested and (len(nested - {None}) > 1 or all(p[0].lower() in PARTS for p in paths if len(p) > 1))
    entries = []
    for path in paths:
        if split and path[0].lower() not in PARTS:
            skipped["in no split's folder"].append("/".join(path))
        elif len(path) < 2 + split:
            skipped["in no class's folder"].append("/".join(path))
        else:
            entries.append(Entry("/".join(path), path[split], PARTS[path[0].lower()] if split else TRAIN))
    report(skipped)
    if not entries:
        raise UserError(f"{root} holds no image in a class's folder; sort them into folders, or name a table as labels")
    return entries
