from typing import Any

import click

from fslbench.cli import output
from fslbench.errors import unknown
lazy from fslbench.experiments.lookup import METHOD_FILE, find_method, find_protocol
lazy from fslbench.experiments.plan import preset
lazy from fslbench.method import Method
lazy from fslbench.protocols.base import Protocol
lazy from fslbench.registry import installed
lazy from fslbench.reporting.commands import setting


@click.command()
@click.argument("name")
@click.option("--protocol", metavar="NAME", help="Show a method's presets for this protocol.")
def show(name: str, protocol: str | None) -> None:
    """Describe a method, protocol, dataset or backbone. NAME may also be FILE.py:Class or FILE.toml."""
    registry, given, name = installed(), name, name.lower()
    described = registry.classes["backbone"] | registry.datasets()
    if method := find_method(given) if METHOD_FILE.fullmatch(given) else registry.classes["method"].get(name):
        examples = map(registry.protocol, registry.protocol_examples())
        fitting = (example for example in examples if example.family == method.family)
        _show_method(method, find_protocol(protocol) if protocol else next(fitting, None))
    elif name in described:
        _show_heading(described[name])
    elif found := find_protocol(given) if name.endswith(".toml") else registry.parse_protocol(name):
        _show_protocol(found)
    else:
        raise unknown("name", name, [*registry.classes["method"], *described, *registry.protocol_examples()])


def _show_heading(cls: Any) -> None:
    click.echo(f"{cls.name}: {output.summary(cls)}")
    if citation := getattr(cls, "citation", ""):
        click.echo(f"source: {citation}")


def _show_method(method: type[Method[Any]], protocol: Protocol | None) -> None:
    _show_heading(method)
    presets = {b: method.Params.checked(preset(method, protocol, b)) for b in protocol.budgets} if protocol else {}
    oracles = sorted({*method.oracles, *(name for values in presets.values() for name in method.oracles_for(values))})
    click.echo(f"family: {method.family}; version {method.version}; oracles: {', '.join(oracles) or 'none'}")
    if needs := sorted({*method.needs, *(name for values in presets.values() for name in method.needs_for(values))}):
        click.echo(f"needs: {', '.join(needs)}")
    if method.caveat:
        click.echo(method.caveat)
    if not method.Params.model_fields:
        click.echo("it has no parameters")
        return
    if protocol:
        click.echo(f"presets for {protocol.name}:\n")
    rows = [
        (
            name,
            *(setting(getattr(values, name)) for values in presets.values()),
            method.space.get(name),
            field.description,
        )
        for name, field in method.Params.model_fields.items()
    ]
    output.print_table(rows, ["parameter", *presets, "searched", "meaning"])


def _show_protocol(protocol: Protocol) -> None:
    click.echo(f"{protocol.name}: {protocol.description}")
    click.echo(f"family: {protocol.family}; version {protocol.version}; ranked by {protocol.headline}")
    if protocol.offers:
        click.echo(f"offers: {', '.join(sorted(protocol.offers))}")
    _show_heading(protocol.dataset)
    click.echo()
    rows = [(name, b.backbone, b.max_epochs, b.description) for name, b in protocol.budgets.items()]
    output.print_table(rows, ["budget", "backbone", "most epochs", "scale"])
    click.echo()
    output.print_table(protocol.metrics.items(), ["metric", "meaning"])
    if protocol.reference == protocol.name:
        output.print_published(protocol.name)
