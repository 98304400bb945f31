"""What commands print on stdout."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout

import click
lazy from tabulate import tabulate

lazy from fslbench.records import Record
lazy from fslbench.registry import installed
lazy from fslbench.reporting.published import HEADER, published


def keep_stdout_clean() -> AbstractContextManager[object]:
    """Send whatever a plugin prints to stderr."""
    return redirect_stdout(sys.stderr)


def print_json(fields: object) -> None:
    click.echo(json.dumps(fields))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    click.echo(tabulate(rows, header, tablefmt="simple" if header else "plain", disable_numparse=True))


def print_rows(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        print_table([list(row.values()) for row in rows], list(rows[0]))


def print_published(protocol: str, method: str | None = None) -> None:
    if not (rows := published(protocol, method)):
        return
    click.echo("\nPublished at full scale, which takes hours on a GPU:\n")
    print_table([row.cells for row in rows], HEADER)
    have = installed().classes
    if commands := [row.command for row in rows if row.method in have["method"] and row.backbone in have["backbone"]]:
        click.echo(
            "\n  ".join(["\nTo attempt those whose method and backbone are installed:", *dict.fromkeys(commands)])
        )


def own_facts(record: Record | None) -> dict[str, object]:
    """What a JSON line gains on a user's own images, or if a class is never predicted."""
    facts = record.facts if record else {}
    return {name: facts[name] for name in ("scored_labels", "class_accuracy", "unpredicted_classes") if name in facts}


def summary(described: object) -> str:
    """The first line of a class's own docstring."""
    return (described.__doc__ or "").strip().partition("\n")[0]
