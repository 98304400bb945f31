"""The search space of one study: the method's own, with the user's changes."""

import math
from collections.abc import Mapping
from typing import Any

from fslbench.errors import UserError, unknown
from fslbench.experiments.request import Run
from fslbench.params import Range, Space

SpaceLike = Mapping[str, Range | list[Any] | tuple[Any, ...] | str]


def search_space(run: Run, changes: SpaceLike) -> Space:
    """Less what the request fixes. What the method declares is widened to hold its preset; a user's change is not."""
    plan, fixed = run.plan, run.request.params
    for name in (*plan.method.space, *changes):
        if name not in (fields := plan.method.Params.model_fields):
            raise unknown(f"parameter in {plan.method.name}'s search space:", name, fields)
        if name in changes and name in fixed:
            raise UserError(f"{name} is both fixed and searched; leave it out of one")
    space = {name: _holding(searched, getattr(plan.params, name)) for name, searched in plan.method.space.items()}
    space |= {name: _checked(run, name, searched) for name, searched in changes.items()}
    return {name: searched for name, searched in space.items() if name not in fixed}


def _holding(searched: Range | list[Any], preset: Any) -> Range | list[Any]:
    if not isinstance(searched, Range):
        return searched if preset in searched or not _is_choice(preset) else [*searched, preset]
    if not isinstance(preset, int | float):
        return searched
    low = min(searched.low, preset)
    return Range(low, max(searched.high, preset), searched.log and low > 0)


def _is_choice(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _checked(run: Run, name: str, given: Range | list[Any] | tuple[Any, ...] | str) -> Range | list[Any]:
    def read(value: object) -> Any:
        params = run.plan.method.Params.checked({**dict(run.plan.params), name: value})
        return params.model_dump(mode="json").get(name)

    searched = _parsed(name, given) if isinstance(given, str) else given
    if not isinstance(searched, Range):
        if not (choices := list(map(read, searched))) or not all(map(_is_choice, choices)):
            raise UserError(f"the choices of {name} must be one or more numbers or words, as in {name}=a,b")
        return list(dict.fromkeys(choices))
    if not -math.inf < searched.low <= searched.high < math.inf or (searched.log and searched.low <= 0):
        raise UserError(f"{name} cannot range from {searched}; put the lower end first, and above 0 on a log scale")
    if any(type(read(end)) not in (int, float) for end in (searched.low, searched.high)):
        raise UserError(f"{name} is no number; give its choices, as in {name}=a,b")
    return searched


def _parsed(name: str, text: str) -> Range | list[Any]:
    """LOW:HIGH, LOW:HIGH:log, or choices between commas."""
    parts = [part.strip() for part in text.lower().replace("..", ":").split(":")]
    if len(parts) == 1:
        return [None if choice == "null" else choice for choice in map(str.strip, text.split(",")) if choice]
    try:
        low, high = map(float, parts[:-1] if (log := parts[-1] == "log") else parts)
    except ValueError:
        raise UserError(f"cannot read the range {text!r}; write {name}=LOW:HIGH or {name}=LOW:HIGH:log") from None
    return Range(low, high, log)
