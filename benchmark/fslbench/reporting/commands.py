"""Settings as text, and command lines that a reader can paste."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fslbench.errors import UserError
lazy from fslbench.records import Record

FILE_NAME = re.compile(r"\.(toml|py(:+\w+)?)$", re.IGNORECASE)


def setting(value: object) -> str:
    """A value as `--set` reads it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def settings(params: Mapping[str, object]) -> list[str]:
    return [f"{name}={setting(value)}" for name, value in params.items()]


def names(given: object) -> list[Any]:
    """From one name or class, names between commas or spaces, or a list of those. A file's path may hold either."""
    if isinstance(given, list | tuple):
        return [name for item in given for name in names(item)]
    if not isinstance(given, str) or (FILE_NAME.search(given) and os.path.exists(re.sub(r":+\w+$", "", given))):  # noqa: PTH110
        return [given]
    parts = map(str.strip, given.split(","))
    return [name for part in parts for name in ([part] if FILE_NAME.search(part) else part.split())]


def read_value(text: str) -> object:
    """A value stays text for the method's own types to read, apart from JSON lists, objects and null."""
    try:
        return json.loads(text) if text.startswith(("[", "{")) or text == "null" else text
    except ValueError as error:
        raise UserError(f"{text!r} is not valid JSON: {error}") from error


def read_assignments(assignments: Iterable[str], example: str = "lr=0.05") -> dict[str, str]:
    found = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise UserError(f"{assignment!r} is not KEY=VALUE, as in {example}")
        found[name.replace("-", "_")] = value
    return found


def read_settings(assignments: Iterable[str]) -> dict[str, object]:
    return {name: read_value(text) for name, text in read_assignments(assignments).items()}


def read_spec(spec: str, flags: tuple[str, ...] = ()) -> tuple[str, list[str], dict[str, object]]:
    """A name, then any of the `flags` and settings, between spaces: "dunt critic=false"."""
    name, *words = re.findall(r"(?:\[.*?\]+|[^\s,])+", re.sub(r"\s*=\s*", "=", spec)) or [""]
    return name, [word for word in words if word in flags], read_settings(w for w in words if w not in flags)


def is_setting(value: object, given: object) -> bool:
    """Whether a record's `value` is what `--set` would have read from `given`."""
    if isinstance(given, str) and not isinstance(value, str):
        with suppress(ValueError):
            return value == (float(given) if type(value) in (int, float) else json.loads(given.lower()))
    return value == given


def command(
    verb: str, method: str, protocol: str, params: Mapping[str, object] | None = None, **options: object
) -> str:
    words = ["fslbench", verb, "--method", method, "--protocol", protocol]
    for option, value in options.items():
        if value is not None and value is not False:
            words += [f"--{option.replace('_', '-')}", *([] if value is True else [str(value)])]
    for assignment in settings(params or {}):
        words += ["--set", assignment]
    return shlex.join(words)


def repeating(record: Record, seeds: Sequence[int]) -> str:
    """The command that repeats a run at those seeds, while the method's preset is what it was."""
    facts, alone = record.facts, len(seeds) == 1
    return command(
        "run" if alone else "sweep",
        str(facts.get("method_file") or record.method),
        str(facts.get("protocol_file") or record.protocol),
        record.overrides,
        budget=record.budget,
        backbone=record.backbone,
        weights=facts.get("weights_file"),
        **{"seed" if alone else "seeds": ",".join(map(str, seeds))},
    )
