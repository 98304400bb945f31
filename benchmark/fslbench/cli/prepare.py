from typing import Any

import click

import fslbench
from fslbench.cli import options, output


@click.command()
@options.protocols
@options.budget
@options.backbone
@options.data_dir
@options.as_json
def prepare(as_json: bool, **arguments: Any) -> None:
    """Fetch and check the data and weights of protocols, ahead of runs that have no network."""
    with output.keep_stdout_clean():
        fingerprints = fslbench.prepare(**arguments)
    for protocol, data in fingerprints.items():
        if as_json:
            output.print_json({"protocol": protocol, "data": data})
        else:
            click.echo(f"{protocol} is ready")
