"""Which modules a class depends on, and the hash of their syntax as it was imported."""

import ast
import importlib.util
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from fslbench.hooks import GROUP
from fslbench.source_tracking import is_library, tracker
from fslbench.streams import digest

PINNED = "_fslbench_revision"
FILE_MODULES = "fslbench_file_"
"""How the name of a module starts that was loaded by its path."""
PROCESS_ID = uuid.uuid4().hex


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    package: str
    content: bytes
    is_loaded: bool


@dataclass(frozen=True)
class _Revision:
    """A class's hash. It is stored on the class, and so reaches a worker with a class that is pickled by value."""

    module: Module | None
    syntax_hash: str
    process_id: str = PROCESS_ID
    generation: int = 0
    unloaded_modules: tuple[Module, ...] = ()
    """Those that it imports lazily. They are hashed as they are on disk."""

    @property
    def is_current(self) -> bool:
        is_same_state = (self.process_id, self.generation) == (PROCESS_ID, tracker.generation)
        return is_same_state and all(_find_module(module.name) == module for module in self.unloaded_modules)


def class_hash(cls: type) -> list[str]:
    """Return a hash for the class and for each parent. Those of fslbench, torch and Python count by their names."""
    return [_hash_class(parent) for parent in cls.__mro__]


def local_sources(names: Iterable[str]) -> set[Path]:
    """Return the top-level packages and files of the modules `names`, and of the non-library modules they import."""
    modules: dict[str, Module] = {}
    for name in names:
        _collect_imports(_find_module(name), modules)
    paths: set[Path] = set()
    for name, module in modules.items():
        if (top_level := name.partition(".")[0]) != "__main__":
            top_path = module.path.absolute().parents[module.package.count(".")] if module.package else module.path
            paths.update(Path(path).absolute() for path in getattr(sys.modules.get(top_level), "__path__", [top_path]))
    return paths


def _hash_class(cls: type) -> str:
    if cls.__module__.partition(".")[0] in (*sys.stdlib_module_names, "fslbench", "torch"):
        return cls.__qualname__
    if not (revision := vars(cls).get(PINNED)) or (revision.module and not revision.is_current):
        setattr(cls, PINNED, revision := _compute_revision(cls, revision))
    return digest(cls.__qualname__, revision.syntax_hash)


def _compute_revision(cls: type, previous: _Revision | None) -> _Revision:
    if not (root := previous.module if previous else _find_module(cls.__module__)):
        return _Revision(None, uuid.uuid4().hex)  # typed into a notebook, so each definition counts as new code
    modules: dict[str, Module] = {}
    _collect_imports(root, modules)
    syntax_hash = digest(sorted(_parse(module.content, module.package)[0] for module in modules.values()))
    if previous and previous.process_id != PROCESS_ID and previous.syntax_hash != syntax_hash:
        # A helper was edited after the class was pickled, so the worker runs a mixture of both revisions.
        return _Revision(None, digest(previous.syntax_hash, syntax_hash))
    unloaded_modules = tuple(module for module in modules.values() if not module.is_loaded)
    return _Revision(root, syntax_hash, PROCESS_ID, tracker.generation, unloaded_modules)


def _collect_imports(module: Module | None, modules: dict[str, Module]) -> None:
    """Add `module` to `modules`, with all that it imports from its own package, from plugins or from user code."""
    if module is None or module.name in modules:
        return
    modules[module.name] = module
    for name in _parse(module.content, module.package)[1]:
        top_level = name.partition(".")[0]
        is_related = top_level in (module.name.partition(".")[0], *_get_plugin_packages())
        if (path := _find_path(name)) and (is_related or not is_library(name, str(path))):
            _collect_imports(_find_module(name), modules)


@cache
def _get_plugin_packages() -> set[str]:
    return {point.module.partition(".")[0] for point in entry_points(group=GROUP)} - {"fslbench"}


def _find_path(name: str) -> Path | None:
    """Return the source file of the module `name`, without importing it."""
    if name in sys.modules:
        candidates = [Path(getattr(sys.modules[name], "__file__", None) or "")]
    else:
        top_level, *parts = name.split(".")
        if top_level in sys.modules:
            stems = [Path(path, *parts) for path in getattr(sys.modules[top_level], "__path__", ())]
        else:
            stems = [Path(directory, top_level, *parts) for directory in sys.path]
        candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _find_module(name: str) -> Module | None:
    if not (path := _find_path(name)):
        return None
    is_loaded, package = name in sys.modules, name if path.name == "__init__.py" else name.rpartition(".")[0]
    package = getattr(sys.modules.get(name), "__package__", None) or package
    return Module(name, path, package, tracker.get_source(name, path) if is_loaded else path.read_bytes(), is_loaded)


@cache
def _parse(content: bytes, package: str) -> tuple[str, list[str]]:
    """Return the hash of a module's syntax without comments and docstrings, and the names that it may import."""
    try:
        tree = ast.parse(content)
    except SyntaxError:  # a module that is imported lazily fails only if it is used
        return digest(content.hex()), []
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _has_no_effect(statement)]
    return digest(ast.unparse(tree)), names


def _has_no_effect(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)
