"""Turns names and settings into a checked description of what to train. It touches no data."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import JsonValue

from fslbench.errors import Unsuited, UserError, unknown
from fslbench.method import Method
from fslbench.params import Params
from fslbench.protocols.base import PIXELS, Budget, Protocol
from fslbench.registry import installed

PROTOCOL_PARAMS = ("task_ways", "task_shots", "epoch_images")  # a method declares these in order to be told them


def _find_inherited_params(params_class: type[Params]) -> set[str]:
    """Return the parameters that a recipe may set: all but those whose default is declared outside the harness."""
    declared = {
        name
        for parent in params_class.__mro__
        if issubclass(parent, Params) and parent.__module__.partition(".")[0] != "fslbench"
        for name in inspect.get_annotations(parent)
    }
    return {
        name
        for name, field in params_class.model_fields.items()
        if name not in declared or name in PROTOCOL_PARAMS or field.is_required()
    }


def preset(method: type[Method[Any]], protocol: Protocol, budget: str) -> dict[str, object]:
    """The budget's recipe, then the method's preset for the budget, then its presets for matching protocols.

    On trained weights, the protocol's recipe for those follows, and then the method's own. Neither recipe
    replaces a default that the method's `Params` declare.
    """
    if budget not in protocol.budgets:
        raise unknown("budget", budget, protocol.budgets)
    inherited = _find_inherited_params(method.Params)
    values = {name: value for name, value in protocol.budgets[budget].params.items() if name in inherited}
    for key in sorted(method.presets, key=lambda key: ":" in key):
        for_budget, _, pattern = key.partition(":")
        if for_budget in (budget, "*") and fnmatchcase(protocol.base_name, pattern or "*"):
            values.update(method.presets[key])
    if regime := protocol.regime:
        inherited |= {"augment"} & method.Params.model_fields.keys()  # frozen features cannot be augmented
        values |= {name: value for name, value in protocol.recipes.get(regime, {}).items() if name in inherited}
        values |= method.presets.get(regime, {})
    return values


def _fitting_methods(protocol: Protocol, budget: str) -> str:
    def fits(method: type[Method[Any]]) -> bool:
        try:
            return not protocol.lacks(method.needs_for(method.Params.checked(preset(method, protocol, budget))))
        except UserError:  # a faulty preset, or a budget that is refused by name elsewhere
            return not protocol.lacks(method.needs)

    methods = installed().classes["method"]
    return ", ".join(name for name, method in methods.items() if method.family == protocol.family and fits(method))


def _fitting_protocols(family: str, needs: tuple[str, ...]) -> str:
    """One example for each dataset and pattern."""
    examples = map(installed().protocol, installed().protocol_examples())
    fitting: dict[tuple[type, type], str] = {}
    for protocol in examples:
        if protocol.family == family and not protocol.lacks(needs):
            fitting.setdefault((type(protocol), protocol.dataset), protocol.name)
    return ", ".join(fitting.values()) or "(none is installed)"


def _unmet(method: type[Method[Any]], params: Params, protocol: Protocol, budget: str, lacking: list[str]) -> UserError:
    subject = method.name if set(lacking) <= set(method.needs) else f"{method.name} with these parameters"
    if PIXELS in lacking:
        return Unsuited(
            f"{subject} needs pixels, and a frozen backbone gives only features; leave out --frozen, or use one of: "
            f"{_fitting_methods(protocol, budget)}"
        )
    return Unsuited(
        f"{subject} needs {' and '.join(lacking)}, which {protocol.name} lacks; use a protocol such as "
        f"{_fitting_protocols(method.family, method.needs_for(params))}, or one of these methods with its preset: "
        f"{_fitting_methods(protocol, budget)}"
    )


@dataclass(frozen=True)
class Plan:
    """One stage of training, with the stages that must come before it."""

    method: type[Method[Any]]
    params: Params
    overrides: dict[str, JsonValue]
    earlier: Mapping[str, Plan]
    select: str = "last"

    @classmethod
    def make(
        cls,
        method: type[Method[Any]],
        protocol: Protocol,
        budget: str,
        changes: Mapping[str, object],
        select: str = "last",
    ) -> Self:
        if method.family != protocol.family:
            raise Unsuited(
                f"{method.name} is {'an' if method.family[0] in 'aeiou' else 'a'} {method.family} method, "
                f"but {protocol.name} needs one of: "
                f"{_fitting_methods(protocol, budget)}; or use a protocol such as "
                f"{_fitting_protocols(method.family, method.needs)}"
            )
        defaults = method.Params.checked(preset(method, protocol, budget))
        params = method.Params.checked({**dict(defaults), **changes})
        protocol.check(params)
        if lacking := protocol.lacks(method.needs_for(params)):
            raise _unmet(method, params, protocol, budget, lacking)
        for oracle in method.oracles_for(params):
            if oracle not in protocol.oracles:
                raise Unsuited(
                    f"{method.name} asks for the oracle {oracle!r}, but {protocol.name} offers "
                    f"{', '.join(protocol.oracles) or 'none'}; see `fslbench show {method.name}` for a way without it"
                )
        values = params.model_dump(mode="json")
        overrides = {name: values.get(name) for name, value in params if value != getattr(defaults, name)}
        earlier = {
            name: cls.make(stage.method, protocol, budget, stage.params, stage.select)
            for name, stage in method.stages(params).items()
        }
        return cls(method, params, overrides, earlier, select)

    @property
    def epochs(self) -> int:
        return self.method.epochs_for(self.params)

    @property
    def oracles(self) -> tuple[str, ...]:
        return self.method.oracles_for(self.params)

    @property
    def values(self) -> dict[str, JsonValue]:
        """Return the parameters as a record holds them: all but the optional ones that are null."""
        return self.params.model_dump(mode="json")

    def within(self, budget: Budget) -> bool:
        return all(
            stage.epochs <= budget.max_epochs
            and all(getattr(stage.params, name, 0) <= most for name, most in budget.limits.items())
            for stage in self.walk()
        )

    def walk(self) -> Iterator[Plan]:
        yield self
        for plan in self.earlier.values():
            yield from plan.walk()
