"""The hooks that a plugin may implement. Each only hands over classes, which carry their own `name`."""

from collections.abc import Iterable

import pluggy

GROUP = "fslbench"
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Hooks:
    @hookspec
    def fslbench_methods(self) -> Iterable[type]:
        """Subclasses of a family's method class, such as `NoisyLabelMethod`."""
        raise NotImplementedError

    @hookspec
    def fslbench_protocols(self) -> Iterable[type]:
        """Subclasses of `Protocol`, each of which parses a pattern of names."""
        raise NotImplementedError

    @hookspec
    def fslbench_datasets(self) -> Iterable[type]:
        """Subclasses of `Dataset`."""
        raise NotImplementedError

    @hookspec
    def fslbench_backbones(self) -> Iterable[type]:
        """Subclasses of `Backbone`."""
        raise NotImplementedError

    @hookspec
    def fslbench_observers(self) -> Iterable[type]:
        """Subclasses of `Observer`."""
        raise NotImplementedError
