"""Finds the method, protocol or backbone that a user names: an installed one, or one in a file."""

import importlib.util
import inspect
import re
import sys
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from fslbench.code import FILE_MODULES
from fslbench.errors import UserError, one_line, unknown
from fslbench.files import PathLike
from fslbench.method import Method
from fslbench.protocols.base import Protocol
from fslbench.registry import installed
from fslbench.source_tracking import tracker
from fslbench.streams import digest
from fslbench.training.adapted import FROZEN, adapted
from fslbench.training.backbones import Backbone
from fslbench.training.timm_backbones import PREFIX, timm_backbone
from fslbench.training.weights import Weights
lazy from fslbench.protocols.own.protocol import read_protocol

MethodLike = PathLike | type[Method[Any]]
ProtocolLike = PathLike | Protocol
METHOD_FILE = re.compile(r"(.+\.py)(?::+(\w+))?", re.IGNORECASE)
BACKBONE = re.compile(rf"(.+?)(?:@([0-9]{{1,9}}))?(?:\+weights-([0-9a-f]+))?({re.escape(FROZEN)})?")
SIDES = range(8, 1025)


def find_method(method: MethodLike) -> type[Method[Any]]:
    """By its name, as FILE.py:Class, or the class itself."""
    found: Any = method
    if isinstance(method, str | Path):
        in_file = METHOD_FILE.fullmatch(str(method))
        found = _from_file(Path(in_file[1]).expanduser(), in_file[2]) if in_file else installed().method(str(method))
    if not (isinstance(found, type) and issubclass(found, Method)) or inspect.isabstract(found):
        raise UserError(f"{found!r} is no method; subclass a family's class, such as fslbench.NoisyLabelMethod")
    if "name" not in vars(found):  # an inherited one would file its results under another method
        raise UserError(f"the method class {found.__name__} needs a `name` of its own")
    return found


def method_file(method: type[Method[Any]]) -> str | None:
    """FILE.py:Class, if it was found so."""
    return vars(method).get("_fslbench_file")


def _from_file(path: Path, name: str | None) -> Any:
    module = _module(path)
    methods = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Method) and value.__module__ == module.__name__
    }
    named = [key for key, value in methods.items() if name is None or name in (key, vars(value).get("name"))]
    if not methods:
        raise UserError(f"{path} defines no method; subclass a family's class, such as fslbench.NoisyLabelMethod")
    if name and not named:
        raise unknown(f"method class in {path}:", name, methods)
    if len(named) > 1:
        raise UserError(f"{path} defines {' and '.join(named)}; name one, as in {path}:{named[-1]}")
    found = methods[named[0]]
    rival = installed().classes["method"].get(str(vars(found).get("name")).lower())
    if rival and rival.__module__.startswith("fslbench_plugins."):
        raise UserError(f"{named[0]} in {path} has the name of the built-in {rival.name}; give it another `name`")
    setattr(found, "_fslbench_file", f"{path}:{named[0]}")  # noqa: B010
    return found


def _module(path: Path) -> ModuleType:
    """Loaded anew after an edit. It can import the modules beside it, and travels whole to a worker."""
    try:
        source, path = path.read_bytes(), path.resolve()
    except OSError as error:
        raise UserError(f"cannot read the method's file {path} ({error.strerror}); check its path") from error
    if (name := FILE_MODULES + digest(str(path), source.hex())) in sys.modules:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    tracker.set_source(name, path, source)
    importlib.invalidate_caches()
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"line {lines[-1]} of {path}" if lines else str(path)
        raise UserError(f"{where} fails on import ({one_line(error)}); mend it") from error
    cloudpickle.register_pickle_by_value(module)
    return module


def find_protocol(protocol: ProtocolLike) -> Protocol:
    """By its name, or as FILE.toml."""
    if isinstance(protocol, Protocol):
        return protocol
    if (path := Path(protocol).expanduser()).suffix.lower() == ".toml":
        return read_protocol(path)
    if not (found := installed().parse_protocol(str(protocol))) and path.exists():
        key = "images" if path.is_dir() else "labels"
        raise UserError(f"{path} is no protocol; write {key} = {path.as_posix()!r} in a file my.toml, and name that")
    return found or installed().protocol(str(protocol))


def find_backbone(name: str, weights: PathLike | None = None, frozen: bool = False) -> type[Backbone]:
    """NAME or timm:NAME, perhaps with @SIDE. The endings of a record's `backbone` are read too."""
    base, side, hashed, ends_frozen = read_backbone(name)
    start = Weights.find(weights) if weights else None
    if hashed and (not start or start.hash != hashed):
        raise UserError(f"the backbone {name} needs the file of that hash; give it with --weights")
    if (frozen or ends_frozen) and not (base.pretrained or start):
        raise UserError(
            f"{base.name} has random weights, which are no use frozen; give --weights, or a backbone such as "
            f"{PREFIX}resnet18.a1_in1k"
        )
    return adapted(base, side, start, frozen or ends_frozen)


def read_backbone(name: str) -> tuple[type[Backbone], int | None, str | None, bool]:
    """The network, the side, the weights' hash, and whether it is frozen."""
    name = name.strip().lower()
    if name in installed().classes["backbone"] or not (match := BACKBONE.fullmatch(name)):
        return installed().backbone(name), None, None, False
    base, side, hashed, frozen = match.groups()
    if side and int(side) not in SIDES:
        raise UserError(f"the side in {name!r} must be from {SIDES[0]} to {SIDES[-1]:,} pixels")
    from_timm = re.fullmatch(r"timm[:/](.+)", base)
    network = timm_backbone(from_timm[1].removeprefix("timm/")) if from_timm else installed().backbone(base)
    return network, int(side) if side else None, hashed, bool(frozen)


def backbone_for(
    protocol: Protocol, budget: str, name: str | None, weights: PathLike | None, frozen: bool
) -> type[Backbone]:
    """The budget's, unless one is named."""
    if budget not in protocol.budgets:
        raise unknown("budget", budget, protocol.budgets)
    return find_backbone(name or protocol.budgets[budget].backbone, weights, frozen)
