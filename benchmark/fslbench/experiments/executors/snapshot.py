"""A copy of the code that queued jobs will run, so that later edits and upgrades do not reach them."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from fslbench.code import local_sources
from fslbench.registry import installed
from fslbench.streams import digest

LINKED_ABOVE_BYTES = 5_000_000  # data that lies beside the code
LEFT_ALONE = {*sys.stdlib_module_names, "torch"}


def copy_code(classes: Iterable[type], folder: Path, results_dir: Path) -> list[Path]:
    """Add to `folder` the packages of fslbench, of every plugin, and of the classes with their local imports.

    Returns the folders to import from. What lay side by side still does, and nothing else, so the code hash stays.
    """
    modules = {parent.__module__ for cls in classes for parent in cls.__mro__}
    modules |= {plugin.module for plugin in installed().plugins}
    ours = (name for name in modules if name.partition(".")[0] not in LEFT_ALONE)
    results = results_dir.resolve()

    def passed_over(parent: str, names: list[str]) -> list[str]:
        return [
            name for name in names if name.startswith((".", "__pycache__")) or Path(parent, name).resolve() == results
        ]

    for source in local_sources(ours):
        target = folder / f"{digest(str(source.parent))}-{source.parent.name}" / source.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists() and source.is_dir():
            shutil.copytree(source, target, ignore=passed_over, copy_function=_copy, ignore_dangling_symlinks=True)
        elif not target.exists():
            shutil.copyfile(source, target)
    return sorted(folder.iterdir())


def _copy(source: str, target: str) -> None:
    if not source.endswith(".py") and Path(source).stat().st_size > LINKED_ABOVE_BYTES:
        Path(target).symlink_to(Path(source).resolve())
    else:
        shutil.copyfile(source, target)
