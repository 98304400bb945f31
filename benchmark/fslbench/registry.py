"""Finds the installed plugins and looks up what they provide. A faulty plugin harms no other."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from typing import TYPE_CHECKING, Any

import pluggy

from fslbench.errors import UserError, one_line, unknown
from fslbench.hooks import GROUP, Hooks

if TYPE_CHECKING:
    from fslbench.datasets.base import Dataset
    from fslbench.method import Method
    from fslbench.observer import Observer
    from fslbench.protocols.base import Protocol
    from fslbench.training.backbones import Backbone

log = logging.getLogger(__name__)
KINDS = ("method", "protocol", "dataset", "backbone", "observer")


@dataclass
class Plugin:
    name: str
    package: str
    version: str
    module: str
    provides: list[type] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Registry:
    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.plugins: list[Plugin] = []
        self.classes: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
        # Ours load first, so that no installed package can take over a built-in name.
        for point in sorted(points, key=lambda point: (_package(point)[0] != "fslbench", point.name)):
            plugin = Plugin(point.name, *_package(point), point.module)
            try:
                for kind, provided in _call_hooks(point):
                    self._add(plugin, kind, provided)
            except (Exception, SystemExit) as error:
                plugin.faults.append(one_line(error))
            for fault in plugin.faults:
                log.warning("plugin %r is faulty: %s", plugin.name, fault)
            self.plugins.append(plugin)

    def _add(self, plugin: Plugin, kind: str, provided: object) -> None:
        name = getattr(provided, "name", None)
        if not isinstance(provided, type) or not isinstance(name, str):
            plugin.faults.append(f"a {kind} must be a class with a `name`, not {provided!r}")
        elif f"fslbench.{kind.title()}" not in map(_public_name, provided.__mro__):
            plugin.faults.append(f"the {kind} {name!r} is no subclass of fslbench.{kind.title()}")
        elif isabstract(provided):
            plugin.faults.append(
                f"the {kind} {name!r} lacks {', '.join(sorted(vars(provided)['__abstractmethods__']))}"
            )
        elif kind == "dataset" and (lacking := [a for a in ("classes", "mean", "std") if not hasattr(provided, a)]):
            plugin.faults.append(f"the dataset {name!r} lacks {', '.join(lacking)}")
        elif name.lower() in self.classes[kind]:
            plugin.faults.append(f"the {kind} name {name!r} is already taken")
        else:
            self.classes[kind][name.lower()] = provided
            plugin.provides.append(provided)

    def _find(self, kind: str, name: str) -> Any:
        if found := self.classes[kind].get(name.lower()):
            return found
        raise unknown(kind, name, self.classes[kind])

    def method(self, name: str) -> type[Method[Any]]:
        return self._find("method", name)

    def backbone(self, name: str) -> type[Backbone]:
        return self._find("backbone", name)

    def observer(self, name: str) -> type[Observer]:
        return self._find("observer", name)

    def datasets(self) -> dict[str, type[Dataset]]:
        return self.classes["dataset"]

    def parse_protocol(self, name: str) -> Protocol | None:
        parsed = self._from_each_pattern(lambda pattern: pattern.parse(name.lower(), self.datasets()))
        return next(filter(None, parsed), None)

    def _from_each_pattern[ResultT](self, call: Callable[[type[Protocol]], ResultT]) -> Iterator[ResultT]:
        """One of a stranger's that fails is named and dropped."""
        for key, pattern in list(self.classes["protocol"].items()):
            try:
                yield call(pattern)
            except Exception as error:
                owner = next((plugin for plugin in self.plugins if pattern in plugin.provides), None)
                if isinstance(error, UserError) or not owner or owner.package == "fslbench":
                    raise
                owner.faults.append(f"the protocol {pattern.name!r} fails with {one_line(error)}")
                log.warning("plugin %r is faulty: %s", owner.name, owner.faults[-1])
                del self.classes["protocol"][key]

    def protocol(self, name: str) -> Protocol:
        if protocol := self.parse_protocol(name):
            return protocol
        examples, dataset = self.protocol_examples(), name.lower().partition("-")[0]
        raise unknown("protocol", name, [other for other in examples if other.startswith(f"{dataset}-")] or examples)

    def protocol_examples(self) -> list[str]:
        def parsed_examples(pattern: type[Protocol]) -> list[str]:
            return [name for name in pattern.examples(self.datasets()) if pattern.parse(name.lower(), self.datasets())]

        return [name for names in self._from_each_pattern(parsed_examples) for name in names]


def _public_name(cls: type) -> str:
    """Base classes are told by name, since importing them all would load torch."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def _package(point: EntryPoint) -> tuple[str, str]:
    return (point.dist.name, point.dist.version) if point.dist else ("", "")


def _call_hooks(point: EntryPoint) -> list[tuple[str, object]]:
    manager = pluggy.PluginManager(GROUP)  # one each, since pluggy stops at the first plugin that raises
    manager.add_hookspecs(Hooks)
    manager.register(point.load(), point.name)
    manager.check_pending()  # names a misspelt hook
    found = [(kind, item) for kind in KINDS for items in getattr(manager.hook, f"fslbench_{kind}s")() for item in items]
    if not found:
        raise ValueError("it provides nothing; mark its hooks with @fslbench.hookimpl and return lists of classes")
    return found


@cache
def installed() -> Registry:
    return Registry(entry_points(group=GROUP))
