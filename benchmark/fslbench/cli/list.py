import click

from fslbench.cli import options, output
lazy from fslbench.registry import installed


@click.command("list")
@click.argument(
    "what", type=click.Choice(["methods", "protocols", "datasets", "backbones", "observers", "plugins"], False)
)
@options.as_json
def list_(what: str, as_json: bool) -> None:
    """List what is installed."""
    with output.keep_stdout_clean():
        rows = _rows(what)
    output.print_rows(rows, as_json)
    if what == "backbones" and not as_json:
        click.echo(
            "\nWith the extra `timm`, any pretrained network of that library works too, as in timm:resnet18.a1_in1k."
        )
    if what == "protocols" and not as_json:
        click.echo("\nThese are examples: any rate or shot count works, as in cifar10-sym35 or cub-multiclass-2shot.")
        click.echo("Add -noisyval to a noisy-label protocol for noisy validation labels,")
        click.echo("or -full to train on its validation images too.")
        click.echo('For your own images, write images = "FOLDER" in a file my.toml, and name that as the protocol.')


def _rows(what: str) -> list[dict[str, str]]:
    registry = installed()
    if what == "plugins":
        registry.protocol_examples()  # a protocol's faults show only when it is asked
        return [
            {"name": p.name, "package": p.package, "version": p.version, "status": "; ".join(p.faults) or "ok"}
            for p in registry.plugins
        ]
    if what == "protocols":
        return [{"name": name, "family": registry.protocol(name).family} for name in registry.protocol_examples()]
    return [
        {"name": name, **({"family": cls.family} if hasattr(cls, "family") else {}), "summary": output.summary(cls)}
        for name, cls in registry.classes[what.removesuffix("s")].items()
    ]
