"""Remembers the source of each module as it was imported, so that a later edit is not taken for the code that runs.

Importing fslbench installs the tracker, so this module imports only the standard library.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType


def is_library(module_name: str, path: str) -> bool:
    """Return whether the module at `path` belongs to Python, to fslbench or to an installed distribution."""
    top_level = module_name.partition(".")[0]
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or top_level == "fslbench" or top_level in sys.stdlib_module_names


class SourceTracker:
    """An import finder that finds nothing. It reads the file that Python is about to import, unless it is a library."""

    def __init__(self) -> None:
        self._contents: dict[tuple[str, str], bytes] = {}
        self.generation = 0
        """Incremented whenever a module is imported with different source."""

    def install(self) -> None:
        """Start tracking, with the current source of the modules that are already loaded."""
        for name, module in list(sys.modules.items()):
            self._read_source(name, getattr(module, "__dict__", {}).get("__file__"))
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        is_loaded = name in sys.modules and target is None  # a lookup, and no reload
        if not (is_loaded or is_library(name, next(iter(path or ()), ""))):
            self._read_source(name, getattr(PathFinder.find_spec(name, path), "origin", None))

    def _read_source(self, name: str, path: object) -> None:
        if isinstance(path, str) and path.endswith(".py") and not is_library(name, path):
            with suppress(OSError):
                self.set_source(name, Path(path), Path(path).read_bytes())

    def set_source(self, name: str, path: Path, content: bytes) -> None:
        """Record that the module `name` was executed from `content`."""
        self.generation += self._contents.get((name, str(path))) != content
        self._contents[name, str(path)] = content

    def get_source(self, name: str, path: Path) -> bytes:
        """Return the source of a loaded module: as imported, or for an installed one as first requested."""
        if (name, str(path)) not in self._contents:
            self._contents[name, str(path)] = path.read_bytes()
        return self._contents[name, str(path)]


tracker = SourceTracker()
